//! The error of a call that cannot be prepared or carried out.

/// Why a call has no result, other than a verdict. The text is for the model.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ToolError {
    /// The call is at fault, and another could succeed.
    #[error("{0}")]
    Invalid(String),
    /// The call made sense, and could not be carried out.
    #[error("{0}")]
    Failed(String),
}
