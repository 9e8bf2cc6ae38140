//! A model's reasoning as it is stored, to be sent back to the model that wrote it.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a service wants back with one of its replies: above all the reasoning. Only its wire can read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Replay {
    /// Absent in conversations that were stored before there were several wires.
    pub(super) source: Option<Source>,
    pub(super) data: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The server and the wire.
    pub(super) service: String,
    pub(super) model: String,
    /// The fingerprint of the request that was answered. The hash may change with the compiler, which at worst leaves
    /// reasoning out once.
    pub(super) prefix: u64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    ReasoningDetails(Vec<Value>),
    Replay { source: Option<Source>, data: Value },
}

impl From<Stored> for Replay {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::ReasoningDetails(details) => Self { source: None, data: json!({"reasoning_details": details}) },
            Stored::Replay { source, data } => Self { source, data },
        }
    }
}

impl Replay {
    pub(super) fn new(source: Source, data: Value) -> Self {
        Self { source: Some(source), data }
    }
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
