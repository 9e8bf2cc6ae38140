//! The `.gitignore` rules that are in force in one folder. All paths are absolute.

use std::path::Path;
use std::sync::Arc;

use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::open::{open_regular, read_all};
use crate::common::text::without_bom;

/// The rules of each ignore file, from the root down.
#[derive(Debug, Clone, Default)]
pub struct IgnoreRules(Vec<Arc<Gitignore>>);

impl IgnoreRules {
    /// Adds the file `name` in `folder`, whose patterns start at `base`. As in git, a file or a line that cannot be
    /// used ignores nothing.
    pub fn add(&mut self, folder: &Dir, name: &str, base: &Path) {
        let Ok(bytes) = open_regular(folder, name).and_then(|file| read_all(&file)) else { return };
        self.add_content(&bytes, base);
    }

    /// The same for a folder that is given by its path.
    pub fn add_file(&mut self, folder: &Path, name: &str, base: &Path) {
        if let Ok(folder) = Dir::open_ambient_dir(folder, cap_std::ambient_authority()) {
            self.add(&folder, name, base);
        }
    }

    pub fn add_content(&mut self, bytes: &[u8], base: &Path) {
        let mut rules = GitignoreBuilder::new(base);
        for line in without_bom(&String::from_utf8_lossy(bytes)).lines() {
            // As in git, a line that is no valid pattern is passed over.
            drop(rules.add_line(None, line));
        }
        if let Ok(rules) = rules.build() {
            self.0.push(Arc::new(rules));
        }
    }

    /// The innermost file that has a matching pattern decides.
    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let mut matches = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }
}
