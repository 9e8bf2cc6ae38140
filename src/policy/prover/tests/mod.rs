//! Tests of the prover: worked pairs, random pairs checked against the evaluator, and its limits.

mod exit;
mod limits;
mod origins;
mod pairs;
mod random;
mod salvage;

use std::time::Duration;

use serde_json::{Value, json};

use super::compare::{Comparison, compare_within};
use crate::common::call::ToolDefinition;
use crate::policy::rule::Policy;

fn policy(value: &Value) -> Policy {
    Policy::from_value(value).unwrap_or_else(|error| panic!("{error} in {value}"))
}

/// A policy that allows the tool `t` when its argument `x` meets `condition`.
fn allowing(condition: &Value) -> Value {
    json!({"t": [{"effect": 0, "conditions": {"x": condition}}]})
}

/// Compares with time to spare, so that a debug build on a busy machine gets the same answers.
fn compared(old: &Value, new: &Value, tools: &[ToolDefinition]) -> Comparison {
    compare_within(&policy(old), &policy(new), tools, Duration::from_secs(20)).comparison
}

fn word(comparison: &Comparison) -> &'static str {
    match comparison {
        Comparison::Confined => "confined",
        Comparison::Expansion(_) => "expansion",
        Comparison::Unknown(_) => "unknown",
    }
}
