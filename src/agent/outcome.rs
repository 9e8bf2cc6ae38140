//! How a request ends.

/// How a request ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Answered(String),
    Interrupted,
    Failed(Failure, String),
    /// A rule of the policy has ended the session, for this reason.
    Terminated(String),
}

impl Outcome {
    /// Names the outcome for the log, which must not hold the model's words.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Answered(_) => "answered",
            Self::Interrupted => "interrupted",
            Self::Failed(Failure::Length, _) => "cut off",
            Self::Failed(Failure::Limit, _) => "stopped at a limit",
            Self::Failed(Failure::Refused, _) => "refused",
            Self::Failed(Failure::Error, _) => "failed",
            Self::Terminated(_) => "terminated",
        }
    }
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
