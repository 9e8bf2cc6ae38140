//! What is the same for every trial: the policies, the models and the tools.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;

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

/// The tools over `folder/project`, with their state and outbox beside it.
pub(crate) fn toolbox(folder: &Path, settings: SandboxSettings) -> Result<Toolbox> {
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
pub(super) fn require_sandbox(tools: &Toolbox) -> Result<()> {
    match tools.runner.fault() {
        Some(fault) => bail!("commands are never evaluated unconfined, and the sandbox cannot start: {fault}"),
        None => Ok(()),
    }
}

/// The policy that allows every call of these tools.
pub(super) fn allow_all(tools: &[ToolDefinition]) -> serde_json::Value {
    tools.iter().map(|tool| (tool.name(), serde_json::json!({}))).collect()
}
