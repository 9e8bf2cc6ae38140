//! Joins flags, environment, config file and defaults. Nothing is picked up from the workspace or the current folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf, absolute};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};

use super::added::{self, Addition, InForce};
use super::config::Config;
use super::env_file;
use super::flags::{Flags, Locations};
use crate::command::{Runner, SandboxSettings};
use crate::common::call::ToolDefinition;
use crate::common::secret_values::SecretValues;
use crate::common::state::{self, List, Owner};
use crate::drafts::{Draft, Drafts};
use crate::network::{Binding, Secret};
use crate::policy::{DEFAULT_POLICY, Policy};
use crate::tools::{Mailer, Toolbox, mcp};
use crate::workspace::Workspace;

pub struct Settings {
    pub config: Config,
    pub config_path: PathBuf,
    pub env_path: PathBuf,
    pub state: PathBuf,
    /// The draft that this program works in.
    pub draft: Option<Draft>,
    places: Locations,
    env_file: HashMap<String, String>,
    pub(super) secret_values: OnceLock<SecretValues>,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Our folder under an XDG base. A relative base would lead into the current folder, so it does not count.
fn xdg(name: &str, under_home: &str) -> Result<PathBuf> {
    let base = [variable(name), std::env::home_dir().map(|home| home.join(under_home))];
    let base = base.into_iter().flatten().find(|base| base.is_absolute());
    Ok(base.with_context(|| format!("set HOME or {name}"))?.join("progent"))
}

pub fn user_config_dir() -> Result<PathBuf> {
    xdg("XDG_CONFIG_HOME", ".config")
}

pub fn state_dir() -> Result<PathBuf> {
    xdg("XDG_STATE_HOME", ".local/state")
}

/// Also true for a broken link, which must fail to load instead of giving way to a default.
fn is_there(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

impl Settings {
    pub fn load(places: &Locations) -> Result<Self> {
        let named = places.config.clone().or_else(|| variable("PROGENT_CONFIG"));
        let config_path = named
            .as_ref()
            .map_or_else(|| Ok(user_config_dir()?.join("config.yaml")), |path| anyhow::Ok(absolute(path)?))?;
        let config =
            if named.is_some() || is_there(&config_path) { Config::read(&config_path)? } else { Config::default() };
        let env_path = absolute(places.env_file.clone().unwrap_or_else(|| config_path.with_file_name(".env")))?;
        let env_file =
            if places.env_file.is_some() || is_there(&env_path) { env_file::read(&env_path)? } else { HashMap::new() };
        Ok(Self {
            config,
            config_path,
            env_path,
            state: state_dir()?,
            draft: None,
            places: places.clone(),
            env_file,
            secret_values: OnceLock::new(),
        })
    }

    /// The settings of a command that runs the agent.
    pub fn with_flags(flags: &Flags) -> Result<Self> {
        let mut settings = Self::load(&flags.places)?;
        let model = flags.model.clone().or_else(|| settings.variable("PROGENT_MODEL"));
        let api_base = flags.api_base.clone().or_else(|| settings.variable("PROGENT_API_BASE"));
        let policy_model = flags.policy_model.clone().or_else(|| settings.variable("PROGENT_POLICY_MODEL"));
        let config = &mut settings.config;
        config.policy.model = policy_model.or(config.policy.model.take());
        config.policy.task_policy = flags.task_policy.unwrap_or(config.policy.task_policy);
        config.policy.approver = flags.approver.unwrap_or(config.policy.approver);
        config.policy.review_first |= flags.review_policy;
        config.llm.model = model.or(config.llm.model.take());
        config.llm.api_base = api_base.or(config.llm.api_base.take());
        config.llm.api = flags.api.or(config.llm.api);
        config.llm.effort = flags.effort.or(config.llm.effort);
        config.sandbox.mode = flags.sandbox.unwrap_or(config.sandbox.mode);
        config.agent.max_cost = flags.max_cost.or(config.agent.max_cost);
        ensure!(config.agent.max_cost.is_none_or(|limit| limit > 0.0), "--max-cost must be more than 0 dollars");
        ensure!(config.llm.context_size != Some(0), "llm.context_size must be more than 0 tokens");
        ensure!(config.llm.max_output_tokens != Some(0), "llm.max_output_tokens must be more than 0");
        match flags.framework.as_deref().unwrap_or(&config.agent.framework) {
            "raw_sdk" => Ok(settings),
            name @ ("langchain" | "adk" | "claude_sdk") => {
                bail!("{name} runs its own loop; examples/frameworks/{name}_agent.py attaches Progent to it")
            }
            other => bail!("unknown framework `{other}`; the built-in loop is raw_sdk"),
        }
    }

    /// A variable of the environment, else of the `.env` file. An empty one is unset.
    pub fn variable(&self, name: &str) -> Option<String> {
        let values = [std::env::var(name).ok(), self.env_file.get(name).cloned()];
        values.into_iter().flatten().map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
    }

    /// Nothing stands for the built-in policy.
    pub fn policy_path(&self) -> Option<PathBuf> {
        self.places
            .policies
            .clone()
            .or_else(|| Some(self.config_path.with_file_name("policies.json")).filter(|p| is_there(p)))
    }

    pub fn policy_name(&self) -> String {
        self.policy_path().map_or("the built-in default".to_owned(), |path| path.display().to_string())
    }

    pub fn added_path(&self) -> PathBuf {
        self.config_path.with_file_name(added::FILE)
    }

    /// Those of every workspace.
    pub fn stored_additions(&self) -> Result<Vec<Addition>> {
        Ok(List::at(self.added_path()).read()?)
    }

    pub fn additions(&self, tools: &Toolbox) -> Result<InForce> {
        Ok(InForce::among(self.stored_additions()?, tools.workspace.root()))
    }

    /// Changes the stored addition that has the origin and the reach of `like`.
    pub fn change_addition(&self, like: &Addition, change: impl FnOnce(&mut Addition)) -> Result<()> {
        Ok(List::at(self.added_path()).update(|all: &mut Vec<Addition>| {
            let stored = all.extract_if(.., |stored| stored.is_in_place_of(like)).next();
            let mut addition =
                stored.unwrap_or(Addition { origin: like.origin, reach: like.reach.clone(), ..Addition::default() });
            change(&mut addition);
            all.push(addition);
        })?)
    }

    /// The policy file with what was added to it. One that is named by a flag gains no power by that.
    pub fn policy_with(&self, additions: &InForce) -> Result<Policy> {
        let own = self.raw_policy()?;
        let permitting = if self.places.policies.is_some() { Ok(own) } else { additions.permitting(own) };
        permitting
            .and_then(|policy| additions.limiting(policy))
            .with_context(|| self.added_path().display().to_string())
    }

    /// The policy file alone, without a look at the tools.
    pub fn raw_policy(&self) -> Result<Policy> {
        Ok(self.policy_path().map_or_else(|| DEFAULT_POLICY.parse(), Policy::load)?)
    }

    /// The policy, checked against the tools' definitions, and warnings about it.
    pub fn policy(&self, tools: &Toolbox) -> Result<(Policy, Vec<String>)> {
        let additions = self.additions(tools)?;
        let policy = self.policy_with(&additions)?;
        let mut known = tools.policy_names();
        known.extend(
            crate::frontends::mcp::resource_privileges().into_iter().filter(|opening| policy.names(opening.name())),
        );
        // These are fitted when their server has connected.
        let is_known =
            |server: &str| self.config.mcp.servers.contains_key(server) || additions.servers().contains_key(server);
        let is_awaited = |name: &&str| mcp::server_of(name).is_some_and(is_known);
        let awaited = policy.all_names().into_iter().filter(is_awaited);
        known.extend(awaited.map(|name| ToolDefinition::new(name, "", serde_json::json!({}))));
        let mut warnings = policy.fit(&known).with_context(|| self.policy_name())?;
        warnings.extend(policy.misspellings(&known, Some(tools.workspace.root())));
        Ok((policy, warnings))
    }

    pub fn workspace(&self) -> Result<Workspace> {
        let root = self.places.workspace.as_ref().or(self.config.workspace.default_path.as_ref());
        let root = root.map_or(Path::new("."), PathBuf::as_path);
        let mut own = vec![self.config_path.clone(), self.env_path.clone(), self.state.clone()];
        own.extend(["policies.json", ".env", added::FILE].map(|name| self.config_path.with_file_name(name)));
        own.extend(self.places.policies.as_ref().map(absolute).transpose()?);
        own.extend(user_config_dir().ok());
        own.extend(self.log_path());
        if let Some(draft) = &self.draft {
            own.extend(draft.guarded_paths()?.iter().map(|path| root.join(path)));
        }
        Workspace::open(root, &own).with_context(|| format!("cannot use {} as the workspace", root.display()))
    }

    pub fn places(&self) -> &Locations {
        &self.places
    }

    pub fn drafts(&self, workspace: &Path) -> Drafts {
        Drafts::in_folder(&state::workspace_dir(&self.state, workspace))
    }

    pub fn log_path(&self) -> Option<PathBuf> {
        self.config.logging.log_dir.as_ref().map(|folder| folder.join("progent.log"))
    }

    /// The variables that are bound to hosts and are set, each with one stand-in however often it is listed.
    fn credentials(&self) -> Result<Vec<(Binding, Secret)>> {
        let mut all: Vec<(Binding, Secret)> = Vec::new();
        for binding @ Binding { env, hosts, .. } in &self.config.network.credentials {
            let is_name = !env.is_empty() && env.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(is_name, "network.credentials: `env` must be the name of a variable, such as GH_TOKEN");
            ensure!(!hosts.is_empty(), "network.credentials: {env} is bound to no host");
            let Some(value) = self.variable(env) else { continue };
            ensure!(
                !value.contains(char::is_control),
                "network.credentials: {env} holds a line break, so it fits no header"
            );
            let known = all.iter().find(|(earlier, _)| earlier.env == *env).map(|(_, secret)| secret.clone());
            all.push((binding.clone(), known.unwrap_or_else(|| Secret::new(value))));
        }
        Ok(all)
    }

    pub fn toolbox(&self) -> Result<Toolbox> {
        let workspace = Arc::new(self.workspace()?);
        let folder = state::workspace_dir(&self.state, workspace.root());
        Owner::follow_rename(&folder, workspace.root());
        let password = self.variable("PROGENT_SMTP_PASSWORD");
        let mail = Mailer::new(self.config.mail.clone(), password, self.state.join("outbox"));
        let settings = SandboxSettings {
            withheld_variables: self.key_variables(),
            secrets: self.secrets(),
            credentials: self.credentials()?,
            draft: self.draft.as_ref().map(Draft::state),
            ..self.config.sandbox.clone()
        };
        let runner = Runner::new(workspace, settings, folder);
        self.places.add_dir.iter().try_for_each(|folder| runner.add_folder(folder).map(drop)).context("--add-dir")?;
        Ok(Toolbox::builtin(runner, mail))
    }
}
