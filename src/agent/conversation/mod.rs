//! Conversations, stored record by record as they happen. Knows no model and no tool.

mod history;
mod store;

pub use self::history::{BYTES_A_TOKEN, History, Record, Spent, size};
#[cfg(any(test, fuzzing))]
pub use self::store::read;
pub use self::store::{Conversation, Listed, Resumed, Store};
