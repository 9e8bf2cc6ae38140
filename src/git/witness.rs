//! What carrying a copy's changes back needs from whoever ran the command.

use std::io;
use std::path::Path;
use std::process::Command;

use futures_util::future::BoxFuture;

use super::id::Id;
use crate::sandbox::Mounts;

/// Paths are absolute.
pub trait Witness: Sync {
    /// What the file held before the command, or nothing if it was not there. It is an error if that is unknown.
    fn file_before(&self, file: &Path) -> io::Result<Option<Vec<u8>>>;

    fn has_changed(&self, file: &Path) -> bool;

    /// Whether the person agreed, before the command ran, to its writing this file.
    fn is_approved(&self, file: &Path) -> bool;

    /// The commits that the conversation has made before.
    fn own_commits(&self) -> Vec<Id>;

    /// Comes before a real index is replaced.
    fn before_index_changes(&self);

    /// What `git ls-remote` prints for the address, as git means it in `folder`, if the command has reached it.
    fn refs_at<'a>(&'a self, url: &'a str, folder: &'a Path) -> BoxFuture<'a, Option<String>>;

    /// Git in a sandbox that has the system and these mounts, and no network.
    fn confined_git(&self, mounts: Mounts) -> io::Result<Command>;
}
