//! The `sandbox` section of the config.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::Deserialize;

use crate::changes::DEFAULT_BUILD_FOLDERS;
use crate::common::secret_values::SecretValues;
use crate::network::{Binding, Secret};
use crate::sandbox::Limits;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// In the sandbox; if it cannot start, each command is asked about
    Auto,
    /// Not at all: you vouch for a container around the whole program
    External,
    /// Calls are only judged, as if the sandbox worked.
    #[value(skip)]
    #[serde(skip)]
    Assumed,
    /// Calls are only judged, and another program runs them on this machine.
    #[value(skip)]
    #[serde(skip)]
    Foreign,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    pub mode: Mode,
    pub build_folders: Vec<String>,
    pub read_only: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub pass_env: Vec<String>,
    /// Hidden files that commands may read. A relative path starts at the workspace.
    pub reveal: Vec<PathBuf>,
    pub limits: Limits,
    /// The variables that hold Progent's own keys.
    #[serde(skip)]
    pub withheld_variables: Vec<OsString>,
    /// The keys themselves.
    #[serde(skip)]
    pub secrets: SecretValues,
    /// Those of the variables in `network.credentials` that are set.
    #[serde(skip)]
    pub credentials: Vec<(Binding, Secret)>,
    /// In a draft, the folder for the state that is its own.
    #[serde(skip)]
    pub draft: Option<PathBuf>,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        let build_folders = DEFAULT_BUILD_FOLDERS.map(Into::into).into();
        Self {
            mode: Mode::Auto,
            build_folders,
            read_only: Vec::new(),
            writable: Vec::new(),
            pass_env: Vec::new(),
            reveal: Vec::new(),
            limits: Limits::default(),
            withheld_variables: Vec::new(),
            secrets: SecretValues::default(),
            credentials: Vec::new(),
            draft: None,
        }
    }
}
