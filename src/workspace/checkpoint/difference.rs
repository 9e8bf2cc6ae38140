//! The net effect of a conversation's requests on each path.

use std::collections::BTreeMap;
use std::io::Read;

use super::snapshot::{Entry, Node, Request, plain};
use super::store::Store;
use crate::workspace::MAX_FILE_BYTES;
use crate::workspace::changes::{Change, same};

/// All of its text is untrusted.
#[derive(Debug)]
pub struct Difference {
    /// A folder's ends in `/`.
    pub path: String,
    /// In a few words, such as "created, binary".
    pub summary: String,
    /// Old and new, if the content changed and is text.
    pub texts: Option<[Vec<u8>; 2]>,
}

/// From before the first request that touched a path to after the last.
pub fn net(requests: Vec<Request>) -> Vec<(String, Change<Entry>)> {
    let mut net = BTreeMap::<String, Change<Entry>>::new();
    for (path, change) in requests.into_iter().flat_map(|request| request.changes.by_path) {
        net.entry(path).and_modify(|first| first.after.clone_from(&change.after)).or_insert(change);
    }
    net.into_iter().filter(|(_, change)| !same(change.before.as_ref(), change.after.as_ref())).collect()
}

impl Difference {
    pub(super) fn new(store: &Store, path: &str, change: &Change<Entry>) -> Self {
        let sides @ [before, after] = [change.before.as_ref(), change.after.as_ref()];
        let verb = if before.is_none() { "created" } else { after.map_or("deleted", |_| "changed") };
        let mut words = vec![verb.to_owned()];
        match sides.map(|side| side.map(|entry| &entry.0)) {
            [Some(Node::File { mode: old, .. }), Some(Node::File { mode: new, .. })]
            | [Some(Node::Folder { mode: old }), Some(Node::Folder { mode: new })] => {
                words.extend((old != new).then(|| format!("mode {old:o} to {new:o}")));
            }
            [_, Some(Node::Link { target })] => words.push(format!("a link to {}", plain(target))),
            [Some(Node::Link { target }), _] => words.push(format!("was a link to {}", plain(target))),
            _ => {}
        }
        let [old, new] = sides.map(|side| side.and_then(Entry::digest));
        let content = |digest: Option<&str>| {
            let mut bytes = Vec::new();
            digest.map_or(Ok(0), |digest| store.open(digest)?.read_to_end(&mut bytes)).map(|_| bytes)
        };
        let mut texts = None;
        if let Some(why) = sides.into_iter().flatten().find_map(Entry::omission) {
            words.push(why.to_string());
        } else if sides.into_iter().flatten().any(|side| side.1.size > MAX_FILE_BYTES as u64) {
            words.push("too large to show".to_owned());
        } else if old != new {
            match content(old).and_then(|old| Ok([old, content(new)?])) {
                Ok(both) if both.iter().any(|bytes| bytes.contains(&0)) => words.push("binary".to_owned()),
                Ok(both) => texts = Some(both),
                Err(error) => words.push(error.to_string()),
            }
        }
        let slash = if after.or(before).is_some_and(Entry::is_folder) { "/" } else { "" };
        Self { path: format!("{}{slash}", plain(path)), summary: words.join(", "), texts }
    }
}
