//! A JSON Schema compiled into one tree that is evaluated, put into words and handed to the prover.
//!
//! Sharing the tree is what makes a proof about a condition a fact about the evaluator. Keywords beyond the prover's
//! reach are left to the `jsonschema` crate.

mod compile;
mod delegate;
mod evaluate;
pub mod number;
pub mod pattern;
mod words;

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
pub type Node = usize;
pub const ROOT: Node = 0;

impl Schema {
    /// The keywords of a subschema, all of which must hold.
    pub fn keywords(&self, node: Node) -> &[Keyword] {
        self.nodes.get(node).map_or(&[Keyword::Never], Vec::as_slice)
    }
}

#[derive(Debug)]
pub enum Keyword {
    Never,
    Type(Vec<Kind>),
    Enum(Vec<Value>),
    Bound {
        limit: Number,
        upper: bool,
        exclusive: bool,
    },
    MultipleOf(Number),
    /// A bound on characters, items or properties.
    Size {
        of: Kind,
        limit: u64,
        upper: bool,
    },
    Pattern(Box<Pattern>),
    Items {
        prefix: Vec<Node>,
        rest: Option<Node>,
    },
    Contains {
        item: Node,
        min: u64,
        max: Option<u64>,
    },
    UniqueItems,
    Properties {
        named: Vec<(String, Node)>,
        patterned: Vec<(Pattern, Node)>,
        rest: Option<Node>,
    },
    PropertyNames(Node),
    Required(Vec<String>),
    /// An object with this property must match the subschema.
    Dependent(String, Node),
    AllOf(Vec<Node>),
    AnyOf(Vec<Node>),
    OneOf(Vec<Node>),
    Not(Node),
    If {
        test: Node,
        then: Option<Node>,
        otherwise: Option<Node>,
    },
    Ref(Node),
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

/// A schema could be neither confirmed nor refuted for a value, and why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Undecided(pub &'static str);

impl Undecided {
    const BACKTRACKING: Self = Self("the pattern reached its backtracking limit");
}
