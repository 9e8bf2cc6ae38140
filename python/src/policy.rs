//! A compiled policy, and the prover's questions about it. Proofs release the interpreter's lock.

use std::path::PathBuf;

use progent::{Comparison, compare_with_origins};
use pyo3::prelude::*;
use serde_json::json;

use crate::json::{invalid, to_json, to_tools};

#[pyclass(frozen)]
pub struct Policy(pub progent::Policy);

#[pymethods]
impl Policy {
    #[new]
    fn new(rules: &Bound<'_, PyAny>) -> PyResult<Self> {
        progent::Policy::from_value(&to_json(rules)?).map(Self).map_err(invalid)
    }

    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        progent::Policy::load(path).map(Self).map_err(invalid)
    }

    fn to_json(&self) -> String {
        self.0.to_value().to_string()
    }

    fn compare(&self, new: &Self, tools: &Bound<'_, PyAny>) -> PyResult<String> {
        let definitions = to_tools(tools)?;
        let compared = tools.py().detach(|| compare_with_origins(&self.0, &new.0, &definitions));
        let outcome = match compared.comparison {
            Comparison::Confined => json!({"result": "confined"}),
            Comparison::Unknown(reason) => json!({"result": "unknown", "reason": reason}),
            Comparison::Expansion(witness) => json!({"result": "expansion", "witness": {
                "tool": witness.call.tool, "args": witness.call.args, "old": witness.old, "new": witness.new,
                "origins": compared.origins,
            }}),
        };
        Ok(outcome.to_string())
    }

    fn analyze(&self, tools: &Bound<'_, PyAny>) -> PyResult<String> {
        let definitions = to_tools(tools)?;
        Ok(json!(tools.py().detach(|| progent::analyze(&self.0, &definitions))).to_string())
    }
}
