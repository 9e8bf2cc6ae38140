//! Decides confinement: whether a new policy gives any call a more permissive verdict than an old one.
//!
//! For each tool whose rules differ, it asks the solver for a call that reaches allow, or ask, under the new rules and
//! not under the old. If there is none, it also checks that each `update` of the old policy still fires, because
//! dropping an update widens what later calls may do.
//!
//! Invariant: the answer is `Confined` only if every one of those questions was proved impossible, and a witness has
//! been replayed through the evaluator on both policies, with just the origins that it assumes.

use std::sync::Arc;
use std::time::Duration;

use super::assumption::{AssumedOrigin, assuming};
use super::formula::Formula;
use super::solve::find_call;
use super::unknown::{Answer, Deadline, TIME_LIMIT, Unknown};
use super::witness::Example;
use super::worker;
use crate::common::call::{Call, ToolDefinition};
use crate::common::text::clip;
use crate::policy::rule::{Policy, Rule, Verdict};

/// A call that a new policy treats more permissively than an old one, as the evaluator has confirmed on both.
#[derive(Debug, Clone, PartialEq)]
pub struct Witness {
    /// The call.
    pub call: Call,
    /// Its verdict under the old policy.
    pub old: Verdict,
    /// Its verdict under the new policy.
    pub new: Verdict,
}

/// How a new policy stands to an old one.
#[derive(Debug, Clone, PartialEq)]
pub enum Comparison {
    /// Proved: no call gets a more permissive verdict, and every `update` of the old policy still fires.
    Confined,
    /// This call gets a more permissive verdict.
    Expansion(Witness),
    /// Neither could be shown, for this reason. Treat it as an expansion.
    Unknown(String),
}

/// A [`Comparison`], and what its witness assumes about where its values came from.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ComparisonWithOrigins {
    /// How the new policy stands to the old one.
    pub comparison: Comparison,
    /// The witness gets its two verdicts when these origins hold and no others do. Empty unless there is a witness.
    pub origins: Vec<AssumedOrigin>,
}

impl From<Comparison> for ComparisonWithOrigins {
    fn from(comparison: Comparison) -> Self {
        Self { comparison, origins: Vec::new() }
    }
}

/// Decides whether `new` permits any call that `old` does not. Blocks for at most two seconds.
///
/// Allow ranks above ask, and ask above deny and terminate, which rank equal. A tool that is among `tools` is compared
/// over its valid calls, and any other over all JSON arguments.
///
/// "Confined" holds whatever has been seen. Where rules have `from`, a witness may assume that its values came from
/// certain sources; [`compare_with_origins`] says which.
///
/// ```
/// use progent::{Comparison, Policy, compare};
///
/// let old: Policy = r#"{"pay": {"amount": {"type": "integer", "maximum": 100}}}"#.parse()?;
/// let new: Policy = r#"{"pay": {"amount": {"type": "integer", "maximum": 50}}}"#.parse()?;
/// assert_eq!(compare(&old, &new, &[]), Comparison::Confined);
///
/// let Comparison::Expansion(witness) = compare(&new, &old, &[]) else { unreachable!() };
/// assert_eq!(witness.call.to_string(), r#"pay {"amount":51}"#);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn compare(old: &Policy, new: &Policy, tools: &[ToolDefinition]) -> Comparison {
    compare_with_origins(old, new, tools).comparison
}

/// [`compare`], which also says what a witness assumes about where its values came from.
///
/// ```
/// use progent::{Policy, compare_with_origins};
///
/// let old: Policy = r#"{"mail": {"effect": "allow", "from": {"to": ["user"]}}}"#.parse()?;
/// let new: Policy = r#"{"mail": {"effect": "allow", "from": {"to": ["user", {"tool": "inbox"}]}}}"#.parse()?;
/// let origins = compare_with_origins(&old, &new, &[]).origins;
/// assert_eq!((origins[0].argument(), origins[0].source()), ("to", serde_json::json!({"tool": "inbox"})));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn compare_with_origins(old: &Policy, new: &Policy, tools: &[ToolDefinition]) -> ComparisonWithOrigins {
    compare_within(old, new, tools, TIME_LIMIT)
}

/// [`compare_with_origins`], for the calls of one tool.
pub fn compare_tool(old: &Policy, new: &Policy, name: &str, tools: &[ToolDefinition]) -> ComparisonWithOrigins {
    prove(&share(old, new, tools), [name], TIME_LIMIT)
}

/// [`compare_tool`] for each tool that either policy names, with the policies copied only once.
pub fn compare_each<'a>(
    old: &'a Policy,
    new: &'a Policy,
    tools: &[ToolDefinition],
) -> impl Iterator<Item = (&'a str, ComparisonWithOrigins)> {
    let shared = share(old, new, tools);
    old.tools_with(new).into_iter().map(move |name| (name, prove(&shared, [name], TIME_LIMIT)))
}

pub(super) fn compare_within(
    old: &Policy,
    new: &Policy,
    tools: &[ToolDefinition],
    limit: Duration,
) -> ComparisonWithOrigins {
    prove(&share(old, new, tools), old.tools_with(new), limit)
}

/// A worker may outlive its caller, so it owns what it reads.
struct Inputs {
    old: Policy,
    new: Policy,
    tools: Vec<ToolDefinition>,
}

fn share(old: &Policy, new: &Policy, tools: &[ToolDefinition]) -> Arc<Inputs> {
    let old = old.clone().made_explicit(tools);
    let new = new.clone().made_explicit(tools);
    Arc::new(Inputs { old, new, tools: tools.to_vec() })
}

/// Compares the rules for the tools in `names`, on a worker.
fn prove<'a>(shared: &Arc<Inputs>, names: impl IntoIterator<Item = &'a str>, limit: Duration) -> ComparisonWithOrigins {
    let names = changed(&shared.old, &shared.new, names);
    if names.is_empty() {
        return Comparison::Confined.into();
    }
    let changed_tools = names.len();
    let deadline = Deadline::after(limit);
    let shared = shared.clone();
    let answer = worker::run(deadline, move || {
        let Inputs { old, new, tools } = &*shared;
        PolicyPair { old, new, tools }.compare(&names, deadline)
    });
    let answer = answer.unwrap_or_else(|Unknown(why)| Comparison::Unknown(why.to_owned()).into());
    // A witness or a reason may quote values from the policies, so only the kind of answer is logged.
    let outcome = match answer.comparison {
        Comparison::Confined => "confined",
        Comparison::Expansion(_) => "expansion",
        Comparison::Unknown(_) => "unknown",
    };
    tracing::debug!(changed_tools, outcome, "two policies have been compared");
    answer
}

/// Those of `names` whose rules differ in a way that takes a proof.
fn changed<'a>(old: &Policy, new: &Policy, names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    names.into_iter().filter(|name| !plainly_confined(old.rules(name), new.rules(name))).map(str::to_owned).collect()
}

/// Whether the rules are the same, except that allow rules may have a narrower `from`. Such a rule loses calls to later
/// rules, and none of those can do more than allow them.
fn plainly_confined(old: &[Rule], new: &[Rule]) -> bool {
    old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same_or_narrowed(old, new))
}

fn is_same_or_narrowed(old: &Rule, new: &Rule) -> bool {
    let [before, after] = [old, new].map(|rule| rule.conditions.iter().map(|(name, s)| (name, &s.source)));
    let may_lose_calls = old.verdict == Verdict::Allow && old.update.is_none();
    old.verdict == new.verdict
        && old.required == new.required
        && before.eq(after)
        && old.update.as_deref().map(Policy::to_value) == new.update.as_deref().map(Policy::to_value)
        && (old.from == new.from || (may_lose_calls && has_no_wider_sources(old, new)))
}

/// Whether `new` limits the origin of each argument that `old` does, and to no further source.
fn has_no_wider_sources(old: &Rule, new: &Rule) -> bool {
    old.from
        .iter()
        .all(|(name, wide)| new.sources(name).is_some_and(|narrow| narrow.iter().all(|source| wide.contains(source))))
}

/// Two policies for the same tools, or the `update` of a rule in each.
struct PolicyPair<'a> {
    old: &'a Policy,
    new: &'a Policy,
    tools: &'a [ToolDefinition],
}

impl PolicyPair<'_> {
    fn compare(&self, names: &[String], deadline: Deadline) -> ComparisonWithOrigins {
        let mut unknown = None;
        for (index, name) in names.iter().enumerate() {
            // One hard tool must leave time to find an expansion in the others.
            let share = if index + 1 < names.len() { Deadline::after(deadline.left() * 2 / 3) } else { deadline };
            match self.expansion(name, share) {
                Ok(Some(expansion)) => return expansion,
                Ok(None) => {}
                Err(Unknown(why)) => unknown = unknown.or_else(|| Some(format!("{name}: {why}"))),
            }
        }
        let unknown = unknown.or_else(|| names.iter().find_map(|name| self.lost_update(name, deadline)));
        unknown.map_or(Comparison::Confined, Comparison::Unknown).into()
    }

    fn definition(&self, name: &str) -> Option<&ToolDefinition> {
        self.tools.iter().find(|tool| tool.name() == name)
    }

    /// A call of the tool `name` that the new policy treats better than the old one, if there is any.
    fn expansion(&self, name: &str, deadline: Deadline) -> Answer<ComparisonWithOrigins> {
        let old = self.old.rules(name);
        let new = self.new.rules(name);
        let is_used = |verdict: &Verdict| new.iter().any(|rule| rule.verdict == *verdict);
        let gain = |verdict| Formula::All(vec![Formula::at_least(new, verdict), !Formula::at_least(old, verdict)]);
        let gains = [Verdict::Allow, Verdict::Ask].into_iter().filter(is_used).map(gain);
        let Some(example) = find_call(Formula::Any(gains.collect()), self.definition(name), deadline)? else {
            return Ok(None);
        };
        let seen = example.seen();
        let [old, new] = [self.old, self.new].map(|policy| policy.decide_given(name, &example.args, &seen).verdict());
        // Replaying the witness defends against a translation that differs from the evaluator.
        if new <= old.max(Verdict::Deny) {
            return Err(Unknown("the evaluator did not confirm the expansion that the prover found"));
        }
        let comparison = Comparison::Expansion(Witness { call: Call::new(name, example.args), old, new });
        Ok(Some(ComparisonWithOrigins { comparison, origins: example.origins }))
    }

    /// Describes an `update` of the old policy that some call might no longer fire.
    fn lost_update(&self, name: &str, deadline: Deadline) -> Option<String> {
        let old = self.old.rules(name);
        let new = self.new.rules(name);
        old.iter().find_map(|rule| {
            let update = rule.update.as_deref().filter(|update| update.tools().next().is_some())?;
            let keeps =
                |other: &Rule| other.update.as_deref().is_some_and(|other| self.is_as_strict(update, other, deadline));
            let fired = Formula::decided_by(old, |other| other.number == rule.number);
            let lost = Formula::All(vec![fired, !Formula::decided_by(new, keeps)]);
            let detail = match find_call(lost, self.definition(name), deadline) {
                Ok(None) => return None,
                Ok(Some(Example { args, origins })) => {
                    format!("for {}{}", clip(&Call::new(name, args).to_string(), 200), assuming(&origins))
                }
                Err(Unknown(why)) => format!("({why})"),
            };
            Some(format!("the `update` of {name} rule {} may no longer fire in full {detail}", rule.number))
        })
    }

    /// Whether the update `new` restricts all that `old` does. A tool that an update leaves out is not bound by it.
    fn is_as_strict(&self, old: &Policy, new: &Policy, deadline: Deadline) -> bool {
        let names = || old.tools().map(|(name, _)| name);
        let updates = PolicyPair { old, new, tools: self.tools };
        deadline.check().is_ok()
            && names().all(|name| new.names(name))
            && updates.compare(&changed(old, new, names()), deadline).comparison == Comparison::Confined
    }
}
