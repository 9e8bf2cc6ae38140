//! Keeps the conversation within the model's context: old images go, then old output, then old steps become a summary.

use tokio_util::task::AbortOnDropHandle;

use crate::model::Usage;

/// Assumed when neither the config nor the endpoint tells.
pub const USUAL_SIZE: u64 = 128_000;

#[derive(Default)]
pub struct Context {
    pub(super) size: Option<u64>,
    /// The open question to the endpoint about the size.
    pub(super) asking: Option<AbortOnDropHandle<Option<u64>>>,
    pub(super) times_asked: usize,
    /// The endpoint is slow to answer that, so no further reply waits for it.
    pub(super) is_slow: bool,
    /// The person has been told that the context is too small to work in.
    pub(super) has_warned: bool,
    /// Of the tools' definitions, in bytes.
    pub(super) overhead: usize,
    /// Tokens as the endpoint last counted them, and the history's bytes then.
    pub(super) counted: (u64, usize),
}

impl Context {
    pub fn note(&mut self, usage: Usage, bytes: usize) {
        self.counted = (usage.input.saturating_add(usage.output), bytes);
    }

    pub fn forget(&mut self) {
        self.counted = (0, 0);
    }
}
