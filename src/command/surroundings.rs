//! Works out what to hide in a folder outside the workspace that commands may read.
//!
//! Invariant: a file is hidden from commands if the policy hides its absolute path, or if it is Progent's own.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::covers::{Access, Cover, Covers, File};
use crate::gate::Layers;
use crate::workspace::tree::{Folder, Found, Visitor};
use crate::workspace::{Kind, Workspace};

/// One folder. As for the workspace, its tree is kept between commands.
pub struct Surrounding {
    layers: Arc<Layers>,
    tree: Folder<File>,
    /// Those of the last plan's hidden files that have other names, by device and inode.
    linked: HashSet<(u64, u64)>,
    survey: Option<Survey>,
}

/// Paths are absolute.
#[derive(Clone, Default)]
pub struct Survey {
    pub mounts: Vec<(PathBuf, Cover)>,
    pub git_folders: Vec<PathBuf>,
}

struct Rules<'a> {
    workspace: &'a Workspace,
    layers: &'a Layers,
}

impl Rules<'_> {
    fn is_own(&self, path: &Path) -> bool {
        self.workspace.protected().iter().any(|own| path.starts_with(own))
    }

    fn access(&self, path: &Path) -> Access {
        let in_git = path.iter().any(|name| name == ".git");
        let hides = if in_git { Layers::hides_in_git } else { Layers::hides };
        Access { hidden: self.is_own(path) || hides(self.layers, &path.to_string_lossy()), ..Access::FREE }
    }
}

impl Visitor for Rules<'_> {
    type Record = File;
    const MAX_DEPTH: usize = 200;

    fn open(&self, _: &cap_std::fs::Dir, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::access(path, rustix::fs::Access::EXEC_OK)?)
    }

    fn visit(&self, found: Found<'_, File>) -> io::Result<(Option<File>, bool)> {
        let kind = Kind::of(found.entry)?;
        let path = found.path;
        let is_left_out = || path == self.workspace.root() || self.is_own(path) || path.ends_with(".git/objects");
        let access = match kind {
            Kind::Folder if !is_left_out() => return Ok((None, true)),
            // Recorded as a link is, such a folder keeps the one above it from being replaced whole.
            Kind::Folder | Kind::Symlink => Access::FREE,
            // A read-only mount does not keep a command from talking to whatever listens on a socket or pipe.
            Kind::Special => Access::NONE,
            Kind::File => {
                let known = found.previous.filter(|file| !file.is_link && file.inode == found.entry.ino());
                known.map_or_else(|| self.access(path), |file| file.access)
            }
        };
        let is_link = matches!(kind, Kind::Folder | Kind::Symlink);
        Ok((Some(File { inode: found.entry.ino(), is_link, access }), false))
    }
}

impl Surrounding {
    pub fn new() -> Self {
        Self { layers: Arc::default(), tree: Folder::new(), linked: HashSet::new(), survey: None }
    }

    /// `inside` are the covers in the workspace.
    pub fn survey(
        &mut self,
        folder: &Path,
        workspace: &Workspace,
        layers: &Arc<Layers>,
        inside: &Covers,
    ) -> io::Result<Survey> {
        if !layers.has_same_file_rules(&self.layers) {
            *self = Self { layers: layers.clone(), ..Self::new() };
        }
        // A hard link must not open a hidden file of the workspace, or one of Progent's own.
        let secrets = inside.hidden_files().chain(workspace.protected());
        let secrets = secrets.filter_map(|path| workspace.root().join(path).metadata().ok());
        let linked = secrets.filter(|it| it.is_file() && it.nlink() > 1).map(|it| (it.dev(), it.ino())).collect();
        let rules = Rules { workspace, layers };
        if self.tree.refresh(folder, &rules) || linked != self.linked {
            self.survey = None;
            self.linked = linked;
        }
        if let Some(survey) = &self.survey {
            return Ok(survey.clone());
        }
        let device = folder.metadata()?.dev();
        let mut survey = Survey::default();
        let mut hidden: HashSet<u64> = self.linked.iter().filter(|it| it.0 == device).map(|it| it.1).collect();
        self.tree.for_each(folder, &mut |path, found| {
            hidden.extend(found.entries.iter().filter(|(_, file)| file.access.hidden).map(|(_, file)| file.inode));
            let is_git = found.entry(OsStr::new("HEAD")).is_some() && found.folders.contains_key(OsStr::new("refs"));
            if is_git && !survey.git_folders.last().is_some_and(|outer| path.starts_with(outer)) {
                survey.git_folders.push(path.to_owned());
            }
        });
        let existing = |file: &File| Access { hidden: hidden.contains(&file.inode), ..Access::FREE };
        let covers =
            Covers::new(&self.tree, &existing, &|path| rules.access(&folder.join(path))).map_err(io::Error::other)?;
        for (path, mut mount) in covers.mounts {
            if let Cover::AllHidden(files) = &mut mount {
                files.iter_mut().for_each(|file| *file = folder.join(&*file));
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
