//! What a call will really do, spelled out as the calls that the policy must pass.

use serde::{Deserialize, Serialize};

use crate::common::call::{Call, Traits};

/// A call with its defaults filled in and its paths resolved, and everything that follows from it.
#[derive(Debug, Clone)]
pub struct Intent {
    pub call: Call,
    /// The traits of the tool that is called.
    pub traits: Traits,
    pub checks: Vec<Check>,
    /// Why the checks may not tell the whole story. Each makes the call at best an ask.
    pub ask_reasons: Vec<String>,
    /// Why it is refused whatever the policy says, such as a path outside the workspace.
    pub deny_reasons: Vec<String>,
    /// For a `connect`: where a typed address has just redirected this call. That counts as typed too.
    pub redirect: Option<String>,
}

/// One call that the policy must pass, and the rules that have a say in it.
#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub call: Call,
    pub scope: Scope,
}

/// Which rules bind a check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Every layer.
    All,
    /// The layers that the person wrote.
    Person,
    /// In those layers, only a deny rule with a condition on this argument that decides the call.
    ///
    /// A shell line is judged one simple command at a time. This check of the whole line exists so that a deny pattern
    /// can span a pipe, as `curl .*\| *sh` does.
    WholeLine(String),
    /// In those layers, only a deny rule with a condition on `file_path`.
    PathDenials,
    /// Only the shell can work out a part of this argument. That asks, for this reason, if a rule depends on the
    /// argument.
    UnknownText { argument: String, why: String },
    /// In the person's layers, only a denial. The call is judged in full once it is known what it would do.
    Foreseen,
    /// Every layer that has an entry for the call's name. The others have no opinion.
    IfNamed,
    /// In the task policy, only a deny rule with a condition on one of the call's arguments.
    TaskDenials,
    /// A file that a command has written, as a `write_file` with no content. The task policy's `edit_file` counts too.
    Change {
        /// The task policy has a say.
        task: bool,
        /// The command was allowed to write where the person's layers would ask.
        asks_lifted: bool,
    },
    /// The same in a folder of a build folder's name that the person's layers leave open. Only the task policy binds.
    ChangeInBuildFolder,
}

impl Intent {
    /// A call that does what it says.
    pub fn plain(call: Call) -> Self {
        Self::indirect(call.clone()).check(call, Scope::All)
    }

    /// A call that is judged only through the checks that are added to it.
    pub fn indirect(call: Call) -> Self {
        Self {
            call,
            traits: Traits::default(),
            checks: Vec::new(),
            ask_reasons: Vec::new(),
            deny_reasons: Vec::new(),
            redirect: None,
        }
    }

    /// A call that is refused whatever the policy says.
    pub fn refused(call: Call, why: impl ToString) -> Self {
        Self { deny_reasons: vec![why.to_string()], ..Self::plain(call) }
    }

    /// Both at once, under the name of the first.
    pub fn and(mut self, other: Self) -> Self {
        self.checks.extend(other.checks);
        self.ask_reasons.extend(other.ask_reasons);
        self.deny_reasons.extend(other.deny_reasons);
        self
    }

    /// Adds a check.
    pub fn check(mut self, call: Call, scope: Scope) -> Self {
        self.checks.push(Check { call, scope });
        self
    }
}
