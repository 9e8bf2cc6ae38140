//! Parses JSON that permissions depend on: a repeated key is an error, where `serde_json` lets the last one win.

use std::cell::Cell;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// A value takes up to a hundred times the room of its text, so a limit on the text alone would not bound memory.
const MAX_VALUES: usize = 1_000_000;

/// The value of `text`, which may start with a byte order mark. Nesting stops at 128 levels.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(crate::common::text::without_bom(text)).map(|Unambiguous(value)| value)
}

/// The same from any source.
pub fn unambiguous<'de, D: Deserializer<'de>>(input: D) -> Result<Value, D::Error> {
    Reader { count: &Cell::new(0) }.deserialize(input)
}

/// A value in which no key is repeated.
pub struct Unambiguous(pub Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        unambiguous(input).map(Self)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    /// Of the values so far.
    count: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        self.count.set(self.count.get() + 1);
        if self.count.get() > MAX_VALUES {
            return Err(D::Error::custom("it is too large: the limit is 1,000,000 values"));
        }
        input.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = input.next_key::<String>()? {
            if map.contains_key(&key) {
                return Err(A::Error::custom(format!("duplicate key `{key}` (merge the two or remove one)")));
            }
            map.insert(key, input.next_value_seed(self)?);
        }
        Ok(Value::Object(map))
    }
}
