//! Writes out a policy's shared definitions, so that every condition stands alone from then on.

use std::collections::HashMap;

use serde_json::Value;

use super::error::{MAX_BYTES, PolicyError, invalid};

const DEFINITIONS: &str = "$defs";

/// `policy` with each `{"$ref": "#/$defs/NAME"}` replaced by what it names, or nothing if it defines no names.
pub(super) fn written_out(policy: &Value) -> Result<Option<Value>, PolicyError> {
    let Some(definitions) = policy.get(DEFINITIONS).and_then(Value::as_object) else { return Ok(None) };
    let by_reference: HashMap<String, (&Value, usize)> =
        definitions.iter().map(|(name, it)| (format!("#/{DEFINITIONS}/{name}"), (it, it.to_string().len()))).collect();
    let mut entries = policy.as_object().cloned().unwrap_or_default();
    entries.shift_remove(DEFINITIONS);
    let mut waiting = Vec::from_iter(entries.values_mut());
    let mut added = 0;
    while let Some(value) = waiting.pop() {
        let reference = value.as_object().filter(|it| it.len() == 1).and_then(|it| it.get("$ref")?.as_str());
        if let Some((definition, size)) = reference.and_then(|reference| by_reference.get(reference)) {
            // A small file could otherwise grow without bound by naming one definition many times.
            added += size;
            if added > MAX_BYTES {
                return Err(invalid(format!("the uses of `$defs` may add up to at most {} MiB", MAX_BYTES >> 20)));
            }
            *value = (*definition).clone();
            continue;
        }
        match value {
            Value::Array(items) => waiting.extend(items),
            // A condition with definitions of its own means those.
            Value::Object(members) if !members.contains_key(DEFINITIONS) => waiting.extend(members.values_mut()),
            _ => {}
        }
    }
    Ok(Some(entries.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::policy::Policy;

    #[test]
    fn a_definition_stands_for_its_text_unless_the_condition_has_its_own() {
        let named = json!({"$ref": "#/$defs/a"});
        let own = json!({"$defs": {"a": {"const": 2}}, "not": named});
        let shared = json!({"$defs": {"a": {"const": 1}}, "t": {"x": named, "y": {"not": named}, "z": own}});
        let plain = json!({"t": {"x": {"const": 1}, "y": {"not": {"const": 1}}, "z": own}});
        assert_eq!(Policy::from_value(&shared).unwrap().to_value(), Policy::from_value(&plain).unwrap().to_value());
    }

    #[test]
    fn an_unknown_name_and_unbounded_growth_are_refused() {
        let refusal = |policy| Policy::from_value(&policy).unwrap_err().to_string();
        assert!(refusal(json!({"$defs": {"a": {}}, "t": {"x": {"$ref": "#/$defs/b"}}})).contains("#/$defs/b"));
        let (large, uses) = (json!({"const": "x".repeat(1 << 20)}), vec![json!({"$ref": "#/$defs/a"}); 9]);
        assert!(refusal(json!({"$defs": {"a": large}, "t": {"x": {"anyOf": uses}}})).contains("8 MiB"));
    }
}
