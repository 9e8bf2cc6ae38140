//! What lies beyond the prover is unknown, in time, and does no harm to later questions.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{allowing, compared, policy, word};
use crate::policy::prover::compare::compare_within;
use crate::policy::prover::unknown::{Deadline, Unknown};
use crate::policy::prover::worker;

#[test]
fn a_timeout_or_a_panic_gives_unknown() {
    let soon = || Deadline::after(Duration::from_millis(50));
    let (_release, released) = std::sync::mpsc::channel::<()>();
    assert_eq!(worker::run(soon(), move || released.recv()), Err(Unknown::TIMEOUT));
    let later = || Deadline::after(Duration::from_secs(20));
    assert!(worker::run(later(), || panic!("on purpose")).is_err());
    assert_eq!(worker::run(later(), || 1), Ok(1));
}

#[test]
fn an_exploding_automaton_ends_at_the_deadline_and_hides_no_expansion() {
    let (mut old, mut new) = (allowing(&json!("[ab]*a[ab]{40}$")), allowing(&json!("[ab]*a[ab]{39}(a|b)$")));
    let started = Instant::now();
    assert_eq!(
        word(&compare_within(&policy(&old), &policy(&new), &[], Duration::from_millis(100)).comparison),
        "unknown"
    );
    assert!(started.elapsed() < Duration::from_secs(2));
    (old["z"], new["z"]) = (json!([]), json!({}));
    assert_eq!(
        word(&compare_within(&policy(&old), &policy(&new), &[], Duration::from_secs(2)).comparison),
        "expansion"
    );
}

#[test]
fn a_witness_beyond_the_size_budget_is_unknown() {
    for keyword in ["maxLength", "maxItems", "maxProperties"] {
        let (old, new) = (allowing(&json!({keyword: 1_000_000_000})), allowing(&json!({keyword: 2_000_000_000})));
        assert_eq!(
            word(&compare_within(&policy(&old), &policy(&new), &[], Duration::from_millis(500)).comparison),
            "unknown"
        );
        assert_eq!(word(&compared(&new, &old, &[])), "confined");
    }
}

#[test]
fn a_condition_that_the_evaluator_cannot_run_proves_nothing() {
    let mut chain: Value = (0..400).map(|n| (n.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1)}))).collect();
    chain["400"] = json!(true);
    let broken = [
        json!({"anyOf": [{"$ref": "#"}, true]}),
        json!({"$defs": chain, "$ref": "#/$defs/0"}),
        json!("\\p{L}{1,2000}"),
    ];
    for condition in broken {
        assert_ne!(word(&compared(&allowing(&condition), &allowing(&json!({"const": "a"})), &[])), "confined");
    }
}

#[test]
fn hundreds_of_rules_on_two_arguments_are_decided() {
    let rules = |pattern: &str, limit: usize| {
        let rule =
            |n: usize| json!([n, 0, {"path": pattern.replace('N', &n.to_string()), "size": {"maximum": n + limit}}]);
        json!({"t": (0..200).map(rule).collect::<Value>()})
    };
    let (wide, narrow) = (rules("m/N/.*\\.rs$", 9), rules("m/N/src/\\w+\\.rs$", 5));
    assert_eq!(word(&compared(&wide, &narrow, &[])), "confined");
    assert_eq!(word(&compared(&narrow, &wide, &[])), "expansion");
}
