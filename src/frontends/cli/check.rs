//! `progent check`: the gate's verdict on calls that are never run.

use std::io::BufRead;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde_json::json;

use super::flags::Locations;
use super::settings::Settings;
use super::terminal::{Screen, Tone};
use super::{FAILED, print_json};
use crate::common::call::{Call, parse_args};
use crate::executor::{Executor, Judging};
use crate::frontends::library::Registered;
use crate::gate::{Gate, Layers};
use crate::host::Nobody;
use crate::policy::Verdict;
use crate::sandbox::Mode;

#[derive(Debug, clap::Args)]
pub struct Check {
    #[command(flatten)]
    pub places: Locations,
    /// The tool's name
    #[arg(short, long, required_unless_present = "batch")]
    pub tool: Option<String>,
    /// Its arguments
    #[arg(short, long, value_name = "JSON", default_value = "{}")]
    pub args: String,
    /// Judge the arguments as given: resolve no path and split no shell line
    #[arg(long)]
    pub raw: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    pub json: bool,
    /// Read {"tool", "args"} objects, one a line, and print a JSON verdict for each
    #[arg(long, conflicts_with_all = ["tool", "args"])]
    pub batch: bool,
}

pub fn main(check: &Check) -> Result<u8> {
    let mut settings = Settings::load(&check.places)?;
    // The verdict is the policy's, whether or not this machine could confine the command.
    settings.config.sandbox.mode = Mode::Assumed;
    let tools = (!check.raw).then(|| settings.toolbox()).transpose()?;
    let policy = match &tools {
        Some(tools) => settings.policy(tools)?.0.made_explicit(&tools.policy_names()),
        None => settings.raw_policy()?,
    };
    let executor = Executor::new(Gate::new(Layers::new(policy), Arc::new(Nobody)), Vec::new());
    let judge = |call: Call| {
        let judged = match tools.as_ref().filter(|tools| tools.get(&call.tool).is_some()) {
            Some(tools) => executor.judge(tools, call, Judging::DryRun),
            None => executor.judge(&Registered::default(), call, Judging::DryRun),
        };
        let (checked, note) = judged.unwrap_or_else(|error| (error.into(), None));
        (checked.verdict, checked.reason + &note.map(|note| format!(" ({note})")).unwrap_or_default())
    };
    let print = |(decision, reason): &(Verdict, String)| print_json(&json!({"decision": decision, "reason": reason}));

    let Some(tool) = &check.tool else {
        for line in std::io::stdin().lock().split(b'\n') {
            let line = line?;
            if !line.trim_ascii().is_empty() {
                let refuse = |error| (Verdict::Deny, format!("expected {{\"tool\": …, \"args\": {{…}}}}: {error}"));
                print(&parse_call(&line).map_or_else(refuse, judge))?;
            }
        }
        return Ok(0);
    };
    let args = parse_args(&check.args).map_err(|error| anyhow!("--args: {error}"))?;
    let ruling = judge(Call::new(tool, args));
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
