//! Where skills and commands lie, for Progent and for other agents.

use std::path::{Path, PathBuf};

use super::files::{MAX_DEPTH, MAX_ENTRIES, Sources, documents_in};
use crate::agent::skill_file::is_valid_name;
use crate::common::peers::{claude_folder, codex_folder, in_home_folder};

pub const FILE: &str = "SKILL.md";
pub const MAX_SKILLS: usize = 1000;
const IN_PROJECT: [&str; 3] = [".agents/skills", ".claude/skills", ".codex/skills"];

/// A skill's `SKILL.md`, or a command's file.
pub struct Found {
    /// The name that it has from its folder or its file, whatever its front matter says.
    pub name: String,
    pub file: PathBuf,
    /// The folder of skills or of commands in which it was found.
    pub collection: PathBuf,
    pub is_personal: bool,
}

impl Sources<'_> {
    /// The person's come first, so that no repository can replace one.
    pub(super) fn find_skills(&self) -> Vec<Found> {
        let mut all = Vec::new();
        if let Some(config) = self.config_folder {
            let homes = [Some(config.to_owned()), claude_folder(), in_home_folder(".agents"), codex_folder()];
            all.extend(homes.iter().flatten().flat_map(|home| skills_in(&home.join("skills"), true)));
            all.extend(claude_folder().iter().flat_map(|home| commands_in(&home.join("commands"), true)));
        }
        for folder in self.project_folders() {
            all.extend(IN_PROJECT.iter().flat_map(|inside| skills_in(&folder.join(inside), false)));
            all.extend(commands_in(&folder.join(".claude/commands"), false));
        }
        all
    }

    /// The names to offer for completion. No file is read for this.
    pub fn skill_names(&self) -> Vec<String> {
        let names = self.find_skills().into_iter().take(MAX_SKILLS).map(|found| found.name);
        names.filter(|name| is_valid_name(name)).collect()
    }
}

/// Skills may be grouped in folders. One whose name starts with a dot holds an agent's own.
fn skills_in(collection: &Path, is_personal: bool) -> Vec<Found> {
    let mut all = Vec::new();
    let mut level = vec![collection.to_owned()];
    for _ in 0..MAX_DEPTH {
        let entries = level.iter().flat_map(|folder| folder.read_dir()).flatten().flatten().take(MAX_ENTRIES);
        let mut folders = Vec::from_iter(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
        folders.sort();
        level.clear();
        for folder in folders {
            let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let file = folder.join(FILE);
            if name.starts_with('.') {
                continue;
            } else if file.symlink_metadata().is_ok() {
                all.push(Found { name, file, collection: collection.to_owned(), is_personal });
            } else {
                level.push(folder);
            }
        }
    }
    all
}

/// `git/sync.md` is the command `git:sync`.
fn commands_in(collection: &Path, is_personal: bool) -> Vec<Found> {
    let mut all = Vec::new();
    for file in documents_in(collection) {
        let inside = file.strip_prefix(collection).unwrap_or(&file);
        let name = inside.with_extension("").to_string_lossy().replace('/', ":");
        all.push(Found { name, file, collection: collection.to_owned(), is_personal });
    }
    all
}
