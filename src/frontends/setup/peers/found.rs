//! What one agent's settings of one reach come to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::common::state::{hex_digest, read_text};
use crate::common::text::{clip, one_line};
use crate::frontends::setup::added::{Addition, Limit, Origin, Reach, Subject};

const MAX_BYTES: usize = 1 << 20;
const MAX_LIMITS: usize = 1000;

pub struct Found {
    pub addition: Addition,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// Each thing that is not imported, with why.
    pub left_out: Vec<(String, &'static str)>,
    /// One of those is a hook that may have refused calls.
    pub has_guarding_hook: bool,
    /// Why a file could not be read. Nothing of this is then imported, since its denials would seem to be dropped.
    pub fault: Option<String>,
    pub workspace: PathBuf,
}

impl Found {
    pub fn new(origin: Origin, reach: Reach, workspace: &Path) -> Self {
        let addition = Addition { origin, reach, ..Addition::default() };
        Self {
            addition,
            files: Vec::new(),
            left_out: Vec::new(),
            has_guarding_hook: false,
            fault: None,
            workspace: workspace.to_owned(),
        }
    }

    /// The text of a file, if it is there. What is added from now on is said to come from it.
    pub fn read(&mut self, file: &Path) -> Result<Option<String>> {
        if !file.exists() {
            return Ok(None);
        }
        // A repository chooses where its links lead, and the terminal must not be read in a file's place.
        ensure!(file.is_file(), "{} is not a regular file", file.display());
        self.files.push(file.to_owned());
        Ok(Some(read_text(file, MAX_BYTES)?))
    }

    pub fn read_json(&mut self, file: &Path) -> Result<Value> {
        let Some(text) = self.read(file)?.filter(|text| !text.trim().is_empty()) else { return Ok(Value::Null) };
        let value = crate::common::json::parse(&text).with_context(|| file.display().to_string())?;
        ensure!(value.is_object(), "{}: expected a JSON object", file.display());
        Ok(value)
    }

    /// A short name for a file, from the workspace or the home folder.
    pub fn name_of(&self, file: &Path) -> String {
        let from_home = || Some(Path::new("~").join(file.strip_prefix(std::env::home_dir()?).ok()?));
        let short = file.strip_prefix(&self.workspace).ok().map(Path::to_owned).or_else(from_home);
        one_line(&short.as_deref().unwrap_or(file).to_string_lossy())
    }

    /// `written` is how the other agent has it.
    pub fn limit(&mut self, asks: bool, subject: Subject, written: &str) {
        let file = self.files.last().map(|file| self.name_of(file)).unwrap_or_default();
        let reason = format!("{} in {file}", one_line(&clip(written, 200)));
        if !self.addition.limits.iter().any(|known| known.subject == subject && known.asks == asks) {
            self.addition.limits.push(Limit { asks, subject, reason });
        }
    }

    pub fn leave_out(&mut self, what: impl AsRef<str>, why: &'static str) {
        self.left_out.push((one_line(&clip(what.as_ref(), 200)), why));
    }

    /// Names each setting of the object `value` that is not among the `known`.
    pub fn leave_out_others(&mut self, value: &Value, prefix: &str, known: &[&str]) {
        for name in members(value).map(|(name, _)| name).filter(|name| !known.contains(name)) {
            self.leave_out(format!("{prefix}{name}"), "Progent has no setting that means the same");
        }
    }

    /// The strings of a list. Anything else in its place is named as left out.
    pub fn texts(&mut self, value: &Value) -> Vec<String> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for odd in items.iter().filter(|item| !item.is_string() && !item.is_null()) {
            self.leave_out(odd.to_string(), "a string was expected");
        }
        items.iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    /// Keeps a failure to itself, so that a project's broken file holds back none of the person's settings.
    pub fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(cause) = work(self) {
            self.fault.get_or_insert(format!("{cause:#}"));
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        ensure!(self.addition.limits.len() <= MAX_LIMITS, "more than {MAX_LIMITS} denials and questions are too many");
        self.addition.digest = hex_digest(&serde_json::to_vec(&self.addition)?);
        Ok(())
    }
}

/// Nothing if it is no object.
pub fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}
