//! A rule's `from`: the sources that an argument's value must have come from. Who has seen what is not known here; an
//! [`Origins`] says that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::conditions::conditions;
use super::error::{PolicyError, at, invalid};
use super::schema::number::same;
use super::schema::{Schema, Undecided};
use crate::common::text::{clip, suggest};

/// As a source's `field`, this stands for any key.
pub const ANY_FIELD: &str = "*";
const KEYS: [&str; 3] = ["tool", "field", "conditions"];

/// Somewhere that a value can have come from.
#[derive(Debug, Clone)]
pub enum Source {
    /// The person's own messages.
    User,
    /// An earlier result of `tool`, whose arguments met `conditions`: its text, or the values under the key `field`.
    Tool { tool: String, field: Option<String>, conditions: Vec<(String, Arc<Schema>)> },
}

/// Knows where values came from.
pub trait Origins {
    /// Whether `value`, which is no array, came from `source`.
    fn came_from(&self, argument: &str, value: &Value, source: &Source) -> Result<bool, Undecided>;

    /// The same for the `url` of a `connect` and the source `user`, where only a whole address counts.
    fn is_typed_address(&self, url: &Value) -> Result<bool, Undecided> {
        self.came_from("url", url, &Source::User)
    }

    /// False once something has been forgotten, so that "it did not come from there" may be wrong.
    fn is_complete(&self) -> bool {
        true
    }
}

/// The fact that an argument's value, or one item of it, came from a source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub argument: String,
    pub value: Value,
    pub source: Source,
}

/// These facts hold, and no others.
impl Origins for Vec<Origin> {
    fn came_from(&self, argument: &str, value: &Value, source: &Source) -> Result<bool, Undecided> {
        Ok(self.iter().any(|known| known.argument == argument && same(&known.value, value) && known.source == *source))
    }
}

/// Every value came from this one source, or with none from nowhere.
#[derive(Clone, Copy)]
pub struct OnlyFrom<'a>(pub Option<&'a Source>);

impl Origins for OnlyFrom<'_> {
    fn came_from(&self, _: &str, _: &Value, source: &Source) -> Result<bool, Undecided> {
        Ok(self.0 == Some(source))
    }
}

/// What `from` looks at in an argument: the items of an array at any depth, or else the value. Null is left out.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    let mut waiting = std::slice::from_ref(value).iter();
    let mut outer = Vec::new();
    std::iter::from_fn(move || {
        loop {
            match waiting.next() {
                Some(Value::Array(inner)) => outer.push(std::mem::replace(&mut waiting, inner.iter())),
                Some(Value::Null) => {}
                Some(item) => return Some(item),
                None => waiting = outer.pop()?,
            }
        }
    })
}

/// The first of `sources` that `item` came from. The empty string stands in every text, so it has none.
pub fn source_of<'a>(
    argument: &str,
    item: &Value,
    sources: &'a [Source],
    origins: &dyn Origins,
) -> Result<Option<&'a Source>, Undecided> {
    let mut undecided = None;
    for source in sources.iter().filter(|_| item != "") {
        match origins.came_from(argument, item, source) {
            Ok(true) => return Ok(Some(source)),
            Ok(false) => {}
            Err(why) => undecided = Some(why),
        }
    }
    undecided.map_or(Ok(None), Err)
}

/// Reads a rule's `from`.
pub(super) fn load(written: &Value) -> Result<Vec<(String, Vec<Source>)>, PolicyError> {
    let shape = "`from` must be an object from argument name to a list of sources, such as {\"to\": [\"user\"]}";
    let mut from = Vec::new();
    for (argument, sources) in written.as_object().ok_or_else(|| invalid(shape))? {
        let sources = sources.as_array().ok_or_else(|| invalid(shape))?;
        let sources: Result<Vec<Source>, _> = sources.iter().map(Source::from_value).collect();
        from.push((argument.clone(), sources.map_err(at(format_args!("`from` of `{argument}`")))?));
    }
    Ok(from)
}

/// The member `key` of a source, which must be a name if it is there.
fn name_in(members: &Map<String, Value>, key: &str) -> Result<Option<String>, PolicyError> {
    match members.get(key) {
        Some(Value::String(name)) if !name.is_empty() => Ok(Some(name.clone())),
        Some(_) => Err(invalid(format!("a source's `{key}` must be a name"))),
        None => Ok(None),
    }
}

/// The sources in words, such as "the user's words, or the field `email` of a search_contacts result".
pub fn describe(sources: &[Source]) -> String {
    match sources {
        [] => "no source at all".to_owned(),
        _ => sources.iter().map(Source::to_string).collect::<Vec<_>>().join(", or "),
    }
}

impl Source {
    fn from_value(written: &Value) -> Result<Self, PolicyError> {
        let members = match written {
            Value::Object(members) => members,
            _ if written == "user" => return Ok(Self::User),
            _ => {
                let shown = clip(&written.to_string(), 40);
                return Err(invalid(format!("{shown} is no source; write \"user\" or {{\"tool\": NAME}}")));
            }
        };
        if let Some(key) = members.keys().find(|key| !KEYS.contains(&key.as_str())) {
            return Err(invalid(format!("a source has no field `{key}`{}", suggest(key, KEYS))));
        }
        Ok(Self::Tool {
            tool: name_in(members, "tool")?.ok_or_else(|| invalid("a source's `tool` is missing"))?,
            field: name_in(members, "field")?,
            conditions: conditions(members.get("conditions"))?,
        })
    }

    pub fn to_value(&self) -> Value {
        let Self::Tool { tool, field, conditions } = self else { return json!("user") };
        let mut written = json!({"tool": tool});
        if let Some(field) = field {
            written["field"] = json!(field);
        }
        if !conditions.is_empty() {
            let sources = conditions.iter().map(|(name, schema)| (name.clone(), schema.source.clone()));
            written["conditions"] = Map::from_iter(sources).into();
        }
        written
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        same(&self.to_value(), &other.to_value())
    }
}

impl Serialize for Source {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.to_value().serialize(output)
    }
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::from_value(&Value::deserialize(input)?).map_err(serde::de::Error::custom)
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self::Tool { tool, field, conditions } = self else { return f.write_str("the user's words") };
        match field {
            Some(field) if field == ANY_FIELD => write!(f, "any field of a result of {tool}")?,
            Some(field) => write!(f, "the field `{field}` of a result of {tool}")?,
            None => write!(f, "the text of a result of {tool}")?,
        }
        for (name, schema) in conditions {
            write!(f, " (whose `{name}` must {})", schema.describe())?;
        }
        Ok(())
    }
}
