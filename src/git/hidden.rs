//! Finds the blobs of a repository that are versions of hidden files.
//!
//! It goes by the objects that are stored and not by refs, so a commit that nothing names any more counts too. Each
//! commit is examined once: what was examined and found is kept in a file, for one set of rules.
//!
//! Invariant: a blob that has been found hidden stays so for those rules, whatever a command commits later.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::id::{Format, Id};
use super::query::{Listed, SUBMODULE_MODE, TREE_MODE};
use super::run::Git;
use crate::common::state::{about, open_private};

const HEADER: &str = "version 1\n";
/// A few commits may have lost their trees to `git gc`. With more, the history cannot be vouched for.
const MAX_UNREADABLE: usize = 200;
/// A larger hidden file is found only under its name.
const MAX_HASHED_BYTES: u64 = 16 << 20;

pub struct Hidden {
    /// Each line is `hidden ID`, `path` and a path in Base64, or `seen` and the name of a pack or an object.
    file: PathBuf,
    seen: HashSet<String>,
    pub blobs: BTreeSet<Id>,
    pub paths: BTreeSet<PathBuf>,
}

/// What a search needs to know.
pub struct Search<'a> {
    /// It has the index of the main checkout.
    pub git: &'a Git,
    pub format: Format,
    /// Takes a path from the top of the working tree.
    pub hides: &'a dyn Fn(&Path) -> bool,
    /// The hidden files that are on disk.
    pub present: &'a [PathBuf],
}

#[derive(Default)]
struct Findings {
    verdicts: HashMap<PathBuf, bool>,
    /// Every commit, tree and blob that the commits have accounted for.
    explained: HashSet<Id>,
    at_hidden_paths: HashSet<Id>,
    /// The person has committed these under an ordinary name, as when `.env` began as a copy of its template.
    published: HashSet<Id>,
}

impl Hidden {
    pub fn load(file: PathBuf) -> io::Result<Self> {
        let text = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.map_err(about(&file))?,
        };
        let mut hidden = Self { file, seen: HashSet::new(), blobs: BTreeSet::new(), paths: BTreeSet::new() };
        // A file of another version is searched anew, and a line that a kill has torn counts for nothing.
        let lines = text.strip_prefix(HEADER).unwrap_or_default().split_inclusive('\n');
        for (word, name) in lines.filter_map(|line| line.strip_suffix('\n')?.split_once(' ')) {
            match word {
                "hidden" if super::id::is_id(name) => drop(hidden.blobs.insert(name.to_owned())),
                "path" => hidden.paths.extend(STANDARD.decode(name).map(|path| OsStr::from_bytes(&path).into())),
                "seen" => drop(hidden.seen.insert(name.to_owned())),
                _ => {}
            }
        }
        Ok(hidden)
    }

    pub fn has_seen(&self, name: &str) -> bool {
        self.seen.contains(name)
    }

    /// Examines `objects`, which are those of the packs and loose files with these `names`.
    pub fn search(&mut self, search: &Search<'_>, names: Vec<String>, objects: Vec<Id>) -> io::Result<()> {
        let mut findings = Findings::default();
        let mut examined = Vec::new();
        if self.seen.is_empty() {
            // If a ref is broken, its commits are still found below, as all others are.
            examined = search.git.patient().lines(&["rev-list", "--all"], "").unwrap_or_default();
            findings.examine(search, &examined, true)?;
        }
        let rest = objects.into_iter().filter(|id| !findings.explained.contains(id) && !self.seen.contains(id));
        let rest = Vec::from_iter(search.git.patient().objects(rest)?.into_iter().flatten());
        let commits =
            Vec::from_iter(rest.iter().filter(|object| object.kind == "commit").map(|object| object.id.clone()));
        findings.examine(search, &commits, false)?;

        let blobs = rest.iter().filter(|object| object.kind == "blob").map(|object| &object.id);
        let nameless = HashSet::from_iter(blobs.filter(|id| !findings.explained.contains(*id)));
        findings.examine_uncommitted(search, &nameless)?;
        findings.published.insert(search.format.blob(b""));
        let found = Vec::from_iter(findings.at_hidden_paths.difference(&findings.published).cloned());
        let paths = findings.verdicts.into_iter().filter(|(_, is_hidden)| *is_hidden).map(|(path, _)| path);
        self.note(found, paths.collect(), examined.into_iter().chain(commits).chain(names))
    }

    /// What is hidden is written first, so that a kill cannot leave its commit marked as seen without it.
    pub fn note(
        &mut self,
        hidden: Vec<Id>,
        paths: Vec<PathBuf>,
        seen: impl IntoIterator<Item = String>,
    ) -> io::Result<()> {
        let mut file = open_private(&self.file)?;
        file.lock()?;
        let mut text = if file.metadata()?.len() == 0 { HEADER } else { "\n" }.to_owned();
        for id in hidden {
            text += &format!("hidden {id}\n");
            self.blobs.insert(id);
        }
        for path in paths {
            text += &format!("path {}\n", STANDARD.encode(path.as_os_str().as_bytes()));
            self.paths.insert(path);
        }
        for name in seen {
            text.extend(["seen ", &name, "\n"]);
            self.seen.insert(name);
        }
        file.write_all(text.as_bytes()).map_err(about(&self.file))
    }
}

impl Findings {
    fn add(&mut self, search: &Search<'_>, path: PathBuf, id: Id, publishes: bool) {
        if *self.verdicts.entry(path).or_insert_with_key(|path| (search.hides)(path)) {
            self.at_hidden_paths.insert(id);
        } else if publishes {
            self.published.insert(id);
        }
    }

    /// A commit that no ref names may be a command's, and so `publishes` nothing.
    fn examine(&mut self, search: &Search<'_>, mut commits: &[Id], publishes: bool) -> io::Result<()> {
        self.explained.extend(commits.iter().cloned());
        for _ in 0..MAX_UNREADABLE {
            let mut listed = 0;
            let result = search.git.list_changes(commits, |item| match item {
                Listed::Commit => listed += 1,
                Listed::Version(version) => {
                    let Some(id) = version.id else { return };
                    self.explained.insert(id.clone());
                    if ![TREE_MODE, SUBMODULE_MODE].contains(&version.mode) {
                        self.add(search, version.path, id, publishes);
                    }
                }
            });
            match result {
                // Git stops at the first commit that it cannot read.
                Err(error) if error.kind() == io::ErrorKind::Other => {
                    commits = commits.get(listed + 1..).unwrap_or_default()
                }
                result => return result,
            }
        }
        Err(io::Error::other(format!(
            "over {MAX_UNREADABLE} commits lack their trees, so hidden files cannot be found"
        )))
    }

    /// A blob that was only staged has a name in the index, or none but is known by its content.
    fn examine_uncommitted(&mut self, search: &Search<'_>, nameless: &HashSet<&Id>) -> io::Result<()> {
        if nameless.is_empty() && self.at_hidden_paths.is_empty() {
            return Ok(());
        }
        // What cannot be read now cannot have been staged from there either.
        let is_small = |file: &&PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_HASHED_BYTES);
        let contents = search.present.iter().filter(is_small).filter_map(|file| std::fs::read(file).ok());
        let ids = contents.flat_map(|content| search.format.forms(&content));
        self.at_hidden_paths.extend(ids.filter(|id| nameless.contains(id)));

        let listed = search.git.output(&["ls-files", "--stage", "-z"], "")?;
        for entry in listed.split(|byte| *byte == 0) {
            let Some(tab) = memchr::memchr(b'\t', entry) else { continue };
            let id = String::from_utf8_lossy(&entry[..tab]).split(' ').nth(1).unwrap_or_default().to_owned();
            if nameless.contains(&id) || self.at_hidden_paths.contains(&id) {
                self.add(search, OsStr::from_bytes(&entry[tab + 1..]).into(), id, true);
            }
        }
        Ok(())
    }
}
