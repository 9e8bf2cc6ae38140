//! What Progent knows of the workspace's repository, and does for git outside a command's sandbox.
//!
//! `layout` finds the repository, and `planted` keeps a command from leaving a program for the person's git. A command's
//! `client` asks for what its sandbox cannot do: `sign` signs, `transport` and `relay` reach a `remote`, and all three
//! take their programs and logins from `person`.

pub mod client;
mod error;
mod history;
mod layout;
pub mod logins;
mod needs;
pub mod person;
mod planted;
mod relay;
mod remote;
mod repos;
mod repository;
pub mod sign;
mod skip_worktree;
mod transport;
mod user_config;

pub use error::HelperError;
pub use history::HiddenInHistory;
pub use layout::{GitFolders, Layout};
pub use needs::{GitNeeds, is_harmless_variable};
pub use planted::{is_control_file, route_of};
pub use remote::{Address, Remote};
pub use repos::{ControlFiles, is_harmless_setting, is_own_strategy};
pub use repository::Repository;
pub use skip_worktree::{Marker, Marks};
pub use transport::{Remotes, local_mounts};
pub use user_config::UserGitConfig;
