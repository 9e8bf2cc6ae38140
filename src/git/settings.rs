//! A repository's settings: how they differ, which of them need no question, and how a change reaches the real file.
//!
//! Invariant: a setting is harmless only if the allow-list here says so. Git has many that name a program, and gains more.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::find::{leads_to, spelt_out};
use super::id::Format;
use super::refs::is_valid_name;
use super::run::Git;
use crate::workspace::credentials::without_logins;

const MAX_BYTES: usize = 1 << 20;

/// The values of each key, in the file's order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings(pub BTreeMap<String, Vec<String>>);

#[derive(Debug, Clone)]
pub struct Change {
    pub key: String,
    pub old: Vec<String>,
    pub new: Vec<String>,
}

impl Settings {
    /// Git itself reads them, as data that it does not obey.
    pub fn parse(git: &Git, text: &[u8]) -> io::Result<Self> {
        let mut settings = Self::default();
        if text.len() > MAX_BYTES {
            return Err(io::Error::other("a file of settings is larger than 1 MiB"));
        } else if text.is_empty() {
            return Ok(settings);
        }
        let listed =
            git.in_folder(Path::new("/")).output(&["config", "--no-includes", "-z", "--list", "--file", "-"], text)?;
        for entry in String::from_utf8_lossy(&listed).split_terminator('\0') {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            settings.0.entry(key.to_owned()).or_default().push(value.to_owned());
        }
        Ok(settings)
    }

    /// The value that holds.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.last().map(String::as_str)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| ["true", "yes", "on", "1"].contains(&&*value.to_lowercase()))
    }

    pub fn format(&self) -> Format {
        if self.get("extensions.objectformat") == Some("sha256") { Format::Sha256 } else { Format::Sha1 }
    }

    pub fn remotes(&self) -> BTreeSet<String> {
        self.0.keys().filter_map(|key| Some(key.strip_prefix("remote.")?.strip_suffix(".url")?.to_owned())).collect()
    }

    pub fn changes_to(&self, later: &Self) -> Vec<Change> {
        let values = |settings: &Self, key: &String| settings.0.get(key).cloned().unwrap_or_default();
        let keys = BTreeSet::from_iter(self.0.keys().chain(later.0.keys()));
        let all =
            keys.into_iter().map(|key| Change { key: key.clone(), old: values(self, key), new: values(later, key) });
        all.filter(|change| change.old != change.new).collect()
    }
}

/// Where the settings belong.
pub struct Owner<'a> {
    pub git_folder: &'a Path,
    pub workspace: &'a Path,
    pub remotes: BTreeSet<String>,
    /// A command has made the repository, so the settings are nobody else's.
    pub is_new: bool,
}

/// The values that a harmless key may have. One that git cannot read would make it refuse the whole repository.
enum Values {
    Any,
    /// A boolean, or one of these.
    Switch(&'static [&'static str]),
    Among(&'static [&'static str]),
    KnownRemote,
    Branch,
    Address,
    Refspec,
    OwnCheckout,
}

impl Owner<'_> {
    /// The allow-list: which values are harmless for this key, if any are.
    fn values(&self, key: &str) -> Option<Values> {
        let section = key.split('.').next()?;
        let is_module = self.git_folder.iter().any(|name| name == "modules");
        Some(match (section, key.rsplit('.').next()?) {
            ("user", "name" | "email")
            | ("branch", "description" | "vscode-merge-base")
            | ("init", "defaultbranch") => Values::Any,
            ("branch", "remote" | "pushremote") => Values::KnownRemote,
            ("branch", "merge") => Values::Branch,
            ("branch" | "pull", "rebase") => Values::Switch(&["merges"]),
            ("pull" | "merge", "ff") => Values::Switch(&["only"]),
            ("push", "default") => Values::Among(&["simple", "current", "upstream", "nothing"]),
            ("core", "autocrlf") => Values::Switch(&["input"]),
            ("core", "eol") => Values::Among(&["lf", "crlf", "native"]),
            ("core", "filemode" | "quotepath" | "sparsecheckout" | "sparsecheckoutcone")
            | ("index", "sparse")
            | ("extensions", "worktreeconfig")
            | ("push", "autosetupremote")
            | ("lfs", "locksverify")
            | ("advice", _) => Values::Switch(&[]),
            ("lfs", "repositoryformatversion" | "access") | ("submodule", "active") => Values::Any,
            ("submodule", "url") => Values::Address,
            ("core", "worktree") if is_module || self.is_new => Values::OwnCheckout,
            _ if !self.is_new => return None,
            ("core", "repositoryformatversion") => Values::Among(&["0", "1"]),
            ("core", "bare" | "logallrefupdates" | "ignorecase" | "precomposeunicode" | "symlinks")
            | ("remote", "promisor" | "mirror")
            | ("commit" | "tag", "gpgsign") => Values::Switch(&[]),
            ("remote", "url") => Values::Address,
            ("remote", "fetch") => Values::Refspec,
            ("remote", "tagopt") => Values::Among(&["--tags", "--no-tags"]),
            ("remote", "partialclonefilter") | ("extensions", "objectformat" | "refstorage") | ("gc", "auto") => {
                Values::Any
            }
            _ => return None,
        })
    }

    /// Whether the change may reach the real file with no question.
    pub fn is_harmless(&self, change: &Change) -> bool {
        let Change { key, old, new } = change;
        // Git raises the version when it first uses an extension. Lowering it would make git refuse the repository.
        if key == "core.repositoryformatversion" && new == &["1"] {
            return true;
        } else if key.starts_with("branch.") && new.is_empty() {
            // Editors keep their own notes there, which go with the branch.
            return true;
        }
        let Some(values) = self.values(key) else { return false };
        new.iter().filter(|value| !old.contains(value)).all(|value| self.fits(&values, value, old))
    }

    /// Whether a new `value` is among the harmless `values`, for a key that had the `old` ones.
    fn fits(&self, values: &Values, value: &str, old: &[String]) -> bool {
        match values {
            Values::Any => !value.contains(|c: char| c.is_control() && c != '\n'),
            Values::Switch(more) => {
                ["true", "false", "yes", "no", "on", "off", "0", "1"].iter().chain(*more).any(|word| *word == value)
            }
            Values::Among(words) => words.contains(&value),
            Values::KnownRemote => value == "." || self.remotes.contains(value),
            Values::Branch => value.starts_with("refs/heads/") && is_valid_name(value),
            // Another address in the place of the person's would redirect their next fetch.
            Values::Address => is_plain_address(value) && (self.is_new || old.is_empty()),
            Values::Refspec => value.trim_start_matches('+').starts_with("refs/"),
            // In any other folder, the person's git would check out files that were judged under other names.
            Values::OwnCheckout => spelt_out(self.git_folder, Path::new(value)).is_some_and(|top| {
                top.starts_with(self.workspace)
                    && (top.join(".git") == self.git_folder || leads_to(&top, self.git_folder))
            }),
        }
    }
}

/// Any other form of address names a program that is to reach it.
fn is_plain_address(address: &str) -> bool {
    let scheme = address.split_once("://").map(|(scheme, _)| scheme);
    scheme.is_none_or(|scheme| ["https", "http", "git", "ssh", "file"].contains(&scheme))
        && !address.contains("::")
        && !address.starts_with('-')
        && !address.contains(char::is_control)
}

impl Change {
    /// The addresses of remotes and submodules that it adds.
    pub fn added_urls(&self) -> impl Iterator<Item = &String> {
        let is_url = self.key.ends_with(".url") || self.key.ends_with(".pushurl");
        self.new.iter().filter(move |value| is_url && !self.old.contains(value))
    }

    /// The name between `section` and the last part of the key.
    pub fn subject(&self, section: &str) -> Option<&str> {
        Some(self.key.strip_prefix(section)?.strip_prefix('.')?.rsplit_once('.')?.0)
    }
}

/// The `real` file with the `changes`, which were made to a copy that lacked its logins.
///
/// A login stays with its address, also in a remote that was renamed. It never passes to another address.
pub fn rewritten(git: &Git, real: &[u8], changes: &[Change]) -> io::Result<Vec<u8>> {
    let whole = Settings::parse(git, real)?;
    let struck = without_logins(real).map_or_else(|| Ok(whole.clone()), |text| Settings::parse(git, &text))?;
    let original = |key: &str, value: &String| {
        let at = struck.0.get(key)?.iter().position(|known| known == value)?;
        whole.0.get(key)?.get(at)
    };
    let draft = tempfile::NamedTempFile::new()?;
    std::fs::write(draft.path(), real)?;
    let file = draft.path().to_string_lossy();
    let git = git.in_folder(Path::new("/"));
    for change in changes {
        let key = change.key.as_str();
        if whole.0.contains_key(key) {
            git.output(&["config", "--file", &file, "--unset-all", "--", key], "")?;
        }
        let renamed = changes.iter().filter(|other| other.key.ends_with("url") && key.ends_with("url"));
        for value in &change.new {
            let mut keys = [key].into_iter().chain(renamed.clone().map(|other| other.key.as_str()));
            let value = keys.find_map(|key| original(key, value)).unwrap_or(value);
            git.output(&["config", "--file", &file, "--add", "--", key, value], "")?;
        }
    }
    std::fs::read(draft.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_keys_with_readable_values_are_harmless() {
        let is_harmless = |is_new, setting: &str| {
            let (key, value) = setting.split_once('=').unwrap();
            let remotes = ["origin".to_owned()].into();
            let owner = Owner { git_folder: Path::new("/w/.git"), workspace: Path::new("/w"), remotes, is_new };
            owner.is_harmless(&Change { key: key.into(), old: Vec::new(), new: vec![value.into()] })
        };
        let always =
            ["user.name=A B", "branch.a.b.remote=origin", "branch.a.merge=refs/heads/a", "submodule.s.url=a@b:c"];
        let if_new = ["remote.o.url=https://a.example/r", "core.bare=true", "core.worktree=.."];
        let never = [
            "core.fsmonitor=true",
            "hook.x.command=x",
            "core.filemode=maybe",
            "branch.a.remote=other",
            "branch.a.merge=refs/pull/1/head",
            "remote.o.url=ext::sh",
            "submodule.s.url=own://x",
            "submodule.s.update=!x",
            "core.worktree=../..",
            "core.worktree=hooks",
            "core.worktree=../sub",
            "core.worktree=link/../..",
        ];
        for (settings, expected) in [(&always[..], [true, true]), (&if_new, [false, true]), (&never, [false, false])] {
            for setting in settings {
                assert_eq!([false, true].map(|is_new| is_harmless(is_new, setting)), expected, "{setting}");
            }
        }
    }
}
