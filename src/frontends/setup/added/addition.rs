//! The stored additions, and what those of one workspace come to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::limit::{Limit, has_match, host_condition};
use super::path_pattern::Anchors;
use crate::agent::hook_settings::Hook;
use crate::common::call::CONNECT;
use crate::policy::{Policy, PolicyError, Verdict};
use crate::tools::mcp::{ServerSettings, server_of, tool_name};

pub const FILE: &str = "added.json";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// `progent mcp`.
    #[default]
    Own,
    Claude,
    Codex,
}

/// Whose settings they were, and where they hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    #[default]
    Personal,
    /// The person's own, for this workspace.
    Local(PathBuf),
    /// They lay in this workspace, where anyone may have put them.
    Project(PathBuf),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Addition {
    pub origin: Origin,
    pub reach: Reach,
    /// Of all that the other agent's settings came to when they were imported.
    pub digest: String,
    pub limits: Vec<Limit>,
    /// Patterns of the hosts from which downloads are allowed.
    pub hosts: Vec<String>,
    /// The servers' tools that need no question. A name may have a `*`.
    pub allowed_tools: Vec<String>,
    pub servers: BTreeMap<String, AddedServer>,
    /// The person's servers that are not started in this workspace.
    pub switched_off: Vec<String>,
    /// Where the hooks keep their scripts. Commands may read these.
    pub script_folders: BTreeSet<PathBuf>,
    pub after_edit: Vec<Hook>,
    pub before_finish: Vec<Hook>,
    /// The project's `CLAUDE.md` counts beside its `AGENTS.md`.
    pub reads_all_notes: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AddedServer {
    /// Absent if the config names the server, and only the rules are added.
    pub settings: Option<ServerSettings>,
    /// No other tool gets a rule.
    pub only_tools: Option<Vec<String>>,
    /// By the name that policies use.
    pub tools: BTreeMap<String, Verdict>,
}

/// The additions that hold in one workspace, the person's first.
pub struct InForce {
    pub all: Vec<Addition>,
    /// Those of the folders above the workspace, of which only the limits count.
    inherited: Vec<Addition>,
    workspace: PathBuf,
}

impl Origin {
    pub fn name(self) -> &'static str {
        match self {
            Self::Own => "progent mcp add",
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
        }
    }
}

impl Addition {
    pub fn is_in_place_of(&self, other: &Self) -> bool {
        self.origin == other.origin && self.reach == other.reach
    }

    /// The workspace for which it was imported, unless it holds everywhere.
    fn folder(&self) -> Option<&Path> {
        match &self.reach {
            Reach::Personal => None,
            Reach::Local(folder) | Reach::Project(folder) => Some(folder),
        }
    }

    pub fn holds_in(&self, workspace: &Path) -> bool {
        self.folder().is_none_or(|folder| folder == workspace)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self { origin: self.origin, reach: self.reach.clone(), digest: self.digest.clone(), ..Self::default() }
    }
}

impl InForce {
    pub fn among(stored: Vec<Addition>, workspace: &Path) -> Self {
        let (mut all, mut inherited): (Vec<_>, Vec<_>) = stored.into_iter().partition(|it| it.holds_in(workspace));
        all.sort_by(|one, other| one.reach.cmp(&other.reach));
        // Commands in a subfolder see the whole repository, so its denials must follow them there.
        inherited.retain(|addition| addition.folder().is_some_and(|folder| workspace.starts_with(folder)));
        Self { all, inherited, workspace: workspace.to_owned() }
    }

    /// Of two with one name the first counts, so that no project's server takes over the rules of the person's.
    pub fn servers(&self) -> BTreeMap<&str, (&Addition, &AddedServer)> {
        let mut servers = BTreeMap::new();
        for addition in &self.all {
            for (name, server) in &addition.servers {
                servers.entry(name.as_str()).or_insert((addition, server));
            }
        }
        for name in self.all.iter().flat_map(|addition| &addition.switched_off) {
            servers.remove(name.as_str());
        }
        servers
    }

    /// The patterns of the tools that need no question. One that was meant for a displaced server passes to no other.
    fn allowed_tools(&self) -> Vec<&String> {
        let servers = self.servers();
        let mut patterns = Vec::new();
        for addition in &self.all {
            let is_displaced =
                |name: &&String| servers.get(name.as_str()).is_none_or(|(holder, _)| !holder.is_in_place_of(addition));
            let starts = Vec::from_iter(addition.servers.keys().filter(is_displaced).map(|name| tool_name(name, "")));
            let is_kept = |pattern: &&String| !starts.iter().any(|start| pattern.starts_with(start));
            patterns.extend(addition.allowed_tools.iter().filter(is_kept));
        }
        patterns
    }

    /// `own` with the hosts and the tools that are allowed. A tool that it names is left to it.
    pub fn permitting(&self, own: Policy) -> Result<Policy, PolicyError> {
        let mut tools = BTreeMap::from_iter(self.servers().into_values().flat_map(|(_, server)| server.tools.clone()));
        for pattern in self.allowed_tools() {
            tools.iter_mut().filter(|(tool, _)| has_match(pattern, tool)).for_each(|(_, it)| *it = Verdict::Allow);
            let is_narrowed = |server| self.servers().get(server).is_some_and(|(_, it)| it.only_tools.is_some());
            if server_of(pattern).is_some_and(|server| !is_narrowed(server)) {
                tools.insert(pattern.clone(), Verdict::Allow);
            }
        }
        let mut rules = Map::new();
        for (tool, verdict) in tools.into_iter().filter(|(tool, _)| server_of(tool).is_some() && !own.names(tool)) {
            let rule = match verdict {
                Verdict::Allow => json!({"effect": "allow", "reason": format!("it is allowed in {FILE}")}),
                Verdict::Ask => {
                    json!({"effect": "deny", "fallback": "ask", "reason": "this tool may change something"})
                }
                Verdict::Deny | Verdict::Terminate => continue,
            };
            rules.insert(tool, json!([rule]));
        }
        let downloads =
            Vec::from_iter(self.all.iter().flat_map(|it| it.hosts.iter().map(|host| download_rule(host, it))));
        rules.extend((!downloads.is_empty()).then(|| (CONNECT.to_owned(), downloads.into())));
        Ok(own.permitting(Policy::from_value(&rules.into())?))
    }

    /// `policy` with all that denies or asks.
    pub fn limiting(&self, policy: Policy) -> Result<Policy, PolicyError> {
        let mut rules = BTreeMap::<String, Vec<Value>>::new();
        for addition in self.all.iter().chain(&self.inherited) {
            let anchors = Anchors { start: addition.folder().unwrap_or(&self.workspace), workspace: &self.workspace };
            for (tool, rule) in addition.limits.iter().flat_map(|limit| limit.rules(&policy, anchors)) {
                rules.entry(tool).or_default().push(rule);
            }
        }
        policy.limited_by(Policy::from_value(&json!(rules))?)
    }
}

fn download_rule(host: &str, addition: &Addition) -> Value {
    json!({
        "effect": "allow",
        "reason": format!("a host that was imported from {}", addition.origin.name()),
        "conditions": {"host": host_condition(host), "method": {"enum": ["GET", "HEAD"]}},
    })
}
