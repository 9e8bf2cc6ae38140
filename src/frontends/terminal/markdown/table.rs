//! Renders a Markdown table, wrapping its cells where the columns do not fit.

use super::inline;
use crate::frontends::terminal::line::{BOLD, DIM, Line, PLAIN, spaces};

const DIVIDER: &str = " │ ";
const NARROWEST_COLUMN: usize = 4;

/// Whether `line` is the row of dashes under a table's head.
pub fn is_rule(line: &str) -> bool {
    line.contains('|') && line.contains('-') && line.chars().all(|c| matches!(c, '|' | '-' | ':' | ' '))
}

pub fn rows(head: &str, rule: &str, body: &[String], styled: bool, width: usize) -> Vec<Line> {
    let render = |row: &str, style| Vec::from_iter(cells(row).iter().map(|cell| inline::render(cell, style, styled)));
    let mut table = vec![render(head, BOLD)];
    table.extend(body.iter().map(|row| render(row, PLAIN)));
    let Some(widths) = column_widths(&table, width) else {
        return records(&table, width);
    };
    let alignments = cells(rule);
    let mut rows = Vec::new();
    for (index, row) in table.iter().enumerate() {
        let wrap = |(cell, width): (&Line, &usize)| cell.wrap(&spaces(0), &spaces(0), *width);
        let wrapped: Vec<Vec<Line>> = row.iter().zip(&widths).map(wrap).collect();
        for depth in 0..wrapped.iter().map(Vec::len).max().unwrap_or_default() {
            let mut line = Line::default();
            for (column, width) in widths.iter().enumerate() {
                let cell = wrapped.get(column).and_then(|cell| cell.get(depth)).cloned().unwrap_or_default();
                let spare = width.saturating_sub(cell.width());
                let before = match alignments.get(column) {
                    Some(rule) if rule.starts_with(':') && rule.ends_with(':') => spare / 2,
                    Some(rule) if rule.ends_with(':') => spare,
                    _ => 0,
                };
                line.push(DIM, if column > 0 { DIVIDER } else { "" });
                line = line.then(&spaces(before)).then(&cell).then(&spaces(spare - before));
            }
            rows.push(line);
        }
        if index == 0 {
            rows.push(Line::new(DIM, &Vec::from_iter(widths.iter().map(|width| "─".repeat(*width))).join("─┼─")));
        }
    }
    rows
}

/// Narrows the widest columns until all fit, if they can.
fn column_widths(table: &[Vec<Line>], width: usize) -> Option<Vec<usize>> {
    let columns = table.iter().map(Vec::len).max()?;
    let room = width.checked_sub(columns.saturating_sub(1) * DIVIDER.chars().count())?;
    let widest = |column| table.iter().filter_map(|row| row.get(column)).map(Line::width).fold(1, usize::max);
    let natural: Vec<usize> = (0..columns).map(widest).collect();
    let capped = |cap: usize| natural.iter().map(move |width| cap.min(*width));
    (NARROWEST_COLUMN..=room).rev().find(|cap| capped(*cap).sum::<usize>() <= room).map(|cap| capped(cap).collect())
}

/// A table too wide for the screen, as one `head: cell` line for each cell.
fn records(table: &[Vec<Line>], width: usize) -> Vec<Line> {
    let mut rows = Vec::new();
    let Some((head, body)) = table.split_first() else { return rows };
    for record in if body.is_empty() { table } else { body } {
        if !rows.is_empty() {
            rows.push(Line::default());
        }
        for (column, cell) in record.iter().enumerate() {
            let name = head.get(column).cloned().unwrap_or_default();
            rows.extend(name.with(DIM, ": ").then(cell).wrap(&spaces(0), &spaces(2), width));
        }
    }
    rows
}

fn cells(row: &str) -> Vec<String> {
    let row = row.trim();
    let mut cells: Vec<String> = Vec::new();
    for piece in row.strip_prefix('|').unwrap_or(row).split_terminator('|') {
        match cells.last_mut() {
            Some(cell) if cell.ends_with('\\') => cell.replace_range(cell.len() - 1.., &format!("|{piece}")),
            _ => cells.push(piece.to_owned()),
        }
    }
    cells.iter().map(|cell| cell.trim().to_owned()).collect()
}
