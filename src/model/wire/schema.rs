//! Fits a tool's argument schema to what the services take. One schema that they refuse fails the whole request.
//!
//! The fitted schema only guides the model. The gate validates each call against the original.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::shared::items;
use crate::common::text::clip;

/// Anthropic and OpenAI refuse these at the root, though not inside a property.
const REFUSED_AT_ROOT: [&str; 7] = ["anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"];
/// How many subschemas are merged into the root.
const MAX_MERGED: usize = 256;

pub fn fit(schema: &Value) -> Cow<'_, Value> {
    let is_plain = schema["type"] == "object"
        && schema["properties"].is_object()
        && REFUSED_AT_ROOT.iter().all(|keyword| schema.get(keyword).is_none());
    let mut fitted = if is_plain { Cow::Borrowed(schema) } else { Cow::Owned(flatten(schema)) };
    if lacks_items(&fitted) {
        add_items(fitted.to_mut());
    }
    fitted
}

/// An object with the properties of every alternative. What that cannot express is told in its description.
fn flatten(schema: &Value) -> Value {
    let mut variants = Map::<String, Value>::new();
    let mut required = Vec::new();
    // Each subschema comes with whether every call must satisfy it.
    let mut parts = vec![(schema, true)];
    for next in 0..MAX_MERGED {
        let Some(&(part, binding)) = parts.get(next) else { break };
        // A `$ref` may lead back to a subschema that has been merged.
        if parts[..next].iter().any(|(merged, _)| std::ptr::eq(*merged, part)) {
            continue;
        }
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            let Value::Array(known) = variants.entry(name).or_insert_with(|| json!([property])) else { continue };
            // An alternative only narrows a property that the root has.
            if !known.contains(property) && schema["properties"].get(name).is_none() {
                known.push(property.clone());
            }
        }
        for name in items(&part["required"]).filter(|_| binding) {
            if !required.contains(name) {
                required.push(name.clone());
            }
        }
        let target = part["$ref"].as_str().and_then(|path| schema.pointer(path.strip_prefix('#')?));
        parts.extend(target.into_iter().chain(items(&part["allOf"])).map(|inner| (inner, binding)));
        parts.extend(items(&part["anyOf"]).chain(items(&part["oneOf"])).map(|inner| (inner, false)));
    }
    let mut root = schema.as_object().cloned().unwrap_or_default();
    let removed: Map<_, _> = REFUSED_AT_ROOT.iter().filter_map(|keyword| root.shift_remove_entry(*keyword)).collect();
    if !removed.is_empty() {
        let about = schema["description"].as_str().unwrap_or_default();
        let told = format!("{about}\nThe arguments must also satisfy: {}", clip(&json!(removed).to_string(), 2000));
        root.insert("description".into(), told.trim_start().into());
    }
    root.insert("type".into(), "object".into());
    let merge = |mut known: Value| if known.get(1).is_some() { json!({"anyOf": known}) } else { known[0].take() };
    root.insert("properties".into(), variants.into_iter().map(|(name, known)| (name, merge(known))).collect());
    if !required.is_empty() {
        root.insert("required".into(), required.into());
    }
    root.into()
}

/// OpenAI and Gemini refuse an array whose items have no schema.
fn is_bare_array(schema: &Value) -> bool {
    (schema["type"] == "array" || items(&schema["type"]).any(|name| name == "array")) && schema.get("items").is_none()
}

/// Anthropic refuses a list as `items`, which the current draft calls `prefixItems`.
fn is_old_tuple(schema: &Value) -> bool {
    schema["items"].is_array()
}

fn lacks_items(schema: &Value) -> bool {
    is_bare_array(schema)
        || is_old_tuple(schema)
        || items(schema).chain(schema.as_object().into_iter().flat_map(Map::values)).any(lacks_items)
}

fn add_items(schema: &mut Value) {
    if is_old_tuple(schema) {
        let rest = schema.as_object_mut().and_then(|keywords| keywords.shift_remove("additionalItems"));
        schema["prefixItems"] =
            std::mem::replace(&mut schema["items"], rest.filter(Value::is_object).unwrap_or(json!({})));
    }
    if is_bare_array(schema) {
        schema["items"] = json!({});
    }
    match schema {
        Value::Array(list) => {
            for item in list {
                add_items(item);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                // These hold data, in which an object with a `type` is no schema.
                if !matches!(key.as_str(), "default" | "const" | "enum" | "examples") {
                    add_items(member);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_at_the_root_become_one_object() {
        let schema = json!({
            "$defs": {"byId": {"properties": {"id": {"type": "integer"}, "kind": {"const": "a"}}, "required": ["id"]}},
            "allOf": [{"properties": {"tags": {"type": "array"}}, "required": ["tags"]}],
            "anyOf": [{"$ref": "#/$defs/byId"}, {"properties": {"kind": {"const": "b"}}}, {"$ref": "#"}],
        });
        let fitted = fit(&schema);
        assert!(REFUSED_AT_ROOT.iter().all(|keyword| fitted.get(keyword).is_none()));
        assert_eq!((&fitted["type"], &fitted["required"]), (&json!("object"), &json!(["tags"])));
        assert_eq!(fitted["properties"]["tags"], json!({"type": "array", "items": {}}));
        assert_eq!(fitted["properties"]["id"], json!({"type": "integer"}));
        assert_eq!(fitted["properties"]["kind"], json!({"anyOf": [{"const": "b"}, {"const": "a"}]}));
        assert!(fitted["description"].as_str().unwrap().contains("anyOf"));
    }

    #[test]
    fn an_ordinary_schema_is_sent_as_it_is() {
        let schema = json!({"type": "object", "properties": {"a": {"anyOf": [{"type": "string"}, {"type": "null"}]}}});
        assert!(matches!(fit(&schema), Cow::Borrowed(_)));
    }
}
