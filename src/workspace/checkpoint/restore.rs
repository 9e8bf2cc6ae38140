//! Takes changes back: first a plan that says what needs the person's consent, then the writing.
//!
//! Invariant: whatever is replaced or removed is first kept aside, since the person may have saved it during a call.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::PathBuf;

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt, Permissions};
use rustix::fs::OFlags;

use super::effects::identity;
use super::handles;
use super::scan::FileScanner;
use super::snapshot::{Entry, Node, Omission, Request, decode, plain};
use crate::common::state::{make_private_dir, open_private};
use crate::common::text::{clip, count};
use crate::workspace::changes::{Change, same};
use crate::workspace::moved;
use crate::workspace::open::open_in;

/// What came of an undo. Paths are relative, and untrusted text.
#[derive(Debug, Default)]
pub struct Undone {
    pub restored: Vec<String>,
    pub removed: Vec<String>,
    /// What stays as it is, and why.
    pub left: Vec<(String, String)>,
    /// The next undo tries again with some of what is left.
    pub again: bool,
    /// The folder that holds what was replaced or removed, if anything was.
    pub kept: Option<PathBuf>,
    /// The paths whose undone change is still in git's index, and those where it is in the last commit.
    pub in_git: [Vec<String>; 2],
    /// What the undo itself changed.
    pub(super) inverse: Vec<(String, Change<Entry>)>,
}

impl Undone {
    /// For the model, unless nothing changed.
    pub fn note(&self, opening: &str) -> Option<String> {
        let list = |label: &str, paths: Vec<&String>| {
            let shown: Vec<_> = paths.iter().take(30).map(|path| format!("{:?}", clip(path, 200))).collect();
            let more = if paths.len() > shown.len() { ", …" } else { "" };
            (!paths.is_empty())
                .then(|| format!(" {label} ({}): {}{more}.", count(paths.len(), "path"), shown.join(", ")))
        };
        let restored = list("Restored", self.restored.iter().collect()).unwrap_or_default();
        let done = restored + &list("Removed", self.removed.iter().collect()).unwrap_or_default();
        let left = list("Not undone", self.left.iter().map(|(path, _)| path).collect()).unwrap_or_default();
        (!done.is_empty()).then(|| format!("{opening}{done}{left} Read files again before you rely on them."))
    }
}

struct Step {
    path: String,
    change: Change<Entry>,
    /// What the person's answer was about.
    seen: Option<Entry>,
    /// Why the person must agree.
    doubt: Option<&'static str>,
}

pub struct Plan {
    pub request: Request,
    steps: Vec<Step>,
    left: Vec<(String, String)>,
    /// The [`identity`] of each file that cannot be restored.
    stranded: HashSet<String>,
}

impl Plan {
    pub fn new(scanner: &FileScanner, mut request: Request) -> Self {
        let (mut steps, mut left, mut stranded) = (Vec::new(), Vec::new(), HashSet::new());
        for (path, change) in std::mem::take(&mut request.changes.by_path) {
            let (before, after) = (change.before.as_ref(), change.after.as_ref());
            // If it cannot be reached it counts as changed, and the attempt to restore it names the cause.
            let seen = scanner.look(&path).unwrap_or_default();
            if same(before, seen.as_ref()) {
                continue;
            }
            let unknown = before
                .and_then(Entry::omission)
                .or(after.and_then(Entry::omission).filter(|why| before.is_none() && *why == Omission::Moved));
            if let Some(why) = unknown {
                left.push((plain(&path).into(), why.to_string()));
                stranded.extend(before.map(identity));
                continue;
            }
            let doubt = if !same(after, seen.as_ref()) {
                Some("changed since the request")
            } else if after.and_then(Entry::omission) == Some(Omission::Moved) {
                Some("holds the only copy of a file that was moved here")
            } else {
                change.unsure.then_some("may have been changed by you, and not by the request")
            };
            steps.push(Step { path, change, seen, doubt });
        }
        Self { request, steps, left, stranded }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.left.is_empty()
    }

    /// A line for each path that needs consent.
    pub fn doubts(&self) -> Vec<String> {
        let line = |step: &Step| {
            let fate = if step.change.before.is_some() { "restore" } else { "remove" };
            Some(format!("{fate} {}: {}", plain(&step.path).replace('\n', "\\n"), step.doubt?))
        };
        self.steps.iter().filter_map(line).collect()
    }

    /// Also gives what remains of the request.
    pub fn carry_out(self, scanner: &FileScanner, agreed: bool) -> (Undone, Request) {
        let Self { mut request, steps, left, mut stranded } = self;
        let check = |step: &Step| match step.doubt {
            Some(doubt) if !agreed => Err(io::Error::other(doubt)),
            _ if !same(step.seen.as_ref(), scanner.look(&step.path)?.as_ref()) => {
                Err(io::Error::other("changed while the question was open"))
            }
            // A copy is checked before anything is removed to make way for it.
            _ => step
                .change
                .before
                .iter()
                .filter_map(Entry::digest)
                .try_for_each(|digest| scanner.store.open(digest).map(drop)),
        };
        let mut results: Vec<_> = steps.iter().map(check).collect();
        // Where a file cannot go back to the name that it was moved from, its new name must stay.
        loop {
            let failed = steps.iter().zip(&results).filter(|(_, result)| result.is_err());
            stranded
                .extend(failed.flat_map(|(step, _)| &step.change.before).filter(|it| !it.is_folder()).map(identity));
            let holds_one =
                |step: &Step| step.seen.iter().any(|seen| !seen.is_folder() && stranded.contains(&identity(seen)));
            let mut due =
                steps.iter().zip(&mut results).filter(|(step, result)| result.is_ok() && holds_one(step)).peekable();
            if due.peek().is_none() {
                break;
            }
            due.for_each(|(_, result)| {
                *result = Err(io::Error::other("it was moved here from a name that cannot be restored"))
            });
        }
        let mut kept = None;
        for (step, result) in steps.iter().zip(&mut results).filter(|(_, result)| result.is_ok()) {
            *result = keep_aside(scanner, step, &mut kept);
        }
        // Folders are emptied before they go, made before they are filled, and given their modes last.
        let mut pass = |deepest_first: bool, work: fn(&FileScanner, &Step) -> io::Result<()>| {
            let mut due: Vec<_> = steps.iter().zip(&mut results).filter(|(_, result)| result.is_ok()).collect();
            if deepest_first {
                due.reverse();
            }
            due.into_iter().for_each(|(step, result)| *result = work(scanner, step));
        };
        pass(true, clear);
        pass(false, put_back);
        pass(true, set_folder_mode);

        let (mut undone, mut retry) = (Undone { left, kept, ..Undone::default() }, false);
        for (Step { path, change, seen, .. }, result) in steps.into_iter().zip(results) {
            let inverse = Change { before: seen, after: change.before.clone(), unsure: false };
            undone.inverse.extend(result.is_ok().then(|| (path.clone(), inverse)));
            let shown = plain(&path).into_owned();
            match result {
                Ok(()) if change.before.is_some() => undone.restored.push(shown),
                Ok(()) => undone.removed.push(shown),
                Err(error) => {
                    let occupied = error.kind() == ErrorKind::DirectoryNotEmpty;
                    retry |= !occupied || change.before.is_some();
                    undone.left.push((shown, if occupied { "it holds other files".into() } else { error.to_string() }));
                    request.changes.by_path.insert(path, change);
                }
            }
        }
        request.changes.by_path.retain(|_, _| retry);
        request.attempts += 1;
        undone.again = retry && request.is_due();
        (undone, request)
    }
}

impl Request {
    /// What two undos have left standing no longer blocks the way to earlier requests.
    pub fn is_due(&self) -> bool {
        self.attempts < 2
    }
}

/// Copies what is at the step's path into the folder `kept`, which is made for the first.
fn keep_aside(scanner: &FileScanner, Step { path, seen, .. }: &Step, kept: &mut Option<PathBuf>) -> io::Result<()> {
    let (folder, name) = match seen {
        Some(seen) if !seen.is_folder() => handles::parent(&scanner.root, path, false)?,
        _ => return Ok(()),
    };
    let meta = folder.symlink_metadata(&name)?;
    if !meta.is_file() && !meta.is_symlink() {
        return Ok(());
    }
    let mut copy = || {
        if kept.is_none() {
            *kept = Some(moved::new_folder(&scanner.config.folder.with_file_name("moved"))?);
        }
        let to = kept.iter().fold(decode(path), |path, kept| kept.join(path));
        to.parent().map_or(Ok(()), make_private_dir)?;
        if meta.is_symlink() {
            return std::os::unix::fs::symlink(folder.read_link_contents(&name)?, to);
        }
        let copied = io::copy(&mut open_in(&folder, &name, OFlags::empty())?, &mut open_private(&to)?);
        copied.map(drop).inspect_err(|_| drop(std::fs::remove_file(&to)))
    };
    // With no room in the state folder it stays in the workspace, under a name that means nothing to any program.
    copy().or_else(|_| {
        let mut aside = name.clone();
        aside.push(format!(".progent-kept-{:08x}", fastrand::u32(..)));
        with_write_access(&folder, || folder.hard_link(&name, &folder, &aside))
    })
}

/// Removes what a rename cannot replace.
fn clear(scanner: &FileScanner, Step { path, change, seen, .. }: &Step) -> io::Result<()> {
    let Some(seen) = seen else { return Ok(()) };
    if change.before.as_ref().is_some_and(|before| before.is_folder() == seen.is_folder()) {
        return Ok(());
    }
    let (folder, name) = handles::parent(&scanner.root, path, false)?;
    with_write_access(&folder, || if seen.is_folder() { folder.remove_dir(&name) } else { folder.remove_file(&name) })
}

fn put_back(scanner: &FileScanner, Step { path, change, seen, .. }: &Step) -> io::Result<()> {
    let Some(Entry(node, _)) = &change.before else { return Ok(()) };
    let (folder, name) = handles::parent(&scanner.root, path, true)?;
    with_write_access(&folder, || match node {
        Node::Folder { .. } if seen.as_ref().is_some_and(Entry::is_folder) => Ok(()),
        Node::Folder { .. } => folder.create_dir(&name),
        Node::Link { target } => replace(&folder, &name, |draft| folder.symlink_contents(decode(target), draft)),
        Node::File { digest, mode } => replace(&folder, &name, |draft| {
            let mut file =
                folder.open_with(draft, OpenOptions::new().write(true).create_new(true).mode(0o600))?.into_std();
            io::copy(&mut std::fs::File::open(scanner.store.object(digest))?, &mut file)?;
            // Only root can give a file away, and only root has to.
            let owner = folder.symlink_metadata(&name).or_else(|_| folder.dir_metadata())?;
            let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
            file.set_permissions(PermissionsExt::from_mode(*mode))
        }),
        Node::Omitted(why) => Err(io::Error::other(*why)),
    })
}

fn set_folder_mode(scanner: &FileScanner, Step { path, change, .. }: &Step) -> io::Result<()> {
    let Some(Entry(Node::Folder { mode }, _)) = change.before else { return Ok(()) };
    let (folder, name) = handles::parent(&scanner.root, path, false)?;
    folder.set_permissions(name, permissions(mode))
}

fn permissions(mode: u32) -> Permissions {
    Permissions::from_std(PermissionsExt::from_mode(mode))
}

/// All at once or not at all, and never through a link at `name`.
fn replace(folder: &Dir, name: &OsStr, make: impl FnOnce(&str) -> io::Result<()>) -> io::Result<()> {
    let draft = format!(".progent-{:016x}.tmp", fastrand::u64(..));
    make(&draft).and_then(|()| folder.rename(&draft, folder, name)).inspect_err(|_| drop(folder.remove_file(&draft)))
}

/// Does `work` even in a folder that is read-only.
fn with_write_access(folder: &Dir, work: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match work() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let mode = folder.dir_metadata()?.mode();
            folder.set_permissions(".", permissions(mode | 0o700))?;
            let result = work();
            folder.set_permissions(".", permissions(mode)).and(result)
        }
        result => result,
    }
}
