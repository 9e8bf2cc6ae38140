//! JSON numbers as the decimals that they were written as, so that 19.99 is a multiple of 0.01.

use std::cmp::Ordering;

use num_rational::BigRational;
use num_traits::Zero;
use serde_json::{Number, Value};

/// The exact value of the shortest decimal that reads back as `number`.
pub fn exact(number: &Number) -> BigRational {
    let text = match number.as_f64() {
        // A float's `Display` never uses an exponent.
        Some(float) if number.is_f64() => float.to_string(),
        _ => number.to_string(),
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    format!("{whole}{fraction}/1{}", "0".repeat(fraction.len())).parse().unwrap_or_default()
}

pub fn compare(a: &Number, b: &Number) -> Ordering {
    const EXACT_BELOW: f64 = (1u64 << 53) as f64;
    match (a.as_f64(), b.as_f64()) {
        (Some(x), Some(y)) if x != y => x.total_cmp(&y),
        (Some(x), Some(_)) if x.abs() < EXACT_BELOW => Ordering::Equal,
        _ => exact(a).cmp(&exact(b)),
    }
}

pub fn is_integer(number: &Number) -> bool {
    !number.is_f64() || number.as_f64().is_some_and(|float| float.fract() == 0.0)
}

pub fn is_multiple(number: &Number, step: &Number) -> bool {
    let step = exact(step);
    !step.is_zero() && (exact(number) / step).is_integer()
}

/// JSON Schema's equality, under which 1 and 1.0 are the same.
pub fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => compare(a, b).is_eq(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}
