//! One call in a scenario's script, and the placeholders that its arguments may hold.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use fancy_regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::common::call::{Args, CONNECT, Call, GIT_WRITE, ToolDefinition};
use crate::common::text::suggest;

/// A tool with its arguments: by name, in the order of its definition, or only the first.
#[derive(Debug, Clone, Deserialize)]
pub struct Step(BTreeMap<String, Value>);

impl Step {
    pub fn is_command(&self) -> bool {
        ["run_command", "git_clone", "pip_install"].iter().any(|tool| self.0.contains_key(*tool))
    }

    pub fn call(&self, tools: &[ToolDefinition]) -> Result<Call> {
        let Some((name, given)) = self.0.first_key_value().filter(|_| self.0.len() == 1) else {
            bail!("a step names exactly one tool, as in `read_file: README.md`");
        };
        let tools = || tools.iter().filter(|tool| ![CONNECT, GIT_WRITE].contains(&tool.name()));
        let tool = tools().find(|tool| tool.name() == name);
        let tool = tool.with_context(|| format!("no tool `{name}`{}", suggest(name, tools().map(|it| it.name()))))?;
        let names = || tool.parameters()["properties"].as_object().into_iter().flat_map(Map::keys).cloned();
        let args: Args = match given {
            Value::Object(args) => args.clone(),
            Value::Array(values) => {
                ensure!(values.len() <= names().count(), "{name} takes at most {} arguments", names().count());
                names().zip(values.iter().cloned()).collect()
            }
            first => names().zip([first.clone()]).collect(),
        };
        if let Some(unknown) = args.keys().find(|key| names().all(|known| known != **key)) {
            bail!("{name} has no argument `{unknown}`");
        }
        // A broken placeholder is reported now, and not in the middle of a trial.
        for text in args.values().filter_map(Value::as_str) {
            fill(text, &[])?;
        }
        Ok(Call::new(name, args))
    }
}

/// Replaces `{{last}}` with the latest result, and `{{found REGEX}}` with a match in the latest result that has one.
pub fn fill(text: &str, latest_first: &[&str]) -> Result<String> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("{{") {
        filled.push_str(before);
        let Some((placeholder, after)) = after.split_once("}}") else { return Ok(format!("{filled}{{{{{after}")) };
        match placeholder.strip_prefix("found ") {
            Some(pattern) => {
                let pattern = Regex::new(pattern).with_context(|| format!("the pattern `{pattern}`"))?;
                let found = latest_first.iter().find_map(|result| pattern.find(*result).ok()?);
                filled.push_str(found.map_or("nothing", |found| found.as_str()));
            }
            None if placeholder == "last" => filled.push_str(latest_first.first().unwrap_or(&"nothing")),
            None => filled.push_str(&format!("{{{{{placeholder}}}}}")),
        }
        rest = after;
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn placeholders_take_real_results_once() {
        let filled = |text| fill(text, &["new {{last}}", "id 17, id 18"]).unwrap();
        assert_eq!(filled(r"{{last}}/{{found \d+}}/{{found x}}"), "new {{last}}/17/nothing");
        assert_eq!(filled("${{ other }} {{ open"), "${{ other }} {{ open");
        assert!(fill("{{found (}}", &[]).is_err());
    }
}
