//! The handle through which all output goes. It keeps the spinner turning while something is awaited, and holds output
//! back while the person types.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::canvas::Canvas;
use super::diff;
use super::line::{Line, PLAIN, spaces};
use super::tone::Tone;
use super::typing::Typing;
use super::view::View;
use crate::common::state::lock;
use crate::host::{Event, Question};

/// How often the live rows are drawn.
const FRAME: Duration = Duration::from_millis(40);

/// An output stream. All text given to it is taken as untrusted.
///
/// Send events to only one screen for each terminal: two would erase each other's rows.
pub struct Screen {
    view: Arc<Mutex<View>>,
    /// The thread that redraws the live rows. Only a terminal has one.
    animator: Option<Thread>,
}

/// A stream that keeps what is written to it.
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
        let view = Arc::new(Mutex::new(View::new(canvas)));
        let animator = if animated { start_animator(Arc::downgrade(&view)) } else { None };
        Self { view, animator }
    }

    /// Whether this is a terminal that can be drawn on.
    pub fn is_terminal(&self) -> bool {
        lock(&self.view).canvas.is_terminal()
    }

    /// Prints `text` and ends the line.
    pub fn say(&self, tone: Tone, text: &str) {
        self.spans(&[(tone, text.strip_suffix('\n').unwrap_or(text))]);
    }

    /// Prints one line made of several pieces.
    pub fn spans(&self, line: &[(Tone, &str)]) {
        self.update(|view| view.print(line));
    }

    /// Prints a diff in full.
    pub fn diff(&self, unified_hunks: &str) {
        self.update(|view| {
            view.end_answer();
            view.canvas.add(diff::rows(unified_hunks, &spaces(2), view.canvas.width()));
        });
    }

    /// Prints a question without asking it.
    pub fn show_question(&self, question: &Question) {
        let held = self.hold();
        held.print(&super::question::rows(question, held.width()));
    }

    /// Shows one event of a turn.
    pub fn event(&self, event: Event) {
        self.update(|view| view.show(event));
    }

    /// Returns whether tool output is now shown in full.
    pub fn toggle_verbose(&self) -> bool {
        let calls = &mut lock(&self.view).calls;
        calls.verbose = !calls.verbose;
        calls.verbose
    }

    /// Prints pending text, marks unfinished calls as interrupted and stops the spinner.
    pub fn end_turn(&self) {
        let view = &mut *lock(&self.view);
        view.end_answer();
        view.calls.abandon(&mut view.canvas);
        view.busy_since = None;
        view.canvas.reads_keys = false;
        view.draw();
    }

    /// Shows an input line until the turn ends.
    pub(super) fn begin_turn(&self) {
        self.update(|view| {
            view.busy_since = Some(Instant::now());
            view.canvas.reads_keys = true;
        });
    }

    pub(super) fn typing<T>(&self, with: impl FnOnce(&mut Typing) -> T) -> T {
        with(&mut lock(&self.view).typing)
    }

    pub(super) fn show_usage(&self, usage: String) {
        lock(&self.view).usage = usage;
    }

    pub(super) fn show_waiting_question(&self, is_waiting: bool) {
        lock(&self.view).has_question = is_waiting;
    }

    pub(super) fn ring_bell(&self) {
        lock(&self.view).canvas.ring_bell();
    }

    /// Gives the screen over to the person. Other output waits until the result is dropped.
    pub(super) fn hold(&self) -> InputGuard<'_> {
        let view = &mut *lock(&self.view);
        view.end_answer();
        view.canvas.gap();
        view.canvas.draw(Vec::new());
        view.canvas.held = true;
        InputGuard { screen: self, line_open: false }
    }

    /// Changes to the live rows alone wait for the next frame, so a flood of output costs few writes.
    fn update(&self, change: impl FnOnce(&mut View)) {
        let mut view = lock(&self.view);
        let was_idle = view.busy_since.is_none();
        change(&mut view);
        if was_idle || view.canvas.has_queued() {
            view.draw();
        }
        if was_idle {
            self.wake();
        }
    }

    fn wake(&self) {
        if let Some(animator) = &self.animator {
            animator.unpark();
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.end_turn();
        self.wake();
    }
}

fn start_animator(shared: Weak<Mutex<View>>) -> Option<Thread> {
    match thread::Builder::new().spawn(move || animate(&shared)) {
        Ok(handle) => Some(handle.thread().clone()),
        Err(error) => {
            tracing::debug!(%error, "the spinner will not turn");
            None
        }
    }
}

/// Draws once, and says whether something is still awaited.
fn draw_frame(view: &Mutex<View>) -> bool {
    let mut view = lock(view);
    view.draw();
    view.busy_since.is_some()
}

/// Ends when the screen is dropped, since it holds on to the view only while it draws.
fn animate(shared: &Weak<Mutex<View>>) {
    while let Some(busy) = shared.upgrade().map(|view| draw_frame(&view)) {
        if !busy {
            thread::park();
        }
        thread::sleep(FRAME);
    }
}

/// The screen while the person types.
pub(super) struct InputGuard<'a> {
    screen: &'a Screen,
    /// A prompt has been written, and its line has not been ended.
    line_open: bool,
}

impl InputGuard<'_> {
    pub fn width(&self) -> usize {
        lock(&self.screen.view).canvas.width()
    }

    pub fn has_colour(&self) -> bool {
        lock(&self.screen.view).canvas.colour
    }

    pub fn print(&self, rows: &[Line]) {
        lock(&self.screen.view).canvas.write_prompt(rows, &Line::default());
    }

    pub fn prompt(&mut self, prompt: &Line) {
        lock(&self.screen.view).canvas.write_prompt(&[], prompt);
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
        let mut view = lock(&self.screen.view);
        view.canvas.held = false;
        if !view.canvas.has_queued() {
            view.canvas.gap();
        }
        view.draw();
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
