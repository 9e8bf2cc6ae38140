//! `run_outside`: a shell line on the person's own machine, for what cannot work in the sandbox.

use std::time::Duration;

use serde_json::{Value, json};

use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::gate::{Prepared, Preview};
use crate::host::{Event, Output};
use crate::tools::action::{Action, action};
use crate::tools::shell_line::{self, Runs};
use crate::tools::tool::{Tool, Toolbox};

const WARNING: &str = "Nothing confines this command. It runs as you, with your files, credentials and network, and so \
does any script in the workspace that it starts.";

pub struct RunOutside;

impl Tool for RunOutside {
    fn definition(&self) -> ToolDefinition {
        let about = "The last resort: run a bash line outside the sandbox, with the user's own environment and logins, \
                     starting in the workspace. Its /tmp is not the sandbox's. Only for what run_command cannot do, such as Docker or gh, \
                     and never to get around a denial.";
        let arguments = json!({
            "command": {"type": "string", "minLength": 1},
            "timeout": {"type": "number", "exclusiveMinimum": 0, "maximum": 86_400, "default": 300, "description": "Seconds"},
        });
        ToolDefinition::closed("run_outside", about, &["command"], arguments)
            .effect(Effect::Unconfined)
            .incidental(&["timeout"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let line = call.string("command")?;
        let runner = tools.runner.clone();
        let workspace = &tools.workspace;
        let limit = Duration::from_secs_f64(call.args.get("timeout").and_then(Value::as_f64).unwrap_or_default());
        let (intent, _) = shell_line::intent(call, "command", workspace, workspace.root(), Runs::Unconfined);
        let shown = format!("{line}\n\n{WARNING}");
        let run = action(async move |run| {
            let live = |text| {
                run.context.event(Event::ToolOutput { id: run.context.call_id.clone().unwrap_or_default(), text })
            };
            runner.run_outside(&line, limit, &run.context, live).await.unwrap_or_else(Output::failed)
        });
        Ok(Prepared::new(intent, run).previewed(move |_| Ok(Preview::Text(shown.clone()))))
    }
}
