//! What the broker asks and tells whoever knows the policy and keeps the log.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

/// What a call would do to one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// It gives the command a descriptor that can write.
    Open,
    /// It changes the size or the mode.
    Alter,
    /// It changes only the times, the group or the extended attributes.
    Annotate,
    /// It makes the name, or has another file take it.
    Place,
    Remove,
    MoveAway,
    /// It gives the file a further name.
    LinkFrom,
    /// It only asks whether the file could be written.
    Probe,
}

#[derive(Debug, Clone)]
pub struct Write {
    /// Relative to the workspace. It leads through no symlink.
    pub path: PathBuf,
    pub action: Action,
    /// Of the file that is placed there, and otherwise of the one that is there.
    pub kind: FileType,
    /// Whether anything has the name now.
    pub exists: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    Allow,
    /// The content is to be held aside, and the path left as it is.
    Hold,
    Refuse,
}

/// Its methods are called on the broker's thread, while the command waits.
pub trait Guard: Send {
    fn rule(&mut self, write: &Write) -> Ruling;

    /// Calls `act`, which makes the allowed `writes`, unless they cannot be recorded and must not happen.
    fn change(&mut self, writes: &[Write], act: &mut dyn FnMut());

    /// Whether the command may read the regular file that has been `opened` for it, if the broker serves its reads.
    fn shows(&mut self, _path: &Path, _opened: &std::fs::File) -> bool {
        false
    }

    /// Something is about to be held aside for `path`.
    fn hold(&mut self, _path: &Path) {}

    /// Whether what is held aside for `path` may be put there at once, now that all of it lies in the file `content`.
    fn admits(&mut self, _path: &Path, _content: &Path) -> bool {
        false
    }

    /// The other names in the workspace of a file that has several, as far as they are worth finding.
    fn other_names(&mut self, _path: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The command tries to write outside the workspace, where its mounts decide.
    fn outside(&mut self, _path: &Path) {}

    /// The command may have a handle on a file that does not count as having it open.
    fn distrust_closes(&mut self) {}

    /// Whether it waits for the command to close a file, and so wants to be told when no call is waiting.
    fn awaits_closes(&self) -> bool {
        false
    }

    fn idle(&mut self) {}
}
