//! Puts back the logins that a killed run of an earlier release took out of a repository's files.
//!
//! Its run's folder may hold their only copy, in `logins.json` of format version 1.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::common::state::{List, about};
use crate::workspace::credentials::with_logins;

const ORIGINALS: &str = "logins.json";

/// A link would let the repository choose which file of the machine is read.
fn read_unlinked(path: &Path) -> Option<Vec<u8>> {
    (path.is_file() && path.canonicalize().ok()? == path).then(|| std::fs::read(path).ok())?
}

/// By renaming, so that a second name which a command gave the file does not get the content too.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let old = path.metadata()?;
    new.write_all(content)?;
    new.as_file().set_permissions(old.permissions())?;
    // A failure is harmless: only root can give a file away, and for anyone else the owner is right already.
    drop(std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid())));
    new.persist(path).map(drop).map_err(|failed| about(path)(failed.error))
}

/// Whether the `run` folder has logins that have not been put back, and so may be their only copy.
pub fn holds_logins(run: &Path) -> bool {
    run.join(ORIGINALS).exists()
}

pub fn put_back(run: &Path) -> io::Result<()> {
    let originals: Vec<(PathBuf, Vec<u8>)> = List::at(run.join(ORIGINALS)).read()?;
    for (file, original) in &originals {
        match read_unlinked(file) {
            Some(changed) => replace(file, &with_logins(&changed, original))?,
            // A config that was removed, or swapped for a link, must not take the person's login with it.
            None if file.ends_with("config")
                && file.parent().is_some_and(|it| it.canonicalize().is_ok_and(|real| real == it)) =>
            {
                // This fails if the config was removed, which is just as good.
                drop(std::fs::remove_file(file));
                crate::common::state::write_private(file, original)?;
            }
            None => {}
        }
    }
    if originals.is_empty() { Ok(()) } else { std::fs::remove_file(run.join(ORIGINALS)) }
}
