//! Hands `format`, and schemas that use identifiers or `unevaluated…`, to the `jsonschema` crate, with our own
//! reading of patterns and decimals.

use jsonschema::error::ValidationErrorKind as ErrorKind;
use jsonschema::{Draft, PatternOptions, PatternSyntax, ValidationError, Validator};
use serde_json::{Number, Value};

use super::error::{SchemaError, Undecided};
use super::number;
use super::pattern::Pattern;
use crate::common::text::suggest;

#[derive(Debug)]
pub struct Delegate {
    pub source: Value,
    validator: Validator,
}

impl Delegate {
    /// `subschemas` has the JSON pointer of every subschema in `source`.
    pub fn new(source: Value, mut subschemas: Vec<String>) -> Result<Self, SchemaError> {
        let mut translated = source.clone();
        // Deepest first, since translating a property pattern changes the pointers below it.
        subschemas.sort_by_key(|pointer| std::cmp::Reverse(pointer.len()));
        for pointer in subschemas {
            let Some(Value::Object(schema)) = translated.pointer_mut(&pointer) else { continue };
            schema.remove("$schema");
            if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
                *pattern = Pattern::new(pattern, false)?.for_backtracking();
            }
            if let Some(Value::Object(patterned)) = schema.get_mut("patternProperties") {
                for (index, (pattern, value)) in std::mem::take(patterned).into_iter().enumerate() {
                    // The comment keeps two spellings of one pattern apart.
                    let pattern = Pattern::new(&pattern, false)?.for_backtracking();
                    patterned.insert(format!("(?#{index}){pattern}"), value);
                }
            }
        }
        let validator = jsonschema::options()
            .offline()
            .with_draft(Draft::Draft202012)
            .should_validate_formats(true)
            .should_ignore_unknown_formats(false)
            .with_pattern_options(PatternOptions::fancy_regex().syntax(PatternSyntax::Engine))
            .with_keyword("multipleOf", |_, step, _| match step.as_number() {
                Some(step) => Ok(Box::new(MultipleOf(step.clone()))),
                None => Err(ValidationError::schema("`multipleOf` must be a number")),
            })
            .build(&translated)
            .map_err(|error| match (error.kind(), source.get("format")) {
                (ErrorKind::Referencing(_), _) => format!("a `$ref` must stay inside its own condition ({error})"),
                (_, Some(format)) => {
                    let options = jsonschema::options();
                    let known = options.known_formats(Draft::Draft202012);
                    format!("unknown format {format}{}", suggest(format.as_str().unwrap_or(""), known))
                }
                _ => error.to_string(),
            })
            .map_err(SchemaError::Invalid)?;
        Ok(Self { source, validator })
    }

    /// The format that it asserts, if that is all it does.
    pub fn format(&self) -> Option<&str> {
        self.source.as_object().filter(|keywords| keywords.len() == 1)?.get("format")?.as_str()
    }

    pub fn holds(&self, value: &Value) -> Result<bool, Undecided> {
        let Err(error) = self.validator.validate(value) else { return Ok(true) };
        match error.kind() {
            ErrorKind::BacktrackLimitExceeded { .. } => Err(Undecided::BACKTRACKING),
            _ => Ok(false),
        }
    }
}

struct MultipleOf(Number);

impl<'i> jsonschema::Keyword<'i> for MultipleOf {
    fn validate(&self, value: &'i Value) -> Result<(), ValidationError<'i>> {
        if self.is_valid(value) { Ok(()) } else { Err(ValidationError::custom("not a multiple")) }
    }

    fn is_valid(&self, value: &'i Value) -> bool {
        value.as_number().is_none_or(|number| number::is_multiple(number, &self.0))
    }
}
