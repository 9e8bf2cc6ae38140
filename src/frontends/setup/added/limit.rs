//! One of another agent's denials or questions, and the rules that it becomes.

use fancy_regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::path_pattern::{Anchors, PathPattern};
use crate::common::call::{CONNECT, EDIT_FILE, READ_FILE, RUN_COMMAND, WRITE_FILE};
use crate::common::text::as_pattern;
use crate::policy::Policy;

const SHORTCUTS: [Shortcut; 2] = [
    Shortcut { tool: "pip_install", command: "pip install", argument: "package_name" },
    Shortcut { tool: "git_clone", command: "git clone", argument: "repo_url" },
];
const ANYTHING: &str = r"[\s\S]*";

/// A tool that stands for a command of two words with one argument.
struct Shortcut {
    tool: &'static str,
    command: &'static str,
    argument: &'static str,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// Otherwise it denies.
    pub asks: bool,
    pub subject: Subject,
    /// As the other agent has it, and where.
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Read(PathPattern),
    Write(PathPattern),
    /// A regular expression.
    Command(String),
    /// This and the next may have a `*`.
    Host(String),
    Tool(String),
}

impl Limit {
    /// Each tool of `policy` that it is about, with its rule in the file format.
    pub(super) fn rules(&self, policy: &Policy, anchors: Anchors<'_>) -> Vec<(String, Value)> {
        let rule = |tool: &str, conditions: Value| {
            let (priority, fallback) = if self.asks { (2, "ask") } else { (1, "error") };
            let rule = json!({
                "priority": priority, "effect": "deny", "fallback": fallback, "reason": self.reason, "conditions": conditions,
            });
            (tool.to_owned(), rule)
        };
        let on_files = |tool: &str, path: &PathPattern| {
            vec![rule(tool, json!({"file_path": {"pattern": path.as_pattern(anchors)}}))]
        };
        match &self.subject {
            Subject::Read(path) => on_files(READ_FILE, path),
            // An edit must pass the deny rules of `write_file` too.
            Subject::Write(path) => on_files(if policy.names(WRITE_FILE) { WRITE_FILE } else { EDIT_FILE }, path),
            Subject::Command(pattern) => {
                let lines =
                    [RUN_COMMAND, "run_outside"].map(|tool| rule(tool, json!({"command": {"pattern": pattern}})));
                let shortcuts = SHORTCUTS.iter().filter_map(|it| Some(rule(it.tool, it.conditions_for(pattern)?)));
                lines.into_iter().chain(shortcuts).collect()
            }
            Subject::Host(host) => vec![rule(CONNECT, json!({"host": host_condition(host)}))],
            Subject::Tool(name) => policy
                .tools()
                .filter(|(tool, _)| has_match(name, tool))
                .map(|(tool, _)| rule(tool, json!({})))
                .collect(),
        }
    }
}

impl Shortcut {
    /// What a pattern on command lines asks of a call to this tool, if it is about its command.
    fn conditions_for(&self, pattern: &str) -> Option<Value> {
        if is_match(pattern, &format!("{} a", self.command)) {
            return Some(json!({}));
        }
        let [program, action, rest] = Vec::from_iter(pattern.splitn(3, ' '))[..] else { return None };
        is_match(&format!("{program} {action}$"), self.command)
            .then(|| json!({self.argument: {"pattern": format!("^{rest}")}}))
    }
}

fn is_match(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text).unwrap_or_default())
}

/// A pattern without anchors, in which `*` stands for any text.
fn with_wildcards(text: &str) -> String {
    Vec::from_iter(text.split('*').map(as_pattern)).join(ANYTHING)
}

/// Whether `text` is as `wildcards` has it.
pub fn has_match(wildcards: &str, text: &str) -> bool {
    is_match(&format!("^{}$", with_wildcards(wildcards)), text)
}

pub(super) fn host_condition(host: &str) -> Value {
    if host.contains('*') { json!({"pattern": format!("^{}$", with_wildcards(host))}) } else { json!({"const": host}) }
}

/// For a command with wildcards. One at the end, as in `ls *` or `ls:*`, stands for any arguments or none.
pub fn command_pattern(command: &str) -> String {
    let command = Vec::from_iter(command.split_whitespace()).join(" ");
    let start = command.strip_suffix(":*").or(command.strip_suffix(" *"));
    // The gate quotes a word only where it must.
    let pattern = with_wildcards(start.unwrap_or(&command).trim_end()).replace('"', "'").replace('\'', "['\"]?");
    match start {
        Some(_) => format!(r"^{pattern}(\s|$)"),
        None => format!("^{pattern}$"),
    }
}

/// For the first words of a command, each given with its alternatives.
pub fn words_pattern(words: &[Vec<String>]) -> String {
    let any_of = |choices: &Vec<String>| {
        let choices = Vec::from_iter(choices.iter().map(|word| as_pattern(word))).join("|");
        format!("['\"]?({choices})['\"]?")
    };
    format!(r"^{}(\s|$)", Vec::from_iter(words.iter().map(any_of)).join(" "))
}
