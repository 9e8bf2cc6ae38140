//! What is known of the model's context: its size, and how much of it is in use. `compaction` acts on that.

use tokio_util::task::AbortOnDropHandle;

use crate::model::Usage;

/// The size in tokens that is assumed when neither the config nor the endpoint tells.
pub const USUAL_SIZE: u64 = 128_000;

#[derive(Default)]
pub struct Context {
    /// The size in tokens, as the endpoint has told it.
    pub(super) size: Option<u64>,
    /// The open question to the endpoint about the size.
    pub(super) asking: Option<AbortOnDropHandle<Option<u64>>>,
    pub(super) times_asked: usize,
    /// The endpoint is slow to answer that, so no further reply waits for it.
    pub(super) is_slow: bool,
    /// The person has been told that the context is too small to work in.
    pub(super) has_warned: bool,
    /// The bytes that the tools' definitions add to each request.
    pub(super) overhead: usize,
    pub(super) counted: Counted,
}

/// The endpoint's latest count of the conversation. It is all zero while there is none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Counted {
    pub tokens: u64,
    /// The history's size at that time.
    pub bytes: usize,
}

impl Context {
    /// Takes in the usage of a reply, after which the history has `bytes`.
    pub fn note(&mut self, usage: Usage, bytes: usize) {
        self.counted = Counted { tokens: usage.input.saturating_add(usage.output), bytes };
    }

    /// Forgets the count, which no longer holds once the history has been shortened or replaced.
    pub fn forget(&mut self) {
        self.counted = Counted::default();
    }
}
