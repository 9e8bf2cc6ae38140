//! Why a policy does not load, and where in its file.

use std::fmt::Display;

/// The largest policy text.
pub const MAX_BYTES: usize = 8 << 20;

/// Why a policy cannot be used: the place, the cause and the likely fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(pub(crate) String);

pub(super) fn invalid(cause: impl Into<String>) -> PolicyError {
    PolicyError(cause.into())
}

/// For `map_err`: puts the place of an error in front of its message.
pub(super) fn at<E: Display>(place: impl Display) -> impl FnOnce(E) -> PolicyError {
    move |cause| PolicyError(format!("{place}: {cause}"))
}
