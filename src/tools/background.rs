//! `command_output` and `stop_command`, for what `run_command` started in the background.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Action, Tool, action};
use crate::common::call::{Call, ToolDefinition};
use crate::common::host::Output;
use crate::gate::{Intent, Prepared};
use crate::sandbox::Sandbox;

pub struct Background {
    definition: ToolDefinition,
    sandbox: Arc<Sandbox>,
    stops: bool,
}

impl Background {
    pub fn both(sandbox: &Arc<Sandbox>) -> [Self; 2] {
        let tools = [
            ("command_output", "Get the new output and the state of a background command.", false),
            ("stop_command", "Stop a background command.", true),
        ];
        tools.map(|(name, about, stops)| {
            let definition =
                ToolDefinition::closed(name, about, &["id"], json!({"id": {"type": ["string", "integer"]}}));
            Self { definition, sandbox: sandbox.clone(), stops }
        })
    }
}

impl Tool for Background {
    fn definition(&self) -> &ToolDefinition {
        &self.definition
    }

    fn prepare(&self, call: Call) -> Result<Prepared<Action>, String> {
        let id = call
            .text("id")
            .map(str::to_owned)
            .or_else(|| call.args.get("id").map(Value::to_string))
            .unwrap_or_default();
        let (sandbox, stops) = (self.sandbox.clone(), self.stops);
        let run = action(async move |run| {
            let output =
                if stops { sandbox.stop(&id, &run.context).await } else { sandbox.output_of(&id, &run.context).await };
            output.unwrap_or_else(Output::failed)
        });
        Ok(Prepared::new(Intent::plain(call), run))
    }
}
