//! Which paths one request's snapshots cover, and which are build output and so left out.
//!
//! Invariant: a command cannot exempt itself. A folder keeps the ignore rules that it had when the request began, a
//! tag counts only in a folder that had it then or is new, and a file that git tracks is always covered.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, RwLock};

use cap_std::fs::Dir;

use super::activity::Activity;
use super::git::{Git, Indexed};
use super::handles;
use super::snapshot::{above, decode};
use crate::common::state::lock;
use crate::workspace::gitignore::IgnoreRules;
use crate::workspace::tree::Found;

pub struct Coverage {
    pub activity: Activity,
    /// What file tools have written, which is covered wherever it lies.
    pub named: BTreeSet<String>,
    /// Files with several names, which can be written through one that is not watched.
    pub linked: Mutex<BTreeSet<String>>,
    index: OnceLock<BTreeMap<String, Indexed>>,
    /// The indexes of the repositories inside the workspace.
    nested: Mutex<HashMap<String, BTreeMap<String, Indexed>>>,
    /// By absolute path, with whether the folder was there when the request began.
    rules: Mutex<HashMap<PathBuf, (IgnoreRules, bool)>>,
    /// The build folders that were entered for the sake of a covered file.
    entered: RwLock<BTreeSet<String>>,
}

impl Coverage {
    pub fn new() -> Self {
        let (activity, named, index) = (Activity::new(), BTreeSet::new(), OnceLock::new());
        Self {
            activity,
            named,
            index,
            linked: Mutex::default(),
            nested: Mutex::default(),
            rules: Mutex::default(),
            entered: RwLock::default(),
        }
    }

    pub fn index(&self, git: &Git<'_>) -> &BTreeMap<String, Indexed> {
        self.index.get_or_init(|| git.index())
    }

    /// Adds the rules of the folder at `path` to those that it inherits.
    pub fn add_rules(&self, root: &Path, folder: &Dir, path: &Path, rules: &mut IgnoreRules, is_first_scan: bool) {
        if let Some((old, true)) = lock(&self.rules).get(path) {
            return rules.clone_from(old);
        }
        // A workspace may lie inside its repository, whose rules then hold in it too.
        let top = root.ancestors().find(|above| path == root && above.join(".git").exists());
        let outer = Vec::from_iter(root.ancestors().take_while(|above| top.is_some_and(|top| above.starts_with(top))));
        for base in outer.into_iter().rev() {
            let Ok(folder) = Dir::open_ambient_dir(base, cap_std::ambient_authority()) else { continue };
            handles::parent(&folder, ".git/info/exclude", false)
                .iter()
                .for_each(|(info, _)| rules.add(info, "exclude", base));
            if base != root {
                rules.add(&folder, ".gitignore", base);
            }
        }
        rules.add(folder, ".gitignore", path);
        lock(&self.rules).insert(path.to_owned(), (rules.clone(), is_first_scan));
    }

    /// Whether the rules name the file, or a folder above it.
    pub fn is_ignored(&self, root: &Path, path: &str) -> bool {
        let rules = lock(&self.rules);
        [(path, false)].into_iter().chain(above(path).map(|folder| (folder, true))).any(|(path, is_folder)| {
            let path = root.join(decode(path));
            path.parent().and_then(|folder| rules.get(folder)).is_some_and(|(rules, _)| rules.ignores(&path, is_folder))
        })
    }

    /// Whether `path` is left out as build output. `is_build_folder` says that it would be, were nothing in it covered.
    pub fn leaves_out(&self, git: &Git<'_>, path: &str, is_build_folder: bool) -> bool {
        let is_inside =
            self.entered.read().is_ok_and(|entered| !entered.is_empty() && above(path).any(|up| entered.contains(up)));
        if !is_build_folder && !is_inside {
            return false;
        }
        let tracks = |index: &BTreeMap<String, Indexed>, path: &str| {
            let inside = format!("{path}/");
            let next = index.range::<str, _>((Included(inside.as_str()), Unbounded)).next();
            index.contains_key(path) || next.is_some_and(|(next, _)| next.starts_with(&inside))
        };
        let is_tracked = match git.nested_repository(path) {
            None => tracks(self.index(git), path),
            Some(top) => {
                let read = || Git { root: &git.root.join(decode(top)), ..*git }.index();
                tracks(lock(&self.nested).entry(top.to_owned()).or_insert_with(read), &path[top.len() + 1..])
            }
        };
        // A folder that git tracks and does not ignore is source with a build folder's name, new files and all.
        let is_source = is_tracked && !self.is_ignored(git.root, &format!("{path}/-"));
        let is_covered = is_tracked || self.is_named(path);
        if is_covered
            && is_build_folder
            && !is_source
            && let Ok(mut entered) = self.entered.write()
        {
            entered.insert(path.to_owned());
        }
        !is_covered
    }

    pub fn is_named(&self, path: &str) -> bool {
        self.named.contains(path)
    }
}

pub fn is_build_folder<T>(found: &Found<'_, T>, names: &[String]) -> bool {
    let name = found.entry.file_name();
    names.iter().any(|build| name == build.as_str())
        || (name == "build" || name == "dist") && found.ignores.ignores(found.path, true)
        || found.path.join("CACHEDIR.TAG").symlink_metadata().is_ok_and(|tag| tag.is_file())
}
