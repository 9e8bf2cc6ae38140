//! A draft's changes to files: what they started from, and how they reach the real workspace.
//!
//! The `bases` say what each path held before the draft touched it. A `proposal` compares those with the draft's copy and
//! with the workspace, has `merge` join the two sides, and judges the result. `apply` writes it as one restore.

mod apply;
mod bases;
mod merge;
mod proposal;

pub use apply::{Resolution, Selection, bring_in, finish_repositories};
pub use bases::{DraftFiles, made_repositories, remember_bases};
pub use proposal::{Obstacle, Proposal, ProposedFile};
