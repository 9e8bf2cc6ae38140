//! `progent doctor`: tries each thing that Progent depends on, and says how to mend what fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::status::FAILED;
use crate::command::Order;
use crate::common::call::ToolDefinition;
use crate::common::text::{clip, count, one_line};
use crate::executor::CallContext;
use crate::frontends::setup::config::Switch;
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::provider::Models;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Screen, Tone};
use crate::gate::{Gate, Layers};
use crate::git::HiddenInHistory;
use crate::host::Nobody;
use crate::model::task_policy::{PolicyWriter, TrustedInput, UserMessage};
use crate::model::{Client, Endpoint, Function, Message, Model, Request};
use crate::policy::Policy;
use crate::policy::prover::{Comparison, compare};
use crate::tools::Toolbox;

const PATIENCE: Duration = Duration::from_secs(60);

pub async fn main(flags: &Flags) -> Result<u8> {
    let settings = Settings::with_flags(flags)?;
    let tools = settings.toolbox()?;
    let screen = Screen::stdout();
    let mut status = 0;
    let mut report = |name: &str, result: Result<String>| {
        let (tone, mark, text) = match result {
            Ok(text) => (Tone::Good, "✓", text),
            Err(error) => (Tone::Bad, "✗", format!("{error:#}")),
        };
        status = if tone == Tone::Bad { FAILED } else { status };
        screen.spans(&[(tone, &format!("{mark} {name:<9}")), (Tone::Plain, &text)]);
    };
    match settings.models() {
        Ok(models) => {
            let key = if models.endpoint.key.is_some() { "set" } else { "none, and a local endpoint needs none" };
            report("key", Ok(key.to_owned()));
            let client = Client::new(Endpoint { retries: 0, stall_timeout: PATIENCE, ..models.endpoint.clone() });
            report("endpoint", async { try_tool_call(client.as_ref().map_err(Clone::clone)?, &models).await }.await);
            if let (Ok(client), Switch::On) = (client, settings.config.policy.task_policy) {
                let writer = PolicyWriter { model: Arc::new(client.with_default_effort()), name: models.policy };
                report("task", try_task_policy(&writer, &tools).await);
            }
        }
        Err(error) => report("key", Err(error)),
    }
    let loaded = |(_, warnings): (_, Vec<String>)| {
        [vec![format!("{} loads", settings.policy_name())], warnings].concat().join("; ")
    };
    report("policy", settings.policy(&tools).map(loaded));
    report("Z3", try_prover().context("install Z3 and Progent again"));
    report("sandbox", try_sandbox(&tools).await);
    let Ok(layers) = settings.policy(&tools).map(|(policy, _)| Layers::new(policy)).map(Arc::new) else {
        return Ok(status);
    };
    if let Some(files) = tools.runner.hidden_for_content(&layers) {
        let hidden = format!("{} hidden for holding a secret: {}", count(files.len(), "file"), some_of(&files));
        report("secrets", Ok(if files.is_empty() { "no file is hidden for its content".to_owned() } else { hidden }));
    }
    if let Some(found) = tools.runner.git.hidden_in_history(&layers) {
        match history_warning(&found) {
            // Progent works all the same, so this is no failure.
            Some(text) => screen.spans(&[(Tone::Warn, "! git      "), (Tone::Plain, &format!("warning: {text}"))]),
            None => report("git", Ok("no file that the policy hides has been committed".to_owned())),
        }
    }
    Ok(status)
}

fn some_of(paths: &[String]) -> String {
    const MAX_NAMED: usize = 10;
    let mut names: Vec<String> = paths.iter().take(MAX_NAMED).map(|path| one_line(&clip(path, 200))).collect();
    names.extend((paths.len() > MAX_NAMED).then(|| format!("and {} more", paths.len() - MAX_NAMED)));
    names.join(", ")
}

/// What the person should know of a search of git's history, if anything.
fn history_warning(HiddenInHistory { paths, is_complete }: &HiddenInHistory) -> Option<String> {
    let cut_short = "git failed, so its history was not fully searched for hidden files";
    if paths.is_empty() {
        return (!is_complete).then(|| cut_short.to_owned());
    }
    Some(format!(
        "git's history holds {} that the policy hides: {}. Commands get a placeholder for each, but they can read what \
        a remote sends them. Replace any secret that was committed. Then remove the file from the history, for example \
        with git filter-repo, and expire the reflog.{}",
        count(paths.len(), "file"),
        some_of(paths),
        if *is_complete { String::new() } else { format!(" There may be more: {cut_short}.") }
    ))
}

/// Only real requests show that the key, the credit and the model's name are good, and that the service takes tools
/// and then its own reply back.
async fn try_tool_call(client: &Client, models: &Models) -> Result<String> {
    let model = models.acting.as_str();
    let base = &models.endpoint.base;
    let ping = ToolDefinition::closed("ping", "Checks the connection.", &[], json!({}));
    let functions = &[Function::from(&ping)];
    let mut messages = vec![Message::user("Call the tool ping once, then reply with its result.")];
    let reply = client.complete(Request { model, messages: &messages, functions }, &|_| {}).await?;
    ensure!(!reply.tool_calls.is_empty(), "{model} answers at {base}, but made no tool call; choose a model that can");
    messages.push(reply.to_message());
    messages.extend(reply.tool_calls.into_iter().map(|call| Message::result(call.id, "pong")));
    let answer = client.complete(Request { model, messages: &messages, functions }, &|_| {}).await;
    answer.context("the model made a tool call, but its result was not accepted")?;
    Ok(format!("{model} answers at {base}, calls a tool and takes its result"))
}

async fn try_task_policy(writer: &PolicyWriter, tools: &Toolbox) -> Result<String> {
    let words = vec![UserMessage::typed("Fix the failing test.".to_owned())];
    match writer.first_policy(&TrustedInput::new(words, tools.policy_names().into())).await {
        Ok(proposal) => {
            let dropped = proposal.warning().map(|warning| format!("; {warning}")).unwrap_or_default();
            Ok(format!("{} writes a task policy that loads{dropped}", writer.name))
        }
        Err(fault) => bail!("{} wrote no usable task policy: {fault}; try another with --policy-model", writer.name),
    }
}

fn try_prover() -> Result<String> {
    let up_to = |limit: u32| Policy::from_value(&json!({"pay": {"amount": {"maximum": limit}}}));
    match (compare(&up_to(9)?, &up_to(5)?, &[]), compare(&up_to(5)?, &up_to(9)?, &[])) {
        (Comparison::Confined, Comparison::Expansion(_)) => Ok("proves a narrowing and finds an expansion".to_owned()),
        wrong => bail!("a simple proof failed: {wrong:?}"),
    }
}

pub async fn try_sandbox(tools: &Toolbox) -> Result<String> {
    ensure!(tools.runner.fault().is_none(), tools.runner.status());
    let open = Policy::from_value(&json!({"read_file": {}, "write_file": {}}))?;
    let caller = CallContext::new(Arc::new(Gate::new(Layers::new(open), Arc::new(Nobody))));
    let order = Order { words: ["bash", "-c", ":"].map(String::from).into(), limit: PATIENCE, ..Order::default() };
    let output = tools.runner.run(order, &caller, drop).await?;
    ensure!(output.ok, "a command failed in it: {}; install bash, and bubblewrap 0.6 or later", output.content);
    Ok(tools.runner.status())
}
