//! Patterns as one alternating automaton, made deterministic as it is explored.
//!
//! A state is a Boolean function that says what must be true of the rest of the string. Its variables are steps: "the
//! next character is in this class, and that state holds after it". So a lookahead is a conjunction, and negating or
//! intersecting patterns needs no construction of its own.
//!
//! The state after a character is the Brzozowski derivative of the state before it.
//!
//! Invariant: the automaton accepts every string that its pattern matches. It accepts no others if [`is_exact`] holds;
//! backreferences and most lookbehinds are over-approximated.

use std::collections::HashMap;
use std::rc::Rc;

use regex_syntax::hir::ClassUnicode;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bdd::{Bdd, BddStore, Branch};
use crate::policy::prover::unknown::{Deadline, Fallible};
use crate::policy::schema::pattern::{Regex, WORD};

const ANY: &[(char, char)] = &[('\0', char::MAX)];
/// Where any of several characters would do, the earliest of these is taken.
const PREFERRED_CHARS: &str =
    "abcdefghijklmnopqrstuvwxyz1234567890ABCDEFGHIJKLMNOPQRSTUVWXYZ_-./ :@,;=+*!?#$%&|~^<>()[]{}'`\"\\é\n\t";

type Ranges = Rc<[(char, char)]>;

pub type Built = Fallible<Bdd>;

/// What a BDD variable stands for. `Again` stands for a loop inside its own body.
#[derive(Clone, Copy)]
enum Variable {
    AtStart,
    AfterWord,
    Step { class: usize, next: Bdd },
    Again(Bdd),
}

/// What comes before a position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Before {
    Nothing,
    Word,
    Other,
}

#[derive(Default)]
pub struct Automaton {
    pub bdds: BddStore,
    variables: Vec<Variable>,
    classes: Vec<Ranges>,
    class_numbers: HashMap<Ranges, usize>,
    steps: FxHashMap<(usize, Bdd), Bdd>,
    entered: FxHashMap<(Bdd, Before), Bdd>,
    derivatives: FxHashMap<(Bdd, char), Bdd>,
    alphabets: FxHashMap<Vec<usize>, Rc<[char]>>,
    edges: FxHashMap<Bdd, Rc<[(char, Bdd)]>>,
}

/// Whether the automaton for `regex` accepts just what it matches. Otherwise it accepts more.
pub fn is_exact(regex: &Regex) -> bool {
    let (body, endings) = split_endings(regex);
    body.iter().chain(endings.iter().flat_map(Regex::children)).all(looks_only_ahead)
}

fn looks_only_ahead(regex: &Regex) -> bool {
    !matches!(regex, Regex::Backreference(_) | Regex::Look { behind: true, .. })
        && regex.children().iter().all(looks_only_ahead)
}

/// The items before the lookbehinds that stand at a final `$`, as in `(?<!\.env)$`, and those lookbehinds. They say
/// only how the string ends, so each is a pattern of its own.
fn split_endings(regex: &Regex) -> (&[Regex], &[Regex]) {
    match regex {
        Regex::Sequence(items) if let [before @ .., Regex::End] = &items[..] => {
            let is_ending = |item: &&Regex| {
                matches!(item, Regex::Look { behind: true, .. }) && item.children().iter().all(looks_only_ahead)
            };
            before.split_at(before.len() - before.iter().rev().take_while(is_ending).count())
        }
        _ => (std::slice::from_ref(regex), &[]),
    }
}

fn contains(ranges: &[(char, char)], c: char) -> bool {
    ranges.get(ranges.partition_point(|(_, last)| *last < c)).is_some_and(|(first, _)| *first <= c)
}

fn ranges(class: &ClassUnicode) -> Vec<(char, char)> {
    class.iter().map(|range| (range.start(), range.end())).collect()
}

impl Automaton {
    pub fn new(deadline: Deadline) -> Self {
        let variables = vec![Variable::AtStart, Variable::AfterWord];
        Self { bdds: BddStore::new(deadline), variables, ..Self::default() }
    }

    /// The strings in which `regex` matches somewhere.
    pub fn pattern(&mut self, regex: &Regex) -> Built {
        // Compiling reads every lookbehind as true, which leaves the endings to be added.
        let mut state = self.search(regex)?;
        for ending in split_endings(regex).1 {
            let Regex::Look { inner, negated, .. } = ending else { continue };
            let ends_so = self.search(&Regex::Sequence(vec![(**inner).clone(), Regex::End]))?;
            let wanted = if *negated { self.bdds.not(ends_so)? } else { ends_so };
            state = self.bdds.and(state, wanted)?;
        }
        Ok(state)
    }

    fn search(&mut self, regex: &Regex) -> Built {
        let here = self.compile(regex, Bdd::TRUE)?;
        let anywhere = match regex.children().first() {
            Some(Regex::Start) if matches!(regex, Regex::Sequence(_)) => here,
            _ => self.repeat(here, |this, again| this.step(ANY, again))?,
        };
        self.enter(anywhere, Before::Nothing)
    }

    /// Just these strings.
    pub fn strings<'s>(&mut self, mut strings: impl Iterator<Item = &'s String>) -> Built {
        let end = self.compile(&Regex::End, Bdd::TRUE)?;
        strings.try_fold(Bdd::FALSE, |others, text| {
            let this = text.chars().rev().try_fold(end, |next, c| self.step(&[(c, c)], next))?;
            self.bdds.or(this, others)
        })
    }

    /// `regex` matches here, and `next` holds where that match ends.
    fn compile(&mut self, regex: &Regex, next: Bdd) -> Built {
        self.bdds.step()?;
        let assertion = match regex {
            Regex::Char(c) => return self.step(&[(*c, *c)], next),
            Regex::Class(class) => return self.step(&ranges(class), next),
            Regex::Sequence(items) => return items.iter().rev().try_fold(next, |next, item| self.compile(item, next)),
            Regex::Alternation(choices) => {
                return choices.iter().try_fold(Bdd::FALSE, |others, choice| {
                    let this = self.compile(choice, next)?;
                    self.bdds.or(this, others)
                });
            }
            Regex::Capture(inner) => return self.compile(inner, next),
            Regex::Repeat { inner, min, max, .. } => {
                let optional = match max {
                    None => self.repeat(next, |this, again| this.compile(inner, again))?,
                    Some(max) => (*min..*max).try_fold(next, |later, _| {
                        let once = self.compile(inner, later)?;
                        self.bdds.or(once, next)
                    })?,
                };
                return (0..*min).try_fold(optional, |later, _| self.compile(inner, later));
            }
            // What is out of reach is read generously: as any text, or as an assertion that holds.
            Regex::Backreference(_) => return self.repeat(next, |this, again| this.step(ANY, again)),
            Regex::Look { .. } if !looks_only_ahead(regex) => Bdd::TRUE,
            Regex::Look { inner, negated, .. } => {
                let ahead = self.compile(inner, Bdd::TRUE)?;
                if *negated { self.bdds.not(ahead)? } else { ahead }
            }
            Regex::Start => self.bdds.variable(0)?,
            Regex::End => self.step(ANY, Bdd::TRUE).and_then(|more| self.bdds.not(more))?,
            Regex::WordBoundary { negated } => {
                let after_word = self.bdds.variable(1)?;
                let word = self.step(WORD, Bdd::TRUE)?;
                let other = self.bdds.not(word)?;
                let (if_after_word, if_not) = if *negated { (word, other) } else { (other, word) };
                self.bdds.ite(after_word, if_after_word, if_not)?
            }
        };
        self.bdds.and(assertion, next)
    }

    /// `body` any number of times, then `next`.
    fn repeat(&mut self, next: Bdd, body: impl FnOnce(&mut Self, Bdd) -> Built) -> Built {
        let index = self.variables.len();
        let again = self.variable(Variable::Again(Bdd::FALSE))?;
        let body = body(self, again)?;
        // A round that reads nothing gains nothing. Leaving it out means that a loop recurs only behind a step.
        let reading = self.bdds.without(body, index as u32, &mut FxHashMap::default())?;
        let whole = self.bdds.or(reading, next)?;
        self.variables[index] = Variable::Again(whole);
        Ok(whole)
    }

    fn variable(&mut self, variable: Variable) -> Built {
        self.variables.push(variable);
        self.bdds.variable(self.variables.len() as u32 - 1)
    }

    fn step(&mut self, ranges: &[(char, char)], next: Bdd) -> Built {
        if next == Bdd::FALSE {
            return Ok(next);
        }
        let class = self.class_numbers.get(ranges).copied().unwrap_or_else(|| {
            self.classes.push(ranges.into());
            *self.class_numbers.entry(ranges.into()).or_insert(self.classes.len() - 1)
        });
        if let Some(step) = self.steps.get(&(class, next)) {
            return Ok(*step);
        }
        let step = self.variable(Variable::Step { class, next })?;
        self.steps.insert((class, next), step);
        Ok(step)
    }

    /// `function` at a position where what comes before is known: a state, with only steps for variables.
    fn enter(&mut self, function: Bdd, before: Before) -> Built {
        let Some(Branch { variable, yes, no }) = self.bdds.branch(function) else { return Ok(function) };
        if let Some(state) = self.entered.get(&(function, before)) {
            return Ok(*state);
        }
        self.bdds.step()?;
        let test = match self.variables[variable as usize] {
            Variable::AtStart => Bdd::constant(before == Before::Nothing),
            Variable::AfterWord => Bdd::constant(before == Before::Word),
            Variable::Step { .. } => self.bdds.variable(variable)?,
            Variable::Again(whole) => self.enter(whole, before)?,
        };
        let yes = self.enter(yes, before)?;
        let no = self.enter(no, before)?;
        let state = self.bdds.ite(test, yes, no)?;
        self.entered.insert((function, before), state);
        Ok(state)
    }

    /// The state after reading `c`.
    pub fn derivative(&mut self, state: Bdd, c: char) -> Built {
        let Some(Branch { variable, yes, no }) = self.bdds.branch(state) else { return Ok(state) };
        if let Some(derivative) = self.derivatives.get(&(state, c)) {
            return Ok(*derivative);
        }
        self.bdds.step()?;
        let test = match self.variables[variable as usize] {
            Variable::Step { class, next } if contains(&self.classes[class], c) => {
                self.enter(next, if contains(WORD, c) { Before::Word } else { Before::Other })?
            }
            _ => Bdd::FALSE,
        };
        let yes = if test == Bdd::FALSE { test } else { self.derivative(yes, c)? };
        let no = if test == Bdd::TRUE { test } else { self.derivative(no, c)? };
        let derivative = self.bdds.ite(test, yes, no)?;
        self.derivatives.insert((state, c), derivative);
        Ok(derivative)
    }

    /// Whether the string may end in this state, where no step can be taken.
    pub fn accepts(&self, mut state: Bdd) -> bool {
        while let Some(branch) = self.bdds.branch(state) {
            state = branch.no;
        }
        state == Bdd::TRUE
    }

    /// The live states that follow `state`, each with the plainest character that leads there, the plainest first.
    pub fn edges(&mut self, state: Bdd) -> Fallible<Rc<[(char, Bdd)]>> {
        self.bdds.step()?;
        if let Some(edges) = self.edges.get(&state) {
            return Ok(edges.clone());
        }
        let mut edges = Vec::new();
        for c in self.alphabet(state)?.iter() {
            let next = self.derivative(state, *c)?;
            if next != Bdd::FALSE && edges.iter().all(|(_, known)| *known != next) {
                edges.push((*c, next));
            }
        }
        Ok(self.edges.entry(state).or_insert(edges.into()).clone())
    }

    /// One character for each set of characters that `state` cannot tell apart.
    fn alphabet(&mut self, state: Bdd) -> Fallible<Rc<[char]>> {
        let mut pending = vec![state];
        let mut seen = FxHashSet::default();
        let mut classes = Vec::new();
        while let Some(function) = pending.pop() {
            let Some(branch) = self.bdds.branch(function).filter(|_| seen.insert(function)) else { continue };
            self.bdds.step()?;
            pending.extend([branch.yes, branch.no]);
            if let Variable::Step { class, .. } = self.variables[branch.variable as usize] {
                classes.push(class);
            }
        }
        classes.sort_unstable();
        classes.dedup();
        let alphabet = self.alphabets.entry(classes).or_insert_with_key(|classes| {
            let classes: Vec<&[(char, char)]> =
                classes.iter().map(|class| &*self.classes[*class]).chain([WORD]).collect();
            // Membership changes only where a range starts or has just ended, so these stand for all characters.
            let borders = classes.iter().copied().flatten();
            let borders = borders.flat_map(|&(first, last)| [Some(first), (last..=char::MAX).nth(1)]).flatten();
            let mut seen = FxHashSet::default();
            let novel = |c: &char| seen.insert(classes.iter().map(|class| contains(class, *c)).collect::<Vec<_>>());
            PREFERRED_CHARS.chars().chain(borders).chain(['\0']).filter(novel).collect()
        });
        Ok(alphabet.clone())
    }
}
