//! `progent mcp` as a server: a guarded proxy for another, or our own tools.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use tokio_util::sync::CancellationToken;

use crate::frontends::mcp::{Backing, ElicitationHost, Proxy, Server};
use crate::frontends::setup::config::Switch;
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::session::{cancel_on_signals, refuse_home};
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::Screen;
use crate::model::task_policy::{TrustedInput, UserMessage};
use crate::tools::mcp::{Address, ArgumentRoles, Launch, Upstream};

#[derive(Debug, Args)]
#[command(
    mut_arg("latest", |arg| arg.hide(true)),
    mut_arg("resume", |arg| arg.hide(true)),
    mut_arg("max_cost", |arg| arg.hide(true)),
    mut_arg("framework", |arg| arg.hide(true)),
    mut_arg("task_policy", |arg| arg.hide(true))
)]
pub struct Serve {
    /// Guard the streamable HTTP server at this address; PROGENT_MCP_TOKEN is its bearer token
    #[arg(long, value_name = "URL", conflicts_with = "server")]
    upstream: Option<String>,
    /// Hold the client to a task policy for this request as well
    #[arg(long, value_name = "REQUEST")]
    task: Option<String>,
    #[command(flatten)]
    flags: Flags,
    /// Start this stdio server and guard it
    #[arg(last = true, value_name = "SERVER")]
    server: Vec<OsString>,
}

pub fn main(serve: &Serve) -> Result<u8> {
    // On one thread, calls reach the gate in the order in which they were sent.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let stop = CancellationToken::new();
        cancel_on_signals(&stop)?;
        match stop.run_until_cancelled(serve.server()).await {
            Some(server) => server?.serve(stop).await.map_err(Into::into),
            None => Ok(()),
        }
    });
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    served.map(|()| 0)
}

impl Serve {
    async fn server(&self) -> Result<Server> {
        let Flags { latest, resume, max_cost, task_policy, .. } = &self.flags;
        ensure!(!latest && resume.is_none() && max_cost.is_none(), "`mcp` takes no --continue, --resume or --max-cost");
        let is_on = self.task.is_some();
        ensure!(task_policy.is_none_or(|it| (it == Switch::On) == is_on), "here --task REQUEST turns on task policies");
        ensure!(self.task.as_ref().is_none_or(|task| !task.trim().is_empty()), "the request is empty");
        let mut settings = Settings::with_flags(&self.flags)?;
        settings.config.policy.task_policy = Switch::On;
        let tools = settings.toolbox()?;
        let screen = Screen::stderr();
        let front = Arc::new(ElicitationHost::new(move |event| screen.event(event)));
        let own = tools.policy_names();
        let (executor, backing, known) = match self.address(&settings)? {
            None => {
                refuse_home(tools.workspace.root())?;
                let executor = settings.executor(&tools, settings.policy(&tools)?, front.clone())?;
                let tools = tools.without_agent_tools();
                let known = tools.policy_names();
                (executor, Backing::Own(tools), known)
            }
            Some(address) => {
                let policy = settings.raw_policy()?;
                let mcp = &settings.config.mcp;
                let upstream =
                    Upstream::connect(&address, mcp).await.map_err(|fault| anyhow!("the server: {fault}"))?;
                let proxy = Proxy::new(upstream, ArgumentRoles::new(mcp, tools.workspace.clone()));
                let (warnings, known) = proxy.fit(&policy, &own).await.with_context(|| settings.policy_name())?;
                let executor = settings.executor(&tools, (policy, warnings), front.clone())?;
                // Grants and exemptions were given to our tools, not to a server's of the same name.
                executor.gate.change(|layers| layers.grants = Default::default());
                settings.config.policy.exempt_tools.retain(|name| tools.get(name).is_none());
                (executor, Backing::Proxy(proxy.into()), known)
            }
        };
        executor.gate.audit_as(&format!("mcp-{:016x}", fastrand::u64(..)));
        let task = match &self.task {
            Some(words) => settings
                .task_policies(settings.writer()?, &executor.gate, &[own, known.clone()].concat())?
                .map(|task_policies| {
                    (task_policies, TrustedInput::new(vec![UserMessage::typed(words.clone())], known.into()))
                }),
            None => None,
        };
        Ok(Server::new(executor, front, backing, task))
    }

    fn address(&self, settings: &Settings) -> Result<Option<Address>> {
        if let Some(url) = &self.upstream {
            return settings.http_address(url, settings.variable("PROGENT_MCP_TOKEN"), &Default::default()).map(Some);
        }
        let Some((program, args)) = self.server.split_first() else { return Ok(None) };
        // A host passes a server's tokens in the environment, so the server gets all that is not ours.
        let ours = settings.key_variables();
        let is_theirs =
            |(name, _): &(OsString, OsString)| !name.to_string_lossy().starts_with("PROGENT_") && !ours.contains(name);
        let env = std::env::vars_os().filter(is_theirs).collect();
        let folder = std::env::current_dir()?;
        Ok(Some(Address::Stdio(Launch {
            program: program.clone(),
            args: args.into(),
            env,
            folder,
            shares_stderr: true,
        })))
    }
}
