//! Why a condition does not compile, or cannot be decided for a value.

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
    pub(super) const BACKTRACKING: Self = Self("the pattern reached its backtracking limit");
}
