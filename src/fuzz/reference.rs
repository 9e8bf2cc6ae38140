//! Matching as ECMA-262 defines it, step by step and with no thought for speed, to hold the real engines against.

use std::cell::{Cell, RefCell};

use crate::policy::schema::pattern::Regex;

/// Each step may take a few frames of the stack.
const MAX_STEPS: usize = 2000;

type Captures = Vec<Option<(usize, usize)>>;
/// What must match next, from a position.
type Continuation<'a> = &'a dyn Fn(usize, &Captures) -> bool;

struct Matcher<'a> {
    text: Vec<char>,
    groups: Vec<&'a Regex>,
    steps: Cell<usize>,
}

/// `None` if it takes too long.
pub fn is_match(tree: &Regex, text: &str) -> Option<bool> {
    let matcher = Matcher { text: text.chars().collect(), groups: groups(tree), steps: Cell::new(0) };
    let none = vec![None; matcher.groups.len()];
    let found = (0..=matcher.text.len()).any(|at| matcher.run(tree, false, at, &none, &|_, _| true));
    (matcher.steps.get() < MAX_STEPS).then_some(found)
}

fn groups(tree: &Regex) -> Vec<&Regex> {
    let own = matches!(tree, Regex::Capture(_)).then_some(tree);
    own.into_iter().chain(tree.children().iter().flat_map(groups)).collect()
}

impl Matcher<'_> {
    /// Inside a lookbehind, matching goes `back` through the text.
    fn run(&self, node: &Regex, back: bool, at: usize, captures: &Captures, then: Continuation) -> bool {
        self.steps.update(|steps| steps + 1);
        let take = |length: usize, fits: &dyn Fn(&[char]) -> bool| {
            let to = if back { at.wrapping_sub(length) } else { at + length };
            self.text.get(at.min(to)..at.max(to)).is_some_and(fits) && then(to, captures)
        };
        let is_word = |at: usize| self.text.get(at).is_some_and(|c| c.is_ascii_alphanumeric() || *c == '_');
        match node {
            _ if self.steps.get() >= MAX_STEPS => false,
            Regex::Char(c) => take(1, &|text| text == [*c]),
            Regex::Class(class) => take(1, &|text| class.iter().any(|it| (it.start()..=it.end()).contains(&text[0]))),
            Regex::Start => at == 0 && then(at, captures),
            Regex::End => at == self.text.len() && then(at, captures),
            Regex::WordBoundary { negated } => {
                is_word(at.wrapping_sub(1)) ^ is_word(at) ^ negated && then(at, captures)
            }
            Regex::Sequence(items) => self.sequence(items, back, at, captures, then),
            Regex::Alternation(choices) => choices.iter().any(|choice| self.run(choice, back, at, captures, then)),
            Regex::Repeat { .. } => self.repeat(node, 0, back, at, captures, then),
            Regex::Capture(inner) => self.run(inner, back, at, captures, &|to, captures| {
                then(to, &self.with(captures, &[node], Some((at.min(to), at.max(to)))))
            }),
            Regex::Look { inner, behind, negated } => {
                let kept = RefCell::new(captures.clone());
                let found =
                    self.run(inner, *behind, at, captures, &|_, captures| (kept.replace(captures.clone()), true).1);
                found != *negated && then(at, &kept.into_inner())
            }
            Regex::Backreference(group) => {
                let (from, to) = captures[group - 1].unwrap_or_default();
                take(to - from, &|text| *text == self.text[from..to])
            }
        }
    }

    fn sequence(&self, items: &[Regex], back: bool, at: usize, captures: &Captures, then: Continuation) -> bool {
        match if back { items.split_last() } else { items.split_first() } {
            Some((item, rest)) => self.run(item, back, at, captures, &|at, it| self.sequence(rest, back, at, it, then)),
            None => then(at, captures),
        }
    }

    /// Each round forgets the groups of the last, and one beyond the minimum may not be empty.
    fn repeat(&self, node: &Regex, done: u32, back: bool, at: usize, captures: &Captures, then: Continuation) -> bool {
        let Regex::Repeat { inner, min, max, lazy } = node else { return false };
        let next = |to, it: &Captures| (done < *min || to != at) && self.repeat(node, done + 1, back, to, it, then);
        let more =
            || Some(done) != *max && self.run(inner, back, at, &self.with(captures, &groups(inner), None), &next);
        let stop = || done >= *min && then(at, captures);
        (*lazy && stop()) || more() || (!*lazy && stop())
    }

    fn with(&self, captures: &Captures, changed: &[&Regex], span: Option<(usize, usize)>) -> Captures {
        let is_changed = |group: &Regex| changed.iter().any(|other| std::ptr::eq(*other, group));
        self.groups.iter().zip(captures).map(|(group, old)| if is_changed(group) { span } else { *old }).collect()
    }
}
