//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::frontends::setup::flags::{Flags, Locations};

/// A coding agent whose every tool call passes a policy. With no command, it starts a conversation.
#[derive(Debug, Parser)]
#[command(name = "progent", version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Work on a private copy of the workspace, to be reviewed and applied later
    #[arg(long)]
    pub draft: bool,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Carry out one request; whatever would need a question waits for you
    Run(super::run::Run),
    /// List this workspace's drafts, or review, apply, resume or discard one
    Drafts(super::drafts::DraftsArgs),
    /// Be an editor's agent, over the Agent Client Protocol on stdio
    Acp(crate::frontends::acp::Serve),
    /// Watch a scripted, hijacked model meet the real policy and sandbox; needs no key
    Demo {
        /// Play only the part in a draft, in this workspace
        #[arg(long, hide = true)]
        draft_in: Option<PathBuf>,
    },
    /// Measure utility, attack success and questions over scenarios; needs no key
    Eval(super::eval::Eval),
    /// Check keys, endpoint, policy, Z3, the sandbox, and git's history for hidden files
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
    /// Take over the permissions, MCP servers and hooks of Claude Code or Codex
    Import(super::import::Import),
    /// Show what is stored and how large it is, or remove what is stale
    State(super::state::State),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
    /// Print the manual's page of commands and settings
    #[command(hide = true)]
    Reference,
    /// Print the audit log, replay it against another policy, or draft a policy from it
    Audit(super::audit::Query),
    /// Add, list or remove the agent's MCP servers; or be one on stdio, as a guarded proxy or with our own tools
    Mcp(super::mcp::Mcp),
    /// Print the verdict on one call, and why
    Check(super::check::Check),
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
