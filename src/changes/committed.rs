//! Finds out which contents git holds in a commit or a stash.
//!
//! No filter may run outside the sandbox, so a content's id is worked out here, for each usual form that it has in git.
//! The cheap places are searched first, so that the usual answer costs the same in a repository of any size.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use ring::digest::{self, Algorithm};

use super::entry::{Entry, above, decode, encode_path, plain};
use super::ledger::Ledger;
use super::set::ChangeSet;
use crate::common::state::hex;
use crate::workspace::MAX_FILE_BYTES;
use crate::workspace::git::Git;
use crate::workspace::stamp::Time;

/// A content, and the path at which it is or was.
pub type Version<'a> = (&'a str, &'a Entry);

/// The paths of which one of the `versions` is committed. With `before`, only in a commit that is older than that.
pub fn committed<'a>(ledger: &Ledger, versions: Vec<Version<'a>>, before: Option<Time>) -> HashSet<&'a str> {
    let mut by_repository = BTreeMap::<&str, Vec<Version<'a>>>::new();
    for version in versions {
        let top = above(version.0).find(|folder| ledger.root().join(decode(folder)).join(".git").exists());
        by_repository.entry(top.unwrap_or_default()).or_default().push(version);
    }
    let mut found = HashSet::new();
    for (top, versions) in by_repository {
        let root = ledger.root().join(decode(top));
        found.extend(in_repository(ledger, Git { root: &root, ..ledger.git() }, top, versions, before));
    }
    found
}

fn in_repository<'a>(
    ledger: &Ledger,
    git: Git<'_>,
    top: &str,
    versions: Vec<Version<'a>>,
    before: Option<Time>,
) -> HashSet<&'a str> {
    // A name with a line break cannot be asked about, and is found by the later searches.
    let in_head = |(path, _): &Version<'_>| {
        format!("HEAD:./{}\n", plain(path[top.len()..].trim_start_matches('/')).replace('\n', ""))
    };
    let listed =
        existing(git, &String::from_iter(["HEAD\n".to_owned()].into_iter().chain(versions.iter().map(in_head))));
    let Some(algorithm) = listed.iter().next().map(|id| algorithm_of(id)) else { return HashSet::new() };
    let mut wanted: HashMap<String, Vec<&'a str>> = HashMap::new();
    let mut found = HashSet::new();
    for (path, entry) in versions {
        let ids = blob_ids(ledger, path, entry, algorithm);
        if before.is_none() && ids.iter().any(|id| listed.contains(id)) {
            found.insert(path);
        } else if entry.1.size > 0 {
            ids.into_iter().for_each(|id| wanted.entry(id).or_default().push(path));
        }
    }
    wanted.retain(|_, paths| !paths.iter().all(|path| found.contains(path)));
    if !wanted.is_empty() {
        let known = existing(git, &String::from_iter(wanted.keys().map(|id| format!("{id}\n"))));
        wanted.retain(|id, _| known.contains(id));
    }
    // An object may be known to git only because it was once staged, and git soon drops such a one.
    let until = before.map(|time| format!("--min-age={}", time / 1_000_000_000 - 1));
    for reach in ["--no-walk", "--do-walk"] {
        let mut arguments = vec!["rev-list", "--objects", "--no-object-names", "--missing=allow-any", reach];
        arguments.extend(["--all", "--ignore-missing", "refs/stash^3"].into_iter().chain(until.as_deref()));
        arguments.extend((reach == "--do-walk").then_some("--reflog"));
        if wanted.is_empty() {
            break;
        }
        // Git fails when its output is no longer read, and what was found until then stands.
        drop(git.run(&arguments, "", |output| {
            for id in BufReader::new(output).lines() {
                found.extend(wanted.remove(&id?).into_iter().flatten());
                if wanted.is_empty() {
                    break;
                }
            }
            Ok(())
        }));
    }
    found
}

/// The ids of those of the named objects that exist.
fn existing(git: Git<'_>, names: &str) -> HashSet<String> {
    let listed = git.output(&["cat-file", "--batch-check=%(objectname)", "--buffer"], names);
    String::from_utf8_lossy(&listed).lines().filter(|line| !line.contains(' ')).map(str::to_owned).collect()
}

fn algorithm_of(id: &str) -> &'static Algorithm {
    if id.len() == 64 { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY }
}

/// The ids that the content has as it is, as a pointer of Git LFS, and with Unix line ends.
fn blob_ids(ledger: &Ledger, path: &str, entry: &Entry, algorithm: &'static Algorithm) -> Vec<String> {
    let Some(digest) = entry.digest() else { return Vec::new() };
    let size = entry.1.size;
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {size}\n");
    let mut ids = vec![Blob::id_of(pointer.as_bytes(), algorithm)];
    if size > MAX_FILE_BYTES as u64 {
        let mut blob = Blob::new(size, algorithm);
        ids.extend(ledger.store.copy_to(digest, &mut blob).map(|()| blob.id()));
    } else if let Ok(content) = ledger.read(path, entry) {
        ids.push(Blob::id_of(&content, algorithm));
        if content.contains(&b'\r') {
            let lines = content.split_inclusive(|byte| *byte == b'\n');
            let parts = lines.flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"]));
            ids.push(Blob::id_of(&Vec::from_iter(parts).concat(), algorithm));
        }
    }
    ids
}

/// Works out the id that git gives a content.
struct Blob(digest::Context);

impl Blob {
    fn new(size: u64, algorithm: &'static Algorithm) -> Self {
        let mut context = digest::Context::new(algorithm);
        context.update(format!("blob {size}\0").as_bytes());
        Self(context)
    }

    fn id(self) -> String {
        hex(self.0.finish().as_ref())
    }

    fn id_of(content: &[u8], algorithm: &'static Algorithm) -> String {
        let mut blob = Self::new(content.len() as u64, algorithm);
        blob.0.update(content);
        blob.id()
    }
}

impl Write for Blob {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Where git still holds what an undo has taken back.
#[derive(Debug, Default)]
pub struct StillInGit {
    pub index: Vec<String>,
    pub last_commit: Vec<String>,
}

impl StillInGit {
    /// `undone` has the agent's changes.
    pub fn find(ledger: &Ledger, undone: &ChangeSet) -> Self {
        Self {
            index: holding(ledger, undone, &["diff-index", "--cached", "HEAD"]),
            last_commit: holding(ledger, undone, &["diff-tree", "-r", "--root", "--no-commit-id", "HEAD"]),
        }
    }
}

fn holding(ledger: &Ledger, undone: &ChangeSet, compare: &[&str]) -> Vec<String> {
    let options = ["--raw", "-z", "--relative", "--no-renames", "--ignore-submodules", "--"];
    let listed = ledger.git().output(&[compare, &options].concat(), "");
    // An entry is `:MODE MODE BLOB BLOB STATUS\0PATH\0`.
    let fields = Vec::from_iter(listed.split(|byte| *byte == 0));
    let held = fields.chunks_exact(2).filter_map(|entry| {
        let about = String::from_utf8_lossy(entry[0]);
        let path = encode_path(Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(entry[1])));
        let id = about.split(' ').nth(3)?;
        let is_held = match &undone.get(&path)?.after {
            Some(after) => blob_ids(ledger, &path, after, algorithm_of(id)).iter().any(|known| known == id),
            None => about.ends_with('D'),
        };
        is_held.then(|| plain(&path).into_owned())
    });
    held.collect()
}
