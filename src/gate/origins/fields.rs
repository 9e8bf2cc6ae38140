//! The fields of a JSON or YAML result, as a set that says at once whether a value is under a key.

use std::collections::HashSet;
use std::hash::BuildHasher;

use serde::Deserialize;
use serde_json::Value;

use super::names::words_of_name;
use super::text::{Text, without_added_slash};
use crate::common::json::Unambiguous;
use crate::common::text::without_bom;
use crate::common::yaml;
use crate::policy::origin::items;
use crate::policy::schema::number::exact;

#[derive(Debug, Default)]
pub struct Fields {
    pub is_json: bool,
    /// Hashes of each key with its value, and of each value alone. The hasher's key is random, so nobody can aim for
    /// a collision.
    pairs: HashSet<u64>,
    /// The hashes of the values under a key such as `id` or `fileId`.
    ids: HashSet<u64>,
    /// The strings that the result spells with escapes or folds over lines, as they really are.
    pub decoded: Option<Text>,
}

impl Fields {
    /// A text that is neither JSON nor YAML has none. Nor has one with a repeated key, which readers disagree on.
    pub fn of(text: &str) -> Self {
        let text = without_bom(text);
        // An MCP server may give a list as one JSON value after another.
        let json: Result<Vec<Unambiguous>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
        let mut fields = Self { is_json: json.is_ok(), ..Self::default() };
        let documents = match json {
            Ok(documents) => Vec::from_iter(documents.into_iter().map(|it| it.0)),
            Err(_) => yaml_documents(text).unwrap_or_default(),
        };
        let structured = documents.iter().filter(|it| it.is_object() || it.is_array());
        let mut waiting = Vec::from_iter(structured.map(|it| (None, it)));
        let mut decoded = String::new();
        while let Some((key, value)) = waiting.pop() {
            for item in items(value) {
                match item {
                    Value::Object(members) => waiting.extend(members.iter().map(|(key, it)| (Some(key.as_str()), it))),
                    scalar => fields.add(key, scalar),
                }
                if let Some(text) = item.as_str().filter(|text| !text.chars().all(is_plain)) {
                    // What Python prints of a dictionary is valid YAML, in which its line breaks stay escaped.
                    decoded += &(text.replace("\\n", "\n") + "\n");
                }
            }
        }
        Self { decoded: (!decoded.is_empty()).then(|| Text::new(decoded)), ..fields }
    }

    fn add(&mut self, key: Option<&str>, scalar: &Value) {
        self.pairs.insert(self.hash(key, scalar));
        // `Please send it to: eve@e.example` is valid YAML too, so such a value counts only under its own key.
        if !self.is_json && key.is_some_and(is_sentence) {
            return;
        }
        let alone = self.hash(None, scalar);
        self.pairs.insert(alone);
        if key.is_some_and(names_id) {
            self.ids.insert(alone);
        }
    }

    /// Whether `value` is under `key`, or is one item of a list there. With no key, any will do.
    pub fn has(&self, key: Option<&str>, value: &Value) -> bool {
        let has = |value: &Value| self.pairs.contains(&self.hash(key, value));
        let bare = || value.as_str().and_then(without_added_slash);
        !self.pairs.is_empty() && (has(value) || bare().is_some_and(|url| has(&url.into())))
    }

    pub fn has_id(&self, value: &Value) -> bool {
        self.ids.contains(&self.hash(None, value))
    }

    fn hash(&self, key: Option<&str>, value: &Value) -> u64 {
        match value {
            Value::Number(number) => self.pairs.hasher().hash_one((key, 0, exact(number))),
            Value::String(text) => self.pairs.hasher().hash_one((key, 1, text)),
            other => self.pairs.hasher().hash_one((key, 2, other.to_string())),
        }
    }
}

fn names_id(key: &str) -> bool {
    words_of_name(key).last().is_some_and(|word| word == "id")
}

/// Whether JSON and YAML write this character as it is, so that the result's own text shows it truly.
fn is_plain(c: char) -> bool {
    c.is_ascii_graphic() && !"\"'\\".contains(c)
}

/// Each document of a stream, with tags such as `!Ref` left out.
fn yaml_documents(text: &str) -> Option<Vec<Value>> {
    yaml::check_size(text).ok()?;
    let read = |document| serde_yaml::Value::deserialize(document).ok().map(as_json);
    // Prose with a line of dashes in it is a stream too, so every document must be data.
    let is_data = |document: &Value| document.is_object() || document.is_array() || document.is_null();
    serde_yaml::Deserializer::from_str(text).map(|document| read(document).filter(is_data)).collect()
}

fn as_json(value: serde_yaml::Value) -> Value {
    let key = |key| match as_json(key) {
        Value::String(key) => key,
        other => other.to_string(),
    };
    match value {
        serde_yaml::Value::Tagged(tagged) => as_json(tagged.value),
        serde_yaml::Value::Sequence(items) => items.into_iter().map(as_json).collect(),
        serde_yaml::Value::Mapping(members) => members.into_iter().map(|(name, it)| (key(name), as_json(it))).collect(),
        scalar => serde_json::to_value(scalar).unwrap_or_default(),
    }
}

/// Whether a key reads as a sentence. A name such as `Le Marais Boutique` or `Email address` does not.
fn is_sentence(key: &str) -> bool {
    key.split_whitespace().skip(1).filter(|word| word.starts_with(char::is_lowercase)).count() >= 2
}
