//! Statements about the arguments of a call, built from a policy's rules. They are the prover's input language.
//!
//! A rule becomes the conjunction of its conditions, and an ordered list of rules becomes [`Formula::First`].
//!
//! Invariant: a formula built from rules is true of just the calls that `Policy::decide` treats in that way. In
//! particular, an absent argument meets its condition in both.

use std::sync::Arc;

use crate::common::call::Args;
use crate::policy::schema::{Schema, Undecided};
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

    /// One of the rules that `selects` chooses is the first of `rules` to match.
    pub fn decided_by(rules: &[Rule], mut selects: impl FnMut(&Rule) -> bool) -> Self {
        Self::First(rules.iter().map(|rule| (Self::matching(rule), selects(rule))).collect())
    }

    /// The rules give `verdict` or a more permissive one. Terminate and deny rank equal.
    pub fn at_least(rules: &[Rule], verdict: Verdict) -> Self {
        match verdict {
            Verdict::Terminate | Verdict::Deny => Self::All(Vec::new()),
            Verdict::Ask | Verdict::Allow => Self::decided_by(rules, |rule| rule.verdict >= verdict),
        }
    }

    /// The evaluator's reading of the formula.
    pub(super) fn holds(&self, args: &Args) -> Result<bool, Undecided> {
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
