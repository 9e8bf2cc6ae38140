//! Answers the client's messages in the order in which they come. It never waits for a turn that could ask a question.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::mcp_servers::McpServer;
use super::prompt::Block;
use super::rpc::{Client, Code, Error, Message, parse};
use super::session::{Earlier, Handle, Opening};
use super::{stored, terminal};
use crate::common::text::clip;
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::settings::state_dir;

pub struct Server {
    flags: Flags,
    client: Arc<Client>,
    is_initialized: bool,
    has_terminals: bool,
    sessions: HashMap<String, Handle>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Open {
    cwd: PathBuf,
    mcp_servers: Option<Vec<McpServer>>,
}

#[derive(Deserialize)]
struct Prompt {
    prompt: Vec<Block>,
}

#[derive(Deserialize)]
struct List {
    cwd: Option<PathBuf>,
}

fn string<'a>(params: &'a Value, name: &str) -> Result<&'a str, Error> {
    params[name]
        .as_str()
        .ok_or_else(|| Code::InvalidParams.because(format!("invalid params: `{name}` must be a string")))
}

fn ensure_absolute(cwd: &Path) -> Result<(), Error> {
    let fault = || Code::InvalidParams.because(format!("`cwd` must be an absolute path, not `{}`", cwd.display()));
    cwd.is_absolute().then_some(()).ok_or_else(fault)
}

/// Whatever the client's version, the answer is the only one that we speak. Some clients write theirs in quotes.
fn ensure_version(version: &Value) -> Result<(), Error> {
    let digits = version.as_str().map_or_else(|| version.to_string(), str::to_owned);
    let fault = |_| Code::InvalidParams.because("invalid params: `protocolVersion` must be a whole number, such as 1");
    digits.parse::<u16>().map(drop).map_err(fault)
}

fn capabilities() -> Value {
    json!({
        "protocolVersion": 1,
        "agentInfo": {"name": "progent", "title": "Progent", "version": env!("CARGO_PKG_VERSION")},
        "agentCapabilities": {
            "loadSession": true,
            "promptCapabilities": {"image": true, "audio": false, "embeddedContext": true},
            "mcpCapabilities": {"http": true, "sse": false},
            "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
        },
        "authMethods": [],
    })
}

impl Server {
    pub fn new(flags: Flags, client: Arc<Client>) -> Self {
        Self { flags, client, is_initialized: false, has_terminals: false, sessions: HashMap::new() }
    }

    pub async fn handle(&mut self, message: Message) {
        match message {
            Message::Request { id, method, params } => {
                if let Some(result) = self.request(&id, &method, params).await.transpose() {
                    self.client.respond(&id, result);
                }
            }
            Message::Notification { method, params } => self.notification(&method, &params),
            Message::Response { id, result } => self.client.deliver(&id, result),
            Message::Invalid { id, error } => self.client.respond(&id, Err(error)),
        }
    }

    pub async fn close_all(&mut self) {
        join_all(self.sessions.drain().map(|(_, session)| session.close())).await;
    }

    /// Nothing if a session sends the result.
    async fn request(&mut self, id: &Value, method: &str, params: Value) -> Result<Option<Value>, Error> {
        match method {
            "initialize" => {
                ensure_version(&params["protocolVersion"])?;
                (self.is_initialized, self.has_terminals) = (true, terminal::is_offered(&params));
                Ok(Some(capabilities()))
            }
            _ if method.starts_with("session/") && !self.is_initialized => {
                Err(Code::InvalidRequest.because("`initialize` must come first"))
            }
            "authenticate" => {
                Err(Code::InvalidParams.because("Progent has no login; it reads a key from the .env beside its config"))
            }
            "session/new" => self.open(id, None, parse(params)?).await.map(|()| None),
            "session/load" | "session/resume" => {
                let session = string(&params, "sessionId")?.to_owned();
                self.sessions.get(&session).map(Handle::ensure_idle).transpose()?;
                let earlier = Earlier { id: session, replays: method == "session/load" };
                self.open(id, Some(earlier), parse(params)?).await.map(|()| None)
            }
            "session/prompt" => self.session(&params)?.prompt(id, parse::<Prompt>(params)?.prompt).map(|()| None),
            "session/set_mode" => self.session(&params)?.set_mode(string(&params, "modeId")?).map(|()| Some(json!({}))),
            "session/list" => self.list(parse(params)?).map(Some),
            "session/close" => {
                self.close(&self.session(&params)?.id.clone()).await;
                Ok(Some(json!({})))
            }
            _ => Err(Code::MethodNotFound.because(format!("unknown method `{}`", clip(method, 80)))),
        }
    }

    /// One that is unknown, or that finds no turn to cancel, is ignored.
    fn notification(&self, method: &str, params: &Value) {
        let turns = match method {
            "session/cancel" => self.session(params).map(|session| session.host.turns()).unwrap_or_default(),
            "$/cancel_request" => {
                let all = self.sessions.values().flat_map(|session| session.host.turns());
                all.filter(|turn| turn.request == params["requestId"]).collect()
            }
            _ => Vec::new(),
        };
        turns.iter().for_each(|turn| turn.cancel.cancel());
    }

    fn session(&self, params: &Value) -> Result<&Handle, Error> {
        let id = string(params, "sessionId")?;
        self.sessions.get(id).ok_or_else(|| Code::NotFound.because(format!("session `{}` not found", clip(id, 60))))
    }

    async fn open(
        &mut self,
        request: &Value,
        earlier: Option<Earlier>,
        Open { cwd, mcp_servers }: Open,
    ) -> Result<(), Error> {
        self.ensure_usable(&cwd)?;
        if let Some(open) = earlier.as_ref().and_then(|earlier| self.sessions.get(&earlier.id)) {
            if open.host.cwd.canonicalize().ok() != cwd.canonicalize().ok() {
                return Err(Code::InvalidParams.because(format!("the session belongs to {}", open.host.cwd.display())));
            }
            // It is opened afresh, since the client may name other servers now.
            self.close(&open.id.clone()).await;
        }
        let (request, flags, servers) = (request.clone(), self.flags.clone(), mcp_servers.unwrap_or_default());
        let opening = Opening { request, flags, cwd, servers, earlier, has_terminals: self.has_terminals };
        let session = Handle::open(opening, self.client.clone()).await?;
        self.sessions.insert(session.id.clone(), session);
        Ok(())
    }

    async fn close(&mut self, id: &str) {
        if let Some(session) = self.sessions.remove(id) {
            session.close().await;
        }
    }

    fn ensure_usable(&self, cwd: &Path) -> Result<(), Error> {
        ensure_absolute(cwd)?;
        let unusable =
            |cause| Code::InvalidParams.because(format!("cannot use {} as the workspace: {cause}", cwd.display()));
        let root = cwd.canonicalize().map_err(|error| unusable(error.to_string()))?;
        match &self.flags.places.workspace {
            _ if !root.is_dir() => Err(unusable("it is not a folder".to_owned())),
            Some(bound) if !bound.canonicalize().is_ok_and(|bound| root.starts_with(bound)) => {
                Err(unusable(format!("it is outside --workspace {}", bound.display())))
            }
            _ => Ok(()),
        }
    }

    fn list(&self, List { cwd }: List) -> Result<Value, Error> {
        cwd.as_deref().map(ensure_absolute).transpose()?;
        let state = state_dir()?;
        let mut workspaces = cwd.map_or_else(|| stored::workspaces(&state), |cwd| vec![cwd]);
        workspaces.retain(|cwd| self.ensure_usable(cwd).is_ok());
        Ok(stored::list(&state, &workspaces)?)
    }
}
