//! Finds all that there is to import for one workspace.

use super::found::Found;
use super::{claude, codex};
use crate::frontends::setup::added::Origin;
use crate::tools::Toolbox;

/// Of one agent, or of both. Some may be empty.
pub fn survey(only: Option<Origin>, tools: &Toolbox) -> Vec<Found> {
    let folders = Vec::from_iter([tools.workspace.root()].into_iter().chain(tools.runner.repository_top()));
    let mut all = Vec::new();
    if only != Some(Origin::Codex) {
        all.extend(claude::read(&folders));
    }
    if only != Some(Origin::Claude) {
        all.extend(codex::read(&folders));
    }
    all.iter_mut().for_each(|found| found.attempt(Found::finish));
    all.sort_by(|one, other| one.addition.reach.cmp(&other.addition.reach));
    all
}
