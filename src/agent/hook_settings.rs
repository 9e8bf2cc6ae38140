//! The `hooks` section of the config, as it is written.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::common::call::ToolError;
use crate::tools::Globs;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HookSettings {
    pub after_edit: Vec<Hook>,
    pub before_finish: Vec<Hook>,
    /// How often a failed check sends the model back to work, in one request.
    pub max_rounds: usize,
    /// How many seconds one run of a hook may take.
    pub timeout: NonZeroU32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    /// A shell line.
    pub command: String,
    /// A glob. The hook then runs only for changed files that match it, and is given their paths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    #[serde(default)]
    pub protocol: Protocol,
}

/// How a hook is told what has happened, and how it reports a failure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// Paths come as arguments, and any status but 0 is a failure.
    #[default]
    Plain,
    /// As Claude Code and Codex have it: an event comes as JSON on standard input, and status 2 is a failure.
    Claude,
}

impl Default for HookSettings {
    fn default() -> Self {
        let timeout = NonZeroU32::new(600).unwrap_or(NonZeroU32::MAX);
        Self { after_edit: Vec::new(), before_finish: Vec::new(), max_rounds: 3, timeout }
    }
}

impl HookSettings {
    pub fn check(&self) -> Result<(), ToolError> {
        for hook in self.after_edit.iter().chain(&self.before_finish) {
            if hook.command.trim().is_empty() {
                return Err(ToolError::Invalid("a `command` is empty".to_owned()));
            }
            hook.globs()?;
        }
        Ok(())
    }
}

impl Hook {
    pub fn is_valid(&self) -> bool {
        self.globs().is_ok()
    }

    pub(super) fn globs(&self) -> Result<Option<Globs>, ToolError> {
        self.files.as_ref().map(|files| Globs::new(files, "/")).transpose()
    }
}
