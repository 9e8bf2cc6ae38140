//! The arguments of `progent drafts`, which `/drafts` takes too.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::frontends::setup::flags::{Flags, Locations};

#[derive(Debug, Args)]
pub struct DraftsArgs {
    #[command(subcommand)]
    pub action: Option<Action>,
    #[command(flatten)]
    pub places: Locations,
    /// Print the list, or a review, as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// What follows `/drafts`.
#[derive(Debug, Parser)]
#[command(name = "/drafts", no_binary_name = true)]
pub struct TypedAction {
    #[command(subcommand)]
    pub action: Option<Action>,
}

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Show the review: the agent's account, what needs your approval, the commits and the diff
    Show {
        /// The draft, by its id or the start of it
        id: String,
        /// Also show the diffs of tests and lock files
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        places: Locations,
    },
    /// Bring the changes into the workspace, asking about the marked ones
    Apply {
        /// The draft, by its id or the start of it
        id: String,
        /// Only these files or folders, relative to the workspace
        paths: Vec<PathBuf>,
        /// Accept the marked changes without a question
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        places: Locations,
    },
    /// Answer what waits, and go on with the conversation in the draft
    Resume {
        /// The draft, by its id or the start of it
        id: String,
        #[command(flatten)]
        flags: Box<Flags>,
    },
    /// Remove the draft with all of its changes
    Discard {
        /// The draft, by its id or the start of it
        id: String,
        #[command(flatten)]
        places: Locations,
    },
}

impl Action {
    pub fn places(&self) -> &Locations {
        match self {
            Self::Show { places, .. } | Self::Apply { places, .. } | Self::Discard { places, .. } => places,
            Self::Resume { flags, .. } => &flags.places,
        }
    }
}
