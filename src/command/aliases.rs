//! Finds what the workspace's symlinks lead to and what its notes import, for the gate's aliases.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::activity::Activity;
use super::covers::{Access, Content};
use super::watched::{Rules, WatchedTree};
use crate::changes::Changes;
use crate::common::state::read_text;
use crate::gate::Alias;
use crate::secrets::Source;
use crate::workspace::{Kind, Workspace, places};

/// Agents read these by themselves, with each file that an `@path` in them names.
const NOTES: [&str; 5] = ["AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md"];
const MAX_NOTES_BYTES: usize = 1 << 20;
/// As deep as those agents follow imports.
pub const MAX_IMPORT_DEPTH: usize = 5;

/// Paths are relative to the workspace.
pub struct AliasSources {
    tree: WatchedTree,
    /// Each symlink, with what it leads to.
    links: BTreeMap<PathBuf, Vec<PathBuf>>,
    notes: Vec<PathBuf>,
}

struct SourceRules<'a> {
    workspace: &'a Workspace,
    changes: &'a Changes,
    links: &'a BTreeMap<PathBuf, Vec<PathBuf>>,
}

fn is_notes(path: &Path) -> bool {
    let is_rule =
        path.ancestors().any(|above| above.ends_with(".claude/rules")) && path.extension().is_some_and(|it| it == "md");
    is_rule || NOTES.iter().any(|name| path.ends_with(name))
}

impl Rules for SourceRules<'_> {
    fn enters(&self, folder: &Path) -> bool {
        let path = self.workspace.root().join(folder);
        !folder.ends_with(".git")
            && !self.workspace.protected().contains(&path)
            && !self.changes.is_output_folder(folder)
    }

    fn by_name(&self, _: &Path, _: Kind) -> Access {
        Access::FREE
    }

    fn by_content(&self, _: &Path, _: Source<'_>) -> Content {
        Content::Plain
    }

    fn may_matter(&self, path: &Path) -> bool {
        is_notes(path) || self.links.contains_key(path) || self.workspace.root().join(path).is_symlink()
    }
}

impl AliasSources {
    pub fn new(root: &Path, activity: Arc<Activity>) -> Self {
        Self { tree: WatchedTree::new(root.to_owned(), activity), links: BTreeMap::new(), notes: Vec::new() }
    }

    /// The aliases as they are now, by the path that each leads to.
    pub fn find(&mut self, workspace: &Workspace, changes: &Changes) -> BTreeMap<PathBuf, Vec<Alias>> {
        self.refresh(workspace, changes);
        let mut all = BTreeMap::<PathBuf, Vec<Alias>>::new();
        for (link, targets) in &self.links {
            for target in targets {
                all.entry(target.clone()).or_default().push(Alias::Link(link.clone()));
            }
        }
        for notes in &self.notes {
            for target in imports(workspace.root(), notes) {
                all.entry(target).or_default().push(Alias::Import(notes.clone()));
            }
        }
        all
    }

    fn refresh(&mut self, workspace: &Workspace, changes: &Changes) {
        if !self.tree.refresh(&SourceRules { workspace, changes, links: &self.links }) {
            return;
        }
        let root = workspace.root();
        self.links.clear();
        self.notes.clear();
        self.tree.folders.for_each(Path::new(""), &mut |folder, found| {
            for (name, file) in &found.entries {
                if is_notes(name.as_ref()) {
                    self.notes.push(folder.join(name));
                }
                if file.is_link {
                    let link = folder.join(name);
                    // A link to a folder above it would make every file there its own.
                    let targets = in_workspace(root, &link).filter(|target| !link.starts_with(target)).collect();
                    self.links.insert(link, targets);
                }
            }
        });
    }
}

/// Each place in the workspace that `path` leads through.
fn in_workspace(root: &Path, path: &Path) -> impl Iterator<Item = PathBuf> {
    places(&root.join(path)).into_iter().filter_map(move |place| Some(place.strip_prefix(root).ok()?.to_owned()))
}

/// What follows each `@` that starts a word.
pub fn imported_names(text: &str) -> impl Iterator<Item = &str> {
    let named = text.split_whitespace().filter_map(|word| word.trim_start_matches(['(', '*']).strip_prefix('@'));
    named.map(|name| name.trim_end_matches(['.', ',', ';', ':', ')', '*'])).filter(|name| !name.is_empty())
}

/// The files that the notes at `path` import, directly or not.
fn imports(root: &Path, path: &Path) -> BTreeSet<PathBuf> {
    let mut all = BTreeSet::new();
    let mut unread = vec![path.to_owned()];
    for _ in 0..MAX_IMPORT_DEPTH {
        // Opening a pipe would wait for ever.
        for file in std::mem::take(&mut unread).into_iter().filter(|file| root.join(file).is_file()) {
            let text = read_text(&root.join(&file), MAX_NOTES_BYTES).unwrap_or_default();
            let folder = file.parent().unwrap_or(&file);
            let targets = imported_names(&text).flat_map(|name| Vec::from_iter(in_workspace(root, &folder.join(name))));
            unread.extend(targets.filter(|target| all.insert(target.clone())));
        }
    }
    all
}
