//! Which workspace a folder of state belongs to, and whether a running Progent uses it.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::files::open_private;
use super::list::List;

/// Each running Progent holds this file's lock shared, and pruning takes it alone.
pub const IN_USE: &str = "in-use.lock";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub workspace: PathBuf,
    /// Where the workspace's file system was mounted, if that was recorded.
    pub mount: Option<PathBuf>,
    /// The folder's inode and time of birth, by which it is known after a rename.
    #[serde(default)]
    pub identity: Option<(u64, SystemTime)>,
}

impl Owner {
    fn record(folder: &Path) -> List<Self> {
        List::at(folder.join("workspace.json"))
    }

    pub fn of(folder: &Path) -> io::Result<Option<Self>> {
        Ok(Self::record(folder).read()?.pop())
    }

    /// Keeps `folder` from being pruned while the result lives, and records its workspace.
    pub fn claim(folder: &Path, workspace: &Path) -> io::Result<File> {
        let lock = open_private(&folder.join(IN_USE))?;
        lock.lock_shared()?;
        let mount = workspace.ancestors().find(|above| is_mount_point(above)).map(PathBuf::from);
        let owner = Self { workspace: workspace.to_owned(), mount, identity: identity_of(workspace) };
        if Self::of(folder).is_ok_and(|known| known.as_ref() != Some(&owner)) {
            // Without the record the workspace is merely unknown, and its state is kept.
            Self::record(folder).update(|owners| *owners = vec![owner]).unwrap_or_else(|error| {
                tracing::debug!(%error, ?folder, "the state folder does not record which workspace it belongs to");
            });
        }
        Ok(lock)
    }

    /// If the workspace has no state yet and had some under an earlier name, moves that to `folder`.
    pub fn follow_rename(folder: &Path, workspace: &Path) {
        let Some(identity) = identity_of(workspace).filter(|_| !folder.exists()) else { return };
        let others = folder.parent().and_then(|all| all.read_dir().ok()).into_iter().flatten().flatten();
        // Where the old name still leads here, as through a mount, both names keep their own state.
        let was_renamed =
            |owner: Self| owner.identity == Some(identity) && identity_of(&owner.workspace) != Some(identity);
        let mut earlier =
            others.map(|entry| entry.path()).filter(|other| Self::of(other).ok().flatten().is_some_and(was_renamed));
        let Some(earlier) = earlier.next() else { return };
        // A Progent that still runs there would go on writing under the old name.
        if let Ok(lock) = open_private(&earlier.join(IN_USE))
            && lock.try_lock().is_ok()
            && let Err(error) = std::fs::rename(&earlier, folder)
        {
            tracing::warn!(%error, "the state of a renamed workspace stays under its old name");
        }
    }

    /// Whether the workspace is certainly gone, and not just unreadable or on a disk that is not mounted.
    pub fn is_gone(&self) -> bool {
        let is_missing = |error: io::Error| matches!(error.kind(), io::ErrorKind::NotFound);
        self.workspace.symlink_metadata().is_err_and(is_missing) && self.mount.as_deref().is_none_or(is_mount_point)
    }
}

fn is_mount_point(folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
    device(folder).is_some_and(|own| folder.parent().is_none_or(|parent| device(parent) != Some(own)))
}

/// An inode's number alone is soon given to another folder.
fn identity_of(folder: &Path) -> Option<(u64, SystemTime)> {
    let found = folder.metadata().ok()?;
    Some((found.ino(), found.created().ok()?))
}
