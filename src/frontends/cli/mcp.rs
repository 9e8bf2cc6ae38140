//! `progent mcp`, and what the settings say about other servers: where they are and which variables they get.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::config::Switch;
use super::flags::Flags;
use super::session::cancel_on_signals;
use super::settings::Settings;
use super::terminal::Screen;
use crate::frontends::mcp::{Backing, ElicitationHost, Proxy, Server};
use crate::model::task_policy::{TrustedInput, UserMessage};
use crate::tools::Toolbox;
use crate::tools::mcp::{Address, ArgumentRoles, Launch, ServerSettings, Servers, Upstream};

const WITHHELD: &str = "Progent's own key or one of `network.credentials`, which no server gets";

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
        let (tools, screen) = (settings.toolbox()?, Screen::stderr());
        let (front, own) = (Arc::new(ElicitationHost::new(move |event| screen.event(event))), tools.policy_names());
        let (executor, backing, known) = match self.address(&settings)? {
            None => {
                super::session::refuse_home(tools.workspace.root())?;
                let executor = settings.executor(&tools, settings.policy(&tools)?, front.clone())?;
                let tools = tools.without_agent_tools();
                let known = tools.policy_names();
                (executor, Backing::Own(tools), known)
            }
            Some(address) => {
                let (policy, mcp) = (settings.raw_policy()?, &settings.config.mcp);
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
            return settings.http_address(url, settings.variable("PROGENT_MCP_TOKEN"), &[]).map(Some);
        }
        let Some((program, args)) = self.server.split_first() else { return Ok(None) };
        // A host passes a server's tokens in the environment, so the server gets all that is not ours.
        let ours = settings.key_variables();
        let is_theirs =
            |(name, _): &(OsString, OsString)| !name.to_string_lossy().starts_with("PROGENT_") && !ours.contains(name);
        let (env, folder) = (std::env::vars_os().filter(is_theirs).collect(), std::env::current_dir()?);
        Ok(Some(Address::Stdio(Launch {
            program: program.clone(),
            args: args.into(),
            env,
            folder,
            shares_stderr: true,
        })))
    }
}

impl Settings {
    /// Starts the servers that the config names, if any.
    pub fn servers(&self, tools: &Toolbox) -> Result<Option<Servers>> {
        let (mcp, mut addresses) = (&self.config.mcp, Vec::new());
        for (name, server) in &mcp.servers {
            let place = || format!("{}: mcp.servers.{name}", self.config_path.display());
            addresses.push((name.clone(), self.server_address(name, server).with_context(place)?));
        }
        let roles = ArgumentRoles::new(mcp, tools.workspace.clone());
        Ok((!addresses.is_empty()).then(|| Servers::start(addresses, mcp, roles, &self.state)))
    }

    pub fn server_address(&self, name: &str, server: &ServerSettings) -> Result<Address> {
        ensure!(Servers::is_name(name), "a name is up to 32 letters, digits and `-`, with single `_` between them");
        let ServerSettings { command, args, cwd, env, pass_env, url, token_env, headers, .. } = server;
        let ours = self.key_variables();
        if let Some(name) = pass_env.iter().chain(token_env).find(|name| ours.contains(&name.into())) {
            bail!("{name} holds {WITHHELD}");
        }
        let is_local = !args.is_empty() || cwd.is_some() || !env.is_empty() || !pass_env.is_empty();
        match (command, url) {
            (Some(program), None) if token_env.is_none() => {
                let passed = pass_env.iter().filter_map(|name| Some((name.clone(), self.variable(name)?)));
                let env: Vec<_> = passed.chain(env.clone()).collect();
                if let Some((name, _)) = env.iter().find(|(_, value)| self.holds_key(value)) {
                    bail!("{name} holds {WITHHELD}");
                }
                // Not the workspace, where `python -m` or `npx` would run what the model has written.
                let folder = cwd.clone().unwrap_or_else(|| self.config_path.with_file_name(""));
                Ok(Address::Stdio(Launch {
                    program: program.into(),
                    args: args.iter().map(Into::into).collect(),
                    env: env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
                    folder,
                    shares_stderr: false,
                }))
            }
            (None, Some(url)) if !is_local => {
                let token =
                    token_env.as_ref().map(|name| self.variable(name).with_context(|| format!("{name} is not set")));
                self.http_address(url, token.transpose()?, headers)
            }
            _ => bail!("give either `command` (with args, cwd, env, pass_env) or `url` (with token_env)"),
        }
    }

    fn http_address(&self, url: &str, token: Option<String>, given: &[(String, String)]) -> Result<Address> {
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("the server's address must be an http or https URL")?;
        ensure!(!token.iter().any(|token| self.holds_key(token)), "the token is {WITHHELD}");
        let mut headers = http::HeaderMap::new();
        for (name, value) in given {
            ensure!(!self.holds_key(value), "{name} holds {WITHHELD}");
            let header = http::HeaderName::try_from(name).ok().zip(http::HeaderValue::try_from(value).ok());
            let (name, value) = header.with_context(|| format!("`{name}` is not a valid header"))?;
            headers.append(name, value);
        }
        Ok(Address::Http { url, token, headers })
    }

    fn holds_key(&self, text: &str) -> bool {
        self.secrets().is_key_in(text.as_bytes())
    }
}
