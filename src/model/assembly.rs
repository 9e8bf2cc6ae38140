//! A reply in the making, whichever wire it comes on: gathers the pieces, or says why they do not make a [`Reply`].
//!
//! Pure: no I/O and no clock.

use super::calls::Calls;
use super::exchange::{Finish, OnProgress, Progress, Reply, Usage};
use super::fault::Fault;
use super::message::Message;
use super::reasoning::Replay;

/// The chunk, a JSON string, by which the server says that it has sent everything.
pub const DONE: &str = "[DONE]";
/// The most text, reasoning and arguments in one reply: several times what any model can write.
pub const MAX_REPLY_BYTES: usize = 8 << 20;
/// The most blocks or items in one reply. A tiny block takes far more memory than its bytes suggest.
const MAX_BLOCKS: usize = 4096;

pub fn check_blocks(count: usize) -> Result<(), Fault> {
    if count > MAX_BLOCKS {
        return Err(Fault::fatal(format!("the reply is too large (over {MAX_BLOCKS} blocks)")));
    }
    Ok(())
}

/// What has come of one reply so far. A wire's decoder fills it.
pub struct Assembly<'a> {
    progress: OnProgress<'a>,
    content: String,
    pub calls: Calls,
    /// A call was announced, though it may never reach `calls`.
    pub began_call: bool,
    pub usage: Usage,
    finish: Option<Finish>,
    refusal: String,
    /// The server has said that nothing more will come.
    pub done: bool,
    size: usize,
}

impl<'a> Assembly<'a> {
    pub fn new(progress: OnProgress<'a>) -> Self {
        Self {
            progress,
            content: String::new(),
            calls: Calls::default(),
            began_call: false,
            usage: Usage::default(),
            finish: None,
            refusal: String::new(),
            done: false,
            size: 0,
        }
    }

    /// Adds a piece of the answer, and shows it.
    pub fn say(&mut self, text: &str) {
        self.grow(text.len());
        self.content.push_str(text);
        (self.progress)(Progress::Text(text));
    }

    /// Shows a piece of reasoning.
    pub fn think(&mut self, text: &str) {
        self.grow(text.len());
        (self.progress)(Progress::Reasoning(text));
    }

    /// Counts bytes that a decoder holds itself.
    pub fn grow(&mut self, bytes: usize) {
        self.size += bytes;
    }

    /// Notes why the reply ended. A later event may repeat the reason, and must not make a truncated reply whole.
    pub fn stop(&mut self, finish: Finish) {
        self.finish = self.finish.filter(|known| *known != Finish::Stop).or(Some(finish));
    }

    pub fn refuse(&mut self, explanation: &str) {
        self.stop(Finish::Filtered);
        self.refusal.push_str(explanation);
    }

    /// The bytes of substance so far. Events that only keep the connection alive leave it unchanged.
    pub fn size(&self) -> Result<usize, Fault> {
        match self.size {
            ..=MAX_REPLY_BYTES => Ok(self.size),
            _ => Err(Fault::fatal(format!("the reply is too large (over {} MiB)", MAX_REPLY_BYTES >> 20))),
        }
    }

    /// What the service has said that this attempt used. One with no output and no reason for its end is free.
    pub fn billed(&self) -> Option<Usage> {
        let has_worked = self.finish.is_some() || self.size > 0 || self.usage.output > 0;
        (has_worked && self.usage != Usage::default()).then_some(self.usage)
    }

    /// The reply, once the stream has ended. `history` holds the call ids that are taken.
    pub fn finish(self, replay: Option<Replay>, history: &[Message]) -> Result<Reply, Fault> {
        let finish = match self.finish.ok_or_else(|| Fault::transient("the stream ended before the reply did"))? {
            Finish::Length if self.began_call || !self.calls.is_empty() => Finish::CutInCall,
            Finish::Paused if !self.calls.is_empty() => Finish::Stop,
            finish => finish,
        };
        // Even the whole calls of a truncated reply are only part of what the model meant to do.
        let tool_calls = if finish == Finish::Stop { self.calls.finish(history)? } else { Vec::new() };
        if finish == Finish::Stop && tool_calls.is_empty() && self.content.trim().is_empty() {
            return Err(Fault::transient("the model sent an empty reply"));
        }
        // The reasoning of a truncated reply may be unsigned, or lead to a call that is not sent back.
        let replay = replay.filter(|_| matches!(finish, Finish::Stop | Finish::Paused));
        Ok(Reply { content: self.content, tool_calls, replay, usage: self.usage, finish, refusal: self.refusal })
    }
}
