//! The fields of a JSON or YAML result, as a set that says at once whether a value is under a key.

use std::collections::HashSet;
use std::hash::BuildHasher;

use serde_json::Value;

use super::text::Text;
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
        let documents = json.unwrap_or_else(|_| Vec::from_iter(yaml::parse(text).ok()));
        let structured = documents.iter().map(|it| &it.0).filter(|it| it.is_object() || it.is_array());
        let (mut waiting, mut decoded) = (Vec::from_iter(structured.map(|it| (None, it))), String::new());
        while let Some((key, value)) = waiting.pop() {
            for item in items(value) {
                match item {
                    Value::Object(members) => waiting.extend(members.iter().map(|(key, it)| (Some(key.as_str()), it))),
                    scalar => {
                        let pairs = [fields.hash(key, scalar), fields.hash(None, scalar)];
                        fields.pairs.extend(pairs);
                    }
                }
                let is_plain = |c: char| c.is_ascii_graphic() && !"\"'\\".contains(c);
                if let Some(text) = item.as_str().filter(|text| !text.chars().all(is_plain)) {
                    // What Python prints of a dictionary is valid YAML, in which its line breaks stay escaped.
                    decoded += &(text.replace("\\n", "\n") + "\n");
                }
            }
        }
        Self { decoded: (!decoded.is_empty()).then(|| Text::new(decoded)), ..fields }
    }

    /// Whether `value` is under `key`, or is one item of a list there. With no key, any will do.
    pub fn has(&self, key: Option<&str>, value: &Value) -> bool {
        !self.pairs.is_empty() && self.pairs.contains(&self.hash(key, value))
    }

    fn hash(&self, key: Option<&str>, value: &Value) -> u64 {
        match value {
            Value::Number(number) => self.pairs.hasher().hash_one((key, 0, exact(number))),
            Value::String(text) => self.pairs.hasher().hash_one((key, 1, text)),
            other => self.pairs.hasher().hash_one((key, 2, other.to_string())),
        }
    }
}
