//! Turns a JSON Schema into its tree. Anything not understood is an error, since a skipped keyword widens a policy.

use std::collections::HashMap;

use serde_json::{Map, Number, Value, json};

use super::SchemaError::{At, BadValue, ExternalReference, Invalid};
use super::delegate::Delegate;
use super::error::SchemaError;
use super::number;
use super::pattern::Pattern;
use super::tree::{Keyword, Kind, NodeId, Schema};
use crate::common::text::{clip, suggest};

const ANNOTATIONS: &str = "$schema $comment title description default examples deprecated readOnly writeOnly \
    contentEncoding contentMediaType contentSchema";
const ASSERTIONS: &str = "type enum const minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength \
    maxLength pattern format items prefixItems contains minContains maxContains minItems maxItems uniqueItems \
    unevaluatedItems properties patternProperties additionalProperties propertyNames required dependentRequired \
    dependentSchemas minProperties maxProperties unevaluatedProperties allOf anyOf oneOf not if then else $ref $defs \
    $id $anchor $dynamicRef $dynamicAnchor";
/// Limits on one condition. Each subschema keeps its JSON pointer, and the delegate follows references recursively.
const MAX_SUBSCHEMAS: usize = 20_000;
const MAX_DELEGATED: usize = 500;
const MAX_POINTER_BYTES: usize = 4096;

type Compiled<T> = Result<T, SchemaError>;

impl Schema {
    /// Compiles a condition: a schema, or a bare pattern that a string must match from its start.
    pub fn compile(source: &Value) -> Compiled<Self> {
        let nodes = match source {
            Value::String(pattern) => {
                vec![vec![Keyword::Type(vec![Kind::String]), Keyword::Pattern(Box::new(Pattern::new(pattern, true)?))]]
            }
            _ => Compiler::default().run(source)?,
        };
        Ok(Self { source: source.clone(), nodes })
    }
}

#[derive(Default)]
struct Compiler {
    nodes: Vec<Vec<Keyword>>,
    by_pointer: HashMap<String, NodeId>,
    pending: Vec<(String, NodeId)>,
    /// The subschema being compiled.
    here: String,
    /// The schema needs identifiers resolved or annotations collected, so it is delegated whole.
    delegated: bool,
    references: Vec<(String, NodeId)>,
}

impl Compiler {
    fn run(mut self, source: &Value) -> Compiled<Vec<Vec<Keyword>>> {
        self.node_at(String::new());
        self.drain(source)?;
        // What a reference means depends on whether any subschema has an identifier, so references come last.
        while !self.delegated
            && let Some((reference, node)) = self.references.pop()
        {
            let fragment =
                reference.strip_prefix('#').ok_or_else(|| ExternalReference("$ref".into(), reference.clone()))?;
            let pointer = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy().into_owned();
            let dangling = || Invalid(format!("`$ref` \"{reference}\" names nothing in its condition"));
            source.pointer(&pointer).ok_or_else(dangling)?;
            let target = self.node_at(pointer);
            self.nodes[node].push(Keyword::Ref(target));
            self.drain(source)?;
        }
        if self.delegated {
            if self.nodes.len() > MAX_DELEGATED {
                let what = "a condition with `$id`, anchors or `unevaluated…`";
                return Err(Invalid(format!("{what} may have at most {MAX_DELEGATED} subschemas")));
            }
            let whole = Delegate::new(source.clone(), self.by_pointer.into_keys().collect())?;
            return Ok(vec![vec![Keyword::Opaque(Box::new(whole))]]);
        }
        Ok(self.nodes)
    }

    fn drain(&mut self, source: &Value) -> Compiled<()> {
        while let Some((pointer, node)) = self.pending.pop() {
            if pointer.len() > MAX_POINTER_BYTES {
                return Err(Invalid(format!("the path to a subschema may have at most {MAX_POINTER_BYTES} bytes")));
            }
            self.here = pointer;
            let keywords = match source.pointer(&self.here) {
                Some(Value::Bool(true)) => Ok(Vec::new()),
                Some(Value::Bool(false)) => Ok(vec![Keyword::Never]),
                Some(Value::Object(schema)) => self.keywords(schema, node),
                _ => Err(Invalid("expected a JSON Schema; to name values, write {\"enum\": […]}".to_owned())),
            };
            self.nodes[node] = keywords.map_err(|cause| match self.here.as_str() {
                "" => cause,
                place => At(place.to_owned(), Box::new(cause)),
            })?;
        }
        Ok(())
    }

    fn node_at(&mut self, pointer: String) -> NodeId {
        *self.by_pointer.entry(pointer).or_insert_with_key(|pointer| {
            self.pending.push((pointer.clone(), self.nodes.len()));
            self.nodes.push(Vec::new());
            self.nodes.len() - 1
        })
    }

    fn child(&mut self, steps: &[&str]) -> NodeId {
        let escaped: String = steps.iter().map(|s| format!("/{}", s.replace('~', "~0").replace('/', "~1"))).collect();
        self.node_at(format!("{}{escaped}", self.here))
    }

    fn reserve(&self, more: usize) -> Compiled<()> {
        if self.nodes.len() + more > MAX_SUBSCHEMAS {
            let limit = format!("a condition may have at most {MAX_SUBSCHEMAS} subschemas; list values with `enum`");
            return Err(Invalid(limit));
        }
        Ok(())
    }

    fn single(&mut self, schema: &Map<String, Value>, key: &str) -> Option<NodeId> {
        schema.contains_key(key).then(|| self.child(&[key]))
    }

    fn list(&mut self, schema: &Map<String, Value>, key: &str) -> Compiled<Vec<NodeId>> {
        let Some(value) = schema.get(key) else { return Ok(Vec::new()) };
        let items = need(value.as_array().filter(|items| !items.is_empty()), key, "a list of at least one schema")?;
        self.reserve(items.len())?;
        Ok((0..items.len()).map(|index| self.child(&[key, &index.to_string()])).collect())
    }

    fn named(&mut self, schema: &Map<String, Value>, key: &str) -> Compiled<Vec<(String, NodeId)>> {
        let Some(value) = schema.get(key) else { return Ok(Vec::new()) };
        let entries = need(value.as_object(), key, "an object of schemas")?;
        self.reserve(entries.len())?;
        Ok(entries.keys().map(|name| (name.clone(), self.child(&[key, name]))).collect())
    }

    fn keywords(&mut self, schema: &Map<String, Value>, node: NodeId) -> Compiled<Vec<Keyword>> {
        let mut all = Vec::new();
        for (key, value) in schema {
            match key.as_str() {
                "allOf" => all.push(Keyword::AllOf(self.list(schema, key)?)),
                "anyOf" => all.push(Keyword::AnyOf(self.list(schema, key)?)),
                "oneOf" => all.push(Keyword::OneOf(self.list(schema, key)?)),
                "not" => all.push(Keyword::Not(self.child(&[key]))),
                "propertyNames" => all.push(Keyword::PropertyNames(self.child(&[key]))),
                "dependentSchemas" => {
                    all.extend(self.named(schema, key)?.into_iter().map(|(name, then)| Keyword::Dependent(name, then)));
                }
                "dependentRequired" => {
                    for (name, needed) in need(value.as_object(), key, "an object")? {
                        self.nodes.push(vec![Keyword::Required(names(needed, key)?)]);
                        all.push(Keyword::Dependent(name.clone(), self.nodes.len() - 1));
                    }
                }
                // Definitions apply only through a reference, so they add no keyword here.
                "$defs" | "definitions" => {
                    self.named(schema, key)?;
                }
                "$ref" | "$id" | "$anchor" | "$dynamicRef" | "$dynamicAnchor" => {
                    let target = need(value.as_str(), key, "a string")?;
                    // The delegate carries the meta-schemas, so being offline does not keep these out.
                    if target.to_lowercase().contains("//json-schema.org") {
                        return Err(ExternalReference(key.clone(), target.to_owned()));
                    }
                    self.delegated |= key != "$ref";
                    self.references.push((target.to_owned(), node));
                }
                "unevaluatedItems" | "unevaluatedProperties" => {
                    self.child(&[key]);
                    self.delegated = true;
                }
                _ => all.extend(assertion(key, value)?),
            }
        }
        all.extend(self.combined(schema)?);
        all.sort_by_key(|keyword| !matches!(keyword, Keyword::Type(_)));
        Ok(all)
    }

    /// The keywords whose meaning depends on their neighbours.
    fn combined(&mut self, schema: &Map<String, Value>) -> Compiled<Vec<Keyword>> {
        let mut all = Vec::new();
        if schema.get("items").is_some_and(Value::is_array) {
            return Err(Invalid("`items` takes one schema; a list of them is `prefixItems`".to_owned()));
        }
        let prefix = self.list(schema, "prefixItems")?;
        let rest = self.single(schema, "items");
        if !prefix.is_empty() || rest.is_some() {
            all.push(Keyword::Items { prefix, rest });
        }
        let limit = |key| schema.get(key).map(|value| size(value, key)).transpose();
        let min = limit("minContains")?.unwrap_or(1);
        let max = limit("maxContains")?;
        all.extend(self.single(schema, "contains").map(|item| Keyword::Contains { item, min, max }));

        let named = self.named(schema, "properties")?;
        let rest = self.single(schema, "additionalProperties");
        let patterned = self.named(schema, "patternProperties")?.into_iter();
        let patterned =
            patterned.map(|(text, node)| Ok((Pattern::new(&text, false)?, node))).collect::<Compiled<Vec<_>>>()?;
        if !named.is_empty() || !patterned.is_empty() || rest.is_some() {
            all.push(Keyword::Properties { named, patterned, rest });
        }
        let then = self.single(schema, "then");
        let otherwise = self.single(schema, "else");
        all.extend(self.single(schema, "if").map(|test| Keyword::If { test, then, otherwise }));
        Ok(all)
    }
}

/// A keyword without subschemas.
fn assertion(key: &str, value: &Value) -> Compiled<Option<Keyword>> {
    let upper = key.starts_with("max") || key.ends_with("Maximum");
    let sized = |of| size(value, key).map(|limit| Keyword::Size { of, limit, upper });
    let known = || ASSERTIONS.split(' ').chain(ANNOTATIONS.split(' '));
    Ok(Some(match key {
        "type" => Keyword::Type(kinds(value)?),
        "const" => Keyword::Enum(vec![value.clone()]),
        "enum" => Keyword::Enum(need(value.as_array(), key, "a list")?.clone()),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
            let limit = need(value.as_number(), key, "a number")?.clone();
            Keyword::Bound { limit, upper, exclusive: key.starts_with("exclusive") }
        }
        "multipleOf" => {
            let step = value.as_number().filter(|step| number::compare(step, &Number::from(0)).is_gt());
            Keyword::MultipleOf(need(step, key, "a number above 0")?.clone())
        }
        "minLength" | "maxLength" => sized(Kind::String)?,
        "minItems" | "maxItems" => sized(Kind::Array)?,
        "minProperties" | "maxProperties" => sized(Kind::Object)?,
        "pattern" => Keyword::Pattern(Box::new(Pattern::new(need(value.as_str(), key, "a string")?, false)?)),
        "format" => Keyword::Opaque(Box::new(Delegate::new(json!({"format": value}), Vec::new())?)),
        "uniqueItems" if need(value.as_bool(), key, "true or false")? => Keyword::UniqueItems,
        "required" => Keyword::Required(names(value, key)?),
        _ if known().any(|name| name == key) => return Ok(None),
        _ => return Err(Invalid(format!("unknown schema keyword `{}`{}", clip(key, 80), suggest(key, known())))),
    }))
}

fn need<T>(value: Option<T>, key: &str, what: &'static str) -> Compiled<T> {
    value.ok_or_else(|| BadValue(key.to_owned(), what))
}

fn size(value: &Value, key: &str) -> Compiled<u64> {
    let whole = value.as_f64().filter(|n| *n >= 0.0 && n.fract() == 0.0);
    need(whole.map(|n| n as u64), key, "a whole number, 0 or more")
}

fn names(value: &Value, key: &str) -> Compiled<Vec<String>> {
    need(serde_json::from_value(value.clone()).ok(), key, "a list of names")
}

fn kinds(value: &Value) -> Compiled<Vec<Kind>> {
    let listed = value.as_array().filter(|all| !all.is_empty()).map_or(std::slice::from_ref(value), Vec::as_slice);
    let kind = |name: &Value| {
        let text = name.as_str().unwrap_or_default();
        let hint = || suggest(text, Kind::ALL.map(Kind::name));
        Kind::named(text).ok_or_else(|| Invalid(format!("unknown type {name}{}", hint())))
    };
    listed.iter().map(kind).collect()
}
