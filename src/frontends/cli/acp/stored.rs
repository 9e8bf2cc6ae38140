//! Which stored conversation a session is.
//!
//! A session's id is that of its first conversation. The editor keeps that id for good, so a session that has gone on
//! in another conversation, as after `/clear`, is recorded here.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::agent::conversation::{Listed, Store};
use crate::common::state::{List, Owner, workspace_dir};
use crate::common::text::visible;

#[derive(Serialize, Deserialize)]
struct Moved {
    session: String,
    conversation: String,
}

/// The sessions of one workspace.
pub struct Sessions {
    store: Store,
    moved: List<Moved>,
}

impl Sessions {
    /// `root` is free of symlinks.
    pub fn of(state: &Path, root: &Path) -> Self {
        let moved = List::at(workspace_dir(state, root).join("editor-sessions.json"));
        Self { store: Store::of(state, root, Vec::new()), moved }
    }

    /// Each session that has something stored, with its conversation.
    fn all(&self) -> io::Result<Vec<(String, Listed)>> {
        let moved = self.moved.read()?;
        let with_session = |listed: Listed| match moved.iter().find(|it| it.conversation == listed.id) {
            Some(it) => Some((it.session.clone(), listed)),
            None => moved.iter().all(|it| it.session != listed.id).then(|| (listed.id.clone(), listed)),
        };
        Ok(self.store.list().into_iter().filter_map(with_session).collect())
    }

    /// The id of the session's conversation, unless nothing has been said in it.
    pub fn conversation(&self, session: &str) -> io::Result<Option<String>> {
        Ok(self.all()?.into_iter().find(|(id, _)| id == session).map(|(_, listed)| listed.id))
    }

    pub fn has_moved(&self, session: &str) -> io::Result<bool> {
        Ok(self.moved.read()?.iter().any(|it| it.session == session))
    }

    pub fn record(&self, session: &str, conversation: &str) -> io::Result<()> {
        self.moved.update(|moved| {
            moved.retain(|it| it.session != session);
            moved.push(Moved { session: session.to_owned(), conversation: conversation.to_owned() });
        })
    }
}

/// The workspaces in which Progent has run.
pub fn workspaces(state: &Path) -> Vec<PathBuf> {
    let folders = state.join("workspaces").read_dir().into_iter().flatten().flatten();
    folders.filter_map(|folder| Some(Owner::of(&folder.path()).ok()??.workspace)).collect()
}

/// The result of `session/list`, the latest first.
pub fn list(state: &Path, workspaces: &[PathBuf]) -> anyhow::Result<Value> {
    let mut all = Vec::new();
    for cwd in workspaces {
        let Ok(root) = cwd.canonicalize() else { continue };
        all.extend(Sessions::of(state, &root).all()?.into_iter().map(|(id, listed)| (id, cwd, listed)));
    }
    all.sort_by_key(|(.., listed)| std::cmp::Reverse(listed.changed));
    let describe = |(id, cwd, listed): (String, &PathBuf, Listed)| {
        let changed = jiff::Timestamp::try_from(listed.changed).ok().map(|time| time.to_string());
        json!({"sessionId": id, "cwd": cwd.to_string_lossy(), "title": visible(&listed.title()), "updatedAt": changed})
    };
    Ok(json!({"sessions": Vec::from_iter(all.into_iter().map(describe))}))
}
