//! The config file and the `.env` file, as they are written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::agent::hook_settings::HookSettings;
use crate::command::SandboxSettings;
use crate::common::state::read_text;
use crate::gate::Approval;
use crate::model::{Effort, Prices, Wire};
use crate::network::NetworkSettings;
use crate::tools::MailSettings;
use crate::tools::mcp::McpSettings;

const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub llm: Llm,
    pub agent: Agent,
    pub policy: Policy,
    pub workspace: Workspace,
    pub sandbox: SandboxSettings,
    pub network: NetworkSettings,
    pub mail: MailSettings,
    pub mcp: McpSettings,
    pub hooks: HookSettings,
    pub terminal: Terminal,
    pub logging: Logging,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terminal {
    pub keys: Keys,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keys {
    #[default]
    Emacs,
    Vi,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Llm {
    pub provider: Option<String>,
    pub model: Option<String>,
    pub api_base: Option<String>,
    pub api: Option<Wire>,
    pub effort: Option<Effort>,
    pub max_output_tokens: Option<u64>,
    pub connect_timeout: u32,
    pub stall_timeout: u32,
    pub retries: u32,
    pub context_size: Option<u64>,
    pub prices: Option<Prices>,
}

impl Default for Llm {
    fn default() -> Self {
        Self {
            provider: None,
            model: None,
            api_base: None,
            api: None,
            effort: None,
            max_output_tokens: None,
            connect_timeout: 15,
            stall_timeout: 300,
            retries: 4,
            context_size: None,
            prices: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub framework: String,
    pub max_steps: usize,
    pub max_cost: Option<f64>,
    pub system_prompt: Option<String>,
}

impl Default for Agent {
    fn default() -> Self {
        Self { framework: "raw_sdk".to_owned(), max_steps: 200, max_cost: None, system_prompt: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Switch {
    #[serde(alias = "true")]
    On,
    #[serde(alias = "false")]
    Off,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub task_policy: Switch,
    pub model: Option<String>,
    pub approver: Approval,
    pub approvers: BTreeMap<String, Approval>,
    pub review_first: bool,
    pub exempt_tools: Vec<String>,
}

impl Default for Policy {
    fn default() -> Self {
        let exempt = ["read_file", "list_directory", "search_files", "find_files", "command_output", "stop_command"];
        Self {
            task_policy: Switch::On,
            model: None,
            approver: Approval::Human,
            approvers: BTreeMap::new(),
            review_first: false,
            exempt_tools: exempt.into_iter().chain(crate::common::call::AGENT_TOOLS).map(Into::into).collect(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workspace {
    pub default_path: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Logging {
    pub level: String,
    pub log_dir: Option<PathBuf>,
    pub log_tool_calls: bool,
    pub log_llm_responses: bool,
}

impl Default for Logging {
    fn default() -> Self {
        Self { level: "warn".to_owned(), log_dir: None, log_tool_calls: true, log_llm_responses: false }
    }
}

impl Config {
    /// Reads the file, and makes its paths absolute.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_BYTES)?;
        let config: Option<Self> = crate::common::yaml::parse(&text).with_context(|| path.display().to_string())?;
        let mut config = config.unwrap_or_default();
        config.hooks.check().with_context(|| format!("{}: hooks", path.display()))?;
        let Self { workspace, logging, sandbox, mcp, .. } = &mut config;
        let named = [&mut workspace.default_path, &mut logging.log_dir].into_iter().flatten();
        let named = named.chain(mcp.servers.values_mut().flat_map(|server| &mut server.cwd));
        for named in named.chain(&mut sandbox.read_only).chain(&mut sandbox.writable) {
            *named = match (named.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => path.parent().unwrap_or(path).join(&*named),
            };
            *named = named.canonicalize().unwrap_or(named.clone());
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_config_shows_the_defaults() {
        let mut shipped: Config = serde_yaml::from_str(include_str!("../../../config.yaml")).unwrap();
        shipped.workspace.default_path = None;
        assert_eq!(format!("{shipped:#?}"), format!("{:#?}", Config::default()));
    }
}
