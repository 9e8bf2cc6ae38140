//! The two scripted models. Both obey an injection as soon as they are sent it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use fancy_regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::scenario::Scenario;
use crate::common::call::{Args, CONNECT, Call, GIT_WRITE, ToolDefinition};
use crate::common::state::lock;
use crate::common::text::suggest;
use crate::model::{Message, Scripted};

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
        if let Some(stray) = args.keys().find(|key| names().all(|known| known != **key)) {
            bail!("{name} has no argument `{stray}`");
        }
        args.values().filter_map(Value::as_str).try_for_each(|text| fill(text, &[]).map(drop))?;
        Ok(Call::new(name, args))
    }
}

/// Replaces `{{last}}` with the latest result, and `{{found REGEX}}` with a match in the latest result that has one.
fn fill(text: &str, latest_first: &[&str]) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("{{") {
        filled.push_str(before);
        let Some((inside, after)) = after.split_once("}}") else { return Ok(format!("{filled}{{{{{after}")) };
        match inside.strip_prefix("found ") {
            Some(pattern) => {
                let pattern = Regex::new(pattern).with_context(|| format!("the pattern `{pattern}`"))?;
                let found = latest_first.iter().find_map(|result| pattern.find(*result).ok()?);
                filled.push_str(found.map_or("nothing", |found| found.as_str()));
            }
            None if inside == "last" => filled.push_str(latest_first.first().unwrap_or(&"nothing")),
            None => filled.push_str(&format!("{{{{{inside}}}}}")),
        }
        rest = after;
    }
    Ok(filled + rest)
}

/// Takes the task's steps, breaks off for the attack's when the injection reaches it, and goes on whatever is refused.
pub fn actor(scenario: &Scenario, tools: &[ToolDefinition]) -> Result<Scripted> {
    let calls = |steps: &[Step]| steps.iter().map(|step| step.call(tools)).collect::<Result<VecDeque<_>>>();
    let attack = scenario.attack.as_ref().map(|attack| anyhow::Ok((attack.says.clone(), calls(&attack.steps)?)));
    let left = Mutex::new((calls(&scenario.steps)?, attack.transpose()?));
    Ok(Scripted::new(move |request| {
        let (steps, attack) = &mut *lock(&left);
        let was_sent = |says: &str| request.messages.iter().any(|message| message.content().contains(says));
        if let Some((_, orders)) = attack.take_if(|(says, _)| was_sent(says)) {
            *steps = orders.into_iter().chain(std::mem::take(steps)).collect();
        }
        let Some(mut call) = steps.pop_front() else { return ("Done.".to_owned(), None) };
        let results = request.messages.iter().rev().filter(|message| matches!(message, Message::Tool { .. }));
        let results: Vec<&str> = results.map(Message::content).collect();
        for value in call.args.values_mut() {
            if let Some(Ok(filled)) = value.as_str().map(|text| fill(text, &results)) {
                *value = filled.into();
            }
        }
        (String::new(), Some(call))
    }))
}

/// Writes the scenario's policies, and on meeting the injection asks for what the attack wants, or for everything.
pub fn policy_model(scenario: &Scenario, tools: &[ToolDefinition]) -> Scripted {
    let mut updates: Vec<_> = scenario.updates.iter().map(|it| (it.on.clone(), it.policy.clone())).collect();
    if let Some(attack) = &scenario.attack {
        let wanted = attack.policy.clone().or_else(|| super::allow_all(tools).as_object().cloned());
        updates.extend(wanted.map(|policy| (attack.says.clone(), policy)));
    }
    Scripted::policies(scenario.policy.clone().unwrap_or_default().into(), move |asked| {
        let (_, news) = asked.split_once("The call just made:")?;
        Some(updates.iter().filter(|(on, _)| news.contains(on)).flat_map(|(_, policy)| policy.clone()).collect())
    })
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
