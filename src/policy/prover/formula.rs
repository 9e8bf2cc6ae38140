//! Statements about the arguments of a call, and the search for a call of which one is true.

use std::sync::Arc;

use serde_json::Value;

use super::search::Search;
use super::term::Terms;
use super::translate::Translator;
use super::{Answer, Deadline, Stuck, TIME_LIMIT, domain, worker};
use crate::common::call::{Args, ToolDefinition};
use crate::policy::schema::{Kind, Schema, Undecided};
use crate::policy::{Rule, Verdict};

/// A statement about the arguments of a call.
#[derive(Debug, Clone)]
pub enum Formula {
    /// The argument matches the schema, or is absent.
    Holds(String, Arc<Schema>),
    Given(String),
    Not(Box<Formula>),
    All(Vec<Formula>),
    Any(Vec<Formula>),
    /// The outcome beside the first formula that is true; false if none is.
    First(Vec<(Formula, bool)>),
}

/// Whether some call makes a formula true.
#[derive(Debug, Clone, PartialEq)]
pub enum Solution {
    /// These arguments do, as the evaluator has confirmed.
    Found(Args),
    Impossible,
    /// Neither could be shown, for this reason.
    Unknown(String),
}

impl std::ops::Not for Formula {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}

impl Formula {
    /// The rule matches, whatever the rules before it do.
    pub fn matching(rule: &Rule) -> Self {
        let given = rule.required.iter().cloned().map(Self::Given);
        let met = rule.conditions.iter().map(|(name, schema)| Self::Holds(name.clone(), schema.clone()));
        Self::All(given.chain(met).collect())
    }

    /// One of the rules that `picks` chooses is the first of `rules` to match.
    pub fn decided_by(rules: &[Rule], mut picks: impl FnMut(&Rule) -> bool) -> Self {
        Self::First(rules.iter().map(|rule| (Self::matching(rule), picks(rule))).collect())
    }

    /// The rules give `verdict` or a more permissive one. Terminate and deny rank equal.
    pub fn at_least(rules: &[Rule], verdict: Verdict) -> Self {
        match verdict {
            Verdict::Terminate | Verdict::Deny => Self::All(Vec::new()),
            Verdict::Ask | Verdict::Allow => Self::decided_by(rules, |rule| rule.verdict >= verdict),
        }
    }

    /// The evaluator's reading of the formula.
    fn holds(&self, args: &Args) -> Result<bool, Undecided> {
        Ok(match self {
            Self::Holds(name, schema) => args.get(name).map_or(Ok(true), |value| schema.holds(value))?,
            Self::Given(name) => args.contains_key(name),
            Self::Not(inner) => !inner.holds(args)?,
            Self::All(parts) => parts.iter().try_fold(true, |all, part| Ok(all && part.holds(args)?))?,
            Self::Any(parts) => parts.iter().try_fold(false, |any, part| Ok(any || part.holds(args)?))?,
            Self::First(choices) => {
                for (test, outcome) in choices {
                    if test.holds(args)? {
                        return Ok(*outcome);
                    }
                }
                false
            }
        })
    }

    /// Calls `visit` with each argument that the formula mentions.
    pub(super) fn each_argument<'a>(&'a self, visit: &mut impl FnMut(&'a str)) {
        match self {
            Self::Holds(name, _) | Self::Given(name) => visit(name),
            Self::Not(inner) => inner.each_argument(visit),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.each_argument(visit)),
            Self::First(choices) => choices.iter().for_each(|(test, _)| test.each_argument(visit)),
        }
    }
}

/// Looks for arguments that make `formula` true, among the valid calls of `tool` if there is one. Blocks for at most
/// two seconds.
pub fn solve(formula: Formula, tool: Option<&ToolDefinition>) -> Solution {
    let (deadline, tool) = (Deadline::after(TIME_LIMIT), tool.cloned());
    match worker::run(deadline, move || find_call(formula, tool.as_ref(), deadline)).flatten() {
        Ok(Some(args)) => Solution::Found(args),
        Ok(None) => Solution::Impossible,
        Err(Stuck(why)) => Solution::Unknown(why.to_owned()),
    }
}

/// [`solve`], for callers that are on a worker already.
pub(super) fn find_call(formula: Formula, tool: Option<&ToolDefinition>, deadline: Deadline) -> Answer<Args> {
    let Some(tool) = tool else { return find(&formula, deadline) };
    let valid = |args: Args| tool.complete(args.clone()).ok().map(|done| done.call.args).filter(|done| *done == args);
    let possible = Formula::All(vec![domain::possible(tool, &formula), formula]);
    let Some(args) = find(&possible, deadline)? else { return Ok(None) };
    if let Some(args) = valid(args) {
        return Ok(Some(args));
    }
    let args = find(&Formula::All(vec![domain::likely(tool), possible]), deadline)?.and_then(valid);
    args.map(Some).ok_or(Stuck("the only calls that were found do not fit the tool's definition"))
}

fn find(formula: &Formula, deadline: Deadline) -> Answer<Args> {
    let mut terms = Terms::new(deadline);
    let term = Translator::new(&mut terms).formula(formula)?;
    match Search::new(terms).of_kind(term, Kind::Object)? {
        None => Ok(None),
        Some(Value::Object(args)) if formula.holds(&args)? => Ok(Some(args)),
        Some(_) => Err(Stuck("the evaluator did not confirm the call that the prover found")),
    }
}
