//! Lays out unified diff hunks with line numbers and colour.

use super::line::{BAD, DIM, GOOD, Line, PLAIN, spaces};

/// The rows for `hunks`, each behind `margin`. Lines that are no part of a hunk are shown too, without a number.
pub fn rows(hunks: &str, margin: &Line, width: usize) -> Vec<Line> {
    // The numbers of the next old line and the next new one, once a hunk has begun.
    let mut next: Option<(u64, u64)> = None;
    let mut lines = Vec::new();
    for text in hunks.lines() {
        if let Some(starts) = hunk_starts(text) {
            // A hunk at the first line begins another file, so nothing is left out before it.
            if next.replace(starts).is_some() && starts.0.max(starts.1) > 1 {
                lines.push((String::new(), DIM, "⋮"));
            }
            continue;
        }
        let (number, style, removed, added) = match (next, text.chars().next()) {
            (Some((old, _)), Some('-')) => (old.to_string(), BAD, 1, 0),
            (Some((_, new)), Some('+')) => (new.to_string(), GOOD, 0, 1),
            (Some((_, new)), Some(' ') | None) => (new.to_string(), PLAIN, 1, 1),
            _ => (String::new(), DIM, 0, 0),
        };
        next = next.map(|(old, new)| (old + removed, new + added));
        lines.push((number, style, text));
    }
    let digits = lines.iter().map(|(number, ..)| number.len()).max().unwrap_or_default();
    let rest = margin.clone().then(&spaces(digits + 2));
    let mut rows = Vec::new();
    for (number, style, text) in lines {
        let first = margin.clone().with(DIM, &format!("{number:>digits$} "));
        rows.extend(Line::new(style, text).fold(&first, &rest, width));
    }
    rows
}

/// The first old and new line numbers in `@@ -1,2 +3,4 @@`.
fn hunk_starts(header: &str) -> Option<(u64, u64)> {
    let (old, new) = header.strip_prefix("@@ -")?.split_once(" @@")?.0.split_once(" +")?;
    let start = |range: &str| range.split(',').next()?.parse::<u32>().ok().map(u64::from);
    Some((start(old)?, start(new)?))
}

#[cfg(test)]
mod tests {
    use super::super::line::plain;
    use super::*;

    #[test]
    fn lines_are_numbered_across_hunks() {
        let hunks = "@@ -8,2 +8,3 @@\n a\n--- b\n+c\n+d\n@@ -20 +21 @@\n-e\n\\ No newline\n";
        let expected = [" 8  a", " 9 --- b", " 9 +c", "10 +d", "   ⋮", "20 -e", "   \\ No newline"];
        assert_eq!(plain(&rows(hunks, &spaces(0), 40)), expected);
    }
}
