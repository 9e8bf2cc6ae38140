//! Reads the params of the client's requests into the protocol's types.
//!
//! The protocol's crate demands some fields that Progent can do without, so those are filled in first. It also reads
//! some malformed fields as absent, or refuses them without naming them, so those are checked first.

use agent_client_protocol_schema::v1::{CloseSessionRequest, InitializeRequest, PromptRequest, SetSessionModeRequest};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::error::Error;
use crate::common::text::clip;

/// The kinds of content that a prompt may hold. The protocol also has audio.
const BLOCK_TYPES: &[&str] = &["text", "image", "resource_link", "resource"];

/// Fields of requests for features that Progent does not offer. They are ignored, whatever form a client gives them.
const UNREAD_FIELDS: [&str; 3] = ["additionalDirectories", "cursor", "systemPrompt"];

pub fn parse<T: DeserializeOwned>(mut params: Value) -> Result<T, Error> {
    if let Value::Object(fields) = &mut params {
        fields.retain(|name, _| !UNREAD_FIELDS.contains(&name.as_str()));
    }
    serde_json::from_value(params).map_err(|error| malformed(&error))
}

fn malformed(error: &serde_json::Error) -> Error {
    Error::invalid_params(format!("invalid params: {}", clip(&error.to_string(), 300)))
}

/// The field `name`, or an error that names it.
pub fn string<'a>(object: &'a Value, name: &str) -> Result<&'a str, Error> {
    object[name].as_str().ok_or_else(|| Error::invalid_params(format!("invalid params: `{name}` must be a string")))
}

/// The same for a field that may be absent or null.
pub fn optional_string<'a>(object: &'a Value, name: &str) -> Result<Option<&'a str>, Error> {
    if object[name].is_null() { Ok(None) } else { string(object, name).map(Some) }
}

/// Sets a field and gives its former value. What is no object is left as it is, for parsing to refuse.
pub fn replace(object: &mut Value, name: &str, value: Value) -> Option<Value> {
    object.as_object_mut()?.insert(name.to_owned(), value)
}

/// Sets a field that is absent or null.
pub fn fill_in(object: &mut Value, name: &str, value: Value) {
    if object[name].is_null() {
        replace(object, name, value);
    }
}

pub fn session_id(params: &Value) -> Result<&str, Error> {
    string(params, "sessionId")
}

pub fn initialize(mut params: Value) -> Result<InitializeRequest, Error> {
    // Some clients write their version in quotes.
    let digits = match &params["protocolVersion"] {
        Value::String(digits) => digits.clone(),
        other => other.to_string(),
    };
    let Ok(version) = digits.parse::<u16>() else {
        return Err(Error::invalid_params("invalid params: `protocolVersion` must be a whole number, such as 1"));
    };
    replace(&mut params, "protocolVersion", json!(version));
    parse(params)
}

pub fn set_mode(params: Value) -> Result<SetSessionModeRequest, Error> {
    string(&params, "modeId")?;
    parse(params)
}

pub fn close(params: Value) -> Result<CloseSessionRequest, Error> {
    session_id(&params)?;
    parse(params)
}

pub fn prompt(mut params: Value) -> Result<PromptRequest, Error> {
    if let Some(Value::Array(blocks)) = params.get_mut("prompt") {
        let mut attachments = 0;
        for block in blocks {
            if block["type"] != "text" {
                attachments += 1;
                prepare_attachment(block, attachments)?;
            }
        }
    }
    parse(params)
}

/// `number` counts the prompt's attachments from 1.
fn prepare_attachment(block: &mut Value, number: usize) -> Result<(), Error> {
    match string(block, "type")? {
        "image" => {
            // The address decides which rules apply to the image, so a malformed one must not pass for none.
            optional_string(block, "uri")?;
            // The format is read from the data.
            replace(block, "mimeType", json!(""));
        }
        "resource_link" => {
            // A link is known by its address alone.
            replace(block, "name", json!(""));
        }
        "resource" => check_resource(&block["resource"], number)?,
        other => return Err(malformed(&serde::de::Error::unknown_variant(other, BLOCK_TYPES))),
    }
    Ok(())
}

fn check_resource(resource: &Value, number: usize) -> Result<(), Error> {
    string(resource, "uri")?;
    optional_string(resource, "mimeType")?;
    let text = optional_string(resource, "text")?;
    let blob = optional_string(resource, "blob")?;
    if text.is_none() && blob.is_none() {
        return Err(Error::invalid_params(format!("attachment {number} cannot be used: it has no `text` or `blob`")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault_of(block: Value) -> Option<String> {
        let params = json!({"sessionId": "a", "prompt": [{"type": "text", "text": "See"}, block]});
        prompt(params).err().map(|error| error.into_protocol().message)
    }

    #[test]
    fn an_attachment_may_lack_what_is_not_used() {
        assert_eq!(fault_of(json!({"type": "image", "data": ""})), None);
        assert_eq!(fault_of(json!({"type": "resource_link", "uri": "a"})), None);
    }

    #[test]
    fn a_malformed_attachment_is_refused_with_its_cause() {
        for (block, cause) in [
            (json!({"type": "image", "mimeType": "image/png", "data": "", "uri": [".env"]}), "`uri` must be"),
            (json!({"type": "resource", "resource": {"uri": "a", "text": 1, "blob": ""}}), "`text` must be"),
            (json!({"type": "resource", "resource": {"uri": "a"}}), "attachment 1 cannot be used"),
            (json!(1), "`type` must be"),
        ] {
            let fault = fault_of(block).unwrap();
            assert!(fault.contains(cause), "{fault}");
        }
    }
}
