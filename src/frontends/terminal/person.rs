//! The person at the keyboard: reads their messages, lets them steer a turn, and asks them the gate's questions.
//!
//! Invariant: on a terminal, no key that was typed before a question appeared can answer it.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::complete::{Completions, Draft};
use super::editor::{self, Editing, Editor, Input, Prompt};
use super::line::{ACCENT, DIM, Line};
use super::question;
use super::screen::{InputGuard, Screen};
use super::stdin::{LineReader, POLL_INTERVAL};
use super::tone::Tone;
use super::typing::{Control, Typing};
use super::usage::describe_context;
use crate::common::state::lock;
use crate::host::{Answer, Approver, Event, Host, Question, Status};

/// A question waits until no key has come for this long, so that the end of a sentence cannot answer it.
const TYPING_PAUSE: Duration = Duration::from_secs(1);
/// How often the prompt looks for a waiting question.
const QUESTION_INTERVAL: Duration = Duration::from_millis(200);
/// The end of a turn that took this long rings the bell.
const LONG_TURN: Duration = Duration::from_secs(10);

/// The person at standard input and output.
pub struct Terminal {
    screen: Screen,
    interactive: bool,
    /// Lines can be edited, and so a turn can be steered.
    editable: bool,
    /// Tells a command, which waits for the end of the turn, from a message.
    is_command: fn(&str) -> bool,
    /// The line at the prompt, which comes back after a question has interrupted it.
    draft: Arc<Mutex<Draft>>,
    /// Cloned by each question that waits for the keyboard, so that the prompt makes way.
    questions: Arc<()>,
    /// Held for a whole prompt or question, so that they take turns.
    keyboard: tokio::sync::Mutex<Keyboard>,
    has_met_end: AtomicBool,
}

struct Keyboard {
    /// Reads messages where lines can be edited. Never reads answers.
    editor: Option<Editor>,
    lines: LineReader,
}

impl Terminal {
    /// `commands`, each with its slash, and the paths in `workspace` are offered for completion.
    pub fn new(
        editing: Editing,
        commands: Vec<&'static str>,
        workspace: PathBuf,
        is_command: fn(&str) -> bool,
    ) -> anyhow::Result<Self> {
        let screen = Screen::stdout();
        let interactive = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let editable = interactive && screen.is_terminal();
        let draft = Arc::<Mutex<Draft>>::default();
        let completions = Completions { commands, workspace, draft: draft.clone() };
        let editor = editable.then(|| Editor::start(editing, completions)).transpose()?;
        Ok(Self {
            screen,
            interactive,
            editable,
            is_command,
            draft,
            questions: Arc::default(),
            keyboard: Keyboard { editor, lines: LineReader::default() }.into(),
            has_met_end: AtomicBool::new(false),
        })
    }

    /// For a command that reads no messages.
    pub fn for_questions() -> anyhow::Result<Self> {
        Self::new(Editing::default(), Vec::new(), PathBuf::new(), |_| false)
    }

    pub fn screen(&self) -> &Screen {
        &self.screen
    }

    /// Whether input and output are both a terminal.
    pub fn is_interactive(&self) -> bool {
        self.interactive
    }

    /// Ends the turn on the screen and waits for a message.
    ///
    /// On a terminal, await this to its end: the editor keeps the terminal in raw mode until the line is entered.
    pub async fn read(&self, prompt: &str) -> Input {
        let mut typed = None;
        loop {
            // Whoever has waited longest gets the keyboard, so a question that has interrupted the prompt comes first.
            let mut keyboard = self.keyboard.lock().await;
            self.screen.end_turn();
            if let Some(queued) = self.screen.typing(|typing| typing.queued.pop_front()) {
                self.screen.spans(&[(Tone::Bold, prompt), (Tone::Plain, &queued)]);
                return Input::Line(queued);
            }
            let mut held = self.screen.hold();
            let prompt = Line::new(ACCENT.bold(), prompt);
            let Some(editor) = &mut keyboard.editor else {
                tokio::select! {
                    biased;
                    line = self.read_plain(&mut held, &mut keyboard.lines, &prompt) => return line.map_or(Input::End, Input::Line),
                    Ok(()) = tokio::signal::ctrl_c() => return Input::Interrupted,
                    () = self.question_is_due() => held.answered(Some("")),
                }
                continue;
            };
            let start = typed.take().unwrap_or_else(|| self.screen.typing(Typing::take_line));
            *lock(&self.draft) = Draft { typed: start.clone(), last_edit: None };
            let mut has_interrupted = false;
            let interrupt = editor.interrupter();
            let prompt = Prompt { plain: prompt.render(false), styled: prompt.render(held.has_colour()) };
            let input = tokio::select! {
                input = editor.read(prompt, start) => input,
                never = self.make_way_for_questions(interrupt, &mut has_interrupted) => never,
            };
            held.answered(None);
            if input != Input::Interrupted || !has_interrupted {
                return input;
            }
            // It was a question that interrupted the editor, and not the person, so their line comes back afterwards.
            typed = Some(lock(&self.draft).typed.clone());
        }
    }

    /// Returns once a background command has a question, and the person is not in the middle of typing.
    async fn question_is_due(&self) {
        let is_typing = || lock(&self.draft).last_edit.is_some_and(|edit| edit.elapsed() < TYPING_PAUSE);
        loop {
            tokio::time::sleep(QUESTION_INTERVAL).await;
            if Arc::strong_count(&self.questions) > 1 && !is_typing() {
                return;
            }
        }
    }

    /// Never returns. A signal that comes just before the editor waits for a key is lost, so it is sent again.
    async fn make_way_for_questions(&self, interrupt: impl Fn(), has_interrupted: &mut bool) -> Input {
        loop {
            self.question_is_due().await;
            *has_interrupted = true;
            interrupt();
        }
    }

    /// Runs a turn with an input line on the screen. Esc cancels it.
    pub async fn steering<T>(&self, cancel: &CancellationToken, turn: impl Future<Output = T>) -> T {
        if !self.editable {
            return turn.await;
        }
        self.screen.begin_turn();
        let began = Instant::now();
        let mut turn = std::pin::pin!(turn);
        let result = loop {
            match tokio::time::timeout(POLL_INTERVAL, &mut turn).await {
                Ok(result) => break result,
                Err(_) => self.follow_keys(cancel),
            }
        };
        self.follow_keys(cancel);
        if began.elapsed() >= LONG_TURN {
            self.screen.ring_bell();
        }
        result
    }

    /// Takes in the keys that were typed during a turn, and cancels it on Esc.
    fn follow_keys(&self, cancel: &CancellationToken) {
        // While a question is open, the keyboard is the question's.
        if self.keyboard.try_lock().is_ok_and(|mut keyboard| self.take_keys(&mut keyboard.lines)) {
            cancel.cancel();
        }
    }

    /// Tells the person something now, even while the prompt is open.
    pub async fn tell(&self, tone: Tone, text: &str) {
        let waiting = self.questions.clone();
        let _keyboard = self.keyboard.lock().await;
        drop(waiting);
        self.screen.say(tone, text);
        self.screen.ring_bell();
    }

    /// Starts the next message with this text, or shows it where lines cannot be edited.
    pub fn offer(&self, text: &str) {
        if self.editable {
            self.screen.typing(|typing| typing.replace_line(text));
        } else {
            self.screen.say(Tone::Plain, &format!("Your message was:\n{text}"));
        }
    }

    /// The input that has been read and not used.
    pub async fn take_unread(&self) -> Vec<u8> {
        self.keyboard.lock().await.lines.take_unread()
    }

    /// Whether the last line that was asked for was the end of input instead.
    pub fn has_met_end(&self) -> bool {
        self.has_met_end.load(Ordering::Relaxed)
    }

    /// Takes over the input that an earlier program in this process had read and not used.
    pub async fn put_unread(&self, bytes: Vec<u8>) {
        self.keyboard.lock().await.lines.put_unread(bytes);
    }

    /// Puts the queued messages back on the input line, after a turn that did not end as they expected.
    pub fn unqueue(&self) {
        self.screen.typing(Typing::unqueue);
    }

    /// Moves the keys typed so far to the input line. Says whether one of them was Esc.
    fn take_keys(&self, lines: &mut LineReader) -> bool {
        let keys = lines.take_typed();
        let control = self.screen.typing(|typing| typing.feed(&keys));
        if control == Some(Control::Suspend) {
            let _held = self.screen.hold();
            editor::suspend();
        }
        control == Some(Control::Interrupt)
    }

    /// Waits until the person has paused in their typing. Says whether they pressed Esc meanwhile.
    async fn wait_for_pause(&self, lines: &mut LineReader) -> bool {
        let is_typing = || self.screen.typing(|typing| typing.last_key.is_some_and(|key| key.elapsed() < TYPING_PAUSE));
        let mut declined = self.take_keys(lines);
        while is_typing() && !declined {
            self.screen.show_waiting_question(true);
            tokio::time::sleep(POLL_INTERVAL).await;
            declined = self.take_keys(lines);
        }
        self.screen.show_waiting_question(false);
        declined
    }

    /// Reads a line without the editor. Gives nothing at the end of input.
    async fn read_plain(&self, held: &mut InputGuard<'_>, lines: &mut LineReader, prompt: &Line) -> Option<String> {
        held.prompt(prompt);
        let line = lines.next().await;
        self.has_met_end.store(line.is_none(), Ordering::Relaxed);
        let echo = match line.as_deref() {
            None => Some(""),
            // The terminal has shown the line as it was typed.
            Some(_) if self.interactive => None,
            Some(line) => Some(line),
        };
        held.answered(echo);
        line
    }

    async fn ask_question(&self, asked: &Question) -> Answer {
        let waiting = self.questions.clone();
        let lines = &mut self.keyboard.lock().await.lines;
        drop(waiting);
        if self.editable && self.wait_for_pause(lines).await {
            // Esc does what Ctrl-C does, and only the signal reaches the turn from here.
            if let Err(error) = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::INT) {
                tracing::debug!(%error, "Esc declines the question, but the turn goes on");
            }
            return Answer::No(String::new());
        }
        let mut held = self.screen.hold();
        held.print(&question::rows(asked, held.width()));
        self.screen.ring_bell();
        let typed = lines.is_terminal();
        loop {
            if typed && let Err(error) = lines.discard_typed() {
                tracing::debug!(%error, "earlier keys cannot be discarded, so no answer is taken");
                return Answer::Unavailable;
            }
            let line = self.read_plain(&mut held, lines, &question::prompt(asked)).await.unwrap_or_default();
            match question::parse(&line, asked) {
                // The person has begun a sentence or gone on with one, and may not have seen the question.
                None if self.editable
                    && (line.trim().contains(' ') || !self.screen.typing(|typing| typing.is_blank())) =>
                {
                    self.screen.typing(|typing| typing.enter(&line));
                    held.print(&[
                        Line::new(DIM, "That was queued as a message, and is no answer."),
                        question::hint(asked),
                    ]);
                }
                Some(answer) => return answer,
                None if typed => held.print(&[question::hint(asked)]),
                None => return Answer::No(String::new()),
            }
        }
    }
}

impl Approver for Terminal {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        Box::pin(self.ask_question(question))
    }
}

impl Host for Terminal {
    fn event(&self, event: Event) {
        self.screen.event(event);
    }

    fn status(&self, status: Status) {
        let cost = status.cost.map(|cost| format!(" · ${cost:.4}")).unwrap_or_default();
        self.screen.show_usage(format!(" · {}{cost}", describe_context(status.context)));
    }

    fn take_message(&self) -> Option<String> {
        let message = self.screen.typing(|typing| typing.queued.pop_front_if(|message| !(self.is_command)(message)))?;
        self.screen.spans(&[(Tone::Bold, "> "), (Tone::Plain, &message)]);
        Some(message)
    }
}
