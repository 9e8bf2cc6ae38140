//! Finds repositories and runs git for the whole program, and keeps commands away from every real git folder.
//!
//! 1. Before a command, `copies` has a private `copy` of each repository ready to be mounted in its place. A `refresh`
//!    keeps it like the real one, and it borrows its objects from a `store`, or from a `view` that lacks what is `hidden`.
//! 2. While it runs, the `helper` signs and reaches remotes for it, and `made` vets the repositories that it creates.
//! 3. Afterwards `carry` has the copy `read_back` and its objects put in `quarantine`. The gate judges the `review` of its
//!    paths, its `losses` and what is `paused`. Then `apply` writes what the gate allows as one `transaction`. That `step`
//!    is what `undo` takes back.
//!
//! Invariant: what Progent does not understand never reaches a real repository.

mod adopt;
mod apply;
mod carried;
mod carry;
mod changed;
pub mod client;
mod copies;
mod copy;
mod description;
mod draft;
mod entry;
mod error;
mod find;
mod folder;
mod give;
mod helper;
mod hidden;
mod history;
mod id;
mod index;
mod inventory;
mod layout;
pub mod logins;
mod loose;
mod losses;
mod made;
mod masking;
mod needs;
mod object_check;
mod parts;
mod paused;
mod person;
mod progress;
mod published;
mod push;
mod quarantine;
mod query;
mod read_back;
mod real;
mod ref_commands;
mod refresh;
mod refs;
mod relay;
mod remote;
mod repository;
mod review;
mod run;
mod settings;
mod shallow;
mod sign;
mod stand_ins;
mod status;
mod step;
mod store;
mod store_files;
mod tracking;
mod transaction;
mod transport;
mod undo;
mod user_config;
mod versions;
mod view;
mod waiting;
mod witness;
mod worktrees;

pub use carried::Carried;
pub use carry::Occasion;
pub use copies::{Copies, Mounted, Wanted};
pub use draft::{Arrival, Baseline, Drafted, DraftedVersion, Planned};
pub use entry::stat_of;
pub use find::{GitFolders, Location, Search, is_top, top_of, with_inner_folders};
pub use folder::{Bytes, Content};
pub use helper::Helper;
pub use history::HiddenInHistory;
pub use id::{Format, STAND_IN};
pub use layout::Layout;
pub use made::control_files;
pub use masking::as_pattern;
pub use needs::GitNeeds;
pub use paused::autostashes;
pub use remote::{Address, Remote};
pub use repository::Repository;
pub use review::OBEYED_LATER;
pub use run::Git;
pub use stand_ins::StandIns;
pub use step::Step;
pub use store::{FOLDER as STORES, as_judged};
pub use transaction::run_as_transaction;
pub use undo::TakenBack;
pub use user_config::UserGitConfig;
pub use witness::Witness;
