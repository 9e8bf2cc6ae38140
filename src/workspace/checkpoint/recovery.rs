//! Finishes what a killed program left: judges its last command's changes, and clears away its temporary files.

use std::io;

use super::coverage::Coverage;
use super::open::{Abandoned, Changes, Open, append, is_draft};
use super::restore::{Plan, Undone};
use super::scan::FileScanner;
use super::snapshot::{Request, Snapshot};
use super::store::{ConversationCheckpoints, Store};
use super::{Checkpoints, effects, handles};
use crate::common::text::{clip, one_line};
use crate::gate::Layers;

impl Checkpoints {
    /// For the start of a program. Returns what to tell the person, and costs next to nothing if nobody was killed.
    pub fn recover(&self, layers: &Layers) -> Vec<String> {
        let is_unfinished = |saved: &ConversationCheckpoints| {
            (saved.open_request().exists() || saved.undo_marker().exists()) && !saved.is_in_use()
        };
        let recover = || {
            if !Store::conversations(&self.config.folder)?.iter().any(is_unfinished) {
                return Ok(Vec::new());
            }
            let (store, mut told) = (Store::lock(&self.config.folder)?, Vec::new());
            let scanner = FileScanner::new(&self.config, layers, &store)?;
            for saved in Store::conversations(&self.config.folder)?.into_iter().filter(is_unfinished) {
                told.extend(finish(&scanner, &saved)?);
            }
            io::Result::Ok(told)
        };
        recover()
            .unwrap_or_else(|error| vec![format!("the changes of a run that was killed could not be checked: {error}")])
    }
}

/// Ends the conversation's open request, if a killed program left one.
pub fn finish(scanner: &FileScanner, saved: &ConversationCheckpoints) -> io::Result<Option<String>> {
    if std::fs::remove_file(saved.undo_marker()).is_ok() {
        remove_drafts(scanner, &scanner.scan(None, &Coverage::new())?);
    }
    let Some(Abandoned { mut open, command }) = Open::abandoned(scanner, saved)? else {
        // A journal whose snapshot is torn holds nothing to go back to.
        drop(std::fs::remove_file(saved.open_request()));
        return Ok(None);
    };
    remove_drafts(scanner, &open.current);
    open.changes.by_path.retain(|path, _| !is_draft(path));
    let mut told = None;
    if let Some((facts, layers, mut changes)) = command {
        // Layers that cannot be read allow nothing.
        let layers = Layers::from_shape(&layers).unwrap_or_default();
        let then = FileScanner::new(scanner.config, &layers, scanner.store)?;
        changes.by_path.retain(|path, change| !effects::is_beyond(&then, &facts, path, change));
        let mut files = effects::checks(
            &then,
            &open,
            (saved.requests().read().unwrap_or_default(), &mut effects::Moved::new()),
            &changes,
            &facts,
        );
        files.retain(|path, checks| {
            layers.judge(&effects::intent(&[(path.clone(), checks.clone())].into())).objection().is_some()
        });
        if !files.is_empty() {
            let undone = put_back(scanner, &mut open, &mut changes, files.keys());
            told = Some(format!(
                "a command of a run that was killed made changes that the policy does not allow unasked. {}",
                describe(&undone)
            ));
        }
        append(&mut open.changes, changes);
    }
    open.end(scanner, saved, false).map(|()| told)
}

/// The store is locked, so no undo is under way. A draft of a write that is belongs to a program in a request.
fn remove_drafts(scanner: &FileScanner, snapshot: &Snapshot) {
    let is_writing = Store::conversations(&scanner.config.folder)
        .is_ok_and(|all| all.iter().any(ConversationCheckpoints::is_in_use));
    for (path, entry) in snapshot.entries.iter().filter(|(path, _)| is_draft(path)) {
        if !is_writing || entry.1.is_settled(snapshot.taken - 10_000_000_000) {
            drop(handles::parent(&scanner.root, path, false).and_then(|(folder, name)| folder.remove_file(name)));
        }
    }
}

/// Puts these files back as they were before `changes`, which then holds only what stands.
pub fn put_back<'a>(
    scanner: &FileScanner,
    open: &mut Open,
    changes: &mut Changes,
    files: impl Iterator<Item = &'a String>,
) -> Undone {
    let refused = effects::with_folders(changes, files);
    let paths = Vec::from_iter(refused.by_path.keys().cloned());
    let (mut undone, _) =
        Plan::new(scanner, Request { began: 0, attempts: 0, changes: refused }).carry_out(scanner, true);
    append(changes, open.look_at(scanner, paths.iter().map(String::as_str)));
    // A new folder stays for the sake of the files in it that were allowed.
    undone.left.retain(|(path, _)| !open.current.entries.get(path).is_some_and(|entry| entry.is_folder()));
    undone
}

/// For the person and the model.
pub fn describe(undone: &Undone) -> String {
    let list = |label: &str, paths: &[String]| {
        (!paths.is_empty()).then(|| format!("{label}: {}.", effects::names(paths.iter())))
    };
    let left = undone
        .left
        .iter()
        .take(10)
        .map(|(path, why)| format!("{} could not be put back: {why}.", one_line(&clip(path, 200))));
    let kept = undone.kept.iter().map(|folder| format!("What was there is kept in {}", folder.display()));
    let parts = list("Put back as before", &undone.restored).into_iter().chain(list("Taken away", &undone.removed));
    Vec::from_iter(parts.chain(left).chain(kept)).join(" ")
}
