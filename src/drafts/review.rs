//! All that a draft would change, judged by the policy as it stands now. Changes nothing.

use std::io;
use std::path::{Path, PathBuf};

use super::draft::{Draft, Record};
use crate::changes::{Difference, Obstacle, Proposal};
use crate::command::Runner;
use crate::common::call::{Call, GIT_WRITE, REMOVE, WRITE_FILE};
use crate::gate::{Intent, Layers, Mark, Scope};
use crate::git::{Content, Drafted, DraftedVersion, as_judged};
use crate::policy::Verdict;

const LINK_MODE: u32 = 0o120_000;
const EXECUTABLE_MODE: u32 = 0o100_755;

pub struct Review {
    pub draft: Draft,
    pub proposal: Proposal,
    pub repositories: Vec<RepositoryReview>,
    /// The working trees of the repositories that the draft has made, by relative path.
    pub made: Vec<PathBuf>,
    pub(super) record: Record,
}

pub struct RepositoryReview {
    /// Its git folder, as policies know it.
    pub name: String,
    pub drafted: Drafted,
    /// Why its change needs a yes.
    pub marks: Vec<String>,
    /// Why the policy lets nothing of it arrive.
    pub denial: Option<String>,
    /// Why its commits hold something that is not applied, and so can only get a branch of their own.
    pub left_out: Vec<String>,
    /// What its commits or its index hold that the files do not show.
    pub differences: Vec<Difference>,
    /// Its place among the record's repositories.
    pub(super) number: usize,
}

impl Review {
    pub fn of(draft: &Draft, runner: &Runner, layers: &Layers) -> io::Result<Self> {
        let record = draft.record()?;
        // A file that a link or an import leads to is judged under that name too.
        runner.find_aliases();
        let mut marks = draft.marks().read()?;
        marks.retain(|mark| mark.stands(layers));
        let mut proposal = runner.changes.proposal(draft.files(&record), layers)?;
        for file in proposal.files.iter_mut().filter(|file| !matches!(file.obstacle, Some(Obstacle::Refused(_)))) {
            let stored = marks.iter().filter(|mark| mark.file() == Some(&file.path)).map(|mark| mark.reason.clone());
            let reasons = Vec::from_iter(std::mem::take(&mut file.marks).into_iter().chain(stored));
            let own_name = format!("`{}`: ", file.path);
            file.marks = distinct(reasons.iter().map(|reason| reason.replace(&own_name, "")));
        }
        let mut review = Self { draft: draft.clone(), proposal, repositories: Vec::new(), made: Vec::new(), record };
        if review.record.copied.is_some() {
            review.read_repositories(runner, layers, &marks)?;
        }
        Ok(review)
    }

    fn read_repositories(&mut self, runner: &Runner, layers: &Layers, marks: &[Mark]) -> io::Result<()> {
        let root = runner.workspace.root();
        for (number, baseline) in self.record.repositories.iter().enumerate() {
            let in_outer = self.record.outer_git.as_ref().and_then(|outer| baseline.folder.strip_prefix(outer).ok());
            let copy = match in_outer {
                Some(inside) => self.draft.outer_git().join(inside),
                None => self.draft.tree().join(&baseline.folder),
            };
            let Some(drafted) = runner.git.drafted(baseline, &copy, &self.draft.indexes())? else { continue };
            let mut repository = RepositoryReview {
                name: as_judged(root, drafted.folder()),
                drafted,
                marks: Vec::new(),
                denial: None,
                left_out: Vec::new(),
                differences: Vec::new(),
                number,
            };
            if !repository.drafted.is_empty() {
                repository.marks.extend(marks.iter().filter(|mark| mark.file().is_none()).map(|it| it.reason.clone()));
                repository.judge_refs(layers);
                self.judge_versions(&mut repository, runner, layers)?;
            }
            repository.marks = distinct(repository.marks);
            self.repositories.push(repository);
        }
        let is_made = |top: &PathBuf| {
            let git = top.join(".git");
            let is_known = self.record.repositories.iter().any(|baseline| baseline.folder == git);
            let copy = self.draft.tree().join(&git);
            let is_folder = copy.is_dir() && self.is_reached_through_no_link(&git);
            !is_known && is_folder && root.join(git).symlink_metadata().is_err()
        };
        self.made = self.proposal.folders().into_iter().filter(is_made).collect();
        Ok(())
    }

    /// From outside the draft, a link in it may lead anywhere.
    fn is_reached_through_no_link(&self, path: &Path) -> bool {
        let tree = self.draft.tree();
        path.ancestors().all(|part| !tree.join(part).is_symlink())
    }

    /// A commit need not hold what the files do, so each version in one is judged, and shown unless its file shows it.
    fn judge_versions(&self, repository: &mut RepositoryReview, runner: &Runner, layers: &Layers) -> io::Result<()> {
        let RepositoryReview { drafted, marks, left_out, differences, .. } = repository;
        let mut seen = std::collections::HashSet::new();
        for version in drafted.versions.iter().filter(|it| seen.insert((&it.file, &it.id, it.mode, it.is_latest))) {
            let name = as_judged(runner.workspace.root(), &version.file);
            let path = Path::new(&name);
            let is_readable = path.is_relative() && path.parent().is_some_and(|it| self.is_reached_through_no_link(it));
            // A folder in its place holds no content.
            let file = is_readable.then(|| Content::at(&self.draft.tree().join(path)).ok().flatten()).flatten();
            let is_as_file =
                drafted.holds(version, file.as_ref().map(Content::bytes)) && has_mode(file.as_ref(), version);
            if self.proposal.has(path) && is_as_file {
                continue;
            }
            let write = Call::with(WRITE_FILE, "file_path", &*name);
            let scope = Scope::Change { task: false, asks_lifted: false };
            let judgement = layers.judge(&Intent::indirect(write.clone()).check(write, scope));
            let is_output = runner.changes.is_build_output(path) || runner.changes.usual_folder(path).is_some();
            if judgement.verdict() < Verdict::Ask || layers.hides(&name) {
                left_out.push(format!("`{name}` is denied or hidden"));
                continue;
            } else if is_output {
                left_out.push(format!("`{name}` is build output"));
                continue;
            }
            let needs_yes = judgement.verdict() == Verdict::Ask || runner.git.guards(&name);
            marks.extend(needs_yes.then(|| format!("`{name}` is committed or staged: {}", judgement.reason())));
            if !is_as_file && (version.is_latest || needs_yes) {
                differences.push(difference(drafted, version, name, file)?);
            }
        }
        *left_out = distinct(std::mem::take(left_out));
        Ok(())
    }
}

impl RepositoryReview {
    fn judge_refs(&mut self, layers: &Layers) {
        let commit = Call::with(GIT_WRITE, "subcommand", "commit");
        let mut intent = Intent::indirect(commit.clone());
        if !self.drafted.commits.is_empty() {
            intent = intent.check(commit, Scope::Person);
        }
        for (name, is_replaced) in &self.drafted.abandoned {
            let call = Call::with(REMOVE, "file_path", format!("{}/{name}", self.name));
            intent = intent.check(call.arg("recoverable", *is_replaced).arg("count", 1), Scope::IfNamed);
        }
        let judgement = layers.judge(&intent);
        match judgement.objection() {
            Some(Verdict::Ask) => self.marks.extend(judgement.reasons()),
            Some(_) => self.denial = Some(judgement.reason()),
            None => {}
        }
    }
}

fn has_mode(file: Option<&Content>, version: &DraftedVersion) -> bool {
    file.is_none_or(|file| file.is_link() == (version.mode == LINK_MODE))
}

/// From the draft's file to the version in git.
fn difference(
    drafted: &Drafted,
    version: &DraftedVersion,
    path: String,
    file: Option<Content>,
) -> io::Result<Difference> {
    let mut words =
        vec![if version.id.is_some() { "git holds another version than the file" } else { "removed in git" }];
    words.extend((version.mode == LINK_MODE).then_some("a link"));
    words.extend((version.mode == EXECUTABLE_MODE).then_some("executable"));
    let old = file.map(|file| file.bytes().to_vec()).unwrap_or_default();
    let texts = drafted.content(version)?.map(|new| [old, new]).filter(|both| !both.iter().any(|it| it.contains(&0)));
    words.extend(texts.is_none().then_some("binary or too large to show"));
    Ok(Difference { path, summary: words.join(", "), texts })
}

fn distinct(all: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    all.into_iter().filter(|text| seen.insert(text.clone())).collect()
}
