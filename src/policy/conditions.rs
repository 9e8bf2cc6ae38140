//! Compiles the conditions on a call's arguments.

use std::sync::Arc;

use serde_json::Value;

use super::error::{PolicyError, at, invalid};
use super::schema::Schema;

pub(super) fn conditions(written: Option<&Value>) -> Result<Vec<(String, Arc<Schema>)>, PolicyError> {
    match written {
        None => Ok(Vec::new()),
        Some(Value::Object(conditions)) => conditions.iter().map(condition).collect(),
        Some(_) => Err(invalid("`conditions` must be an object from argument name to schema")),
    }
}

fn condition((name, source): (&String, &Value)) -> Result<(String, Arc<Schema>), PolicyError> {
    let schema = Schema::compile(source).map_err(at(format_args!("condition on `{name}`")))?;
    Ok((name.clone(), Arc::new(schema)))
}
