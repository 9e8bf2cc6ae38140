//! Looks for a call that satisfies a formula.
//!
//! The formula is joined with what the tool's definition says of every valid call, translated into a term, and handed
//! to `search`. If the arguments found are not valid after all, a second search uses the whole definition.
//!
//! Invariant: arguments are returned only after the evaluator has confirmed the formula on them. The second search is
//! narrower than the question, so its failure is never taken for a proof.

use serde_json::Value;

use super::search::Search;
use super::{Answer, AssumedOrigin, Deadline, Formula, Unknown, domain, origins, translate, worker};
use crate::common::call::{Args, ToolDefinition};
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

/// Whether some call makes a formula true.
#[derive(Debug, Clone, PartialEq)]
pub enum Solution {
    /// This one does, as the evaluator has confirmed.
    Found(Example),
    Impossible,
    /// Neither could be shown, for this reason.
    Unknown(String),
}

/// Looks for arguments that make `formula` true, among the valid calls of `tool` if there is one. Blocks for at most
/// two seconds.
pub fn solve(formula: Formula, tool: Option<&ToolDefinition>) -> Solution {
    let (deadline, tool) = (Deadline::default(), tool.cloned());
    match worker::run(deadline, move || find_call(formula, tool.as_ref(), deadline)).flatten() {
        Ok(Some(example)) => Solution::Found(example),
        Ok(None) => Solution::Impossible,
        Err(Unknown(why)) => Solution::Unknown(why.to_owned()),
    }
}

/// [`solve`], for callers that are on a worker already.
pub(super) fn find_call(formula: Formula, tool: Option<&ToolDefinition>, deadline: Deadline) -> Answer<Example> {
    let Some(tool) = tool else { return origins::find(&formula, deadline) };
    let valid = |Example { args, origins }| {
        let completed = tool.complete(args.clone()).ok().map(|done| done.call.args);
        completed.filter(|completed| *completed == args).map(|args| Example { args, origins })
    };
    let possible = Formula::All(vec![domain::possible(tool, &formula), formula]);
    let Some(example) = origins::find(&possible, deadline)? else { return Ok(None) };
    if let Some(example) = valid(example) {
        return Ok(Some(example));
    }
    let example = origins::find(&Formula::All(vec![domain::likely(tool), possible]), deadline)?.and_then(valid);
    example.map(Some).ok_or(Unknown("the only calls that were found do not fit the tool's definition"))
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
