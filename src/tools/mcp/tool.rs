//! Another server's tool as one of the agent's. All that the server says is untrusted, and limited in size.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::argument_roles::ArgumentRoles;
use super::connection::Connection;
use super::images::take_images;
use super::pins::BEHAVIOUR;
use super::upstream::Listed;
use crate::common::call::{Call, ToolDefinition, ToolError};
use crate::common::text::{abridge, clip, count};
use crate::gate::Prepared;
use crate::host::Output;
use crate::tools::action::{Action, action};
use crate::tools::tool::{Tool, Toolbox};

/// The longest function name that providers take.
const MAX_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 2000;
const MAX_SCHEMA_BYTES: usize = 16 << 10;
const MAX_RESULT_BYTES: usize = 50_000;
/// Of the arguments that the policy model is told of: how many, and how long a name.
const MAX_BLIND: usize = 32;

/// The SERVER of `mcp__SERVER__TOOL`.
pub fn server_of(name: &str) -> Option<&str> {
    let (server, tool) = name.strip_prefix("mcp__")?.split_once("__")?;
    (!server.is_empty() && !tool.is_empty() && !name.contains('*')).then_some(server)
}

/// What policies and the model call a server's tool.
pub fn tool_name(server: &str, tool: &str) -> String {
    format!("mcp__{server}__{}", tool.replace(|c| !is_name_character(c), "_"))
}

pub fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// The definition without a sentence of the server's: only the names and types of its arguments.
pub fn without_descriptions(tool: &ToolDefinition) -> ToolDefinition {
    const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];
    let known_type = |schema: &Value| TYPES.into_iter().find(|name| schema["type"] == *name);
    let typed = |schema: &Value| known_type(schema).map_or(json!({}), |name| json!({"type": name}));
    let plain = tool.arguments().filter(|(name, _)| name.len() <= MAX_BLIND && name.chars().all(is_name_character));
    let properties: Map<_, _> = plain.take(MAX_BLIND).map(|(name, schema)| (name.to_owned(), typed(schema))).collect();
    let required: Vec<_> = properties.keys().filter(|name| tool.requires(name)).collect();
    let mut parameters = json!({"type": "object", "properties": properties, "required": required});
    // No schema lists an argument with no name, so only an open one accepts it.
    if tool.accepts("") {
        parameters["additionalProperties"] = true.into();
    }
    ToolDefinition::new(tool.name(), "An outside tool; it may reach beyond the sandbox.", parameters)
        .behaving_like(tool)
}

/// What a model can read of a tool's result, which is also all that can be the origin of a value.
///
/// `structuredContent` counts, for both, only when the result has no other content.
pub fn text_of(result: &Value) -> String {
    let parts: Vec<String> = result["content"].as_array().into_iter().flatten().map(text_of_part).collect();
    match result.get("structuredContent") {
        Some(structured) if parts.is_empty() => structured.to_string(),
        _ => parts.join("\n"),
    }
}

fn text_of_part(part: &Value) -> String {
    if let Some(text) = part["text"].as_str().or(part["resource"]["text"].as_str()) {
        text.to_owned()
    } else if let Some(uri) = part["uri"].as_str() {
        format!("[a link to {uri}]")
    } else {
        format!("[{} content, not shown]", clip(part["type"].as_str().unwrap_or("unknown"), 20))
    }
}

/// One tool of a server, under the name that policies and the model know it by.
pub struct McpTool {
    pub definition: ToolDefinition,
    listed: Arc<Listed>,
    connection: Arc<Connection>,
    /// Where its server starts, if we start it.
    folder: Option<PathBuf>,
    roles: Arc<ArgumentRoles>,
}

impl McpTool {
    pub fn new(
        connection: Arc<Connection>,
        listed: Arc<Listed>,
        folder: Option<PathBuf>,
        roles: Arc<ArgumentRoles>,
    ) -> Self {
        let theirs = &listed.definition;
        let name = tool_name(&connection.name, theirs.name());
        let definition =
            ToolDefinition::new(name, clip(theirs.description(), MAX_DESCRIPTION), theirs.parameters().clone())
                .behaving_like(theirs);
        Self { definition, listed, connection, folder, roles }
    }

    /// Fails for a definition that a provider would refuse, and every request along with it.
    pub fn check(&self) -> Result<(), ToolError> {
        let schema = self.definition.parameters();
        if self.definition.name().len() > MAX_NAME {
            Err(ToolError::Invalid(format!("its name has more than {MAX_NAME} characters")))
        } else if schema.to_string().len() > MAX_SCHEMA_BYTES {
            Err(ToolError::Invalid(format!("its schema is larger than {} KiB", MAX_SCHEMA_BYTES >> 10)))
        } else if schema["type"] != "object" || !jsonschema::meta::is_valid(&without_dialect(schema)) {
            Err(ToolError::Invalid("its schema is not a JSON Schema of an object".into()))
        } else {
            Ok(())
        }
    }

    /// All that a model is told of it, what it is called on its server, and whether it is free of task policies.
    pub fn identity(&self) -> Value {
        let name = self.listed.definition.name();
        let tool = &self.definition;
        let behaviour = json!({"onlyLooksUp": tool.is_lookup(), "outputSchema": tool.output});
        json!({"name": name, "description": tool.description(), "inputSchema": tool.parameters(), BEHAVIOUR: behaviour})
    }
}

/// Draft 7 admits what the later drafts add, and the tuples that they took away.
fn without_dialect(schema: &Value) -> Value {
    let mut schema = schema.clone();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema
}

impl Tool for McpTool {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let (mut intent, args) = self.roles.spell_out(&self.definition, call, self.folder.as_deref());
        if tools.runner.is_in_draft() && self.definition.annotations["readOnlyHint"] != true {
            intent.ask_reasons.push("this tool may change something outside the draft".to_owned());
        }
        let connection = self.connection.clone();
        let listed = self.listed.clone();
        let run = action(async move |run| {
            let upstream = match run.context.cancel.run_until_cancelled(connection.upstream(&run.context.gate)).await {
                None => return Output::failed("interrupted before the call was sent"),
                Some(Err(error)) => return Output::failed(format!("the server had gone, and is not back: {error}")),
                Some(Ok(upstream)) => upstream,
            };
            match run.context.cancel.run_until_cancelled(upstream.call(&listed, args, |_| async {})).await {
                None => Output::failed("interrupted; the server was told, but may have acted"),
                Some(Err(error)) => Output::failed(clip(&error.message, 2000)),
                Some(Ok(result)) => output_of(result).await,
            }
        });
        Ok(Prepared::new(intent, run))
    }
}

/// A server's result as the model is given it.
async fn output_of(mut result: Value) -> Output {
    // Decoding and scaling images takes too long for the runtime's own threads.
    let taken = tokio::task::spawn_blocking(move || (take_images(&mut result), result)).await;
    let Ok((images, result)) = taken else {
        return Output::failed("the call ran, but its images cannot be read");
    };
    let text = abridge(&text_of(&result), MAX_RESULT_BYTES, "\n[… the middle is left out …]\n");
    if result["isError"] == true {
        let failed = Output::failed(text);
        return Output { summary: clip(&failed.summary, 200), images, ..failed };
    }
    let summary = count(text.lines().count(), "line");
    let text = if text.is_empty() { "(no output)".to_owned() } else { text };
    Output { images, ..Output::done(text, summary) }
}
