//! Answers the client's messages in the order in which they come. It never waits for a turn that could ask a question.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AgentCapabilities, CancelNotification, CloseSessionResponse, ErrorCode, Implementation, InitializeResponse,
    ListSessionsRequest, ListSessionsResponse, LoadSessionRequest, McpCapabilities, NewSessionRequest,
    PromptCapabilities, ResumeSessionRequest, SessionCapabilities, SessionCloseCapabilities, SessionListCapabilities,
    SessionResumeCapabilities, SetSessionModeResponse,
};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::error::Error;
use super::handle::Handle;
use super::incoming::{self, parse};
use super::mcp_servers::{self, EditorServer};
use super::rpc::{Client, Message};
use super::session::{Earlier, Opening};
use super::{stored, terminal};
use crate::common::text::clip;
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::settings::state_dir;

/// One editor's connection, with its open sessions.
pub struct Server {
    flags: Flags,
    client: Arc<Client>,
    is_initialized: bool,
    has_terminals: bool,
    sessions: HashMap<String, Handle>,
}

/// What comes of a request that is accepted.
enum Reply {
    Now(Value),
    /// The session sends the response itself, in order with its updates.
    BySession,
}

impl Server {
    pub fn new(flags: Flags, client: Arc<Client>) -> Self {
        Self { flags, client, is_initialized: false, has_terminals: false, sessions: HashMap::new() }
    }

    pub async fn handle(&mut self, message: Message) {
        match message {
            Message::Request { id, method, params } => match self.request(&id, &method, params).await {
                Ok(Reply::Now(result)) => self.client.respond(&id, Ok(result)),
                Ok(Reply::BySession) => {}
                Err(error) => self.client.respond(&id, Err(error)),
            },
            Message::Notification { method, params } => self.notification(&method, params),
            Message::Response { id, result } => self.client.deliver(&id, result),
            Message::Invalid { id, error } => self.client.respond(&id, Err(error)),
        }
    }

    pub async fn close_all(&mut self) {
        join_all(self.sessions.drain().map(|(_, session)| session.close())).await;
    }

    async fn request(&mut self, id: &Value, method: &str, params: Value) -> Result<Reply, Error> {
        tracing::debug!(?id, method = ?clip(method, 80), "the editor sent a request");
        match method {
            "initialize" => {
                let request = incoming::initialize(params)?;
                self.is_initialized = true;
                self.has_terminals = terminal::is_offered(&request.client_capabilities);
                Ok(Reply::Now(json!(introduction())))
            }
            _ if method.starts_with("session/") && !self.is_initialized => {
                Err(Error::invalid_request("`initialize` must come first"))
            }
            "authenticate" => {
                Err(Error::invalid_params("Progent has no login; it reads a key from the .env beside its config"))
            }
            "session/new" => self.new_session(id, params).await,
            "session/load" => self.load_session(id, params).await,
            "session/resume" => self.resume_session(id, params).await,
            "session/prompt" => {
                let session = self.session(incoming::session_id(&params)?)?;
                session.prompt(id, incoming::prompt(params)?.prompt)?;
                Ok(Reply::BySession)
            }
            "session/set_mode" => {
                let session = self.session(incoming::session_id(&params)?)?;
                session.set_mode(&incoming::set_mode(params)?.mode_id.0)?;
                Ok(Reply::Now(json!(SetSessionModeResponse::new())))
            }
            "session/list" => Ok(Reply::Now(json!(self.list(parse(params)?)?))),
            "session/close" => {
                let request = incoming::close(params)?;
                let session_id = self.session(&request.session_id.0)?.id.clone();
                self.close(&session_id).await;
                Ok(Reply::Now(json!(CloseSessionResponse::new())))
            }
            _ => Err(Error::new(ErrorCode::MethodNotFound, format!("unknown method `{}`", clip(method, 80)))),
        }
    }

    /// One that is unknown, or that finds no turn to cancel, is ignored.
    fn notification(&self, method: &str, params: Value) {
        let turns = match method {
            "session/cancel" => {
                let session = parse(params).and_then(|cancel: CancelNotification| self.session(&cancel.session_id.0));
                session.map(|session| session.host.turns()).unwrap_or_default()
            }
            "$/cancel_request" => {
                // The id is compared as it came, since `rpc` accepts larger numbers than the crate's `RequestId`.
                let all = self.sessions.values().flat_map(|session| session.host.turns());
                all.filter(|turn| turn.request == params["requestId"]).collect()
            }
            _ => Vec::new(),
        };
        tracing::debug!(method = ?clip(method, 80), cancelled_turns = turns.len(), "the editor sent a notification");
        for turn in turns {
            turn.cancel.cancel();
        }
    }

    fn session(&self, id: &str) -> Result<&Handle, Error> {
        self.sessions.get(id).ok_or_else(|| Error::not_found(format!("session `{}` not found", clip(id, 60))))
    }

    async fn new_session(&mut self, id: &Value, mut params: Value) -> Result<Reply, Error> {
        let servers = mcp_servers::take(&mut params)?;
        let request: NewSessionRequest = parse(params)?;
        self.open(id, request.cwd, servers, None).await
    }

    async fn load_session(&mut self, id: &Value, mut params: Value) -> Result<Reply, Error> {
        self.ensure_idle(incoming::session_id(&params)?)?;
        let servers = mcp_servers::take(&mut params)?;
        let request: LoadSessionRequest = parse(params)?;
        let earlier = Earlier { id: request.session_id.to_string(), replays: true };
        self.open(id, request.cwd, servers, Some(earlier)).await
    }

    async fn resume_session(&mut self, id: &Value, mut params: Value) -> Result<Reply, Error> {
        self.ensure_idle(incoming::session_id(&params)?)?;
        let servers = mcp_servers::take(&mut params)?;
        let request: ResumeSessionRequest = parse(params)?;
        let earlier = Earlier { id: request.session_id.to_string(), replays: false };
        self.open(id, request.cwd, servers, Some(earlier)).await
    }

    /// A session that is not open counts as idle.
    fn ensure_idle(&self, session_id: &str) -> Result<(), Error> {
        self.sessions.get(session_id).map_or(Ok(()), Handle::ensure_idle)
    }

    async fn open(
        &mut self,
        request: &Value,
        cwd: PathBuf,
        servers: Vec<EditorServer>,
        earlier: Option<Earlier>,
    ) -> Result<Reply, Error> {
        self.ensure_usable(&cwd)?;
        if let Some(open) = earlier.as_ref().and_then(|earlier| self.sessions.get(&earlier.id)) {
            if open.host.cwd.canonicalize().ok() != cwd.canonicalize().ok() {
                return Err(Error::invalid_params(format!("the session belongs to {}", open.host.cwd.display())));
            }
            // It is opened afresh, since the client may name other servers now.
            self.close(&open.id.clone()).await;
        }
        let opening = Opening {
            request: request.clone(),
            flags: self.flags.clone(),
            cwd,
            servers,
            earlier,
            has_terminals: self.has_terminals,
        };
        let session = Handle::open(opening, self.client.clone()).await?;
        self.sessions.insert(session.id.clone(), session);
        Ok(Reply::BySession)
    }

    async fn close(&mut self, id: &str) {
        if let Some(session) = self.sessions.remove(id) {
            session.close().await;
        }
    }

    /// A workspace must be a folder, and lie within `--workspace` if that is given.
    fn ensure_usable(&self, cwd: &Path) -> Result<(), Error> {
        ensure_absolute(cwd)?;
        let root = cwd.canonicalize().map_err(|error| unusable(cwd, &error.to_string()))?;
        if !root.is_dir() {
            return Err(unusable(cwd, "it is not a folder"));
        }
        if let Some(bound) = &self.flags.places.workspace
            && !bound.canonicalize().is_ok_and(|bound| root.starts_with(bound))
        {
            return Err(unusable(cwd, &format!("it is outside --workspace {}", bound.display())));
        }
        Ok(())
    }

    fn list(&self, request: ListSessionsRequest) -> Result<ListSessionsResponse, Error> {
        if let Some(cwd) = &request.cwd {
            ensure_absolute(cwd)?;
        }
        let state = state_dir()?;
        let mut workspaces = match request.cwd {
            Some(cwd) => vec![cwd],
            None => stored::workspaces(&state),
        };
        workspaces.retain(|cwd| self.ensure_usable(cwd).is_ok());
        Ok(ListSessionsResponse::new(stored::list(&state, &workspaces)?))
    }
}

/// Whatever the client's version, the answer is the only one that we speak.
fn introduction() -> InitializeResponse {
    let sessions = SessionCapabilities::new()
        .list(SessionListCapabilities::new())
        .resume(SessionResumeCapabilities::new())
        .close(SessionCloseCapabilities::new());
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true))
        .session_capabilities(sessions);
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_info(Implementation::new("progent", env!("CARGO_PKG_VERSION")).title("Progent"))
        .agent_capabilities(capabilities)
}

fn ensure_absolute(cwd: &Path) -> Result<(), Error> {
    if !cwd.is_absolute() {
        return Err(Error::invalid_params(format!("`cwd` must be an absolute path, not `{}`", cwd.display())));
    }
    Ok(())
}

fn unusable(cwd: &Path, cause: &str) -> Error {
    Error::invalid_params(format!("cannot use {} as the workspace: {cause}", cwd.display()))
}
