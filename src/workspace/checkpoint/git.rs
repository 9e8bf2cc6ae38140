//! What git knows of the workspace: which files it tracks, whose contents it already has, and what is committed.
//!
//! Git runs outside the sandbox here, so only commands that start no filter, hook or helper are used. If it is missing
//! or fails, it knows nothing: files are then copied, and none counts as committed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::open::Changes;
use super::snapshot::{above, decode, encode_path, plain};
use super::store::Store;
use crate::workspace::stamp::{Stamp, from_parts};

/// Stands before a blob's id in the place of a digest, for a content that has not been copied out of git yet.
pub const IN_GIT: &str = "git:";
/// A pipe in the place of one of git's files would otherwise hold it up for ever.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_TEXT_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub struct Git<'a> {
    pub program: Option<&'a Path>,
    pub root: &'a Path,
}

/// What the index says of one file.
pub struct Indexed {
    pub blob: String,
    /// The file as git last saw it. Git keeps only the low 32 bits of the inode and the size.
    stamp: (i64, i64, u32, u32),
}

impl Indexed {
    pub fn describes(&self, file: &Stamp) -> bool {
        self.stamp == (file.changed, file.modified, file.inode as u32, file.size as u32)
    }
}

impl Git<'_> {
    /// By encoded path.
    pub fn index(&self) -> BTreeMap<String, Indexed> {
        let listed = self.output("ls-files --stage --debug -z", "");
        let (mut rest, mut index) = (&listed[..], Vec::new());
        // An entry is `MODE BLOB STAGE\tPATH\0`, followed by five lines of `name: value` pairs.
        while let Some(end) = memchr::memchr(0, rest) {
            let after = memchr::memchr_iter(b'\n', &rest[end..]).nth(4).map_or(rest.len(), |at| end + at + 1);
            index.extend(entry(&rest[..end], &rest[end..after]));
            rest = &rest[after..];
        }
        index.into_iter().collect()
    }

    /// Of these unchanged files, keeps those whose blob holds their very bytes: no filter or line ending came between.
    pub fn keep_exact(&self, files: &mut HashMap<String, (String, u64)>) {
        let having = |attributes: &str| -> Option<HashSet<String>> {
            let pathspec = format!(":(exclude,attr:{attributes})");
            let listed = self.run(&["ls-files", "-z", "--", ".", &pathspec], "", read_all).ok()?;
            Some(listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(encoded).collect())
        };
        let Some(converted) = having("!filter !ident !working-tree-encoding !text !eol !crlf") else {
            return files.clear();
        };
        if !converted.is_empty() {
            let Some(filtered) = having("!filter !ident !working-tree-encoding") else { return files.clear() };
            files.retain(|path, _| !filtered.contains(path));
        }
        // Converting line endings changes the size.
        let converts_all = !matches!(self.output("config core.autocrlf", "").trim_ascii(), b"" | b"false");
        let may_differ = |path: &String| converts_all || converted.contains(path);
        let blobs: String =
            files.iter().filter(|(path, _)| may_differ(path)).map(|(_, (blob, _))| format!("{blob}\n")).collect();
        if !blobs.is_empty() {
            let sizes = String::from_utf8_lossy(&self.output("cat-file --batch-check --buffer", &blobs)).into_owned();
            let sizes: HashSet<&str> = sizes.lines().collect();
            files.retain(|path, (blob, size)| !may_differ(path) || sizes.contains(&*format!("{blob} blob {size}")));
        }
    }

    /// Calls `take` with each of the blobs that git has.
    pub fn read_blobs(&self, blobs: &[&str], mut take: impl FnMut(&str, &mut dyn Read)) -> io::Result<()> {
        self.run(&["cat-file", "--batch", "--buffer"], &(blobs.join("\n") + "\n"), |output| {
            let (mut output, mut head) = (BufReader::new(output), String::new());
            while output.read_line(&mut head)? > 0 {
                if let [blob, "blob", size] = head.split_whitespace().collect::<Vec<_>>()[..] {
                    let mut content = (&mut output).take(size.parse().map_err(io::Error::other)?);
                    take(blob, &mut content);
                    io::copy(&mut content, &mut io::sink())?;
                }
                head.clear();
            }
            Ok(())
        })
    }

    pub fn tracked(&self, paths: &[&PathBuf]) -> Vec<PathBuf> {
        let inside = paths.iter().filter(|path| path.is_relative()).flat_map(|path| path.to_str());
        let arguments = Vec::from_iter(["--literal-pathspecs", "ls-files", "-z", "--"].into_iter().chain(inside));
        let listed = self.run(&arguments, "", read_all).unwrap_or_default();
        listed.split(|byte| *byte == 0).map(|path| OsStr::from_bytes(path).into()).collect()
    }

    /// Calls `take` once with each path that a commit of any ref or reflog holds, as seen from the workspace. If this
    /// fails, it may have given some of them.
    pub fn paths_in_history(&self, mut take: impl FnMut(&Path)) -> io::Result<()> {
        let prefix = self.run(&["rev-parse", "--show-prefix"], "", read_all)?;
        let prefix = Path::new(OsStr::from_bytes(prefix.strip_suffix(b"\n").unwrap_or(&prefix)));
        let commits = self.run(&["rev-list", "--all", "--reflog"], "", read_all)?;
        // Unlike `git log`, this heeds no setting that starts a program. `-c` finds a file that a merge itself added.
        let changes = "diff-tree --stdin -r -c --root --no-commit-id --no-renames --name-only -z -- :/";
        self.run(&Vec::from_iter(changes.split(' ')), &String::from_utf8_lossy(&commits), |output| {
            let mut seen = HashSet::new();
            for path in BufReader::new(output).split(0) {
                let path = PathBuf::from(OsStr::from_bytes(&path?));
                if !path.as_os_str().is_empty() && seen.insert(path.clone()) {
                    let shared = prefix.iter().zip(&path).take_while(|(ours, its)| ours == its).count();
                    let up = prefix.iter().skip(shared).map(|_| OsStr::new(".."));
                    take(&up.chain(path.iter().skip(shared)).collect::<PathBuf>());
                }
            }
            Ok(())
        })
    }

    /// The nearest repository that holds `path` and lies inside the workspace.
    pub fn nested_repository<'p>(&self, path: &'p str) -> Option<&'p str> {
        above(path).find(|folder| self.root.join(decode(folder)).join(".git").exists())
    }

    /// Those of the stored contents that are in a recent commit or the stash. A command may have moved `HEAD` several
    /// times, as a rebase does.
    pub fn committed<'d>(&self, mut digests: Vec<&'d str>, store: &Store) -> HashSet<&'d str> {
        let earlier = self.output("rev-list --walk-reflogs --max-count=20 HEAD --", "");
        let commits = format!("HEAD\nrefs/stash\nrefs/stash^3\n{}", String::from_utf8_lossy(&earlier));
        let objects = self.output("rev-list --objects --no-object-names --no-walk --ignore-missing --stdin", &commits);
        let objects: HashSet<&[u8]> = objects.split(|byte| *byte == b'\n').filter(|id| !id.is_empty()).collect();
        let (mut committed, Ok(drafts)) = (HashSet::new(), tempfile::tempdir()) else { return HashSet::new() };
        // No filter may run here, so the two usual forms that a content has in git are worked out by hand.
        let draft = |digest: &str, content: &[u8]| {
            let path = drafts.path().join(digest);
            std::fs::write(&path, content).ok().map(|()| path)
        };
        let size = |digest: &str| store.object(digest).metadata().map_or(0, |copy| copy.len());
        let with_unix_line_ends = |digest: &str| {
            let content = (size(digest) < MAX_TEXT_BYTES).then(|| std::fs::read(store.object(digest)).ok())??;
            let lines = content.split_inclusive(|byte| *byte == b'\n');
            let unix = Vec::from_iter(
                lines.flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"])),
            )
            .concat();
            draft(digest, Some(&unix).filter(|unix| **unix != content)?)
        };
        let lfs_pointer = |digest: &str| {
            let pointer =
                format!("version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {}\n", size(digest));
            draft(digest, pointer.as_bytes())
        };
        type Form<'a> = &'a dyn Fn(&str) -> Option<PathBuf>;
        let forms: [Form<'_>; 3] = [&|digest| Some(store.object(digest)), &with_unix_line_ends, &lfs_pointer];
        for form in forms.into_iter().filter(|_| !objects.is_empty()) {
            let files = Vec::from_iter(digests.iter().filter_map(|digest| Some((*digest, form(digest)?))));
            if !files.is_empty() {
                let paths: String = files.iter().map(|(_, path)| format!("{}\n", path.display())).collect();
                let blobs = self.output("hash-object --no-filters --stdin-paths", &paths);
                let found =
                    files.iter().zip(blobs.split(|byte| *byte == b'\n')).filter(|(_, blob)| objects.contains(blob));
                committed.extend(found.map(|((digest, _), _)| *digest));
                digests.retain(|digest| !committed.contains(digest));
            }
        }
        committed
    }

    /// The paths where the index, and those where the last commit, has what the changes of an `undo` took back.
    pub fn still_holds(&self, undo: &Changes, store: &Store) -> [Vec<String>; 2] {
        let undone = Vec::from_iter(
            undo.by_path.iter().filter_map(|(path, change)| Some((path, change.before.as_ref()?.digest()?))),
        );
        let copies: String = undone.iter().map(|(_, digest)| format!("{}\n", store.object(digest).display())).collect();
        let blobs =
            String::from_utf8_lossy(&self.output("hash-object --no-filters --stdin-paths", &copies)).into_owned();
        let blobs: HashMap<&String, &str> = undone.iter().map(|(path, _)| *path).zip(blobs.lines()).collect();
        ["diff-index --cached HEAD", "diff-tree -r --root --no-commit-id HEAD"].map(|compare| {
            let listed = self.output(&format!("{compare} --raw -z --relative --no-renames --ignore-submodules --"), "");
            // An entry is `:MODE MODE BLOB BLOB STATUS\0PATH\0`.
            let fields = Vec::from_iter(listed.split(|byte| *byte == 0));
            let held = fields.chunks_exact(2).filter_map(|entry| {
                let (about, path) = (String::from_utf8_lossy(entry[0]), encoded(entry[1]));
                let was_removed = about.ends_with('D') && undo.by_path.get(&path)?.before.is_none();
                (was_removed || about.split(' ').nth(3) == Some(blobs.get(&path)?)).then(|| plain(&path).into_owned())
            });
            held.collect()
        })
    }

    fn output(&self, arguments: &str, input: &str) -> Vec<u8> {
        self.run(&arguments.split(' ').collect::<Vec<_>>(), input, read_all).unwrap_or_default()
    }

    fn run<T>(
        &self,
        arguments: &[&str],
        input: &str,
        read: impl FnOnce(ChildStdout) -> io::Result<T>,
    ) -> io::Result<T> {
        let in_repository = self.root.ancestors().any(|folder| folder.join(".git").exists());
        let mut git = Command::new(self.program.filter(|_| in_repository).ok_or(io::ErrorKind::NotFound)?);
        git.args(["-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--no-replace-objects"]).args(arguments);
        git.env_clear()
            .envs(["HOME", "XDG_CONFIG_HOME"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        git.env("GIT_NO_LAZY_FETCH", "1").current_dir(self.root).stderr(Stdio::null());
        let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (finished, finish) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, move || stdin.write_all(input.as_bytes()))?;
            let watchdog = std::thread::Builder::new().spawn_scoped(scope, move || {
                if finish.recv_timeout(TIME_LIMIT) == Err(mpsc::RecvTimeoutError::Timeout) {
                    drop(child.kill());
                }
                child.wait()
            })?;
            let result = read(stdout);
            drop(finished);
            let succeeded = watchdog.join().is_ok_and(|status| status.is_ok_and(|status| status.success()));
            if succeeded { result } else { Err(io::Error::other("git failed")) }
        })
    }
}

fn read_all(mut output: ChildStdout) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes).map(|_| bytes)
}

fn encoded(path: &[u8]) -> String {
    encode_path(Path::new(OsStr::from_bytes(path)))
}

fn entry(head: &[u8], debug: &[u8]) -> Option<(String, Indexed)> {
    let (about, path) = head.split_at(memchr::memchr(b'\t', head)?);
    let blob = str::from_utf8(about).ok()?.split(' ').nth(1)?.to_owned();
    // They are: ctime and mtime, each in seconds and nanoseconds, then dev, ino, uid, gid and size.
    let mut numbers =
        str::from_utf8(debug).ok()?.split([' ', ':', '\t', '\n']).filter_map(|word| word.parse::<i64>().ok());
    let [changed, modified] = [(); 2].map(|()| Some(from_parts(numbers.next()?, numbers.next()?)));
    let stamp = (changed?, modified?, numbers.nth(1)? as u32, numbers.nth(2)? as u32);
    Some((encoded(&path[1..]), Indexed { blob, stamp }))
}
