//! A JSON Schema compiled into one tree that is evaluated, put into words and handed to the prover.
//!
//! Sharing the tree is what makes a proof about a condition a fact about the evaluator. Keywords beyond the prover's
//! reach are left to the `jsonschema` crate.

mod compile;
mod delegate;
mod describe;
mod evaluate;
pub mod number;
pub mod pattern;

use serde_json::{Number, Value};

use self::delegate::Delegate;
use self::pattern::Pattern;

/// A compiled schema. Its subschemas refer to each other by index.
#[derive(Debug)]
pub struct Schema {
    /// What it was compiled from.
    pub source: Value,
    nodes: Vec<Vec<Keyword>>,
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
    const ALL: [Self; 7] =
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

/// Why a condition cannot be compiled.
#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("`{0}` must be {1}")]
    BadValue(String, &'static str),
    #[error("`{0}` \"{1}\" leaves its condition; copy the schema into `$defs`")]
    ExternalReference(String, String),
    #[error("bad pattern `{0}`: {1}")]
    BadPattern(String, String),
    /// It is malformed in another way, or exceeds a limit.
    #[error("{0}")]
    Invalid(String),
    /// The error is in the subschema at this JSON pointer.
    #[error("at {0}: {1}")]
    At(String, Box<SchemaError>),
}

/// A schema could be neither confirmed nor refuted for a value, and why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Undecided(pub &'static str);

impl Undecided {
    const BACKTRACKING: Self = Self("the pattern reached its backtracking limit");
}
