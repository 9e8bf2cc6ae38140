//! Stands between a client and another server. A request is built anew from what was judged, and never relayed.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rmcp::model::{CustomNotification, ErrorData};
use rmcp::service::{Peer, RoleServer};
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;

use super::Server;
use super::server::{Context, text_result, unknown_method};
use crate::common::call::{Args, Call, Completed, ToolDefinition};
use crate::common::text::{clip, suggest};
use crate::gate::{Gate, Intent, Prepared, Refusal};
use crate::policy::{Policy, Verdict};
use crate::tools::mcp::Listed;
use crate::tools::mcp::{ArgumentRoles, Upstream};
use crate::tools::mcp::{blind, server_of, text_of};

const READ: &str = "resources/read";
const PROMPT: &str = "prompts/get";
/// What a shell redirect is judged as.
const REDIRECTS: [&str; 2] = ["read_file", "write_file"];

/// The definitions of the policy entries that open a server's resources and prompts.
pub fn openings() -> [ToolDefinition; 2] {
    let prompt = json!({"name": {"type": "string"}, "arguments": {"type": "object"}});
    [
        ToolDefinition::closed(READ, "Read a resource.", &["uri"], json!({"uri": {"type": "string"}})),
        ToolDefinition::closed(PROMPT, "Fetch a prompt.", &["name"], prompt),
    ]
}

pub struct Proxy {
    pub upstream: Upstream,
    marks: ArgumentRoles,
    /// The tools that were last found to fit the policy, which cannot change while we run.
    fitted: std::sync::Mutex<Vec<Arc<Listed>>>,
}

impl Proxy {
    pub fn new(upstream: Upstream, marks: ArgumentRoles) -> Self {
        Self { upstream, marks, fitted: Default::default() }
    }

    /// Checks the policy and the marks against the server's tools. Gives warnings, and what the policy model may
    /// know of the tools. `own` are the built-in ones.
    pub async fn fit(
        &self,
        policy: &Policy,
        own: &[ToolDefinition],
    ) -> Result<(Vec<String>, Vec<ToolDefinition>), String> {
        let listed = self.upstream.tools().await.map_err(|error| error.message)?;
        let mut tools: Vec<_> = listed.iter().map(|tool| tool.definition.clone()).collect();
        tools.iter().try_for_each(|tool| self.marks.fit(tool, policy))?;
        let mut blinded: Vec<_> = tools.iter().filter(|tool| policy.may_permit(tool)).map(blind).collect();
        let names = || listed.iter().map(|tool| tool.definition.name());
        let is_new = |name: &str| names().all(|known| known != name);
        let redirects = own.iter().filter(|tool| self.marks.splits_lines() && REDIRECTS.contains(&tool.name()));
        for tool in redirects.cloned().chain(openings()).filter(|tool| is_new(tool.name())) {
            blinded.extend(policy.may_permit(&tool).then(|| tool.clone()));
            tools.push(tool);
        }
        let mut warnings = policy.fit(&tools).map_err(|error| error.to_string())?;
        for stray in self.marks.tools().filter(|name| is_new(name) && server_of(name).is_none()) {
            warnings.push(format!("the config marks `{stray}`, but there is no such tool{}", suggest(stray, names())));
        }
        Ok((warnings, blinded))
    }

    pub(super) fn capabilities(&self, gate: &Gate) -> Value {
        let mut capabilities = json!({"tools": {"listChanged": true}});
        for (capability, opening) in ["resources", "prompts"].into_iter().zip(openings()) {
            if self.upstream.offers(capability) && gate.layers().may_permit(&opening) {
                capabilities[capability] = json!({"listChanged": true});
            }
        }
        capabilities
    }

    pub(super) async fn relay_changes(&self, client: &Peer<RoleServer>) {
        let mut changes = self.upstream.list_changes();
        loop {
            let method = match changes.recv().await {
                Ok(change) => change.method().to_owned(),
                Err(RecvError::Lagged(_)) => "notifications/tools/list_changed".to_owned(),
                Err(RecvError::Closed) => return,
            };
            drop(client.send_notification(CustomNotification::new(method, None).into()).await);
        }
    }

    fn usable(&self, tool: &Arc<Listed>, gate: &Gate) -> Result<(), String> {
        let (name, mut fitted) = (tool.definition.name(), crate::common::state::lock(&self.fitted));
        if fitted.iter().any(|known| Arc::ptr_eq(known, tool)) {
            return Ok(());
        }
        if [READ, PROMPT].contains(&name) {
            return Err(format!("a tool may not be called `{name}`"));
        }
        self.marks
            .fit(&tool.definition, &gate.layers().file)
            .map_err(|fault| format!("the tool has changed: {fault}"))?;
        // What only this list still holds has been replaced.
        fitted.retain(|known| Arc::strong_count(known) > 1);
        fitted.push(tool.clone());
        Ok(())
    }

    pub(super) async fn call(&self, server: &Server, asked: Call, context: &Context) -> Result<Value, ErrorData> {
        let failed = |cause: &str| Ok(text_result(format!("Error: {cause}"), false));
        let tools = match self.upstream.tools().await {
            Ok(tools) => tools,
            Err(error) => return failed(&error.message),
        };
        let barred = |why| (Prepared::new(Intent::barred(asked.clone(), why), None), None);
        let (prepared, note) = match tools.iter().find(|tool| tool.definition.name() == asked.tool) {
            None => barred(format!("unknown tool `{}`", clip(&asked.tool, 80))),
            Some(tool) => {
                match self.usable(tool, &server.gate).map(|()| tool.definition.complete(asked.args.clone())) {
                    Err(why) => barred(why),
                    // What is wrong with the arguments would describe a tool that is hidden.
                    Ok(Err(_)) if !server.gate.layers().may_permit(&tool.definition) => {
                        barred("it is never allowed".into())
                    }
                    Ok(Err(invalid)) => return failed(&invalid),
                    Ok(Ok(Completed { call, note })) => {
                        let (intent, args) =
                            self.marks.spell_out(&tool.definition, call, self.upstream.folder.as_deref());
                        (Prepared::new(self.aim_redirects(intent, &tools), Some((tool, args))), note)
                    }
                }
            }
        };
        let (ruling, update) = server.admit(asked, prepared).await;
        let mut result = match ruling.map(|permit| permit.into_inner()) {
            Ok(Some((tool, args))) => match self.upstream.call(tool, args, |report| progress(context, report)).await {
                Ok(result) => result,
                Err(error) => failed(&error.message)?,
            },
            Ok(None) => failed("not run")?,
            Err(refusal) => text_result(refusal.for_model(), false),
        };
        if let (Some(note), Some(Value::Array(content))) = (note, result.get_mut("content")) {
            content.push(json!({"type": "text", "text": format!("Note: {note}")}));
        }
        server.result_known(update, || text_of(&result));
        Ok(result)
    }

    /// A server may have a `write_file` of its own, and the policy's conditions are then on that tool's arguments.
    /// They would all hold for a redirect's `file_path`.
    fn aim_redirects(&self, mut intent: Intent, tools: &[Arc<Listed>]) -> Intent {
        let is_redirect = |call: &Call| call.tool != intent.call.tool && REDIRECTS.contains(&call.tool.as_str());
        for call in intent.checks.iter_mut().map(|check| &mut check.call).filter(|call| is_redirect(call)) {
            let Some(theirs) = tools.iter().find(|tool| tool.definition.name() == call.tool) else { continue };
            match self.marks.paths_of(&call.tool) {
                [name] => call.args = call.args.values().map(|path| (name.clone(), path.clone())).collect(),
                _ if theirs.definition.argument("file_path").is_some() => {}
                _ => intent.bars.push(format!("a redirect cannot be judged until {} has one marked path", call.tool)),
            }
        }
        intent
    }

    /// Every request but a call.
    pub(super) async fn answer(
        &self,
        server: &Server,
        method: &str,
        params: Value,
        context: &Context,
    ) -> Result<Value, ErrorData> {
        let (layers, [read, prompt]) = (server.gate.layers(), openings());
        let refused = |refusal: Refusal| ErrorData::invalid_request(refusal.for_model(), None);
        let (opening, filter) = match method {
            "tools/list" => {
                self.upstream.doubt_tools();
                let tools = self.upstream.tools().await?;
                let shown = |tool: &&Arc<Listed>| {
                    layers.may_permit(&tool.definition) && self.usable(tool, &server.gate).is_ok()
                };
                return Ok(json!({"tools": tools.iter().filter(shown).map(|tool| &tool.raw).collect::<Vec<_>>()}));
            }
            READ | PROMPT => {
                let opening = if method == READ { read } else { prompt };
                let given = params.as_object().cloned().unwrap_or_default();
                let call = opening.complete(given).map_err(|fault| ErrorData::invalid_params(fault, None))?.call;
                let (ruling, update) = server.admit(call.clone(), Prepared::new(opened(&call), call.args)).await;
                let params = ruling.map_err(refused)?.into_inner().into();
                let result = self.upstream.request(method, params, |report| progress(context, report)).await?;
                server.result_known(update, || result.to_string());
                return Ok(result);
            }
            "resources/list" => (read, Some(("resources", "uri"))),
            "resources/templates/list" => (read, None),
            "prompts/list" => (prompt, Some(("prompts", "name"))),
            _ => return Err(unknown_method(method)),
        };
        if !layers.may_permit(&opening) {
            return Err(refused(Refusal::denied(format!("the policy does not allow `{}`", opening.name()))));
        }
        let cursor: Args =
            params["cursor"].as_str().map(|cursor| ("cursor".into(), cursor.into())).into_iter().collect();
        let mut page = self.upstream.request(method, cursor.into(), |_| async {}).await?;
        if let Some((list, key)) = filter
            && let Some(Value::Array(items)) = page.get_mut(list)
        {
            let intent = |item: &Value| opened(&Call::with(opening.name(), key, item[key].clone()));
            items.retain(|item| layers.judge_as_person(&intent(item)).verdict() >= Verdict::Ask);
        }
        Ok(page)
    }
}

/// A URI is judged as text, so it must not lead back out of the prefix that a rule allows.
fn opened(call: &Call) -> Intent {
    let uri = percent_decode_str(call.text("uri").unwrap_or_default()).decode_utf8_lossy();
    if uri.contains(char::is_control) || uri.split(['/', '\\', '?', '#']).any(|part| part.trim() == "..") {
        return Intent::barred(call.clone(), "a URI may hold no `..` and no control character");
    }
    Intent::plain(call.clone())
}

/// Passes a report on under the client's own token, if it asked for reports.
async fn progress(context: &Context, mut report: Value) {
    if let Some(token) = context.meta.get_progress_token() {
        report["progressToken"] = json!(token);
        let notification = CustomNotification::new("notifications/progress", Some(report));
        drop(context.peer.send_notification(notification.into()).await);
    }
}
