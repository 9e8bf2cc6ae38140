//! `progent state`: what the state folder holds, and removing what is stale.
//!
//! Invariant: nothing is removed from a workspace's state while a Progent runs there, and conversations, grants and
//! the audit log are never removed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::status::FAILED;
use crate::changes::remove_expired;
use crate::common::state::{IN_USE, Owner, about, open_private, workspace_dir};
use crate::common::text::one_line;
use crate::frontends::setup::settings::state_dir;
use crate::frontends::terminal::{Screen, Tone};
use crate::gate::Audit;
use crate::git::logins::holds_logins;
use crate::sandbox::scratch::remove_folder;

const MOVED_MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The parts of a workspace's state, and what a person is told that they are.
const PARTS: [(&str, &str); 7] = [
    ("drafts", "drafts"),
    ("conversations", "conversations"),
    ("checkpoints", "checkpoints"),
    ("home", "private home"),
    ("runs", "run folders"),
    ("moved", "moved files"),
    ("git", "git history"),
];

#[derive(Debug, clap::Args)]
pub struct State {
    /// Remove expired checkpoints, and the checkpoints, private homes and run folders of workspaces that are gone
    #[arg(long)]
    prune: bool,
    /// Also remove files that were moved out of a workspace over 30 days ago, which may be your only copy
    #[arg(long, requires = "prune")]
    moved: bool,
}

/// One workspace's part of the state folder.
struct Stored {
    folder: PathBuf,
    owner: Option<Owner>,
}

pub fn main(args: &State) -> Result<u8> {
    let state = state_dir()?;
    let screen = Screen::stdout();
    let workspaces = workspaces(&state)?;
    if !args.prune {
        show(&state, &workspaces, &screen)?;
        return Ok(0);
    }
    let mut freed = 0;
    let mut status = 0;
    for stored in &workspaces {
        let mut report = Report { screen: &screen, workspace: stored.name(), freed: 0 };
        if let Err(error) = stored.prune(args.moved, &mut report) {
            Screen::stderr().say(Tone::Bad, &format!("error: cannot prune {}: {error}", stored.name()));
            status = FAILED;
        }
        freed += report.freed;
    }
    screen.say(Tone::Bold, &format!("Freed {}.", amount(freed)));
    Ok(status)
}

fn show(state: &Path, workspaces: &[Stored], screen: &Screen) -> io::Result<()> {
    let row = |name: &str, bytes| screen.say(Tone::Plain, &format!("  {:<16}{:>10}", one_line(name), amount(bytes)));
    screen.say(Tone::Bold, &format!("{}: {}", state.display(), amount(size(state))));
    for path in children(state)?.iter().filter(|path| !path.ends_with("workspaces")) {
        row(&path.file_name().unwrap_or_default().to_string_lossy(), size(path));
    }
    for stored in workspaces {
        let condition = match () {
            () if is_locked(&stored.folder.join(IN_USE)) => " (in use)",
            () if stored.is_gone() => " (no longer exists)",
            () => "",
        };
        screen.say(Tone::Bold, &format!("\n{}{condition}: {}", stored.name(), amount(size(&stored.folder))));
        screen.say(Tone::Dim, &format!("  in {}", stored.folder.display()));
        let parts = PARTS.into_iter().map(|(part, name)| (name, size(&stored.folder.join(part))));
        parts.filter(|(_, bytes)| *bytes > 0).for_each(|(name, bytes)| row(name, bytes));
    }
    screen.say(Tone::Dim, "\n`progent state --prune` removes what is stale.");
    Ok(())
}

fn workspaces(state: &Path) -> io::Result<Vec<Stored>> {
    let mut all = Vec::new();
    let mut audited = None;
    for folder in folders(&state.join("workspaces"))? {
        let owner = match Owner::of(&folder) {
            Ok(None) => audited.get_or_insert_with(|| audited_workspaces(state)).remove(&folder),
            // A record that is damaged, or from a later release, leaves the workspace unknown.
            recorded => recorded.ok().flatten(),
        };
        // The folder is named after a digest of the path, which proves a record right.
        all.push(Stored { owner: owner.filter(|owner| workspace_dir(state, &owner.workspace) == folder), folder });
    }
    all.sort_by_cached_key(Stored::name);
    Ok(all)
}

/// The workspaces in the audit log, by their folders of state. Earlier releases recorded a path nowhere else.
fn audited_workspaces(state: &Path) -> HashMap<PathBuf, Owner> {
    #[derive(Deserialize)]
    struct Entry {
        workspace: PathBuf,
    }
    let log = File::open(state.join(Audit::FILE)).into_iter();
    let lines = log.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    let entries = lines.filter_map(|line| serde_json::from_slice::<Entry>(&line).ok());
    entries
        .map(|Entry { workspace }| (workspace_dir(state, &workspace), Owner { workspace, mount: None, identity: None }))
        .collect()
}

impl Stored {
    fn name(&self) -> String {
        let unknown = || format!("unknown workspace {}", self.folder.file_name().unwrap_or_default().display());
        one_line(&self.owner.as_ref().map_or_else(unknown, |owner| owner.workspace.display().to_string()))
    }

    fn is_gone(&self) -> bool {
        self.owner.as_ref().is_some_and(Owner::is_gone)
    }

    fn prune(&self, also_moved: bool, report: &mut Report) -> io::Result<()> {
        // While this is held, a Progent that starts in the workspace waits.
        let lock = open_private(&self.folder.join(IN_USE))?;
        if lock.try_lock().is_err() {
            report.kept("everything", "a running Progent uses it");
            return Ok(());
        }
        let [checkpoints, home, runs] = ["checkpoints", "home", "runs"].map(|part| self.folder.join(part));
        if self.is_gone() {
            report.remove("checkpoints", &checkpoints, remove_folder)?;
            report.remove("the private home", &home, remove_folder)?;
            report.remove("what is kept of git's history", &self.folder.join("git"), remove_folder)?;
            for run in folders(&runs)? {
                match holds_logins(&run) {
                    true => report.kept(&run.display().to_string(), "it holds a git login that a killed run set aside"),
                    false => report.remove("a run folder", &run, remove_folder)?,
                }
            }
        } else {
            report.remove("expired checkpoints", &checkpoints, remove_expired)?;
            if self.owner.is_none() {
                report.kept("the rest", "its workspace may still exist");
            }
        }
        for moved in folders(&self.folder.join("moved"))? {
            let is_old = moved.metadata()?.modified()?.elapsed().is_ok_and(|age| age > MOVED_MAX_AGE);
            let name = moved.display().to_string();
            if is_old && also_moved {
                report.remove(&name, &moved, remove_folder)?;
            } else if is_old {
                report.kept(&name, "it may hold your work; add --moved to remove it");
            }
        }
        Ok(())
    }
}

/// Tells what becomes of one workspace's state.
struct Report<'a> {
    screen: &'a Screen,
    workspace: String,
    freed: u64,
}

impl Report<'_> {
    fn remove(&mut self, what: &str, folder: &Path, remove: fn(&Path) -> io::Result<()>) -> io::Result<()> {
        if !is_folder(folder) {
            return Ok(());
        }
        let before = size(folder);
        remove(folder).map_err(about(folder))?;
        let freed = before.saturating_sub(size(folder));
        if freed > 0 || !folder.exists() {
            self.screen.say(Tone::Plain, &format!("{}: removed {what} ({})", self.workspace, amount(freed)));
        }
        self.freed += freed;
        Ok(())
    }

    fn kept(&self, what: &str, why: &str) {
        self.screen.say(Tone::Dim, &format!("{}: kept {what}, because {why}", self.workspace));
    }
}

fn is_locked(file: &Path) -> bool {
    File::open(file).is_ok_and(|file| file.try_lock().is_err())
}

/// A link is never followed, so that nothing outside the state folder can be removed.
fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(about(folder))?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    paths.sort();
    Ok(paths)
}

fn folders(parent: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(children(parent)?.into_iter().filter(|path| is_folder(path)).collect())
}

/// The bytes in the files at and below `path` that can be reached.
fn size(path: &Path) -> u64 {
    let entries = ignore::WalkBuilder::new(path).standard_filters(false).build().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(|found| found.is_file()).map(|file| file.len()).sum()
}

fn amount(bytes: u64) -> String {
    let unit = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0);
    unit.map_or(format!("{bytes} B"), |(shift, name)| format!("{:.1} {name}", bytes as f64 / (1_u64 << shift) as f64))
}
