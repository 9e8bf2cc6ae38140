//! Gives a server's tools their first rules: those that only read are allowed, and the rest are asked about.

use std::collections::BTreeMap;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use url::Url;

use crate::common::text::{count, one_line};
use crate::frontends::setup::added::Addition;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Screen, Tone};
use crate::gate::Gate;
use crate::host::Question;
use crate::policy::Verdict;
use crate::tools::Toolbox;
use crate::tools::mcp::{Address, Registration, Upstream, tool_name};

pub struct Adoption<'a> {
    pub settings: &'a Settings,
    pub tools: &'a Toolbox,
    /// It asks the person.
    pub gate: &'a Gate,
    pub screen: &'a Screen,
}

impl Adoption<'_> {
    /// Starts the server, and proposes rules for those of its tools that have none. `is_agreed` spares the question.
    pub async fn give_rules(&self, name: &str, is_agreed: bool) -> Result<()> {
        let proposed = self.proposal(name).await.with_context(|| format!("MCP server {name}"))?;
        if proposed.is_empty() {
            self.screen.say(Tone::Dim, &format!("No tool of {name} lacks a rule."));
            return Ok(());
        }
        let detail = self.listing(name, &proposed)?;
        let question = Question {
            title: format!("Add rules for {} of {name}?", count(proposed.len(), "tool")),
            detail: detail.clone(),
            reasons: vec!["a tool is allowed if its server says that it only reads".to_owned()],
            ..Question::default()
        };
        if is_agreed {
            self.screen.say(Tone::Plain, detail.trim_end());
        } else if !self.gate.confirm(&question).await {
            self.screen.say(Tone::Warn, &format!("Its tools stay denied. To be asked again: progent mcp allow {name}"));
            return Ok(());
        }
        self.store(name, proposed)?;
        self.screen.say(Tone::Dim, &format!("The rules for {name} are added."));
        Ok(())
    }

    /// A line for each tool, with the verdict that it would have. An imported rule may override the `proposed` one.
    fn listing(&self, name: &str, proposed: &BTreeMap<String, Verdict>) -> Result<String> {
        let mut in_force = self.settings.additions(self.tools)?;
        if let Some(server) = in_force.all.iter_mut().find_map(|addition| addition.servers.get_mut(name)) {
            server.tools.extend(proposed.clone());
        }
        let policy = self.settings.policy_with(&in_force)?;
        let mut listing = String::new();
        for (tool, verdict) in proposed {
            let verdict = policy.decide(tool, &Default::default()).rule().map_or(*verdict, |rule| rule.verdict);
            listing += &format!("{verdict:<6} {}\n", one_line(tool));
        }
        Ok(listing)
    }

    async fn proposal(&self, name: &str) -> Result<BTreeMap<String, Verdict>> {
        let connection = self.settings.connection(name, self.tools)?;
        let upstream = connection.upstream(self.gate).await?;
        let listed = upstream.tools().await;
        connection.close().await;
        let own = self.settings.raw_policy()?;
        let in_force = self.settings.additions(self.tools)?;
        let added = in_force.servers().get(name).map(|(_, server)| (*server).clone()).unwrap_or_default();
        let mut proposed = BTreeMap::new();
        for tool in listed.map_err(|error| anyhow::anyhow!("{}", error.message))?.iter().map(|it| &it.definition) {
            let full_name = tool_name(name, tool.name());
            let is_wanted = added.only_tools.as_ref().is_none_or(|only| only.iter().any(|it| it == tool.name()));
            if is_wanted && !own.names(&full_name) && !added.tools.contains_key(&full_name) {
                proposed.insert(
                    full_name,
                    if tool.annotations["readOnlyHint"] == true { Verdict::Allow } else { Verdict::Ask },
                );
            }
        }
        Ok(proposed)
    }

    /// The rules go with the server, or among the person's own if the config names it.
    fn store(&self, name: &str, rules: BTreeMap<String, Verdict>) -> Result<()> {
        let in_force = self.settings.additions(self.tools)?;
        let holder = in_force.servers().get(name).map(|(addition, _)| (*addition).clone()).unwrap_or_default();
        self.settings.change_addition(&holder, |addition: &mut Addition| {
            addition.servers.entry(name.to_owned()).or_default().tools.extend(rules);
        })
    }

    /// Whether it is a remote server that refuses a client without a token.
    pub async fn wants_login(&self, name: &str) -> Result<bool> {
        let (_, address) = self.settings.server_named(name, self.tools)?;
        if !matches!(address, Address::Http { .. }) {
            return Ok(false);
        }
        match Upstream::connect(&address, &self.settings.config.mcp).await {
            Ok(upstream) => upstream.close().await,
            Err(fault) => return Ok(fault.wants_login),
        }
        Ok(false)
    }

    pub async fn log_in(&self, name: &str) -> Result<()> {
        let (server, Address::Http { login: Some(login), .. }) = self.settings.server_named(name, self.tools)? else {
            bail!("{name} needs no login: it is started here, or has a token of its own");
        };
        let registration = Registration { client_id: server.client_id, callback_port: server.callback_port };
        login.log_in(registration, |page| self.open(page)).await?;
        self.screen.say(Tone::Dim, &format!("You are logged in to {name}."));
        Ok(())
    }

    fn open(&self, page: &Url) {
        self.screen.say(Tone::Plain, "Log in at this address, in a browser on this machine:");
        // A line of its own that is not wrapped, so that it can be copied. A failure is reported when the program ends.
        drop(crate::frontends::terminal::output::print(format!("{page}\n").as_bytes()));
        let browser = std::env::var("BROWSER").unwrap_or_else(|_| "xdg-open".to_owned());
        let started = self.tools.runner.git.programs.find("sh").and_then(|shell| {
            let withheld = self.settings.key_variables();
            let mut command = shell.command();
            command.envs(std::env::vars_os().filter(|(name, _)| !withheld.contains(name)));
            command.args(["-c", &format!("{browser} \"$1\""), "browser", page.as_str()]);
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        });
        if let Err(error) = started {
            self.screen.say(Tone::Dim, &format!("No browser could be started: {error}"));
        }
    }
}
