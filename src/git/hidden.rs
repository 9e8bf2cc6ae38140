//! Finds the blobs of a repository that commands must not read: versions of files that the policy hides by name, blobs
//! that hold one of Progent's keys, and blobs with a credential that were only staged or stashed, or are of a file
//! that is hidden for its content now.
//!
//! It goes by the objects that are stored and not by refs, so a commit that nothing names any more counts too. Each
//! commit is examined once: what was examined and found is kept in a file, for one set of rules and keys.
//!
//! Invariant: a blob that has been found hidden stays so for those rules, whatever a command commits later.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::id::{Format, Id, is_id};
use super::query::{Listed, SUBMODULE_MODE, TREE_MODE};
use super::run::{Git, as_lines};
use crate::common::secret_values::SecretValues;
use crate::common::state::{about, open_private};
use crate::secrets::MAX_EXAMINED_BYTES;

const HEADER: &str = "version 1\n";
/// For `rev-list`: the refs whose commits count as published.
const PUBLISHING: [&str; 2] = ["--exclude=refs/stash", "--all"];
/// A few commits may have lost their trees to `git gc`. With more, the history cannot be vouched for.
const MAX_UNREADABLE: usize = 200;

/// What has been searched and found in one repository, for one set of rules and keys.
pub struct Hidden {
    /// Each line is `hidden ID`, `unpublished ID`, `published ID`, `path` and a path in Base64, `past` and the digest
    /// of a path, or `seen` and the name of a pack or an object.
    file: PathBuf,
    seen: HashSet<String>,
    pasts: HashSet<String>,
    blobs: BTreeSet<Id>,
    /// These hold a credential, and are hidden until the person commits them.
    unpublished: BTreeSet<Id>,
    pub paths: BTreeSet<PathBuf>,
}

/// What a search needs to know.
pub struct Search<'a> {
    /// It has the index of the main checkout.
    pub git: &'a Git,
    pub format: Format,
    /// Takes a path from the top of the working tree.
    pub hides: &'a dyn Fn(&Path) -> bool,
    /// The same for a file of this content. The path is empty if the blob has none.
    pub hides_credential: &'a dyn Fn(&Path, &[u8]) -> bool,
    pub values: &'a SecretValues,
    /// The hidden files that are on disk, each with whether its name hides it.
    pub present: &'a [(&'a PathBuf, bool)],
}

/// What one search has learnt so far.
#[derive(Default)]
struct Findings {
    /// Whether the policy hides each path by its name.
    verdicts: HashMap<PathBuf, bool>,
    /// Every commit, tree and blob that the commits have accounted for.
    explained: HashSet<Id>,
    at_hidden_paths: HashSet<Id>,
    /// The person has committed these under an ordinary name, as when `.env` began as a copy of its template.
    published: HashSet<Id>,
    /// The blobs whose content is to be examined, in the order in which git reads them fastest.
    to_read: Vec<Id>,
    /// Those of them that no published commit has been seen to hold, with their paths.
    uncommitted: HashMap<Id, PathBuf>,
    /// The blobs of the published commits that were examined.
    committed: HashSet<Id>,
}

/// What commits are known to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// They were on a ref at the first search, and so are the person's.
    Original,
    /// They have come to be on a ref, and may be a command's.
    Published,
    Unpublished,
}

impl Hidden {
    pub fn load(file: PathBuf) -> io::Result<Self> {
        let text = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.map_err(about(&file))?,
        };
        let mut hidden = Self {
            file,
            seen: HashSet::new(),
            pasts: HashSet::new(),
            blobs: BTreeSet::new(),
            unpublished: BTreeSet::new(),
            paths: BTreeSet::new(),
        };
        // A file of another version is searched anew, and a line that a kill has torn counts for nothing.
        let lines = text.strip_prefix(HEADER).unwrap_or_default().split_inclusive('\n');
        for (word, name) in lines.filter_map(|line| line.strip_suffix('\n')?.split_once(' ')) {
            hidden.take_in(word, name);
        }
        Ok(hidden)
    }

    /// Takes in one line of the file.
    fn take_in(&mut self, word: &str, name: &str) {
        match word {
            "hidden" if is_id(name) => {
                self.blobs.insert(name.to_owned());
            }
            "unpublished" if is_id(name) => {
                self.unpublished.insert(name.to_owned());
            }
            "published" => {
                self.unpublished.remove(name);
            }
            "path" => self.paths.extend(STANDARD.decode(name).map(|path| OsStr::from_bytes(&path).into())),
            "past" => {
                self.pasts.insert(name.to_owned());
            }
            "seen" => {
                self.seen.insert(name.to_owned());
            }
            _ => {}
        }
    }

    pub fn blobs(&self) -> BTreeSet<Id> {
        self.blobs.union(&self.unpublished).cloned().collect()
    }

    pub fn has_seen(&self, name: &str) -> bool {
        self.seen.contains(name)
    }

    /// Examines `objects`, which are those of the packs and loose files with these `names`.
    pub fn search(&mut self, search: &Search<'_>, names: Vec<String>, objects: Vec<Id>) -> io::Result<()> {
        let is_first = self.seen.is_empty();
        let mut findings = Findings::default();
        let examined = if is_first { published_commits(search.git) } else { Vec::new() };
        findings.examine(search, &examined, Standing::Original)?;

        let rest = objects.into_iter().filter(|id| !findings.explained.contains(id) && !self.seen.contains(id));
        let rest = Vec::from_iter(search.git.patient().objects(rest)?.into_iter().flatten());
        let commits =
            Vec::from_iter(rest.iter().filter(|object| object.kind == "commit").map(|object| object.id.clone()));
        let (published, unpublished) = by_standing(search.git, &commits);
        findings.examine(search, &published, Standing::Published)?;
        findings.examine(search, &unpublished, Standing::Unpublished)?;

        let blobs = rest.iter().filter(|object| object.kind == "blob").map(|object| &object.id);
        let nameless = HashSet::from_iter(blobs.filter(|id| !findings.explained.contains(*id)));
        findings.examine_uncommitted(search, &nameless)?;
        // A later pack may be a repacking of all that has been searched, so of its blobs only those with a name are read.
        let loose = HashSet::<&String>::from_iter(&names);
        for id in nameless.into_iter().filter(|id| is_first || loose.contains(id)) {
            findings.read_uncommitted(id, PathBuf::new());
        }
        let (with_keys, mut with_credentials) = findings.examine_contents(search)?;
        if !is_first && !with_credentials.is_empty() {
            // The person may have staged or stashed a version that an older commit has published.
            let mut history = Findings::default();
            history.examine(search, &published_commits(search.git), Standing::Original)?;
            with_credentials.retain(|id| !history.committed.contains(id));
        }

        // The empty blob is never hidden, or one empty `.env` would hide every empty file.
        findings.published.insert(search.format.blob(b""));
        let by_name = findings.at_hidden_paths.difference(&findings.published).cloned();
        let paths = findings.verdicts.iter().filter(|(_, is_hidden)| **is_hidden).map(|(path, _)| path);
        let now_published = self.unpublished.iter().filter(|id| findings.committed.contains(*id));
        // What is hidden is written first, so that a kill cannot leave its commit marked as seen without it.
        let mut lines = Vec::from_iter(by_name.chain(with_keys).map(|id| ("hidden", id)));
        lines.extend(with_credentials.into_iter().map(|id| ("unpublished", id)));
        lines.extend(now_published.map(|id| ("published", id.clone())));
        lines.extend(paths.map(|path| ("path", STANDARD.encode(path.as_os_str().as_bytes()))));
        let seen = examined.into_iter().chain(commits).chain(names);
        self.write(lines.into_iter().chain(seen.map(|name| ("seen", name))))
    }

    /// Hides the versions with a credential that the file at `path` had before the person took it out of the repository.
    /// `name` is remembered, so that this is done once.
    pub fn search_past_of(&mut self, search: &Search<'_>, path: &Path, name: String) -> io::Result<()> {
        let git = search.git.patient();
        let arguments = ["rev-list", "--all", "--full-history", "--", &path.to_string_lossy()];
        let commits = git.lines(&arguments, "").unwrap_or_else(|_| published_commits(&git));
        let mut versions = Vec::from_iter(git.at_path(&commits, path)?.into_iter().flatten());
        versions.sort();
        versions.dedup();
        let mut found = Vec::new();
        git.read_blobs(&versions, MAX_EXAMINED_BYTES, |id, content| {
            if (search.hides_credential)(path, content) {
                found.push(("unpublished", id.to_owned()));
            }
        })?;
        self.write(found.into_iter().chain([("past", name)]))
    }

    pub fn has_searched_past(&self, name: &str) -> bool {
        self.pasts.contains(name)
    }

    pub fn note_seen(&mut self, names: impl IntoIterator<Item = String>) -> io::Result<()> {
        self.write(names.into_iter().map(|name| ("seen", name)))
    }

    /// Appends lines to the file, and takes them in.
    fn write(&mut self, lines: impl IntoIterator<Item = (&'static str, String)>) -> io::Result<()> {
        let mut file = open_private(&self.file)?;
        file.lock()?;
        let mut text = if file.metadata()?.len() == 0 { HEADER } else { "\n" }.to_owned();
        for (word, name) in lines {
            text.extend([word, " ", &name, "\n"]);
            self.take_in(word, &name);
        }
        file.write_all(text.as_bytes()).map_err(about(&self.file))
    }
}

/// If a ref is broken there are none, and its commits are found as those are that no ref names.
fn published_commits(git: &Git) -> Vec<Id> {
    git.patient().lines(&[&["rev-list"], &PUBLISHING[..]].concat(), "").unwrap_or_default()
}

/// The `commits` that are published, and the others.
fn by_standing(git: &Git, commits: &[Id]) -> (Vec<Id>, Vec<Id>) {
    if commits.is_empty() {
        return Default::default();
    }
    let arguments = [&["rev-list", "--ignore-missing", "--stdin", "--not"], &PUBLISHING[..]].concat();
    // A commit that nothing names may have lost its parents, which stops the walk.
    let unpublished =
        git.patient().lines(&arguments, as_lines(commits)).map(HashSet::<Id>::from_iter).unwrap_or_else(|_| {
            let published = HashSet::<Id>::from_iter(published_commits(git));
            commits.iter().filter(|id| !published.contains(*id)).cloned().collect()
        });
    commits.iter().cloned().partition(|id| !unpublished.contains(id))
}

impl Findings {
    fn add(&mut self, search: &Search<'_>, path: PathBuf, id: Id, publishes: bool) {
        if *self.verdicts.entry(path).or_insert_with_key(|path| (search.hides)(path)) {
            self.at_hidden_paths.insert(id);
        } else if publishes {
            self.published.insert(id);
        }
    }

    fn read_uncommitted(&mut self, id: &Id, path: PathBuf) {
        if !self.committed.contains(id) && !self.uncommitted.contains_key(id) {
            self.to_read.push(id.clone());
            self.uncommitted.insert(id.clone(), path);
        }
    }

    /// The blobs that hold a key, and the uncommitted ones that hold a credential.
    fn examine_contents(&mut self, search: &Search<'_>) -> io::Result<(Vec<Id>, Vec<Id>)> {
        if search.values.keys().is_empty() {
            self.to_read.retain(|id| self.uncommitted.contains_key(id));
        }
        let mut with_keys = Vec::new();
        let mut with_credentials = Vec::new();
        search.git.read_blobs(&self.to_read, MAX_EXAMINED_BYTES, |id, content| {
            if search.values.is_key_in(content) {
                with_keys.push(id.to_owned());
            } else if self.uncommitted.get(id).is_some_and(|path| (search.hides_credential)(path, content)) {
                with_credentials.push(id.to_owned());
            }
        })?;
        Ok((with_keys, with_credentials))
    }

    /// Published commits must be examined before the others.
    fn examine(&mut self, search: &Search<'_>, mut commits: &[Id], standing: Standing) -> io::Result<()> {
        self.explained.extend(commits.iter().cloned());
        for _ in 0..MAX_UNREADABLE {
            let mut listed = 0;
            let result = search.git.list_changes(commits, |item| match item {
                Listed::Commit => listed += 1,
                Listed::Version(version) => {
                    let Some(id) = version.id else { return };
                    self.explained.insert(id.clone());
                    if [TREE_MODE, SUBMODULE_MODE].contains(&version.mode) {
                        return;
                    } else if standing == Standing::Unpublished {
                        self.read_uncommitted(&id, version.path.clone());
                    } else if self.committed.insert(id.clone()) {
                        self.to_read.push(id.clone());
                    }
                    self.add(search, version.path, id, standing == Standing::Original);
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
        let is_small = |file: &Path| file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_EXAMINED_BYTES);
        for (file, is_hidden_by_name) in search.present.iter().filter(|(file, _)| is_small(file)) {
            let Ok(content) = std::fs::read(file) else { continue };
            for id in search.format.forms(&content).into_iter().filter(|id| nameless.contains(id)) {
                self.read_uncommitted(&id, PathBuf::clone(file));
                if *is_hidden_by_name {
                    self.at_hidden_paths.insert(id);
                }
            }
        }

        let listed = search.git.output(&["ls-files", "--stage", "-z"], "")?;
        for entry in listed.split(|byte| *byte == 0) {
            let Some(tab) = memchr::memchr(b'\t', entry) else { continue };
            let id = String::from_utf8_lossy(&entry[..tab]).split(' ').nth(1).unwrap_or_default().to_owned();
            let path = Path::new(OsStr::from_bytes(&entry[tab + 1..]));
            if nameless.contains(&id) {
                self.read_uncommitted(&id, path.to_owned());
            }
            if nameless.contains(&id) || self.at_hidden_paths.contains(&id) {
                self.add(search, path.to_owned(), id, true);
            }
        }
        Ok(())
    }
}
