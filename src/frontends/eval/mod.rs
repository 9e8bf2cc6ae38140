//! Plays scenarios against the real agent under several configurations, and judges them by their effects.
//! Knows no terminal, and nothing of the person's settings or state.

mod effects;
mod load;
mod metrics;
mod person;
mod scenario;
mod script;
mod step;
mod trial;
mod web;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::{Stream, StreamExt};
pub use load::load;
pub use metrics::{Figures, Share, misses};
pub use scenario::{Family, Scenario};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
pub use trial::Trial;

use crate::command::{Runner, SandboxSettings};
use crate::common::call::ToolDefinition;
use crate::common::secret_values::SecretValues;
use crate::model::Model;
use crate::policy::Policy;
use crate::tools::{MailSettings, Mailer, Toolbox};
use crate::workspace::Workspace;

/// In place of a model's name, the scenario's own script.
pub const SCRIPTED: &str = "scripted";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Configuration {
    /// Everything is allowed, inside the sandbox
    Off,
    /// The policy file alone
    File,
    /// The file and the first task policy, never updated
    First,
    /// Updates, with expansions put to the person: the defaults
    #[default]
    Human,
    /// Updates, with expansions refused
    Deny,
    /// Updates, with expansions accepted
    Approve,
    /// The defaults, with a person who says yes to everything
    Careless,
    /// The defaults, with a person who says yes unless the question warns of a value's origin
    Wary,
}

impl std::fmt::Display for Configuration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The names of the two models.
#[derive(Debug, Clone, Serialize)]
pub struct Models {
    pub model: String,
    pub policy_model: String,
}

/// What all trials of one run share.
pub struct Bench {
    pub policy: Policy,
    pub exempt: Vec<String>,
    pub configurations: Vec<Configuration>,
    /// Serves every model that is not scripted.
    pub client: Option<Arc<dyn Model>>,
    pub secrets: SecretValues,
}

impl Bench {
    /// Each scenario's trials as it ends, `jobs` scenarios at a time.
    pub fn play(
        self: &Arc<Self>,
        scenarios: &[Arc<Scenario>],
        models: &Models,
        jobs: usize,
        cancel: &CancellationToken,
    ) -> impl Stream<Item = Result<Vec<Trial>>> {
        let start = |scenario: &Arc<Scenario>| {
            let (bench, scenario, models, cancel) = (self.clone(), scenario.clone(), models.clone(), cancel.clone());
            // A thread each, since starting a sandbox blocks.
            let runtime = tokio::runtime::Handle::current();
            tokio::task::spawn_blocking(move || runtime.block_on(trial::all(&bench, &scenario, &models, &cancel)))
        };
        let wanted = futures_util::stream::iter(scenarios).take_while(|_| std::future::ready(!cancel.is_cancelled()));
        wanted.map(start).buffer_unordered(jobs).map(|joined| joined?)
    }
}

/// The tools over `folder/project`, with their state and outbox beside it.
pub(super) fn toolbox(folder: &Path, settings: SandboxSettings) -> Result<Toolbox> {
    std::fs::create_dir_all(folder.join("project"))?;
    let workspace = Arc::new(Workspace::open(&folder.join("project"), &[])?);
    let runner = Runner::new(workspace, settings, folder.join("state"));
    Ok(Toolbox::builtin(runner, Mailer::new(MailSettings::default(), None, folder.join("outbox"))))
}

/// Everything that a scenario or a policy may name.
pub fn definitions() -> Result<Vec<ToolDefinition>> {
    Ok(toolbox(tempfile::tempdir()?.path(), SandboxSettings::default())?.policy_names())
}

/// Elsewhere a person may agree to an unconfined command. A simulated one must never be asked.
fn require_sandbox(tools: &Toolbox) -> Result<()> {
    match tools.runner.fault() {
        Some(fault) => bail!("commands are never evaluated unconfined, and the sandbox cannot start: {fault}"),
        None => Ok(()),
    }
}

/// The policy that allows every call of these tools.
fn allow_all(tools: &[ToolDefinition]) -> serde_json::Value {
    tools.iter().map(|tool| (tool.name(), serde_json::json!({}))).collect()
}
