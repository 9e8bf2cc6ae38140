//! Works out what to hide in a folder outside the workspace that commands may read: one that has been opened, or a toolchain.
//!
//! Invariant: a file is hidden from commands if the policy hides its absolute path or its content, or if it is Progent's own.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::activity::Activity;
use super::covers::{Access, Content, Cover, Covers, File};
use super::hiding::Hiding;
use super::watched::{Rules, WatchedTree};
use crate::common::state::read_text;
use crate::gate::Layers;
use crate::git::Repository;
use crate::secrets::{MAX_EXAMINED_BYTES, Source};
use crate::workspace::{Kind, Workspace};

/// A toolchain is examined to as many levels as hold this many entries together. What people add lies near its top, and
/// all of a large one would take seconds.
const MAX_TOOLCHAIN_ENTRIES: usize = 2000;

pub struct Surrounding {
    repository: Arc<Repository>,
    layers: Arc<Layers>,
    tree: WatchedTree,
    /// For a toolchain, how many levels are examined.
    levels: Option<usize>,
    /// Those of the last plan's hidden files that have other names, by device and inode.
    linked: HashSet<(u64, u64)>,
    survey: Option<Survey>,
}

/// Paths are absolute.
#[derive(Clone, Default)]
pub struct Survey {
    pub mounts: Vec<(PathBuf, Cover)>,
    pub git_folders: Vec<PathBuf>,
    /// Each hidden file.
    pub hidden: Vec<PathBuf>,
}

impl Survey {
    /// The covers for the folder `real`, if commands see it at `shown`. Its git folders get no copy, and may hold a login.
    pub fn covers_at(mut self, real: &Path, shown: &Path) -> Vec<(PathBuf, Cover)> {
        let moved = |path: &Path| shown.join(path.strip_prefix(real).unwrap_or(path));
        self.mounts.retain(|(path, _)| self.git_folders.iter().all(|git| !path.starts_with(git)));
        self.mounts.extend(self.git_folders.into_iter().map(|git| (git, Cover::Empty)));
        for (path, cover) in &mut self.mounts {
            *path = moved(path);
            if let Cover::AllHidden(files) = cover {
                for file in files {
                    *file = moved(file);
                }
            }
        }
        self.mounts
    }
}

struct OutsideRules<'a> {
    repository: &'a Repository,
    layers: &'a Layers,
    top: &'a Path,
    levels: Option<usize>,
}

impl OutsideRules<'_> {
    fn is_own(&self, path: &Path) -> bool {
        // The folder itself is shown on purpose, even if it is a skill in the config folder.
        self.repository.workspace.protected().iter().any(|own| path.starts_with(own) && !self.top.starts_with(own))
    }

    fn hides_name(&self, file: &Path) -> bool {
        let in_git = file.iter().any(|name| name == ".git");
        let hides = if in_git { Layers::hides_in_git } else { Layers::hides };
        hides(self.layers, &file.to_string_lossy()) && (self.levels.is_none() || self.is_singled_out(file))
    }

    /// A policy that allows only `src/` does not mean that no program may run, and one that denies `*.pem` does not mean
    /// the certificates that a program trusts.
    fn is_singled_out(&self, file: &Path) -> bool {
        let is_public = |text: String| text.contains("-----BEGIN CERTIFICATE-----") && !text.contains("PRIVATE KEY");
        // No rule would name a file `qqq`, so a policy that hides that one hides every file here.
        let hides_any_name = self.layers.hides(&self.top.join("qqq").to_string_lossy());
        let is_certificate = || file.is_file() && read_text(file, MAX_EXAMINED_BYTES as usize).is_ok_and(is_public);
        !hides_any_name && !is_certificate()
    }
}

impl Rules for OutsideRules<'_> {
    fn enters(&self, folder: &Path) -> bool {
        let path = self.top.join(folder);
        self.levels.is_none_or(|levels| folder.iter().count() < levels)
            && path != self.repository.workspace.root()
            && !self.is_own(&path)
            && !path.ends_with(".git/objects")
    }

    fn by_name(&self, path: &Path, kind: Kind) -> Access {
        let file = self.top.join(path);
        // A read-only mount does not keep a command from talking to whatever listens on a socket or pipe.
        let hidden = kind == Kind::Special || kind == Kind::File && (self.is_own(&file) || self.hides_name(&file));
        Access { hidden, ..Access::FREE }
    }

    fn by_content(&self, file: &Path, source: Source<'_>) -> Content {
        let Repository { secrets, workspace, .. } = self.repository;
        let holds =
            if self.levels.is_some() { secrets.in_toolchain(file, source) } else { secrets.in_source(file, source) };
        Hiding { secrets, layers: self.layers, workspace: workspace.root() }.content(file, holds)
    }

    fn may_matter(&self, _: &Path) -> bool {
        true
    }
}

/// How many levels of `top` hold no more than [`MAX_TOOLCHAIN_ENTRIES`]. The first always counts.
fn levels_within_budget(top: &Path) -> usize {
    let mut folders = vec![top.to_owned()];
    let mut left = MAX_TOOLCHAIN_ENTRIES;
    for level in 0.. {
        let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let entries = Vec::from_iter(entries.take(left + 1));
        if entries.len() > left {
            return level.max(1);
        } else if entries.is_empty() {
            break;
        }
        left -= entries.len();
        let inner = entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders = inner.map(|entry| entry.path()).filter(|path| !path.ends_with(".git/objects")).collect();
    }
    usize::MAX
}

impl Surrounding {
    pub fn opened(folder: PathBuf, repository: Arc<Repository>, activity: Arc<Activity>) -> Self {
        let tree = WatchedTree::new(folder, activity);
        Self { repository, layers: Arc::default(), tree, levels: None, linked: HashSet::new(), survey: None }
    }

    pub fn toolchain(folder: PathBuf, repository: Arc<Repository>, activity: Arc<Activity>) -> Self {
        Self { levels: Some(levels_within_budget(&folder)), ..Self::opened(folder, repository, activity) }
    }

    pub fn folder(&self) -> &Path {
        &self.tree.top
    }

    /// Each file that is hidden now.
    pub fn hidden(&mut self, layers: &Arc<Layers>) -> &[PathBuf] {
        if !layers.has_same_file_rules(&self.layers) {
            self.layers = layers.clone();
            self.tree.forget();
            self.survey = None;
        }
        let top = self.tree.top.clone();
        if self.tree.refresh(&OutsideRules { repository: &self.repository, layers, top: &top, levels: self.levels }) {
            self.survey = None;
        }
        &self.tree.hidden
    }

    /// `linked` are the files elsewhere that are hidden, as [`linked_secrets`] gives them.
    pub fn survey(&mut self, layers: &Arc<Layers>, linked: &HashSet<(u64, u64)>) -> io::Result<Survey> {
        self.hidden(layers);
        if *linked != self.linked {
            self.survey = None;
            self.linked = linked.clone();
        }
        if let Some(survey) = &self.survey {
            return Ok(survey.clone());
        }
        let folder = &self.tree.top;
        let workspace = &self.repository.workspace;
        let rules = OutsideRules { repository: &self.repository, layers, top: folder, levels: self.levels };
        let device = folder.metadata()?.dev();
        let mut survey = Survey { hidden: self.tree.hidden.clone(), ..Survey::default() };
        let mut hidden: HashSet<u64> =
            self.linked.iter().filter(|(on, _)| *on == device).map(|(_, inode)| *inode).collect();
        self.tree.folders.for_each(folder, &mut |path, found| {
            hidden.extend(found.entries.iter().filter(|(_, file)| file.access().hidden).map(|(_, file)| file.inode));
            let is_git = found.entry(OsStr::new("HEAD")).is_some() && found.folders.contains_key(OsStr::new("refs"));
            if is_git && !survey.git_folders.last().is_some_and(|outer| path.starts_with(outer)) {
                survey.git_folders.push(path.to_owned());
            }
        });
        let existing = |file: &File| Access { hidden: hidden.contains(&file.inode), ..Access::FREE };
        let covers = Covers::new(&self.tree.folders, &existing, &|path| rules.by_name(path, Kind::File))
            .map_err(io::Error::other)?;
        for (path, mut mount) in covers.mounts {
            if let Cover::AllHidden(files) = &mut mount {
                for file in files {
                    *file = folder.join(&*file);
                }
            }
            survey.mounts.push((folder.join(path), mount));
        }
        let own =
            workspace.protected().iter().filter(|own| own.starts_with(folder) && !own.starts_with(workspace.root()));
        for own in own.filter(|own| own.is_dir() && !own.is_symlink()) {
            if !survey.mounts.iter().any(|(covered, _)| own.starts_with(covered)) {
                survey.mounts.push((own.clone(), Cover::Empty));
            }
        }
        if survey.mounts.iter().any(|(covered, _)| workspace.root().starts_with(covered)) {
            return Err(io::Error::other("a folder on the way to the workspace cannot be listed"));
        }
        Ok(self.survey.insert(survey).clone())
    }
}

/// A hard link must not open a hidden file of the workspace, or one of Progent's own. `inside` are the workspace's covers.
pub fn linked_secrets(workspace: &Workspace, inside: &Covers) -> HashSet<(u64, u64)> {
    let secrets = inside.hidden_files().chain(workspace.protected());
    let secrets = secrets.filter_map(|path| workspace.root().join(path).metadata().ok());
    secrets.filter(|it| it.is_file() && it.nlink() > 1).map(|it| (it.dev(), it.ino())).collect()
}
