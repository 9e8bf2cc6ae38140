//! Codex's `.rules` files. They are programs in Starlark, of which only calls of `prefix_rule` with plain values are read.

use std::iter::Peekable;
use std::vec::IntoIter;

use fancy_regex::Regex;
use serde_json::{Map, Value};

use super::found::Found;
use super::permissions::COMMANDS_NEED_NONE;
use crate::frontends::setup::added::{Subject, words_pattern};

/// A comment, a string, a name, a line's end, or any other character but a space.
const TOKEN: &str = r##"#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\w+|\n|\S"##;
/// A pattern is a list of words, or of lists of them.
const MAX_DEPTH: usize = 2;

type Tokens<'a> = Peekable<IntoIter<&'a str>>;

pub fn add(found: &mut Found, text: &str) {
    for statement in statements(text) {
        let Some((words, decision)) = prefix_rule(statement.clone()) else {
            found.leave_out(statement.join(" "), "only a prefix_rule with plain values can be read");
            continue;
        };
        let written = Vec::from_iter(words.iter().map(|choices| choices.join("|"))).join(" ");
        match decision.as_str() {
            "allow" => found.leave_out(format!("allow `{written}`"), COMMANDS_NEED_NONE),
            decision => {
                found.limit(decision == "prompt", Subject::Command(words_pattern(&words)), &format!("`{written}`"))
            }
        }
    }
}

/// The tokens of each. A statement ends with a line on which no bracket is open.
fn statements(text: &str) -> Vec<Vec<&str>> {
    let Ok(token) = Regex::new(TOKEN) else { return vec![vec![text]] };
    let mut all = vec![Vec::new()];
    let mut open = 0_usize;
    for token in token.find_iter(text).flatten().map(|found| found.as_str()).filter(|it| !it.starts_with('#')) {
        match token {
            "(" | "[" | "{" => open += 1,
            ")" | "]" | "}" => open = open.saturating_sub(1),
            "\n" if open == 0 => all.push(Vec::new()),
            _ => {}
        }
        all.last_mut().into_iter().filter(|_| token != "\n").for_each(|statement| statement.push(token));
    }
    all.retain(|statement| !statement.is_empty());
    all
}

/// The alternatives for each word of its pattern, and its decision.
fn prefix_rule(statement: Vec<&str>) -> Option<(Vec<Vec<String>>, String)> {
    let mut tokens = statement.into_iter().peekable();
    tokens.next_if_eq(&"prefix_rule")?;
    tokens.next_if_eq(&"(")?;
    let mut arguments = Map::new();
    let mut by_position = ["pattern", "decision"].into_iter();
    while tokens.next_if_eq(&")").is_none() {
        let name = match tokens.next_if(|token| token.starts_with(char::is_alphabetic)) {
            Some(name) => tokens.next_if_eq(&"=").and(Some(name))?,
            None => by_position.next()?,
        };
        arguments.insert(name.to_owned(), value(&mut tokens, 0)?);
        tokens.next_if_eq(&",");
    }
    let choices = |word: &Value| match word {
        Value::String(word) => Some(vec![word.clone()]),
        list => serde_json::from_value(list.clone()).ok(),
    };
    let words: Vec<_> = arguments.get("pattern")?.as_array()?.iter().map(choices).collect::<Option<_>>()?;
    let decision = arguments.get("decision").map_or(Some("allow"), Value::as_str)?.to_owned();
    (tokens.next().is_none() && !words.is_empty()).then_some((words, decision))
}

fn value(tokens: &mut Tokens<'_>, depth: usize) -> Option<Value> {
    let token = tokens.next()?;
    if token != "[" {
        // Quotes and backslashes mean what they do in a shell.
        return token.starts_with(['"', '\'']).then(|| shlex::split(token)?.pop()).flatten().map(Value::String);
    }
    let mut items = Vec::new();
    while tokens.next_if_eq(&"]").is_none() {
        items.push((depth < MAX_DEPTH).then(|| value(tokens, depth + 1))??);
        tokens.next_if_eq(&",");
    }
    Some(items.into())
}
