//! What one screen is showing: turns events into rows that stay, and lays out the live rows below them.

use std::time::{Duration, Instant};

use super::calls::Calls;
use super::canvas::Canvas;
use super::escape::StreamEscaper;
use super::line::{ACCENT, DIM, Line, spaces};
use super::markdown::Markdown;
use super::reasoning::Reasoning;
use super::tone::Tone;
use super::typing::Typing;
use crate::host::Event;

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

/// Everything that a screen keeps behind its lock.
pub struct View {
    pub canvas: Canvas,
    pub calls: Calls,
    /// The answer so far, on a terminal.
    markdown: Option<Markdown>,
    /// The answer so far anywhere else, where it is escaped and not rendered.
    passthrough: StreamEscaper,
    reasoning: Reasoning,
    /// When the present wait began.
    pub busy_since: Option<Instant>,
    pub typing: Typing,
    /// The context used and the cost so far.
    pub usage: String,
    /// A question waits for the person to pause in their typing.
    pub has_question: bool,
}

impl View {
    pub fn new(canvas: Canvas) -> Self {
        Self {
            canvas,
            calls: Calls::default(),
            markdown: None,
            passthrough: StreamEscaper::default(),
            reasoning: Reasoning::default(),
            busy_since: None,
            typing: Typing::default(),
            usage: String::new(),
            has_question: false,
        }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Thinking => {
                self.end_answer();
                self.busy_since = Some(Instant::now());
            }
            Event::Text { text } => self.answer(&text),
            Event::Reasoning { text } => self.reasoning.push(&text),
            Event::Retry { text } => self.print(&[(Tone::Warn, "↻ "), (Tone::Warn, &text)]),
            Event::ToolCall { id, call, decision, reason, asked } => {
                self.end_answer();
                if !self.calls.any_running() {
                    self.busy_since = Some(Instant::now());
                }
                self.calls.settle(&mut self.canvas, id, &call, decision, &reason, asked);
            }
            Event::ToolOutput { id, text } => self.calls.output(&mut self.canvas, &id, &text),
            Event::ToolResult { id, tool, output } => {
                self.end_answer();
                self.calls.finish(&mut self.canvas, &id, tool, &output);
            }
            Event::Policy { text } => self.print(&[(Tone::Dim, "◆ "), (Tone::Dim, &text)]),
            Event::Notice { text } => self.print(&[(Tone::Dim, text.trim_end())]),
            Event::Warning { text } => self.print(&[(Tone::Warn, "! "), (Tone::Warn, text.trim_end())]),
        }
    }

    /// Prints the pieces as one text. A line that is too long goes on a little deeper than it began.
    pub fn print(&mut self, spans: &[(Tone, &str)]) {
        self.end_answer();
        let mut lines = Vec::new();
        let mut line = Line::default();
        for (tone, text) in spans {
            for piece in text.split_inclusive('\n') {
                line.push(tone.style(), piece.lines().next().unwrap_or_default());
                if piece.ends_with('\n') {
                    lines.push(std::mem::take(&mut line));
                }
            }
        }
        for line in lines.into_iter().chain([line]) {
            let indent = line.render(false).chars().take_while(|c| *c == ' ').count();
            self.canvas.add(line.wrap(&spaces(0), &spaces(indent + 2), self.canvas.width()));
        }
    }

    /// Takes in a piece of the model's answer.
    fn answer(&mut self, text: &str) {
        if !self.reasoning.is_empty() {
            self.end_answer();
        }
        if !self.canvas.is_terminal() {
            return self.canvas.add_escaped(&self.passthrough.push(text));
        }
        self.busy_since.get_or_insert_with(Instant::now);
        let markdown = self.markdown.get_or_insert_with(|| {
            self.canvas.gap();
            Markdown::new(self.canvas.colour)
        });
        self.canvas.add(markdown.push(text, self.canvas.width()));
    }

    /// Prints what is left of the answer and of the reasoning, so that something else can follow.
    pub fn end_answer(&mut self) {
        self.canvas.add_escaped(&self.passthrough.finish());
        if let Some(markdown) = self.markdown.take() {
            self.canvas.add(markdown.finish(self.canvas.width()));
            self.canvas.gap();
        }
        if !self.reasoning.is_empty() {
            self.canvas.add(self.reasoning.finish(self.canvas.width(), self.calls.verbose));
        }
    }

    /// Writes what is queued, with the live rows below it while something is awaited.
    pub fn draw(&mut self) {
        let live = match self.busy_since {
            Some(since) if self.canvas.is_terminal() && !self.canvas.held => self.live_rows(since),
            _ => Vec::new(),
        };
        self.canvas.draw(live);
    }

    /// The work that is under way, then the input line, and last the spinner.
    fn live_rows(&self, busy_since: Instant) -> Vec<Line> {
        let width = self.canvas.width();
        let mut live = Vec::new();
        if let Some(markdown) = &self.markdown {
            live.extend(markdown.preview(width));
        }
        live.extend(self.reasoning.preview(width));
        live.extend(self.calls.live(width));
        if !live.is_empty() || !self.canvas.is_after_gap() {
            live.push(Line::default());
        }
        if self.canvas.reads_keys {
            live.extend(self.typing.rows(width));
        }
        let doing = match self.calls.running_tool() {
            _ if self.has_question => "A question is waiting until you pause".to_owned(),
            Some(tool) => format!("Running {tool}"),
            None => "Thinking".to_owned(),
        };
        let stop = if self.canvas.reads_keys { "Esc" } else { "Ctrl-C" };
        let hint = format!("{} · {stop} to stop", self.usage);
        live.push(spinner(&doing, busy_since.elapsed()).with(DIM, &hint).clip(width));
        live
    }
}

fn spinner(doing: &str, elapsed: Duration) -> Line {
    let time = match elapsed.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
    };
    let mark = SPINNER[elapsed.subsec_millis() as usize / 100];
    Line::new(ACCENT, mark).with(DIM, &format!(" {doing}… {time}"))
}
