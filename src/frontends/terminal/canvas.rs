//! Writes to one output stream: rows that stay and, on a terminal, a few live rows below them that are redrawn.

use std::io::{self, IsTerminal, Write};
use std::os::fd::BorrowedFd;

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::escape::mimics_question;
use super::line::{Line, UNLIMITED};
use super::output;

const PASTE_MARKS_ON: &str = "\x1b[?2004h";
const PASTE_MARKS_OFF: &str = "\x1b[?2004l";
/// How many bytes may wait for the person before output is left out.
const BACKLOG: usize = 1 << 20;

pub struct Canvas {
    sink: Box<dyn Write + Send>,
    /// The stream, if it is a terminal whose cursor can be moved.
    terminal: Option<BorrowedFd<'static>>,
    pub colour: bool,
    /// The live rows now on the screen. The cursor is just below them.
    live: Vec<Line>,
    /// What stays, and is not yet written.
    queued: String,
    /// The person is typing, so output waits.
    pub held: bool,
    /// While there are live rows, keys are read one by one.
    pub reads_keys: bool,
    /// The terminal's own modes, while ours are in force.
    usual_modes: Option<Termios>,
    after_gap: bool,
}

impl Canvas {
    pub fn new(sink: impl Write + Send + 'static, stream: Option<BorrowedFd<'static>>) -> Self {
        let dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let terminal = stream.filter(|stream| stream.is_terminal() && !dumb);
        let colour = terminal.is_some() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let sink = Box::new(sink);
        Self {
            sink,
            terminal,
            colour,
            live: vec![],
            queued: String::new(),
            held: false,
            reads_keys: false,
            usual_modes: None,
            after_gap: true,
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    /// The terminal's columns and rows.
    fn size(&self) -> Option<(usize, usize)> {
        let size = termios::tcgetwinsize(self.terminal?).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        Some(size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into())))
    }

    /// The columns that a row may take. One is spare, for the mark on a row that mimics a question.
    pub fn width(&self) -> usize {
        self.size().map_or(UNLIMITED, |(columns, _)| columns.max(3) - 1)
    }

    /// Whether so much waits for the person that whatever can be left out should be.
    pub fn is_backed_up(&self) -> bool {
        self.held && self.queued.len() > BACKLOG
    }

    /// Queues rows that already fit the width.
    pub fn add(&mut self, rows: impl IntoIterator<Item = Line>) {
        for row in rows {
            self.after_gap = row.is_empty();
            let text = self.render(&row);
            self.queued.push_str(&text);
        }
    }

    /// Queues text that is already escaped.
    pub fn add_escaped(&mut self, text: &str) {
        self.after_gap &= text.is_empty();
        self.queued.push_str(text);
    }

    /// Queues an empty row on a terminal, unless there is one.
    pub fn gap(&mut self) {
        if self.is_terminal() && !self.after_gap {
            self.add([Line::default()]);
        }
    }

    pub fn is_after_gap(&self) -> bool {
        self.after_gap
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    fn render(&self, row: &Line) -> String {
        let mark = if mimics_question(&row.render(false)) { "\\" } else { "" };
        format!("{mark}{}\n", row.render(self.colour))
    }

    /// Writes what is queued, and puts `live` in place of the last live rows.
    pub fn draw(&mut self, mut live: Vec<Line>) {
        // Rows that have scrolled off cannot be erased.
        let (columns, height) = self.size().unwrap_or((1, 0));
        live.drain(..live.len().saturating_sub(height.saturating_sub(2)));
        if self.held || (self.queued.is_empty() && live == self.live) {
            return;
        }
        // A window that has shrunk has rewrapped the rows.
        let drawn: usize = self.live.iter().map(|row| row.width().div_ceil(columns).max(1)).sum();
        let mut frame = if drawn > 0 { format!("\r\x1b[{drawn}A\x1b[J") } else { String::new() };
        frame.push_str(&std::mem::take(&mut self.queued));
        frame.extend(live.iter().map(|row| self.render(row)));
        self.suppress_echo(!live.is_empty());
        self.live = live;
        self.write(&frame);
    }

    /// Writes `rows` and then `prompt`, which stays open, ahead of whatever is held.
    pub fn write_prompt(&mut self, rows: &[Line], prompt: &Line) {
        let text: String = rows.iter().map(|row| self.render(row)).chain([prompt.render(self.colour)]).collect();
        self.after_gap = false;
        self.write(&text);
    }

    /// Echoed keys would move the cursor from under the live rows. A paste among them is marked, so that it arrives in
    /// one piece.
    fn suppress_echo(&mut self, suppress_echo: bool) {
        let Some(terminal) = self.terminal.filter(|_| suppress_echo != self.usual_modes.is_some()) else { return };
        // A job in the background would be stopped for changing modes.
        let in_front = termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp());
        let Some(usual) = termios::tcgetattr(terminal).ok().filter(|_| in_front) else { return };
        if suppress_echo && !usual.local_modes.contains(LocalModes::ECHO) {
            return;
        }
        let mut modes = self.usual_modes.clone().unwrap_or(usual.clone());
        if suppress_echo {
            modes.local_modes -= LocalModes::ECHO;
        }
        if suppress_echo && self.reads_keys {
            // Ctrl-C must not flush the keys before it, and Ctrl-Z arrives as a key so that the modes can go back first.
            modes.local_modes = (modes.local_modes - LocalModes::ICANON) | LocalModes::NOFLSH;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            modes.special_codes[SpecialCodeIndex::VSUSP] = 0;
        }
        if termios::tcsetattr(terminal, OptionalActions::Now, &modes).is_ok() {
            self.usual_modes = suppress_echo.then_some(usual);
            self.write(if suppress_echo { PASTE_MARKS_ON } else { PASTE_MARKS_OFF });
        }
    }

    pub fn ring_bell(&mut self) {
        if self.is_terminal() {
            self.write("\x07");
        }
    }

    fn write(&mut self, text: &str) {
        // A reader that has gone away is no reason to stop work half done.
        // The failure is remembered, so that the program does not end as if all had been written.
        let written = self.sink.write_all(text.as_bytes()).and_then(|()| self.sink.flush());
        let _: io::Result<()> = output::noted(written);
    }
}
