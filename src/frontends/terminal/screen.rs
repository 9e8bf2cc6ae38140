//! All output. Turns messages and events into rows, and keeps the spinner turning while something is awaited.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anstyle::Style;

use super::calls::Calls;
use super::canvas::Canvas;
use super::diff;
use super::escape::StreamEscaper;
use super::line::{ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, spaces};
use super::markdown::Markdown;
use super::reasoning::Reasoning;
use super::typing::Typing;
use crate::common::state::lock;
use crate::host::{Event, Question};
use crate::policy::Verdict;

const FRAME: Duration = Duration::from_millis(40);
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

/// How a piece of text should come across.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Dim,
    Bold,
    Good,
    Warn,
    Bad,
}

impl Tone {
    pub(super) fn style(self) -> Style {
        match self {
            Self::Plain => PLAIN,
            Self::Dim => DIM,
            Self::Bold => BOLD,
            Self::Good => GOOD,
            Self::Warn => WARN,
            Self::Bad => BAD,
        }
    }
}

/// An output stream. All text given to it is taken as untrusted.
///
/// Send events to only one screen for each terminal: two would erase each other's rows.
pub struct Screen {
    state: Arc<Mutex<State>>,
    animator: Option<Thread>,
}

struct State {
    canvas: Canvas,
    calls: Calls,
    /// The answer so far, for a terminal and for anything else.
    markdown: Option<Markdown>,
    passthrough: StreamEscaper,
    reasoning: Reasoning,
    /// When the present wait began.
    busy_since: Option<Instant>,
    typing: Typing,
    /// The context used and the cost so far.
    usage: String,
    /// A question waits for the person to pause in their typing.
    has_question: bool,
}

#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl io::Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Screen {
    pub fn stdout() -> Self {
        Self::on(Canvas::new(io::stdout(), Some(rustix::stdio::stdout())))
    }

    pub fn stderr() -> Self {
        Self::on(Canvas::new(io::stderr(), Some(rustix::stdio::stderr())))
    }

    /// Gives what `print` prints as plain text, along with its result.
    pub async fn capture<T>(print: impl AsyncFnOnce(&Self) -> T) -> (T, String) {
        let printed = Captured::default();
        let result = print(&Self::on(Canvas::new(printed.clone(), None))).await;
        let text = String::from_utf8_lossy(&lock(&printed.0)).into_owned();
        (result, text)
    }

    pub(super) fn on(canvas: Canvas) -> Self {
        let animated = canvas.is_terminal();
        let state = State {
            canvas,
            calls: Calls::default(),
            markdown: None,
            passthrough: StreamEscaper::default(),
            reasoning: Reasoning::default(),
            busy_since: None,
            typing: Typing::default(),
            usage: String::new(),
            has_question: false,
        };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::downgrade(&state);
        let animator = animated.then(|| thread::Builder::new().spawn(move || animate(&shared)).ok()).flatten();
        Self { state, animator: animator.map(|handle| handle.thread().clone()) }
    }

    /// Whether this is a terminal that can be drawn on.
    pub fn is_terminal(&self) -> bool {
        lock(&self.state).canvas.is_terminal()
    }

    /// Prints `text` and ends the line.
    pub fn say(&self, tone: Tone, text: &str) {
        self.spans(&[(tone, text.strip_suffix('\n').unwrap_or(text))]);
    }

    /// Prints one line made of several pieces.
    pub fn spans(&self, line: &[(Tone, &str)]) {
        self.update(|state| state.print(line));
    }

    /// Prints a diff in full.
    pub fn diff(&self, unified_hunks: &str) {
        self.update(|state| {
            state.end_answer();
            state.canvas.add(diff::rows(unified_hunks, &spaces(2), state.canvas.width()));
        });
    }

    /// Prints a question without asking it.
    pub fn show_question(&self, question: &Question) {
        let held = self.hold();
        held.print(&super::question::rows(question, held.width()));
    }

    pub fn event(&self, event: Event) {
        self.update(|state| state.show(event));
    }

    /// Returns whether tool output is now shown in full.
    pub fn toggle_verbose(&self) -> bool {
        let calls = &mut lock(&self.state).calls;
        calls.verbose = !calls.verbose;
        calls.verbose
    }

    /// Prints pending text, marks unfinished calls as interrupted and stops the spinner.
    pub fn end_turn(&self) {
        let state = &mut *lock(&self.state);
        state.end_answer();
        state.calls.abandon(&mut state.canvas);
        (state.busy_since, state.canvas.reads_keys) = (None, false);
        state.draw();
    }

    /// Shows an input line until the turn ends.
    pub(super) fn begin_turn(&self) {
        self.update(|state| (state.busy_since, state.canvas.reads_keys) = (Some(Instant::now()), true));
    }

    pub(super) fn typing<T>(&self, with: impl FnOnce(&mut Typing) -> T) -> T {
        with(&mut lock(&self.state).typing)
    }

    pub(super) fn show_usage(&self, usage: String) {
        lock(&self.state).usage = usage;
    }

    pub(super) fn show_waiting_question(&self, is_waiting: bool) {
        lock(&self.state).has_question = is_waiting;
    }

    pub(super) fn ring_bell(&self) {
        lock(&self.state).canvas.ring_bell();
    }

    /// Gives the screen over to the person. Other output waits until the result is dropped.
    pub(super) fn hold(&self) -> InputGuard<'_> {
        let state = &mut *lock(&self.state);
        state.end_answer();
        state.canvas.gap();
        state.canvas.draw(Vec::new());
        state.canvas.held = true;
        InputGuard { screen: self, line_open: false }
    }

    /// Changes to the live rows alone wait for the next frame, so a flood of output costs few writes.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        let was_idle = state.busy_since.is_none();
        change(&mut state);
        if was_idle || state.canvas.has_queued() {
            state.draw();
        }
        if was_idle {
            self.wake();
        }
    }

    fn wake(&self) {
        self.animator.iter().for_each(Thread::unpark);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.end_turn();
        self.wake();
    }
}

fn animate(shared: &Weak<Mutex<State>>) {
    let frame = |state: Arc<Mutex<State>>| {
        let mut state = lock(&state);
        state.draw();
        state.busy_since.is_some()
    };
    while let Some(busy) = shared.upgrade().map(frame) {
        if !busy {
            thread::park();
        }
        thread::sleep(FRAME);
    }
}

impl State {
    fn show(&mut self, event: Event) {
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

    fn print(&mut self, spans: &[(Tone, &str)]) {
        self.end_answer();
        let (mut lines, mut line) = (Vec::new(), Line::default());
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

    fn end_answer(&mut self) {
        self.canvas.add_escaped(&self.passthrough.finish());
        if let Some(markdown) = self.markdown.take() {
            self.canvas.add(markdown.finish(self.canvas.width()));
            self.canvas.gap();
        }
        if !self.reasoning.is_empty() {
            self.canvas.add(self.reasoning.finish(self.canvas.width(), self.calls.verbose));
        }
    }

    fn draw(&mut self) {
        let mut live = Vec::new();
        if let Some(since) = self.busy_since.filter(|_| self.canvas.is_terminal() && !self.canvas.held) {
            let width = self.canvas.width();
            live.extend(self.markdown.iter().flat_map(|markdown| markdown.preview(width)));
            live.extend(self.reasoning.preview(width));
            live.extend(self.calls.live(width));
            if !live.is_empty() || !self.canvas.is_after_gap() {
                live.push(Line::default());
            }
            let doing = match self.calls.running_tool() {
                _ if self.has_question => "A question is waiting until you pause".to_owned(),
                Some(tool) => format!("Running {tool}"),
                None => "Thinking".to_owned(),
            };
            let stop = if self.canvas.reads_keys { "Esc" } else { "Ctrl-C" };
            live.extend(self.canvas.reads_keys.then(|| self.typing.rows(width)).into_iter().flatten());
            live.push(
                spinner(&doing, since.elapsed()).with(DIM, &format!("{} · {stop} to stop", self.usage)).clip(width),
            );
        }
        self.canvas.draw(live);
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

/// The screen while the person types.
pub(super) struct InputGuard<'a> {
    screen: &'a Screen,
    line_open: bool,
}

impl InputGuard<'_> {
    pub fn width(&self) -> usize {
        lock(&self.screen.state).canvas.width()
    }

    pub fn has_colour(&self) -> bool {
        lock(&self.screen.state).canvas.colour
    }

    pub fn print(&self, rows: &[Line]) {
        lock(&self.screen.state).canvas.write_prompt(rows, &Line::default());
    }

    pub fn prompt(&mut self, prompt: &Line) {
        lock(&self.screen.state).canvas.write_prompt(&[], prompt);
        self.line_open = true;
    }

    /// Ends the prompt's line, with `echo` unless the terminal has shown it already.
    pub fn answered(&mut self, echo: Option<&str>) {
        self.print(echo.map(|text| Line::new(PLAIN, text)).as_slice());
        self.line_open = false;
    }
}

impl Drop for InputGuard<'_> {
    fn drop(&mut self) {
        if self.line_open {
            self.answered(Some(""));
        }
        let mut state = lock(&self.screen.state);
        state.canvas.held = false;
        if !state.canvas.has_queued() {
            state.canvas.gap();
        }
        state.draw();
    }
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Good,
            Verdict::Ask => Self::Warn,
            Verdict::Deny | Verdict::Terminate => Self::Bad,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::call::Call;
    use crate::host::Output;
    use crate::policy::Verdict;

    fn transcript(act: impl FnOnce(&Screen)) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        act(&Screen::on(Canvas::new(file.reopen().unwrap(), None)));
        std::fs::read_to_string(file).unwrap()
    }

    fn call(id: &str, decision: Verdict) -> Event {
        let call = Call::with("run", "x", id);
        Event::ToolCall { id: id.into(), call, decision, reason: "why".into(), asked: false }
    }

    fn result(id: &str) -> Event {
        Event::ToolResult { id: id.into(), tool: "run".into(), output: Output::done("content", "done") }
    }

    #[test]
    fn concurrent_calls_keep_their_own_lines() {
        let events = [
            Event::Text { text: "**Hi**\x1b".into() },
            call("a", Verdict::Allow),
            call("b", Verdict::Deny),
            call("c", Verdict::Allow),
            Event::ToolOutput { id: "a".into(), text: "one\r\ntwo".into() },
            result("b"),
            result("a"),
        ];
        let expected = "**Hi**\\x1b\n✗ run b · denied\n  │ why\n● run a · allowed\n  │ one\n  │ two\n\
                        ✓ run a · allowed · done\n✗ run c · allowed · interrupted\n";
        assert_eq!(transcript(|screen| events.into_iter().for_each(|event| screen.event(event))), expected);
    }

    #[test]
    fn long_output_is_cut_unless_verbose() {
        let run = |screen: &Screen| {
            screen.event(call("a", Verdict::Allow));
            screen.event(Event::ToolOutput { id: "a".into(), text: "y\n".repeat(1000) });
            screen.event(result("a"));
        };
        assert!(transcript(run).contains("… 794 lines not shown"));
        let verbose = transcript(|screen| {
            screen.toggle_verbose();
            run(screen);
        });
        assert_eq!(verbose.matches("│ y\n").count(), 1000);
    }

    #[test]
    fn nothing_overwrites_or_mimics_a_question() {
        let shown = transcript(|screen| {
            let mut held = screen.hold();
            held.prompt(&Line::new(PLAIN, "Allow? "));
            screen.spans(&[(Tone::Dim, "late\nAll"), (Tone::Bad, "ow?")]);
        });
        assert_eq!(shown, "Allow? \nlate\n\\Allow?\n");
    }
}
