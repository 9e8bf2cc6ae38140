//! The terminal front end: shows events, reads messages and asks questions, on a terminal or through pipes.
//! Knows nothing of the agent or of the REPL's commands.

mod calls;
mod canvas;
mod complete;
mod diff;
mod editor;
mod escape;
mod line;
mod markdown;
mod question;
mod reasoning;
mod screen;
mod stdin;

use std::io::IsTerminal;
use std::path::PathBuf;

use futures_util::future::BoxFuture;

pub use screen::{Screen, Tone};

use crate::host::{Answer, Approver, Event, Host, Question};
use complete::Completions;
use editor::Editor;
use line::{ACCENT, Line};
use screen::InputGuard;
use stdin::LineReader;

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

/// The person at standard input and output.
pub struct Terminal {
    screen: Screen,
    interactive: bool,
    /// Held for a whole prompt or question, so that they take turns.
    keyboard: tokio::sync::Mutex<Keyboard>,
}

struct Keyboard {
    /// Reads messages where lines can be edited. Never reads answers.
    editor: Option<Editor>,
    lines: LineReader,
}

impl Terminal {
    /// `commands`, each with its slash, and the paths in `workspace` are offered for completion.
    pub fn new(history: Option<PathBuf>, commands: Vec<&'static str>, workspace: PathBuf) -> anyhow::Result<Self> {
        let screen = Screen::stdout();
        let interactive = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let editable = interactive && screen.is_terminal();
        let editor = editable.then(|| Editor::start(history, Completions { commands, workspace })).transpose()?;
        Ok(Self { screen, interactive, keyboard: Keyboard { editor, lines: LineReader::default() }.into() })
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
        let mut keyboard = self.keyboard.lock().await;
        self.screen.end_turn();
        let mut held = self.screen.hold();
        let prompt = Line::new(ACCENT.bold(), prompt);
        if let Some(editor) = &mut keyboard.editor {
            let input = editor.read((prompt.render(false), prompt.render(held.has_colour()))).await;
            held.answered(None);
            return input;
        }
        tokio::select! {
            line = self.read_plain(&mut held, &mut keyboard.lines, &prompt) => line.map_or(Input::End, Input::Line),
            Ok(()) = tokio::signal::ctrl_c() => Input::Interrupted,
        }
    }

    async fn read_plain(&self, held: &mut InputGuard<'_>, lines: &mut LineReader, prompt: &Line) -> Option<String> {
        held.prompt(prompt);
        let line = lines.next().await;
        held.answered(line.as_deref().map_or(Some(""), |line| (!self.interactive).then_some(line)));
        line
    }

    async fn ask_question(&self, asked: &Question) -> Answer {
        let Keyboard { editor, lines } = &mut *self.keyboard.lock().await;
        let mut held = self.screen.hold();
        held.print(&question::rows(asked, held.width()));
        editor.iter_mut().for_each(|editor| editor.discard_typed = true);
        let typed = lines.is_terminal();
        loop {
            if typed && lines.discard_typed().is_err() {
                return Answer::Unavailable;
            }
            let line = self.read_plain(&mut held, lines, &question::prompt(asked)).await.unwrap_or_default();
            match question::parse(&line, asked) {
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
}
