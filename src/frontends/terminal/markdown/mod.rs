//! Renders Markdown as it streams. Blocks are told apart a line at a time, so a line is final as soon as it ends;
//! only a table waits for its last row.

mod code;
mod inline;
mod table;

use self::code::Fence;
use super::line::{ACCENT, BOLD, DIM, Line, PLAIN, TAB, spaces};

#[derive(Default)]
pub struct Markdown {
    /// Without styles, the marks of headings and inline code are kept.
    styled: bool,
    /// The line that has not ended yet.
    partial: String,
    fence: Option<Fence>,
    table: Vec<String>,
    started: bool,
    /// An empty line is owed, if anything follows.
    gap: bool,
}

impl Markdown {
    pub fn new(styled: bool) -> Self {
        Self { styled, ..Self::default() }
    }

    /// The rows that `text` makes final.
    pub fn push(&mut self, text: &str, width: usize) -> Vec<Line> {
        let mut rows = Vec::new();
        for piece in text.split_inclusive('\n') {
            self.partial.push_str(piece);
            if piece.ends_with('\n') {
                let line = std::mem::take(&mut self.partial).replace('\t', TAB);
                rows.extend(self.end_line(line.lines().next().unwrap_or_default(), width));
            }
        }
        rows
    }

    /// How the rest looks so far.
    pub fn preview(&self, width: usize) -> Vec<Line> {
        if let Some(fence) = &self.fence {
            return fence.preview(&self.partial, width);
        }
        Self { partial: self.partial.clone(), table: self.table.clone(), fence: None, ..*self }.finish(width)
    }

    /// The rest.
    pub fn finish(mut self, width: usize) -> Vec<Line> {
        let mut rows = if self.partial.is_empty() { Vec::new() } else { self.push("\n", width) };
        rows.extend(self.end_table(width));
        rows
    }

    fn end_line(&mut self, line: &str, width: usize) -> Vec<Line> {
        if let Some(fence) = self.fence.take() {
            if fence.is_closed_by(line) {
                return Vec::new();
            }
            let rows = self.fence.insert(fence).rows(line, width);
            return self.spaced(rows);
        }
        let continues_table = line.contains('|') && self.table.get(1).is_some_and(|rule| table::is_rule(rule));
        if continues_table || (self.table.len() == 1 && table::is_rule(line)) {
            self.table.push(line.to_owned());
            return Vec::new();
        }
        let mut rows = self.end_table(width);
        self.fence = Fence::opened_by(line, self.styled);
        if self.fence.is_some() || line.trim().is_empty() {
            self.gap |= self.fence.is_none();
        } else if line.contains('|') {
            // Only the next line tells whether this is the head of a table.
            self.table.push(line.to_owned());
        } else {
            rows.extend(self.spaced(self.prose(line, width)));
        }
        rows
    }

    fn end_table(&mut self, width: usize) -> Vec<Line> {
        let rows = match &std::mem::take(&mut self.table)[..] {
            [] => return Vec::new(),
            [line] => self.prose(line, width),
            [head, rule, body @ ..] => table::rows(head, rule, body, self.styled, width),
        };
        self.spaced(rows)
    }

    /// `rows`, after the empty line that is owed.
    fn spaced(&mut self, mut rows: Vec<Line>) -> Vec<Line> {
        if std::mem::take(&mut self.gap) && self.started {
            rows.insert(0, Line::default());
        }
        self.started = true;
        rows
    }

    /// A line that is neither code nor a table. Its marks for quotes and lists become the margins of its rows.
    fn prose(&self, mut text: &str, width: usize) -> Vec<Line> {
        let mut first = Line::default();
        let mut rest = Line::default();
        loop {
            let indent = spaces(text.len() - text.trim_start_matches(' ').len());
            first = first.then(&indent);
            rest = rest.then(&indent);
            text = text.trim_start_matches(' ');
            if is_break(text) {
                return vec![first.with(DIM, &"─".repeat(width.min(40))).clip(width)];
            } else if let Some(quoted) = text.strip_prefix('>') {
                first = first.with(DIM, "▎ ");
                rest = rest.with(DIM, "▎ ");
                text = quoted.strip_prefix(' ').unwrap_or(quoted);
            } else if let Some((marker, item)) = list_item(text) {
                first = first.with(ACCENT, marker).with(PLAIN, " ");
                rest = rest.then(&spaces(marker.chars().count() + 1));
                text = item;
            } else {
                break;
            }
        }
        let (style, text) = match text.split_once(' ') {
            Some(("#" | "##", title)) if self.styled => (ACCENT.bold(), title),
            Some(("###" | "####" | "#####" | "######", title)) if self.styled => (BOLD, title),
            _ => (PLAIN, text),
        };
        inline::render(text, style, self.styled).wrap(&first, &rest, width)
    }
}

fn is_break(text: &str) -> bool {
    let is_drawn_with = |mark: char| text.chars().all(|c| c == mark || c == ' ') && text.matches(mark).count() > 2;
    ['-', '*', '_'].into_iter().any(is_drawn_with)
}

/// The marker to show for a list item, and its text.
fn list_item(text: &str) -> Option<(&str, &str)> {
    let (marker, item) = text.split_once(' ')?;
    if matches!(marker, "-" | "*" | "+") {
        return Some(("•", item));
    }
    let number = marker.strip_suffix(['.', ')'])?;
    number.parse::<u32>().is_ok().then_some((marker, item))
}

#[cfg(test)]
mod tests {
    use super::super::line::plain;
    use super::*;

    fn render(pieces: &[&str], width: usize) -> Vec<Line> {
        let mut markdown = Markdown::new(true);
        let mut rows: Vec<Line> = pieces.iter().flat_map(|piece| markdown.push(piece, width)).collect();
        markdown.preview(width);
        rows.extend(markdown.finish(width));
        rows
    }

    #[test]
    fn blocks_look_the_same_wherever_the_stream_is_cut() {
        let cases: [(&str, &[&str]); 8] = [
            ("\n# A *b*\r\n\n\n**c** `d_e` Vec<T>\n\n", &["A b", "", "c d_e Vec<T>"]),
            ("- one two three four five\n  1. x", &["• one two three four", "  five", "  1. x"]),
            ("> a\n> - b", &["▎ a", "▎ • b"]),
            ("````rust\n# *a*\n\n```\n````\nb", &["  # *a*", "", "  ```", "b"]),
            ("a | b\n--|--:\n`x\\|y` | 10\n\nc | d", &["a   │  b", "────┼───", "x|y │ 10", "", "c | d"]),
            ("[a](http://b)", &["a (http://b)"]),
            ("&#27;[2J&#10;", &[r"\x1b[2J\n"]),
            ("[a]: b", &["[a]: b"]),
        ];
        for (source, expected) in cases {
            for cut in 0..=source.len() {
                assert_eq!(plain(&render(&[&source[..cut], &source[cut..]], 20)), expected, "{source:?} cut at {cut}");
            }
        }
    }

    proptest::proptest! {
        #[test]
        fn no_rendered_row_exceeds_the_width(
            source in "(```(rs|py|sh|js)\n|\\|-\\|-\\|\n|[-a 日|*`>#\"'/{}$\\\\\t\n\x1b]){0,80}",
            width in 16..40usize,
        ) {
            assert!(render(&[&source], width).iter().all(|row| row.width() <= width));
        }
    }
}
