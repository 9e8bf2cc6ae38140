//! A glob of paths in the manner of `.gitignore`, as a pattern on a `file_path`.
//!
//! The gate judges a path from the workspace if it lies there, so the pattern can be made only once that is known.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::common::text::as_pattern;
use crate::sandbox::system::SYSTEM;
use crate::workspace::places;

const ANY_FOLDERS: &str = "**";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PathPattern {
    /// The folder from which the glob starts, unless that is the workspace.
    pub base: Option<PathBuf>,
    /// It also covers all that lies in a folder which it matches.
    pub glob: String,
}

#[derive(Clone, Copy)]
pub(super) struct Anchors<'a> {
    /// Where a glob without a base starts.
    pub start: &'a Path,
    pub workspace: &'a Path,
}

impl PathPattern {
    /// Whether it lies in one of the system's folders, which no command can do without.
    pub fn is_in_system(&self) -> bool {
        let path = self.base.as_ref().map(|base| base.join(self.glob.trim_start_matches('/')));
        path.is_some_and(|path| SYSTEM.iter().any(|folder| path.starts_with(folder)))
    }

    pub(super) fn as_pattern(&self, anchors: Anchors<'_>) -> String {
        let names = Vec::from_iter(self.glob.split('/').filter(|name| !["", "."].contains(name)));
        let mut patterns = self.patterns(&names, anchors);
        // What counts at any depth may be a link at the top.
        if let [ANY_FOLDERS, rest @ ..] = &names[..]
            && let Some(first) = rest.first()
            && self.base.as_deref().unwrap_or(anchors.start).join(first).is_symlink()
        {
            patterns.extend(self.patterns(rest, anchors));
        }
        Vec::from_iter(patterns).join("|")
    }

    fn patterns(&self, names: &[&str], anchors: Anchors<'_>) -> BTreeSet<String> {
        let workspace = anchors.workspace;
        let plain = names.iter().take_while(|name| !name.contains(['*', '?', '[', '{', '\\'])).count();
        let start = self.base.as_deref().unwrap_or(anchors.start).join(names[..plain].join("/"));
        let mut rest = &names[plain..];
        while let [before @ .., ANY_FOLDERS] = rest {
            rest = before;
        }
        let mut patterns = BTreeSet::new();
        // The gate judges where a link leads.
        for start in places(&start) {
            let fixed = start.iter().skip(1).map(|name| as_pattern(&name.to_string_lossy()));
            let all = Vec::from_iter(fixed.chain(rest.iter().map(|name| of_name(name))));
            let root = Vec::from_iter(workspace.iter().skip(1).map(|name| name.to_string_lossy().into_owned()));
            // People write `../**` for all that lies outside, and do not mean the way back in.
            if names.first() != Some(&"..") || start.starts_with(workspace) {
                patterns.extend(remainders(&all, &root).into_iter().map(|names| joined("", names)));
            }
            patterns.extend((!start.starts_with(workspace)).then(|| joined("/", &all)));
        }
        patterns
    }
}

/// Each end of `patterns` that can be left after the folders `above` have been matched.
fn remainders<'a>(patterns: &'a [String], above: &[String]) -> BTreeSet<&'a [String]> {
    let ([pattern, rest @ ..], [name, below @ ..]) = (patterns, above) else { return [patterns].into() };
    if pattern == ANY_FOLDERS {
        return remainders(rest, above).into_iter().chain(remainders(patterns, below)).collect();
    }
    let matches = fancy_regex::Regex::new(&format!("^{pattern}$")).is_ok_and(|it| it.is_match(name).unwrap_or(true));
    if matches { remainders(rest, below) } else { BTreeSet::new() }
}

/// `start` is `/` for an absolute path, and empty for a relative one.
fn joined(start: &str, names: &[String]) -> String {
    let with_slash = |name: &String| if name == ANY_FOLDERS { "([^/]+/)*".to_owned() } else { format!("{name}/") };
    let names = String::from_iter(names.iter().map(with_slash));
    match names.strip_suffix('/') {
        Some(names) => format!("^{start}{names}(/|$)"),
        None => format!("^{start}[^/]"),
    }
}

/// The pattern for one name of a glob.
fn of_name(glob: &str) -> String {
    if glob == ANY_FOLDERS {
        return glob.to_owned();
    }
    let mut pattern = String::new();
    let mut rest = glob.chars();
    while let Some(next) = rest.next() {
        match next {
            '*' => pattern += "[^/]*",
            '?' => pattern += "[^/]",
            '\\' => pattern += &as_pattern(&String::from_iter(rest.next())),
            '[' if let Some((set, after)) = rest.as_str().split_once(']').filter(|(set, _)| !set.is_empty()) => {
                pattern += &of_set(set);
                rest = after.chars();
            }
            '{' if let Some((choices, after)) = rest.as_str().split_once('}') => {
                let any = Vec::from_iter(choices.split(',').map(|it| of_name(it).replace(ANY_FOLDERS, "[^/]*")));
                pattern += &format!(r"({}|\{{{}\}})", any.join("|"), as_pattern(choices));
                rest = after.chars();
            }
            literal => pattern += &as_pattern(&literal.to_string()),
        }
    }
    pattern
}

/// The pattern for what stands in brackets. They may also be meant as they stand, as in `app/[id]` or `[my-page]`.
fn of_set(set: &str) -> String {
    let literal = format!(r"\[{}\]", as_pattern(set));
    let class = match set.strip_prefix(['!', '^']) {
        Some(members) => format!("[^/{}]", as_pattern(members)),
        None => format!("[{}]", as_pattern(set)),
    };
    if fancy_regex::Regex::new(&class).is_ok() { format!("({class}|{literal})") } else { literal }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_its_paths_as_the_gate_spells_them() {
        let cases = [
            (None, "private/**", "private private/a/b", "privates a/private /private"),
            (None, "**/*.pem", "a.pem x/.pem x/a.pem/b", "a.pems /x/a.pem"),
            (None, "a/*/c?[0-9]", "a/b/cd1", "a/c a/b/b/cd1 a/b/cdx"),
            (None, "app/[id]/x", "app/[id]/x app/i/x", "app/x"),
            (None, "[z-a].txt", "[z-a].txt", "z.txt"),
            (None, "**/*.{foo,b?r}", "a.foo x/a.bar", "a.baz"),
            (None, "../**", "/nowhere/me/other", "a a/b"),
            (None, "../other/**", "/nowhere/me/other/a", "other/a"),
            (Some("/nowhere/me"), "work/secret", "secret/a", "work/secret other"),
            (Some("/nowhere"), "*/**/key", "key a/key /nowhere/you/key", "/elsewhere/key keys"),
            (Some("/nowhere"), "**", "a /nowhere/a", "/elsewhere"),
            (Some("/nowhere/me"), ".ssh/**", "/nowhere/me/.ssh/id", ".ssh/id"),
        ];
        for (base, glob, covered, others) in cases {
            let workspace = Path::new("/nowhere/me/work");
            let path = PathPattern { base: base.map(Into::into), glob: glob.into() };
            let pattern = path.as_pattern(Anchors { start: workspace, workspace });
            let regex = fancy_regex::Regex::new(&pattern).unwrap();
            let all = covered.split(' ').chain(others.split(' '));
            assert_eq!(
                Vec::from_iter(all.filter(|path| regex.is_match(*path).unwrap())).join(" "),
                covered,
                "{pattern}"
            );
        }
    }
}
