//! Holds the baseline while commands run, keeps a copy for the next start in case of a kill, and deals with strays.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Sandbox;
use super::scratch::Scratch;
use super::sweep::{Baseline, ForbiddenFile, relocate};
use super::view::{SandboxConfig, View};
use crate::common::host::{Event, Question};
use crate::common::state::{check_version, lock, make_private_dir, open_private, write_private};
use crate::executor::CallContext;
use crate::gate::Layers;

const VERSION: u64 = 1;
/// How long after its last heartbeat a killed run's command may still have written.
const AFTERLIFE: Duration = Duration::from_millis(300);

#[derive(Serialize, Deserialize)]
struct Journal {
    version: u64,
    ground: SandboxConfig,
    layers: serde_json::Value,
    baseline: Baseline,
}

pub struct Watch {
    pub view: View,
    folder: PathBuf,
    /// What the journal holds.
    last: Option<(Baseline, Arc<Layers>)>,
    /// Is there while a command runs; its time says until when.
    heartbeat: Option<File>,
}

impl Watch {
    pub fn new(ground: SandboxConfig, folder: PathBuf) -> Self {
        Self { view: View::new(ground), folder, last: None, heartbeat: None }
    }

    pub fn begin(&mut self, baseline: Baseline, layers: &Arc<Layers>) -> io::Result<()> {
        if !self.last.as_ref().is_some_and(|(known, under)| *known == baseline && under.shapes_like(layers)) {
            let journal =
                Journal { version: VERSION, ground: self.view.ground.clone(), layers: layers.shape(), baseline };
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
    pub fn strays(&mut self) -> Vec<ForbiddenFile> {
        let watched = self.last.as_ref().filter(|_| self.heartbeat.is_some());
        watched.map(|(baseline, layers)| baseline.strays(&mut self.view, layers, None)).unwrap_or_default()
    }

    fn end(&mut self, taken: &[ForbiddenFile]) -> io::Result<()> {
        let (Some((baseline, _)), Some(_)) = (&self.last, self.heartbeat.take()) else { return Ok(()) };
        baseline.restore(taken)?;
        std::fs::remove_file(self.folder.join("running"))
    }
}

impl Sandbox {
    /// Takes away what the commands of a killed run left where they may not write. Returns what to tell the person.
    pub fn recover(&self) -> io::Result<Vec<String>> {
        let mut told = Vec::new();
        Scratch::clear_abandoned(&self.state.join("runs"), |run| {
            let Ok(last_beat) = run.join("running").metadata().and_then(|file| file.modified()) else { return Ok(()) };
            let journal: Journal = serde_json::from_slice(&std::fs::read(run.join("journal.json"))?)?;
            check_version(journal.version, VERSION)?;
            let layers = Arc::new(Layers::from_shape(&journal.layers).map_err(io::Error::other)?);
            let strays = journal.baseline.strays(&mut View::new(journal.ground), &layers, Some(last_beat + AFTERLIFE));
            if !strays.is_empty() {
                told.push(self.moved(&strays.iter().collect::<Vec<_>>(), &self.take_away(&strays)?));
            }
            journal.baseline.restore(&strays)
        })?;
        Ok(told)
    }

    /// Ends the watch. Returns what to tell the model; the person is told here.
    ///
    /// What appeared while only `background` commands ran may as well be the person's own work.
    pub(super) async fn sweep(&self, context: &CallContext, background: bool) -> io::Result<Vec<String>> {
        let Some(Ok(backend)) = self.backend() else { return Ok(Vec::new()) };
        let find = || {
            let mut strays = lock(&backend.watch).strays();
            strays.retain(|stray| !(stray.askable && self.workspace.is_known(&stray.path)));
            strays
        };
        let mut strays = find();
        // A running command could swap a folder for a link, and so have any file moved.
        if !strays.is_empty() && self.jobs.stop_all("a protected file appeared").await {
            strays = find();
        }
        let mut notes = Vec::new();
        let secrets: Vec<ForbiddenFile> = strays.extract_if(.., |stray| background && stray.secret).collect();
        if !secrets.is_empty() {
            let names = self.names(&secrets.iter().collect::<Vec<_>>());
            notes.push(format!("{names} appeared while a background command ran, and stays; check that it is yours"));
        }
        let shelf = (!strays.is_empty()).then(|| self.take_away(&strays)).transpose()?;
        let (askable, mut denied): (Vec<&ForbiddenFile>, Vec<&ForbiddenFile>) =
            strays.iter().partition(|stray| stray.askable);
        lock(&backend.watch).end(&strays)?;
        if let Some(shelf) = shelf {
            let question = self.question(&askable, &shelf);
            if !askable.is_empty() && context.confirm(question).await {
                askable.iter().try_for_each(|stray| relocate(&self.shelved(&shelf, stray), &stray.path))?;
            } else {
                denied.extend(askable);
            }
            notes.extend((!denied.is_empty()).then(|| self.moved(&denied, &shelf)));
        }
        notes.iter().for_each(|text| context.event(Event::Warning { text: text.clone() }));
        Ok(notes)
    }

    /// Moves the strays to a new folder in the state folder, and returns that.
    fn take_away(&self, strays: &[ForbiddenFile]) -> io::Result<PathBuf> {
        let shelves = self.state.join("moved");
        make_private_dir(&shelves)?;
        let prefix = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S-").to_string();
        let shelf = tempfile::Builder::new().prefix(&prefix).tempdir_in(shelves)?.keep();
        // One that cannot be moved must not keep the others in place.
        let moves = strays.iter().filter(|stray| stray.path.symlink_metadata().is_ok());
        let results: Vec<_> = moves.map(|stray| relocate(&stray.path, &self.shelved(&shelf, stray))).collect();
        results.into_iter().collect::<io::Result<()>>().map(|()| shelf)
    }

    fn relative<'a>(&self, stray: &'a ForbiddenFile) -> &'a Path {
        stray.path.strip_prefix(self.workspace.root()).or(stray.path.strip_prefix("/")).unwrap_or(&stray.path)
    }

    fn shelved(&self, shelf: &Path, stray: &ForbiddenFile) -> PathBuf {
        shelf.join(self.relative(stray))
    }

    fn names(&self, strays: &[&ForbiddenFile]) -> String {
        let shown: Vec<String> =
            strays.iter().take(10).map(|stray| self.relative(stray).display().to_string()).collect();
        let more = if strays.len() > 10 { format!(" and {} more", strays.len() - 10) } else { String::new() };
        shown.join(", ") + &more
    }

    fn moved(&self, strays: &[&ForbiddenFile], shelf: &Path) -> String {
        format!("a command may not write {}; what it wrote was moved to {}", self.names(strays), shelf.display())
    }

    fn question(&self, strays: &[&ForbiddenFile], shelf: &Path) -> Question {
        let show = |stray: &&ForbiddenFile| {
            let text = match super::repos::Content::of(&self.shelved(shelf, stray)) {
                Some(super::repos::Content::File(bytes)) => {
                    crate::common::text::clip(&String::from_utf8_lossy(&bytes), 8000 / strays.len())
                }
                Some(super::repos::Content::Link(target)) => format!("a link to {}", target.display()),
                _ => String::new(),
            };
            format!("{}:\n{}\n", self.relative(stray).display(), text.trim_end())
        };
        Question {
            title: format!("Keep {}, which a command created?", self.names(strays)),
            detail: strays.iter().take(50).map(show).collect(),
            reasons: vec!["the policy asks before this is written".to_owned()],
            ..Question::default()
        }
    }
}
