//! What a tool is and does, and how a call's arguments are completed and checked against that.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::ToolError;
use super::names::{APPLY_PATCH, REMOVE, RUN_COMMAND};
use super::tool_call::{Args, Call};
use super::unquote::unquote;
use crate::common::text::{clip, suggest};

/// What the rest of Progent needs to know of a tool. The default, which any other program's tool has, assumes the
/// worst.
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

    /// Sets [`Traits::grant_argument`].
    pub(crate) fn granted_by(mut self, argument: &'static str) -> Self {
        self.traits.grant_argument = Some(argument);
        self
    }

    /// Sets [`Traits::incidental_arguments`].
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
        let mut args = self.take_declared(&mut given);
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
        if !refused.is_empty() {
            refused.push("nothing was run".to_owned());
        }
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

    /// Takes the arguments that the definition lists out of `given`, in its order and with its defaults filled in.
    fn take_declared(&self, given: &mut Args) -> Args {
        let mut args = Args::new();
        for (name, schema) in self.arguments() {
            // Models write `null` for an optional argument that they mean to leave out.
            let meant = |value: &Value| !value.is_null() || self.requires(name) || admits_null(schema);
            let default = schema.get("default").filter(|value| !value.is_null());
            if let Some(value) = given.shift_remove(name).filter(meant).or_else(|| default.cloned()) {
                args.insert(name.to_owned(), value);
            }
        }
        args
    }

    /// As [`Self::complete`], for the agent's own model. A value that was written as JSON text is read where the schema
    /// leaves one reading, and no tool that may write has an argument dropped.
    /// Only for a caller that runs the completed call: one that runs the original would run what nobody judged.
    pub(crate) fn complete_leniently(&self, given: Args) -> Result<Completed, ToolError> {
        let complete = |args| self.complete_with(args, self.may_write());
        complete(given.clone()).or_else(|fault| match unquote(self.validator()?, given.into()) {
            // A call that still fails is told about what it wrote, and not about what we made of it.
            Value::Object(args) => complete(args).map_err(|_| fault),
            _ => Err(fault),
        })
    }

    fn validator(&self) -> Result<&jsonschema::Validator, ToolError> {
        let validator = self.validator.get_or_init(|| {
            // The schema may come from another server, so no reference in it is fetched.
            let built = jsonschema::options().offline().build(&self.parameters);
            built
                .map(Arc::new)
                .map_err(|error| ToolError::Failed(format!("the definition of {} is unusable: {error}", self.name)))
        });
        validator.as_deref().map_err(Clone::clone)
    }

    /// The first few ways in which `args` break the schema.
    fn faults(&self, args: &Value) -> Result<Vec<String>, ToolError> {
        Ok(self.validator()?.iter_errors(args).take(5).map(|error| describe_fault(&error)).collect())
    }
}

fn describe_fault(error: &jsonschema::ValidationError<'_>) -> String {
    let fault = clip(&error.to_string(), 200);
    match error.instance_path().as_str() {
        "" => fault,
        place => format!("{}: {fault}", place.trim_start_matches('/')),
    }
}

fn admits_null(schema: &Value) -> bool {
    match schema.get("type") {
        Some(Value::Array(types)) => types.iter().any(|name| name == "null"),
        Some(name) => name == "null",
        None => true,
    }
}
