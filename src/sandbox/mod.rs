//! Confines a command. It is given a `plan` and a guard, and knows no policy, git or undo.
//!
//! The `launcher` spells the plan as arguments for `bubblewrap`, and starts a `process` under the seccomp `filter`s. The
//! workspace is mounted read-only. A `listener` hands each call that would change it to the write `broker`, which asks
//! the guard and then makes the change itself.
//!
//! Invariant: the mounts are what confines. A call that the broker lets go on can do only what they allow.

mod broker;
mod bubblewrap;
mod capture;
mod filter;
mod launcher;
mod limits;
mod listener;
mod namespace;
mod own_mounts;
mod plan;
mod process;
pub mod scratch;
mod spawn;
mod stage;
mod syscalls;
pub mod system;

pub use broker::{Action, Brokering, Guard, Held, Ruling, Write};
pub use bubblewrap::StartError;
pub use capture::Capture;
pub use launcher::{Launcher, Watchers};
pub use limits::{Limits, Meter};
pub use namespace::{Namespace, cover_running};
pub use own_mounts::OwnMounts;
pub use plan::{HOME, Mounts, Plan, WorkspaceMount};
pub use process::{Process, Streams, detach, piped_streams};
pub use syscalls::Syscall;
