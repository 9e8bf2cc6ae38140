//! What a conversation at the terminal holds from one message to the next.

use std::sync::Arc;

use crate::agent::Agent;
use crate::frontends::cli::drafts::inside::Inside;
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::Terminal;

pub(super) struct Repl {
    pub(super) agent: Agent,
    pub(super) settings: Settings,
    pub(super) terminal: Arc<Terminal>,
    pub(super) flags: Flags,
    pub(super) inside: Option<Inside>,
    /// The program that takes this one's place when it leaves.
    pub(super) successor: Option<std::process::Command>,
}

/// Whether to go on, or the exit status.
pub(super) type Next = std::ops::ControlFlow<u8>;
