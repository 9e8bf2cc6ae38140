//! A call of a tool, and the forms in which it is shown to a person.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::error::ToolError;
use super::names::{APPLY_PATCH, CONNECT, UPDATE_PLAN};
use crate::common::text::{clip, count};

/// A value that is longer than this as JSON is cut when a call is shown.
const MAX_SHOWN_CHARS: usize = 240;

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
        let arguments: Vec<String> = self.args.iter().map(|(name, value)| shown_argument(name, value)).collect();
        format!("{} {{{}}}", self.tool, arguments.join(","))
    }

    /// What the call acts on, in brief: its first argument, which definitions order by importance.
    pub(crate) fn subject(&self) -> String {
        if self.tool == CONNECT
            && let Some(host) = self.text("host")
            && let Some(port) = self.args.get("port")
        {
            let request = ["method", "path"].map(|name| self.text(name).unwrap_or_default()).join(" ");
            return format!("{host}:{port} {request}").trim_end().to_owned();
        }
        match (self.tool.as_str(), self.args.values().next()) {
            (UPDATE_PLAN, _) | (_, None) => String::new(),
            (APPLY_PATCH, Some(Value::String(patch))) => {
                let files = patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(" File: "));
                Vec::from_iter(files.map(|(_, path)| path)).join(", ")
            }
            (_, Some(Value::String(text))) => text.clone(),
            _ => json!(self.args).to_string(),
        }
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.tool, json!(self.args))
    }
}

/// One argument as JSON. A long value is cut, and its size given.
fn shown_argument(name: &str, value: &Value) -> String {
    let whole = value.to_string();
    let name = json!(name);
    if whole.chars().count() <= MAX_SHOWN_CHARS {
        return format!("{name}:{whole}");
    }
    let size = match value {
        Value::String(text) => count(text.chars().count(), "character"),
        Value::Array(items) => count(items.len(), "item"),
        _ => format!("{} bytes", whole.len()),
    };
    format!("{name}:{} ({size})", clip(&whole, MAX_SHOWN_CHARS / 4))
}

/// The arguments that a model wrote as `text`.
pub fn parse_args(text: &str) -> Result<Args, ToolError> {
    match crate::common::json::parse(text) {
        Ok(Value::Object(args)) => Ok(args),
        Ok(_) => Err(ToolError::Invalid("the arguments must be a JSON object".into())),
        Err(error) => Err(ToolError::Invalid(format!("the arguments are not valid JSON: {error}"))),
    }
}
