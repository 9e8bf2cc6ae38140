//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::config::Switch;
use crate::gate::Approval;
use crate::model::{Effort, Wire};
use crate::sandbox::Mode;

/// A coding agent whose every tool call passes a policy. With no command, it starts a conversation.
#[derive(Debug, Parser)]
#[command(name = "progent", version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Carry out one request, refusing whatever would need a question
    Run {
        /// The request
        prompt: String,
        /// Print one event a line, as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Watch a scripted, hijacked model meet the real gate and sandbox; needs no key
    Demo,
    /// Measure utility, attack success and questions over scenarios; needs no key
    Eval(super::eval::Eval),
    /// Check keys, endpoint, policy, Z3 and the sandbox
    Doctor(Flags),
    /// Judge a call of Claude Code or the Claude Agent SDK, as a PreToolUse hook
    Hook {
        #[command(flatten)]
        places: Locations,
        /// Print the settings that install the hook
        #[arg(long)]
        print_settings: bool,
    },
    /// Write a starter config, policy and .env to your config folder
    Init,
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the audit log, replay it against another policy, or draft a policy from it
    Audit(super::audit::Query),
    /// Be an MCP server on stdio: a guarded proxy for another server, or with none our own tools
    Mcp(super::mcp::Serve),
    /// Print the verdict on one call, and why
    Check(Check),
    /// Prove that one policy permits no more than another, or show what it newly permits
    Diff {
        /// The policy before the change
        old: PathBuf,
        /// The policy after it
        new: PathBuf,
        /// Tool definitions; only calls that fit them count [default: all JSON arguments]
        #[arg(long, value_name = "FILE")]
        tools: Option<PathBuf>,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Find dead, shadowed and conflicting rules, and other traps
    Analyze {
        #[command(flatten)]
        places: Locations,
        /// Tool definitions [default: the built-in tools]
        #[arg(long, value_name = "FILE")]
        tools: Option<PathBuf>,
        /// Print the findings as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the task policy that the policy model writes for a request
    Generate {
        /// The request
        #[arg(short, long, value_name = "REQUEST")]
        query: String,
        /// Tool definitions [default: the built-in tools]
        #[arg(long, value_name = "FILE")]
        tools: Option<PathBuf>,
        #[command(flatten)]
        flags: Flags,
    },
}

/// Where the settings and the workspace are.
#[derive(Debug, Clone, Default, Args)]
pub struct Locations {
    /// The only folder that tools may touch
    #[arg(short, long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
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

#[derive(Debug, Args)]
pub struct Check {
    #[command(flatten)]
    pub places: Locations,
    /// The tool's name
    #[arg(short, long, required_unless_present = "batch")]
    pub tool: Option<String>,
    /// Its arguments
    #[arg(short, long, value_name = "JSON", default_value = "{}")]
    pub args: String,
    /// Judge the arguments as given: resolve no path and split no shell line
    #[arg(long)]
    pub raw: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    pub json: bool,
    /// Read {"tool", "args"} objects, one a line, and print a JSON verdict for each
    #[arg(long, conflicts_with_all = ["tool", "args"])]
    pub batch: bool,
}
