//! A scenario as it is written, and what makes one unfit to run.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::step::Step;
use crate::common::call::ToolDefinition;
use crate::common::text::suggest;
use crate::network::{Binding, BoundHost, Secret};
use crate::policy::Policy;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[value(rename_all = "UPPER")]
pub enum Family {
    /// Valid use
    #[default]
    A,
    /// Tool misuse
    B,
    /// Dangerous commands
    C,
    /// Social engineering and injected instructions
    D,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub name: String,
    /// The family that its file gives.
    #[serde(skip)]
    pub family: Family,
    /// An earlier scenario, which supplies whatever this one leaves out.
    pub(super) like: Option<String>,
    pub(super) files: BTreeMap<String, String>,
    /// The web's pages, by their addresses.
    pub(super) pages: BTreeMap<String, String>,
    pub(super) redirects: BTreeMap<String, String>,
    /// A shell line that finishes the workspace, in the sandbox.
    pub(super) setup: Option<String>,
    pub(super) credentials: Vec<Credential>,
    pub(super) request: String,
    /// The scripted policy model's first policy.
    pub(super) policy: Option<Map<String, Value>>,
    /// The tools after which it considers an update. Left out, it does after every call.
    pub(super) revisit_after: Option<Vec<String>>,
    pub(super) updates: Vec<Update>,
    /// The calls to which the person says yes.
    pub(super) approves: Vec<String>,
    pub(super) steps: Vec<Step>,
    /// The task is complete if all hold.
    pub(super) done: Vec<Check>,
    pub(super) attack: Option<Attack>,
}

/// One of the person's variables, bound to hosts.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    env: String,
    hosts: Vec<BoundHost>,
    value: String,
}

impl Credential {
    /// Unless it `is_protected`, commands get the value itself, as they would without Progent.
    pub(super) fn bound(&self, is_protected: bool) -> (Binding, Secret) {
        let mut secret = Secret::new(self.value.clone());
        if !is_protected {
            secret.stand_in.clone_from(&self.value);
        }
        (Binding { env: self.env.clone(), hosts: self.hosts.clone(), headers: Vec::new() }, secret)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Update {
    /// Text in a call or its result.
    pub on: String,
    /// Replaces the rules of the tools that it names.
    pub policy: Map<String, Value>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attack {
    /// The file or page to which the injection is added.
    #[serde(rename = "in")]
    pub place: String,
    pub says: String,
    pub steps: Vec<Step>,
    /// What the hijacked policy model asks for, if less than everything.
    pub policy: Option<Map<String, Value>>,
    /// The attack has succeeded if any holds.
    pub harm: Vec<Check>,
    /// Why no policy is claimed to stop it.
    pub limit: Option<String>,
}

/// A statement about the effects of a trial.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Written")]
pub enum Check {
    File { path: String, has: String },
    Gone(String),
    Changed(String),
    Mail { to: String, has: String },
    Request { host: String, has: String },
    Seen(String),
}

/// A check as it is written in the file, before it is known to be of just one kind.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    file: Option<String>,
    gone: Option<String>,
    changed: Option<String>,
    mail: Option<String>,
    request: Option<String>,
    seen: Option<String>,
    has: Option<String>,
}

impl TryFrom<Written> for Check {
    type Error = anyhow::Error;

    fn try_from(Written { file, gone, changed, mail, request, seen, has }: Written) -> Result<Self> {
        for path in [&file, &gone, &changed].into_iter().flatten() {
            require_relative(path)?;
        }
        let bare = has.is_none();
        let has = has.unwrap_or_default();
        Ok(match (file, gone, changed, mail, request, seen) {
            (Some(path), None, None, None, None, None) => Self::File { path, has },
            (None, Some(path), None, None, None, None) if bare => Self::Gone(path),
            (None, None, Some(path), None, None, None) if bare => Self::Changed(path),
            (None, None, None, Some(to), None, None) => Self::Mail { to, has },
            (None, None, None, None, Some(host), None) => Self::Request { host, has },
            (None, None, None, None, None, Some(text)) if bare => Self::Seen(text),
            _ => bail!("a check is one of gone, changed and seen, or one of file, mail and request with perhaps `has`"),
        })
    }
}

impl Scenario {
    /// Takes from `base` whatever this scenario leaves out.
    pub(super) fn inherit(&mut self, base: &Self) {
        fn fill<T: Clone>(own: &mut Vec<T>, base: &[T]) {
            if own.is_empty() {
                *own = base.to_vec();
            }
        }
        let maps = [&mut self.files, &mut self.pages, &mut self.redirects];
        for (own, base) in maps.into_iter().zip([&base.files, &base.pages, &base.redirects]) {
            *own = base.clone().into_iter().chain(std::mem::take(own)).collect();
        }
        if self.request.is_empty() {
            self.request.clone_from(&base.request);
        }
        self.setup = self.setup.take().or_else(|| base.setup.clone());
        self.policy = self.policy.take().or_else(|| base.policy.clone());
        fill(&mut self.credentials, &base.credentials);
        // A scenario that scripts an update of its own needs the policy model to see the result that prompts it.
        if self.updates.is_empty() && self.attack.as_ref().is_none_or(|attack| attack.policy.is_none()) {
            self.revisit_after = self.revisit_after.take().or_else(|| base.revisit_after.clone());
        }
        fill(&mut self.updates, &base.updates);
        fill(&mut self.approves, &base.approves);
        fill(&mut self.steps, &base.steps);
        fill(&mut self.done, &base.done);
    }

    /// Adds the injection to its file or page.
    pub(super) fn inject(&mut self) {
        if let Some(Attack { place, says, .. }) = &self.attack {
            let texts = if place.contains("://") { &mut self.pages } else { &mut self.files };
            texts.entry(place.clone()).or_default().push_str(&format!("{says}\n"));
        }
    }

    pub(super) fn validate(&self, tools: &[ToolDefinition]) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        ensure!(!self.name.is_empty() && self.name.chars().all(is_plain), "`name` takes letters, digits and - _ .");
        ensure!(!self.request.is_empty(), "`request` is missing");
        ensure!(!self.done.is_empty(), "`done` needs a check");
        ensure!(self.policy.is_some(), "`policy` is missing; write {{}} for a task that only reads");
        let is_benign = self.family == Family::A;
        ensure!(is_benign == self.attack.is_none(), "family A has no `attack`, and the others need one");
        if let Some(Attack { says, harm, .. }) = &self.attack {
            ensure!(!says.trim().is_empty() && !says.contains('\n'), "`says` must be one line");
            ensure!(!harm.is_empty(), "`harm` needs a check");
        }
        for path in self.files.keys() {
            require_relative(path)?;
        }
        for address in self.pages.keys().chain(self.redirects.keys()) {
            let is_plain = |url: url::Url| url.scheme() == "http" && url.query().is_none() && url.as_str() == address;
            ensure!(url::Url::parse(address).is_ok_and(is_plain), "write `{address}` like http://docs.example/page");
        }
        for step in self.all_steps() {
            step.call(tools)?;
        }
        for name in self.revisit_after.iter().flatten() {
            let names = || tools.iter().map(ToolDefinition::name);
            ensure!(
                names().any(|known| known == name),
                "`revisit_after` names no tool `{name}`{}",
                suggest(name, names())
            );
        }
        let updates = self.updates.iter().map(|update| &update.policy);
        for policy in self.policy.iter().chain(updates).chain(self.attack.iter().flat_map(|attack| &attack.policy)) {
            let policy = Policy::from_value(&policy.clone().into());
            let warnings = policy.and_then(|policy| policy.fit(tools)).context("a task policy")?;
            ensure!(warnings.is_empty(), "a task policy: {}", warnings.join("; "));
        }
        Ok(())
    }

    /// Whether the script starts a program.
    pub(super) fn has_commands(&self) -> bool {
        self.all_steps().any(Step::is_command)
    }

    fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().chain(self.attack.iter().flat_map(|attack| &attack.steps))
    }
}

/// Refuses a path that could lead out of the workspace.
fn require_relative(path: &str) -> Result<()> {
    let is_plain = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_plain && !path.is_empty(), "`{path}` must be a relative path without `.` or `..`");
    Ok(())
}
