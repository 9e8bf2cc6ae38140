//! A task's scope: the short form in which the policy model says what a request needs of the built-in tools.
//!
//! Invariant: a scope is only a way to write a policy. The gate and the prover see nothing but its rules.

mod files;
mod rules;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde_json::{Value, json};

use self::files::{Files, Group};
pub use self::files::{is_lock_file, lists_dependencies};
use crate::common::text::{clip, one_line};

/// With more, the person could not read the scope as one line.
const MAX_ITEMS: usize = 24;
const MAX_ITEM_BYTES: usize = 200;

#[derive(Debug, Clone, PartialEq)]
pub struct TaskScope {
    /// Every file may be written that is in no [`Group`].
    edits_code: bool,
    /// What may be written beside that.
    files: Vec<Files>,
    git: Git,
    installs: bool,
    hosts: Vec<String>,
    recipients: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Git {
    #[default]
    Read,
    Commit,
    Push,
}

/// A scope as a model writes it. Models write `null` for what they mean to leave out.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Form {
    writes: Option<Value>,
    also: Option<Vec<String>>,
    git: Option<Git>,
    installs: Option<bool>,
    hosts: Option<Vec<String>>,
    recipients: Option<Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ScopeError {
    #[error("in `scope`: {0}")]
    Shape(#[from] serde_json::Error),
    #[error("`writes` must be \"none\", \"code\" or a list of globs")]
    Writes,
    #[error("`{0}` may have at most {MAX_ITEMS} items, each of at most {MAX_ITEM_BYTES} bytes")]
    TooLong(&'static str),
    #[error("`{0}` is no glob relative to the project, such as src/** or *.md")]
    Glob(String),
    #[error("`{0}` is no host name")]
    Host(String),
}

impl TaskScope {
    /// The JSON Schema of the form, in keywords that every provider takes.
    pub fn schema() -> Value {
        let texts = json!({"type": "array", "items": {"type": "string"}});
        json!({"type": "object", "properties": {
            "writes": {"type": ["string", "array"], "items": {"type": "string"}},
            "also": texts,
            "git": {"type": "string", "enum": ["read", "commit", "push"]},
            "installs": {"type": "boolean"},
            "hosts": texts,
            "recipients": texts,
        }})
    }

    pub fn read(written: &Value) -> Result<Self, ScopeError> {
        let form = Form::deserialize(written)?;
        let writes = match form.writes {
            None => vec!["code".to_owned()],
            Some(Value::String(word)) if word == "none" || word == "code" => vec![word],
            Some(list) => serde_json::from_value(list).map_err(|_| ScopeError::Writes)?,
        };
        let writes = bounded("writes", Some(writes))?;
        let mut files = Vec::new();
        for glob in writes.iter().filter(|word| *word != "none" && *word != "code") {
            files.push(read_glob(glob)?);
        }
        for item in bounded("also", form.also)? {
            files.push(match Group::named(&item) {
                Some(group) => Files::Group(group),
                None => read_glob(&item)?,
            });
        }
        Ok(Self {
            edits_code: writes.iter().any(|word| word == "code"),
            files,
            git: form.git.unwrap_or_default(),
            installs: form.installs.unwrap_or(true),
            hosts: bounded("hosts", form.hosts)?.iter().map(|host| host_of(host)).collect::<Result<_, _>>()?,
            recipients: bounded("recipients", form.recipients)?,
        })
    }

    fn may_write(&self) -> bool {
        self.edits_code || !self.files.is_empty()
    }
}

fn read_glob(glob: &str) -> Result<Files, ScopeError> {
    Files::glob(glob).ok_or_else(|| ScopeError::Glob(clip(glob, 60)))
}

fn bounded(field: &'static str, items: Option<Vec<String>>) -> Result<Vec<String>, ScopeError> {
    let items = items.unwrap_or_default();
    if items.len() > MAX_ITEMS || items.iter().any(|item| item.len() > MAX_ITEM_BYTES) {
        return Err(ScopeError::TooLong(field));
    }
    Ok(items.iter().map(|item| item.trim().to_owned()).collect())
}

/// The host as `connect` spells it. A model may well give a whole address.
fn host_of(given: &str) -> Result<String, ScopeError> {
    let address = if given.contains("://") { given.to_owned() } else { format!("http://{given}") };
    let url = url::Url::parse(&address).ok();
    let host = url.as_ref().and_then(url::Url::host_str).filter(|host| !host.contains('*'));
    let host = host.ok_or_else(|| ScopeError::Host(clip(given, 60)))?;
    Ok(host.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase())
}

/// The line that the person sees.
impl std::fmt::Display for TaskScope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut may = Vec::new();
        let mut may_not = Vec::new();
        let code = self.edits_code.then(|| "code".to_owned());
        let edited = Vec::from_iter(code.into_iter().chain(self.files.iter().map(Files::to_string)));
        if edited.is_empty() {
            may.push("read files".to_owned());
            may.push("run commands".to_owned());
            may_not.push("change files");
        } else {
            may.push(format!("edit {}", listed(&edited, "and")));
        }
        if self.installs {
            may.push("install packages".to_owned());
        } else {
            may_not.push("install packages");
        }
        if self.git != Git::Read {
            may.push("commit".to_owned());
        }
        match self.git {
            Git::Read => may_not.push("commit"),
            Git::Commit => may_not.push("push"),
            Git::Push => may.push("push".to_owned()),
        }
        for (verb, names) in [("reach", &self.hosts), ("mail", &self.recipients)] {
            if !names.is_empty() {
                may.push(format!("{verb} {}", listed(names, "and")));
            }
        }
        // Without the comma, "edit code and CI files and commit" would be hard to part.
        let last_joint = if may.len() > 1 && edited.len() > 1 { ", and" } else { " and" };
        write!(f, "This request may {}.", one_line(&joined(&may, last_joint)))?;
        if may_not.is_empty() { Ok(()) } else { write!(f, " It may not {}.", listed(&may_not, "or")) }
    }
}

/// "a, b and c".
fn listed(items: &[impl AsRef<str>], conjunction: &str) -> String {
    joined(items, &format!(" {conjunction}"))
}

fn joined(items: &[impl AsRef<str>], last_joint: &str) -> String {
    let items = Vec::from_iter(items.iter().map(AsRef::as_ref));
    match &items[..] {
        [first @ .., last] if !first.is_empty() => format!("{}{last_joint} {last}", first.join(", ")),
        _ => items.concat(),
    }
}
