//! Statements about the arguments of a call, built from a policy's rules. They are the prover's input language.
//!
//! A rule becomes the conjunction of its conditions, and an ordered list of rules becomes [`Formula::First`].
//!
//! Invariant: a formula built from rules is true of just the calls that `Policy::decide_given` treats in that way.
//! In particular, an absent argument meets its condition in both.

use std::sync::Arc;

use serde_json::Value;

use crate::common::call::Args;
use crate::policy::origin::{Origins, Source, items, source_of};
use crate::policy::rule::{Rule, Verdict};
use crate::policy::schema::{Schema, Undecided};

/// A statement about the arguments of a call.
#[derive(Debug, Clone)]
pub enum Formula {
    /// The argument matches the schema, or is absent.
    Holds(String, Arc<Schema>),
    Given(String),
    /// The argument is given as null.
    Null(String),
    /// Each item of the argument came from one of these sources, or it has no items.
    From(String, Vec<Source>),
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
        let from = rule.from.iter().map(|(name, sources)| Self::From(name.clone(), sources.clone()));
        // Where `from` is concerned, null does not meet `required`.
        let traced = rule.required.iter().filter(|name| rule.sources(name).is_some());
        Self::All(given.chain(met).chain(from).chain(traced.map(|name| !Self::Null(name.clone()))).collect())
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
    pub(super) fn holds(&self, args: &Args, origins: &dyn Origins) -> Result<bool, Undecided> {
        Ok(match self {
            Self::Holds(name, schema) => args.get(name).map_or(Ok(true), |value| schema.holds(value))?,
            Self::Given(name) => args.contains_key(name),
            Self::Null(name) => args.get(name).is_some_and(Value::is_null),
            Self::From(name, sources) => {
                let mut items = args.get(name).into_iter().flat_map(items);
                items.try_fold(true, |all, item| Ok(all && source_of(name, item, sources, origins)?.is_some()))?
            }
            Self::Not(inner) => !inner.holds(args, origins)?,
            Self::All(parts) => parts.iter().try_fold(true, |all, part| Ok(all && part.holds(args, origins)?))?,
            Self::Any(parts) => parts.iter().try_fold(false, |any, part| Ok(any || part.holds(args, origins)?))?,
            Self::First(choices) => {
                for (test, outcome) in choices {
                    if test.holds(args, origins)? {
                        return Ok(*outcome);
                    }
                }
                false
            }
        })
    }

    /// Calls `visit` with each test of one argument in the formula, and that argument's name.
    pub(super) fn each_test<'a>(&'a self, visit: &mut impl FnMut(&'a str, &'a Self)) {
        match self {
            Self::Holds(name, _) | Self::Given(name) | Self::Null(name) | Self::From(name, _) => visit(name, self),
            Self::Not(inner) => inner.each_test(visit),
            Self::All(parts) | Self::Any(parts) => {
                for part in parts {
                    part.each_test(visit);
                }
            }
            Self::First(choices) => {
                for (test, _) in choices {
                    test.each_test(visit);
                }
            }
        }
    }
}
