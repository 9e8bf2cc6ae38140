//! Holds the baseline while commands run, and moves the forbidden files that the sweep finds into quarantine.
//!
//! The baseline is also written to a journal, beside a heartbeat file, so that the next start can finish the sweep
//! after a kill. The quarantine is a new folder under `moved` in the state folder.
//!
//! Invariant: a forbidden file is moved and never deleted, and it is out of the workspace before the person is asked.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Sandbox;
use super::masks::UserGitConfig;
use super::protection::{Protection, SandboxConfig};
use super::repos::Content;
use super::scratch::{self, Scratch};
use super::sweep::{Baseline, ForbiddenFile, is_older, relocate};
use crate::common::state::{check_version, lock, open_private, write_private};
use crate::common::text::clip;
use crate::executor::CallContext;
use crate::gate::Layers;
use crate::host::{Event, Question};
use crate::workspace::checkpoint::HeldFiles;
use crate::workspace::moved;
use crate::workspace::stamp::time;

const VERSION: u64 = 1;
/// How long after its last heartbeat a killed run's command may still have written.
const KILL_MARGIN: Duration = Duration::from_millis(300);

#[derive(Serialize, Deserialize)]
struct Journal {
    version: u64,
    #[serde(rename = "ground")]
    config: SandboxConfig,
    layers: serde_json::Value,
    baseline: Baseline,
}

impl Journal {
    fn read(file: &Path) -> io::Result<(Self, Arc<Layers>)> {
        let journal: Self = serde_json::from_slice(&std::fs::read(file)?)?;
        check_version(journal.version, VERSION)?;
        let layers = Layers::from_shape(&journal.layers).map_err(io::Error::other)?;
        Ok((journal, Arc::new(layers)))
    }
}

/// Empties the commands' `home` if the disk is full, and says so.
fn make_room(home: &Path) -> Option<String> {
    (scratch::is_disk_full(home) && scratch::empty(home, false))
        .then(|| format!("the disk was full, so the sandbox's home folder {} was emptied", home.display()))
}

/// What a sweep has moved into quarantine.
#[derive(Default)]
pub struct Swept {
    forbidden: Vec<ForbiddenFile>,
    folder: PathBuf,
    notes: Vec<String>,
}

pub struct Watch {
    pub protection: Protection,
    folder: PathBuf,
    /// What the journal holds.
    last: Option<(Baseline, Arc<Layers>)>,
    /// Is there while a command runs; its time says until when.
    heartbeat: Option<File>,
}

impl Watch {
    pub fn new(config: SandboxConfig, folder: PathBuf) -> Self {
        Self { protection: Protection::new(config), folder, last: None, heartbeat: None }
    }

    pub fn begin(&mut self, baseline: Baseline, layers: &Arc<Layers>) -> io::Result<()> {
        if !self.last.as_ref().is_some_and(|(known, under)| *known == baseline && under.has_same_file_rules(layers)) {
            let journal =
                Journal { version: VERSION, config: self.protection.config.clone(), layers: layers.shape(), baseline };
            write_private(&self.folder.join("journal.json"), &serde_json::to_vec(&journal)?)?;
            self.last = Some((journal.baseline, layers.clone()));
        }
        self.heartbeat = Some(open_private(&self.folder.join("running"))?);
        self.beat();
        Ok(())
    }

    pub fn is_on(&self) -> bool {
        self.heartbeat.is_some()
    }

    pub fn beat(&self) {
        self.heartbeat.iter().for_each(|file| drop(file.set_modified(SystemTime::now())));
    }

    /// What has appeared since `begin`, under the layers of that moment.
    pub fn forbidden_files(&mut self) -> Vec<ForbiddenFile> {
        let watched = self.last.as_ref().filter(|_| self.heartbeat.is_some());
        watched
            .map(|(baseline, layers)| baseline.forbidden_files(&mut self.protection, layers, None))
            .unwrap_or_default()
    }

    fn end(&mut self, taken: &[ForbiddenFile]) -> io::Result<()> {
        let (Some((baseline, _)), Some(_)) = (&self.last, self.heartbeat.take()) else { return Ok(()) };
        baseline.restore(taken)?;
        std::fs::remove_file(self.folder.join("running"))
    }
}

impl Sandbox {
    /// Takes away what the commands of a killed run left where they may not write. Returns what to tell the person.
    pub fn recover(&self, layers: &Arc<Layers>) -> io::Result<Vec<String>> {
        let (mut notes, home) = (Vec::new(), self.state.join("home"));
        Scratch::clear_abandoned(&self.state.join("runs"), |run| {
            notes.extend(make_room(&home));
            let done = [super::logins::put_back(run), self.finish_sweep(run, layers, &mut notes)];
            let failures = Vec::from_iter(done.into_iter().filter_map(Result::err));
            notes.extend(failures.iter().map(|error| {
                format!(
                    "cannot clear up after the killed run in {}, which the next start tries again: {error}",
                    run.display()
                )
            }));
            failures.is_empty()
        })?;
        notes.extend(make_room(&home));
        Ok(notes)
    }

    fn finish_sweep(&self, run: &Path, current: &Arc<Layers>, notes: &mut Vec<String>) -> io::Result<()> {
        let Ok(heartbeat) = run.join("running").metadata() else { return Ok(()) };
        let (file, until) = (run.join("journal.json"), time(heartbeat.modified()? + KILL_MARGIN));
        let (mut protection, layers, baseline, since) = match Journal::read(&file) {
            Ok((journal, layers)) => (Protection::new(journal.config), layers, journal.baseline, None),
            Err(error) => {
                notes.push(format!(
                    "{} cannot be read ({error}), so each protected file that changed while the killed run's last \
                     command ran is taken for that command's",
                    file.display()
                ));
                let since = time(heartbeat.created().or_else(|_| run.join("lock").metadata()?.modified())?);
                let (root, own) = (self.workspace.root(), self.workspace.protected().to_vec());
                let (hooks, build_folders) =
                    (UserGitConfig::read(root, self.layout()).hooks, self.settings.build_folders.clone());
                let mut protection =
                    Protection::new(SandboxConfig { root: root.to_owned(), own, hooks, common: None, build_folders });
                let baseline = Baseline::as_of(root, &protection.scan(current), since);
                (protection, current.clone(), baseline, Some(since))
            }
        };
        let mut forbidden = baseline.forbidden_files(&mut protection, &layers, Some(until));
        forbidden.retain(|file| since.is_none_or(|since| !is_older(&file.path, since)));
        if !forbidden.is_empty() {
            notes.push(self.moved_note(&forbidden.iter().collect::<Vec<_>>(), &self.quarantine(&forbidden)?));
        }
        baseline.restore(&forbidden)?;
        let mut planted = protection.planted_urls;
        planted.retain(|(config, _)| since.is_none_or(|since| !is_older(config, since)));
        self.note_planted_urls(planted)
    }

    /// Ends the watch after background commands. Returns what to tell the model.
    pub(super) async fn sweep(&self, context: &CallContext) -> io::Result<Vec<String>> {
        let swept = self.take_forbidden(context, true).await?;
        Ok(self.offer_back(swept, None, context).await?.0)
    }

    /// Ends the watch. What appeared while only `background` commands ran may as well be the person's own work.
    pub(super) async fn take_forbidden(&self, context: &CallContext, background: bool) -> io::Result<Swept> {
        let Some(Ok(backend)) = self.backend() else { return Ok(Swept::default()) };
        let find = || {
            let mut forbidden = lock(&backend.watch).forbidden_files();
            forbidden.retain(|file| !(file.askable && self.workspace.is_known(&file.path)));
            if !forbidden.is_empty() {
                // Another Progent in this workspace may have written it, with its person's consent.
                let claims = self.checkpoints.claims();
                forbidden.retain(|file| {
                    !claims.covers(self.workspace.root(), &file.path).is_some_and(|exact| exact || file.askable)
                });
            }
            forbidden
        };
        let mut forbidden = find();
        // A running command could swap a folder for a link, and so have any file moved.
        if !forbidden.is_empty() && self.jobs.stop_all("a protected file appeared").await {
            forbidden = find();
        }
        let mut notes = Vec::new();
        let secrets: Vec<ForbiddenFile> = forbidden.extract_if(.., |file| background && file.secret).collect();
        if !secrets.is_empty() {
            let names = self.names(&secrets.iter().collect::<Vec<_>>());
            notes.push(format!("{names} appeared while a background command ran, and stays; check that it is yours"));
        }
        let folder = (!forbidden.is_empty()).then(|| self.quarantine(&forbidden)).transpose()?;
        lock(&backend.watch).end(&forbidden)?;
        self.note_planted_urls(std::mem::take(&mut lock(&backend.watch).protection.planted_urls))?;
        notes.iter().for_each(|text| context.event(Event::Warning { text: text.clone() }));
        Ok(Swept { forbidden, folder: folder.unwrap_or_default(), notes })
    }

    pub(super) fn held_files(&self, Swept { forbidden, folder, .. }: &Swept) -> HeldFiles {
        let askable = Vec::from_iter(forbidden.iter().filter(|file| file.askable));
        let paths = askable.iter().take(10).map(|file| self.relative(file).display().to_string()).collect();
        let detail = self.question(&askable, folder).detail;
        HeldFiles { paths, preview: detail.lines().map(|line| format!("> {line}\n")).collect() }
    }

    /// Moves back the files that the person agrees to, asking unless there is an `answer`. Returns what to tell the
    /// model, and whether any came back.
    pub(super) async fn offer_back(
        &self,
        swept: Swept,
        answer: Option<bool>,
        context: &CallContext,
    ) -> io::Result<(Vec<String>, bool)> {
        let Swept { forbidden, folder, mut notes } = swept;
        let (askable, mut denied): (Vec<&ForbiddenFile>, Vec<&ForbiddenFile>) =
            forbidden.iter().partition(|file| file.askable);
        let agreed = match answer {
            Some(answer) => answer,
            None => !askable.is_empty() && context.confirm(self.question(&askable, &folder)).await,
        };
        if agreed {
            askable.iter().try_for_each(|file| relocate(&self.quarantined_path(&folder, file), &file.path))?;
        } else {
            denied.extend(askable);
        }
        let moved = (!denied.is_empty()).then(|| self.moved_note(&denied, &folder));
        notes.extend(moved.inspect(|text| context.event(Event::Warning { text: text.clone() })));
        Ok((notes, agreed))
    }

    /// Moves the files to a new folder in the state folder, and returns that.
    fn quarantine(&self, forbidden: &[ForbiddenFile]) -> io::Result<PathBuf> {
        self.move_away(forbidden).map_err(|error| {
            // Renaming needs no free space, and under another name no program takes the file for its settings.
            let suffix = format!(".{:08x}.refused", fastrand::u32(..));
            for file in forbidden.iter().filter(|file| file.path.extension().is_none_or(|it| it != "refused")) {
                let mut name = file.path.clone().into_os_string();
                name.push(&suffix);
                drop(std::fs::rename(&file.path, name));
            }
            let names = self.names(&forbidden.iter().collect::<Vec<_>>());
            io::Error::other(format!(
                "a command may not write {names}; what could not be moved away ({error}) is renamed to end in {suffix}"
            ))
        })
    }

    fn move_away(&self, forbidden: &[ForbiddenFile]) -> io::Result<PathBuf> {
        let folder = moved::new_folder(&self.state.join("moved"))?;
        // One that cannot be moved must not keep the others in place.
        let moves = forbidden.iter().filter(|file| file.path.symlink_metadata().is_ok());
        let results: Vec<_> = moves.map(|file| relocate(&file.path, &self.quarantined_path(&folder, file))).collect();
        results.into_iter().collect::<io::Result<()>>().map(|()| folder)
    }

    fn relative<'a>(&self, file: &'a ForbiddenFile) -> &'a Path {
        file.path.strip_prefix(self.workspace.root()).or(file.path.strip_prefix("/")).unwrap_or(&file.path)
    }

    fn quarantined_path(&self, folder: &Path, file: &ForbiddenFile) -> PathBuf {
        folder.join(self.relative(file))
    }

    fn names(&self, forbidden: &[&ForbiddenFile]) -> String {
        let shown: Vec<String> =
            forbidden.iter().take(10).map(|file| self.relative(file).display().to_string()).collect();
        let more = if forbidden.len() > 10 { format!(" and {} more", forbidden.len() - 10) } else { String::new() };
        shown.join(", ") + &more
    }

    fn moved_note(&self, forbidden: &[&ForbiddenFile], folder: &Path) -> String {
        format!("a command may not write {}; what it wrote was moved to {}", self.names(forbidden), folder.display())
    }

    fn question(&self, forbidden: &[&ForbiddenFile], folder: &Path) -> Question {
        let show = |file: &&ForbiddenFile| {
            let text = match Content::of(&self.quarantined_path(folder, file)) {
                Some(Content::File(bytes)) => clip(&String::from_utf8_lossy(&bytes), 8000 / forbidden.len()),
                Some(Content::Link(target)) => format!("a link to {}", target.display()),
                _ => String::new(),
            };
            format!("{}:\n{}\n", self.relative(file).display(), text.trim_end())
        };
        Question {
            title: format!("Keep {}, which a command created?", self.names(forbidden)),
            detail: forbidden.iter().take(50).map(show).collect(),
            reasons: vec!["the policy asks before this is written".to_owned()],
            ..Question::default()
        }
    }
}
