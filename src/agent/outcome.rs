//! How a request ends.

/// How a request ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Answered(String),
    Interrupted,
    Failed(Failure, String),
    Terminated(String),
}

/// Why a request has no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// The reply reached the model's limit on output.
    Length,
    /// The limit on steps or on cost was reached, or the model was going round in circles.
    Limit,
    /// The model or its provider refused.
    Refused,
    /// The model could not be asked.
    Error,
}
