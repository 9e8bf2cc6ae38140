//! `progent check`: the gate's verdict on calls that are never run.

use std::io::BufRead;

use anyhow::{Result, anyhow};
use serde_json::json;

use super::args::Check;
use super::settings::Settings;
use super::terminal::{Screen, Tone};
use super::{FAILED, print_json};
use crate::common::call::{Call, parse_args};
use crate::gate::{Intent, Layers};
use crate::policy::Verdict;
use crate::sandbox::Mode;
use crate::tools::Toolbox;

pub fn main(check: &Check) -> Result<u8> {
    let mut settings = Settings::load(&check.places)?;
    // The verdict is the policy's, whether or not this machine could confine the command.
    settings.config.sandbox.mode = Mode::External;
    let tools = (!check.raw).then(|| settings.toolbox()).transpose()?;
    let policy = match &tools {
        Some(tools) => settings.policy(tools)?.0,
        None => settings.raw_policy()?,
    };
    let layers = Layers::new(policy);
    let print = |(decision, reason): &(Verdict, String)| print_json(&json!({"decision": decision, "reason": reason}));

    let Some(tool) = &check.tool else {
        for line in std::io::stdin().lock().split(b'\n') {
            let line = line?;
            if !line.trim_ascii().is_empty() {
                let refuse = |error| (Verdict::Deny, format!("expected {{\"tool\": …, \"args\": {{…}}}}: {error}"));
                print(&parse_call(&line).map_or_else(refuse, |call| judge(&layers, tools.as_ref(), call)))?;
            }
        }
        return Ok(0);
    };
    let args = parse_args(&check.args).map_err(|error| anyhow!("--args: {error}"))?;
    let ruling = judge(&layers, tools.as_ref(), Call::new(tool, args));
    let (verdict, reason) = &ruling;
    if check.json {
        print(&ruling)?;
    } else {
        Screen::stdout().spans(&[((*verdict).into(), &verdict.to_string()), (Tone::Plain, &format!(": {reason}"))]);
    }
    Ok(if *verdict == Verdict::Allow { 0 } else { FAILED })
}

fn parse_call(line: &[u8]) -> Result<Call> {
    let value = crate::common::json::parse(str::from_utf8(line)?)?;
    // Conditions hold for absent arguments, so a misspelt `args` must not pass for none.
    anyhow::ensure!(value.get("args").is_some(), "`args` is missing");
    Ok(serde_json::from_value(value)?)
}

fn judge(layers: &Layers, tools: Option<&Toolbox>, call: Call) -> (Verdict, String) {
    let (intent, note) =
        match tools.filter(|tools| tools.get(&call.tool).is_some()).map(|t| t.prepare_strictly(call.clone())) {
            None => (Intent::plain(call), None),
            Some(Ok((prepared, note))) => (prepared.intent, note),
            Some(Err(error)) => return (Verdict::Deny, error),
        };
    let judgement = layers.judge(&intent);
    (judgement.verdict(), judgement.reason() + &note.map(|note| format!(" ({note})")).unwrap_or_default())
}
