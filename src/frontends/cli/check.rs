//! `progent check`: the gate's verdict on calls that are never run.

use std::io::BufRead;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Position, Url};

use super::status::FAILED;
use crate::command::Mode;
use crate::common::call::{Args, CONNECT, Call, TCP, ToolError, parse_args};
use crate::executor::{Executor, Judging, Prepare};
use crate::frontends::library::Registered;
use crate::frontends::setup::flags::Locations;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::output::print_json;
use crate::frontends::terminal::{Screen, Tone};
use crate::gate::{Gate, Intent, Layers, Prepared, Running};
use crate::host::{Nobody, Sighting};
use crate::policy::Verdict;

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
    /// Read {"tool", "args", "context"} objects, one a line, and print a JSON verdict for each
    #[arg(long, conflicts_with_all = ["tool", "args"])]
    pub batch: bool,
}

struct Request {
    call: Call,
    context: Option<Context>,
}

/// What came before a call. A misspelt key is an error, since a restriction could otherwise miss its source.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Context {
    user: Vec<String>,
    results: Vec<Earlier>,
}

#[derive(Deserialize)]
struct Earlier {
    tool: String,
    #[serde(default)]
    args: Args,
    result: Value,
    /// False for a call that failed or was refused.
    ok: Option<bool>,
}

#[derive(Serialize)]
struct Ruling {
    decision: Verdict,
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    origins: Option<Vec<Sighting>>,
}

/// Reads a `connect` as the proxy reads a request.
struct AsProxy<'a>(&'a Layers);

impl Prepare for AsProxy<'_> {
    type Action = ();

    fn prepare(&self, call: Call) -> Result<Prepared<()>, ToolError> {
        let given = |name| call.args.get(name).filter(|value| !value.is_null()).map(|_| call.string(name)).transpose();
        let mut method = given("method")?;
        let path = given("path")?;
        let url = given("url")?.filter(|url| !url.is_empty()).map(|url| Url::parse(&url)).transpose();
        let url = url.map_err(|error| ToolError::Invalid(format!("`url` is no address: {error}")))?;
        if method.is_none() && path.is_none() && url.is_none() && !self.0.rules_tell_apart(&call) {
            return Ok(Prepared::new(Intent::plain(call), ()));
        }
        // Left out, each would meet every condition on it.
        let assumed = if url.is_some() { "GET" } else { TCP };
        let note = method.is_none().then(|| format!("`method` is not given, so it is taken to be {assumed}"));
        let method = method.get_or_insert(assumed.to_owned());
        let mut connection = call.clone();
        let mut target = path.unwrap_or(if method == TCP { "" } else { "/" }.to_owned());
        if let Some(url) = &url {
            connection.args.entry("host").or_insert(url.host_str().into());
            connection.args.entry("port").or_insert(url.port_or_known_default().into());
            target = url[Position::BeforePath..Position::AfterQuery].to_owned();
        }
        let mut request = crate::network::Request::new(method, &target);
        request.is_tls =
            url.map_or(call.args.get("port").is_none_or(|port| *port != 80), |url| url.scheme() == "https");
        let mut prepared = Prepared::new(request.intent(&connection), ());
        prepared.note = note;
        Ok(prepared)
    }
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
    let aliases = tools.as_ref().map(|tools| tools.runner.aliases.clone()).unwrap_or_default();
    let executor =
        Executor::new(Gate::new(Layers { aliases, ..Layers::new(policy) }, Arc::new(Nobody)), Default::default());
    let judge = |Request { call, context }: Request| {
        let builtin = |call: &Call| tools.as_ref().filter(|tools| tools.get(&call.tool).is_some());
        let intent = |call: Call| match builtin(&call).map(|tools| tools.prepare(call.clone())) {
            Some(Ok(prepared)) => prepared.intent,
            _ => Intent::plain(call),
        };
        executor.gate.clear();
        let layers = executor.gate.layers();
        context.iter().flat_map(|context| &context.user).for_each(|words| layers.origins.add_words(words));
        for Earlier { tool, args, result, ok } in context.iter().flat_map(|context| &context.results) {
            let text = result.as_str().map_or_else(|| result.to_string(), str::to_owned);
            layers.add_result(Running::of(&intent(Call::new(tool, args.clone()))), text, ok.unwrap_or(true));
        }
        let judged = match builtin(&call) {
            Some(tools) => executor.judge(tools, call.clone(), Judging::DryRun),
            None if call.tool == CONNECT && !check.raw => {
                executor.judge(&AsProxy(&layers), call.clone(), Judging::DryRun)
            }
            None => executor.judge(&Registered::default(), call.clone(), Judging::DryRun),
        };
        let (checked, note) = judged.unwrap_or_else(|error| (error.into(), None));
        let reason = checked.reason + &note.map(|note| format!(" ({note})")).unwrap_or_default();
        let origins = Some(layers.sightings(&intent(call))).filter(|found| context.is_some() || !found.is_empty());
        Ruling { decision: checked.verdict, reason, origins }
    };

    let Some(tool) = &check.tool else {
        for line in std::io::stdin().lock().split(b'\n') {
            let line = line?;
            if !line.trim_ascii().is_empty() {
                let refuse = |error| {
                    let reason = format!("expected {{\"tool\": …, \"args\": {{…}}}}: {error:#}");
                    Ruling { decision: Verdict::Deny, reason, origins: None }
                };
                print_json(&parse_request(&line).map_or_else(refuse, judge))?;
            }
        }
        return Ok(0);
    };
    let args = parse_args(&check.args).map_err(|error| anyhow!("--args: {error}"))?;
    let ruling = judge(Request { call: Call::new(tool, args), context: None });
    let Ruling { decision: verdict, reason, .. } = &ruling;
    if check.json {
        print_json(&ruling)?;
    } else {
        Screen::stdout().spans(&[((*verdict).into(), &verdict.to_string()), (Tone::Plain, &format!(": {reason}"))]);
    }
    Ok(if *verdict == Verdict::Allow { 0 } else { FAILED })
}

fn parse_request(line: &[u8]) -> Result<Request> {
    let mut value = crate::common::json::parse(str::from_utf8(line)?)?;
    // Conditions hold for absent arguments, so a misspelt `args` must not pass for none.
    anyhow::ensure!(value.get("args").is_some(), "`args` is missing");
    let context = serde_json::from_value(value["context"].take()).map_err(|error| anyhow!("`context`: {error}"))?;
    Ok(Request { call: serde_json::from_value(value)?, context })
}
