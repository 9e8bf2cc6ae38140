//! `progent diff`, `analyze` and `generate`: commands about policy files.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::status::FAILED;
use crate::common::call::{Call, ToolDefinition, privileges};
use crate::common::state::read_text;
use crate::common::text::count;
use crate::frontends::mcp::resource_privileges;
use crate::frontends::setup::flags::{Flags, Locations};
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::output::{print_escaped, print_json};
use crate::frontends::terminal::{Screen, Tone};
use crate::model::task_policy::{TrustedInput, UserMessage};
use crate::policy::prover::{self, Comparison, ComparisonWithOrigins, Example, assuming};
use crate::policy::{self, Policy};
use crate::tools::mcp::server_of;

const UNKNOWN: u8 = 3;

/// A list of definitions as MCP, OpenAI, Anthropic or the Python SDK writes it, alone or under `tools`.
fn read_tools(path: &Path) -> Result<Vec<ToolDefinition>> {
    let definition = |entry: &Value| {
        let mut entry = entry.get("function").unwrap_or(entry).as_object().context("expected an object")?.clone();
        entry.retain(|_, value| !value.is_null());
        if !["parameters", "inputSchema", "input_schema"].iter().any(|key| entry.contains_key(*key)) {
            // A tool that does not list its arguments may take any.
            let listed = entry.get("args").map(|args| json!({"type": "object", "properties": args}));
            entry.insert("parameters".to_owned(), listed.unwrap_or_else(|| json!({"type": "object"})));
        }
        anyhow::Ok(serde_json::from_value(entry.into())?)
    };
    let text = read_text(path, policy::MAX_BYTES)?;
    let parse = || {
        let value = crate::common::json::parse(&text)?;
        let listed = value.get("tools").unwrap_or(&value);
        let entries = listed.as_array().context("expected a list of {name, description, parameters}")?;
        let numbered = |(number, entry)| definition(entry).with_context(|| format!("tool {number}"));
        (1..).zip(entries).map(numbered).collect::<Result<Vec<_>>>()
    };
    parse().with_context(|| path.display().to_string())
}

pub fn diff(old: &Path, new: &Path, tools: Option<&Path>, json: bool) -> Result<u8> {
    let old = Policy::load(old)?;
    let new = Policy::load(new)?;
    let mut tools = tools.map(read_tools).transpose()?.unwrap_or_default();
    // A name that `--tools` lists, or whose rules speak of other arguments, is a real tool and not the privilege.
    let is_meant = |privilege: &ToolDefinition| {
        let mut rules = old.rules(privilege.name()).iter().chain(new.rules(privilege.name()));
        tools.iter().all(|tool| tool.name() != privilege.name())
            && rules.all(|rule| rule.unknown_argument(privilege).is_none())
    };
    let optional: Vec<_> = privileges().into_iter().filter(|it| it.is_optional() && is_meant(it)).collect();
    let old = old.made_explicit(&optional);
    let new = new.made_explicit(&optional);
    tools.extend(optional);
    let mut overall = ComparisonWithOrigins::from(Comparison::Confined);
    let mut changes = Vec::new();
    let mut lines = Vec::new();
    for (tool, compared) in prover::compare_each(&old, &new, &tools) {
        let rules = old.changes(&new, tool);
        if rules.is_empty() && matches!(compared.comparison, Comparison::Confined) {
            continue;
        }
        let lost = prover::lost_protections(&old, &new, tool, &tools).into_iter();
        let definition = tools.iter().find(|definition| definition.name() == tool);
        let strays = new.rules(tool).iter().filter_map(|rule| {
            Some(format!("rule {} of the new policy: {}", rule.number, rule.unknown_argument(definition?)?))
        });
        let lost = lost.map(|(note, Example { args, origins })| {
            format!("{note}, such as {}{}", Call::new(tool, args).shown(), assuming(&origins))
        });
        let notes: Vec<String> = lost.chain(strays).collect();
        let (_, tone, words) = summary(&compared);
        lines.push((Tone::Bold, tool.to_owned()));
        lines.extend(rules.iter().map(|rule| (Tone::Plain, format!("  {rule}"))));
        let written = old.written_changes(&new, tool, &rules);
        lines.extend(written.iter().map(|line| (Tone::Dim, format!("  {line}"))));
        lines.push((tone, format!("  {words}")));
        lines.extend(notes.iter().map(|note| (Tone::Warn, format!("  note: {note}"))));
        let mut change = as_json(&compared);
        (change["tool"], change["rules"], change["notes"]) = (tool.into(), rules.into(), notes.into());
        changes.push(change);
        if let (Comparison::Confined, _) | (Comparison::Unknown(_), Comparison::Expansion(_)) =
            (&overall.comparison, &compared.comparison)
        {
            overall = compared;
        }
    }
    let (status, tone, words) = summary(&overall);
    if json {
        let mut report = as_json(&overall);
        report["tools"] = changes.into();
        print_json(&report)?;
    } else {
        let screen = Screen::stdout();
        lines.iter().for_each(|(tone, line)| screen.say(*tone, line));
        screen.say(tone, &format!("Result: {}", words.split(':').next().unwrap_or_default()));
    }
    Ok(status)
}

fn summary(ComparisonWithOrigins { comparison, origins }: &ComparisonWithOrigins) -> (u8, Tone, String) {
    match comparison {
        Comparison::Confined => (0, Tone::Good, "confined: it permits nothing new".to_owned()),
        Comparison::Expansion(w) => (
            FAILED,
            Tone::Bad,
            format!("expansion: {} goes from {} to {}{}", w.call.shown(), w.old, w.new, assuming(origins)),
        ),
        Comparison::Unknown(why) => (UNKNOWN, Tone::Warn, format!("unknown: {why}")),
    }
}

fn as_json(ComparisonWithOrigins { comparison, origins }: &ComparisonWithOrigins) -> Value {
    match comparison {
        Comparison::Confined => json!({"result": "confined", "witness": null}),
        Comparison::Expansion(w) => {
            let mut report = json!({"result": "expansion", "witness": w.call, "old": w.old, "new": w.new});
            if !origins.is_empty() {
                report["origins"] = json!(origins);
            }
            report
        }
        Comparison::Unknown(why) => json!({"result": "unknown", "witness": null, "reason": why}),
    }
}

pub fn analyze(places: &Locations, tools: Option<&Path>, json: bool) -> Result<u8> {
    let settings = Settings::load(places)?;
    let mut tools = match tools {
        Some(path) => [read_tools(path)?, privileges()].concat(),
        None => settings.toolbox()?.policy_names(),
    };
    let policy = settings.raw_policy()?;
    tools.extend(resource_privileges().into_iter().filter(|opening| policy.all_names().contains(&opening.name())));
    let mut findings = prover::analyze_in(&policy, &tools, Some(settings.workspace()?.root()));
    // Only a server knows its tools, so one is unknown only where --tools lists others of that server.
    let is_unseen = |server: &str| tools.iter().all(|tool| server_of(tool.name()) != Some(server));
    findings.retain(|finding| !finding.unknown_tool.as_deref().and_then(server_of).is_some_and(is_unseen));
    if json {
        print_json(&json!({"findings": findings}))?;
    } else {
        let screen = Screen::stdout();
        for finding in &findings {
            let rule = finding.rule.map(|number| format!(" rule {number}")).unwrap_or_default();
            let call = finding.example.clone().map(|args| Call::new(&finding.tool, args));
            let example = call.map(|call| format!("\n  example: {}{}", call.shown(), assuming(&finding.origins)));
            let example = example.unwrap_or_default();
            let place = format!("{}{rule}: ", finding.tool);
            screen.spans(&[(Tone::Warn, &place), (Tone::Plain, &finding.message), (Tone::Dim, &example)]);
        }
        screen.say(Tone::Bold, &format!("{} in {}.", count(findings.len(), "finding"), settings.policy_name()));
    }
    Ok(if findings.is_empty() { 0 } else { FAILED })
}

pub async fn generate(request: String, tools: Option<&Path>, flags: &Flags) -> Result<u8> {
    let settings = Settings::with_flags(flags)?;
    let tools = tools.map_or_else(|| Ok(settings.toolbox()?.policy_names()), read_tools)?;
    let writer = settings.writer()?;
    match writer.first_policy(&TrustedInput::new(vec![UserMessage::typed(request)], tools.into())).await {
        Ok(proposal) => {
            if let Some(warning) = proposal.warning() {
                Screen::stderr().say(Tone::Warn, &format!("warning: {warning}"));
            }
            print_escaped(&serde_json::to_string_pretty(&proposal.policy.to_value())?)?
        }
        Err(fault) => {
            Screen::stderr().say(Tone::Bad, &format!("error: the model wrote no usable policy: {fault}"));
            return Ok(FAILED);
        }
    }
    Ok(0)
}
