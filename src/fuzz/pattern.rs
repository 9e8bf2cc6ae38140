//! A pattern, then texts, one a line. The evaluator, the backtracking engine, the prover and a plain reading of
//! ECMA-262 agree on which texts match.

use serde_json::json;

use super::prover::is_confined;
use super::{CHECKS, COMPARISONS, parts, reference, values};
use crate::policy::Policy;
use crate::policy::prover::sample::Generator;
use crate::policy::schema::pattern::Pattern;

/// Larger patterns only take longer to build.
const MAX_SIZE: u64 = 100;

pub fn check(input: &[u8]) {
    let Ok(input) = str::from_utf8(input) else { return };
    let (source, given) = input.split_once('\n').unwrap_or((input, ""));
    let Some(pattern) = Pattern::new(source, false).ok().filter(|it| it.tree.size() <= MAX_SIZE) else { return };
    let backtracking = fancy_regex::Regex::new(&pattern.for_backtracking()).unwrap();
    let mut short = vec![String::new()];
    for index in 0..1 + 3 + 9 + 27 {
        short.extend(['a', 'b', ' '].map(|letter| format!("{}{letter}", short[index])));
    }
    let texts = [given].into_iter().chain(given.split('\n')).chain(short.iter().map(String::as_str));
    for (index, text) in texts.enumerate() {
        let Ok(matches) = pattern.is_match(text) else { continue };
        assert_eq!(backtracking.is_match(text).unwrap_or(matches), matches, "backtracking: {source} on {text:?}");
        assert_eq!(reference::is_match(&pattern.tree, text).unwrap_or(matches), matches, "{source} on {text:?}");
        if index == 0 {
            assert!(!is_called_impossible(source, text, matches), "prover: {source} on {text:?}");
        }
    }
}

/// Written as a pattern, the text goes through the prover's automaton instead of being evaluated.
fn is_called_impossible(source: &str, text: &str, matches: bool) -> bool {
    let spelt: String = text.chars().map(|c| format!("\\u{{{:x}}}", u32::from(c))).collect();
    let outcome = if matches { json!({"pattern": source}) } else { json!({"not": {"pattern": source}}) };
    let condition = json!({"type": "string", "pattern": format!("^{spelt}$"), "allOf": [outcome]});
    let policy = json!({"t": [{"effect": 0, "required": ["x"], "conditions": {"x": condition}}]});
    is_confined(&Policy::default(), &Policy::from_value(&policy).unwrap())
}

pub fn seeds() -> Vec<String> {
    let mut seeds: Vec<String> = (0..40).map(|seed| Generator(seed << 32).pattern(2) + "\naé\nb").collect();
    seeds.extend((0..40).map(referring).chain([r"(?i)(?<!a|bb)[^\p{Lu}k-s]\x41".to_owned()]));
    for case in values(CHECKS).chain(values(COMPARISONS)) {
        let calls = [&case["args"], &case["witness"]["args"]];
        let text = calls.into_iter().flat_map(parts).find_map(|(_, value)| value.as_str()).unwrap_or_default();
        let patterns = parts(&case).into_iter().filter(|(key, _)| *key == "pattern").take(1);
        seeds.extend(patterns.filter_map(|(_, source)| Some(format!("{}\n{text}", source.as_str()?))));
    }
    seeds
}

/// A pattern with a backreference, which changes of single bytes seldom keep valid.
fn referring(seed: u64) -> String {
    fn piece(random: &mut Generator, depth: usize) -> String {
        let count = random.pick(&["", "", "", "*", "+", "?", "+?", "{2}"]);
        match random.below(if depth == 0 { 1 } else { 6 }) {
            0 => format!("{}{count}", random.pick(&["a", "b", "a", "b", ".", "\\1"])),
            1 => format!("(?{}{})", random.pick(&["=", "=", "!", "<="]), piece(random, depth - 1)),
            _ => {
                let (open, joint) = (random.pick(&["", "", "?:"]), random.pick(&["", "|"]));
                format!("({open}{}{joint}{}){count}", piece(random, depth - 1), piece(random, depth - 1))
            }
        }
    }
    let random = &mut Generator(seed << 32);
    format!("^{}{}$", piece(random, 3), random.pick(&["\\1", "\\2", "\\1.*", "\\2.*"]))
}

#[test]
fn backreferences_that_load_have_their_ecma_meaning() {
    (0..400).for_each(|seed| check(referring(seed).as_bytes()));
}
