//! Python values as JSON. Nothing is rounded or turned into text, since what is judged must be what runs.

use progent::{Args, ToolDefinition};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde_json::{Number, Value};

/// This also ends a value that contains itself.
const MAX_DEPTH: usize = 100;

pub fn invalid(cause: impl ToString) -> PyErr {
    PyValueError::new_err(cause.to_string())
}

pub fn to_json(value: &Bound<'_, PyAny>) -> PyResult<Value> {
    convert(value, 0)
}

/// Whether the core can be given this value as it is.
#[pyfunction]
pub fn is_json(value: &Bound<'_, PyAny>) -> bool {
    to_json(value).is_ok()
}

pub fn to_args(value: &Bound<'_, PyAny>) -> PyResult<Args> {
    match to_json(value)? {
        Value::Object(args) => Ok(args),
        _ => Err(invalid("the arguments must be a dict")),
    }
}

pub fn to_tools(value: &Bound<'_, PyAny>) -> PyResult<Vec<ToolDefinition>> {
    serde_json::from_value(to_json(value)?).map_err(|error| invalid(format!("not a tool definition: {error}")))
}

fn convert(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    let inner = |item: Bound<'_, PyAny>| convert(&item, depth + 1);
    if depth > MAX_DEPTH {
        Err(invalid(format!("a value is nested more than {MAX_DEPTH} deep")))
    } else if let Ok(text) = value.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if value.is_none() {
        Ok(Value::Null)
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Ok(flag.is_true().into())
    } else if value.is_instance_of::<PyInt>() {
        let whole = value.extract::<i64>().map(Value::from).or_else(|_| value.extract::<u64>().map(Value::from));
        whole.map_err(|_| invalid("an integer has more than 64 bits"))
    } else if let Ok(float) = value.cast::<PyFloat>() {
        Number::from_f64(float.value()).map(Value::from).ok_or_else(|| invalid("a number is NaN or infinite"))
    } else if let Ok(list) = value.cast::<PyList>() {
        list.iter().map(inner).collect()
    } else if let Ok(tuple) = value.cast::<PyTuple>() {
        tuple.iter().map(inner).collect()
    } else if let Ok(dict) = value.cast::<PyDict>() {
        let member = |(key, item): (Bound<'_, PyAny>, _)| {
            let key = key.cast::<PyString>().map_err(|_| invalid("a key is not a string"))?;
            Ok((key.to_str()?.to_owned(), inner(item)?))
        };
        dict.iter().map(member).collect()
    } else {
        Err(invalid(format!("a value of type {} is not JSON", value.get_type().name()?)))
    }
}
