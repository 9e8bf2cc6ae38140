//! The files that have no copy, which are read-only to commands until the person agrees.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::snapshot::{Entry, Omission, decode, encode_path, plain};
use super::{Checkpoints, effects};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::host::Question;

/// Past this many mounts, files with no copy are protected by their folders.
const MAX_UNSAVED: usize = 500;

impl Checkpoints {
    /// What a command must not change because there is no copy of it, relative to the workspace.
    pub fn unsaved(&self, context: &CallContext) -> Vec<PathBuf> {
        let (state, layers) = (&mut *lock(&self.state), context.gate.layers());
        let open = match &state.open {
            _ if state.may_change_unsaved == Some(true) => return Vec::new(),
            Some(open) if state.failure.is_none() => open,
            _ => return Vec::from_iter(state.failure.as_ref().map(|_| PathBuf::new())),
        };
        let find = || {
            let has_no_copy = |(path, entry): &(&String, &Entry)| match entry.omission() {
                // What the policy hides is out of a command's reach anyway, and what the request made is not the person's.
                Some(Omission::Huge | Omission::Secret) => {
                    !layers.hides(&plain(path)) && open.changes.by_path.get(*path).is_none_or(|it| it.before.is_some())
                }
                _ => false,
            };
            let mut paths: BTreeSet<PathBuf> =
                open.current.entries.iter().filter(has_no_copy).map(|(path, _)| decode(path)).collect();
            while paths.len() > MAX_UNSAVED {
                let deepest = paths.iter().map(|path| path.iter().count()).max().unwrap_or(0);
                paths = paths.iter().map(|path| path.iter().take(deepest - 1).collect()).collect();
            }
            Vec::from_iter(paths)
        };
        state.unsaved.get_or_insert_with(find).clone()
    }

    /// Asks, once a conversation, whether commands may change what has no copy. Says whether they may from now on.
    pub async fn ask_about_unsaved(&self, unsaved: &[PathBuf], context: &CallContext) -> bool {
        let (answered, failure) = {
            let state = lock(&self.state);
            (state.may_change_unsaved, state.failure.clone())
        };
        let names = Vec::from_iter(unsaved.iter().map(|path| encode_path(&Path::new(".").join(path))));
        let why =
            "they are past the 1 GiB that is saved, there is no room in the state folder, or they hold an API key";
        let question = Question {
            title: "Let commands change files that have no copy, for the rest of this conversation?".to_owned(),
            detail: effects::names(names.iter()),
            reasons: vec![format!(
                "neither a no nor /undo could bring them back: {}",
                failure.as_deref().unwrap_or(why)
            )],
            ..Question::default()
        };
        let agreed = match answered {
            Some(answer) => answer,
            None => context.confirm(question).await,
        };
        *lock(&self.state).may_change_unsaved.insert(agreed)
    }
}
