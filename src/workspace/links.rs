//! Hard links: the other names of a file, which must be judged along with the one that a call gives.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use super::path::WorkspacePath;
use super::root::Workspace;

/// Device and inode.
pub type FileId = (u64, u64);

/// A file with all that there is to judge about its names.
#[derive(Debug, Clone)]
pub struct Target {
    pub path: WorkspacePath,
    /// Inside the workspace, sorted.
    pub other_names: Vec<WorkspacePath>,
    /// Under one of its names it is Progent's own.
    pub protected: bool,
    /// Which file the other names were found for, so that another one linked into its place is noticed.
    pub(super) linked: Option<FileId>,
}

/// Finds the names of files. It walks the tree at most once, and only on meeting a file that has several.
pub struct Links<'a> {
    workspace: &'a Workspace,
    index: OnceLock<HashMap<FileId, Vec<PathBuf>>>,
}

impl<'a> Links<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        Self { workspace, index: OnceLock::new() }
    }

    pub fn target(&self, path: WorkspacePath) -> Target {
        let workspace = self.workspace;
        let absolute = workspace.root.join(path.as_str());
        let real = path.place().map(|place| place.real_path(&absolute));
        let id = real.as_ref().unwrap_or(&absolute).symlink_metadata().ok().as_ref().and_then(linked_id);
        let names = id.and_then(|id| self.index.get_or_init(|| workspace.linked_files()).get(&id));
        // A file that was linked after the scan is not in it, and is then refused when it is opened.
        // Outside the workspace, where package managers link freely, the scan only looks for a name inside it.
        let linked = id.filter(|_| names.is_some() || real.is_some());
        let names = || names.into_iter().flatten();
        let inside = names().filter_map(|name| workspace.relative(name).ok());
        let mut other_names: Vec<_> = inside.filter(|name| *name != path).collect();
        other_names.sort();
        other_names.dedup();
        let protected = names().chain([&absolute]).any(|name| workspace.protects(name));
        Target { path, other_names, protected, linked }
    }
}

impl Workspace {
    /// The absolute names of each file that has several, in the workspace and among Progent's own. It walks the tree.
    pub fn linked_files(&self) -> HashMap<FileId, Vec<PathBuf>> {
        let mut walk = ignore::WalkBuilder::new(&self.root);
        for own in self.protected.iter().filter(|own| !own.is_symlink()) {
            walk.add(own);
        }
        let mut index = HashMap::<_, Vec<_>>::new();
        for entry in walk.standard_filters(false).build().flatten() {
            if let Some(id) = entry.metadata().ok().as_ref().and_then(linked_id) {
                index.entry(id).or_default().push(entry.into_path());
            }
        }
        index
    }
}

/// The identity of a regular file that has more than one name.
pub(super) fn linked_id(meta: &Metadata) -> Option<FileId> {
    (meta.is_file() && meta.nlink() > 1).then(|| (meta.dev(), meta.ino()))
}
