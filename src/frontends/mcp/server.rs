//! `progent mcp`: answers a client on stdio, from our own tools or through the proxy. Every call passes the gate.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rmcp::model::{
    ClientNotification, ClientRequest, CustomResult, ErrorCode, ErrorData, ProtocolVersion, ServerCapabilities,
    ServerConfig, ServerResult,
};
use rmcp::service::{NotificationContext, RequestContext, RoleServer, ServerInitializeError, Service, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::{ElicitationHost, Proxy};
use crate::common::call::{Call, ToolDefinition};
use crate::common::text::redact;
use crate::executor::CallContext;
use crate::gate::{Gate, Permit, Prepared, Refusal};
use crate::model::task_policy::{PendingUpdate, RequestPolicy, TaskPolicyManager, TrustedInput, UntrustedResult};
use crate::policy::Verdict;
use crate::tools::Toolbox;
use crate::tools::mcp::Lines;
use crate::tools::mcp::failure;
use crate::tools::mcp::{PROTOCOL, identity};

pub enum Backing {
    /// With the keys to strike from results.
    Own(Toolbox, Vec<String>),
    Proxy(Box<Proxy>),
}

pub struct Server {
    pub(super) gate: Arc<Gate>,
    front: Arc<ElicitationHost>,
    backing: Backing,
    task: Option<(TaskPolicyManager, TrustedInput)>,
    /// Begun at the first request, since it may have a question for the client.
    round: OnceLock<Option<RequestPolicy>>,
    /// As in the agent, only calls of our tools that read run side by side.
    turn: RwLock<()>,
}

pub(super) type Context = RequestContext<RoleServer>;

impl Server {
    /// `front` is the gate's host. With a `task`, a task policy binds too.
    pub fn new(
        gate: Arc<Gate>,
        front: Arc<ElicitationHost>,
        backing: Backing,
        task: Option<(TaskPolicyManager, TrustedInput)>,
    ) -> Self {
        Self { gate, front, backing, task, round: OnceLock::new(), turn: RwLock::default() }
    }

    /// Until stdin ends or `stop` is cancelled. Leaves nothing running.
    pub async fn serve(self, stop: CancellationToken) -> Result<(), String> {
        let (server, lines) = (Arc::new(self), Lines::new(tokio::io::stdin(), tokio::io::stdout()));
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
                    ended = running.waiting() => ended.map(drop).map_err(|error| error.to_string()),
                    never = relay => never,
                }
            }
            Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        stop.cancel();
        match &server.backing {
            Backing::Proxy(proxy) => proxy.upstream.close().await,
            Backing::Own(tools, _) => {
                // A cancelled command still has to be cleared up after.
                let _turn = tokio::time::timeout(Duration::from_secs(5), server.turn.write()).await;
                tools.sandbox.stop_all("the client left", &server.caller(&CancellationToken::new())).await;
            }
        }
        outcome
    }

    fn caller(&self, cancel: &CancellationToken) -> CallContext {
        CallContext { gate: self.gate.clone(), call_id: None, cancel: cancel.clone() }
    }

    fn round(&self) -> Option<&RequestPolicy> {
        self.round
            .get_or_init(|| {
                self.task.as_ref().map(|(task_policies, trusted)| task_policies.begin(trusted.clone(), None))
            })
            .as_ref()
    }

    /// The verdict, and the policy model's first step. That is shown `asked`, the call in the client's own words,
    /// because defaults are a server's text.
    pub(super) async fn admit<T>(
        &self,
        asked: Call,
        prepared: Prepared<T>,
    ) -> (Result<Permit<T>, Refusal>, Option<PendingUpdate>) {
        let ruling = self.gate.authorize(prepared, None).await;
        let update = self.round().and_then(|round| round.call_made(asked, ruling.is_err()));
        (ruling, update)
    }

    pub(super) fn result_known(&self, update: Option<PendingUpdate>, result: impl FnOnce() -> String) {
        if let Some((round, update)) = self.round().zip(update) {
            round.result_known(update, UntrustedResult::result(&result()));
        }
    }

    async fn answer(&self, method: &str, mut params: Value, context: &Context) -> Result<Value, ErrorData> {
        let ended = self.gate.ended().map(|reason| Refusal { verdict: Verdict::Terminate, ..Refusal::denied(reason) });
        let mut call = || {
            let args = params.get_mut("arguments").and_then(Value::as_object_mut).map(std::mem::take);
            Call::new(params["name"].as_str().unwrap_or_default(), args.unwrap_or_default())
        };
        let interrupted = || Err(failure("cancelled"));
        match (method, &self.backing, ended) {
            ("ping", ..) => Ok(json!({})),
            ("tools/list", _, Some(_)) => Ok(json!({"tools": []})),
            ("tools/call", _, Some(refusal)) => Ok(text_result(refusal.for_model(), false)),
            (_, _, Some(refusal)) => Err(ErrorData::invalid_request(refusal.for_model(), None)),
            ("tools/list", Backing::Own(tools, _), _) => Ok(self.list_own(tools)),
            ("tools/call", Backing::Own(tools, keys), _) => {
                let (text, ok) = self.call_own(tools, keys, call(), context).await.unwrap_or_default();
                Ok(text_result(text, ok))
            }
            (_, Backing::Own(..), _) => Err(unknown_method(method)),
            ("tools/call", Backing::Proxy(proxy), _) => {
                context.ct.run_until_cancelled(proxy.call(self, call(), context)).await.unwrap_or_else(interrupted)
            }
            (_, Backing::Proxy(proxy), _) => {
                let answer = proxy.answer(self, method, params, context);
                context.ct.run_until_cancelled(answer).await.unwrap_or_else(interrupted)
            }
        }
    }

    fn list_own(&self, tools: &Toolbox) -> Value {
        let layers = self.gate.layers();
        let listed = |tool: &ToolDefinition| {
            let (name, hints) = (tool.name(), json!({"readOnlyHint": tools.only_reads(tool.name())}));
            json!({"name": name, "description": tool.description(), "inputSchema": tool.parameters(), "annotations": hints})
        };
        json!({"tools": tools.definitions().filter(|tool| layers.may_permit(tool)).map(listed).collect::<Value>()})
    }

    /// The result's text and whether it is a success; nothing if it was cancelled before it started.
    async fn call_own(
        &self,
        tools: &Toolbox,
        keys: &[String],
        call: Call,
        context: &Context,
    ) -> Option<(String, bool)> {
        let shares = tools.only_reads(&call.tool) && self.gate.layers().is_steady_for(&call.tool);
        let turn = async {
            if shares { Either::Left(self.turn.read().await) } else { Either::Right(self.turn.write().await) }
        };
        let _turn = context.ct.run_until_cancelled(turn).await?;
        let (prepared, note) = match tools.prepare_strictly(call) {
            Ok(prepared) => prepared,
            Err(error) => return Some((format!("Error: {error}"), false)),
        };
        let (ruling, update) =
            context.ct.run_until_cancelled(self.admit(prepared.intent.call.clone(), prepared)).await?;
        let (mut text, ok) = match ruling {
            Ok(permit) => {
                let output = tools.run(permit, &context.id.to_string(), &self.caller(&context.ct)).await;
                (output.content, output.ok)
            }
            Err(refusal) => (refusal.for_model(), false),
        };
        text.extend(note.map(|note| format!("\nNote: {note}")));
        let text = redact(text, keys);
        self.result_known(update, || text.clone());
        Some((text, ok))
    }
}

pub(super) fn text_result(text: String, ok: bool) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": !ok})
}

pub(super) fn unknown_method(method: &str) -> ErrorData {
    ErrorData::new(
        ErrorCode::METHOD_NOT_FOUND,
        format!("`{}` is not offered", crate::common::text::clip(method, 80)),
        None,
    )
}

struct Shared(Arc<Server>);

impl Service<RoleServer> for Shared {
    async fn handle_request(&self, request: ClientRequest, context: Context) -> Result<ServerResult, ErrorData> {
        if let ClientRequest::DiscoverRequest(_) = request {
            // On this a client of a later revision falls back to the handshake.
            return Err(unknown_method(request.method()));
        }
        self.0.front.client.get_or_init(|| context.peer.clone());
        self.0.round();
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
            Backing::Own(..) => (json!({"tools": {}}), None),
            Backing::Proxy(proxy) => (proxy.capabilities(&self.0.gate), proxy.upstream.info["instructions"].as_str()),
        };
        let mut info =
            ServerConfig::new(serde_json::from_value::<ServerCapabilities>(capabilities).unwrap_or_default());
        (info.protocol_version, info.server_info, info.instructions) =
            (PROTOCOL, identity(), instructions.map(Into::into));
        info
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        ProtocolVersion::known_up_to(&PROTOCOL).into()
    }
}
