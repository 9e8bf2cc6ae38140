//! The `glob` of a search, in each of the ways that models write one.

use std::path::Path;

use globset::{Glob, GlobBuilder, GlobSet};

use crate::common::call::ToolError;
use crate::common::text::clip;

/// A list such as `*.ts,*.tsx,!*.test.ts`.
pub struct Globs {
    /// Absent if the list only leaves files out.
    wanted: Option<GlobSet>,
    unwanted: GlobSet,
}

impl Globs {
    /// `root` is the workspace, with which a glob may start.
    pub fn new(list: &str, root: &str) -> Result<Self, ToolError> {
        let mut wanted = Vec::new();
        let mut unwanted = Vec::new();
        for item in items(list) {
            match item.strip_prefix('!') {
                // Leaving out a folder leaves out all that is in it.
                Some(item) => {
                    let item = item.trim_end_matches('/');
                    unwanted.extend(readings(&rooted(item, root))?);
                    unwanted.extend(readings(&format!("{}/**", rooted(item, root)))?);
                }
                None => wanted.extend(readings(&rooted(item, root))?),
            }
        }
        if !wanted.is_empty() && items(list).len() > 1 {
            // The comma may be part of one name.
            wanted.extend(readings(&rooted(list, root)).unwrap_or_default());
        }
        // `compile_matcher` panics on a glob that is too large, where a set gives an error.
        let compile = |globs: Vec<Glob>| GlobSet::new(globs).map_err(invalid);
        let has_wanted = !wanted.is_empty() || unwanted.is_empty();
        Ok(Self { wanted: has_wanted.then(|| compile(wanted)).transpose()?, unwanted: compile(unwanted)? })
    }

    /// A glob may be meant from the workspace, or from the folder `start` that is searched.
    pub fn matches(&self, path: &str, start: &str) -> bool {
        let is_in = |set: &GlobSet| {
            set.is_match(path) || Path::new(path).strip_prefix(start).is_ok_and(|below| set.is_match(below))
        };
        self.wanted.as_ref().is_none_or(is_in) && !is_in(&self.unwanted)
    }
}

/// Parts the list at each comma that stands outside braces and brackets.
fn items(list: &str) -> Vec<&str> {
    // In `*.py *.js` the space parts two globs, and in `My Notes/*.md` it does not.
    let has_only_globs = list.split(' ').all(|word| word.contains('*'));
    let mut depth = 0_usize;
    let is_separator = move |c: char| {
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && (c == ',' || c == ' ' && has_only_globs)
    };
    list.split(is_separator).map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// As in `.gitignore`, a glob without a `/` matches a name at any depth.
fn rooted(glob: &str, root: &str) -> String {
    match glob.strip_prefix(root).and_then(|rest| rest.strip_prefix('/')).or_else(|| glob.strip_prefix("./")) {
        Some(rest) => rest.to_owned(),
        None if glob.contains('/') => glob.to_owned(),
        None => format!("**/{glob}"),
    }
}

/// Brackets may be a class of characters, or part of a name, as in `app/[id]/page.tsx`.
fn readings(glob: &str) -> Result<Vec<Glob>, ToolError> {
    let build = |glob: &str| GlobBuilder::new(glob).literal_separator(true).build();
    let has_pair = glob.split_once('[').is_some_and(|(_, rest)| rest.contains(']'));
    let literal = has_pair.then(|| build(&glob.replace('[', r"\[").replace(']', r"\]")).ok()).flatten();
    match (build(glob), literal) {
        (Err(error), None) => Err(invalid(error)),
        (as_class, literal) => Ok(as_class.into_iter().chain(literal).collect()),
    }
}

fn invalid(error: globset::Error) -> ToolError {
    ToolError::Invalid(format!("invalid glob: {}", clip(&error.kind().to_string(), 300)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_a_glob_finds_its_files() {
        let table = [
            ("!*.test.ts", "a.ts src/b.js", "a.test.ts src/b.test.ts"),
            ("*.ts,*.jsx", "a.ts src/b.jsx", "a.js"),
            ("*.{ts,tsx}, !*.d.ts, !dist/", "a.tsx src/a.ts", "a.d.ts dist/a.ts web/dist/a/b.ts"),
            ("app/[id]/*.tsx", "app/[id]/page.tsx", "app/[id]/a/page.tsx app/x/page.tsx"),
            ("app/[[...slug]]/*", "app/[[...slug]]/page.tsx", "app/page.tsx"),
            ("*.py *.js", "a.py a.js", "a.ts"),
            ("v[0-9].md", "v1.md", "vx.md"),
            ("a,b.csv", "a,b.csv", "c.csv"),
            ("/root/src/*.rs", "src/a.rs", "web/src/a.rs"),
        ];
        for (list, found, left_out) in table {
            let globs = Globs::new(list, "/root").unwrap();
            found.split(' ').for_each(|path| assert!(globs.matches(path, "."), "{list}: {path}"));
            left_out.split(' ').for_each(|path| assert!(!globs.matches(path, "."), "{list}: {path}"));
        }
    }
}
