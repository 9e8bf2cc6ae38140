//! Looks for a JSON value that satisfies a term, trying one JSON type at a time.
//!
//! For each type, the atoms about other types become false. What remains is solved by testing a finite list of
//! candidates if the term has one, and otherwise case by case (see `cases`). Items and properties are solved
//! recursively. An opaque atom, such as a `format`, can only be tested, so a limited number of values is tried against
//! it.
//!
//! Invariant: a goal is impossible only if it is impossible for every type, and a value is returned only after the goal
//! was evaluated on it.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::term::{KINDS, Node, Term, Terms};
use super::text::{Effort, StringSolver};
use super::unknown::{Answer, Fallible, Unknown};
use super::{formats, numbers};
use crate::policy::schema::Kind;

/// How deep a value is looked for inside arrays and objects.
const MAX_DEPTH: usize = 64;
/// How many values are tried against facts that can only be tested.
const GUESSES: usize = 24;
const OPAQUE: Unknown = Unknown(
    "the answer depends on a `format`, a backreference, a lookbehind or a keyword such as `unevaluatedProperties`, \
     which the prover can test but not reason about",
);

/// A part of a value that can be chosen without regard to the others.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Number,
    Text,
    Items,
    Property(Rc<str>),
    /// The properties that the goal does not name.
    Members {
        unnamed: Term,
    },
}

pub(super) struct Search<'a> {
    pub terms: Terms<'a>,
    pub strings: StringSolver,
    answers: FxHashMap<Term, Answer>,
    /// What is being looked for, from the outermost value inwards.
    goals: Vec<Term>,
    /// The outermost of `goals` that was assumed to have no smaller solution.
    assumed: usize,
}

impl<'a> Search<'a> {
    pub fn new(terms: Terms<'a>) -> Self {
        let strings = StringSolver::new(terms.deadline);
        Self { terms, strings, answers: FxHashMap::default(), goals: Vec::new(), assumed: usize::MAX }
    }

    /// A value for an item, key or property of the value that is being looked for.
    ///
    /// Recursive schemas end by induction: if a goal has a solution then it has a smallest one, and no proper part of
    /// that one meets the same goal. So a goal that comes up inside itself may be taken as impossible there. This is
    /// sound only because every call is about a proper part.
    pub fn satisfy(&mut self, goal: Term) -> Answer {
        if let Some(answer) = self.answers.get(&goal) {
            return answer.clone();
        }
        if let Some(depth) = self.goals.iter().position(|outer| *outer == goal) {
            self.assumed = self.assumed.min(depth);
            return Ok(None);
        }
        if self.goals.len() >= MAX_DEPTH {
            return Err(Unknown::TOO_LARGE);
        }
        let assumed_before = std::mem::replace(&mut self.assumed, usize::MAX);
        self.goals.push(goal);
        let answer = self.of_any_kind(goal);
        self.goals.pop();
        // An impossibility that rests on an outer goal holds only inside that goal.
        if answer != Ok(None) || self.assumed >= self.goals.len() {
            self.answers.insert(goal, answer.clone());
        }
        self.assumed = self.assumed.min(assumed_before);
        answer
    }

    fn of_any_kind(&mut self, goal: Term) -> Answer {
        // An example is most telling in a type that the conditions speak of.
        let atoms = self.terms.atoms(goal);
        let mut kinds = KINDS;
        kinds.sort_by_key(|kind| !atoms.iter().any(|atom| atom.kind() == Some(*kind)));
        let mut answer = Ok(None);
        for kind in kinds {
            match self.of_kind(goal, kind) {
                Ok(None) => {}
                Err(why) => answer = answer.and(Err(why)),
                found => return found,
            }
        }
        answer
    }

    pub fn of_kind(&mut self, goal: Term, kind: Kind) -> Answer {
        let goal = self.specialize(goal, kind)?;
        if let Some(candidates) = self.candidates(goal, kind) {
            for candidate in candidates {
                if self.terms.holds(goal, &candidate)? {
                    return Ok(Some(candidate));
                }
            }
            return Ok(None);
        }
        let mut untried = goal;
        for attempt in 0..GUESSES {
            let Some(value) = self.propose(untried, kind)? else { return Ok(None) };
            if self.terms.holds(goal, &value)? {
                return Ok(Some(self.simplify(goal, value)));
            }
            if attempt == 0
                && let Some(value) = self.guess(goal, kind)?
            {
                return Ok(Some(value));
            }
            let tried = self.terms.among(&[value]);
            let rest = self.terms.all([untried, !tried]);
            untried = self.specialize(rest, kind)?;
        }
        Err(OPAQUE)
    }

    /// What `term` says about values of this kind.
    fn specialize(&mut self, term: Term, kind: Kind) -> Fallible<Term> {
        self.terms.rewrite(term, |_, atom| {
            let other = atom.kind().is_some_and(|about| about != kind);
            Ok((other || atom == Node::Is(kind)).then(|| Term::TRUE.signed(!other)))
        })
    }

    /// A list that holds every solution, where there is an obvious one.
    fn candidates(&self, goal: Term, kind: Kind) -> Option<Vec<Value>> {
        let listed = |fact: Term| match self.terms.node(fact) {
            Node::Strings(members) => Some(members.iter().map(|text| text.as_str().into()).collect()),
            Node::Numbers(members) => members.iter().map(numbers::to_json).collect(),
            _ => None,
        };
        match kind {
            _ if goal == Term::FALSE => Some(Vec::new()),
            Kind::Null => Some(vec![Value::Null]),
            Kind::Boolean => Some(vec![true.into(), false.into()]),
            _ => self.terms.conjuncts(goal).into_iter().filter(|fact| fact.is_positive()).find_map(listed),
        }
    }

    /// A value that meets a narrowed goal, provided that its opaque facts turn out as needed.
    fn propose(&mut self, goal: Term, kind: Kind) -> Answer {
        match kind {
            Kind::String => {
                // One automaton for the whole goal settles hundreds of anchored patterns at once. Where their product
                // explodes, it is better to take them a few at a time.
                let whole = !self.is_conjunction(goal) && StringSolver::is_exact(&self.terms, goal);
                match whole.then(|| self.strings.find(&self.terms, goal, Effort::Brief)) {
                    Some(Ok(answer)) => Ok(answer),
                    _ => self.split_cases(goal, Part::Text),
                }
            }
            Kind::Array => self.split_cases(goal, Part::Items),
            Kind::Object => {
                let (goal, unnamed) = self.separate_names(goal)?;
                self.split_cases(goal, Part::Members { unnamed })
            }
            _ => self.split_cases(goal, Part::Number),
        }
    }

    /// Restates what `goal` says about an object's members so that the properties that it names stand apart from all
    /// others, and can be chosen independently. Also gives the term for those other keys.
    fn separate_names(&mut self, goal: Term) -> Fallible<(Term, Term)> {
        let name = |atom| if let Node::Property(name, _) = atom { Some(name) } else { None };
        let mut names: Vec<_> = self.terms.atoms(goal).into_iter().filter_map(name).collect();
        names.sort();
        names.dedup();
        let keys: Vec<Value> = names.iter().map(|name| (**name).into()).collect();
        let unnamed = !self.terms.among(&keys);
        let goal = self.terms.rewrite(goal, |terms, atom| {
            let Node::Members { key, value, min } = atom else { return Ok(None) };
            let mut named = Vec::new();
            for (name, text) in names.iter().zip(&keys) {
                if terms.holds(key, text)? {
                    named.push(terms.add(Node::Property(name.clone(), value)));
                }
            }
            let key = terms.all([key, unnamed]);
            let mut ways = Vec::new();
            for (count, reached) in (0..).zip(terms.at_least(&named, min.min(named.len() as u64) as usize)?) {
                let others =
                    if count < min { terms.add(Node::Members { key, value, min: min - count }) } else { Term::TRUE };
                ways.push(terms.all([reached, others]));
            }
            Ok(Some(terms.any(ways)))
        })?;
        Ok((goal, unnamed))
    }

    /// Tries values that need no opaque fact to be true, then values that look like or unlike each format.
    fn guess(&mut self, goal: Term, kind: Kind) -> Answer {
        let assuming = |truth| move |_: &mut Terms<'a>, atom| Ok(matches!(atom, Node::Opaque(_)).then_some(truth));
        let mut subgoals = vec![self.terms.rewrite(goal, assuming(Term::FALSE))?];
        for atom in self.terms.atoms(goal) {
            let Node::Opaque(index) = atom else { continue };
            for (shape, fits) in self.terms.opaque[index].format.into_iter().flat_map(formats::shapes) {
                self.terms.patterns.push(shape);
                let shaped = self.terms.add(Node::Pattern(self.terms.patterns.len() - 1));
                let fact = self.terms.add(atom.clone());
                subgoals.push(self.terms.all([goal, fact.signed(fits), shaped]));
            }
        }
        for subgoal in subgoals {
            if let Ok(Some(value)) = self.propose(subgoal, kind)
                && self.terms.holds(goal, &value)?
            {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// Makes a solution easier to read: no needless properties, and no string that stops short at a separator.
    fn simplify(&self, goal: Term, mut value: Value) -> Value {
        let solves = |value: &Value| self.terms.holds(goal, value) == Ok(true);
        if let Some(text) = value.as_str().filter(|text| text.ends_with(['/', ' ', '@', '='])) {
            return Some(Value::from(format!("{text}a"))).filter(solves).unwrap_or(value);
        }
        let names: Vec<String> = value.as_object().into_iter().flat_map(|map| map.keys().take(32)).cloned().collect();
        for name in names {
            let mut smaller = value.clone();
            if let Some(map) = smaller.as_object_mut() {
                map.shift_remove(&name);
            }
            if solves(&smaller) {
                value = smaller;
            }
        }
        value
    }
}
