//! Line editing and history. Rustyline blocks and cannot be cancelled, so it has a thread of its own.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::thread::JoinHandleExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use anyhow::Context;
use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{
    Cmd, CompletionType, ConditionalEventHandler, Config, EditMode, Event, EventContext, EventHandler, KeyCode,
    KeyEvent, Modifiers, RepeatCount,
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::complete::Completions;
use super::screen::Screen;
use super::text_editor::TextEditor;
use super::tone::Tone;
use crate::common::state::{lock, open_private};

const HISTORY_ENTRIES: usize = 1000;

type Rustyline = rustyline::Editor<Completions, FileHistory>;

/// How messages are edited.
#[derive(Default)]
pub struct Editing {
    pub history: Option<PathBuf>,
    pub has_vi_keys: bool,
    pub text_editor: Option<TextEditor>,
}

/// A prompt in two forms. Rustyline measures the one, and shows the other.
pub struct Prompt {
    pub plain: String,
    pub styled: String,
}

/// What the editor's thread needs to read one message.
struct Request {
    prompt: Prompt,
    /// What is already typed, on each side of the cursor.
    typed: (String, String),
}

/// The handle to the editor's thread.
pub struct Editor {
    requests: mpsc::Sender<Request>,
    inputs: UnboundedReceiver<Input>,
    thread: Arc<JoinHandle<()>>,
    /// A read was dropped, and its line goes to the next one.
    reading: bool,
}

impl Editor {
    pub fn start(editing: Editing, completions: Completions) -> anyhow::Result<Self> {
        let Editing { history, has_vi_keys, text_editor } = editing;
        let config = Config::builder().max_history_size(HISTORY_ENTRIES)?.completion_type(CompletionType::List);
        let config = config.edit_mode(if has_vi_keys { EditMode::Vi } else { EditMode::Emacs }).build();
        let mut entries = FileHistory::with_config(&config);
        let history = history.filter(|path| {
            load(&mut entries, path).inspect_err(|error| tracing::warn!("history is not kept: {error}")).is_ok()
        });
        let setup =
            Setup { config, completions, text_editor, continued: ContinuedLines::default(), left: Arc::default() };
        let mut rustyline = setup.build(entries).context("cannot set up line editing")?;
        let (requests, incoming) = mpsc::channel::<Request>();
        let (outgoing, inputs) = unbounded_channel();
        let thread = std::thread::Builder::new().name("editor".into()).spawn(move || {
            for request in incoming {
                let input = input_of(setup.read(&mut rustyline, &request, history.as_deref()));
                if outgoing.send(input).is_err() {
                    break;
                }
            }
        });
        let thread = Arc::new(thread.context("cannot start line editing")?);
        Ok(Self { requests, inputs, thread, reading: false })
    }

    /// Gives what ends a read as Ctrl-C does. Rustyline notices the signal only on its own thread.
    #[allow(unsafe_code, reason = "pthread_kill has no safe wrapper")]
    pub fn interrupter(&self) -> impl Fn() + use<> {
        let thread = self.thread.clone();
        // Sending fails only if the thread has ended, and then there is no read to end.
        // SAFETY: the handle keeps the thread's id valid, even after the thread has ended.
        move || _ = unsafe { libc::pthread_kill(thread.as_pthread_t(), libc::SIGINT) }
    }

    pub async fn read(&mut self, prompt: Prompt, typed: (String, String)) -> Input {
        if !self.reading {
            self.reading = self.requests.send(Request { prompt, typed }).is_ok();
        }
        let input = self.inputs.recv().await.unwrap_or(Input::End);
        self.reading = false;
        input
    }
}

fn input_of(read: rustyline::Result<String>) -> Input {
    match read {
        Ok(line) => Input::Line(line),
        Err(ReadlineError::Interrupted) => Input::Interrupted,
        Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            tracing::warn!("the line was dropped: it is not valid UTF-8");
            Input::Line(String::new())
        }
        Err(error) => {
            tracing::debug!(%error, "the editor has no more input");
            Input::End
        }
    }
}

/// Makes the file first, since rustyline would change the whole process's umask to do so.
fn load(entries: &mut FileHistory, path: &Path) -> rustyline::Result<()> {
    open_private(path)?.set_permissions(Permissions::from_mode(0o600))?;
    entries.load(path)
}

/// What the editor's thread works with.
struct Setup {
    config: Config,
    completions: Completions,
    continued: ContinuedLines,
    text_editor: Option<TextEditor>,
    left: Arc<Mutex<Option<LeftLine>>>,
}

impl Setup {
    fn build(&self, entries: FileHistory) -> rustyline::Result<Rustyline> {
        let mut rustyline = Rustyline::with_history(self.config.clone(), entries)?;
        rustyline.set_helper(Some(self.completions.clone()));
        rustyline.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        let leave = |errand| EventHandler::Conditional(Box::new(Leave { errand, left: self.left.clone() }));
        rustyline.bind_sequence(KeyEvent::ctrl('Z'), leave(Errand::Suspend));
        rustyline.bind_sequence(KeyEvent::ctrl('G'), leave(Errand::TextEditor));
        rustyline
            .bind_sequence(Event::KeySeq(vec![KeyEvent::ctrl('X'), KeyEvent::ctrl('E')]), leave(Errand::TextEditor));
        // Enter arrives as Ctrl-J if it was typed before the prompt appeared.
        for enter in [KeyEvent(KeyCode::Enter, Modifiers::NONE), KeyEvent::ctrl('J')] {
            rustyline.bind_sequence(enter, EventHandler::Conditional(Box::new(self.continued.clone())));
        }
        Ok(rustyline)
    }

    fn read(&self, rustyline: &mut Rustyline, request: &Request, history: Option<&Path>) -> rustyline::Result<String> {
        lock(&self.continued.0).clear();
        let prompt = (&request.prompt.plain, &request.prompt.styled);
        let (mut before, mut after) = request.typed.clone();
        let line = loop {
            let read = rustyline.readline_with_initial(&prompt, (&before, &after));
            let Some(left) = lock(&self.left).take() else { break self.continued.join(&read?) };
            (before, after) = left.typed;
            match (left.errand, &self.text_editor) {
                (Errand::Suspend, _) => suspend(),
                (Errand::TextEditor, None) => {}
                (Errand::TextEditor, Some(editor)) => {
                    match editor.edit(&self.continued.join(&format!("{before}{after}"))) {
                        Ok(text) => {
                            before = text;
                            after.clear();
                        }
                        Err(error) => Screen::stderr().say(Tone::Bad, &format!("Your message is as it was: {error}")),
                    }
                }
            }
        };
        if !line.trim().is_empty()
            && rustyline.add_history_entry(&line)?
            && let Some(Err(error)) = history.map(|path| rustyline.append_history(path))
        {
            tracing::warn!("cannot save the history: {error}");
        }
        Ok(line)
    }
}

/// The lines that were continued with a backslash and Enter. Only they lose the backslash: pasted code keeps its own.
#[derive(Clone, Default)]
struct ContinuedLines(Arc<Mutex<Vec<String>>>);

impl ContinuedLines {
    fn join(&self, message: &str) -> String {
        let continued = lock(&self.0);
        let lines = message.split('\n').map(|line| {
            line.strip_suffix('\\').filter(|_| continued.iter().any(|typed| typed == line)).unwrap_or(line)
        });
        Vec::from_iter(lines).join("\n")
    }
}

impl ConditionalEventHandler for ContinuedLines {
    fn handle(&self, _: &Event, _: RepeatCount, _: bool, context: &EventContext<'_>) -> Option<Cmd> {
        let last = context.line().rsplit('\n').next()?;
        (last.ends_with('\\') && context.pos() == context.line().len()).then(|| {
            lock(&self.0).push(last.to_owned());
            Cmd::Newline
        })
    }
}

/// What the person leaves the line for.
#[derive(Clone, Copy)]
enum Errand {
    /// Rustyline's own handling of Ctrl-Z sets raw mode again before the process has stopped, which the shell undoes.
    Suspend,
    TextEditor,
}

struct LeftLine {
    errand: Errand,
    /// The text on each side of the cursor.
    typed: (String, String),
}

/// Ends the read, which gives the terminal back, and keeps the line.
struct Leave {
    errand: Errand,
    left: Arc<Mutex<Option<LeftLine>>>,
}

impl ConditionalEventHandler for Leave {
    fn handle(&self, _: &Event, _: RepeatCount, _: bool, context: &EventContext<'_>) -> Option<Cmd> {
        let (left, right) = context.line().split_at(context.pos());
        *lock(&self.left) = Some(LeftLine { errand: self.errand, typed: (left.to_owned(), right.to_owned()) });
        Some(Cmd::Interrupt)
    }
}

/// Stops the job as Ctrl-Z does, and returns after `fg`.
pub fn suspend() {
    if rustix::process::kill_current_process_group(rustix::process::Signal::TSTP).is_ok() {
        // The signal may go to another thread, so this one is not stopped at once.
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// What came of waiting for a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    /// A message, which may have several lines or none.
    Line(String),
    /// Ctrl-C.
    Interrupted,
    /// Ctrl-D, or the end of piped input.
    End,
}
