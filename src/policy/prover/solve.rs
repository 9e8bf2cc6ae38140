//! Looks for a call that satisfies a formula.
//!
//! The formula is joined with what the tool's definition says of every valid call, translated into a term, and handed
//! to `search`. If the arguments found are not valid after all, a second search uses the whole definition.
//!
//! Invariant: arguments are returned only after the evaluator has confirmed the formula on them. The second search is
//! narrower than the question, so its failure is never taken for a proof.

use super::formula::Formula;
use super::unknown::{Answer, Deadline, Unknown};
use super::witness::Example;
use super::{domain, origins, worker};
use crate::common::call::ToolDefinition;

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
    let deadline = Deadline::default();
    let tool = tool.cloned();
    match worker::run(deadline, move || find_call(formula, tool.as_ref(), deadline)).flatten() {
        Ok(Some(example)) => Solution::Found(example),
        Ok(None) => Solution::Impossible,
        Err(Unknown(why)) => Solution::Unknown(why.to_owned()),
    }
}

/// [`solve`], for callers that are on a worker already.
pub(super) fn find_call(formula: Formula, tool: Option<&ToolDefinition>, deadline: Deadline) -> Answer<Example> {
    let Some(tool) = tool else { return origins::find(&formula, deadline) };
    let possible = Formula::All(vec![domain::possible(tool, &formula), formula]);
    let Some(example) = origins::find(&possible, deadline)? else { return Ok(None) };
    if let Some(example) = if_valid(example, tool) {
        return Ok(Some(example));
    }
    let likely = Formula::All(vec![domain::likely(tool), possible]);
    let example = origins::find(&likely, deadline)?.and_then(|example| if_valid(example, tool));
    example.map(Some).ok_or(Unknown("the only calls that were found do not fit the tool's definition"))
}

/// The example, if the tool would take its arguments just as they are.
fn if_valid(example: Example, tool: &ToolDefinition) -> Option<Example> {
    let completed = tool.complete(example.args.clone()).ok()?.call.args;
    // Equal maps may differ in order, and the completed one has the order of the definition.
    (completed == example.args).then_some(Example { args: completed, origins: example.origins })
}
