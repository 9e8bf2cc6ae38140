//! Tool definitions, calls, and the validation of a call's arguments. Knows nothing of policies.

mod unquote;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::common::text::{clip, count, suggest};

/// The arguments of a call, by name.
pub type Args = Map<String, Value>;

/// A tool's name with arguments for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The tool's name.
    pub tool: String,
    /// Its arguments.
    #[serde(default)]
    pub args: Args,
}

impl Call {
    /// A call with these arguments.
    pub fn new(tool: impl Into<String>, args: Args) -> Self {
        Self { tool: tool.into(), args }
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.args.insert(name.to_owned(), value.into());
        self
    }

    /// A call with one argument.
    pub(crate) fn with(tool: &str, name: &str, value: impl Into<Value>) -> Self {
        Self::new(tool, Args::new()).arg(name, value)
    }

    /// The argument `name`, if it is a string.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.args.get(name)?.as_str()
    }

    /// The argument `name`, which the tool's definition requires to be a string.
    pub(crate) fn string(&self, name: &str) -> Result<String, ToolError> {
        self.text(name).map(str::to_owned).ok_or_else(|| ToolError::Invalid(format!("`{name}` must be a string")))
    }

    /// The tool and the start of its subject, on one line.
    pub(crate) fn brief(&self) -> String {
        let subject = clip(self.subject().lines().next().unwrap_or_default(), 200);
        if subject.is_empty() { format!("{} {{}}", self.tool) } else { format!("{} {subject}", self.tool) }
    }

    /// The call as an example for a person to read. A long value is cut, and its size given.
    pub(crate) fn shown(&self) -> String {
        const MAX: usize = 240;
        let argument = |(name, value): (&String, &Value)| {
            let (whole, name) = (value.to_string(), json!(name));
            let size = match value {
                _ if whole.chars().count() <= MAX => return format!("{name}:{whole}"),
                Value::String(text) => count(text.chars().count(), "character"),
                Value::Array(items) => count(items.len(), "item"),
                _ => format!("{} bytes", whole.len()),
            };
            format!("{name}:{} ({size})", clip(&whole, MAX / 4))
        };
        format!("{} {{{}}}", self.tool, self.args.iter().map(argument).collect::<Vec<_>>().join(","))
    }

    /// What the call acts on, in brief: its first argument, which definitions order by importance.
    pub(crate) fn subject(&self) -> String {
        match (self.tool.as_str(), self.text("host"), self.args.get("port"), self.args.values().next()) {
            (CONNECT, Some(host), Some(port), _) => {
                let request = ["method", "path"].map(|name| self.text(name).unwrap_or_default()).join(" ");
                format!("{host}:{port} {request}").trim_end().to_owned()
            }
            (UPDATE_PLAN, ..) => String::new(),
            (APPLY_PATCH, .., Some(Value::String(patch))) => {
                let files = patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(" File: "));
                Vec::from_iter(files.map(|(_, path)| path)).join(", ")
            }
            (.., Some(Value::String(text))) => text.clone(),
            (.., None) => String::new(),
            _ => json!(self.args).to_string(),
        }
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.tool, json!(self.args))
    }
}

// The names that the meaning of a policy is defined in. Whichever tool is called, what it does is judged as these.

/// Any reading of a file, also by a search, an attachment or a shell redirect.
pub const READ_FILE: &str = "read_file";
/// Any writing of a file, also by a shell redirect or a command.
pub const WRITE_FILE: &str = "write_file";
/// A change to part of a file, which the rules for reading and writing it bind too.
pub const EDIT_FILE: &str = "edit_file";
/// Several of those two in one call. It needs no rule of its own.
pub const APPLY_PATCH: &str = "apply_patch";
/// Each simple command of a shell line.
pub const RUN_COMMAND: &str = "run_command";
/// The privilege of opening a network connection. It exists only in policies.
pub const CONNECT: &str = "connect";
/// The `method` of a `connect` that is not HTTP. Its `path` is empty.
pub const TCP: &str = "TCP";
/// The privilege of writing under `.git`. It exists only in policies.
pub const GIT_WRITE: &str = "git_write";
/// The subcommand as which a task policy can refuse that any other has moved a branch, a tag or `HEAD`.
pub const GIT_MOVES_REF: &str = "update-ref";
/// The privilege of letting git reach a remote with the person's credentials, or one on a local path.
pub const GIT_REMOTE: &str = "git_remote";
/// The privilege of publishing a command's port on this machine's loopback.
pub const LISTEN: &str = "listen";
/// The privilege of using the file tools in a place outside the workspace.
pub const REACH: &str = "reach";
/// The privilege of removing a file with a command. Unlike the others, it binds only the layers that name it.
pub const REMOVE: &str = "remove";
/// The privilege of reading a file in which a credential was recognised.
pub const READ_SECRET: &str = "read_secret";
/// The values of its argument `kind`.
pub const SECRET_KINDS: [&str; 6] =
    ["private_key", "vendor_token", "url_password", "named_secret", "git_login", "unreadable"];
pub const PRIVILEGES: [&str; 6] = [CONNECT, GIT_WRITE, GIT_REMOTE, LISTEN, REACH, READ_SECRET];

/// The name under which a command's changes are shown and logged. Each is judged as one of the names above.
pub const KEEP_CHANGES: &str = "keep_changes";

pub const UPDATE_PLAN: &str = "update_plan";
pub const DELEGATE: &str = "delegate";
/// The tools that act on the agent's own conversation, and so mean nothing to another program.
pub const AGENT_TOOLS: [&str; 2] = [UPDATE_PLAN, DELEGATE];
/// How the result of an `update_plan` that ran begins. Each further line is a step.
pub const CHECKLIST: &str = "The plan:";

/// Why a call has no result, other than a verdict. The text is for the model.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ToolError {
    /// The call is at fault, and another could succeed.
    #[error("{0}")]
    Invalid(String),
    /// The call made sense, and could not be carried out.
    #[error("{0}")]
    Failed(String),
}

/// What the rest of Progent needs to know of a tool. The default, which any other program's tool has, assumes the worst.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traits {
    pub effect: Effect,
    /// "For this conversation" and "always" cover every call that has the same value in this argument. Without one,
    /// they cover only the very same call.
    pub grant_argument: Option<&'static str>,
    /// Arguments that differ from call to call without widening what is touched. `audit --suggest` leaves them open.
    pub incidental_arguments: &'static [&'static str],
    /// We wrote the definition, so its defaults may be shown where no untrusted text may go.
    pub is_builtin: bool,
}

/// What a tool does to the world.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Effect {
    /// It only reads. Its calls run side by side, need no checkpoint, and are allowed in plan mode.
    Reads,
    /// Whatever it changes is judged as a write or a connection on the way, so plan mode allows the tool itself.
    Confined,
    /// As `Confined`, and it waits for something, so that many calls in a row may give the same result.
    Polls,
    /// It may change things. Plan mode denies it.
    #[default]
    Changes,
    /// As `Changes`, and nothing confines it. No answer lasts beyond one call, and it is refused once an update has
    /// fired, whose restrictions it could ignore.
    Unconfined,
}

/// What a tool is called, what it does and which arguments it takes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolDefinition {
    name: String,
    #[serde(default)]
    description: String,
    #[serde(alias = "inputSchema", alias = "input_schema")]
    parameters: Value,
    /// The JSON Schema of its result.
    #[serde(default, rename = "outputSchema", alias = "output_schema", skip_serializing)]
    pub(crate) output: Value,
    /// What an MCP server says of its effects.
    #[serde(default, skip_serializing)]
    pub(crate) annotations: Value,
    #[serde(skip)]
    pub(crate) traits: Traits,
    #[serde(skip)]
    validator: OnceLock<Result<Arc<jsonschema::Validator>, ToolError>>,
}

/// A call that fits its tool's definition.
pub struct Completed {
    pub call: Call,
    /// Tells the model of arguments that the tool does not have, and that were left out.
    pub note: Option<String>,
}

impl ToolDefinition {
    /// `parameters` is the JSON Schema of the object that holds the arguments.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
            output: Value::Null,
            annotations: Value::Null,
            traits: Traits::default(),
            validator: OnceLock::new(),
        }
    }

    /// With what `other` says of its result and its effects.
    pub(crate) fn behaving_like(self, other: &Self) -> Self {
        Self { output: other.output.clone(), annotations: other.annotations.clone(), ..self }
    }

    /// Whether its server says that it only reads, and only from a closed world. By the protocol, a tool that is
    /// silent on that reaches the open world, where even a query can carry data away.
    pub(crate) fn is_lookup(&self) -> bool {
        self.annotations["readOnlyHint"] == true && self.annotations["openWorldHint"] == false
    }

    /// Whether a call may change something, so that it must not run without an argument that was meant for it.
    fn may_write(&self) -> bool {
        let changes = matches!(self.traits.effect, Effect::Changes | Effect::Unconfined);
        (changes || self.name == RUN_COMMAND) && self.annotations["readOnlyHint"] != true
    }

    /// A tool that takes exactly these arguments.
    pub(crate) fn closed(name: &str, description: &str, required: &[&str], properties: Value) -> Self {
        let parameters =
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        Self::new(name, description, parameters)
    }

    /// Whether a policy with no entry for it allows it. That holds for the privilege `remove`, and for a patch, whose
    /// files are judged one by one.
    pub(crate) fn is_optional(&self) -> bool {
        self.traits.is_builtin && [REMOVE, APPLY_PATCH].contains(&&*self.name)
    }

    pub(crate) fn effect(mut self, effect: Effect) -> Self {
        self.traits.effect = effect;
        self
    }

    pub(crate) fn granted_by(mut self, argument: &'static str) -> Self {
        self.traits.grant_argument = Some(argument);
        self
    }

    pub(crate) fn incidental(mut self, arguments: &'static [&'static str]) -> Self {
        self.traits.incidental_arguments = arguments;
        self
    }

    /// The name that calls and policies use.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a model is told about the tool.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The JSON Schema of the arguments.
    pub fn parameters(&self) -> &Value {
        &self.parameters
    }

    /// Each argument's name and schema.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = (&str, &Value)> {
        let properties = self.parameters.get("properties").and_then(Value::as_object);
        properties.into_iter().flatten().map(|(name, schema)| (name.as_str(), schema))
    }

    pub(crate) fn argument(&self, name: &str) -> Option<&Value> {
        self.parameters.get("properties")?.get(name)
    }

    pub(crate) fn requires(&self, name: &str) -> bool {
        self.parameters.get("required").and_then(Value::as_array).is_some_and(|all| all.iter().any(|n| n == name))
    }

    /// Whether a call may give `name`. A schema that lists its properties takes no others unless it says so.
    pub(crate) fn accepts(&self, name: &str) -> bool {
        let has = |keyword| self.parameters.get(keyword).is_some_and(|schema| *schema != false);
        let open = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"];
        self.argument(name).is_some() || !has("properties") || open.into_iter().any(has)
    }

    /// Fills in defaults and validates the arguments. Unknown ones are dropped, unless a tool of ours may write.
    pub(crate) fn complete(&self, given: Args) -> Result<Completed, ToolError> {
        self.complete_with(given, self.traits.is_builtin && self.may_write())
    }

    fn complete_with(&self, mut given: Args, refuses_unknown: bool) -> Result<Completed, ToolError> {
        let mut args = Args::new();
        for (name, schema) in self.arguments() {
            // Models write `null` for an optional argument that they mean to leave out.
            let meant = |value: &Value| !value.is_null() || self.requires(name) || admits_null(schema);
            let default = schema.get("default").filter(|value| !value.is_null());
            if let Some(value) = given.shift_remove(name).filter(meant).or_else(|| default.cloned()) {
                args.insert(name.to_owned(), value);
            }
        }
        let mut unknown = Vec::new();
        let mut refused = Vec::new();
        for (name, value) in given {
            if self.accepts(&name) {
                args.insert(name, value);
                continue;
            }
            let hint = suggest(&name, self.arguments().map(|(known, _)| known));
            let name = clip(&name, 60);
            // An argument such as `cwd` or `dry_run` decides what the call destroys.
            if refuses_unknown && !value.is_null() {
                refused.push(format!("unknown argument `{name}`{hint}"));
            } else {
                unknown.push(format!("unknown argument `{name}` was ignored{hint}"));
            }
        }
        refused.extend((!refused.is_empty()).then(|| "nothing was run".to_owned()));
        let args = Value::Object(args);
        let faults = [self.faults(&args)?, refused].concat();
        match args {
            Value::Object(args) if faults.is_empty() => {
                let note = (!unknown.is_empty()).then(|| unknown.join("\n"));
                Ok(Completed { call: Call::new(&self.name, args), note })
            }
            _ => Err(ToolError::Invalid(format!(
                "invalid arguments for {}: {}",
                self.name,
                [faults, unknown].concat().join("; ")
            ))),
        }
    }

    /// As [`Self::complete`], for the agent's own model. A value that was written as JSON text is read where the schema
    /// leaves one reading, and no tool that may write has an argument dropped.
    /// Only for a caller that runs the completed call: one that runs the original would run what nobody judged.
    pub(crate) fn complete_leniently(&self, given: Args) -> Result<Completed, ToolError> {
        let complete = |args| self.complete_with(args, self.may_write());
        complete(given.clone()).or_else(|fault| match unquote::unquote(self.validator()?, given.into()) {
            // A call that still fails is told about what it wrote, and not about what we made of it.
            Value::Object(args) => complete(args).map_err(|_| fault),
            _ => Err(fault),
        })
    }

    fn validator(&self) -> Result<&jsonschema::Validator, ToolError> {
        let validator = self.validator.get_or_init(|| {
            let built = jsonschema::options().offline().build(&self.parameters);
            built
                .map(Arc::new)
                .map_err(|error| ToolError::Failed(format!("the definition of {} is unusable: {error}", self.name)))
        });
        validator.as_deref().map_err(Clone::clone)
    }

    fn faults(&self, args: &Value) -> Result<Vec<String>, ToolError> {
        let describe = |error: jsonschema::ValidationError<'_>| match error.instance_path().as_str() {
            "" => clip(&error.to_string(), 200),
            place => format!("{}: {}", place.trim_start_matches('/'), clip(&error.to_string(), 200)),
        };
        Ok(self.validator()?.iter_errors(args).take(5).map(describe).collect())
    }
}

fn admits_null(schema: &Value) -> bool {
    match schema.get("type") {
        Some(Value::Array(types)) => types.iter().any(|name| name == "null"),
        Some(name) => name == "null",
        None => true,
    }
}

/// The arguments that a model wrote as `text`.
pub fn parse_args(text: &str) -> Result<Args, ToolError> {
    match crate::common::json::parse(text) {
        Ok(Value::Object(args)) => Ok(args),
        Ok(_) => Err(ToolError::Invalid("the arguments must be a JSON object".into())),
        Err(error) => Err(ToolError::Invalid(format!("the arguments are not valid JSON: {error}"))),
    }
}

/// The names that exist only in policies. They are judged like calls, and not offered as tools.
pub fn privileges() -> Vec<ToolDefinition> {
    let privilege = |name, about, arguments: Value| {
        let required: Vec<&str> = arguments.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
        let mut definition = ToolDefinition::closed(name, about, &required, arguments.clone());
        definition.traits.is_builtin = true;
        definition
    };
    let host = json!({"type": "string", "description": "Lower-case host name or IP address"});
    let subcommand = json!({"type": "string", "description": "Such as add, commit or push"});
    let remote = json!({
        "subcommand": {"type": "string", "description": "Such as fetch, pull or push"},
        "url": {"type": "string"},
        "configured": {"type": "boolean", "description": "The user put this address in the repository's settings"},
    });
    let removal = json!({
        "file_path": {"type": "string"},
        "recoverable": {"type": "boolean", "description": "The user loses nothing by it"},
        "count": {"type": "integer", "minimum": 0, "description": "How many of the user's files the command removed"},
    });
    let (port, place) = (json!({"type": "integer"}), json!({"enum": ["scratch", "toolchains", "repository"]}));
    let request = json!({
        "host": host,
        "port": port,
        "method": {"type": "string", "description": "Such as GET or POST; TCP for what is not HTTP. Git fetches with GET and POST"},
        "path": {"type": "string", "description": "Without the query; empty for TCP"},
        "url": {"type": "string", "description": "The whole address, with its query; empty for TCP"},
    });
    let secret = json!({"file_path": {"type": "string"}, "kind": {"enum": SECRET_KINDS}});
    vec![
        privilege(CONNECT, "A network connection or request made by any tool.", request)
            .effect(Effect::Confined)
            .incidental(&["path", "url"]),
        privilege(GIT_WRITE, "A git command that writes under .git.", json!({"subcommand": subcommand})),
        privilege(GIT_REMOTE, "Git reaching a remote with the user's credentials.", remote),
        privilege(REMOVE, "A command removing a file. Leave it out to have no opinion.", removal)
            .incidental(&["count"]),
        privilege(LISTEN, "Publishing a command's port to the user.", json!({"port": port})).effect(Effect::Confined),
        privilege(REACH, "File tools in a place outside the workspace.", json!({"place": place}))
            .effect(Effect::Confined),
        privilege(READ_SECRET, "Reading a file that holds a credential.", secret).effect(Effect::Reads),
    ]
}

/// The privileges that the person's layers alone decide, and of which the policy model is not told.
pub const BEYOND_TASK_POLICY: [&str; 3] = [LISTEN, REACH, READ_SECRET];
