//! `progent mcp`: it can `serve` another agent, and `manage` the servers of ours. `addresses` says where those are.

mod manage;
mod serve;
mod tool_rules;

use anyhow::Result;

pub use self::tool_rules::Adoption;
use super::runtime::block_on;

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Mcp {
    #[command(subcommand)]
    action: Option<manage::Action>,
    #[command(flatten)]
    serve: serve::Serve,
}

pub fn main(mcp: &Mcp) -> Result<u8> {
    match &mcp.action {
        Some(action) => block_on(manage::main(action)),
        None => serve::main(&mcp.serve),
    }
}
