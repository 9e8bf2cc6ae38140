//! `progent acp`: the agent for an editor, over version 1 of the Agent Client Protocol on stdio.
//!
//! `rpc` carries the messages, and `server` answers them in order. Each `session` runs one agent on a thread of its
//! own, and that agent's `host` turns events into updates and questions into permission requests.
//!
//! The messages' types are those of the crate `agent-client-protocol-schema`. Where editors need something else than
//! that crate reads or writes, `incoming` and `outgoing` make up the difference.
//!
//! Invariant: the client is never asked to read, write or run anything, since it would do so outside the sandbox.

mod calls;
mod commands;
mod error;
mod feed;
mod handle;
mod host;
mod incoming;
mod markdown;
mod mcp_servers;
mod modes;
mod open_call;
mod outgoing;
mod permission;
mod prompt;
mod prose;
mod replay;
mod rpc;
mod server;
mod session;
mod stored;
mod terminal;

use anyhow::{Result, ensure};
use clap::Args;
use tokio_util::sync::CancellationToken;

use self::rpc::{Client, Reader};
use self::server::Server;
use super::setup::flags::Flags;
use super::setup::session::cancel_on_signals;

#[derive(Debug, Args)]
#[command(
    mut_arg("latest", |arg| arg.hide(true)),
    mut_arg("resume", |arg| arg.hide(true)),
    mut_arg("workspace", |arg| arg.help("Refuse sessions outside this folder [default: the editor may name any]"))
)]
pub struct Serve {
    #[command(flatten)]
    flags: Flags,
}

/// The settings are read for each session, so that the editor can show what is wrong with them.
pub async fn main(Serve { flags }: Serve) -> Result<u8> {
    ensure!(
        !flags.latest && flags.resume.is_none(),
        "`acp` takes no --continue or --resume; the editor picks the conversation"
    );
    let stop = CancellationToken::new();
    cancel_on_signals(&stop)?;
    let client = Client::on_stdout(stop.clone())?;
    let mut reader = Reader::new(tokio::io::stdin());
    let mut server = Server::new(flags, client.clone());
    let serve = async {
        while let Some(message) = reader.next().await {
            server.handle(message).await;
        }
    };
    match stop.run_until_cancelled(serve).await {
        Some(()) => tracing::debug!("the editor has closed the connection"),
        None => tracing::debug!("a signal came, or the editor's end of the output is closed"),
    }
    server.close_all().await;
    client.flush().await;
    Ok(0)
}
