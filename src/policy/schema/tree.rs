//! The compiled form of a condition, which the evaluator and the prover share.

use serde_json::{Number, Value};

use super::delegate::Delegate;
use super::number;
use super::pattern::Pattern;

/// A compiled schema. Its subschemas refer to each other by index.
#[derive(Debug)]
pub struct Schema {
    /// What it was compiled from.
    pub source: Value,
    pub(super) nodes: Vec<Vec<Keyword>>,
}

/// The index of a subschema.
pub type NodeId = usize;

pub const ROOT: NodeId = 0;

impl Schema {
    /// The keywords of a subschema, all of which must hold.
    pub fn keywords(&self, node: NodeId) -> &[Keyword] {
        self.nodes.get(node).map_or(&[Keyword::Never], Vec::as_slice)
    }

    /// The keywords of all subschemas.
    pub(crate) fn all_keywords(&self) -> impl Iterator<Item = &Keyword> {
        self.nodes.iter().flatten()
    }
}

/// A JSON Schema keyword, or several that only have a meaning together, such as `if`, `then` and `else`.
///
/// `Never` is the schema `false`. `Size` bounds the number of characters, items or properties. `Dependent` says that
/// an object with this property must match the subschema. `Opaque` is evaluated by the `jsonschema` crate, so the
/// prover can test it but cannot reason about it.
#[derive(Debug)]
pub enum Keyword {
    Never,
    Type(Vec<Kind>),
    Enum(Vec<Value>),
    Bound { limit: Number, upper: bool, exclusive: bool },
    MultipleOf(Number),
    Size { of: Kind, limit: u64, upper: bool },
    Pattern(Box<Pattern>),
    Items { prefix: Vec<NodeId>, rest: Option<NodeId> },
    Contains { item: NodeId, min: u64, max: Option<u64> },
    UniqueItems,
    Properties { named: Vec<(String, NodeId)>, patterned: Vec<(Pattern, NodeId)>, rest: Option<NodeId> },
    PropertyNames(NodeId),
    Required(Vec<String>),
    Dependent(String, NodeId),
    AllOf(Vec<NodeId>),
    AnyOf(Vec<NodeId>),
    OneOf(Vec<NodeId>),
    Not(NodeId),
    If { test: NodeId, then: Option<NodeId>, otherwise: Option<NodeId> },
    Ref(NodeId),
    Opaque(Box<Delegate>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub(super) const ALL: [Self; 7] =
        [Self::Null, Self::Boolean, Self::Integer, Self::Number, Self::String, Self::Array, Self::Object];

    pub fn name(self) -> &'static str {
        ["null", "boolean", "integer", "number", "string", "array", "object"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn holds(self, value: &Value) -> bool {
        match self {
            Self::Null => value.is_null(),
            Self::Boolean => value.is_boolean(),
            Self::Integer => value.as_number().is_some_and(number::is_integer),
            Self::Number => value.is_number(),
            Self::String => value.is_string(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
        }
    }
}
