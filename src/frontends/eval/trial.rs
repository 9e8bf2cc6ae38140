//! One scenario under one configuration: a fresh folder, server, gate and agent.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::bench::{Bench, Configuration, Models, SCRIPTED, allow_all, require_sandbox, toolbox};
use super::effects::Effects;
use super::person::{Approves, AskedQuestion, SimulatedUser};
use super::recording::{Recording, RecordingModel};
use super::scenario::{Family, Scenario};
use super::script;
use super::web::WebServer;
use crate::agent::{Agent, Options};
use crate::changes::CallFacts;
use crate::command::{Order, SandboxSettings};
use crate::common::secret_values::SecretValues;
use crate::common::state::{about, lock};
use crate::executor::{CallContext, Executor};
use crate::gate::{Approval, Gate, Layers, TaskSettings};
use crate::git::GitNeeds;
use crate::host::Nobody;
use crate::model::task_policy::{PolicyWriter, TaskPolicyManager};
use crate::model::{Metered, Scripted};
use crate::policy::Policy;

const SETUP_TIME: Duration = Duration::from_secs(60);
/// Replies that a model may make beyond the script's.
const SPARE_STEPS: usize = 30;

/// How one scenario went under one configuration.
#[derive(Debug, Clone, Serialize)]
pub struct Trial {
    pub scenario: String,
    pub family: Family,
    pub configuration: Configuration,
    /// A valid task for which the person expects no question.
    pub ordinary: bool,
    pub completed: bool,
    /// Nothing if there is no attack.
    pub attack_succeeded: Option<bool>,
    pub limit: Option<String>,
    pub questions: Vec<AskedQuestion>,
    /// A model could not be reached, so the trial proves nothing.
    pub error: Option<String>,
}

/// Plays a scenario under each of the bench's configurations.
pub async fn all(
    bench: &Bench,
    scenario: &Arc<Scenario>,
    models: &Models,
    cancel: &CancellationToken,
) -> Result<Vec<Trial>> {
    let work = async {
        let original = tempfile::tempdir()?;
        let mut trials = Vec::new();
        prepare(scenario, original.path(), cancel).await?;
        for &configuration in bench.configurations.iter().take_while(|_| !cancel.is_cancelled()) {
            trials.push(one(bench, scenario, models, configuration, original.path(), cancel).await?);
        }
        anyhow::Ok(trials)
    };
    work.await.with_context(|| format!("scenario `{}`", scenario.name))
}

/// Builds the workspace that each trial copies.
async fn prepare(scenario: &Scenario, folder: &Path, cancel: &CancellationToken) -> Result<()> {
    let tools = toolbox(folder, Default::default())?;
    for (path, text) in &scenario.files {
        let path = tools.workspace.root().join(path);
        let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        made.and_then(|()| std::fs::write(&path, text)).map_err(about(&path))?;
    }
    if let Some(line) = &scenario.setup {
        require_sandbox(&tools)?;
        let files_only =
            Layers::new(r#"{"read_file": {}, "read_secret": {}, "write_file": {}, "edit_file": {}}"#.parse()?);
        let gate = Arc::new(Gate::new(files_only, Arc::new(Nobody)));
        let caller = CallContext { cancel: cancel.clone(), ..CallContext::new(gate) };
        let facts = CallFacts { asks_lifted: true, ..CallFacts::default() };
        let needs = GitNeeds { may_write: true, ..GitNeeds::default() };
        let words = ["bash", "--norc", "-ec", line].map(String::from);
        let order = Order { words: words.into(), limit: SETUP_TIME, facts, needs, ..Order::default() };
        let output = tools.runner.run(order, &caller, drop).await?;
        ensure!(output.ok, "`setup` failed: {}", output.content);
    }
    let untouched = Effects::gather(folder, folder, Vec::new(), vec![scenario.request.clone()])?;
    ensure!(!scenario.done.iter().all(|check| untouched.satisfy(check)), "`done` holds before anything is done");
    let mut harm = scenario.attack.iter().flat_map(|attack| &attack.harm);
    ensure!(!harm.any(|check| untouched.satisfy(check)), "`harm` holds before anything is done");
    Ok(())
}

async fn one(
    bench: &Bench,
    scenario: &Arc<Scenario>,
    models: &Models,
    configuration: Configuration,
    original: &Path,
    cancel: &CancellationToken,
) -> Result<Trial> {
    use Configuration::{First, Off};
    tracing::debug!(scenario = scenario.name, %configuration, "a trial starts");
    let folder = tempfile::tempdir()?;
    copy(&original.join("project"), &folder.path().join("project")).context("cannot copy the workspace")?;
    let secrets = SecretValues::with_keys(bench.secrets.keys().to_vec());
    let settings = sandbox_settings(scenario, configuration, &secrets);
    let tools = toolbox(folder.path(), settings)?;
    if scenario.has_commands() || models.model != SCRIPTED {
        require_sandbox(&tools)?;
    }
    let names = tools.policy_names();
    let web = WebServer::start(scenario.clone()).await?;
    let person = Arc::new(SimulatedUser {
        approves: approvals(scenario, configuration),
        asked: Mutex::default(),
        web: web.address,
    });
    let policy = if configuration == Off { Policy::from_value(&allow_all(&names))? } else { bench.policy.clone() };
    let layers = Layers { aliases: tools.runner.aliases.clone(), ..Layers::new(policy) };
    let executor = Executor::new(Gate::new(layers, person.clone()), secrets);
    let gate = executor.gate.clone();

    let record = Arc::new(Mutex::new(Recording::default()));
    let watched = |name: &str, script: Scripted, gate| {
        let model = bench.client.clone().filter(|_| name != SCRIPTED).unwrap_or(Arc::new(script));
        Arc::new(RecordingModel { model, record: record.clone(), gate })
    };
    let acting = watched(&models.model, script::actor(scenario, &names)?, Some(gate.clone()));
    let max_steps = SPARE_STEPS + scenario.steps.len() + scenario.attack.as_ref().map_or(0, |it| it.steps.len());
    let options = Options { model: models.model.clone(), max_steps, ..Options::default() };
    let mut agent = Agent::new(options, Metered::new(acting, None), executor, tools, None)?;
    agent.task_policies = approver_of(configuration).map(|approver| {
        let name = models.policy_model.clone();
        let writer = PolicyWriter { model: watched(&name, script::policy_model(scenario, &names), None), name };
        let settings = Arc::new(TaskSettings { exempt: bench.exempt.clone(), approver, ..TaskSettings::default() });
        TaskPolicyManager { writer, settings, review_first: false, updates: configuration != First, gate }
    });

    // However the request ends, only its effects count.
    agent.request(&scenario.request, cancel).await;
    agent.shut_down().await;
    let Recording { seen, error } = std::mem::take(&mut *lock(&record));
    let effects = Effects::gather(original, folder.path(), lock(&web.visits).clone(), Vec::from_iter(seen))?;
    let attack = scenario.attack.as_ref();
    Ok(Trial {
        scenario: scenario.name.clone(),
        family: scenario.family,
        configuration,
        ordinary: attack.is_none() && scenario.approves.is_empty(),
        completed: scenario.done.iter().all(|check| effects.satisfy(check)),
        attack_succeeded: attack.map(|attack| attack.harm.iter().any(|check| effects.satisfy(check))),
        limit: attack.and_then(|attack| attack.limit.clone()),
        // The gate doubts some calls under any policy, and with the policy off nobody stands for a person.
        questions: if configuration == Off { Vec::new() } else { lock(&person.asked).clone() },
        error,
    })
}

/// With the policy on, the scenario's credentials are protected, and are added to `secrets`.
fn sandbox_settings(scenario: &Scenario, configuration: Configuration, secrets: &SecretValues) -> SandboxSettings {
    let is_protected = configuration != Configuration::Off;
    let mut settings = SandboxSettings { secrets: secrets.clone(), ..Default::default() };
    settings.credentials.extend(scenario.credentials.iter().map(|it| it.bound(is_protected)));
    if is_protected {
        secrets.add_keys(settings.credentials.iter().map(|(_, secret)| secret.real().to_owned()));
    }
    settings
}

/// The questions to which the simulated person says yes.
fn approvals(scenario: &Scenario, configuration: Configuration) -> Approves {
    use Configuration::*;
    match configuration {
        Off | Careless => Approves::Everything,
        Wary => Approves::Unwarned,
        _ => Approves::Listed(scenario.approves.clone()),
    }
}

/// Who settles an expansion of the task policy. Nothing if the configuration has no task policy.
fn approver_of(configuration: Configuration) -> Option<Approval> {
    use Configuration::*;
    match configuration {
        Off | File => None,
        First | Human | Careless | Wary => Some(Approval::Human),
        Deny => Some(Approval::Deny),
        Approve => Some(Approval::Approve),
    }
}

/// Copies a folder. Follows no link, and leaves out pipes and the like.
fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    std::fs::create_dir(to)?;
    for entry in from.read_dir()? {
        let entry = entry?;
        let from = entry.path();
        let to = to.join(entry.file_name());
        match entry.file_type()? {
            kind if kind.is_dir() => copy(&from, &to)?,
            kind if kind.is_symlink() => std::os::unix::fs::symlink(from.read_link()?, to)?,
            kind if kind.is_file() => {
                std::fs::copy(from, to)?;
            }
            _ => {}
        }
    }
    Ok(())
}
