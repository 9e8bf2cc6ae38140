//! Reads a value that a model wrote as JSON text, such as `"20"` for `20`, where the schema refuses the string.
//!
//! The validator's own errors say where that is, so references and nested schemas need no reading of ours, and a
//! string that the schema accepts is never touched.

use std::collections::BTreeMap;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

/// How often text may lie within text.
const MAX_ROUNDS: usize = 8;

/// What to put in the place of each string, by JSON pointer.
type Readings = BTreeMap<String, Value>;

/// `args` with those strings read. The result may still be invalid.
pub(super) fn unquote(validator: &Validator, mut args: Value) -> Value {
    for _ in 0..MAX_ROUNDS {
        let all: Readings = validator.iter_errors(&args).filter_map(|error| readings(&error)).flatten().collect();
        if all.is_empty() {
            break;
        }
        for (pointer, value) in all {
            if let Some(place) = args.pointer_mut(&pointer) {
                *place = value;
            }
        }
    }
    args
}

/// The one way in which reading strings might mend `error`, if there is just one.
fn readings(error: &ValidationError<'_>) -> Option<Readings> {
    match error.kind() {
        Kind::Type { .. } | Kind::Enum { .. } | Kind::Constant { .. } => {
            let value =
                crate::common::json::parse(error.instance().as_str()?).ok().filter(|value| !value.is_string())?;
            Some(Readings::from([(error.instance_path().as_str().to_owned(), value)]))
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            let mend_branch = |errors: &Vec<ValidationError<'_>>| {
                let each: Option<Vec<Readings>> = errors.iter().map(readings).collect();
                Some(each?.into_iter().flatten().collect::<Readings>())
            };
            let mut ways = context.iter().filter_map(mend_branch);
            let first = ways.next()?;
            // Branches that want different strings read leave the meaning open, and we do not guess.
            ways.all(|way| way == first).then_some(first)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::common::call::{Call, ToolDefinition};

    #[test]
    fn text_is_read_only_where_the_schema_leaves_one_reading() {
        let [int, text] = ["integer", "string"].map(|name| json!({"type": name}));
        let ints = json!({"type": "array", "items": int});
        let pair = |a, b| json!({"type": "object", "properties": {"a": a, "b": b}});
        let tagged = |tag, a, b| json!({"properties": {"tag": {"const": tag}, "a": a, "b": b}});
        // A schema, a value, and what is made of it; `null` stands for a refusal.
        let table = json!([
            [int, "20", 20],
            [{"type": "number"}, " -2.5 ", -2.5],
            [{"type": "boolean"}, "false", false],
            [{"enum": [1, 2]}, "2", 2],
            [ints, "[1, \"2\"]", [1, 2]],
            [{"$ref": "#/$defs/ints"}, ["1"], [1]],
            [{"anyOf": [ints, {"type": "null"}]}, "[\"1\"]", [1]],
            [pair(&ints, &text), "{\"a\": \"[3]\", \"b\": \"4\"}", {"a": [3], "b": "4"}],
            [{"additionalProperties": int}, {"a/~b": "1"}, {"a/~b": 1}],
            [
                {"oneOf": [tagged("x", &int, &text), tagged("y", &text, &int)]},
                {"tag": "y", "a": "1", "b": "2"},
                {"tag": "y", "a": "1", "b": 2}
            ],
            [text, "20", "20"],
            [{}, "[1]", "[1]"],
            [{"type": ["integer", "string"]}, "20", "20"],
            [{"anyOf": [ints, text]}, "[1]", "[1]"],
            [{"anyOf": [pair(&int, &text), pair(&int, &int)]}, {"a": "1", "b": "2"}, null],
            [{"maxLength": 1}, "20", null],
            [{"type": "integer", "minimum": 1}, "0", null],
            [int, "2.5", null],
            [int, "020", null],
            [int, "", null],
            [{"type": "boolean"}, "1", null],
            [{"type": "boolean"}, "yes", null],
            [ints, "1", null],
            [text, 20, null],
            [{"type": "object"}, "{\"a\": 1, \"a\": 2}", null],
        ]);
        for row in table.as_array().unwrap() {
            let tool = ToolDefinition::new("t", "", json!({"properties": {"v": row[0]}, "$defs": {"ints": ints}}));
            let given = Call::with("t", "v", row[1].clone()).args;
            let read = tool.complete_leniently(given.clone()).map(|done| done.call.args["v"].clone());
            assert_eq!(read.unwrap_or_default(), row[2], "{row}");
            assert_eq!(tool.complete(given).is_ok(), row[1] == row[2], "{row}");
        }
    }
}
