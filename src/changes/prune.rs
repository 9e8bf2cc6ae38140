//! Holds the store to its limits: drops old conversations and requests, and then the contents that nothing names.
//!
//! Invariant: a content is removed only while no program is between saving one and logging it.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::entry::Entry;
use super::log::{self, Log};
use super::made::Made;
use super::store::{CHUNKS, Store};
use super::{scan, upgrade};
use crate::common::state::about;

const MAX_CONVERSATIONS: usize = 50;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_AGE: Duration = DAY.saturating_mul(30);
/// Past this, the oldest requests can no longer be undone.
pub const MAX_STORE_BYTES: u64 = 4 << 30;

/// Drops the checkpoints in `folder` that are past their age or number, as the end of a request does.
pub fn remove_expired(folder: &Path) -> io::Result<()> {
    prune(&Store::new(folder.to_owned(), Default::default()), None, false, MAX_STORE_BYTES).map(drop)
}

/// `own` is this program's log. With `has_grown`, the size is checked even if that was done today. Says whether the
/// store was free to be pruned.
pub fn prune(store: &Store, mut own: Option<&mut Log>, has_grown: bool, limit: u64) -> io::Result<bool> {
    let Some(_alone) = store.enter_alone()? else { return Ok(false) };
    let mut conversations = store.conversations()?;
    conversations.sort_by_cached_key(|folder| age(log::last_used(folder)));
    let mut has_dropped = false;
    for (rank, folder) in conversations.iter().enumerate() {
        has_dropped |= (rank >= MAX_CONVERSATIONS || age(log::last_used(folder)) > MAX_AGE) && remove_if_idle(folder)?;
    }
    // The version is written anew after each garbage collection, and so tells when the last one was.
    let last_collection = store.version_file().metadata().and_then(|found| found.modified()).ok();
    if !has_dropped && !has_grown && age(last_collection) < DAY {
        return Ok(true);
    }
    if let Some(log) = &mut own {
        log.flush()?;
    }
    while collect_garbage(store)? > limit {
        if !drop_oldest(&mut conversations, own.as_deref_mut())? {
            break;
        }
    }
    Made::new(&store.folder).compact()?;
    store.write_version().map(|()| true)
}

fn age(time: Option<SystemTime>) -> Duration {
    time.and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

fn remove_if_idle(folder: &Path) -> io::Result<bool> {
    let is_idle = folder.exists() && !log::is_unfinished(folder) && !log::is_in_use(folder);
    if is_idle {
        tracing::debug!(?folder, "the checkpoints of an old conversation are dropped");
        fs::remove_dir_all(folder).map_err(about(folder))?;
    }
    Ok(is_idle)
}

/// Drops the oldest other conversation, or else the oldest request of this one but its last. Says whether it did.
fn drop_oldest(conversations: &mut Vec<PathBuf>, own: Option<&mut Log>) -> io::Result<bool> {
    while let Some(oldest) = conversations.pop() {
        if remove_if_idle(&oldest)? {
            return Ok(true);
        }
    }
    let Some(log) = own.filter(|log| log.history.requests.len() > 1) else { return Ok(false) };
    tracing::debug!("the store is over its limit, so the oldest request can no longer be undone");
    log.history.requests.remove(0);
    log.rewrite().map(|()| true)
}

/// Removes the contents that no log or snapshot names, and gives the size of what is left.
fn collect_garbage(store: &Store) -> io::Result<u64> {
    let mut named = digests_in(&store.folder.join(scan::SNAPSHOT));
    for folder in store.conversations()? {
        let history = log::read(&folder)?.unwrap_or_default();
        named.extend(history.entries().filter_map(Entry::digest).map(str::to_owned));
        named.extend(upgrade::FILES.iter().flat_map(|name| digests_in(&folder.join(name))));
    }
    let objects = store.objects()?;
    let name_of = |object: &Path| object.file_name().unwrap_or_default().to_string_lossy().into_owned();
    for list in objects.iter().map(|object| name_of(object)) {
        if let Some(digest) = list.strip_suffix(CHUNKS).filter(|digest| named.contains(*digest)) {
            named.extend(store.chunks(digest).into_iter().flatten());
        }
    }
    let mut size = 0;
    for object in objects {
        if named.contains(name_of(&object).trim_end_matches(CHUNKS)) {
            size += object.metadata()?.len();
        } else {
            fs::remove_file(&object).map_err(about(&object))?;
        }
    }
    Ok(size)
}

/// Every string in a JSON file that has the length of a digest.
fn digests_in(file: &Path) -> HashSet<String> {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.split('"').filter(|text| text.len() == 64).map(str::to_owned).collect()
}
