//! Finds the first of one tool's rules that matches, for the SDK's global policy.
//!
//! The core judges each schema. A condition calls back into Python if it is a function, or if the core might read it
//! otherwise than the SDK does. `progent/_conditions.py` says when that is.
//!
//! Invariant: a condition that cannot be decided holds on a deny rule, and fails on an allow rule.

use progent::{Args, Policy, Verdict};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use serde_json::{Value, json};

use crate::json::{invalid, to_json};

/// The one tool, and its one argument, in the policy that stands for a schema.
const SUBJECT: &str = "value";

/// A JSON Schema, or a bare pattern, that the core has compiled.
#[pyclass(frozen)]
pub struct Schema(Policy);

#[pymethods]
impl Schema {
    #[new]
    fn new(schema: &Bound<'_, PyAny>) -> PyResult<Self> {
        // A value that fails reaches the second rule, so only one that cannot be decided is denied.
        let rules = json!([[1, "allow", {SUBJECT: to_json(schema)?}], [2, "deny", {}, "ask"]]);
        let policy = Policy::from_value(&json!({SUBJECT: rules})).map_err(|error| error.to_string());
        policy.map(Self).map_err(|error| invalid(error.split_once("`: ").map_or(&*error, |(_, cause)| cause)))
    }

    fn holds(&self, value: &Bound<'_, PyAny>) -> Option<bool> {
        self.decide(&as_subject(value)?)
    }
}

impl Schema {
    fn decide(&self, subject: &Args) -> Option<bool> {
        let verdict = self.0.decide(SUBJECT, subject).verdict();
        (verdict >= Verdict::Ask).then_some(verdict == Verdict::Allow)
    }
}

fn as_subject(value: &Bound<'_, PyAny>) -> Option<Args> {
    Some(Args::from_iter([(SUBJECT.to_owned(), to_json(value).ok()?)]))
}

/// The fields of `progent._conditions.Condition`.
#[derive(FromPyObject)]
struct Condition {
    argument: Py<PyString>,
    schemas: Vec<Py<Schema>>,
    has_pattern: bool,
    path_marks: Vec<String>,
    in_python: Option<Py<PyAny>>,
    holds_if_absent: bool,
}

impl Condition {
    fn holds(&self, value: &Bound<'_, PyAny>, subject: Option<&Args>, denies: bool) -> PyResult<bool> {
        let is_for_core = |subject: &&Args| !self.schemas.is_empty() && subject.values().all(|it| self.is_plain(it));
        match (subject.filter(is_for_core), &self.in_python) {
            (Some(subject), _) => {
                let mut outcomes = self.schemas.iter().map(|schema| schema.get().decide(subject).unwrap_or(denies));
                Ok(if denies { outcomes.any(|holds| holds) } else { outcomes.all(|holds| holds) })
            }
            (None, Some(in_python)) => in_python.bind(value.py()).call1((value,))?.is_truthy(),
            (None, None) => Ok(denies),
        }
    }

    /// Whether the core and Python agree on this value. Their patterns differ at line ends and beyond ASCII.
    fn is_plain(&self, value: &Value) -> bool {
        let is_plain_text = |text: &str| {
            (!self.has_pattern || text.bytes().all(|byte| (b' '..=b'~').contains(&byte)))
                && !self.path_marks.iter().any(|mark| text.contains(mark))
        };
        match value {
            Value::String(text) => is_plain_text(text),
            Value::Array(items) => items.iter().all(|item| self.is_plain(item)),
            Value::Object(members) => members.iter().all(|(key, item)| is_plain_text(key) && self.is_plain(item)),
            _ => true,
        }
    }
}

/// For each rule in order, whether it denies, and its conditions.
#[pyclass(frozen)]
pub struct Rules(Vec<(bool, Vec<Condition>)>);

#[derive(IntoPyObject)]
enum Search {
    /// The index of the rule that matches.
    Found(usize),
    /// For each rule that was tried, the index of the condition that failed.
    Missed(Vec<usize>),
}

#[pymethods]
impl Rules {
    #[new]
    fn new(rules: Vec<(bool, Vec<Condition>)>) -> Self {
        Self(rules)
    }

    fn first_match(&self, args: &Bound<'_, PyDict>, start: usize) -> PyResult<Search> {
        let mut misses = Vec::new();
        // Rules mostly test one argument, so the last conversion is kept.
        let mut converted: Option<(Bound<'_, PyAny>, Option<Args>)> = None;
        'rules: for (index, (denies, conditions)) in self.0.iter().enumerate().skip(start) {
            for (place, condition) in conditions.iter().enumerate() {
                let holds = match args.get_item(&condition.argument)? {
                    None => condition.holds_if_absent,
                    Some(value) if condition.schemas.is_empty() => condition.holds(&value, None, *denies)?,
                    Some(value) => {
                        converted.take_if(|(last, _)| !last.is(&value));
                        let (_, subject) = converted.get_or_insert_with(|| (value.clone(), as_subject(&value)));
                        condition.holds(&value, subject.as_ref(), *denies)?
                    }
                };
                if !holds {
                    misses.push(place);
                    continue 'rules;
                }
            }
            return Ok(Search::Found(index));
        }
        Ok(Search::Missed(misses))
    }
}
