//! Diagnostics, on standard error or in a file.
//!
//! Invariant: no line holds one of the person's keys, so that a log can go into a bug report.

use std::io::{self, Write};
use std::sync::Mutex;

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::settings::Settings;
use crate::common::secret_values::SecretValues;
use crate::common::state::open_private;

pub const VARIABLE: &str = "PROGENT_LOG";

/// Each event comes in one write, so no key is split between two.
struct WithoutKeys {
    output: Box<dyn Write + Send>,
    secrets: SecretValues,
}

impl Write for WithoutKeys {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = self.secrets.without_any(String::from_utf8_lossy(event).into_owned());
        self.output.write_all(text.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl Settings {
    /// Of several agents in one process, the first sets the logging for all.
    pub fn start_logging(&self) -> Result<()> {
        let output: Box<dyn Write + Send> = match self.log_path() {
            Some(path) => Box::new(open_private(&path)?),
            None => Box::new(io::stderr()),
        };
        let writer = Mutex::new(WithoutKeys { output, secrets: self.secrets() });
        let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_filter(self.log_targets()?);
        if tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).is_ok() {
            tracing::debug!(version = env!("CARGO_PKG_VERSION"), config = ?self.config_path, "Progent has started");
        }
        Ok(())
    }

    /// Only our own diagnostics are let through, since a library's might quote a token that we do not know.
    fn log_targets(&self) -> Result<Targets> {
        let logging = &self.config.logging;
        let name = self.variable(VARIABLE).unwrap_or_else(|| logging.level.clone()).to_lowercase();
        let level = match name.as_str() {
            "warning" => LevelFilter::WARN,
            "critical" => LevelFilter::ERROR,
            name => name.parse().with_context(|| format!("unknown log level `{name}`"))?,
        };
        let when = |is_wanted| if is_wanted { level } else { LevelFilter::OFF };
        Ok(Targets::new()
            .with_target("progent", level)
            .with_target("progent::calls", when(logging.log_tool_calls))
            .with_target("progent::replies", when(logging.log_llm_responses)))
    }
}
