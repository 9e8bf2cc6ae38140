//! `update_plan`: the model's checklist. Its result is the list as text, which the person is shown and the conversation
//! keeps.

use serde_json::{Value, json};

use crate::common::call::{CHECKLIST, Call, Effect, ToolDefinition, ToolError, UPDATE_PLAN};
use crate::common::text::one_line;
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::action::{Action, action};
use crate::tools::tool::{Tool, Toolbox};

pub struct UpdatePlan;

impl Tool for UpdatePlan {
    fn definition(&self) -> ToolDefinition {
        let about = "Show the user a checklist for work of several steps. Give the whole list each time, and update it \
                     as you go.";
        let fields = json!({
            "text": {"type": "string", "minLength": 1, "maxLength": 500},
            "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]},
        });
        let step = json!({"type": "object", "properties": fields, "required": ["text", "status"]});
        let arguments = json!({"steps": {"type": "array", "items": step, "maxItems": 50}});
        ToolDefinition::closed(UPDATE_PLAN, about, &["steps"], arguments).effect(Effect::Reads).incidental(&["steps"])
    }

    fn prepare(&self, call: Call, _: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let steps = call.args.get("steps").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let completed = steps.iter().filter(|step| step["status"] == "completed").count();
        let summary = format!("{completed} of {} done", steps.len());
        let lines: String = steps.iter().map(line).collect();
        let output = Output::done(format!("{CHECKLIST} {summary}{lines}"), summary);
        Ok(Prepared::new(Intent::plain(call), action(async move |_| output)))
    }
}

fn line(step: &Value) -> String {
    let mark = match step["status"].as_str() {
        Some("completed") => 'x',
        Some("in_progress") => '>',
        _ => ' ',
    };
    // On one line, so that a step's text cannot pass for further steps.
    format!("\n[{mark}] {}", one_line(step["text"].as_str().unwrap_or_default()))
}
