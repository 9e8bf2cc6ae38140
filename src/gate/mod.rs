//! Where a call is judged: the one place where a prepared call becomes a permit to run. Knows nothing of how tools
//! work.
//!
//! `judge` works out the verdict from the `layers`, with no side effect. The [`Gate`] acts on that verdict: it writes
//! the `audit` log, puts updates in force, asks the person (`question`), and issues the [`Permit`].

mod aliases;
mod audit;
mod authorize;
mod connection;
mod download;
mod grants;
mod intent;
mod judge;
mod judgement;
mod layers;
mod logging;
mod marking;
mod marks;
mod origins;
mod prepared;
mod question;
mod refusal;
mod revision;
mod session;
mod shape;
mod state;
mod task;
mod unattended;
mod waiting;

pub use self::aliases::{Alias, Aliases};
pub use self::audit::{Audit, AuditEvent, Entry, VerdictRecord};
pub use self::authorize::Permit;
pub use self::download::is_download;
pub use self::grants::{Grant, GrantStores};
pub use self::intent::{Check, Intent, Scope};
pub use self::judgement::Judgement;
pub use self::layers::Layers;
pub use self::marks::Mark;
pub use self::origins::{Observation, OriginLog, Running};
pub use self::prepared::{Prepared, Preview};
pub use self::refusal::Refusal;
pub use self::session::ConversationLayers;
pub use self::state::Gate;
pub use self::task::{Approval, Expansion, Miss, Reviser, Scoped, Task, TaskSettings};
pub use self::waiting::{DownloadHost, Waiting};
