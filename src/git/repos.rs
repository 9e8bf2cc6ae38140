//! The files through which a repository can make git run a program, and which changes to them are harmless.
//!
//! These control files are the hooks, the config, the pointers to other git folders, and the plan of a paused rebase.
//! Each one that a command has written is vetted here.
//!
//! Invariant: a change is harmless only if an allow-list says so. Whatever cannot be read or parsed is not.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::sandbox::system;
use crate::workspace::credentials::without_logins;

/// A longer hook is known by this much of it.
const MAX_BYTES: u64 = 1 << 20;
const MAX_MODULE_DEPTH: usize = 64;
/// Hooks aside. The last three hold what a paused rebase or cherry-pick does when it goes on.
const CONTROL_FILES: &str =
    "config config.worktree commondir rebase-merge/git-rebase-todo rebase-merge/strategy sequencer/opts";

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    File(Vec<u8>),
    Link(PathBuf),
    /// A special file, or something that cannot be read.
    Other,
}

impl Content {
    pub fn of(path: &Path) -> Option<Self> {
        let kind = path.symlink_metadata().ok()?.file_type();
        let read = || {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| Self::File(bytes))
        };
        Some(if kind.is_file() { read() } else { path.read_link().map(Self::Link) }.unwrap_or(Self::Other))
    }
}

/// The control files of some repositories, by absolute path.
#[derive(Debug, Default)]
pub struct ControlFiles {
    pub files: BTreeMap<PathBuf, Content>,
    /// The git folders that were looked through.
    pub folders: BTreeSet<PathBuf>,
}

impl ControlFiles {
    /// Each of `entries` is a git folder, or a `.git` file or link.
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let mut controls = Self::default();
        entries.into_iter().for_each(|entry| controls.add_repository(entry, 0));
        controls
    }

    fn add(&mut self, path: PathBuf) {
        self.files.extend(Content::of(&path).map(|content| (path, content)));
    }

    /// The entries of a real folder. Anything else in its place is itself a control file.
    fn list(&mut self, path: PathBuf) -> Vec<PathBuf> {
        match path.read_dir() {
            Ok(entries) if !path.is_symlink() => entries.flatten().map(|entry| entry.path()).collect(),
            _ => {
                self.add(path);
                Vec::new()
            }
        }
    }

    fn add_repository(&mut self, git: &Path, depth: usize) {
        if git.is_symlink() || !git.is_dir() || depth > MAX_MODULE_DEPTH {
            return self.add(git.to_owned());
        }
        self.folders.insert(git.to_owned());
        for name in CONTROL_FILES.split(' ') {
            self.add(git.join(name));
        }
        self.list(git.join("rebase-merge"));
        self.list(git.join("sequencer"));
        let hooks = self.list(git.join("hooks")).into_iter();
        hooks.filter(|hook| hook.extension().is_none_or(|end| end != "sample")).for_each(|hook| self.add(hook));
        let mut nested = [self.list(git.join("worktrees")), self.list(git.join("modules"))].concat();
        // A submodule's name may have slashes, so its repository can lie some folders down.
        while let Some(folder) = nested.pop() {
            if folder.join("HEAD").symlink_metadata().is_ok() {
                self.add_repository(&folder, depth + 1);
            } else if folder.is_dir() {
                nested.extend(self.list(folder));
            }
        }
    }

    /// The addresses of remotes and submodules that the control file at `path`, which held `old`, has gained.
    pub fn added_urls(&self, path: &Path, old: Option<&Content>, root: &Path) -> Vec<String> {
        let urls = |content: Option<&Content>| match content {
            Some(Content::File(bytes)) if path.file_stem().is_some_and(|name| name == "config") => {
                let all = settings(bytes, root).into_iter().flatten();
                all.filter(|(key, _)| key.ends_with(".url")).map(|(_, url)| url).collect()
            }
            _ => BTreeSet::new(),
        };
        urls(self.files.get(path)).difference(&urls(old)).cloned().collect()
    }

    /// Whether the control file at `path`, which held `old`, runs nothing that it did not.
    pub fn is_harmless(&self, path: &Path, old: Option<&Content>, root: &Path) -> bool {
        let (Some(Content::File(bytes)), Some(folder)) = (self.files.get(path), path.parent()) else { return false };
        let Some(text) = str::from_utf8(bytes).ok().filter(|text| (text.len() as u64) < MAX_BYTES) else {
            return false;
        };
        // Through a second name it could be changed later, while its repository is read-only and so not checked.
        if !path.metadata().is_ok_and(|file| file.nlink() == 1) {
            return false;
        }
        let leads_to_known =
            |target: &str| folder.join(target).canonicalize().is_ok_and(|real| self.folders.contains(&real));
        match path.file_name().and_then(|name| name.to_str()) {
            _ if folder.ends_with("hooks") && !self.folders.contains(folder) => false,
            Some(".git") => {
                text.strip_prefix("gitdir: ").is_some_and(|target| leads_to_known(target.trim_end_matches('\n')))
            }
            Some("commondir") => {
                text == "../..\n"
                    && folder.parent().is_some_and(|p| p.ends_with("worktrees"))
                    && leads_to_known("../..")
            }
            Some("git-rebase-todo") => {
                !text.lines().any(|line| line.trim_start().starts_with('x') || line.trim_start().starts_with("exec"))
            }
            Some("strategy") => is_own_strategy(text.trim_end()),
            Some("opts") => settings(bytes, root)
                .is_some_and(|all| all.iter().all(|(key, value)| key != "options.strategy" || is_own_strategy(value))),
            Some("config" | "config.worktree") => {
                let before = if let Some(Content::File(old)) = old { settings(old, root) } else { None };
                let mut before = before.unwrap_or_default();
                // In the middle of a line, the person's logins may be out of the file.
                if let Some(Content::File(old)) = old {
                    before.extend(without_logins(old).and_then(|struck| settings(&struck, root)).unwrap_or_default());
                }
                let inside = |value: &str| folder.join(value).canonicalize().is_ok_and(|real| real.starts_with(root));
                let fits = |(key, value): &(String, String)| {
                    is_harmless_setting(key, value)
                        || (key == "core.worktree" && inside(value))
                        || (key == "remote.origin.url" && Path::new(value) == root)
                };
                settings(bytes, root)
                    .is_some_and(|now| now.iter().all(|setting| before.contains(setting) || fits(setting)))
            }
            _ => false,
        }
    }
}

/// The keys and values of a config file, as git itself reads them.
fn settings(config: &[u8], root: &Path) -> Option<Vec<(String, String)>> {
    let mut copy = tempfile::NamedTempFile::new().ok()?;
    std::io::Write::write_all(&mut copy, config).ok()?;
    let mut git = Command::new(system::find_program("git", root)?);
    git.args(["config", "--no-includes", "-z", "--list", "--file"]).arg(copy.path()).env_clear().current_dir("/");
    let listed = git.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    let pair = |entry: &str| {
        entry.split_once('\n').map_or((entry.to_owned(), String::new()), |(k, v)| (k.to_owned(), v.to_owned()))
    };
    Some(String::from_utf8(listed.stdout).ok()?.split_terminator('\0').map(pair).collect())
}

/// Any other merge strategy is the name of a program.
pub fn is_own_strategy(name: &str) -> bool {
    ["ort", "recursive", "resolve", "octopus", "ours", "subtree"].contains(&name)
}

/// Where a `.git` file or link at `path` with this content leads at present, if anywhere.
pub fn destination(path: &Path, content: &Content) -> Option<PathBuf> {
    let target = match content {
        Content::File(bytes) => Path::new(str::from_utf8(bytes).ok()?.strip_prefix("gitdir: ")?.trim_end()),
        Content::Link(target) => target,
        Content::Other => return None,
    };
    path.parent()?.join(target).canonicalize().ok()
}

/// An allow-list, since git has many settings that name a program and keeps gaining more.
pub fn is_harmless_setting(key: &str, value: &str) -> bool {
    let (section, name) = (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
    let among = |names: &str| names.split(' ').any(|known| known.eq_ignore_ascii_case(name));
    // A local path would make git run the hooks of a repository there.
    let is_address = !value.contains("::")
        && (["https://", "http://", "git://", "ssh://git@"].iter().any(|start| value.starts_with(start))
            || value.split_once(':').is_some_and(|(host, _)| host.starts_with("git@") && !host.contains('/')));
    match section {
        "core" => among(
            "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf eol",
        ),
        "user" => among("name email"),
        "branch" if among("remote pushremote") => value == "." || !value.contains(['/', ':', '.']),
        "branch" => among("merge rebase description"),
        "remote" | "submodule" if among("url") => is_address,
        "remote" => among("fetch tagopt promisor partialclonefilter"),
        "submodule" => among("active"),
        "extensions" => among("objectformat refstorage"),
        "pull" | "init" => among("rebase ff defaultbranch"),
        _ => false,
    }
}

/// For a linked worktree, the repository's folder outside it. It must point back, or a planted `.git` file could
/// name any repository.
pub fn common_folder(root: &Path) -> Option<PathBuf> {
    let pointer = |path: PathBuf| {
        let Content::File(bytes) = Content::of(&path)? else { return None };
        path.parent()?.join(str::from_utf8(&bytes).ok()?.trim_start_matches("gitdir: ").trim_end()).canonicalize().ok()
    };
    let own = pointer(root.join(".git")).filter(|own| !own.starts_with(root))?;
    let common =
        pointer(own.join("commondir")).filter(|common| own.starts_with(common) && !root.starts_with(common))?;
    (pointer(own.join("gitdir"))? == root.join(".git")).then_some(common)
}
