//! The ignore rules that free a new file of the task policy.
//!
//! Invariant: a folder of the person's keeps the rules that it had before the agent changed them.

use std::collections::HashMap;

use super::entry::{above, decode};
use super::ledger::Ledger;
use super::set::ChangeSet;
use crate::git::{Content, GitFolders, top_of};
use crate::workspace::gitignore::IgnoreRules;

pub struct Ignored<'a> {
    ledger: &'a Ledger,
    /// All that the conversation has changed.
    changes: &'a ChangeSet,
    /// By folder.
    rules: HashMap<String, IgnoreRules>,
}

impl<'a> Ignored<'a> {
    pub fn new(ledger: &'a Ledger, changes: &'a ChangeSet) -> Self {
        Self { ledger, changes, rules: HashMap::new() }
    }

    /// Whether the rules name the file, or a folder above it.
    pub fn has(&mut self, file: &str) -> bool {
        [file].into_iter().chain(above(file)).any(|path| {
            let absolute = self.ledger.root().join(decode(path));
            self.rules_in(above(path).next().unwrap_or_default()).ignores(&absolute, path != file)
        })
    }

    fn rules_in(&mut self, folder: &str) -> IgnoreRules {
        if let Some(known) = self.rules.get(folder) {
            return known.clone();
        }
        let (mut rules, file) = match folder {
            "" => (outer_rules(self.ledger), ".gitignore".to_owned()),
            _ => (self.rules_in(above(folder).next().unwrap_or_default()), format!("{folder}/.gitignore")),
        };
        let base = self.ledger.root().join(decode(folder));
        let is_new = self.changes.get(folder).is_some_and(|change| change.before.is_none());
        match self.changes.get(&file).filter(|_| !is_new) {
            Some(change) => {
                let old = change.before.as_ref().and_then(|entry| self.ledger.read(&file, entry).ok());
                rules.add_content(&old.unwrap_or_default(), &base);
            }
            None => rules.add_file(&base, ".gitignore", &base),
        }
        self.rules.insert(folder.to_owned(), rules.clone());
        rules
    }
}

/// A workspace may lie inside its repository, whose rules then hold in it too.
fn outer_rules(ledger: &Ledger) -> IgnoreRules {
    let root = ledger.root();
    let mut rules = IgnoreRules::default();
    let Some(top) = top_of(root) else { return rules };
    rules.add_content(exclude_rules(ledger), top);
    let between = Vec::from_iter(root.ancestors().skip(1).take_while(|above| above.starts_with(top)));
    for folder in between.into_iter().rev() {
        rules.add_file(folder, ".gitignore", folder);
    }
    rules
}

/// The rules in `info/exclude`, as they were when this was first called.
pub fn exclude_rules(ledger: &Ledger) -> &[u8] {
    let read = || {
        let folders = GitFolders::of(top_of(ledger.root())?)?;
        Content::at(&folders.common.join("info/exclude")).ok()?.filter(|rules| !rules.is_link())
    };
    ledger.exclude_rules.get_or_init(|| read().map(|rules| rules.bytes().to_vec()).unwrap_or_default())
}
