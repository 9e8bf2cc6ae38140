//! Results in the form that an MCP client gets them.

use rmcp::model::{ErrorCode, ErrorData};
use serde_json::{Value, json};

use crate::common::text::clip;
use crate::executor::{CallResult, NotRun};
use crate::host::Output;
use crate::tools::mcp::{failure, text_of};

/// The answer to a request. As a tool's result it reports a refusal in its text, which the model reads.
pub struct Reply<const IS_TOOL: bool>(pub Result<Value, ErrorData>);

pub fn tool_result(output: Output) -> Value {
    let images = output.images.iter().map(|it| json!({"type": "image", "data": it.data, "mimeType": it.media_type}));
    let content: Value = [json!({"type": "text", "text": output.content})].into_iter().chain(images).collect();
    json!({"content": content, "isError": !output.ok})
}

pub fn unknown_method(method: &str) -> ErrorData {
    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("`{}` is not offered", clip(method, 80)), None)
}

impl<const IS_TOOL: bool> From<NotRun> for Reply<IS_TOOL> {
    fn from(why: NotRun) -> Self {
        Self(match why {
            NotRun::Cancelled => Err(failure("cancelled")),
            NotRun::Unprepared(error) if IS_TOOL => Ok(tool_result(Output::failed(error))),
            NotRun::Unprepared(error) => Err(ErrorData::invalid_params(error.to_string(), None)),
            NotRun::Refused(refusal) | NotRun::Ended(refusal) if IS_TOOL => {
                Ok(tool_result(NotRun::Refused(refusal).into()))
            }
            NotRun::Refused(refusal) | NotRun::Ended(refusal) => {
                Err(ErrorData::invalid_request(refusal.for_model(), None))
            }
        })
    }
}

impl<const IS_TOOL: bool> CallResult for Reply<IS_TOOL> {
    fn add_note(&mut self, note: &str) {
        if let Some(Value::Array(content)) = self.0.as_mut().ok().and_then(|result| result.get_mut("content")) {
            content.push(json!({"type": "text", "text": format!("Note: {note}")}));
        }
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        match &mut self.0 {
            Ok(result) => rewrite_strings(result, change),
            Err(error) => {
                change(error.message.to_mut());
                if let Some(data) = &mut error.data {
                    rewrite_strings(data, change);
                }
            }
        }
    }

    fn text(&self) -> String {
        match &self.0 {
            Ok(result) if IS_TOOL => text_of(result),
            Ok(result) => result.to_string(),
            Err(error) => error.message.to_string(),
        }
    }

    fn take_data(&mut self) -> Option<(String, bool)> {
        Some((self.text(), self.0.as_ref().is_ok_and(|result| result["isError"] != true)))
    }
}

fn rewrite_strings(value: &mut Value, change: &dyn Fn(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => {
            for item in items {
                rewrite_strings(item, change);
            }
        }
        Value::Object(members) => {
            for (mut name, mut member) in std::mem::take(members) {
                change(&mut name);
                rewrite_strings(&mut member, change);
                members.insert(name, member);
            }
        }
        _ => {}
    }
}
