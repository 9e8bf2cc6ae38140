//! Seeded random patterns, schemas, policies and values, from a vocabulary small enough for them to meet.
//!
//! The tests and the fuzzer use them to hold the prover against the evaluator. The same seed always gives the same
//! values.
#![allow(clippy::unwrap_used, reason = "only tests and the fuzzer use it")]

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value, json};

use crate::policy::origin::{Origins, Source};
use crate::policy::schema::Undecided;

pub struct Generator(pub u64);

/// A random history: each seed has its own answer to which values came from which sources.
pub struct History(pub u64);

impl Origins for History {
    fn came_from(&self, argument: &str, value: &Value, source: &Source) -> Result<bool, Undecided> {
        let toss = |place: String| {
            let mut hasher = DefaultHasher::new();
            (self.0, argument, value.to_string(), place).hash(&mut hasher);
            hasher.finish().is_multiple_of(2)
        };
        let Source::Tool { tool, field, conditions } = source else { return Ok(toss(String::new())) };
        // Each tool was called twice, and conditions choose among those calls, so that spelling makes no difference.
        for given in [json!("a"), json!(1)] {
            let is_chosen = conditions.iter().try_fold(true, |all, (_, schema)| Ok(all && schema.holds(&given)?))?;
            if is_chosen && toss(format!("{tool} {field:?} {given}")) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

const NAMES: [&str; 4] = ["a", "b", "ab", ""];
pub const LETTERS: [&str; 5] = ["a", "b", " ", "\n", "é"];

impl Generator {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 33) as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn several<T, C: FromIterator<T>>(&mut self, min: usize, max: usize, mut one: impl FnMut(&mut Self) -> T) -> C {
        (0..min + self.below(max - min + 1)).map(|_| one(self)).collect()
    }

    pub fn pattern(&mut self, depth: usize) -> String {
        self.several(1, 3, |random| match random.below(if depth == 0 { 7 } else { 12 }) {
            0..=4 => {
                let atom = random.pick(&["a", "b", "a", " ", ".", "[ab]", "[^a]", "\\w", "\\W", "\\s", "[^]", "é"]);
                format!("{atom}{}", random.pick(&["", "", "", "*", "+", "?", "{2}", "*?"]))
            }
            5 | 6 => random.pick(&["^", "$", "^", "$", "\\b", "\\B"]).to_owned(),
            7 => format!("({}|{})", random.pattern(depth - 1), random.pattern(depth - 1)),
            8 | 9 => format!("({}){}", random.pattern(depth - 1), random.pick(&["*", "+", "?", "{1,2}", "{2,}"])),
            _ => format!("(?{}{})", random.pick(&["=", "!"]), random.pattern(depth - 1)),
        })
    }

    fn number(&mut self) -> Value {
        serde_json::from_str(self.pick(&["-1", "0", "0.5", "1", "1.0", "1.5", "2", "3", "4", "6", "0.1"])).unwrap()
    }

    pub fn value(&mut self, depth: usize) -> Value {
        match self.below(if depth == 0 { 6 } else { 12 }) {
            0 => self.pick(&[None, Some(true), Some(false)]).into(),
            1 | 2 => self.number(),
            3..=5 => self.several::<_, String>(0, 3, |random| random.pick(&LETTERS)).into(),
            6..=8 => self.several(0, 4, |random| random.value(depth - 1)),
            _ => self.several(0, 3, |random| (random.pick(&["a", "b", "ab", "", "c", " "]), random.value(depth - 1))),
        }
    }

    /// A schema with keywords for any type, or mostly for the one that `theme` picks.
    pub fn schema(&mut self, depth: usize, theme: usize) -> Value {
        match self.below(16) {
            0 => json!(self.below(3) > 0),
            _ => Value::Object(self.several(1, 3, |random| random.keyword(depth, theme))),
        }
    }

    fn inner(&mut self, depth: usize) -> Value {
        let theme = self.below(5);
        if self.below(8) == 0 { json!({"$ref": "#"}) } else { self.schema(depth.saturating_sub(1), theme) }
    }

    fn keyword(&mut self, depth: usize, theme: usize) -> (String, Value) {
        let themes = [
            "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
            "minLength maxLength pattern pattern pattern format",
            "minItems maxItems uniqueItems minContains maxContains items prefixItems contains contains",
            "minProperties maxProperties required dependentRequired properties patternProperties additionalProperties \
             propertyNames dependentSchemas",
        ];
        let keys = match self.below(6) {
            0 => "type type enum const",
            1 if depth > 0 => "allOf anyOf oneOf not not if if then else",
            _ => themes[if theme < 4 { theme } else { self.below(4) }],
        };
        let keys: Vec<&str> = keys.split(' ').collect();
        let key = self.pick(&keys[..if depth == 0 { keys.len().min(4) } else { keys.len() }]);
        let value = match key {
            "type" => {
                self.several(1, 2, |d| d.pick(&["null", "boolean", "integer", "number", "string", "array", "object"]))
            }
            "enum" => self.several(1, 4, |random| random.value(1)),
            "const" => self.value(1),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => self.number(),
            "multipleOf" => json!(self.pick(&[0.5, 1.0, 1.5, 2.0, 3.0])),
            "pattern" if self.below(12) == 0 => json!(self.pick(&["(.)\\1", "(?<!a)b", "^(?!(.)\\1)a", "(?<=a) "])),
            "pattern" => json!(self.pattern(1)),
            "format" => json!(self.pick(&["hostname", "uri-reference"])),
            "uniqueItems" => json!(true),
            "required" => self.several(1, 2, |random| random.pick(&NAMES)),
            "dependentRequired" => json!({self.pick(&NAMES): [self.pick(&NAMES)]}),
            "dependentSchemas" => json!({self.pick(&NAMES): self.schema(depth - 1, theme)}),
            "properties" => self.several(1, 2, |random| (random.pick(&NAMES), random.inner(depth))),
            "patternProperties" => self.several(1, 2, |random| (random.pattern(0), random.inner(depth))),
            "propertyNames" => self.schema(depth - 1, 1),
            "prefixItems" => self.several(1, 2, |random| random.inner(depth)),
            "items" | "contains" | "additionalProperties" => self.inner(depth),
            "allOf" | "anyOf" | "oneOf" => self.several(1, 3, |random| random.schema(depth - 1, theme)),
            "not" | "if" | "then" | "else" => self.schema(depth - 1, theme),
            _ => json!(self.below(4)),
        };
        (key.to_owned(), value)
    }

    pub fn rule(&mut self, theme: usize) -> Value {
        let conditions: Value = self.several(0, 2, |random| (random.pick(&["x", "x", "y"]), random.schema(2, theme)));
        let required: Value = self.several(0, 1, |random| random.pick(&["x", "y"]));
        json!({
            "priority": self.below(3), "effect": self.pick(&[0, 0, 1]), "fallback": self.below(3),
            "conditions": conditions, "required": required,
        })
    }

    /// A rule's `from`.
    pub fn sources(&mut self) -> Value {
        let sources = [
            json!("user"),
            json!({"tool": "s"}),
            json!({"tool": "s", "field": "f"}),
            json!({"tool": "r", "conditions": {"p": {"const": "a"}}}),
            json!({"conditions": {"p": {"enum": ["a"]}}, "tool": "r"}),
        ];
        let list = |random: &mut Self| random.several::<_, Value>(0, 3, |it| sources[it.below(sources.len())].clone());
        self.several(0, 2, |random| (random.pick(&["x", "x", "y"]), list(random)))
    }

    /// Rules with `from`, and with conditions on just what `from` tells apart.
    pub fn rules_with_from(&mut self) -> Vec<Value> {
        let shapes = [
            json!(true),
            json!(true),
            json!({"type": "string"}),
            json!({"type": "array", "maxItems": 2}),
            json!({"items": {"enum": ["a", "b"]}}),
            json!({"enum": ["", "a", null]}),
        ];
        self.several(1, 4, |random| {
            let mut rule = random.rule(1);
            rule["conditions"] = json!({"x": shapes[random.below(shapes.len())]});
            rule["from"] = random.sources();
            rule
        })
    }

    pub fn rules(&mut self, theme: usize) -> Vec<Value> {
        self.several(1, 4, |random| random.rule(theme))
    }

    /// Changes, adds or removes one keyword somewhere in `schema`.
    pub fn mutate(&mut self, schema: &mut Value, theme: usize) {
        let Some(keywords) = schema.as_object_mut().filter(|keywords| !keywords.is_empty()) else {
            return *schema = self.schema(1, theme);
        };
        let key = keywords.keys().nth(self.below(keywords.len())).unwrap().clone();
        match (self.below(4), key.as_str()) {
            (0, _) => {
                keywords.shift_remove(&key);
            }
            (1.., "not" | "if" | "items" | "contains" | "additionalProperties") => {
                self.mutate(&mut keywords[&key], theme)
            }
            (1.., "allOf" | "anyOf" | "oneOf" | "prefixItems") => self.mutate(&mut keywords[&key][0], theme),
            _ => keywords.extend([self.keyword(1, theme)]),
        }
    }

    pub fn args(&mut self) -> Map<String, Value> {
        self.several(0, 3, |random| (random.pick(&["x", "y"]).to_owned(), random.value(2)))
    }
}
