//! What applying a draft would do to the workspace now, and what the policy says of that. Changes nothing there.
//!
//! Only the paths that the draft has touched are read, so the work grows with the change and not with the project.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bases::{self, DraftFiles};
use super::merge::{Merged, Sides, merge};
use crate::changes::checks::{self, Checks};
use crate::changes::difference::Difference;
use crate::changes::disk;
use crate::changes::entry::{Entry, Node, above, decode, encode, encode_path, file, plain, same};
use crate::changes::history::{CallFacts, PendingCall};
use crate::changes::ledger::{Keep, Ledger};
use crate::changes::output::Cover;
use crate::changes::review::obeyed;
use crate::changes::set::{Change, ChangeSet};
use crate::changes::store::InUse;
use crate::gate::Layers;
use crate::git::OBEYED_LATER;
use crate::policy::Verdict;

/// The bit of a mode that lets anyone write.
const OPEN_TO_ALL: u32 = 0o002;

pub struct Proposal {
    pub files: Vec<ProposedFile>,
    /// The folders and files of build output that the draft wrote, which are never applied.
    pub output: Vec<String>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) draft: DraftFiles,
    /// From what the workspace holds to what it would hold, with the folders.
    pub(super) changes: ChangeSet,
    pub(super) sides: BTreeMap<String, Sides>,
    pub(super) checks: Checks,
    /// For each file that conflicts, what the draft needs so that the agent can resolve it. Each goes from after to before.
    pub(super) resolutions: BTreeMap<String, Vec<(String, Change)>>,
    _in_use: InUse,
}

/// Where the draft's version of a file that cannot be merged is kept, after the file's name.
const OURS: &str = ".ours";

pub struct ProposedFile {
    /// Relative to the workspace, and untrusted text.
    pub path: String,
    pub difference: Difference,
    /// Why it needs a yes.
    pub marks: Vec<String>,
    pub obstacle: Option<Obstacle>,
    pub(super) encoded: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    Conflict(&'static str),
    /// No answer lets it be applied.
    Refused(String),
}

impl Proposal {
    pub(in crate::changes) fn new(ledger: Arc<Ledger>, layers: &Layers, draft: DraftFiles) -> io::Result<Self> {
        let mut proposal = Self {
            files: Vec::new(),
            output: bases::output_folders(&draft.state).read()?.iter().map(|it| format!("{}/", plain(it))).collect(),
            _in_use: ledger.store.enter()?,
            ledger,
            draft,
            changes: ChangeSet::new(),
            sides: BTreeMap::new(),
            checks: Checks::default(),
            resolutions: BTreeMap::new(),
        };
        proposal.ledger.refresh_output();
        proposal.read_sides(layers)?;
        let conflicts = proposal.merge_sides(layers)?;
        proposal.judge(layers, &conflicts);
        Ok(proposal)
    }

    fn read_sides(&mut self, layers: &Layers) -> io::Result<()> {
        let ledger = &self.ledger;
        let tree = disk::open_root(&self.draft.tree)?;
        let drafts_store = bases::store_in(&self.draft.state);
        for (path, mut base) in bases::read(&self.draft.state)? {
            if base.earlier.is_some() {
                base = base.standing(ledger.look(&path, Keep::Digest)?.as_ref());
            }
            let found = disk::find(&tree, &path)?;
            let drafted = found.map(|(slot, status)| ledger.entry(&slot, &status, Keep::Copy));
            // A pipe or a socket holds nothing.
            let drafted = drafted.filter(|entry| entry.0 != Node::Special);
            base.entry.take_if(|entry| entry.0 == Node::Special);
            if self.is_uncopied(&decode(&path)) || same(base.entry.as_ref(), drafted.as_ref()) {
                continue;
            }
            if base.is_output || ledger.output().cover(&path) == Cover::All {
                self.output.extend(file(&drafted).map(|_| plain(&path).into_owned()));
                continue;
            }
            bases::pass_on(base.entry.as_ref(), &drafts_store, &ledger.store)?;
            let keep = if ledger.hides(layers, &path) { Keep::Digest } else { Keep::CopyIfPossible };
            let persons = ledger.look(&path, keep)?;
            self.sides.insert(path, Sides { base, persons, drafted });
        }
        Ok(())
    }

    fn is_uncopied(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.draft.uncopied.contains(above))
    }

    /// Whether the file at this relative path is hidden, or was when the draft began.
    pub fn withholds(&self, layers: &Layers, path: &Path) -> bool {
        self.is_uncopied(path) || self.ledger.hides(layers, &encode_path(path))
    }

    /// Gives why each path conflicts that does.
    fn merge_sides(&mut self, layers: &Layers) -> io::Result<BTreeMap<String, &'static str>> {
        let mut conflicts = BTreeMap::new();
        for (path, sides) in &self.sides {
            let in_draft = |target: Option<Entry>| (path.clone(), Change::new(target, sides.drafted.clone()));
            // A hidden file is refused later on. Merging it would store its content.
            let merged = match file(&sides.persons).is_some() && self.ledger.hides(layers, path) {
                true => Merged::Clean(sides.drafted.clone()),
                false => merge(sides, &self.ledger.store)?,
            };
            let (target, conflict) = match merged {
                Merged::Clean(target) if same(target.as_ref(), sides.persons.as_ref()) => continue,
                Merged::Clean(target) => {
                    let conflict = self.what_is_in_the_way(path, sides, target.as_ref());
                    (target, conflict)
                }
                Merged::Conflict(why, resolution) => {
                    self.resolutions.insert(path.clone(), vec![in_draft(resolution)]);
                    (sides.drafted.clone(), Some(why))
                }
                Merged::Unmergeable => {
                    let beside = (format!("{path}{OURS}"), Change::new(file(&sides.drafted).cloned(), None));
                    self.resolutions.insert(path.clone(), vec![in_draft(sides.persons.clone()), beside]);
                    (sides.drafted.clone(), Some("you both changed it, and it is not text"))
                }
                Merged::Unresolved => (sides.drafted.clone(), Some("it still holds the markers of a conflict")),
            };
            conflicts.extend(conflict.map(|why| (path.clone(), why)));
            // Nothing has been asked about any of it yet, as with what a scan has found.
            self.changes.insert(path.clone(), Change { scanned: true, ..Change::new(sides.persons.clone(), target) });
        }
        Ok(conflicts)
    }

    /// What would stop the restore of a path half way through the others.
    fn what_is_in_the_way(&self, path: &str, sides: &Sides, target: Option<&Entry>) -> Option<&'static str> {
        let target = target?;
        let is_no_folder = |folder: &str| {
            let found = self.ledger.look(folder, Keep::Digest).ok().flatten();
            !self.sides.contains_key(folder) && found.is_some_and(|entry| !entry.is_folder())
        };
        if above(path).any(is_no_folder) {
            return Some("you have replaced a folder above it");
        }
        let replaces_folder = !target.is_folder() && sides.persons.as_ref().is_some_and(Entry::is_folder);
        let listing = replaces_folder.then(|| self.ledger.root().join(decode(path)).read_dir().ok()).flatten();
        let mut names = listing.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let has_others = names.any(|name| !self.sides.contains_key(&format!("{path}/{}", encode(&name))));
        has_others.then_some("you have put files in the folder that it replaces")
    }

    fn judge(&mut self, layers: &Layers, conflicts: &BTreeMap<String, &'static str>) {
        let ledger = &*self.ledger;
        let call =
            PendingCall { facts: CallFacts { is_foreseen: true, ..CallFacts::default() }, ..PendingCall::default() };
        self.checks = Checks::of(ledger, layers, &call, &self.changes, ChangeSet::new());
        let obeyed = obeyed(ledger, layers, self.changes.iter());
        for (path, change) in self.changes.iter().filter(|(_, change)| is_worth_listing(change)) {
            let name = plain(path).into_owned();
            let judgement = self.checks.files.get(path).and_then(|checks| checks::judgement(layers, checks));
            let objection =
                judgement.as_ref().and_then(|judgement| Some((judgement.objection()?, judgement.reasons())));
            let (mut marks, denial) = match objection {
                Some((Verdict::Ask, reasons)) => (reasons, None),
                Some((_, reasons)) => (Vec::new(), Some(reasons.join("; "))),
                None => (Vec::new(), None),
            };
            if obeyed.contains(path) {
                marks.push(OBEYED_LATER.to_owned());
            }
            if matches!(change.after, Some(Entry(Node::Link { .. }, _)))
                && layers.verdict_below(&name) != Verdict::Allow
            {
                marks.push(
                    "it is a link, and the policy asks before some files in a folder of that name are written".into(),
                );
            }
            let refusal = denial.or_else(|| self.why_it_cannot_be_applied(layers, path, change));
            let conflict = conflicts.get(path).copied();
            let shown = match &refusal {
                // What the person has there may be hidden, so none of it is shown.
                Some(_) => Change::new(self.sides[path].base.entry.clone(), self.sides[path].drafted.clone()),
                None if conflict.is_some() => Change::new(self.sides[path].base.entry.clone(), change.after.clone()),
                None => change.clone(),
            };
            self.files.push(ProposedFile {
                path: name,
                difference: Difference::new(ledger, path, &shown),
                marks,
                obstacle: refusal.map(Obstacle::Refused).or(conflict.map(Obstacle::Conflict)),
                encoded: path.clone(),
            });
        }
    }

    fn why_it_cannot_be_applied(&self, layers: &Layers, path: &str, change: &Change) -> Option<String> {
        let absolute = self.ledger.root().join(decode(path));
        if self.ledger.config.workspace.protected().iter().any(|own| absolute.starts_with(own)) {
            return Some("it is one of Progent's own files".to_owned());
        }
        if change.is_of_file() && self.ledger.hides(layers, path) {
            return Some("it is hidden, and hidden files are not applied".to_owned());
        }
        change.after.as_ref().and_then(Entry::omission).map(|why| why.to_string())
    }

    /// Whether the draft has changed the file at this relative path, and it is no build output.
    pub fn has(&self, path: &Path) -> bool {
        self.sides.contains_key(&encode_path(path))
    }

    /// The folders in which the draft may have made a repository.
    pub fn folders(&self) -> io::Result<BTreeSet<PathBuf>> {
        let made = bases::made_repositories(&self.draft.state).read()?;
        // What the person's own shell has made shows only in the files that it has changed.
        Ok(self.sides.keys().chain(&made).flat_map(|path| above(path)).chain([""]).map(decode).collect())
    }
}

/// A folder that merely comes or goes with its files says nothing.
fn is_worth_listing(change: &Change) -> bool {
    let is_open_to_all = matches!(change.after, Some(Entry(Node::Folder { mode }, _)) if mode & OPEN_TO_ALL != 0);
    change.is_of_file() || change.before.is_some() && change.after.is_some() || is_open_to_all
}
