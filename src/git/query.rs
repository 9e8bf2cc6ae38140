//! The questions that Progent asks of a repository's objects.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::id::{Id, is_id, is_null};
use super::run::{Git, as_lines};
use crate::workspace::programs::input_of;

pub const TREE_MODE: u32 = 0o040_000;
pub const SUBMODULE_MODE: u32 = 0o160_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    pub id: Id,
    /// `commit`, `tree`, `blob` or `tag`.
    pub kind: String,
}

pub struct Commit {
    pub id: Id,
    pub parents: Vec<Id>,
}

/// A commit or a tag as it is stored, whatever `shallow` says.
pub struct Stored {
    pub parents: Vec<Id>,
    pub message: String,
}

/// What a commit or an index has at a path that it changes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// From the top of the working tree.
    pub path: PathBuf,
    /// Nothing if the path is removed.
    pub id: Option<Id>,
    pub mode: u32,
}

/// One item of what commits change.
pub enum Listed {
    /// The versions that follow are this commit's.
    Commit,
    Version(Version),
}

impl Git {
    /// The object that each name leads to, if it exists. A name is an id, or `COMMIT:PATH`.
    pub fn objects<T: AsRef<str>>(&self, names: impl IntoIterator<Item = T>) -> io::Result<Vec<Option<Object>>> {
        // A line break would make two questions of one, so such a name is not found.
        let input = as_lines(names.into_iter().map(|name| name.as_ref().replace(['\n', '\r'], "/../")));
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let listed = self.lines(&["cat-file", "--batch-check=%(objectname) %(objecttype)", "--buffer"], input)?;
        Ok(listed.iter().map(|line| object_in(line)).collect())
    }

    /// The ids that the commits have at `path`, in their order.
    pub fn at_path<'a>(&self, commits: impl IntoIterator<Item = &'a Id>, path: &Path) -> io::Result<Vec<Option<Id>>> {
        let found = self.objects(commits.into_iter().map(|commit| format!("{commit}:{}", path.display())))?;
        Ok(found.into_iter().map(|object| Some(object?.id)).collect())
    }

    /// The commits that the `tips` reach and the `others` do not, each before its parents.
    pub fn commits<'a>(
        &self,
        tips: impl IntoIterator<Item = &'a Id>,
        others: impl IntoIterator<Item = &'a Id>,
    ) -> io::Result<Vec<Commit>> {
        let tips = as_lines(tips);
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        let others = as_lines(BTreeSet::from_iter(others).into_iter().map(|id| format!("^{id}")));
        // A ref of the person's may name an object that is gone.
        let arguments = ["rev-list", "--parents", "--topo-order", "--ignore-missing", "--stdin"];
        let commit = |line: &String| {
            let mut ids = line.split(' ').map(str::to_owned);
            Commit { id: ids.next().unwrap_or_default(), parents: ids.collect() }
        };
        Ok(self.patient().lines(&arguments, tips + &others)?.iter().map(commit).collect())
    }

    /// Fails if one of them is missing. A tag is read as a commit with no parent.
    pub fn read_commits(&self, ids: &[Id]) -> io::Result<HashMap<Id, Stored>> {
        self.stream(&["cat-file", "--batch=%(objectsize)"], input_of(as_lines(ids).as_bytes())?, |output| {
            let mut output = BufReader::new(output);
            let mut commits = HashMap::new();
            for id in ids {
                let mut size = String::new();
                output.read_line(&mut size)?;
                let size: u64 = size.trim().parse().map_err(io::Error::other)?;
                let mut object = Vec::new();
                (&mut output).take(size + 1).read_to_end(&mut object)?;
                let text = String::from_utf8_lossy(&object);
                let (headers, message) = text.split_once("\n\n").unwrap_or((&text, ""));
                // Git takes for parents only the lines that follow the tree's.
                let parents = headers.lines().skip(1).map_while(|line| line.strip_prefix("parent "));
                let parents = parents.map(str::to_owned).collect();
                commits.insert(id.clone(), Stored { parents, message: message.trim_end().to_owned() });
            }
            Ok(commits)
        })
    }

    /// Gives `take` each of the blobs that exists and has at most `most` bytes.
    pub fn read_blobs(&self, ids: &[Id], most: u64, mut take: impl FnMut(&str, &[u8])) -> io::Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let git = self.patient();
        let listed =
            git.lines(&["cat-file", "--batch-check=%(objectname) %(objectsize)", "--buffer"], as_lines(ids))?;
        let sized = listed.iter().filter_map(|line| line.split_once(' '));
        let sized = sized.filter_map(|(id, size)| Some((id, size.parse::<u64>().ok()?)));
        let wanted = Vec::from_iter(sized.filter(|(_, size)| *size <= most));
        let input = input_of(as_lines(wanted.iter().map(|(id, _)| id)).as_bytes())?;
        git.stream(&["cat-file", "--batch=%(objectsize)", "--buffer"], input, |output| {
            let mut output = BufReader::with_capacity(1 << 16, output);
            let mut content = Vec::new();
            for (id, size) in &wanted {
                output.skip_until(b'\n')?;
                // A line break follows the content.
                content.resize(*size as usize + 1, 0);
                output.read_exact(&mut content)?;
                take(id, &content[..*size as usize]);
            }
            Ok(())
        })
    }

    /// The old and new paths in the patch of a mail, as `git am` would apply it.
    pub fn paths_in_mail(&self, mail: &[u8]) -> io::Result<BTreeSet<PathBuf>> {
        let draft = tempfile::tempdir()?;
        let git = self.in_folder(draft.path()).with("GIT_DIR", "/nonexistent");
        git.output(&["mailinfo", "message", "patch"], mail)?;
        let mut paths = BTreeSet::new();
        if draft.path().join("patch").metadata()?.len() == 0 {
            return Ok(paths);
        }
        for direction in ["--no-reverse", "--reverse"] {
            let listed = git.output(&["apply", "--numstat", "-z", direction, "patch"], "")?;
            // An entry is `ADDED\tREMOVED\tPATH`.
            let names = listed.split(|byte| *byte == 0).filter_map(|it| it.splitn(3, |byte| *byte == b'\t').nth(2));
            paths.extend(names.map(|name| PathBuf::from(OsStr::from_bytes(name))));
        }
        Ok(paths)
    }

    /// The files that the commits change, in their order. A merge changes those that differ from all its parents.
    pub fn versions<'a>(&self, commits: impl IntoIterator<Item = &'a Id>) -> io::Result<Vec<Version>> {
        let mut versions = Vec::new();
        self.list_changes(commits, |listed| match listed {
            Listed::Version(version) if version.mode != TREE_MODE => versions.push(version),
            _ => {}
        })?;
        Ok(versions)
    }

    /// The same as it comes, with the changed folders too. If this fails, it may have given a part.
    pub fn list_changes<'a>(
        &self,
        commits: impl IntoIterator<Item = &'a Id>,
        mut take: impl FnMut(Listed),
    ) -> io::Result<()> {
        let input = as_lines(commits);
        if input.is_empty() {
            return Ok(());
        }
        // Unlike `git log`, this heeds no setting that starts a program or leaves out a path.
        let line =
            "diff-tree --stdin --always -r -t -c --root --raw --no-renames --no-abbrev --ignore-submodules=none -z";
        // Git would read the whole index first, and needs nothing of it.
        let git = self.patient().with("GIT_INDEX_FILE", "/nonexistent");
        git.stream(&Vec::from_iter(line.split(' ')), input_of(input.as_bytes())?, |output| {
            let mut fields = BufReader::new(output).split(0);
            while let Some(field) = fields.next().transpose()? {
                if !field.starts_with(b":") {
                    take(Listed::Commit);
                    continue;
                }
                let path = fields.next().ok_or(io::ErrorKind::UnexpectedEof)??;
                take(Listed::Version(version_in(&field, &path).ok_or(io::ErrorKind::InvalidData)?));
            }
            Ok(())
        })
    }
}

/// Reads `:MODE MODE ID ID STATUS`, which has one more colon, mode and id for each further parent.
pub fn version_in(about: &[u8], path: &[u8]) -> Option<Version> {
    let about = str::from_utf8(about).ok()?;
    let words = Vec::from_iter(about.trim_start_matches(':').split(' '));
    let parents = about.len() - about.trim_start_matches(':').len();
    let id = Some(*words.get(2 * parents + 1)?).filter(|id| !is_null(id));
    // What is removed has only its old mode.
    let mode = u32::from_str_radix(words.get(if id.is_some() { parents } else { 0 })?, 8).ok()?;
    Some(Version { path: OsStr::from_bytes(path).into(), id: id.map(str::to_owned), mode })
}

/// The object that a line of `cat-file --batch-check` names, unless it says that there is none.
fn object_in(line: &str) -> Option<Object> {
    let (id, kind) = line.split_once(' ')?;
    let is_found = is_id(id) && ["commit", "tree", "blob", "tag"].contains(&kind);
    is_found.then(|| Object { id: id.to_owned(), kind: kind.to_owned() })
}
