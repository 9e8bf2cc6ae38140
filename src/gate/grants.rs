//! The person's "for this conversation" and "always": narrow rules that each lift one asker's question.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::common::call::{CONNECT, Call, EDIT_FILE, READ_FILE, RUN_COMMAND, WRITE_FILE};
use crate::policy::schema::Schema;

/// Commands whose further arguments only pick what is built or tested, so a grant covers them all.
const RUNNERS: [&str; 7] = ["cargo", "go", "npm", "pnpm", "yarn", "dotnet", "make"];
const TASKS: [&str; 8] = ["test", "build", "check", "clippy", "fmt", "vet", "lint", "bench"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The layer and the rule whose question it answers.
    pub asker: String,
    tool: String,
    /// A call must give each of these arguments, and match its schema.
    conditions: Map<String, Value>,
    /// The call may give no other argument.
    closed: bool,
}

impl Grant {
    /// Covers this call; for a command, whatever its time limit.
    pub fn exactly(asker: String, call: &Call) -> Self {
        let closed = call.tool != RUN_COMMAND;
        let pinned = call.args.iter().filter(|(name, _)| closed || *name == "command");
        let conditions = pinned.map(|(name, value)| (name.clone(), json!({"const": value}))).collect();
        Self { asker, tool: call.tool.clone(), conditions, closed }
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

    pub fn conditions(&self) -> &Map<String, Value> {
        &self.conditions
    }
}

/// The exact rule.
impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.tool)?;
        for (index, (name, schema)) in self.conditions.iter().enumerate() {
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
        let holds =
            |(name, schema): &(String, Schema)| call.args.get(name).is_some_and(|v| schema.holds(v) == Ok(true));
        let covers = |ActiveGrant { grant, schemas, .. }: &ActiveGrant| {
            let nothing_else = !grant.closed || call.args.len() == schemas.len();
            grant.asker == asker && grant.tool == call.tool && nothing_else && schemas.iter().all(holds)
        };
        self.0.iter().find(|given| covers(given)).map(|given| &given.grant)
    }
}
