//! What each Progent in a workspace has just written, so that one does not take another's work for its command's.
//!
//! The file is only a hint for programs that run at the same time, and is emptied when none is in a request.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::CheckpointConfig;
use super::open::Changes;
use super::snapshot::{Entry, VERSION, encode_path};
use crate::common::state::open_private;
use crate::workspace::changes::Change;
use crate::workspace::stamp::{Time, from_parts, now};

#[derive(Serialize, Deserialize)]
struct Claim {
    version: u64,
    program: u32,
    at: Time,
    path: String,
    /// The file's change time, or nothing if it was removed.
    changed: Option<Time>,
    /// A file tool wrote it. A command's claim may include what another command wrote at the same time.
    exact: bool,
}

/// The latest claim of another program on each path.
pub struct Claims(HashMap<String, Claim>);

fn file(store: &Path) -> PathBuf {
    store.join("claims.jsonl")
}

impl Claims {
    pub fn read(config: &CheckpointConfig) -> Self {
        let text = std::fs::read_to_string(file(&config.folder)).unwrap_or_default();
        let claims = text.lines().filter_map(|line| serde_json::from_str::<Claim>(line).ok());
        Self(
            claims
                .filter(|it| it.version == VERSION && it.program != config.program)
                .map(|it| (it.path.clone(), it))
                .collect(),
        )
    }

    pub(super) fn add(config: &CheckpointConfig, changes: &Changes, exact: bool) {
        let claim = |(path, change): (&String, &Change<Entry>)| {
            let changed = change.after.as_ref().map(|after| after.1.changed);
            let claim =
                Claim { version: VERSION, program: config.program, at: now(), path: path.clone(), changed, exact };
            serde_json::to_string(&claim).map(|line| line + "\n")
        };
        let lines: String = changes.by_path.iter().flat_map(claim).collect();
        // Without the claim the other program only asks or keeps aside more.
        drop(open_private(&file(&config.folder)).and_then(|mut file| file.write_all(lines.as_bytes())));
    }

    pub(super) fn clear(store: &Path) {
        drop(std::fs::remove_file(file(store)));
    }

    /// Whether the claim is exact, if another program has claimed this very change since `since`.
    pub(super) fn on(&self, path: &str, change: &Change<Entry>, since: Time) -> Option<bool> {
        let claim = self.0.get(path).filter(|claim| claim.at >= since)?;
        let is_folder = change.after.as_ref().is_some_and(Entry::is_folder) && claim.changed.is_some();
        (is_folder || claim.changed == change.after.as_ref().map(|after| after.1.changed)).then_some(claim.exact)
    }

    /// Whether the claim is exact, if the file at `path` is as another program left it.
    pub fn covers(&self, root: &Path, path: &Path) -> Option<bool> {
        let claim = self.0.get(&encode_path(path.strip_prefix(root).ok()?))?;
        let meta = path.symlink_metadata().ok()?;
        (claim.changed == Some(from_parts(meta.ctime(), meta.ctime_nsec()))).then_some(claim.exact)
    }
}
