//! `command_output` and `stop_command`, for what `run_command` started in the background.

use std::time::Duration;

use regex_automata::meta::Regex;
use serde_json::{Value, json};

use crate::command::Wait;
use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::common::text::clip;
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::action::{Action, action};
use crate::tools::tool::{Tool, Toolbox};

/// For `until`, if the call gives no `wait`.
const USUAL_WAIT: Duration = Duration::from_secs(60);

pub enum Background {
    Output,
    Stop,
}

impl Tool for Background {
    fn definition(&self) -> ToolDefinition {
        let id = json!({"type": ["string", "integer"]});
        let definition = match self {
            Self::Output => {
                let about = "Get the new output and the state of a background command. To wait for it, use `wait`.";
                let arguments = json!({
                    "id": id,
                    "wait": {"type": "number", "minimum": 0, "maximum": 86_400, "description": "Seconds to wait for it to end, or to print `until`"},
                    "until": {"type": "string", "description": "A regex, such as ready|listening"},
                });
                ToolDefinition::closed("command_output", about, &["id"], arguments).effect(Effect::Polls)
            }
            Self::Stop => {
                ToolDefinition::closed("stop_command", "Stop a background command.", &["id"], json!({"id": id}))
                    .effect(Effect::Confined)
            }
        };
        definition.incidental(&["id", "wait", "until"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let id = call
            .text("id")
            .map(str::to_owned)
            .or_else(|| call.args.get("id").map(Value::to_string))
            .unwrap_or_default();
        let until = call.text("until").filter(|until| !until.is_empty()).map(pattern).transpose()?;
        let limit = call.args.get("wait").and_then(Value::as_f64).map(Duration::from_secs_f64);
        let wait = Wait { limit: limit.or(until.as_ref().map(|_| USUAL_WAIT)), until };
        let runner = tools.runner.clone();
        let stops = matches!(self, Self::Stop);
        let run = action(async move |run| {
            let output = if stops {
                runner.stop(&id, &run.context).await
            } else {
                runner.output_of(&id, &wait, &run.context).await
            };
            output.unwrap_or_else(Output::failed)
        });
        Ok(Prepared::new(Intent::plain(call), run))
    }
}

/// `^` and `$` are the ends of any line.
fn pattern(until: &str) -> Result<Regex, ToolError> {
    Regex::new(&format!("(?mR){until}")).map_err(|error| {
        let cause = error.syntax_error().map_or(error.to_string(), ToString::to_string);
        ToolError::Invalid(format!("`until` is no regex: {}", clip(&cause, 500)))
    })
}
