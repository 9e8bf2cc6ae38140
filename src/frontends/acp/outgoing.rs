//! Writes updates and permission requests as JSON, with no key in them.
//!
//! The protocol's crate leaves out a field that has its default value. Not every client fills defaults in, so those
//! of a tool call are written out here.

use agent_client_protocol_schema::v1::{
    RequestPermissionRequest, SessionNotification, SessionUpdate, ToolCallStatus, ToolKind,
};
use serde_json::{Value, json};

use crate::common::secret_values::SecretValues;

/// The params of `session/update`.
pub fn update(notification: &SessionNotification, secrets: &SecretValues) -> Value {
    let mut params = json!(notification);
    let update = &mut params["update"];
    if matches!(notification.update, SessionUpdate::ToolCall(_)) {
        write_default(update, "kind", json!(ToolKind::default()));
        write_default(update, "status", json!(ToolCallStatus::default()));
        write_default(update, "locations", json!([]));
    }
    mark_new_files(update);
    without_keys(params, secrets)
}

/// The params of `session/request_permission`.
pub fn permission_request(request: &RequestPermissionRequest, secrets: &SecretValues) -> Value {
    let mut params = json!(request);
    mark_new_files(&mut params["toolCall"]);
    without_keys(params, secrets)
}

/// Gives the diff of a new file an `oldText` of null.
fn mark_new_files(call: &mut Value) {
    let Some(Value::Array(content)) = call.get_mut("content") else { return };
    for part in content {
        if part["type"] == "diff" {
            write_default(part, "oldText", Value::Null);
        }
    }
}

fn write_default(object: &mut Value, name: &str, default: Value) {
    if let Value::Object(fields) = object {
        fields.entry(name).or_insert(default);
    }
}

/// An editor stores what it is sent. Live output and the file in a question have not been through the executor, which
/// strikes keys from results.
fn without_keys(value: Value, secrets: &SecretValues) -> Value {
    match value {
        Value::String(text) => secrets.without_keys(text).into(),
        Value::Array(items) => items.into_iter().map(|item| without_keys(item, secrets)).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, it)| (name, without_keys(it, secrets))).collect(),
        other => other,
    }
}
