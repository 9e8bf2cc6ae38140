//! The `mcp` section of the config, as it is written.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Launchers such as `npx` need these.
const USUAL_VARIABLES: [&str; 7] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER"];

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

/// Either a `command` to start, with the four fields after it, or a `url`, with the four after that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
    pub headers: BTreeMap<String, String>,
    /// Of an OAuth client that was registered beforehand.
    pub client_id: Option<String>,
    pub callback_port: Option<u16>,
    /// For an editor's server, where rules for its tools go. The person never set it up for Progent, so is told.
    #[serde(skip)]
    pub rules_go: Option<String>,
}

impl ServerSettings {
    /// With this command, and the variables that a program expects.
    pub fn starting(mut self, command: String, args: Vec<String>) -> Self {
        self.pass_env.extend(USUAL_VARIABLES.map(str::to_owned));
        Self { command: Some(command), args, ..self }
    }

    /// All that decides what it runs, or where data goes. A value that may be a token is left out.
    pub fn shown(&self) -> String {
        let quoted =
            |word: &String| if word.contains(char::is_whitespace) { format!("{word:?}") } else { word.clone() };
        let mut words =
            Vec::from_iter(self.env.iter().map(|(name, value)| format!("{name}={}", quoted(&masked(name, value)))));
        let passed =
            self.pass_env.iter().chain(&self.token_env).filter(|name| !USUAL_VARIABLES.contains(&name.as_str()));
        words.extend(passed.map(|name| format!("{name}=${{{name}}}")));
        words.extend(self.command.iter().chain(&self.args).chain(&self.url).map(quoted));
        words.extend(self.headers.iter().map(|(name, value)| format!("[{name}: {}]", masked(name, value))));
        words.extend(self.cwd.iter().map(|folder| format!("(in {})", folder.display())));
        words.join(" ")
    }
}

/// A value that names a variable is shown, since the person must see which of theirs is given away.
fn masked(name: &str, value: &str) -> String {
    let name = name.to_uppercase();
    let is_secret = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "COOKIE"].iter().any(|word| name.contains(word));
    let is_word = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "-_.=+".contains(c));
    if is_secret && is_word(value.trim_start_matches("Bearer ")) { "…".to_owned() } else { value.to_owned() }
}
