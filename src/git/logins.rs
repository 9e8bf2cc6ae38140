//! Keeps the logins in a repository's config, reflogs and `FETCH_HEAD` from commands.
//!
//! A copy without them is mounted over such a file. Git cannot replace a file that is mounted over, so one that a
//! command may write loses its logins on disk while that command runs, and gets them back afterwards.
//!
//! Invariant: the original is in the run's folder before a file is changed, so the next start can mend it after a kill.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::repos::ControlFiles;
use crate::common::state::{List, about};
use crate::workspace::credentials::{may_hold_logins, with_logins, without_logins};

const ORIGINALS: &str = "logins.json";

/// The files that hold logins, for each git folder. A folder is searched again only if one of its main files changed.
#[derive(Default)]
pub struct Logins(HashMap<PathBuf, Searched>);

struct Searched {
    stamps: Vec<(PathBuf, Option<[i64; 3]>)>,
    struck: BTreeMap<PathBuf, Vec<u8>>,
}

fn stamp(path: &Path) -> Option<[i64; 3]> {
    path.symlink_metadata().ok().map(|found| [found.size() as i64, found.ctime(), found.ctime_nsec()])
}

/// A link would let the repository choose which file of the machine is read.
pub fn read_unlinked(path: &Path) -> Option<Vec<u8>> {
    (path.is_file() && path.canonicalize().ok()? == path).then(|| std::fs::read(path).ok())?
}

impl Logins {
    /// Each file of the git folder that holds a login, with its content without them. `included` are config files too.
    pub fn struck(&mut self, git: &Path, included: &[PathBuf]) -> &BTreeMap<PathBuf, Vec<u8>> {
        if self.0.get(git).is_some_and(|known| known.stamps.iter().any(|(path, then)| stamp(path) != *then)) {
            self.0.remove(git);
        }
        let search = || {
            let mut files: Vec<PathBuf> = included.to_vec();
            let mut watched = [files.clone(), vec![git.join("modules")]].concat();
            for folder in ControlFiles::of([&git.to_owned()]).folders {
                watched.extend(["config", "config.worktree", "FETCH_HEAD", "logs/HEAD"].map(|name| folder.join(name)));
                let top = folder.clone();
                let mut walk = ignore::WalkBuilder::new(&folder);
                walk.standard_filters(false)
                    .filter_entry(move |it| it.path().strip_prefix(&top).is_ok_and(may_hold_logins));
                files.extend(walk.build().flatten().map(ignore::DirEntry::into_path));
            }
            let stamps = watched.into_iter().map(|path| (path.clone(), stamp(&path))).collect();
            let strike = |file: PathBuf| without_logins(&read_unlinked(&file)?).map(|struck| (file, struck));
            let mut searched = Searched { stamps, struck: files.into_iter().filter_map(strike).collect() };
            searched.stamps.extend(searched.struck.keys().map(|path| (path.clone(), stamp(path))));
            searched
        };
        &self.0.entry(git.to_owned()).or_insert_with(search).struck
    }
}

/// By renaming, so that a second name which a command gave the file does not get the content too.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let old = path.metadata()?;
    new.write_all(content)?;
    new.as_file().set_permissions(old.permissions())?;
    // Only root can give a file away, and for anyone else the owner is right already.
    drop(std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid())));
    new.persist(path).map(drop).map_err(|failed| about(path)(failed.error))
}

/// Takes the logins out of the file on disk, until [`put_back`] is called with the same `run` folder.
pub fn take_out(file: &Path, run: &Path) -> io::Result<()> {
    let Some(original) = read_unlinked(file) else { return Ok(()) };
    let Some(struck) = without_logins(&original) else { return Ok(()) };
    List::at(run.join(ORIGINALS)).update(|originals| originals.push((file.to_owned(), original)))?;
    replace(file, &struck)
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
                drop(std::fs::remove_file(file));
                crate::common::state::write_private(file, original)?;
            }
            None => {}
        }
    }
    if originals.is_empty() { Ok(()) } else { std::fs::remove_file(run.join(ORIGINALS)) }
}
