//! The flags that several commands share.

use std::path::PathBuf;

use clap::Args;

use super::config::Switch;
use crate::command::Mode;
use crate::gate::Approval;
use crate::model::{Effort, Wire};

/// Where the settings and the workspace are.
#[derive(Debug, Clone, Default, Args)]
pub struct Locations {
    /// The only folder that tools may touch
    #[arg(short, long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// One more folder to read; may be given several times
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
    /// The policy file
    #[arg(short, long, visible_alias = "policy", value_name = "FILE")]
    pub policies: Option<PathBuf>,
    /// The config file [else PROGENT_CONFIG, else $XDG_CONFIG_HOME/progent/config.yaml]
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The file with keys [else .env beside the config file]
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, Args)]
pub struct Flags {
    #[command(flatten)]
    pub places: Locations,
    /// The acting model
    #[arg(short, long)]
    pub model: Option<String>,
    /// The endpoint, in place of the provider's
    #[arg(long, value_name = "URL")]
    pub api_base: Option<String>,
    /// The endpoint's protocol [default: the provider's own; chat with --api-base]
    #[arg(long, value_name = "WIRE")]
    pub api: Option<Wire>,
    /// How hard the acting model thinks [default: the model's own]
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<Effort>,
    /// raw_sdk is the built-in loop
    #[arg(short, long, value_name = "NAME")]
    pub framework: Option<String>,
    /// Whether a second model fits the policy to each request [default: on]
    #[arg(long, value_name = "SWITCH")]
    pub task_policy: Option<Switch>,
    /// That model [else PROGENT_POLICY_MODEL, else the config's, else the provider's small model if no model is named, else the acting model]
    #[arg(long, value_name = "MODEL")]
    pub policy_model: Option<String>,
    /// Who answers when it wants to allow more [default: human]
    #[arg(long, value_name = "WHO")]
    pub approver: Option<Approval>,
    /// Review each request's first task policy too
    #[arg(long)]
    pub review_policy: bool,
    /// Stop once both models together have cost this much
    #[arg(long, value_name = "DOLLARS")]
    pub max_cost: Option<f64>,
    /// Pick up this workspace's latest conversation
    #[arg(long = "continue", conflicts_with = "resume")]
    pub latest: bool,
    /// Pick up a stored conversation; with no ID, choose from a list
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "")]
    pub resume: Option<String>,
    /// How commands are confined
    #[arg(long, value_name = "MODE")]
    pub sandbox: Option<Mode>,
}
