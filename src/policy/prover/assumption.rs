//! The origins that an example assumes, as a program or a person is told them.

use serde::Serialize;
use serde_json::Value;

use crate::common::text::{clip, count};
use crate::policy::origin::Origin;

/// How many assumptions a sentence names.
const MAX_SHOWN: usize = 6;

/// The assumption that an argument's value, or one item of it, came from a source that a rule's `from` lists.
///
/// It displays as a clause, and serializes as `{"argument", "value", "source"}`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(transparent)]
pub struct AssumedOrigin(pub(crate) Origin);

impl AssumedOrigin {
    /// The argument's name.
    pub fn argument(&self) -> &str {
        &self.0.argument
    }

    /// The argument's value, or the item if that is an array.
    pub fn value(&self) -> &Value {
        &self.0.value
    }

    /// The source, as a policy writes it: `"user"`, or an object with `tool`.
    pub fn source(&self) -> Value {
        self.0.source.to_value()
    }
}

impl std::fmt::Display for AssumedOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Origin { argument, value, source } = &self.0;
        write!(f, "{} in `{argument}` came from {source}", clip(&value.to_string(), 60))
    }
}

/// The words that follow an example, such as ", assuming only that …". There are none if it assumes nothing.
pub fn assuming(origins: &[AssumedOrigin]) -> String {
    if origins.is_empty() {
        return String::new();
    }
    let mut clauses: Vec<String> = origins.iter().take(MAX_SHOWN).map(AssumedOrigin::to_string).collect();
    if origins.len() > MAX_SHOWN {
        clauses.push(count(origins.len() - MAX_SHOWN, "further origin"));
    }
    format!(", assuming only that {}", clauses.join(", and "))
}
