//! `progent import`: shows what other agents' settings would become, and stores that after a yes.
//!
//! Invariant: before the yes nothing is written and no server is started, and `--yes` gives a project no power.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::report;
use crate::frontends::cli::mcp::Adoption;
use crate::frontends::setup::added::{AddedServer, Addition, InForce, Origin, Reach};
use crate::frontends::setup::flags::Locations;
use crate::frontends::setup::peers::found::Found;
use crate::frontends::setup::peers::survey::survey;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Terminal, Tone};
use crate::host::Question;
use crate::policy::Policy;
use crate::tools::mcp::tool_name;

#[derive(Debug, clap::Args)]
pub struct Import {
    /// Whose settings [default: both]
    agent: Option<Agent>,
    /// Ask nothing. From a project, this takes only what denies or asks
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    places: Locations,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Agent {
    Claude,
    Codex,
}

pub async fn main(import: &Import) -> Result<u8> {
    let settings = Settings::load(&import.places)?;
    let tools = settings.toolbox()?;
    let terminal = Arc::new(Terminal::for_questions()?);
    let screen = terminal.screen();
    let old_policy = settings.policy(&tools)?.0;
    let executor = settings.bare_executor(&tools, old_policy.clone(), terminal.clone());
    let adoption = Adoption { settings: &settings, tools: &tools, gate: &executor.gate, screen };

    let surveyed = survey(import.agent.map(Agent::origin), &tools);
    let (broken, readable): (Vec<_>, Vec<_>) = surveyed.into_iter().partition(|found| found.fault.is_some());
    let faults = BTreeSet::from_iter(broken.into_iter().filter_map(|found| found.fault));
    import.take(readable, &old_policy, &adoption).await?;
    ensure!(faults.is_empty(), "some settings are not imported: {}", Vec::from_iter(faults).join("; "));
    Ok(0)
}

impl Agent {
    fn origin(self) -> Origin {
        match self {
            Self::Claude => Origin::Claude,
            Self::Codex => Origin::Codex,
        }
    }
}

fn question(settings: &Settings, new_servers: &[&str]) -> Question {
    let mut reasons = vec!["your own policy and config stay as they are".to_owned()];
    if !new_servers.is_empty() {
        reasons.push(format!(
            "a yes also starts or contacts {}, outside the sandbox and with your rights. A tool that only reads is then \
             allowed, and any other is asked about unless a rule above names it",
            new_servers.join(", ")
        ));
    }
    let detail = format!("They would be kept in {}.", settings.added_path().display());
    Question { title: "Import these settings?".to_owned(), detail, reasons, ..Question::default() }
}

impl Import {
    pub fn with_question(places: Locations) -> Self {
        Self { agent: None, yes: false, places }
    }

    async fn take(&self, surveyed: Vec<Found>, old_policy: &Policy, adoption: &Adoption<'_>) -> Result<()> {
        let Adoption { settings, tools, gate, screen } = *adoption;
        let before = settings.stored_additions()?;
        let (after, has_found) = self.plan(surveyed, before.clone(), adoption);
        if !has_found {
            screen.say(Tone::Plain, "There are no settings to import.");
        }
        screen.say(Tone::Dim, "Instructions, skills and commands need no import: Progent reads them where they are.");
        let changed = Vec::from_iter(after.iter().filter(|it| !before.contains(it)).cloned());
        if changed.is_empty() {
            return Ok(());
        }
        let in_force = InForce::among(after, tools.workspace.root());
        let new_policy = settings.policy_with(&in_force).context("the imported rules")?;
        let servers = changed.iter().flat_map(|addition| &addition.servers);
        let is_new = |(name, server): &(&String, &AddedServer)| {
            server.tools.is_empty() && in_force.servers().contains_key(name.as_str())
        };
        let new_servers = Vec::from_iter(servers.filter(is_new).map(|(name, _)| name.as_str()));
        report::show_proof(old_policy, &new_policy, tools.policy_names(), !new_servers.is_empty(), screen);
        if !self.yes && !gate.confirm(&question(settings, &new_servers)).await {
            screen.say(Tone::Plain, "Nothing was imported.");
            return Ok(());
        }

        for addition in &changed {
            settings.change_addition(addition, |stored| stored.clone_from(addition))?;
        }
        screen.say(Tone::Plain, &format!("Imported to {}.", settings.added_path().display()));
        for name in new_servers {
            if let Err(cause) = self.adopt(name, adoption).await {
                let ways = format!("Once that is mended: progent mcp allow {name}. Or: progent mcp remove {name}");
                screen.say(Tone::Warn, &format!("warning: {cause:#}\n{ways}"));
            }
        }
        Ok(())
    }

    async fn adopt(&self, server: &str, adoption: &Adoption<'_>) -> Result<()> {
        // The question has named the server. A flag is no yes to running what lies in this workspace.
        if !self.yes {
            let connection = adoption.settings.connection(server, adoption.tools);
            connection.with_context(|| format!("MCP server {server}"))?.approve_start()?;
        }
        adoption.give_rules(server, true).await
    }

    /// Shows what there is, and gives the `additions` as they would be. Also says whether there was anything.
    fn plan(
        &self,
        surveyed: Vec<Found>,
        mut additions: Vec<Addition>,
        adoption: &Adoption<'_>,
    ) -> (Vec<Addition>, bool) {
        let mut has_found = false;
        for mut found in surveyed {
            let stored = additions.extract_if(.., |it| it.is_in_place_of(&found.addition)).next();
            if stored.is_none() && found.addition.is_empty() && found.left_out.is_empty() {
                continue;
            }
            has_found = true;
            leave_out_taken_names(&mut found, &additions, adoption.settings);
            let is_new = stored.is_none();
            let stored = stored.unwrap_or_default();
            let wanted = match found.addition.reach {
                Reach::Project(_) if self.yes => only_stricter(&found.addition, &stored),
                _ => with_known_rules(found.addition.clone(), &stored),
            };
            report::show(&found, &stored, &wanted, adoption.screen);
            additions.extend((!is_new || !found.addition.is_empty() || found.has_guarding_hook).then_some(wanted));
        }
        (additions, has_found)
    }
}

/// A server must not take over the name, and so the rules, of another.
fn leave_out_taken_names(found: &mut Found, others: &[Addition], settings: &Settings) {
    // The person's own server displaces a project's, whichever came first.
    let superior = others.iter().filter(|other| other.reach <= found.addition.reach);
    let in_force = InForce::among(superior.cloned().collect(), &found.workspace);
    let others = in_force.servers();
    let is_taken = |name: &String| others.contains_key(name.as_str()) || settings.config.mcp.servers.contains_key(name);
    for (name, _) in Vec::from_iter(found.addition.servers.extract_if(.., |name, _| is_taken(name))) {
        // The person's own allows are for their server, also where two agents know it.
        if matches!(found.addition.reach, Reach::Project(_)) {
            found.addition.allowed_tools.retain(|tools| !tools.starts_with(&tool_name(&name, "")));
        }
        found.leave_out(format!("the server {name}"), "Progent has a server of that name already");
    }
}

/// A server that is as it was keeps its tools' rules.
fn with_known_rules(mut addition: Addition, stored: &Addition) -> Addition {
    for (name, server) in &mut addition.servers {
        let same =
            stored.servers.get(name).filter(|it| it.settings == server.settings && it.only_tools == server.only_tools);
        server.tools = same.map(|known| known.tools.clone()).unwrap_or_default();
    }
    addition
}

/// What was agreed to before, with the new denials and questions. Dropping an old one would be a gain of power too.
fn only_stricter(offered: &Addition, stored: &Addition) -> Addition {
    let mut addition = Addition { origin: offered.origin, reach: offered.reach.clone(), ..stored.clone() };
    addition.digest.clone_from(&offered.digest);
    addition.limits.extend(offered.limits.iter().filter(|limit| !stored.limits.contains(limit)).cloned());
    // Notes grant nothing.
    addition.reads_all_notes |= offered.reads_all_notes;
    addition
}
