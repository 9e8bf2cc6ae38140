//! What counts as build output: a folder that a build tool evidently made, and in which git tracks nothing.
//!
//! The evidence is the tool's marker inside the folder, the tool's manifest beside a folder of its usual name, or a
//! name that the person has added to the settings.
//!
//! Invariant: evidence that an agent made covers only files that an agent made.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::entry::{above, decode, encode_path, is_in_git};
use super::made::Made;
use crate::git::{Git, GitFolders, Repository, is_top, top_of};
use crate::workspace::stamp::Stamp;

/// The value that `sandbox.build_folders` has unless the person sets it. These names alone prove nothing.
pub const DEFAULT_BUILD_FOLDERS: [&str; 5] = ["target", "node_modules", ".venv", "__pycache__", ".pytest_cache"];

const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// What npm, pnpm and Yarn leave in a `node_modules`.
const NODE_MARKERS: [&str; 4] = [".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"];
const PYTHON_FOLDERS: &[&str] = &[".venv", "venv", "build", "dist", "htmlcov", ".tox", ".nox", ".pytest_cache"];
const NODE_FOLDERS: &[&str] = &[
    "node_modules",
    "dist",
    "build",
    "coverage",
    ".next",
    ".nuxt",
    ".output",
    ".svelte-kit",
    ".astro",
    ".angular",
    ".turbo",
    ".parcel-cache",
];
/// Each manifest, with the usual names of the folders that its tools make beside it.
const MANIFESTS: [(&str, &[&str]); 16] = [
    ("Cargo.toml", &["target"]),
    ("pom.xml", &["target"]),
    ("build.sbt", &["target"]),
    ("package.json", NODE_FOLDERS),
    ("pyproject.toml", PYTHON_FOLDERS),
    ("setup.py", PYTHON_FOLDERS),
    ("requirements.txt", &[".venv", "venv"]),
    ("build.gradle", &["build", ".gradle"]),
    ("build.gradle.kts", &["build", ".gradle"]),
    ("CMakeLists.txt", &["build"]),
    ("meson.build", &["build", "builddir"]),
    ("mix.exs", &["_build", "deps"]),
    ("dune-project", &["_build"]),
    ("Package.swift", &[".build"]),
    ("pubspec.yaml", &["build", ".dart_tool"]),
    ("build.zig", &["zig-out", ".zig-cache"]),
];

/// Which files a folder's evidence makes build output.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    #[default]
    None,
    /// An agent made the evidence.
    AgentsFiles,
    All,
}

/// What holds for a folder, going by it and by the folders above it.
#[derive(Clone, Copy, Default)]
struct Standing {
    cover: Cover,
    /// The length of the path of the innermost folder that has a usual name.
    usual: Option<usize>,
}

/// The folders in which one repository tracks a file, or has since this program first looked.
#[derive(Default)]
struct Tracked {
    index: PathBuf,
    stamp: Option<Stamp>,
    /// There is an index that git cannot list, so anything may be tracked.
    is_unknown: bool,
    folders: HashSet<String>,
}

pub struct BuildOutput {
    root: PathBuf,
    git: Arc<Repository>,
    /// `sandbox.build_folders`.
    names: Vec<String>,
    pub made: Made,
    /// In a draft, the folders with a usual name that commands have written to.
    pub written: BTreeSet<String>,
    standings: HashMap<String, Standing>,
    /// The same for folders outside the workspace, by absolute path.
    outside: HashMap<PathBuf, bool>,
    /// By the folder that git was asked in.
    tracked: HashMap<String, Tracked>,
}

/// Whether a file of this name can make a folder build output.
pub fn is_evidence(path: &str) -> bool {
    let name = name_of(path);
    MARKERS.contains(&name) || NODE_MARKERS.contains(&name) || MANIFESTS.iter().any(|(manifest, _)| *manifest == name)
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl BuildOutput {
    pub fn new(root: &Path, git: Arc<Repository>, names: Vec<String>, made: Made) -> Self {
        Self {
            root: root.to_owned(),
            git,
            names,
            made,
            written: BTreeSet::new(),
            standings: HashMap::new(),
            outside: HashMap::new(),
            tracked: HashMap::new(),
        }
    }

    /// Evidence may have come or gone.
    pub fn forget(&mut self) {
        self.standings.clear();
        self.outside.clear();
    }

    /// The folder has gone, so one that takes its name needs evidence of its own.
    pub fn forget_folder(&mut self, folder: &str) {
        self.standings.remove(folder);
    }

    /// Whether the file that is at `path` is build output.
    pub fn has(&mut self, path: &str) -> bool {
        match self.cover(path) {
            Cover::None => false,
            Cover::AgentsFiles => self.made.has(path),
            Cover::All => true,
        }
    }

    /// Whether a folder outside the workspace holds build output. No agent can have made the evidence there.
    pub fn is_output_outside(&mut self, folder: &Path) -> bool {
        // What the workspace lies in is a project, whatever its name.
        let Some(parent) = folder.parent().filter(|_| !self.root.starts_with(folder)) else { return false };
        if let Some(known) = self.outside.get(folder) {
            return *known;
        }
        let manifests = MANIFESTS.iter().filter(|(_, names)| names.iter().any(|name| folder.ends_with(name)));
        let mut evidence =
            manifests.map(|(manifest, _)| parent.join(manifest)).chain(MARKERS.map(|it| folder.join(it)));
        let is_output = self.is_output_outside(parent) || evidence.any(|file| file.is_file());
        self.outside.insert(folder.to_owned(), is_output);
        is_output
    }

    /// What covers a file at `path`.
    pub fn cover(&mut self, path: &str) -> Cover {
        let Some(folder) = above(path).next().filter(|_| !path.starts_with('/')) else { return Cover::None };
        // Python leaves no marker, but nothing else puts such a name in such a folder. It first writes `NAME.pyc.ID`.
        let is_bytecode = name_of(folder) == "__pycache__" && name_of(path).split('.').skip(1).any(|end| end == "pyc");
        match self.standing(folder).cover {
            Cover::All => Cover::All,
            _ if is_bytecode && !self.tracks(folder) => Cover::All,
            cover => cover,
        }
    }

    /// What covers the files in the folder at `path`.
    pub fn cover_inside(&mut self, path: &str) -> Cover {
        self.cover(&format!("{path}/-.pyc"))
    }

    /// The innermost folder above `path` that has a build folder's usual name, if git tracks nothing in it.
    pub fn usual_folder<'a>(&mut self, path: &'a str) -> Option<&'a str> {
        let folder = above(path).next().filter(|_| !path.starts_with('/'))?;
        Some(&path[..self.standing(folder).usual?])
    }

    /// Somebody may have meant a file in `build` as work, and must then hear that it is not applied. A cache is no news.
    pub fn note_written(&mut self, path: &str) {
        let outermost = above(path).filter(|folder| self.standing(folder).usual.is_some()).last();
        if let Some(folder) = outermost.filter(|folder| !name_of(folder).contains("cache")) {
            self.written.insert(folder.to_owned());
        }
    }

    fn standing(&mut self, folder: &str) -> Standing {
        if let Some(known) = self.standings.get(folder) {
            return *known;
        }
        let outer = above(folder).next().map(|parent| self.standing(parent)).unwrap_or_default();
        let name = name_of(folder);
        let is_listed = self.names.iter().any(|listed| listed == name);
        let by_name = match is_listed && !DEFAULT_BUILD_FOLDERS.contains(&name) {
            true => Cover::All,
            false => self.by_manifest(folder),
        };
        let by_marker = if outer.cover == Cover::All { Cover::None } else { self.by_marker(folder) };
        let is_usual = is_listed || by_name != Cover::None;
        let mut standing = outer;
        // Whatever lies in build output is untracked, even in a repository that a package manager has cloned there.
        if (is_usual || by_marker != Cover::None) && (outer.cover == Cover::All || !self.tracks(folder)) {
            standing.cover = outer.cover.max(by_name).max(by_marker);
            standing.usual = is_usual.then_some(folder.len()).or(outer.usual);
        }
        self.standings.insert(folder.to_owned(), standing);
        standing
    }

    fn by_manifest(&self, folder: &str) -> Cover {
        let name = name_of(folder);
        let beside = &folder[..folder.len() - name.len()];
        let manifests = MANIFESTS.iter().filter(|(_, folders)| folders.contains(&name));
        manifests.map(|(manifest, _)| self.by_file(&format!("{beside}{manifest}"))).max().unwrap_or_default()
    }

    fn by_marker(&self, folder: &str) -> Cover {
        let node_markers = NODE_MARKERS.iter().filter(|_| name_of(folder) == "node_modules");
        MARKERS
            .iter()
            .chain(node_markers)
            .map(|marker| self.by_file(&format!("{folder}/{marker}")))
            .max()
            .unwrap_or_default()
    }

    fn by_file(&self, evidence: &str) -> Cover {
        if !self.root.join(decode(evidence)).symlink_metadata().is_ok_and(|found| found.is_file()) {
            Cover::None
        } else if self.made.has(evidence) {
            Cover::AgentsFiles
        } else {
            Cover::All
        }
    }

    /// Whether git tracks a file in the folder. A branch may have any name, so all of `.git` counts as tracked.
    pub fn tracks(&mut self, folder: &str) -> bool {
        let has_repository = |top: &&str| is_top(&self.root.join(decode(top)));
        if is_in_git(folder) || has_repository(&folder) {
            return true;
        }
        // Each repository above has a say, or a `git init` would hide what the outer one tracks.
        let tops = Vec::from_iter(above(folder).filter(has_repository).chain([""]));
        tops.into_iter().any(|top| self.tracked(top).has(folder[top.len()..].trim_start_matches('/')))
    }

    pub fn remember_what_is_tracked(&mut self) {
        if !self.tracked.contains_key("") {
            self.tracked("");
        }
    }

    fn tracked(&mut self, top: &str) -> &Tracked {
        let known = self.tracked.entry(top.to_owned()).or_default();
        if known.index.as_os_str().is_empty() || Stamp::at(&known.index) != known.stamp {
            known.refresh(&self.git.git().in_folder(&self.root.join(decode(top))));
        }
        known
    }
}

impl Tracked {
    fn has(&self, folder: &str) -> bool {
        self.is_unknown || self.folders.contains(folder)
    }

    fn refresh(&mut self, git: &Git) {
        let top = top_of(git.folder()).unwrap_or(git.folder());
        // Without a repository, this is where the index of a new one would appear.
        self.index = GitFolders::of(top).map_or_else(|| top.join(".git"), |folders| folders.own).join("index");
        // The stamp is taken first, so that a change during the listing has the index read again.
        self.stamp = Stamp::at(&self.index);
        let listed = self.stamp.map_or(Ok(Vec::new()), |_| git.output(&["ls-files", "-z"], ""));
        self.is_unknown = listed.is_err();
        for path in listed.unwrap_or_default().split(|byte| *byte == 0) {
            let path = encode_path(Path::new(OsStr::from_bytes(path)));
            let new = above(&path).take_while(|folder| !self.folders.contains(*folder));
            self.folders.extend(Vec::from_iter(new.map(str::to_owned)));
        }
    }
}
