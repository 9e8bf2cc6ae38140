//! What a draft would change in one repository, judged by the policy as it stands now.
//!
//! Invariant: a commit need not hold what the files do, so each version in one is judged, and is named or shown.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::changes::{Difference, Proposal};
use crate::command::Runner;
use crate::common::call::{Call, GIT_WRITE, REMOVE, WRITE_FILE};
use crate::gate::{Intent, Layers, Scope};
use crate::git::{Content, Drafted, DraftedVersion, as_judged};
use crate::policy::Verdict;

const LINK_MODE: u32 = 0o120_000;
const EXECUTABLE_MODE: u32 = 0o100_755;
/// The bit of a file's mode that git records.
const OWNER_MAY_RUN: u32 = 0o100;

/// Where a repository of the draft comes from.
pub enum Source {
    /// It is a copy, and has this place among the record's repositories.
    Copied(usize),
    /// The draft has made it in the folder at this relative path. It has these remotes.
    Made(PathBuf, Vec<String>),
}

pub struct RepositoryReview {
    /// Its git folder, as policies know it.
    pub name: String,
    pub source: Source,
    pub drafted: Drafted,
    /// Why its change needs a yes.
    pub marks: Vec<String>,
    /// Why the policy lets nothing of it arrive.
    pub denial: Option<String>,
    /// Why its commits hold something that is not applied, and so can only get a branch of their own.
    pub left_out: Vec<String>,
    /// What its commits or its index hold that the files do not show.
    pub differences: Vec<Difference>,
    /// The files that it has committed or staged just as the workspace has them.
    pub as_in_workspace: Vec<String>,
    /// The files of which only its index has a version.
    pub only_staged: Vec<String>,
}

/// What a repository's change is judged with.
pub struct Judge<'a> {
    pub runner: &'a Runner,
    pub layers: &'a Layers,
    pub proposal: &'a Proposal,
    /// The draft's copy of the workspace.
    pub tree: PathBuf,
    /// The reasons of the marks that the draft's gate has made for git's writes.
    pub marks: Vec<String>,
}

/// A file on disk, as git would see it.
struct OnDisk {
    content: Content,
    is_executable: bool,
}

impl Judge<'_> {
    pub fn review(&self, drafted: Drafted, source: Source) -> io::Result<RepositoryReview> {
        let mut review = RepositoryReview {
            name: as_judged(self.runner.workspace.root(), drafted.folder()),
            source,
            drafted,
            marks: Vec::new(),
            denial: None,
            left_out: Vec::new(),
            differences: Vec::new(),
            as_in_workspace: Vec::new(),
            only_staged: Vec::new(),
        };
        if !review.drafted.is_empty() {
            review.marks.clone_from(&self.marks);
            self.judge_refs(&mut review);
            self.judge_versions(&mut review)?;
        }
        for texts in [&mut review.marks, &mut review.left_out, &mut review.as_in_workspace] {
            *texts = distinct(std::mem::take(texts));
        }
        Ok(review)
    }

    /// Judges the commits as a `git_write`, and each ref that the draft has abandoned as a removal.
    fn judge_refs(&self, review: &mut RepositoryReview) {
        let commit = Call::with(GIT_WRITE, "subcommand", "commit");
        let mut intent = Intent::indirect(commit.clone());
        if !review.drafted.commits.is_empty() || review.drafted.is_too_long {
            intent = intent.check(commit, Scope::Person);
        }
        for (name, is_replaced) in &review.drafted.abandoned {
            let call = Call::with(REMOVE, "file_path", format!("{}/{name}", review.name));
            intent = intent.check(call.arg("recoverable", *is_replaced).arg("count", 1), Scope::IfNamed);
        }
        let judgement = self.layers.judge(&intent);
        match judgement.objection() {
            Some(Verdict::Ask) => review.marks.extend(judgement.reasons()),
            Some(_) => review.denial = Some(judgement.reason()),
            None => {}
        }
        if review.drafted.is_too_long {
            review.marks.push("it brings more than 1,000 commits, whose files have not been checked".to_owned());
        }
    }

    /// Judges each version that a commit or the index holds, unless the review of the files shows it already.
    fn judge_versions(&self, review: &mut RepositoryReview) -> io::Result<()> {
        let RepositoryReview { drafted, marks, left_out, differences, as_in_workspace, only_staged, .. } = review;
        let root = self.runner.workspace.root();
        let mut seen = HashSet::new();
        for version in drafted.versions.iter().filter(|it| seen.insert((&it.file, &it.id, it.mode, it.is_latest))) {
            let name = as_judged(root, &version.file);
            let path = Path::new(&name);
            if version.is_submodule() {
                let summary =
                    version.id.as_ref().map_or("a submodule, removed".into(), |id| format!("a submodule at {id}"));
                if version.is_latest {
                    differences.push(Difference { path: name, summary, texts: None });
                }
                continue;
            }
            // Where the draft has changed the file, the review shows that. Otherwise the workspace has the say.
            let is_proposed = self.proposal.has(path);
            let file = OnDisk::at(if is_proposed { &self.tree } else { root }, path);
            let is_as_file = is_same(drafted, version, file.as_ref());
            if is_proposed && is_as_file {
                continue;
            }
            let write = Call::with(WRITE_FILE, "file_path", &*name);
            let scope = Scope::Change { task: false, asks_lifted: false };
            let judgement = self.layers.judge(&Intent::indirect(write.clone()).check(write, scope));
            if judgement.verdict() < Verdict::Ask || self.proposal.withholds(self.layers, path) {
                left_out.push(format!("`{name}` is denied or hidden"));
                continue;
            }
            if self.runner.changes.is_build_output(path) || self.runner.changes.usual_folder(path).is_some() {
                left_out.push(format!("`{name}` is build output"));
                continue;
            }
            let needs_yes = judgement.verdict() == Verdict::Ask || self.runner.git.guards(&name);
            if needs_yes {
                marks.push(format!("`{name}` is committed or staged: {}", judgement.reason()));
            }
            if is_as_file {
                as_in_workspace.push(name);
            } else if version.is_latest || needs_yes {
                if version.is_staged && version.id.is_some() {
                    only_staged.push(name.clone());
                }
                differences.push(difference(drafted, version, name, file)?);
            }
        }
        Ok(())
    }
}

impl OnDisk {
    /// Whether git would record this mode for it.
    fn has_mode(&self, mode: u32) -> bool {
        if self.content.is_link() {
            mode == LINK_MODE
        } else {
            mode != LINK_MODE && self.is_executable == (mode == EXECUTABLE_MODE)
        }
    }

    /// A folder in the file's place holds no content.
    fn at(top: &Path, path: &Path) -> Option<Self> {
        if path.is_absolute() || !is_through_no_link(top, path.parent()?) {
            return None;
        }
        let path = top.join(path);
        let is_executable = path.symlink_metadata().ok()?.permissions().mode() & OWNER_MAY_RUN != 0;
        Some(Self { content: Content::at(&path).ok()??, is_executable })
    }
}

/// From outside the draft, a link in it may lead anywhere.
pub fn is_through_no_link(top: &Path, path: &Path) -> bool {
    path.ancestors().all(|part| !top.join(part).is_symlink())
}

fn is_same(drafted: &Drafted, version: &DraftedVersion, file: Option<&OnDisk>) -> bool {
    drafted.holds(version, file.map(|file| file.content.bytes())) && file.is_none_or(|file| file.has_mode(version.mode))
}

/// From the file to the version in git.
fn difference(
    drafted: &Drafted,
    version: &DraftedVersion,
    path: String,
    file: Option<OnDisk>,
) -> io::Result<Difference> {
    let mut words = vec![match (&version.id, &file) {
        (None, _) => "removed in git",
        (_, None) => "only in git",
        _ => "git holds another version than the file",
    }];
    if version.mode == LINK_MODE {
        words.push("a link");
    }
    if version.mode == EXECUTABLE_MODE {
        words.push("executable");
    }
    let old = file.map(|file| file.content.bytes().to_vec()).unwrap_or_default();
    let texts = drafted.content(version)?.map(|new| [old, new]).filter(|both| !both.iter().any(|it| it.contains(&0)));
    if texts.is_none() {
        words.push("binary or too large to show");
    }
    Ok(Difference { path, summary: words.join(", "), texts })
}

/// The texts in their order, each only once.
pub fn distinct(all: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    all.into_iter().filter(|text| seen.insert(text.clone())).collect()
}
