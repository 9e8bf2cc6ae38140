//! A long text that is laid out whole, so that a pager can show it. All that is put on it is taken as untrusted.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use super::diff;
use super::line::{DIM, Line, PLAIN, block, spaces};
use super::screen::Screen;
use super::tone::Tone;

pub struct Page {
    rows: Vec<Line>,
    width: usize,
}

impl Page {
    pub fn for_screen(screen: &Screen) -> Self {
        Self { rows: Vec::new(), width: screen.hold().width() }
    }

    /// One line, in which a line break is spelled out. Only the program's own lines start at the left edge.
    pub fn line(&mut self, indent: usize, spans: &[(Tone, &str)]) {
        let line = spans.iter().fold(Line::default(), |line, (tone, text)| line.with(tone.style(), text));
        self.rows.extend(line.wrap(&spaces(indent), &spaces(indent + 4), self.width));
    }

    pub fn heading(&mut self, text: &str) {
        self.rows.push(Line::default());
        self.line(0, &[(Tone::Bold, text)]);
    }

    /// Somebody else's prose, behind a bar that it cannot leave.
    pub fn quote(&mut self, indent: usize, text: &str) {
        self.rows.extend(block(&spaces(indent).with(DIM, "│ "), PLAIN, text, self.width));
    }

    pub fn diff(&mut self, unified_hunks: &str) {
        self.rows.extend(diff::rows(unified_hunks, &spaces(4), self.width));
    }

    pub fn show(&self, screen: &Screen, pager: Option<Command>) -> io::Result<()> {
        let held = screen.hold();
        let Some(mut pager) = pager else {
            held.print(&self.rows);
            return Ok(());
        };
        let text = String::from_iter(self.rows.iter().map(|row| row.render(held.has_colour()) + "\n"));
        let mut child = pager.stdin(Stdio::piped()).spawn()?;
        // The person may leave the pager before it has read everything.
        if let Some(mut input) = child.stdin.take()
            && let Err(error) = input.write_all(text.as_bytes())
        {
            tracing::debug!(%error, "the pager has not read all of the page");
        }
        // The shell gives this status for a program that it cannot find.
        if child.wait()?.code() == Some(127) {
            tracing::debug!("the pager was not found, so the page is printed");
            held.print(&self.rows);
        }
        Ok(())
    }
}
