//! What came of a command, as facts, and the one place where those are put into words for the model.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::writes::Refusals;
use crate::common::text::{clip, one_line};
use crate::executor::CallContext;
use crate::host::{Event, Output};
use crate::network::Router;
use crate::sandbox::Capture;

/// How a command ended.
#[derive(Debug, Clone)]
pub enum Ending {
    Exited(i32),
    /// With the cause.
    Stopped(String),
    /// With the limit, and how to raise it.
    OverLimit(String),
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exit status {status}"),
            Self::Stopped(cause) | Self::OverLimit(cause) => f.write_str(cause),
        }
    }
}

impl Ending {
    pub fn exit_status(&self) -> Option<i32> {
        if let Self::Exited(status) = self { Some(*status) } else { None }
    }
}

#[derive(Default)]
pub struct Report {
    /// What the command printed.
    pub text: String,
    /// How many bytes of that were not kept.
    pub dropped: u64,
    pub ok: bool,
    pub notes: Vec<String>,
    /// It ran into the sandbox, so the model is reminded of how that works.
    pub met_the_sandbox: bool,
}

impl Report {
    /// Takes what has been printed so far.
    pub fn of(output: &mut Capture) -> Self {
        Self { dropped: output.dropped(), text: output.take(), ..Self::default() }
    }

    /// Adds what the command was refused, and tells the person of the writes that their policy stopped.
    pub fn add_refusals(&mut self, refusals: Refusals, router: &Router, context: &CallContext) {
        let Refusals { protected, in_git, outside, unsaved } = refusals;
        let mut notes = router.refusals();
        let denied = (!protected.is_empty())
            .then(|| format!("a command may not write {}, so that was refused", names(&protected)));
        for text in denied.into_iter().chain(unsaved) {
            context.event(Event::Warning { text: text.clone() });
            notes.push(text);
        }
        if !outside.is_empty() {
            notes.push(format!(
                "{} cannot be written: commands can write only to the workspace, /tmp and $HOME",
                names(&outside)
            ));
        }
        if !in_git.is_empty() {
            notes.push(format!(
                "a command cannot move, remove or write the real files of a repository, such as {}; the user can",
                names(&in_git)
            ));
        }
        // Programs try the network on their own, which does not matter if all went well.
        self.met_the_sandbox |= router.was_bypassed() && !self.ok || !notes.is_empty();
        self.notes.extend(notes);
    }

    /// `state` says how the command ended, or that it still runs.
    pub fn into_output(self, state: &str, exit_status: Option<i32>) -> Output {
        let printed = Some(self.text.trim_end().to_owned()).filter(|text| !text.is_empty());
        let notes = [state].into_iter().chain(self.notes.iter().map(String::as_str)).map(|note| format!("[{note}]"));
        let content = Vec::from_iter(printed.into_iter().chain(notes)).join("\n");
        Output { ok: self.ok, data: Some(self.text), exit_status, ..Output::done(content, state) }
    }
}

fn names(paths: &BTreeSet<PathBuf>) -> String {
    Vec::from_iter(paths.iter().map(|path| one_line(&clip(&path.to_string_lossy(), 200)))).join(", ")
}
