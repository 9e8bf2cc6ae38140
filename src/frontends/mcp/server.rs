//! `progent mcp`: answers a client on stdio, from our own tools or through the proxy. Every call passes the gate.

use std::borrow::Cow;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rmcp::model::{
    ClientNotification, ClientRequest, CustomResult, ErrorData, ProtocolVersion, ServerCapabilities, ServerConfig,
    ServerResult,
};
use rmcp::service::{NotificationContext, RequestContext, RoleServer, ServerInitializeError, Service, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::elicitation::ElicitationHost;
use super::proxy::Proxy;
use super::reply::{Reply, tool_result, unknown_method};
use crate::common::call::{Call, Effect, ToolDefinition};
use crate::executor::{CallContext, Executor, Hook, NotRun};
use crate::model::task_policy::{RequestPolicy, TaskPolicyManager, TrustedInput};
use crate::tools::Toolbox;
use crate::tools::mcp::{Lines, PROTOCOL, failure, identity};

/// Whose tools the client is offered.
pub enum Backing {
    Own(Toolbox),
    Proxy(Box<Proxy>),
}

/// The server for one client.
pub struct Server {
    executor: Executor,
    front: Arc<ElicitationHost>,
    backing: Backing,
    task: Option<Task>,
    /// Begun at the first request, since it may have a question for the client.
    request_policy: OnceLock<Option<RequestPolicy>>,
    /// As in the agent, only calls of our tools that read run side by side.
    turn: RwLock<()>,
}

/// What writes the task policy, and the input from which it does so.
type Task = (TaskPolicyManager, TrustedInput);

type Context = RequestContext<RoleServer>;

impl Server {
    /// `front` is the gate's host. With a `task`, a task policy binds too.
    pub fn new(executor: Executor, front: Arc<ElicitationHost>, backing: Backing, task: Option<Task>) -> Self {
        Self { executor, front, backing, task, request_policy: OnceLock::new(), turn: RwLock::default() }
    }

    /// Until stdin ends or `stop` is cancelled. Leaves nothing running.
    pub async fn serve(self, stop: CancellationToken) -> io::Result<()> {
        let server = Arc::new(self);
        let lines = Lines::new(tokio::io::stdin(), tokio::io::stdout());
        let has_overflowed = lines.has_overflowed.clone();
        let outcome = match Shared(server.clone()).serve_with_ct(lines, stop.clone()).await {
            Ok(running) => {
                let client = running.peer().clone();
                let relay = async {
                    if let Backing::Proxy(proxy) = &server.backing {
                        proxy.relay_changes(&client).await;
                    }
                    std::future::pending().await
                };
                tokio::select! {
                    ended = running.waiting() => ended.map(drop).map_err(io::Error::other),
                    never = relay => never,
                }
            }
            Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
            Err(error) => Err(io::Error::other(error.to_string())),
        };
        tracing::debug!(ok = outcome.is_ok(), "the MCP session has ended");
        stop.cancel();
        match &server.backing {
            Backing::Proxy(proxy) => proxy.upstream.close().await,
            Backing::Own(tools) => {
                // A cancelled command still has to be cleared up after.
                let _turn = tokio::time::timeout(Duration::from_secs(5), server.turn.write()).await;
                tools.runner.stop_all("the client left", &CallContext::new(server.executor.gate.clone())).await;
            }
        }
        if has_overflowed.load(std::sync::atomic::Ordering::Relaxed) {
            return Err(io::Error::other("the client sent a message that is too large: the limit is 64 MiB"));
        }
        outcome
    }

    fn request_policy(&self) -> Option<&RequestPolicy> {
        let begin = |(manager, trusted): &Task| manager.begin(trusted.clone(), None);
        self.request_policy.get_or_init(|| self.task.as_ref().map(begin)).as_ref()
    }

    async fn answer(&self, method: &str, mut params: Value, request: &Context) -> Result<Value, ErrorData> {
        let Self { executor, backing, .. } = self;
        let call_id = Some(request.id.to_string());
        let context = &CallContext { gate: executor.gate.clone(), call_id, cancel: request.ct.clone() };
        let hooks = &Vec::from_iter(self.request_policy().map(|policy| policy as &dyn Hook));
        tracing::debug!(?method, "the client has sent a request");
        let cancelled = || Err(failure("cancelled"));
        match (method, backing, executor.gate.refusal_after_end()) {
            ("ping", ..) => Ok(json!({})),
            ("tools/list", _, Some(_)) => Ok(json!({"tools": []})),
            ("tools/call", _, Some(refusal)) => Reply::<true>::from(NotRun::Ended(refusal)).0,
            (_, _, Some(refusal)) => Reply::<false>::from(NotRun::Ended(refusal)).0,
            ("tools/list", Backing::Own(tools), _) => Ok(self.list_own(tools)),
            ("tools/call", Backing::Own(tools), _) => {
                let call = take_call(&mut params);
                let shares = tools.runs_in_parallel(&call.tool, &executor.gate.layers());
                let turn = async {
                    if shares { Either::Left(self.turn.read().await) } else { Either::Right(self.turn.write().await) }
                };
                let Some(_turn) = request.ct.run_until_cancelled(turn).await else { return cancelled() };
                Ok(tool_result(executor.execute(tools, call, context, hooks).await))
            }
            (_, Backing::Own(_), _) => Err(unknown_method(method)),
            (_, Backing::Proxy(proxy), _) => {
                let call = match method {
                    "tools/call" => take_call(&mut params),
                    _ => Call::new(method, params.as_object().cloned().unwrap_or_default()),
                };
                let answer = proxy.answer(method, call, request, executor, context, hooks);
                request.ct.run_until_cancelled(answer).await.unwrap_or_else(cancelled)
            }
        }
    }

    fn list_own(&self, tools: &Toolbox) -> Value {
        let layers = self.executor.gate.layers();
        json!({"tools": tools.definitions().filter(|tool| layers.may_permit(tool)).map(listed).collect::<Value>()})
    }
}

/// The call in the parameters of `tools/call`.
fn take_call(params: &mut Value) -> Call {
    let args = params.get_mut("arguments").and_then(Value::as_object_mut).map(std::mem::take);
    Call::new(params["name"].as_str().unwrap_or_default(), args.unwrap_or_default())
}

/// One of our tools as an entry of `tools/list`.
fn listed(tool: &ToolDefinition) -> Value {
    let hints = json!({"readOnlyHint": tool.traits.effect == Effect::Reads});
    json!({"name": tool.name(), "description": tool.description(), "inputSchema": tool.parameters(), "annotations": hints})
}

/// The server as the protocol's library holds it, while we keep a handle to clear up with.
struct Shared(Arc<Server>);

impl Service<RoleServer> for Shared {
    async fn handle_request(&self, request: ClientRequest, context: Context) -> Result<ServerResult, ErrorData> {
        if let ClientRequest::DiscoverRequest(_) = request {
            // On this a client of a later revision falls back to the handshake.
            return Err(unknown_method(request.method()));
        }
        self.0.front.client.get_or_init(|| context.peer.clone());
        self.0.request_policy();
        if let ClientRequest::InitializeRequest(_) = request {
            return Ok(self.get_info().into());
        }
        let params = json!(request).get_mut("params").map(Value::take).unwrap_or_default();
        Ok(CustomResult(self.0.answer(request.method(), params, &context).await?).into())
    }

    async fn handle_notification(
        &self,
        _: ClientNotification,
        _: NotificationContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_info(&self) -> ServerConfig {
        let (capabilities, instructions) = match &self.0.backing {
            Backing::Own(_) => (json!({"tools": {}}), None),
            Backing::Proxy(proxy) => {
                (proxy.capabilities(&self.0.executor.gate), proxy.upstream.info["instructions"].as_str())
            }
        };
        let mut info =
            ServerConfig::new(serde_json::from_value::<ServerCapabilities>(capabilities).unwrap_or_default());
        info.protocol_version = PROTOCOL;
        info.server_info = identity();
        info.instructions = instructions.map(Into::into);
        info
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        ProtocolVersion::known_up_to(&PROTOCOL).into()
    }
}
