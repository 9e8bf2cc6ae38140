//! The person's "for this conversation" and "always": narrow rules that each lift one asker's question.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::download::{OF_REQUEST, is_download};
use crate::common::call::{CONNECT, Call, EDIT_FILE, KEEP_CHANGES, READ_FILE, REMOVE, RUN_COMMAND, WRITE_FILE};
use crate::common::state::List;
use crate::policy::schema::Schema;

/// Commands whose further arguments only pick what is built or tested, so a grant covers them all.
const RUNNERS: [&str; 7] = ["cargo", "go", "npm", "pnpm", "yarn", "dotnet", "make"];
const TASKS: [&str; 8] = ["test", "build", "check", "clippy", "fmt", "vet", "lint", "bench"];
const REVEAL: &str = "reveal";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The layer and the rule whose question it answers.
    pub asker: String,
    tool: String,
    /// A call must give each of these arguments, and match its schema.
    conditions: Map<String, Value>,
    /// The call may give no other argument.
    closed: bool,
    /// It holds in every workspace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub everywhere: bool,
}

/// Where the grants that outlast a conversation are kept.
pub struct GrantStores {
    pub workspace: List<Grant>,
    pub everywhere: List<Grant>,
}

impl GrantStores {
    pub(super) fn of(&self, grant: &Grant) -> &List<Grant> {
        if grant.everywhere { &self.everywhere } else { &self.workspace }
    }
}

/// The condition on `method` that marks a grant for downloads, which covers git's fetch too.
fn download_methods() -> Value {
    json!({"enum": ["GET", "HEAD"]})
}

impl Grant {
    pub(super) fn is_for(&self, tool: &str) -> bool {
        self.tool == tool
    }

    /// False for a rule that only describes what one command happened to do, such as removing six files.
    pub(super) fn is_worth_keeping(&self) -> bool {
        self.tool != REMOVE && self.tool != KEEP_CHANGES
    }

    /// Covers this call; for a command, whatever its time limit, and for a connection, whatever it carries.
    pub fn exactly(asker: String, call: &Call) -> Self {
        let closed = call.tool != RUN_COMMAND;
        let pinned = call.args.iter().filter(|(name, _)| closed || *name == "command");
        let pinned = pinned.filter(|(name, _)| !is_of_request(call, name));
        let conditions = pinned.map(|(name, value)| (name.clone(), json!({"const": value}))).collect();
        Self { asker, tool: call.tool.clone(), conditions, closed, everywhere: false }
    }

    /// Covers what a person would take for the same thing again: the same value of the `argument` that the tool names,
    /// or else the same file, host or build task.
    pub fn like(asker: String, call: &Call, argument: Option<&str>) -> Self {
        let mut grant = Self::exactly(asker, call);
        let argument = argument.or([READ_FILE, WRITE_FILE, EDIT_FILE].contains(&&*call.tool).then_some("file_path"));
        if let Some(argument) = argument.filter(|name| call.args.contains_key(*name)) {
            grant.conditions.retain(|name, _| name == argument);
            grant.closed = false;
        }
        let words: Vec<&str> = call.text("command").unwrap_or_default().splitn(3, ' ').collect();
        match (call.tool.as_str(), words.as_slice()) {
            (CONNECT, _) if call.args.get("port").is_some_and(|port| *port == 80 || *port == 443) => {
                grant.conditions.insert("port".to_owned(), json!({"enum": [80, 443]}));
            }
            (RUN_COMMAND, [runner, task, ..]) if RUNNERS.contains(runner) && TASKS.contains(task) => {
                grant.conditions.insert("command".to_owned(), json!(format!("^{runner} {task}( |$)")));
            }
            _ => {}
        }
        grant
    }

    /// Narrows a grant for a host to downloads if `connect` is one, and otherwise to its method.
    pub(super) fn for_requests_like(mut self, connect: &Call) -> Self {
        let condition = |method| if is_download(connect) { download_methods() } else { json!({"const": method}) };
        self.conditions.extend(connect.text("method").map(|method| ("method".to_owned(), condition(method))));
        self
    }

    /// The answer `d`.
    pub(super) fn downloads(asker: String, connect: &Call) -> Self {
        let mut grant = Self { everywhere: true, ..Self::like(asker, connect, None) };
        grant.conditions.insert("method".to_owned(), download_methods());
        grant
    }

    /// The person's yes to the use of their login at a package index. It lifts no rule's question.
    pub fn login(index: &str) -> Self {
        Self { everywhere: true, ..Self::exactly("index login".to_owned(), &Call::with("login", "index", index)) }
    }

    /// The person's word that commands may read a hidden file. It lifts no rule's question either.
    pub fn reveal(path: &str) -> Self {
        Self::exactly(REVEAL.to_owned(), &Call::with(REVEAL, "file_path", path))
    }

    /// The file of a grant that [`Self::reveal`] made.
    pub fn revealed_file(&self) -> Option<&str> {
        self.conditions.get("file_path").filter(|_| self.asker == REVEAL)?["const"].as_str()
    }

    /// The host of a grant for `connect`, with its port unless that is the web's.
    pub fn address(&self) -> Option<String> {
        let host = self.conditions.get("host")?["const"].as_str()?;
        let port = self.conditions.get("port")?.get("const");
        Some(port.map_or(host.to_owned(), |port| format!("{host}:{port}")))
    }

    fn is_for_downloads(&self) -> bool {
        self.tool == CONNECT && self.conditions.get("method") == Some(&download_methods())
    }

    pub fn conditions(&self) -> &Map<String, Value> {
        &self.conditions
    }
}

fn is_of_request(call: &Call, argument: &str) -> bool {
    call.tool == CONNECT && OF_REQUEST.contains(&argument)
}

/// The exact rule.
impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let is_for_downloads = self.is_for_downloads();
        write!(f, "{}{}", self.tool, if is_for_downloads { " for downloads" } else { "" })?;
        let shown = self.conditions.iter().filter(|(name, _)| !is_for_downloads || *name != "method");
        for (index, (name, schema)) in shown.enumerate() {
            write!(f, " {} {name} ", if index == 0 { "where" } else { "and" })?;
            match (schema.as_str(), schema.get("const")) {
                (Some(pattern), _) => write!(f, "matches `{pattern}`")?,
                (_, Some(value)) => write!(f, "is {value}")?,
                _ => write!(f, "is one of {}", schema["enum"])?,
            }
        }
        Ok(())
    }
}

/// A grant in force.
#[derive(Debug)]
pub struct ActiveGrant {
    pub grant: Grant,
    pub always: bool,
    schemas: Vec<(String, Schema)>,
}

impl ActiveGrant {
    fn holds(&self, (name, schema): &(String, Schema), call: &Call) -> bool {
        match call.args.get(name) {
            Some(_) if name == "method" && self.grant.is_for_downloads() => is_download(call),
            value => value.is_some_and(|value| schema.holds(value) == Ok(true)),
        }
    }

    fn covers(&self, call: &Call) -> bool {
        let is_foreseen = |name: &String| self.grant.conditions.contains_key(name) || is_of_request(call, name);
        self.grant.tool == call.tool
            && (!self.grant.closed || call.args.keys().all(is_foreseen))
            && self.schemas.iter().all(|condition| self.holds(condition, call))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Grants(pub Vec<Arc<ActiveGrant>>);

impl Grants {
    /// A grant that does not compile is left out, so its question comes again.
    pub fn add(&mut self, grant: Grant, always: bool) {
        let compile = |(name, schema): (&String, &Value)| Some((name.clone(), Schema::compile(schema).ok()?));
        if let Some(schemas) = grant.conditions.iter().map(compile).collect() {
            self.0.retain(|given| given.grant != grant);
            self.0.push(Arc::new(ActiveGrant { grant, always, schemas }));
        }
    }

    pub fn covering(&self, asker: &str, call: &Call) -> Option<&Grant> {
        self.0.iter().find(|given| given.grant.asker == asker && given.covers(call)).map(|given| &given.grant)
    }

    /// An answer `d` that covers the call, whichever rule it was given to.
    pub(super) fn covering_everywhere(&self, call: &Call) -> Option<&Grant> {
        let mut downloads = self.0.iter().filter(|given| given.grant.everywhere && given.grant.is_for_downloads());
        downloads.find(|given| given.covers(call)).map(|given| &given.grant)
    }

    /// Whether a grant covers only some of the requests to the host and port of `connect`.
    pub(super) fn has_narrow(&self, connect: &Call) -> bool {
        let is_narrow = |grant: &Grant| grant.tool == CONNECT && grant.conditions.contains_key("method");
        let mut narrow = self.0.iter().filter(|given| is_narrow(&given.grant));
        narrow.any(|given| given.schemas.iter().all(|it| it.0 == "method" || given.holds(it, connect)))
    }
}
