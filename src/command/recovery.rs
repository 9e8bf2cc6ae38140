//! Clears up after a run that was killed: its changes, its scratch folders, and the logins that it had set aside.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::protection::{Ground, Protection};
use super::runner::Runner;
use crate::common::state::check_version;
use crate::gate::Layers;
use crate::git::{Content, control_files, logins, with_inner_folders};
use crate::policy::Verdict;
use crate::sandbox::scratch::{self, Scratch};
use crate::workspace::stamp::{Stamp, time};

/// How long after its last heartbeat a killed run's command may still have written.
const AFTERLIFE: Duration = Duration::from_millis(300);

/// Format version 1 of a run's folder has this, with a heartbeat file named `running`, while a command runs. It says
/// which protected files were there before, since nothing stopped the command from making more.
#[derive(Default, Deserialize)]
struct Journal {
    version: u64,
    layers: serde_json::Value,
    baseline: Baseline,
}

/// Paths are absolute.
#[derive(Default, Deserialize)]
struct Baseline {
    known: BTreeSet<PathBuf>,
    /// The control files of the repositories that the command could write to.
    kept: BTreeMap<PathBuf, serde_json::Value>,
    /// The other repositories.
    locked: Vec<PathBuf>,
    lifts_asks: bool,
}

impl Runner {
    /// For the start of a program. Returns what to tell the person.
    pub fn recover(&self, layers: &Arc<Layers>) -> io::Result<Vec<String>> {
        let mut notes = Vec::from_iter(make_room(&self.home));
        Scratch::empty_abandoned(&self.state.join("runs"));
        // This comes first, because what it puts back in git's settings lacks the logins that are put back next.
        notes.extend(self.changes.recover());
        Scratch::clear_abandoned(&self.state.join("runs"), |run| {
            tracing::debug!(?run, "clearing up after a killed run");
            let taken = self.finish_journal(run, layers).map(|note| notes.extend(note));
            // The logins are put back even if the journal could not be finished.
            let cleared = taken.and(logins::put_back(run));
            if let Err(error) = &cleared {
                notes.push(format!(
                    "cannot clear up after the killed run in {}, which the next start tries again: {error}",
                    run.display()
                ));
            }
            cleared.is_ok()
        })?;
        notes.extend(make_room(&self.home));
        Ok(notes)
    }

    /// Takes back what the command in a version 1 journal wrote where it may not.
    fn finish_journal(&self, run: &Path, current: &Arc<Layers>) -> io::Result<Option<String>> {
        let Ok(heartbeat) = run.join("running").metadata() else { return Ok(None) };
        let began = time(heartbeat.created().or_else(|_| run.join("lock").metadata()?.modified())?);
        let ran = began - 25_000_000..=time(heartbeat.modified()? + AFTERLIFE);
        // Without the journal, each protected file that changed while the command ran is taken for its work.
        let journal: Journal =
            serde_json::from_slice(&std::fs::read(run.join("journal.json")).unwrap_or_default()).unwrap_or_default();
        check_version(journal.version, 1)?;
        let layers =
            Layers::from_shape(&journal.layers).ok().filter(|_| journal.version > 0).map_or(current.clone(), Arc::new);
        let Baseline { known, kept, locked, lifts_asks } = journal.baseline;

        let root = self.workspace.root();
        let ground = Ground {
            root: root.to_owned(),
            own: self.workspace.protected().to_vec(),
            hooks: self.git.user_config().hooks.clone(),
            has_broker: false,
            changes: self.changes.clone(),
            secrets: self.git.secrets.clone(),
        };
        let scan = Protection::new(ground, self.activity()).scan(&layers);
        let is_commands = |path: &PathBuf| Stamp::at(path).is_some_and(|stamp| ran.contains(&stamp.changed));
        let needed = if lifts_asks { Verdict::Ask } else { Verdict::Allow };
        let protected =
            scan.protected.iter().filter(|(_, file)| file.by_name.write < needed).map(|(path, _)| root.join(path));
        let mut wrong = BTreeSet::from_iter(protected.filter(|path| !known.contains(path) && is_commands(path)));

        let old = |path: &Path| Vec::<u8>::deserialize(kept.get(path)?.get("File")?).ok();
        let repositories = scan.repositories.iter().map(PathBuf::as_path).chain(self.git.layout().common());
        for entry in repositories.filter(|git| !locked.iter().any(|locked| locked == git)) {
            let is_folder = entry.symlink_metadata().is_ok_and(|found| found.is_dir());
            let files = match is_folder {
                true => with_inner_folders(entry).iter().flat_map(|folder| control_files(folder)).collect(),
                false => vec![entry.to_owned()],
            };
            for file in files.into_iter().filter(is_commands) {
                let before = old(&file).map(Content::file);
                let now = Content::at(&file)?;
                let is_unchanged = before.as_ref().map(Content::bytes) == now.as_ref().map(Content::bytes);
                if now.is_none()
                    || !is_unchanged && !self.git.is_harmless(&file, before.as_ref(), now.as_ref(), &layers)
                {
                    wrong.insert(file);
                }
            }
        }
        self.changes.take_back(wrong.into_iter().map(|path| (path.clone(), old(&path))).collect())
    }
}

/// Empties the commands' `home` if the disk is full, and says so.
fn make_room(home: &Path) -> Option<String> {
    (scratch::is_disk_full(home) && scratch::empty(home, false))
        .then(|| format!("the disk was full, so the sandbox's home folder {} was emptied", home.display()))
}
