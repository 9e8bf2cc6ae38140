//! `progent mcp add`, `list`, `remove`, `allow` and `login`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};

use super::tool_rules::Adoption;
use crate::common::text::count;
use crate::frontends::setup::added::{AddedServer, Addition, Reach, literal};
use crate::frontends::setup::flags::Locations;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Terminal, Tone};
use crate::policy::Verdict;
use crate::tools::mcp::{Address, ServerSettings, Servers, server_of};

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Add a server for the agent, and rules for its tools
    Add(Box<Add>),
    /// List the agent's servers
    List(Locations),
    /// Remove a server that was added or imported, with its rules and its login
    Remove(Named),
    /// Propose rules for those of a server's tools that have none
    Allow(Named),
    /// Log in to a remote server with OAuth
    Login(Named),
}

#[derive(Debug, Args)]
pub struct Named {
    /// The server's name
    name: String,
    /// Accept the proposed rules without a question
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    places: Locations,
}

#[derive(Debug, Args)]
pub struct Add {
    #[command(flatten)]
    named: Named,
    /// The address of a streamable HTTP server; or after `--`, the command that starts one
    #[arg(value_name = "URL | COMMAND", required_unless_present = "url", conflicts_with = "url")]
    words: Vec<String>,
    /// The address, as an option
    #[arg(long)]
    url: Option<String>,
    /// A variable for the command. Here and elsewhere, ${NAME} stands for one of yours
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the address
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The variable that holds a bearer token
    #[arg(long, value_name = "NAME")]
    token_env: Option<String>,
    /// The id of an OAuth client that was registered beforehand
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The port that such a client was registered with
    #[arg(long, value_name = "PORT")]
    callback_port: Option<u16>,
}

pub async fn main(action: &Action) -> Result<u8> {
    let settings = Settings::load(match action {
        Action::List(places) => places,
        Action::Add(add) => &add.named.places,
        Action::Remove(named) | Action::Allow(named) | Action::Login(named) => &named.places,
    })?;
    let tools = settings.toolbox()?;
    let terminal = Arc::new(Terminal::for_questions()?);
    let executor = settings.bare_executor(&tools, settings.policy(&tools)?.0, terminal.clone());
    let adoption = Adoption { settings: &settings, tools: &tools, gate: &executor.gate, screen: terminal.screen() };
    match action {
        Action::Add(add) => add.carry_out(&adoption).await?,
        Action::List(_) => list(&adoption)?,
        Action::Remove(named) => remove(&named.name, &adoption)?,
        Action::Allow(named) => adoption.give_rules(&named.name, named.yes).await?,
        Action::Login(named) => {
            adoption.log_in(&named.name).await?;
            adoption.give_rules(&named.name, named.yes).await?;
        }
    }
    Ok(0)
}

impl Add {
    async fn carry_out(&self, adoption: &Adoption<'_>) -> Result<()> {
        let Adoption { settings, tools, screen, .. } = *adoption;
        let name = &self.named.name;
        ensure!(Servers::is_name(name), "a name is up to 32 letters, digits and `-`, with single `_` between them");
        ensure!(!settings.all_servers(tools)?.contains_key(name), "there is a server named {name} already");
        let server = self.server()?;
        settings.added_address(name, &server, tools)?;
        settings.change_addition(&Addition::default(), |addition| {
            addition.servers.insert(name.clone(), AddedServer { settings: Some(server), ..AddedServer::default() });
        })?;
        screen.say(Tone::Plain, &format!("Added {name} to {}.", settings.added_path().display()));
        let set_up = async {
            if adoption.wants_login(name).await? {
                adoption.log_in(name).await?;
            }
            adoption.give_rules(name, self.named.yes).await
        };
        if let Err(cause) = set_up.await {
            screen.say(
                Tone::Warn,
                &format!("warning: {cause:#}\nIts tools stay denied. To try again: progent mcp allow {name}"),
            );
        }
        Ok(())
    }

    fn server(&self) -> Result<ServerSettings> {
        let pairs = |given: &[String], separator: char| {
            let pair = |text: &String| {
                let (name, value) =
                    text.split_once(separator).with_context(|| format!("write NAME{separator}VALUE"))?;
                anyhow::Ok((name.trim().to_owned(), value.trim_start().to_owned()))
            };
            given.iter().map(pair).collect::<Result<_>>()
        };
        let mut server = ServerSettings {
            env: pairs(&self.env, '=')?,
            headers: pairs(&self.header, ':')?,
            url: self.url.clone(),
            token_env: self.token_env.clone(),
            client_id: self.client_id.clone(),
            callback_port: self.callback_port,
            ..ServerSettings::default()
        };
        match &self.words[..] {
            [] => {}
            [url] if url.starts_with("http://") || url.starts_with("https://") => server.url = Some(url.clone()),
            [command, args @ ..] => {
                // The person means a relative path from where they are.
                let is_relative = |word: &String| Path::new(word).is_relative() && Path::new(word).exists();
                if args.iter().any(is_relative) || command.contains('/') && is_relative(command) {
                    server.cwd = Some(literal(&std::env::current_dir()?.to_string_lossy()).into());
                }
                server = server.starting(command.clone(), args.to_vec());
            }
        }
        Ok(server)
    }
}

fn list(Adoption { settings, tools, gate, screen }: &Adoption<'_>) -> Result<()> {
    let policy = gate.layers().file.clone();
    let in_force = settings.additions(tools)?;
    let servers = settings.all_servers(tools)?;
    if servers.is_empty() {
        screen.say(Tone::Dim, "The agent has no MCP servers. `progent mcp add NAME -- COMMAND` adds one.");
    }
    for (name, server) in &servers {
        let holder = in_force.servers().get(name.as_str()).filter(|(_, it)| it.settings.is_some()).map(|it| it.0);
        let source = match holder.filter(|_| !settings.config.mcp.servers.contains_key(name)) {
            None => "the config".to_owned(),
            Some(addition) if addition.reach == Reach::Personal => addition.origin.name().to_owned(),
            Some(addition) => format!("{}, for this workspace", addition.origin.name()),
        };
        let own = policy.tools().filter(|(tool, _)| server_of(tool) == Some(name));
        let verdicts = Vec::from_iter(own.filter_map(|(_, rules)| Some(rules.first()?.verdict)));
        let with = |verdict: Verdict| verdicts.iter().filter(|it| **it == verdict).count();
        let rules = match verdicts.is_empty() {
            true => format!("no rules yet: progent mcp allow {name}"),
            false => format!("{} allowed, {} asked about", count(with(Verdict::Allow), "tool"), with(Verdict::Ask)),
        };
        let shown = settings.secrets().without_keys(server.shown());
        screen.spans(&[(Tone::Bold, name), (Tone::Plain, &format!("  {shown}"))]);
        screen.say(Tone::Dim, &format!("  from {source}; {rules}"));
    }
    Ok(())
}

fn remove(name: &str, Adoption { settings, tools, screen, .. }: &Adoption<'_>) -> Result<()> {
    if settings.config.mcp.servers.contains_key(name) {
        bail!("{name} is under mcp.servers in {}; remove it there", settings.config_path.display());
    }
    let in_force = settings.additions(tools)?;
    let servers = in_force.servers();
    let (holder, _) = servers.get(name).with_context(|| format!("there is no server named {name}"))?;
    if let Ok((_, Address::Http { login: Some(login), .. })) = settings.server_named(name, tools) {
        login.forget()?;
    }
    settings.change_addition(holder, |addition| {
        addition.servers.remove(name);
        // They would otherwise pass to the next server of that name.
        addition.allowed_tools.retain(|pattern| !pattern.starts_with(&format!("mcp__{name}__")));
    })?;
    screen.say(Tone::Plain, &format!("Removed {name}."));
    Ok(())
}
