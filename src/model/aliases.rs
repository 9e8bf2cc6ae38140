//! Other names for the arguments that Anthropic refuses, such as `filter[id]`. One such name fails the whole request.
//!
//! Invariant: an alias exists only between the client and the service. The history and the gate see the real names.

use std::collections::HashMap;

use serde_json::Value;

use super::exchange::Request;
use super::message::{Function, Message, ToolCall};
use super::reasoning::fingerprint;

const MAX_NAME: usize = 64;

/// A request with aliases in the place of such names.
pub struct Aliased {
    pub functions: Vec<Function>,
    pub messages: Vec<Message>,
    /// For each function, the real names by their aliases.
    real_names: HashMap<String, HashMap<String, String>>,
}

impl Aliased {
    /// Nothing if every name will do.
    pub fn of(request: Request<'_>) -> Option<Self> {
        if !request.functions.iter().any(|function| has_refused_name(&function.parameters)) {
            return None;
        }
        let mut functions = request.functions.to_vec();
        let mut aliases = HashMap::new();
        for function in &mut functions {
            alias_properties(&mut function.parameters, aliases.entry(function.name.clone()).or_default());
        }
        let mut messages = request.messages.to_vec();
        for message in &mut messages {
            if let Message::Assistant { tool_calls, .. } = message {
                rename_in_calls(tool_calls, &aliases);
            }
        }
        let invert = |names: HashMap<String, String>| names.into_iter().map(|(real, alias)| (alias, real)).collect();
        let real_names = aliases.into_iter().map(|(function, names)| (function, invert(names))).collect();
        Some(Self { functions, messages, real_names })
    }

    /// Gives a reply's calls their real names.
    pub fn restore(&self, calls: &mut [ToolCall]) {
        rename_in_calls(calls, &self.real_names);
    }
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.-".contains(character)
}

fn is_refused(name: &str) -> bool {
    name.is_empty() || name.len() > MAX_NAME || !name.chars().all(is_allowed)
}

fn has_refused_name(schema: &Value) -> bool {
    match schema {
        Value::Array(schemas) => schemas.iter().any(has_refused_name),
        Value::Object(keywords) => {
            let mut names = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
            names.any(|name| is_refused(name)) || keywords.values().any(has_refused_name)
        }
        _ => false,
    }
}

/// The name that is sent for `name`. If that is an alias, it is noted in `aliases`.
fn alias(name: &str, aliases: &mut HashMap<String, String>) -> String {
    if !is_refused(name) {
        return name.to_owned();
    }
    let readable: String = name.chars().map(|c| if is_allowed(c) { c } else { '_' }).take(MAX_NAME - 7).collect();
    // The hash keeps `$top` apart from `_top`.
    let alias = format!("{readable}-{:06x}", fingerprint(&name) & 0xff_ffff);
    aliases.entry(name.to_owned()).or_insert(alias).clone()
}

/// Replaces the refused names in a schema, at any depth. `aliases` gets each real name with its alias.
fn alias_properties(schema: &mut Value, aliases: &mut HashMap<String, String>) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        *properties =
            std::mem::take(properties).into_iter().map(|(name, inner)| (alias(&name, aliases), inner)).collect();
    }
    for name in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Value::String(name) = name {
            *name = alias(name, aliases);
        }
    }
    match schema {
        Value::Array(schemas) => {
            for inner in schemas {
                alias_properties(inner, aliases);
            }
        }
        Value::Object(keywords) => {
            for inner in keywords.values_mut() {
                alias_properties(inner, aliases);
            }
        }
        _ => {}
    }
}

fn rename_in_calls(calls: &mut [ToolCall], new_names: &HashMap<String, HashMap<String, String>>) {
    for call in calls {
        let names = new_names.get(&call.name).filter(|names| !names.is_empty());
        // Arguments that are no JSON stay as they are, for the model to be told so.
        if let Some(names) = names
            && let Ok(mut arguments) = crate::common::json::parse(&call.arguments)
        {
            rename_keys(&mut arguments, names);
            call.arguments = arguments.to_string();
        }
    }
}

fn rename_keys(value: &mut Value, new_names: &HashMap<String, String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                rename_keys(item, new_names);
            }
        }
        Value::Object(members) => {
            for (key, mut member) in std::mem::take(members) {
                rename_keys(&mut member, new_names);
                members.insert(new_names.get(&key).cloned().unwrap_or(key), member);
            }
        }
        _ => {}
    }
}
