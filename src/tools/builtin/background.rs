//! `command_output` and `stop_command`, for what `run_command` started in the background.

use serde_json::{Value, json};

use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::{Action, Tool, Toolbox, action};

pub enum Background {
    Output,
    Stop,
}

impl Tool for Background {
    fn definition(&self) -> ToolDefinition {
        let (name, about, effect) = match self {
            Self::Output => {
                ("command_output", "Get the new output and the state of a background command.", Effect::Polls)
            }
            Self::Stop => ("stop_command", "Stop a background command.", Effect::Confined),
        };
        let arguments = json!({"id": {"type": ["string", "integer"]}});
        ToolDefinition::closed(name, about, &["id"], arguments).effect(effect).incidental(&["id"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let id = call
            .text("id")
            .map(str::to_owned)
            .or_else(|| call.args.get("id").map(Value::to_string))
            .unwrap_or_default();
        let (runner, stops) = (tools.runner.clone(), matches!(self, Self::Stop));
        let run = action(async move |run| {
            let output =
                if stops { runner.stop(&id, &run.context).await } else { runner.output_of(&id, &run.context).await };
            output.unwrap_or_else(Output::failed)
        });
        Ok(Prepared::new(Intent::plain(call), run))
    }
}
