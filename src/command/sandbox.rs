//! What is still needed of a command's sandbox when its changes are settled.

use std::sync::Arc;

use super::coverage::Coverage;
use super::masks::Masks;
use crate::git::Helper;
use crate::sandbox::Plan;

pub struct Sandbox {
    pub plan: Plan,
    pub masks: Arc<Masks>,
    pub coverage: Coverage,
    /// Nothing if git is not installed.
    pub helper: Option<Helper>,
    /// The command may mean a server on the machine's own loopback.
    pub means_host: bool,
    /// What the model should know in any case, and what if the command fails.
    pub notes: Vec<String>,
    pub notes_on_failure: Vec<String>,
}
