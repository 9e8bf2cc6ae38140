//! Lists what a folder holds, for copying it.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::common::state::about;

/// A file takes at least about this much of a disk.
const BLOCK_BYTES: u64 = 4096;

pub struct Item {
    /// Relative to the folder that is listed.
    pub path: PathBuf,
    pub metadata: Metadata,
}

/// What the caller knows of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Ordinary,
    /// A folder of build output.
    Output,
    /// It is neither listed nor entered.
    Skipped,
}

#[derive(Default)]
pub struct Listing {
    /// Each before what it holds, and the top first.
    pub folders: Vec<Item>,
    /// Regular files and links. A pipe or a socket holds nothing to copy.
    pub files: Vec<Item>,
    /// The same in build output.
    pub output: Vec<Item>,
    /// Each `.git` outside build output.
    pub repositories: Vec<PathBuf>,
    /// The folders that cannot be listed.
    pub closed: Vec<PathBuf>,
}

pub fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

impl Listing {
    /// `sort` is given each path, and whether it is a folder's.
    pub fn of(top: &Path, sort: impl Fn(&Path, bool) -> Sort) -> io::Result<Self> {
        let mut listing = Self::default();
        let mut waiting = vec![(Item { path: PathBuf::new(), metadata: top.metadata().map_err(about(top))? }, false)];
        while let Some((folder, is_output)) = waiting.pop() {
            let entries = match top.join(&folder.path).read_dir() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    listing.closed.push(folder.path);
                    continue;
                }
                entries => entries.map_err(about(&top.join(&folder.path)))?,
            };
            for entry in entries {
                let entry = entry?;
                // The person goes on working, so it may be gone by now.
                let Ok(metadata) = entry.metadata() else { continue };
                let item = Item { path: folder.path.join(entry.file_name()), metadata };
                let sort = sort(&item.path, item.metadata.is_dir());
                if !is_output && item.path.ends_with(".git") {
                    listing.repositories.push(item.path.clone());
                }
                if sort == Sort::Skipped {
                    continue;
                } else if item.metadata.is_dir() {
                    waiting.push((item, is_output || sort == Sort::Output));
                } else if item.metadata.is_file() || item.metadata.is_symlink() {
                    let files = if is_output { &mut listing.output } else { &mut listing.files };
                    files.push(item);
                }
            }
            listing.folders.push(folder);
        }
        Ok(listing)
    }

    pub fn all_files(&self) -> impl Iterator<Item = &Item> {
        self.files.iter().chain(&self.output)
    }

    /// About how much room a copy takes.
    pub fn bytes(&self) -> u64 {
        self.all_files().chain(&self.folders).map(|item| item.metadata.size().next_multiple_of(BLOCK_BYTES)).sum()
    }
}
