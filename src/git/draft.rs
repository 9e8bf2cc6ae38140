//! What a draft has done to its copy of a repository, and the step that brings that to the real one.
//!
//! Invariant: the person's refs and index change only if all of the draft's moves still fit. Otherwise its commits get
//! branches of their own.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::find::Search;
use super::id::{Id, id_in, is_id};
use super::index::Index;
use super::query::{SUBMODULE_MODE, Version};
use super::real::Real;
use super::refs::{self, Kind, Refs};
use super::repository::Repository;
use super::run::as_lines;
use super::step::{Move, Step};
use crate::common::state::{hex_digest, write_private};
use crate::workspace::MAX_FILE_BYTES;
use crate::workspace::programs::{input_of, read_all};

/// A repository as a draft found it. Paths inside the workspace are relative, so that they outlast a rename of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Baseline {
    pub folder: PathBuf,
    /// The top of each working tree, by checkout.
    checkouts: BTreeMap<String, PathBuf>,
    refs: Refs,
    /// A digest of its settings and hooks.
    settings: String,
}

/// A version of a file in the draft's commits or in its index.
pub struct DraftedVersion {
    /// Absolute.
    pub file: PathBuf,
    /// Nothing if the file is removed.
    pub id: Option<Id>,
    pub mode: u32,
    /// No later commit on its ref changes the file.
    pub is_latest: bool,
}

/// What a draft has done to one repository.
pub struct Drafted {
    copy: Real,
    real: Real,
    /// The objects that both had at the start.
    common: Vec<Id>,
    step: Step,
    /// The id and the message of each new commit, the latest first.
    pub commits: Vec<(Id, String)>,
    pub versions: Vec<DraftedVersion>,
    /// The refs that were removed or moved away from commits, each with whether new commits take their place.
    pub abandoned: Vec<(String, bool)>,
    pub has_other_settings: bool,
}

impl Baseline {
    /// Takes the refs and the indexes of `copy` as they are now. The indexes are saved in the folder `saved`.
    fn take(&mut self, copy: &mut Real, saved: &Path) -> io::Result<()> {
        self.refs = copy.refs()?;
        for checkout in self.checkouts.keys() {
            let mut bytes = Vec::new();
            copy.index(checkout)?.index.write_to(&mut bytes)?;
            write_private(&self.saved_index(checkout, saved), &bytes)?;
        }
        Ok(())
    }

    fn saved_index(&self, checkout: &str, saved: &Path) -> PathBuf {
        saved.join(&hex_digest(self.folder.join(checkout).as_os_str().as_bytes())[..16])
    }
}

fn settings_digest(copy: &Real) -> io::Result<String> {
    let mut names = Vec::from_iter(copy.folder.names("hooks")?.into_iter().map(|name| format!("hooks/{name}")));
    names.sort();
    names.push("config".to_owned());
    let contents = names.iter().map(|name| Ok((name, copy.folder.read(name)?))).collect::<io::Result<Vec<_>>>()?;
    Ok(hex_digest(&serde_json::to_vec(&contents)?))
}

impl Repository {
    /// For a draft that has just been put in the workspace's place. `entries` are the absolute paths of each `.git`.
    pub fn baselines(&self, entries: &[PathBuf], saved: &Path) -> io::Result<Vec<Baseline>> {
        let root = self.workspace.root();
        let layout = self.layout();
        let outer = layout.git.as_ref().map(|git| (git, layout.top.as_deref().unwrap_or(root)));
        let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        let mut all = Vec::new();
        for location in (Search { workspace: root, outer, entries, shown: &[] }).run() {
            // Without git, no command can change a repository either.
            if !location.is_writable || self.git().program().is_err() {
                continue;
            }
            let mut copy = Real::open(self.git(), &location.folder)?;
            let mut baseline = Baseline {
                folder: relative(&location.folder),
                checkouts: location.checkouts.iter().map(|(name, top)| (name.clone(), relative(top))).collect(),
                refs: Refs::new(),
                settings: settings_digest(&copy)?,
            };
            baseline.take(&mut copy, saved)?;
            all.push(baseline);
        }
        Ok(all)
    }

    /// Compares the git folder at `copy` with how it began. Nothing if it is as it was.
    pub fn drafted(&self, baseline: &Baseline, copy: &Path, saved: &Path) -> io::Result<Option<Drafted>> {
        // The draft has removed it, which shows as the removal of its files.
        if !copy.join("HEAD").exists() {
            return Ok(None);
        }
        let root = self.workspace.root();
        let mut copy = Real::open(self.git(), copy)?;
        let step = Step { repository: root.join(&baseline.folder), ..moves(baseline, &mut copy, saved)? };
        let has_other_settings = settings_digest(&copy)? != baseline.settings;
        if step.is_empty() && !has_other_settings {
            return Ok(None);
        }
        let real = Real::open(self.git(), &step.repository)?;
        let tips = Vec::from_iter(BTreeSet::from_iter(baseline.refs.values().filter(|value| is_id(value))));
        let common = real.git.objects(tips)?.into_iter().flatten().map(|object| object.id).collect();
        let mut drafted = Drafted {
            copy,
            real,
            common,
            step,
            commits: Vec::new(),
            versions: Vec::new(),
            abandoned: Vec::new(),
            has_other_settings,
        };
        drafted.read_history(baseline, root)?;
        Ok(Some(drafted))
    }
}

/// How the refs and the indexes of `copy` differ from the baseline.
fn moves(baseline: &Baseline, copy: &mut Real, saved: &Path) -> io::Result<Step> {
    let now = copy.refs()?;
    let move_of = |name: &str| Move { old: baseline.refs.get(name).cloned(), new: now.get(name).cloned() };
    let mut step = Step::default();
    for name in baseline.refs.keys().chain(now.keys()) {
        if matches!(Kind::of(name), Kind::Branch | Kind::Tag | Kind::Notes | Kind::Stash) && move_of(name).is_change() {
            step.refs.insert(name.clone(), move_of(name));
        }
    }
    for checkout in baseline.checkouts.keys() {
        let head = format!("{checkout}HEAD");
        let Move { old, new } = move_of(&head);
        for name in old.iter().chain(&new).filter_map(|value| refs::target(value)).chain([&*head]) {
            step.refs.insert(name.to_owned(), move_of(name));
        }
        let before = Index::parse(std::fs::read(baseline.saved_index(checkout, saved))?, copy.format)?;
        let mut changes = before.changes_to(&copy.index(checkout)?.index);
        // A paused merge stays in the draft, and so do its conflicts.
        changes.retain(|change| change.old != change.new && change.new.iter().all(|entry| entry.stage() == 0));
        for entry in changes.iter_mut().flat_map(|change| &mut change.new) {
            entry.stat = Default::default();
        }
        step.entries.extend((!changes.is_empty()).then(|| (checkout.clone(), changes)));
    }
    Ok(step)
}

impl Drafted {
    /// The real git folder.
    pub fn folder(&self) -> &Path {
        &self.step.repository
    }

    pub fn is_empty(&self) -> bool {
        self.step.is_empty()
    }

    /// A few words on each ref that has moved, and on the index.
    pub fn moves(&self) -> Vec<String> {
        let short = |value: &str| refs::target(value).map_or_else(|| value[..7].to_owned(), str::to_owned);
        let describe = |(name, moved): (&String, &Move<String>)| match (&moved.old, &moved.new) {
            (None, Some(new)) => format!("{name} is made at {}", short(new)),
            (Some(old), Some(new)) => format!("{name} moves from {} to {}", short(old), short(new)),
            (_, None) => format!("{name} is removed"),
        };
        let mut all = Vec::from_iter(self.step.moved_refs().map(describe));
        all.extend((all.is_empty() && !self.step.entries.is_empty()).then(|| "changes are staged".to_owned()));
        all
    }

    fn read_history(&mut self, baseline: &Baseline, root: &Path) -> io::Result<()> {
        let git = &self.copy.git;
        let top = root.join(baseline.checkouts.values().next().map_or(Path::new(""), PathBuf::as_path));
        let drafted = |top: &Path, Version { path, id, mode }, is_latest| DraftedVersion {
            file: top.join(path),
            id,
            mode,
            is_latest,
        };
        let new_tips = Vec::from_iter(self.step.refs.values().filter_map(|moved| id_in(&moved.new)));
        for (name, moved) in self.step.moved_refs() {
            let commits = Vec::from_iter(git.commits(id_in(&moved.new), &self.common)?.into_iter().map(|it| it.id));
            let mut seen = HashSet::new();
            for version in git.versions(&commits)? {
                let is_latest = seen.insert(version.path.clone());
                self.versions.push(drafted(&top, version, is_latest));
            }
            if Kind::of(name) != Kind::Stash && !git.commits(id_in(&moved.old), new_tips.iter().copied())?.is_empty() {
                self.abandoned.push((name.clone(), !commits.is_empty()));
            }
        }
        for (checkout, changes) in &self.step.entries {
            for change in changes {
                let path = OsStr::from_bytes(&change.path.0).into();
                let mode = change.new.iter().chain(&change.old).next().map_or(0, |entry| entry.mode);
                let version = Version { path, id: change.new.first().map(|entry| entry.id()), mode };
                self.versions.push(drafted(&root.join(&baseline.checkouts[checkout]), version, true));
            }
        }
        self.versions.retain(|version| version.mode != SUBMODULE_MODE);
        self.step.made = git.commits(new_tips, &self.common)?.into_iter().map(|commit| commit.id).collect();
        let mut stored = git.read_commits(&self.step.made)?;
        self.commits = self.step.made.iter().filter_map(|id| Some((id.clone(), stored.remove(id)?.message))).collect();
        Ok(())
    }

    /// Whether `content` is what the version holds. With no content, whether it is a removal.
    pub fn holds(&self, version: &DraftedVersion, content: Option<&[u8]>) -> bool {
        self.copy.format.holds(version.id.as_ref(), content)
    }

    /// Nothing if it is too large to show.
    pub fn content(&self, version: &DraftedVersion) -> io::Result<Option<Vec<u8>>> {
        let mut content = version.id.is_none().then(Vec::new);
        let ids = Vec::from_iter(version.id.clone());
        self.copy.git.read_blobs(&ids, MAX_FILE_BYTES as u64, |_, bytes| content = Some(bytes.to_vec()))?;
        Ok(content)
    }

    /// Whether the person has left alone every ref that the draft builds on or moves.
    pub fn fits(&self) -> io::Result<bool> {
        let current = self.real.refs()?;
        let mut moves = self.step.refs.iter().filter(|(name, _)| Kind::of(name) != Kind::Stash);
        let is_elsewhere = |(name, value): (&String, &String)| {
            let branch = refs::target(value).and_then(|branch| self.step.refs.get(branch));
            Kind::of(name) == Kind::Head && !self.step.refs.contains_key(name) && branch.is_some_and(Move::is_change)
        };
        Ok(moves.all(|(name, moved)| [&moved.old, &moved.new].iter().any(|it| it.as_ref() == current.get(name)))
            && !current.iter().any(is_elsewhere))
    }

    /// Adds the draft's objects to the real repository, which changes nothing that the person sees.
    pub fn send_objects(&self) -> io::Result<()> {
        let tips = self.step.refs.values().filter_map(|moved| id_in(&moved.new)).cloned();
        let staged = self.step.entries.values().flatten().flat_map(|change| &change.new);
        let staged = staged.filter(|entry| entry.mode != SUBMODULE_MODE).map(|entry| entry.id());
        let wanted = self.copy.git.objects(tips.chain(staged))?.into_iter().flatten().map(|object| object.id);
        let known = self.copy.git.objects(&self.common)?.into_iter().flatten().map(|object| format!("^{}", object.id));
        let input = input_of(as_lines(wanted.chain(known)).as_bytes())?;
        self.copy.git.patient().stream(&["pack-objects", "--revs", "--stdout", "-q"], input, |pack| {
            self.real.git.patient().stream(&["unpack-objects", "-q"], pack, read_all)
        })?;
        self.send_large_files()
    }

    /// Git LFS keeps its objects beside git's own.
    fn send_large_files(&self) -> io::Result<()> {
        let store = self.copy.path().join("lfs/objects");
        let files = ignore::WalkBuilder::new(&store).standard_filters(false).build().flatten();
        for file in files.filter(|file| file.file_type().is_some_and(|kind| kind.is_file())) {
            let target = self.real.path().join(file.path().strip_prefix(self.copy.path()).map_err(io::Error::other)?);
            let Some(folder) = target.parent().filter(|_| !target.exists()) else { continue };
            std::fs::create_dir_all(folder)?;
            let whole = tempfile::NamedTempFile::new_in(folder)?;
            std::fs::copy(file.path(), whole.path())?;
            whole.persist(target)?;
        }
        Ok(())
    }

    /// The step that moves the person's refs and index as the draft's have moved, and the branches that it adds beside.
    pub fn step_in_place(&self, branch: &str) -> io::Result<(Step, Vec<String>)> {
        let current = self.real.refs()?;
        let mut step = self.step.clone();
        // An earlier, partial apply has left the commits there.
        let aside = format!("refs/heads/{branch}");
        if let Some(id) = current.get(&aside).filter(|id| step.made.contains(id))
            && !current.values().any(|value| refs::target(value) == Some(&aside))
        {
            step.refs.insert(aside, Move { old: Some(id.clone()), new: None });
        }
        // The list of stashes is the person's, so what the draft has stashed gets a branch.
        let stash =
            step.refs.remove(super::parts::STASH).and_then(|moved| moved.new).filter(|id| step.made.contains(id));
        let names = Vec::from_iter(stash.map(|id| add_branch(&mut step, &current, format!("{branch}-stash"), &id)));
        Ok((step, names))
    }

    /// The step that gives the draft's commits branches of their own, and the names of those.
    pub fn step_aside(&self, branch: &str) -> io::Result<(Step, Vec<String>)> {
        let current = self.real.refs()?;
        let mut step = Step { made: self.step.made.clone(), ..Step::in_repository(self.folder()) };
        let mut moved = Vec::from_iter(self.step.moved_refs());
        let is_checked_out =
            |name: &str| self.step.refs.values().any(|head| head.new.as_deref().and_then(refs::target) == Some(name));
        moved.sort_by_key(|(name, _)| !is_checked_out(name));
        let mut names = Vec::new();
        for (name, moved) in moved {
            let Some(id) = moved.new.as_ref().filter(|id| self.step.made.contains(id)) else { continue };
            if matches!(Kind::of(name), Kind::Head | Kind::Branch | Kind::Stash) {
                let last = name.trim_start_matches("refs/").trim_start_matches("heads/").replace('/', "-");
                let name = if names.is_empty() { branch.to_owned() } else { format!("{branch}-{last}") };
                names.push(add_branch(&mut step, &current, name, id));
            }
        }
        Ok((step, names))
    }

    /// After the step in place, has the draft go on from here.
    pub fn renew(&mut self, baseline: &mut Baseline, saved: &Path) -> io::Result<()> {
        baseline.take(&mut self.copy, saved)
    }
}

fn add_branch(step: &mut Step, current: &Refs, name: String, id: &Id) -> String {
    let full_name = format!("refs/heads/{name}");
    step.refs.insert(full_name.clone(), Move { old: current.get(&full_name).cloned(), new: Some(id.clone()) });
    name
}
