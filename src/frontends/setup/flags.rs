//! The flags that several commands share.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::config::Switch;
use crate::command::Mode;
use crate::gate::Approval;
use crate::model::{Effort, Wire};

/// Where the settings and the workspace are.
#[derive(Debug, Clone, Default, Args)]
pub struct Locations {
    /// The project's folder, in which the agent works
    #[arg(short, long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// One more folder to read; may be given several times
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
    /// The policy file
    #[arg(short, long, visible_alias = "policy", value_name = "FILE")]
    pub policies: Option<PathBuf>,
    /// The config file [else PROGENT_CONFIG, else $XDG_CONFIG_HOME/progent/config.yaml]
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The file with keys [else .env beside the config file]
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, Args)]
pub struct Flags {
    #[command(flatten)]
    pub places: Locations,
    /// The model that does the work
    #[arg(short, long)]
    pub model: Option<String>,
    /// The endpoint, in place of the provider's
    #[arg(long, value_name = "URL")]
    pub api_base: Option<String>,
    /// The endpoint's protocol [default: the provider's own; chat with --api-base]
    #[arg(long, value_name = "API")]
    pub api: Option<Wire>,
    /// How hard the acting model thinks [default: the model's own]
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<Effort>,
    /// Accepted for the Python SDK's command line; the only value is raw_sdk
    #[arg(short, long, value_name = "NAME")]
    pub framework: Option<String>,
    /// Whether a second model fits the policy to each request [default: on]
    #[arg(long, value_name = "SWITCH")]
    pub task_policy: Option<Switch>,
    /// The model that writes task policies [else PROGENT_POLICY_MODEL, else the config's, else the provider's small model if no model is named, else the acting model]
    #[arg(long, value_name = "MODEL")]
    pub policy_model: Option<String>,
    /// Who answers when the policy model wants to allow more [default: human]
    #[arg(long, value_name = "WHO")]
    pub approver: Option<Approval>,
    /// Review each request's first task policy too
    #[arg(long)]
    pub review_policy: bool,
    /// Stop once both models together have cost this much
    #[arg(long, value_name = "DOLLARS")]
    pub max_cost: Option<f64>,
    /// Pick up this workspace's latest conversation
    #[arg(long = "continue", conflicts_with = "resume")]
    pub latest: bool,
    /// Pick up a stored conversation; with no ID, choose from a list
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "")]
    pub resume: Option<String>,
    /// How commands are confined
    #[arg(long, value_name = "MODE")]
    pub sandbox: Option<Mode>,
}

impl Locations {
    /// With those of `outer` where these say nothing.
    pub fn or(&self, outer: &Self) -> Self {
        let either = |own: &Option<PathBuf>, outer: &Option<PathBuf>| own.as_ref().or(outer.as_ref()).cloned();
        Self {
            workspace: either(&self.workspace, &outer.workspace),
            add_dir: [&self.add_dir[..], &outer.add_dir].concat(),
            policies: either(&self.policies, &outer.policies),
            config: either(&self.config, &outer.config),
            env_file: either(&self.env_file, &outer.env_file),
        }
    }

    /// Each flag that was given, with its path.
    fn given(&self) -> impl Iterator<Item = (&str, &PathBuf)> {
        let Self { workspace, add_dir, policies, config, env_file } = self;
        let single = [("workspace", workspace), ("policies", policies), ("config", config), ("env-file", env_file)];
        let single = single.into_iter().filter_map(|(name, path)| Some((name, path.as_ref()?)));
        single.chain(add_dir.iter().map(|path| ("add-dir", path)))
    }

    /// For another Progent that starts in the same folder.
    pub fn to_args(&self) -> Vec<OsString> {
        self.given().map(|(name, path)| argument(name, path)).collect()
    }

    /// For a command that the person is advised to run, each after a space. Without them it would look elsewhere.
    pub fn as_typed(&self) -> String {
        let mut typed = String::new();
        for (name, path) in self.given() {
            let path = path.to_string_lossy();
            typed += &format!(" --{name} {}", shlex::try_quote(&path).unwrap_or_default());
        }
        typed
    }
}

impl Flags {
    /// The same, without those that pick a conversation.
    pub fn to_args(&self) -> Vec<OsString> {
        let Self {
            places,
            model,
            api_base,
            api,
            effort,
            framework,
            task_policy,
            policy_model,
            approver,
            review_policy,
            max_cost,
            sandbox,
            latest: _,
            resume: _,
        } = self;
        let values = [
            ("model", model.clone()),
            ("api-base", api_base.clone()),
            ("api", name_of(api)),
            ("effort", name_of(effort)),
            ("framework", framework.clone()),
            ("task-policy", name_of(task_policy)),
            ("policy-model", policy_model.clone()),
            ("approver", name_of(approver)),
            ("max-cost", max_cost.map(|dollars| dollars.to_string())),
            ("sandbox", name_of(sandbox)),
        ];
        let mut args = places.to_args();
        args.extend(values.into_iter().filter_map(|(name, value)| Some(argument(name, value?))));
        args.extend(review_policy.then(|| "--review-policy".into()));
        args
    }
}

/// In one word, so that a value which starts with a dash stays a value.
fn argument(name: &str, value: impl AsRef<OsStr>) -> OsString {
    OsString::from_iter([OsStr::new(&format!("--{name}=")), value.as_ref()])
}

fn name_of(value: &Option<impl ValueEnum>) -> Option<String> {
    Some(value.as_ref()?.to_possible_value()?.get_name().to_owned())
}
