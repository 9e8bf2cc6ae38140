//! Stands between a client and another server. A request is built anew from what was judged, and never relayed.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rmcp::model::{CustomNotification, ErrorData};
use rmcp::service::{Peer, RequestContext, RoleServer};
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;

use super::reply::{Reply, tool_result, unknown_method};
use crate::common::call::{Args, Call, Completed, READ_FILE, ToolDefinition, ToolError, WRITE_FILE};
use crate::common::text::{clip, suggest};
use crate::executor::{CallContext, Executor, Hook, NotRun, Prepare, Toolset};
use crate::gate::{Gate, Intent, Layers, Permit, Prepared, Refusal};
use crate::host::Output;
use crate::policy::{Policy, Verdict};
use crate::tools::mcp::{ArgumentRoles, Listed, Upstream, server_of, without_descriptions};

const READ: &str = "resources/read";
const PROMPT: &str = "prompts/get";
/// What a shell redirect is judged as.
const REDIRECTS: [&str; 2] = [READ_FILE, WRITE_FILE];

type Context = RequestContext<RoleServer>;
/// Warnings about a policy, and the tools that the policy model may be shown.
type Fitted = (Vec<String>, Vec<ToolDefinition>);

/// The definitions of the policy entries that open a server's resources and prompts.
pub fn resource_privileges() -> [ToolDefinition; 2] {
    let prompt = json!({"name": {"type": "string"}, "arguments": {"type": "object"}});
    [
        ToolDefinition::closed(READ, "Read a resource.", &["uri"], json!({"uri": {"type": "string"}})),
        ToolDefinition::closed(PROMPT, "Fetch a prompt.", &["name"], prompt),
    ]
}

/// The guarded server, and what the config says of its tools' arguments.
pub struct Proxy {
    pub upstream: Upstream,
    roles: ArgumentRoles,
    /// The tools that were last found to fit the policy, which cannot change while we run.
    fitted: std::sync::Mutex<Vec<Arc<Listed>>>,
}

impl Proxy {
    pub fn new(upstream: Upstream, roles: ArgumentRoles) -> Self {
        Self { upstream, roles, fitted: Default::default() }
    }

    /// Checks the policy and the marks against the server's tools. Gives warnings, and what the policy model may
    /// know of the tools. `own` are the built-in ones.
    pub async fn fit(&self, policy: &Policy, own: &[ToolDefinition]) -> Result<Fitted, ToolError> {
        let listed = self.upstream.tools().await.map_err(|error| ToolError::Failed(error.message.into()))?;
        let mut tools: Vec<_> = listed.iter().map(|tool| tool.definition.clone()).collect();
        for tool in &tools {
            self.roles.fit(tool, policy)?;
        }
        let mut blinded: Vec<_> =
            tools.iter().filter(|tool| policy.may_permit(tool)).map(without_descriptions).collect();
        let names = || listed.iter().map(|tool| tool.definition.name());
        let is_new = |name: &str| names().all(|known| known != name);
        let redirects = own.iter().filter(|tool| self.roles.splits_lines() && REDIRECTS.contains(&tool.name()));
        for tool in redirects.cloned().chain(resource_privileges()).filter(|tool| is_new(tool.name())) {
            if policy.may_permit(&tool) {
                blinded.push(tool.clone());
            }
            tools.push(tool);
        }
        let mut warnings = policy.fit(&tools).map_err(|error| ToolError::Invalid(error.to_string()))?;
        for unknown in self.roles.tools().filter(|name| is_new(name) && server_of(name).is_none()) {
            warnings
                .push(format!("the config marks `{unknown}`, but there is no such tool{}", suggest(unknown, names())));
        }
        Ok((warnings, blinded))
    }

    pub(super) fn capabilities(&self, gate: &Gate) -> Value {
        let mut capabilities = json!({"tools": {"listChanged": true}});
        for (capability, opening) in ["resources", "prompts"].into_iter().zip(resource_privileges()) {
            if self.upstream.offers(capability) && gate.layers().may_permit(&opening) {
                capabilities[capability] = json!({"listChanged": true});
            }
        }
        capabilities
    }

    /// Tells the client whenever one of the server's lists changes.
    pub(super) async fn relay_changes(&self, client: &Peer<RoleServer>) {
        let mut changes = self.upstream.list_changes();
        loop {
            let method = match changes.recv().await {
                Ok(change) => change.method().to_owned(),
                Err(RecvError::Lagged(_)) => "notifications/tools/list_changed".to_owned(),
                Err(RecvError::Closed) => return,
            };
            if let Err(error) = client.send_notification(CustomNotification::new(method, None).into()).await {
                tracing::debug!(%error, "the client is not told that a list has changed");
            }
        }
    }

    /// Checks that a tool still fits the policy, since a server may change its tools at any time.
    fn usable(&self, tool: &Arc<Listed>, gate: &Gate) -> Result<(), ToolError> {
        let name = tool.definition.name();
        let mut fitted = crate::common::state::lock(&self.fitted);
        if fitted.iter().any(|known| Arc::ptr_eq(known, tool)) {
            return Ok(());
        }
        if [READ, PROMPT].contains(&name) {
            return Err(ToolError::Invalid(format!("a tool may not be called `{name}`")));
        }
        let changed = |fault| ToolError::Invalid(format!("the tool has changed: {fault}"));
        self.roles.fit(&tool.definition, &gate.layers().file).map_err(changed)?;
        // What only this list still holds has been replaced.
        fitted.retain(|known| Arc::strong_count(known) > 1);
        fitted.push(tool.clone());
        Ok(())
    }

    /// A server may have a `write_file` of its own, and the policy's conditions are then on that tool's arguments.
    /// They would all hold for a redirect's `file_path`.
    fn aim_redirects(&self, mut intent: Intent, tools: &[Arc<Listed>]) -> Intent {
        let is_redirect = |call: &Call| call.tool != intent.call.tool && REDIRECTS.contains(&call.tool.as_str());
        for call in intent.checks.iter_mut().map(|check| &mut check.call).filter(|call| is_redirect(call)) {
            let Some(theirs) = tools.iter().find(|tool| tool.definition.name() == call.tool) else { continue };
            match self.roles.paths_of(&call.tool) {
                [name] => call.args = call.args.values().map(|path| (name.clone(), path.clone())).collect(),
                _ if theirs.definition.argument("file_path").is_some() => {}
                _ => intent
                    .deny_reasons
                    .push(format!("a redirect cannot be judged until {} has one marked path", call.tool)),
            }
        }
        intent
    }

    /// The server's tools as they are now, less those that the policy never allows or no longer fits.
    async fn list_tools(&self, layers: &Layers, gate: &Gate) -> Result<Value, ErrorData> {
        self.upstream.invalidate_tools();
        let tools = self.upstream.tools().await?;
        let permitted = tools.iter().filter(|tool| layers.may_permit(&tool.definition));
        let shown: Vec<_> = permitted.filter(|tool| self.usable(tool, gate).is_ok()).map(|tool| &tool.raw).collect();
        tracing::debug!(listed = tools.len(), shown = shown.len(), "the server's tools are listed");
        Ok(json!({"tools": shown}))
    }

    /// `call` is a tool's call, or else the method with its parameters.
    pub(super) async fn answer(
        &self,
        method: &str,
        call: Call,
        request: &Context,
        executor: &Executor,
        context: &CallContext,
        hooks: &[&dyn Hook],
    ) -> Result<Value, ErrorData> {
        let gate = &*executor.gate;
        let layers = executor.gate.layers();
        let [read, prompt] = resource_privileges();
        // A list needs the privilege that opens its items. `filter` names the list in the reply, and an item's key.
        let (opening, filter) = match method {
            "tools/call" => {
                return match self.upstream.tools().await {
                    Ok(tools) => {
                        let tools = ServerTools { proxy: self, tools: &tools, gate, request };
                        executor.execute(&tools, call, context, hooks).await.0
                    }
                    Err(error) => Ok(tool_result(executor.without_secrets(Output::failed(error.message)))),
                };
            }
            "tools/list" => return self.list_tools(&layers, gate).await,
            READ | PROMPT => {
                let definition = if method == READ { read } else { prompt };
                let opening = Opening { upstream: &self.upstream, definition, request };
                return executor.execute(&opening, call, context, hooks).await.0;
            }
            "resources/list" => (read, Some(("resources", "uri"))),
            "resources/templates/list" => (read, None),
            "prompts/list" => (prompt, Some(("prompts", "name"))),
            _ => return Err(unknown_method(method)),
        };
        if !layers.may_permit(&opening) {
            let refusal = Refusal::denied(format!("the policy does not allow `{}`", opening.name()));
            return Reply::<false>::from(NotRun::Refused(refusal)).0;
        }
        let mut params = Args::new();
        if let Some(cursor) = call.text("cursor") {
            params.insert("cursor".into(), cursor.into());
        }
        let mut page = self.upstream.request(method, params.into(), |_| async {}).await?;
        if let Some((list, key)) = filter
            && let Some(Value::Array(items)) = page.get_mut(list)
        {
            let intent = |item: &Value| opened(&Call::with(opening.name(), key, item[key].clone()));
            items.retain(|item| layers.judge(&intent(item)).without_task_policy() >= Verdict::Ask);
        }
        executor.without_secrets(Reply::<false>(Ok(page))).0
    }
}

/// The server's tools as they are listed now, for one request of the client's.
struct ServerTools<'a> {
    proxy: &'a Proxy,
    tools: &'a [Arc<Listed>],
    gate: &'a Gate,
    request: &'a Context,
}

impl<'a> Prepare for ServerTools<'a> {
    /// Nothing for a call that is refused whatever the policy says.
    type Action = Option<(&'a Listed, Args)>;

    fn prepare(&self, asked: Call) -> Result<Prepared<Self::Action>, ToolError> {
        let Self { proxy, tools, gate, .. } = *self;
        let refused = |why: &dyn std::fmt::Display| Ok(Prepared::new(Intent::refused(asked.clone(), why), None));
        let Some(tool) = tools.iter().find(|tool| tool.definition.name() == asked.tool) else {
            return refused(&format!("unknown tool `{}`", clip(&asked.tool, 80)));
        };
        let Completed { call, note } =
            match proxy.usable(tool, gate).map(|()| tool.definition.complete(asked.args.clone())) {
                Err(why) => return refused(&why),
                // What is wrong with the arguments would describe a tool that is hidden.
                Ok(Err(_)) if !gate.layers().may_permit(&tool.definition) => return refused(&"it is never allowed"),
                Ok(completed) => completed?,
            };
        let (intent, args) = proxy.roles.spell_out(&tool.definition, call, proxy.upstream.folder.as_deref());
        let mut prepared = Prepared::new(proxy.aim_redirects(intent, tools), Some((&**tool, args)));
        prepared.note = note;
        Ok(prepared)
    }
}

impl Toolset for ServerTools<'_> {
    type Output = Reply<true>;

    async fn run(&self, permit: Permit<Self::Action>, _: &CallContext) -> Reply<true> {
        let Some((tool, args)) = permit.into_inner() else { return Reply(Ok(tool_result(Output::failed("not run")))) };
        let result = self.proxy.upstream.call(tool, args, |report| progress(self.request, report)).await;
        Reply(result.or_else(|error| Ok(tool_result(Output::failed(error.message)))))
    }
}

/// The reading of a resource or a prompt, which is judged like a call.
struct Opening<'a> {
    upstream: &'a Upstream,
    definition: ToolDefinition,
    request: &'a Context,
}

impl Prepare for Opening<'_> {
    type Action = Args;

    fn prepare(&self, call: Call) -> Result<Prepared<Args>, ToolError> {
        let call = self.definition.complete(call.args)?.call;
        Ok(Prepared::new(opened(&call), call.args))
    }
}

impl Toolset for Opening<'_> {
    type Output = Reply<false>;

    async fn run(&self, permit: Permit<Args>, _: &CallContext) -> Reply<false> {
        let method = self.definition.name();
        let params = permit.into_inner().into();
        Reply(self.upstream.request(method, params, |report| progress(self.request, report)).await)
    }
}

/// A URI is judged as text, so it must not lead back out of the prefix that a rule allows.
fn opened(call: &Call) -> Intent {
    let uri = percent_decode_str(call.text("uri").unwrap_or_default()).decode_utf8_lossy();
    if uri.contains(char::is_control) || uri.split(['/', '\\', '?', '#']).any(|part| part.trim() == "..") {
        return Intent::refused(call.clone(), "a URI may hold no `..` and no control character");
    }
    Intent::plain(call.clone())
}

/// Passes a report on under the client's own token, if it asked for reports.
async fn progress(context: &Context, mut report: Value) {
    if let Some(token) = context.meta.get_progress_token() {
        report["progressToken"] = json!(token);
        let notification = CustomNotification::new("notifications/progress", Some(report));
        // A client that has gone needs no report, and the call does not depend on it.
        drop(context.peer.send_notification(notification.into()).await);
    }
}
