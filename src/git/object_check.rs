//! Makes sure that a change names only objects that exist, so that carrying it back cannot corrupt the repository.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::changed::Changed;
use super::id::{Id, id_in, is_null};
use super::parts::STASH_LOG;
use super::quarantine::Quarantine;
use super::query::SUBMODULE_MODE;
use super::real::Real;
use super::refs::{self, Kind};
use super::run::as_lines;

/// Fails if the change names an object that is missing or of the wrong kind. Such a reflog is only left out.
pub fn check_objects(real: &Real, quarantine: &Quarantine, changed: &mut Changed) -> io::Result<()> {
    // Each object, with the kind that it must be of. An empty kind stands for any.
    let mut wanted: Vec<(Id, &str)> = Vec::new();
    for (name, moved) in changed.step.moved_refs() {
        let kind = if matches!(Kind::of(name), Kind::Tag | Kind::Progress) { "" } else { "commit" };
        wanted.extend(id_in(&moved.new).map(|id| (id.clone(), kind)));
    }
    let entries = changed.step.entries.values().flatten().flat_map(|change| &change.new);
    let blobs = entries.filter(|entry| entry.mode != SUBMODULE_MODE && !real.is_partial);
    wanted.extend(blobs.map(|entry| (entry.id(), "blob")));
    let stash_list = changed.step.files.get(STASH_LOG).and_then(|list| list.new.as_ref());
    wanted.extend(stash_list.into_iter().flat_map(|list| logged(list.bytes())).map(|id| (id, "commit")));

    let in_reflogs = changed.reflogs.values().flat_map(|added| logged(added));
    let all = BTreeSet::from_iter(wanted.iter().map(|(id, _)| id.clone()).chain(in_reflogs));
    let found = quarantine.git.objects(&all)?.into_iter().flatten();
    let kinds = BTreeMap::from_iter(found.map(|object| (object.id, object.kind)));
    changed.reflogs.retain(|_, added| logged(added).iter().all(|id| kinds.contains_key(id)));
    if let Some((id, _)) = wanted.iter().find(|(id, kind)| kinds.get(id).is_none_or(|found| !found.starts_with(kind))) {
        return Err(io::Error::other(format!("the object {id} is missing, or of the wrong kind")));
    }
    if real.is_partial {
        let tips = as_lines(changed.step.moved_refs().filter_map(|(_, moved)| id_in(&moved.new)));
        let arguments = ["rev-list", "--objects", "--quiet", "--exclude-promisor-objects", "--stdin"];
        quarantine.git.patient().output(&arguments, tips)?;
    }
    Ok(())
}

/// The objects that the entries of a reflog name.
fn logged(reflog: &[u8]) -> Vec<Id> {
    let entries = refs::entries_in(reflog).into_iter().flatten();
    entries.flat_map(|entry| [entry.old, entry.new]).filter(|id| !is_null(id)).collect()
}
