//! Finds the names and conditions that no call can meet because of how they are spelt, and says what would work.
//!
//! A deny rule of that kind protects nothing, and nothing else would tell.

use std::path::{Component, Path};

use super::rule::{Policy, Rule};
use super::schema::Keyword;
use crate::common::call::{CONNECT, ToolDefinition};
use crate::common::text::{clip, suggest};

/// What to say after "there is no such tool".
pub(super) fn hint_for_tool(name: &str, tools: &[ToolDefinition]) -> String {
    let names = || tools.iter().map(ToolDefinition::name);
    let is_server = name.strip_prefix("mcp__").is_some_and(|rest| !rest.contains("__"));
    let start = match name.split_once('*') {
        Some((start, _)) => start.to_owned(),
        None if is_server => format!("{name}__"),
        None => return suggest(name, names()),
    };
    let example = names().find(|known| known.starts_with(&start)).map_or(format!("{start}TOOL"), str::to_owned);
    format!("; a name stands for one tool and takes no wildcard, so give each its own rules, as `{example}`")
}

impl Policy {
    /// A warning for each misspelt condition, also in its updates. `workspace` is absolute.
    pub(crate) fn misspellings(&self, tools: &[ToolDefinition], workspace: Option<&Path>) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, rules) in self.tools() {
            let tool = tools.iter().find(|tool| tool.name() == name);
            for rule in rules {
                let faults = tool.into_iter().flat_map(|tool| rule.misspellings(tool, workspace));
                warnings.extend(faults.map(|fault| format!("{name}, rule {}: {fault}", rule.number)));
                warnings.extend(rule.update.iter().flat_map(|update| update.misspellings(tools, workspace)));
            }
        }
        warnings
    }
}

impl Rule {
    /// Only a built-in tool has its paths and hosts put into one spelling.
    pub(super) fn misspellings(&self, tool: &ToolDefinition, workspace: Option<&Path>) -> Vec<String> {
        let mut faults = Vec::new();
        for (argument, schema) in self.conditions.iter().filter(|_| tool.traits.is_builtin) {
            let is_path = ["file_path", "path", "target_dir"].contains(&&**argument) && tool.name() != CONNECT;
            for keyword in schema.all_keywords() {
                let fixes = match keyword {
                    Keyword::Enum(values) => {
                        let fix = |value| if is_path { as_path(value, workspace) } else { as_host(argument, value) };
                        Vec::from_iter(
                            values.iter().filter_map(|value| value.as_str()).filter_map(|it| Some((it, fix(it)?))),
                        )
                    }
                    Keyword::Pattern(pattern) if is_path => {
                        Vec::from_iter(as_path_pattern(&pattern.source, workspace).map(|fix| (&*pattern.source, fix)))
                    }
                    _ => Vec::new(),
                };
                for (given, fix) in fixes {
                    faults.push(format!("`{argument}` is never spelt like `{}`; write {fix}", clip(given, 200)));
                }
            }
        }
        faults
    }
}

fn as_path(given: &str, workspace: Option<&Path>) -> Option<String> {
    let home = std::env::home_dir().unwrap_or_default();
    let path = Path::new(given).strip_prefix("~").map_or(given.into(), |rest| home.join(rest));
    let inside = workspace.and_then(|root| path.strip_prefix(root).ok()).unwrap_or(&path);
    let plain = std::path::PathBuf::from_iter(inside.components().filter(|part| *part != Component::CurDir));
    let plain = plain.to_str().map(|plain| if plain.is_empty() { "." } else { plain })?;
    if plain.contains('*') {
        let pattern =
            regex_syntax::escape(plain).replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*").replace(r"\*", "[^/]*");
        Some(format!("the pattern `{}{pattern}$`", if plain.contains('/') { "^" } else { "(^|/)" }))
    } else if given.ends_with('/') && given != "/" && plain != "." {
        Some(format!("the pattern `^{}(/|$)`", regex_syntax::escape(plain)))
    } else {
        (plain != given).then(|| format!("`{plain}`"))
    }
}

fn as_path_pattern(given: &str, workspace: Option<&Path>) -> Option<String> {
    let root = workspace.map(|root| format!("{}/", root.display()));
    let escaped = root.as_deref().map(regex_syntax::escape);
    let mut starts = ["./", r"\./"].into_iter().chain(root.as_deref()).chain(escaped.as_deref());
    let rest = starts.find_map(|start| given.trim_start_matches('^').strip_prefix(start))?;
    Some(format!("`^{rest}`, since a path in the workspace starts at its top"))
}

fn as_host(argument: &str, given: &str) -> Option<String> {
    if argument != "host" {
        return None;
    } else if let Some(domain) = given.strip_prefix('*') {
        return Some(format!("the pattern `^.*{}$`", regex_syntax::escape(domain)));
    }
    let authority = given.split_once("://").map_or(given, |(_, rest)| rest).split('/').next()?;
    // An IPv6 address has several colons.
    let host = authority.split_once(':').filter(|(_, port)| !port.contains(':')).map_or(authority, |(host, _)| host);
    let host = host.trim_end_matches('.').to_lowercase();
    (host != given).then(|| format!("`{host}`"))
}
