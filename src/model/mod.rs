//! Talks to a language model over chat completions, the Responses API or the Messages API.
//!
//! The rest of the crate sees a [`Model`] and the plain types here. The wire format, the quirks of each provider,
//! retries and time-outs all stay inside this module, as does async-openai.

mod aliases;
mod assembly;
mod attempt;
mod calls;
mod catalogue;
mod client;
mod endpoint;
mod exchange;
mod fault;
mod images;
mod lines;
mod listing;
mod message;
mod meter;
mod reasoning;
mod replay;
mod scripted;
pub mod task_policy;
#[cfg(test)]
mod tests;
mod transport;
mod wire;
mod workaround;

pub use self::client::Client;
pub use self::endpoint::{Effort, Endpoint};
pub(crate) use self::exchange::OnProgress;
pub use self::exchange::{Error, Finish, Model, Progress, Reply, Request, Usage, knows_patches};
pub use self::listing::CATALOGUE_PATIENCE;
pub use self::message::{Function, Message, ToolCall};
pub use self::meter::{Metered, Prices};
pub use self::reasoning::fingerprint;
pub use self::scripted::Scripted;
pub use self::transport::install_tls;
pub use self::wire::Wire;
