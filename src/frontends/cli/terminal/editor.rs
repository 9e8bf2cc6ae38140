//! Line editing and history. Rustyline blocks and cannot be cancelled, so it has a thread of its own.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use anyhow::Context;
use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{
    Cmd, CompletionType, ConditionalEventHandler, Config, Event, EventContext, EventHandler, KeyCode, KeyEvent,
    Modifiers, RepeatCount,
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Input;
use super::complete::Completions;
use crate::common::state::{lock, open_private};

const HISTORY_ENTRIES: usize = 1000;

type Rustyline = rustyline::Editor<Completions, FileHistory>;

struct Request {
    /// Plain, and styled.
    prompt: (String, String),
    discard_typed: bool,
}

pub struct Editor {
    requests: mpsc::Sender<Request>,
    inputs: UnboundedReceiver<Input>,
    /// A read was dropped, and its line goes to the next one.
    reading: bool,
    /// Whether to forget the keys that rustyline read past the end of the last line.
    pub discard_typed: bool,
}

impl Editor {
    pub fn start(history: Option<PathBuf>, completions: Completions) -> anyhow::Result<Self> {
        let config = Config::builder().max_history_size(HISTORY_ENTRIES)?.completion_type(CompletionType::List).build();
        let mut entries = FileHistory::with_config(&config);
        let history = history.filter(|path| {
            load(&mut entries, path).inspect_err(|error| tracing::warn!("history is not kept: {error}")).is_ok()
        });
        let setup = Setup { config, completions, continued: ContinuedLines::default() };
        let mut rustyline = setup.build(entries).context("cannot set up line editing")?;
        let (requests, incoming) = mpsc::channel::<Request>();
        let (outgoing, inputs) = unbounded_channel();
        let serve = move || {
            for request in incoming {
                let input = match setup.read(&mut rustyline, &request, history.as_deref()) {
                    Ok(line) => Input::Line(line),
                    Err(ReadlineError::Interrupted) => Input::Interrupted,
                    Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                        tracing::warn!("the line was dropped: it is not valid UTF-8");
                        Input::Line(String::new())
                    }
                    Err(_) => Input::End,
                };
                if outgoing.send(input).is_err() {
                    break;
                }
            }
        };
        std::thread::Builder::new().name("editor".into()).spawn(serve).context("cannot start line editing")?;
        Ok(Self { requests, inputs, reading: false, discard_typed: false })
    }

    pub async fn read(&mut self, prompt: (String, String)) -> Input {
        if !self.reading {
            let discard_typed = std::mem::take(&mut self.discard_typed);
            self.reading = self.requests.send(Request { prompt, discard_typed }).is_ok();
        }
        let input = self.inputs.recv().await.unwrap_or(Input::End);
        self.reading = false;
        input
    }
}

/// Makes the file first, since rustyline would change the whole process's umask to do so.
fn load(entries: &mut FileHistory, path: &Path) -> rustyline::Result<()> {
    open_private(path)?.set_permissions(Permissions::from_mode(0o600))?;
    entries.load(path)
}

struct Setup {
    config: Config,
    completions: Completions,
    continued: ContinuedLines,
}

impl Setup {
    fn build(&self, entries: FileHistory) -> rustyline::Result<Rustyline> {
        let mut rustyline = Rustyline::with_history(self.config.clone(), entries)?;
        rustyline.set_helper(Some(self.completions.clone()));
        rustyline.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        // Enter arrives as Ctrl-J if it was typed before the prompt appeared.
        for enter in [KeyEvent(KeyCode::Enter, Modifiers::NONE), KeyEvent::ctrl('J')] {
            rustyline.bind_sequence(enter, EventHandler::Conditional(Box::new(self.continued.clone())));
        }
        Ok(rustyline)
    }

    fn read(&self, rustyline: &mut Rustyline, request: &Request, history: Option<&Path>) -> rustyline::Result<String> {
        if request.discard_typed {
            // There is no other way to empty its buffer.
            *rustyline = self.build(std::mem::take(rustyline.history_mut()))?;
        }
        lock(&self.continued.0).clear();
        let line = self.continued.join(&rustyline.readline(&request.prompt)?);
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
