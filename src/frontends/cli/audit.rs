//! `progent audit`: prints the log, replays it against another policy, or drafts a policy from it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use serde_json::{Value, json};

use crate::common::call::{Args, RUN_COMMAND, privileges};
use crate::common::state::check_version;
use crate::common::text::{clip, count};
use crate::frontends::setup::settings::state_dir;
use crate::frontends::terminal::output::{print_escaped, print_json};
use crate::frontends::terminal::{Screen, Tone};
use crate::gate::{Audit, AuditEvent, Entry, Layers, Scope, VerdictRecord};
use crate::policy::{Policy, Verdict};

#[derive(Debug, clap::Args)]
pub struct Query {
    /// Only what happened in this workspace
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Only this conversation
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Only verdicts on this tool
    #[arg(short, long)]
    tool: Option<String>,
    /// Only this verdict
    #[arg(long, visible_alias = "verdict", value_parser = ["allow", "ask", "deny", "terminate"])]
    decision: Option<String>,
    /// Only from then on: 2h, 3d, a date or a date and time
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Print JSON, an object a line
    #[arg(long)]
    json: bool,
    /// Show the calls that this policy would have judged differently
    #[arg(long, value_name = "FILE", conflicts_with = "suggest")]
    replay: Option<PathBuf>,
    /// Print the least policy that covers what was allowed
    #[arg(long)]
    suggest: bool,
}

fn moment(text: &str) -> Result<Timestamp> {
    let ago = || Ok(ZonedDateTime::now().checked_sub(text.parse::<Span>()?)?.timestamp());
    let local = || anyhow::Ok(text.parse::<civil::DateTime>()?.to_zoned_datetime(TimeZone::system())?.timestamp());
    let time = text.parse().or_else(|_| local()).or_else(|_| ago());
    time.map_err(|_: anyhow::Error| anyhow::anyhow!("write it like 2h, 3d or 2025-01-31"))
}

impl Query {
    fn wants(&self, entry: &Entry) -> bool {
        let ruling = if let AuditEvent::Verdict(ruling) = &entry.what { Some(ruling) } else { None };
        self.conversation.as_ref().is_none_or(|id| entry.conversation.starts_with(id))
            && self.since.is_none_or(|since| entry.time.parse().is_ok_and(|time: Timestamp| time >= since))
            && self.tool.as_ref().is_none_or(|tool| ruling.is_some_and(|ruling| ruling.call.tool == *tool))
            && self.decision.as_ref().is_none_or(|name| ruling.is_some_and(|r| r.decision.to_string() == *name))
    }

    /// Visits the workspace's entries in order.
    fn read(&self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let workspace = self.workspace.as_ref().map(|path| path.canonicalize().unwrap_or(path.clone()));
        let path = state_dir()?.join(Audit::FILE);
        let file = match std::fs::File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => file.with_context(|| path.display().to_string())?,
        };
        for (index, line) in BufReader::new(file).split(b'\n').enumerate() {
            let place = || format!("{}, line {}", path.display(), index + 1);
            let value: Value = serde_json::from_slice(&line.with_context(place)?).unwrap_or_default();
            check_version(value["version"].as_u64().unwrap_or(0), Audit::VERSION).with_context(place)?;
            match serde_json::from_value::<Entry>(value) {
                Ok(entry) if workspace.as_ref().is_none_or(|path| *path == Path::new(&entry.workspace)) => {
                    visit(entry)?
                }
                Ok(_) => {}
                Err(_) => Screen::stderr().say(Tone::Warn, &format!("{} is damaged, and left out", place())),
            }
        }
        Ok(())
    }
}

pub fn main(query: &Query) -> Result<u8> {
    let screen = Screen::stdout();
    match &query.replay {
        Some(path) => replay(query, Layers::new(Policy::load(path)?), &screen)?,
        None if query.suggest => suggest(query)?,
        None => query.read(|entry| match query.json {
            _ if !query.wants(&entry) => Ok(()),
            true => Ok(print_json(&entry)?),
            false => {
                show(&screen, &entry);
                Ok(())
            }
        })?,
    }
    Ok(0)
}

fn print_row(screen: &Screen, entry: &Entry, label: (Tone, &str), text: &str, why: &str) {
    let local = |time: Timestamp| time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string();
    let stamp = format!("{} {:8} ", entry.time.parse().map(local).unwrap_or_default(), entry.conversation);
    screen.spans(&[(Tone::Dim, &stamp), label, (Tone::Plain, text), (Tone::Dim, why)]);
}

fn show(screen: &Screen, entry: &Entry) {
    let (tone, kind, text, why) = match &entry.what {
        AuditEvent::Verdict(VerdictRecord { call, decision, reason, .. }) => {
            ((*decision).into(), decision.to_string(), call.brief(), format!(" · {reason}"))
        }
        AuditEvent::Question { title, .. } => (Tone::Warn, "question".into(), title.clone(), String::new()),
        AuditEvent::Answer { answer, .. } => {
            (Tone::Warn, "answer".into(), answer.as_str().map_or_else(|| answer.to_string(), Into::into), String::new())
        }
        AuditEvent::Policy { text, .. } => (Tone::Dim, "policy".into(), text.clone(), String::new()),
    };
    let [text, why] = [text, why].map(|text| clip(&text, 400).replace('\n', "\\n"));
    print_row(screen, entry, (tone, &format!("{kind:<9} ")), &text, &why);
}

/// Compares policy file with policy file: grants, task policies and plan mode are left out on both sides.
fn replay(query: &Query, fresh: Layers, screen: &Screen) -> Result<()> {
    let mut conversations = HashMap::new();
    let mut calls = 0;
    let mut changed = 0;
    query.read(|entry| {
        let AuditEvent::Verdict(ruling @ VerdictRecord { settles: false, call, by_policy: was, .. }) = &entry.what
        else {
            return Ok(());
        };
        let layers = conversations.entry(entry.conversation.clone()).or_insert_with(|| fresh.clone());
        let judgement = layers.judge_given(&ruling.intent(), &ruling.origins);
        let now = judgement.verdict();
        let reason = judgement.reason();
        layers.triggered.extend(judgement.fired);
        calls += usize::from(query.wants(&entry));
        if now != *was && query.wants(&entry) {
            changed += 1;
            if query.json {
                let time = &entry.time;
                let tool = &call.tool;
                let args = &call.args;
                let row = json!({"time": time, "tool": tool, "args": args, "old": was, "new": now, "reason": reason});
                print_json(&row)?;
            } else {
                let change = format!("{was} → {now} ");
                let why = format!(" · {reason}");
                print_row(screen, &entry, (now.into(), &change), &call.brief(), &why);
            }
        }
        Ok(())
    })?;
    if !query.json {
        screen.say(Tone::Bold, &format!("{changed} of {} would be judged differently.", count(calls, "call")));
    }
    Ok(())
}

fn suggest(query: &Query) -> Result<()> {
    let builtin: Vec<_> =
        crate::tools::builtin::all().iter().map(|tool| tool.definition()).chain(privileges()).collect();
    let mut seen = HashSet::new();
    let mut policy = BTreeMap::<String, Vec<Value>>::new();
    query.read(|entry| {
        let AuditEvent::Verdict(ruling @ VerdictRecord { decision: Verdict::Allow, .. }) = &entry.what else {
            return Ok(());
        };
        let checks = ruling
            .intent()
            .checks
            .into_iter()
            .filter(|check| matches!(check.scope, Scope::All | Scope::Person | Scope::Change { .. }));
        for mut call in checks.map(|check| check.call).filter(|_| query.wants(&entry)) {
            let tool = builtin.iter().find(|tool| tool.name() == call.tool);
            call.args.retain(|name, _| tool.is_none_or(|tool| !tool.traits.incidental_arguments.contains(&&**name)));
            if seen.insert(call.to_string()) {
                allow(policy.entry(call.tool).or_default(), call.args);
            }
        }
        Ok(())
    })?;
    if policy.contains_key(RUN_COMMAND) {
        let note =
            "Commands can read and write only the files that read_file and write_file allow; widen those to suit.";
        Screen::stderr().say(Tone::Dim, note);
    }
    Ok(print_escaped(&serde_json::to_string_pretty(&policy)?)?)
}

/// Adds just these arguments to what `rules` allow. Calls with one argument share a rule.
fn allow(rules: &mut Vec<Value>, args: Args) {
    if let (1, Some((name, value))) = (args.len(), args.iter().next())
        && let Some(known) = rules.iter_mut().find(|rule| rule["required"] == json!([name]))
        && let Some(values) = known["conditions"][name]["enum"].as_array_mut()
    {
        return values.push(value.clone());
    }
    let conditions: Args = args.iter().map(|(name, value)| (name.clone(), json!({"enum": [value]}))).collect();
    rules.push(json!({"effect": "allow", "required": Vec::from_iter(args.keys()), "conditions": conditions}));
}
