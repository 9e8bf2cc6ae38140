//! Finds arguments that satisfy a formula which says nothing of origins.

use serde_json::Value;

use super::assumption::AssumedOrigin;
use super::formula::Formula;
use super::search::Search;
use super::translate;
use super::unknown::{Answer, Deadline, Unknown};
use crate::common::call::Args;
use crate::policy::origin::Origin;
use crate::policy::schema::Kind;

/// The arguments of a call, and where their values came from. No other origin holds.
#[derive(Debug, Clone, PartialEq)]
pub struct Example {
    pub args: Args,
    pub origins: Vec<AssumedOrigin>,
}

impl Example {
    /// The origins, as the evaluator takes them.
    pub(super) fn seen(&self) -> Vec<Origin> {
        self.origins.iter().map(|assumed| assumed.0.clone()).collect()
    }
}

/// Looks for arguments that make `formula` true, which must not speak of origins.
pub(super) fn find_arguments(formula: &Formula, deadline: Deadline) -> Answer<Args> {
    let (terms, term) = translate::to_term(formula, deadline)?;
    match Search::new(terms).of_kind(term, Kind::Object)? {
        None => Ok(None),
        Some(Value::Object(args)) if formula.holds(&args, &Vec::new())? => Ok(Some(args)),
        Some(_) => Err(Unknown("the evaluator did not confirm the call that the prover found")),
    }
}
