//! Which stored conversation a session is.
//!
//! A session's id is that of its first conversation. The editor keeps that id for good, so it is recorded here where
//! the id leads: the session may be empty so far, or have gone on in another conversation, as after `/clear`.

use std::io;
use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::SessionInfo;
use serde::{Deserialize, Serialize};

use super::calls::sendable;
use crate::agent::conversation::{Conversation, Listed, Store};
use crate::common::state::{List, Owner, workspace_dir};
use crate::common::text::visible;

/// How many sessions are remembered in which nothing has been said. An editor opens one whenever it starts.
const MAX_EMPTY: usize = 200;

/// Where a session's id leads. One that leads to itself stands for a session in which nothing has been said.
#[derive(PartialEq, Serialize, Deserialize)]
struct Link {
    session: String,
    conversation: String,
}

/// The sessions of one workspace.
pub struct Sessions {
    store: Store,
    links: List<Link>,
}

impl Sessions {
    /// `root` is free of symlinks.
    pub fn of(state: &Path, root: &Path) -> Self {
        let links = List::at(workspace_dir(state, root).join("editor-sessions.json"));
        Self { store: Store::of(state, root, Default::default()), links }
    }

    /// Each stored conversation, with the id of the session that leads to it.
    fn all(&self) -> io::Result<Vec<(String, Listed)>> {
        let links = self.links.read()?;
        Ok(self.store.list().into_iter().map(|listed| (session_of(&listed.id, &links), listed)).collect())
    }

    /// The id of the session's conversation, unless nothing has been said in it.
    pub fn conversation(&self, session: &str) -> io::Result<Option<String>> {
        let linked = self.link(session)?.map_or_else(|| session.to_owned(), |link| link.conversation);
        let found = self.all()?.into_iter().find(|(id, listed)| id == session || listed.id == linked);
        Ok(found.map(|(_, listed)| listed.id))
    }

    pub fn is_recorded(&self, session: &str) -> io::Result<bool> {
        Ok(self.link(session)?.is_some())
    }

    /// Notes that the session is now in this conversation.
    pub fn record(&self, session: &str, conversation: &Conversation) -> io::Result<()> {
        // A stored conversation is found by its own id. If it is deleted, the session must not pass for an empty one.
        let is_needed = session != conversation.id || !conversation.is_begun();
        let link = is_needed.then(|| Link { session: session.to_owned(), conversation: conversation.id.clone() });
        if self.link(session)? == link {
            return Ok(());
        }
        self.links.update(|links| {
            links.retain(|known| known.session != session);
            if let Some(link) = link {
                links.push(link);
            }
            let empty = Vec::from_iter((0..links.len()).filter(|at| links[*at].session == links[*at].conversation));
            if empty.len() > MAX_EMPTY {
                links.remove(empty[0]);
            }
        })
    }

    fn link(&self, session: &str) -> io::Result<Option<Link>> {
        Ok(self.links.read()?.into_iter().find(|link| link.session == session))
    }
}

/// The id of the session that leads to a conversation.
fn session_of(conversation: &str, links: &[Link]) -> String {
    if let Some(link) = links.iter().rfind(|link| link.conversation == conversation) {
        return link.session.clone();
    }
    // A conversation whose session has gone on in another needs a new id, or it could not be loaded any more.
    let mut id = conversation.to_owned();
    while links.iter().any(|link| link.session == id) {
        id += "-earlier";
    }
    id
}

/// The workspaces in which Progent has run. One whose record cannot be read is left out.
pub fn workspaces(state: &Path) -> Vec<PathBuf> {
    let folders = state.join("workspaces").read_dir().into_iter().flatten().flatten();
    folders.filter_map(|folder| Some(Owner::of(&folder.path()).ok()??.workspace)).collect()
}

/// The sessions of these workspaces, the latest first.
pub fn list(state: &Path, workspaces: &[PathBuf]) -> anyhow::Result<Vec<SessionInfo>> {
    let mut all = Vec::new();
    for cwd in workspaces {
        let Ok(root) = cwd.canonicalize() else { continue };
        all.extend(Sessions::of(state, &root).all()?.into_iter().map(|(id, listed)| (id, cwd, listed)));
    }
    all.sort_by_key(|(.., listed)| std::cmp::Reverse(listed.changed));
    Ok(all.into_iter().map(|(id, cwd, listed)| describe(id, cwd, &listed)).collect())
}

fn describe(id: String, cwd: &Path, listed: &Listed) -> SessionInfo {
    let changed = jiff::Timestamp::try_from(listed.changed).ok().map(|time| time.to_string());
    SessionInfo::new(id, sendable(cwd)).title(visible(&listed.title())).updated_at(changed)
}
