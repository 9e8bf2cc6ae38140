//! Describes the calls that fit a tool's definition as formulas, so that a witness is a call that could really be made.
//!
//! Calls are validated by one JSON Schema engine and conditions by another, and the two read a few keywords
//! differently. Those keywords are dropped from the definition before a proof uses it. The full definition is used only
//! to guide the search for an example.
//!
//! Invariant: [`possible`] is an over-approximation. It is true of every valid call, so a proof under it misses none.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::formula::Formula;
use crate::common::call::ToolDefinition;
use crate::policy::schema::Schema;

/// Keywords that older drafts ignore.
const NEWER_KEYWORDS: &str = "const contains propertyNames if prefixItems minContains maxContains dependentRequired \
    dependentSchemas";
/// How much of one argument's definition is written out. What lies beyond is taken to permit anything.
const MAX_REFERENCES: usize = 64;
const MAX_DEPTH: usize = 16;

/// True of every valid call, as far as the arguments that `tool` lists or `question` mentions go.
pub(super) fn possible(tool: &ToolDefinition, question: &Formula) -> Formula {
    let required = tool.parameters().get("required").and_then(Value::as_array).into_iter().flatten();
    let mut parts: Vec<Formula> = required.filter_map(Value::as_str).map(|name| Formula::Given(name.into())).collect();
    for (name, schema) in tool.arguments() {
        if schema.get("default").is_some_and(|default| !default.is_null()) {
            parts.push(Formula::Given(name.into()));
        }
        parts.extend(condition(name, &relaxed_schema(tool, schema)));
    }
    let mut mentioned = BTreeSet::new();
    question.each_test(&mut |name, _| {
        mentioned.insert(name);
    });
    parts.extend(mentioned.into_iter().filter(|name| !tool.accepts(name)).map(|name| !Formula::Given(name.into())));
    Formula::All(parts)
}

/// The schemas of the arguments in full, which a valid call is likely to match.
pub(super) fn likely(tool: &ToolDefinition) -> Formula {
    let whole = |(name, schema): (&str, &Value)| {
        let mut standalone = json!({"allOf": [schema]});
        for key in ["$defs", "definitions"] {
            standalone[key] = tool.parameters().get(key).cloned().unwrap_or_else(|| json!({}));
        }
        condition(name, &standalone).or_else(|| condition(name, schema))
    };
    Formula::All(tool.arguments().filter_map(whole).collect())
}

fn condition(name: &str, schema: &Value) -> Option<Formula> {
    let schema = Schema::compile(schema).ok().filter(|_| !schema.is_string())?;
    Some(Formula::Holds(name.to_owned(), Arc::new(schema)))
}

/// The schema of one of the tool's arguments, with references written out, and loosened until both engines read it
/// alike.
pub(super) fn relaxed_schema(tool: &ToolDefinition, schema: &Value) -> Value {
    let root = tool.parameters();
    let old_draft = root.get("$schema").and_then(Value::as_str).is_some_and(|draft| !draft.contains("2020-12"));
    let references = if has_identifier(root) { 0 } else { MAX_REFERENCES };
    Relaxation { root, old_draft, references }.relax(schema, 0)
}

/// An identifier changes what the references below it name.
fn has_identifier(schema: &Value) -> bool {
    let is_identifier = |key: &str, value: &Value| matches!(key, "$id" | "id") && value.is_string();
    match schema {
        Value::Object(map) => map.iter().any(|(key, value)| is_identifier(key, value) || has_identifier(value)),
        Value::Array(items) => items.iter().any(has_identifier),
        _ => false,
    }
}

struct Relaxation<'a> {
    root: &'a Value,
    old_draft: bool,
    /// How many more may be followed.
    references: usize,
}

impl Relaxation<'_> {
    fn relax(&mut self, schema: &Value, depth: usize) -> Value {
        let Value::Object(keywords) = schema else { return schema.clone() };
        if depth > MAX_DEPTH {
            return json!(true);
        }
        let mut kept = keywords.clone();
        let old_draft = self.old_draft;
        let reference = kept.shift_remove("$ref");
        // In older drafts a reference switches its neighbours off.
        if old_draft && reference.is_some() {
            kept.clear();
        }
        // Only under these keywords does a looser part make a looser whole.
        for (key, value) in &mut kept {
            let parts = match (key.as_str(), value) {
                ("allOf" | "anyOf", Value::Array(parts)) => parts.iter_mut().collect(),
                ("properties", Value::Object(parts)) => parts.values_mut().collect(),
                ("items" | "additionalProperties", part) => vec![part],
                _ => Vec::new(),
            };
            for part in parts {
                *part = self.relax(part, depth + 1);
            }
        }
        kept.retain(|key, value| !matches!(key.as_str(), "format" | "pattern") || !may_differ(key, value, old_draft));
        if kept.iter().any(|(key, value)| may_differ(key, value, old_draft)) {
            kept.retain(|key, _| key == "type");
        }
        let pointer = reference.as_ref().and_then(|reference| reference.as_str()?.strip_prefix('#'));
        let pointer = pointer.filter(|pointer| self.references > 0 && !pointer.contains('%'));
        let Some(target) = pointer.and_then(|pointer| self.root.pointer(pointer)) else { return kept.into() };
        self.references -= 1;
        json!({"allOf": [kept, self.relax(target, depth + 1)]})
    }
}

/// Whether the two engines may read this keyword, or one inside it, differently.
fn may_differ(key: &str, value: &Value, old_draft: bool) -> bool {
    // The engines differ on line ends, spaces and word boundaries.
    let is_ambiguous = |pattern: &str| {
        let pattern = pattern.replace(r"\\", "_").replace(r"\.", "_");
        [".", r"\s", r"\S", r"\b", r"\B", "(?i"].iter().any(|part| pattern.contains(part))
    };
    match (key, value) {
        // A reference starts from the whole definition, and a format is not asserted.
        ("$ref" | "$dynamicRef" | "$schema" | "format", Value::String(_)) => true,
        // These grow stricter when a neighbour is dropped.
        ("unevaluatedItems" | "unevaluatedProperties", _) => true,
        ("pattern", Value::String(pattern)) => is_ambiguous(pattern),
        ("multipleOf", Value::Number(step)) => step.is_f64(),
        ("patternProperties", Value::Object(patterns)) if patterns.keys().any(|pattern| is_ambiguous(pattern)) => true,
        _ if old_draft && NEWER_KEYWORDS.split(' ').any(|recent| recent == key) => true,
        (_, Value::Object(inner)) => inner.iter().any(|(key, value)| may_differ(key, value, old_draft)),
        (_, Value::Array(inner)) => inner.iter().any(|value| may_differ("", value, old_draft)),
        _ => false,
    }
}
