//! How a search ends without an answer, and the deadline that it works to.

use std::time::{Duration, Instant};

use super::exit;
use crate::policy::schema::Undecided;

/// How long a caller waits for an answer.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(2);

/// The solver's third answer, beside satisfiable and unsatisfiable. It holds the reason, which the person is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Unknown(pub(super) &'static str);

impl Unknown {
    pub(super) const TIMEOUT: Self = Self("the prover ran out of time");
    pub(super) const TOO_LARGE: Self = Self("the conditions are too large for the prover");
    pub(super) const WITNESS_TOO_LARGE: Self = Self("the only calls that differ are too large to write out");
}

impl From<Undecided> for Unknown {
    fn from(Undecided(why): Undecided) -> Self {
        Self(why)
    }
}

/// The result of a step at which the prover may give up.
pub(super) type Fallible<T> = Result<T, Unknown>;

/// `Ok(Some(_))` is a solution, and `Ok(None)` is a proof that there is none. An error proves nothing either way.
pub(super) type Answer<T = serde_json::Value> = Fallible<Option<T>>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Deadline(Instant);

impl Default for Deadline {
    fn default() -> Self {
        Self::after(TIME_LIMIT)
    }
}

impl Deadline {
    pub(super) fn after(limit: Duration) -> Self {
        Self(Instant::now() + limit)
    }

    pub(super) fn left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// Every long computation calls this often, so it is also where one halts when the process exits.
    pub(super) fn check(self) -> Fallible<()> {
        exit::park_if_exiting();
        if self.left().is_zero() { Err(Unknown::TIMEOUT) } else { Ok(()) }
    }
}
