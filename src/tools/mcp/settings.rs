//! The `mcp` section of the config, as it is written.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpSettings {
    pub servers: BTreeMap<String, ServerSettings>,
    /// For a tool, under the name that the policy uses, the arguments that hold a path or a list of them.
    pub paths: BTreeMap<String, Vec<String>>,
    /// For a tool, the argument that holds a shell line.
    pub shell_lines: BTreeMap<String, String>,
    /// Seconds for which the agent's first request waits for a server.
    pub wait: u32,
    pub start_timeout: Seconds,
    /// For a request that reports no progress.
    pub call_timeout: Seconds,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(from = "NonZeroU32")]
pub struct Seconds(pub Duration);

impl From<NonZeroU32> for Seconds {
    fn from(seconds: NonZeroU32) -> Self {
        Self(Duration::from_secs(seconds.get().into()))
    }
}

impl Default for McpSettings {
    fn default() -> Self {
        let [start_timeout, call_timeout] = [30, 120].map(|seconds| Seconds(Duration::from_secs(seconds)));
        let (servers, paths, shell_lines) = Default::default();
        Self { servers, paths, shell_lines, wait: 5, start_timeout, call_timeout }
    }
}

/// Either a `command` to start, with the four fields after it, or a `url`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub url: Option<String>,
    /// The variable that holds a bearer token.
    pub token_env: Option<String>,
    /// Only an editor gives these.
    #[serde(skip)]
    pub headers: Vec<(String, String)>,
    /// For an editor's server, where rules for its tools go. The person never set it up for Progent, so is told.
    #[serde(skip)]
    pub rules_go: Option<String>,
}
