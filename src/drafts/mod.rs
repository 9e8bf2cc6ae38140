//! Drafts: private copies of the workspace, in which the agent works while the person does something else.
//!
//! 1. `enter` has the workspace copied (`listing`, `copy`), and mounts the copy in its place for this one program. From
//!    there on it is an ordinary Progent, whose gate marks changes instead of asking about them.
//! 2. From outside, a `review` compares the draft with the workspace, and `apply` brings in what the person accepts.
//!
//! Invariant: nothing of the person's changes until a draft is applied.

mod apply;
mod copy;
mod draft;
mod enter;
mod listing;
mod repository;
mod review;

pub use apply::{Applied, Choice, Destination};
pub use copy::Progress;
pub use draft::{Draft, Drafts, Ending, Held, Summary};
pub use enter::{Entered, Entrance};
pub use repository::{RepositoryReview, Source};
pub use review::Review;
