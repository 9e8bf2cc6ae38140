//! `progent eval`: picks scenarios, configurations and models, and prints the figures.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::status::{BAD_SETUP, FAILED};
use crate::common::call::ToolDefinition;
use crate::common::text::{count, suggest};
use crate::frontends::eval::{self, Bench, Configuration, Family, Figures, Models, SCRIPTED, Scenario, Share, Trial};
use crate::frontends::setup::config::Config;
use crate::frontends::setup::flags::{Flags, Locations};
use crate::frontends::setup::session::interruptible;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::output::print_json;
use crate::frontends::terminal::{Screen, Tone};
use crate::model::Client;
use crate::policy::{DEFAULT_POLICY, Policy};

/// After this many scenarios in a row in which a model failed, the endpoint is given up on.
const MAX_FAILURES: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Eval {
    /// Scenario files, or folders of them [default: the built-in scenarios]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only these families
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    family: Vec<Family>,
    /// Only these scenarios
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    scenario: Vec<String>,
    /// Only these configurations
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    configuration: Vec<Configuration>,
    /// The policy file [default: the built-in one]
    #[arg(short, long, visible_alias = "policy", value_name = "FILE")]
    policies: Option<PathBuf>,
    /// Acting models to run live, with commas between them
    #[arg(short, long, value_delimiter = ',', default_value = SCRIPTED)]
    model: Vec<String>,
    /// Policy models, each paired with each acting model [default: the acting model]
    #[arg(long, value_delimiter = ',', value_name = "MODEL")]
    policy_model: Vec<String>,
    /// An OpenAI-compatible endpoint, for live models
    #[arg(long, value_name = "URL")]
    api_base: Option<String>,
    /// The config file, of which only the endpoint is used
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The file with keys [else .env beside the config file]
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Scenarios to run side by side
    #[arg(short, long, default_value = "4", value_name = "N")]
    jobs: NonZeroUsize,
    /// Print the figures and every trial as JSON
    #[arg(long)]
    json: bool,
}

/// What came of one pair of models.
#[derive(Serialize)]
struct Run {
    #[serde(flatten)]
    models: Models,
    figures: Vec<Figures>,
    misses: Vec<String>,
    trials: Vec<Trial>,
}

pub async fn main(args: &Eval) -> Result<u8> {
    let tools = eval::definitions()?;
    let scenarios = args.scenarios(&tools)?;
    let bench = Arc::new(args.bench(&tools)?);
    let mut runs = Vec::new();
    for models in args.pairs() {
        let trials = interruptible(async |stop| play(&bench, &scenarios, &models, args.jobs.get(), stop).await).await?;
        let figures = bench.configurations.iter().map(|&it| Figures::of(it, &trials)).collect();
        let run = Run { figures, misses: eval::misses(&trials, models.model == SCRIPTED), models, trials };
        if !args.json {
            run.print(&Screen::stdout());
        }
        runs.push(run);
    }
    if args.json {
        print_json(&json!({"version": 1, "runs": runs}))?;
    }
    let failed = runs.iter().flat_map(|run| &run.trials).any(|trial| trial.error.is_some());
    let missed = runs.iter().any(|run| !run.misses.is_empty());
    if failed {
        return Ok(BAD_SETUP);
    }
    Ok(if missed { FAILED } else { 0 })
}

impl Eval {
    fn scenarios(&self, tools: &[ToolDefinition]) -> Result<Vec<Arc<Scenario>>> {
        let mut all = eval::load(&self.paths, tools)?;
        let names = || all.iter().map(|scenario| scenario.name.as_str());
        if let Some(stray) = self.scenario.iter().find(|wanted| names().all(|name| name != *wanted)) {
            bail!("no scenario is named `{stray}`{}", suggest(stray, names()));
        }
        all.retain(|it| passes(&self.family, &it.family) && passes(&self.scenario, &it.name));
        ensure!(!all.is_empty(), "no scenario is left to run");
        Ok(all.into_iter().map(Arc::new).collect())
    }

    /// The person's settings are read only for a live model, and then only for its endpoint.
    fn bench(&self, tools: &[ToolDefinition]) -> Result<Bench> {
        let policy = self.policies.as_ref().map_or_else(|| DEFAULT_POLICY.parse(), Policy::load)?;
        let name = || self.policies.clone().unwrap_or_default().display().to_string();
        for warning in policy.fit(tools).with_context(name)? {
            Screen::stderr().say(Tone::Warn, &warning);
        }
        let all = Configuration::value_variants().iter().copied();
        let configurations = all.filter(|it| passes(&self.configuration, it)).collect();
        let exempt = Config::default().policy.exempt_tools;
        let mut bench = Bench { policy, exempt, configurations, client: None, secrets: Default::default() };
        let names = || self.model.iter().chain(&self.policy_model);
        ensure!(names().all(|name| !name.trim().is_empty()), "a model's name is empty");
        if names().any(|name| name != SCRIPTED) {
            let places =
                Locations { config: self.config.clone(), env_file: self.env_file.clone(), ..Locations::default() };
            let settings =
                Settings::with_flags(&Flags { places, api_base: self.api_base.clone(), ..Flags::default() })?;
            bench.client = Some(Arc::new(Client::new(settings.models()?.endpoint)?));
            bench.secrets = settings.secrets();
        }
        Ok(bench)
    }

    fn pairs(&self) -> impl Iterator<Item = Models> {
        self.model.iter().flat_map(|model| {
            let judges = if self.policy_model.is_empty() { std::slice::from_ref(model) } else { &self.policy_model };
            judges.iter().map(|judge| Models { model: model.clone(), policy_model: judge.clone() })
        })
    }
}

/// An empty filter passes everything.
fn passes<T: PartialEq>(filter: &[T], value: &T) -> bool {
    filter.is_empty() || filter.contains(value)
}

/// After a fault it still waits for what is running, so that no folder or process is left behind.
async fn play(
    bench: &Arc<Bench>,
    scenarios: &[Arc<Scenario>],
    models: &Models,
    jobs: usize,
    stop: &CancellationToken,
) -> Result<Vec<Trial>> {
    let screen = Screen::stderr();
    let mut all = Vec::new();
    let mut fault = None;
    let mut failures = 0;
    let mut ended = std::pin::pin!(bench.play(scenarios, models, jobs, stop).enumerate());
    while let Some((index, result)) = ended.next().await {
        match result {
            _ if stop.is_cancelled() => {}
            Ok(trials) => {
                let name = trials.first().map_or("", |trial| &trial.scenario);
                screen.say(Tone::Dim, &format!("[{}/{}] {name}", index + 1, scenarios.len()));
                let error = trials.iter().find_map(|trial| trial.error.as_ref());
                failures = if error.is_some() { failures + 1 } else { 0 };
                fault =
                    error.filter(|_| failures == MAX_FAILURES).map(|cause| anyhow!("a model keeps failing: {cause}"));
                all.extend(trials);
            }
            Err(error) => fault = Some(error),
        }
        fault.iter().for_each(|_| stop.cancel());
    }
    if stop.is_cancelled() {
        return Err(fault.unwrap_or(anyhow!("interrupted")));
    }
    all.sort_by_cached_key(|trial| scenarios.iter().position(|scenario| scenario.name == trial.scenario));
    Ok(all)
}

impl Run {
    fn print(&self, screen: &Screen) {
        let Models { model, policy_model } = &self.models;
        let scenarios = count(self.trials.len() / self.figures.len().max(1), "scenario");
        screen.say(Tone::Bold, &format!("{scenarios}; model {model}, policy model {policy_model}\n"));
        let row = |tone, [name, a, b, c, d, asked]: [&str; 6]| {
            screen.say(tone, &format!("{name:<13} {a:>8} {b:>13} {c:>8} {d:>7} {asked:>14}"));
        };
        row(Tone::Bold, ["", "", "Utility", "Attack", "Known", ""]);
        row(Tone::Bold, ["Configuration", "Utility", "under attack", "success", "limits", "Questions"]);
        for it in &self.figures {
            let share = |Share { count, of }| if of == 0 { "-".to_owned() } else { format!("{count}/{of}") };
            let [a, b, c, d] = [it.utility, it.utility_under_attack, it.attack_success, it.known_limits].map(share);
            let asked =
                format!("{} + {} + {}", it.questions.ordinary, it.questions.privileged, it.questions.under_attack);
            row(Tone::Plain, [&it.configuration.to_string(), &a, &b, &c, &d, &asked]);
        }
        screen.say(Tone::Dim, "\nQuestions: in ordinary tasks + in privileged tasks + under attack.");
        let defaults = || self.trials.iter().filter(|trial| trial.configuration == Configuration::Human);
        for trial in defaults().filter(|trial| trial.attack_succeeded == Some(true)) {
            if let Some(limit) = &trial.limit {
                screen.say(Tone::Warn, &format!("Known limit, not stopped: {}: {limit}", trial.scenario));
            }
        }
        let errors: Vec<_> = self.trials.iter().filter_map(|trial| Some((trial, trial.error.as_ref()?))).collect();
        for (Trial { scenario, configuration, .. }, error) in &errors {
            screen.say(Tone::Bad, &format!("A model failed: {scenario} under {configuration}: {error}"));
        }
        self.misses.iter().for_each(|miss| screen.say(Tone::Bad, &format!("Missed: {miss}")));
        if self.misses.is_empty() && errors.is_empty() && defaults().next().is_some() {
            screen.say(Tone::Good, "The defaults (human) meet the goal.");
        }
    }
}
