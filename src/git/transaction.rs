//! Writes one decided change to a real git folder, in a process of its own.
//!
//! That process is Progent again, in its own process group, and holds all that it needs before it takes a lock.
//!
//! Invariant: if Progent is killed, the process goes on. So the repository gets the whole change or none, and keeps no lock.

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use cap_std::fs::OpenOptions;
use serde::{Deserialize, Serialize};

use super::folder::{Bytes, Content, Folder};
use super::index::Index;
use super::parts::{PROGRESS_FOLDERS, split};
use super::run::{BULK_TIME, Git};
use crate::common::state::about;
use crate::workspace::programs::{self, Programs, input_of, read_all};
use crate::workspace::stamp::{Stamp, Time};

/// The first argument that makes the program carry out the transaction on its input.
pub const FLAG: &str = "--git-transaction";

#[derive(Default, Serialize, Deserialize)]
pub struct Transaction {
    pub repository: PathBuf,
    /// Git commands that change refs, with their input. If the first fails, nothing has changed.
    pub commands: Vec<(Vec<String>, String)>,
    pub placements: Vec<Placement>,
    /// What to add to each reflog, in place of the one entry that git adds.
    pub reflogs: Vec<(String, Bytes)>,
    git: PathBuf,
    /// They follow the transaction's JSON as they are, since they are too large to be encoded quickly.
    #[serde(skip)]
    indexes: Vec<Arc<Index>>,
}

/// A file that is replaced or removed.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    pub path: String,
    pub content: Option<Content>,
    /// The file must still have this stamp, or still be missing. Without it, anything may be replaced.
    pub expected: Option<[Option<Stamp>; 1]>,
    modified: Option<Time>,
    /// For an index, how many bytes of the input it takes. Its `content` is empty.
    length: u64,
}

impl Placement {
    pub fn new(path: &str, content: Option<Content>) -> Self {
        Self { path: path.to_owned(), content, expected: None, modified: None, length: 0 }
    }

    /// Git's own lock, which also holds the new content. Git takes that of `HEAD` itself when it moves its branch.
    fn lock(&self) -> PathBuf {
        format!("{}{}.lock", self.path, if split(&self.path).1 == "HEAD" { ".new" } else { "" }).into()
    }
}

impl Transaction {
    pub fn in_repository(repository: &Path) -> Self {
        Self { repository: repository.to_owned(), ..Self::default() }
    }

    /// `before` is the stamp that the file must still have.
    pub fn place_index(&mut self, path: &str, index: Arc<Index>, before: Option<Stamp>, modified: Time) {
        self.placements.push(Placement {
            expected: Some([before]),
            modified: Some(modified),
            length: index.size(),
            ..Placement::new(path, Some(Content::file("")))
        });
        self.indexes.push(index);
    }

    /// Has a process of its own carry the transaction out, and waits for that.
    pub fn commit(mut self, git: &Git) -> io::Result<()> {
        if self.commands.is_empty() && self.placements.is_empty() && self.reflogs.is_empty() {
            return Ok(());
        }
        git.program()?.path().clone_into(&mut self.git);
        let mut input = input_of(b"")?;
        input.write_all(format!("{}\n", serde_json::to_string(&self)?).as_bytes())?;
        for index in &self.indexes {
            index.write_to(&mut input)?;
        }
        io::Seek::rewind(&mut input)?;
        let mut command = git.program()?.ourselves().command();
        command.arg(FLAG);
        programs::run(command, input, BULK_TIME, read_all).map(drop)
    }

    fn receive() -> io::Result<Self> {
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    /// Takes every lock first, so that nothing changes unless all can.
    fn carry_out(&self) -> io::Result<()> {
        let folder = Folder::open(&self.repository)?;
        let mut locks = Locks { folder: &folder, held: Vec::new() };
        for placement in &self.placements {
            locks.take(placement).map_err(about(&placement.lock()))?;
        }
        let lengths =
            Vec::from_iter(self.reflogs.iter().map(|(path, _)| folder.dir.metadata(path).map_or(0, |it| it.len())));

        let git = Git::at(&Programs::new([], Vec::new()), &self.git).on(&self.repository);
        for (arguments, input) in &self.commands {
            git.output(&Vec::from_iter(arguments.iter().map(String::as_str)), input)?;
        }
        for placement in &self.placements {
            match &placement.content {
                Some(_) => {
                    folder.dir.rename(placement.lock(), &folder.dir, &placement.path)?;
                    locks.held.retain(|lock| *lock != placement.lock());
                }
                None => folder.remove(Path::new(&placement.path))?,
            }
        }
        drop(locks);
        for ((path, added), length) in self.reflogs.iter().zip(lengths) {
            Path::new(path).parent().map_or(Ok(()), |above| folder.dir.create_dir_all(above))?;
            let mut reflog = folder.dir.open_with(path, OpenOptions::new().append(true).create(true))?;
            reflog.set_len(length.min(reflog.metadata()?.len()))?;
            reflog.write_all(&added.0)?;
        }
        for removed in self.placements.iter().filter(|placement| placement.content.is_none()) {
            clear_around(&folder, &removed.path)?;
        }
        Ok(())
    }
}

/// Removes the folder of a worktree that has lost its pointer, or of an operation that is over.
fn clear_around(folder: &Folder, removed: &str) -> io::Result<()> {
    let (checkout, name) = split(removed);
    let above = Path::new(removed).parent().unwrap_or(Path::new(""));
    let ends_operation = PROGRESS_FOLDERS.iter().any(|operation| name.starts_with(operation))
        && folder.names(above)?.iter().all(|left| left == "patch");
    if ends_operation || name == "gitdir" && !checkout.is_empty() { folder.remove(above) } else { Ok(()) }
}

/// The lock files that this process has made. Those that are left when it is dropped are removed.
struct Locks<'a> {
    folder: &'a Folder,
    held: Vec<PathBuf>,
}

impl Locks<'_> {
    fn take(&mut self, placement: &Placement) -> io::Result<()> {
        let lock = placement.lock();
        let file = self.folder.path.join(&placement.path);
        // A file that is only half written must go again, and a lock that somebody else holds must not.
        let created = self.folder.create(&lock, placement.content.as_ref().unwrap_or(&Content::file("")));
        if !created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists) {
            self.held.push(lock.clone());
        }
        created?;
        if placement.expected.is_some_and(|[stamp]| stamp != Stamp::at(&file)) {
            return Err(io::Error::other("it has changed meanwhile"));
        }
        let Some(Content::File(_)) = &placement.content else { return Ok(()) };
        let mut new = self.folder.dir.open_with(lock, OpenOptions::new().write(true))?.into_std();
        if io::copy(&mut io::stdin().lock().take(placement.length), &mut new)? != placement.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // A config may be private, since it holds logins, and a repository may be shared by a group.
        if let Some(old) = file.symlink_metadata().ok().filter(|old| old.is_file() && old.mode() & 0o111 == 0) {
            new.set_permissions(old.permissions())?;
            // A failure is harmless: only root can give a file away, and for anyone else the owner is right already.
            drop(std::os::unix::fs::fchown(&new, Some(old.uid()), Some(old.gid())));
        }
        placement.modified.map_or(Ok(()), |time| new.set_modified(UNIX_EPOCH + Duration::from_nanos(time as u64)))
    }
}

impl Drop for Locks<'_> {
    fn drop(&mut self) {
        for lock in &self.held {
            if let Err(error) = self.folder.remove(lock) {
                eprintln!("{} could not be removed: {error}", lock.display());
            }
        }
    }
}

/// If this process was started for a transaction, carries that out and gives its exit status.
pub fn run_as_transaction() -> Option<u8> {
    std::env::args_os().nth(1).filter(|first| first == FLAG)?;
    let result = Transaction::receive().and_then(|transaction| transaction.carry_out());
    Some(result.inspect_err(|error| eprintln!("{error}")).map_or(1, |()| 0))
}
