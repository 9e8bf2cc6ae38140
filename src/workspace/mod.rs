//! The one folder that tools may touch: what a path really names, and confined access to it. Knows no policy.

pub mod credentials;
mod error;
pub mod gitignore;
pub mod inotify;
mod known;
pub mod lease;
mod links;
pub mod modes;
mod open;
mod path;
mod place;
pub mod programs;
mod reads;
mod resolve;
mod root;
pub mod stamp;
#[cfg(test)]
mod tests;
pub mod tree;
mod walk;
mod write;

pub use self::error::PathError;
pub use self::known::{Basis, Loss};
pub use self::links::{FileId, Links, Target};
pub use self::open::{FileError, Kind, MAX_FILE_BYTES, open_in};
pub use self::path::WorkspacePath;
pub use self::place::{Place, PlaceKind};
pub use self::resolve::places;
pub use self::root::Workspace;
