//! Terms are Boolean combinations of atoms, which are simple facts about one JSON value.
//!
//! They form an and-inverter graph: the only connective is conjunction, and the lowest bit of a [`Term`] negates it.
//! Nodes are hash-consed, so equal terms are stored once and what two policies have in common cancels out.
//!
//! Invariant: every simplification keeps the meaning of a term, which [`Terms::holds`] defines.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use num_rational::BigRational;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Map, Value};

use super::unknown::{Answer, Deadline, Fallible, Unknown};
use crate::policy::schema::pattern::Pattern;
use crate::policy::schema::{Kind, Undecided, number};

/// The most nodes and links between them for one question.
const MAX_SIZE: usize = 4_000_000;

/// A node or its negation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term(usize);

impl Term {
    pub const TRUE: Self = Self(0);
    pub const FALSE: Self = Self(1);

    pub fn is_positive(self) -> bool {
        self.0 & 1 == 0
    }

    pub fn positive(self) -> Self {
        Self(self.0 & !1)
    }

    /// The term that says that this one has the value `truth`.
    pub fn signed(self, truth: bool) -> Self {
        Self(self.0 ^ usize::from(!truth))
    }
}

impl std::ops::Not for Term {
    type Output = Self;

    fn not(self) -> Self {
        self.signed(false)
    }
}

/// All but `All` and `Ref` are atoms. An atom about one type is false of all others.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Node {
    All(Rc<[Term]>),
    /// An index into `targets`, which is how a schema refers to itself.
    Ref(usize),
    /// An index into `opaque`.
    Opaque(usize),
    /// Never of `Kind::Integer`, which is a multiple of 1.
    Is(Kind),
    IsTrue,
    /// A number above the limit, or at it unless `strict`.
    Above {
        limit: Rc<BigRational>,
        strict: bool,
    },
    Multiple(Rc<BigRational>),
    Numbers(Rc<BTreeSet<BigRational>>),
    Strings(Rc<BTreeSet<String>>),
    MinLength(u64),
    /// An index into `patterns`.
    Pattern(usize),
    /// An array that has such an item at this index.
    Item(usize, Term),
    /// An array with at least `min` such items, not counting the first `skip` of the array.
    Items {
        skip: usize,
        item: Term,
        min: u64,
    },
    Unique,
    /// An object that has this property, with such a value.
    Property(Rc<str>, Term),
    /// An object with at least `min` properties that have such a key and such a value.
    Members {
        key: Term,
        value: Term,
        min: u64,
    },
}

impl Node {
    /// The only type that the atom can be true of.
    pub fn kind(&self) -> Option<Kind> {
        Some(match self {
            Self::All(_) | Self::Ref(_) | Self::Opaque(_) => return None,
            Self::Is(kind) => *kind,
            Self::IsTrue => Kind::Boolean,
            Self::Above { .. } | Self::Multiple(_) | Self::Numbers(_) => Kind::Number,
            Self::Strings(_) | Self::MinLength(_) | Self::Pattern(_) => Kind::String,
            Self::Item(..) | Self::Items { .. } | Self::Unique => Kind::Array,
            Self::Property(..) | Self::Members { .. } => Kind::Object,
        })
    }
}

/// The types that all values fall into, those that make the plainest examples first.
pub(super) const KINDS: [Kind; 6] = [Kind::String, Kind::Number, Kind::Boolean, Kind::Array, Kind::Object, Kind::Null];

type Test<'a> = dyn Fn(&Value) -> Result<bool, Undecided> + 'a;

/// A fact that can be tested on a value but not reasoned about.
pub(super) struct Opaque<'a> {
    pub format: Option<&'a str>,
    pub test: Box<Test<'a>>,
}

/// The store of all terms of one question, with the size and the time that the question may take.
#[derive(Default)]
pub(super) struct Terms<'a> {
    nodes: Vec<Node>,
    known: FxHashMap<Node, Term>,
    size: usize,
    pub deadline: Deadline,
    pub targets: Vec<Term>,
    pub opaque: Vec<Opaque<'a>>,
    pub patterns: Vec<&'a Pattern>,
}

impl Terms<'_> {
    pub fn new(deadline: Deadline) -> Self {
        let mut terms = Self { deadline, ..Self::default() };
        // The empty conjunction comes first, which makes it `Term::TRUE`.
        terms.add(Node::All(Rc::new([])));
        terms
    }

    pub fn check_budget(&self) -> Fallible<()> {
        if self.size > MAX_SIZE { Err(Unknown::TOO_LARGE) } else { self.deadline.check() }
    }

    /// The node of `term`, whatever its sign.
    pub fn node(&self, term: Term) -> &Node {
        &self.nodes[term.0 / 2]
    }

    /// The term for `node`, which is stored only if it is new and cannot be simplified away.
    pub fn add(&mut self, node: Node) -> Term {
        match node {
            Node::Items { min: 0, .. } => self.add(Node::Is(Kind::Array)),
            Node::Members { min: 0, .. } => self.add(Node::Is(Kind::Object)),
            Node::Item(_, Term::FALSE) | Node::Items { item: Term::FALSE, .. } | Node::Property(_, Term::FALSE) => {
                Term::FALSE
            }
            Node::Members { key, value, .. } if key == Term::FALSE || value == Term::FALSE => Term::FALSE,
            _ => *self.known.entry(node).or_insert_with_key(|node| {
                self.size += if let Node::All(parts) = node { parts.len() + 1 } else { 1 };
                self.nodes.push(node.clone());
                Term((self.nodes.len() - 1) * 2)
            }),
        }
    }

    /// The terms that `term` is the conjunction of.
    pub fn conjuncts(&self, term: Term) -> Vec<Term> {
        match self.node(term) {
            Node::All(parts) if term.is_positive() => parts.to_vec(),
            _ => vec![term],
        }
    }

    /// The conjunction. All that it says about one property becomes one atom, so that a question about a single
    /// argument is a question about a single value.
    pub fn all(&mut self, parts: impl IntoIterator<Item = Term>) -> Term {
        let mut flat = Vec::new();
        let mut properties: BTreeMap<Rc<str>, (bool, Vec<Term>)> = BTreeMap::new();
        for part in parts.into_iter().flat_map(|part| self.conjuncts(part)) {
            if let Node::Property(name, value) = self.node(part) {
                let (present, constraints) = properties.entry(name.clone()).or_default();
                *present |= part.is_positive();
                constraints.push(value.signed(part.is_positive()));
            } else {
                flat.push(part);
            }
        }
        for (name, (present, constraints)) in properties {
            let value = if let [only] = constraints[..] { only } else { self.all(constraints) };
            flat.push(self.add(Node::Property(name, value.signed(present))).signed(present));
        }
        flat.retain(|part| *part != Term::TRUE);
        // Sorting puts `FALSE` first, and each term next to its negation.
        flat.sort_unstable();
        flat.dedup();
        match flat[..] {
            [only] => only,
            [Term::FALSE, ..] => Term::FALSE,
            _ if flat.windows(2).any(|pair| pair[0] == !pair[1]) => Term::FALSE,
            _ => self.add(Node::All(flat.into())),
        }
    }

    /// The disjunction.
    pub fn any(&mut self, parts: impl IntoIterator<Item = Term>) -> Term {
        !self.all(parts.into_iter().map(|part| !part))
    }

    pub fn implies(&mut self, premise: Term, conclusion: Term) -> Term {
        !self.all([premise, !conclusion])
    }

    /// For each count from 0 to `most`, the term that says that at least so many of `parts` are true.
    pub fn at_least(&mut self, parts: &[Term], most: usize) -> Fallible<Vec<Term>> {
        let mut counts = vec![Term::FALSE; most + 1];
        counts[0] = Term::TRUE;
        for part in parts {
            self.check_budget()?;
            for count in (1..=most).rev() {
                let reached = self.all([counts[count - 1], *part]);
                counts[count] = self.any([counts[count], reached]);
            }
        }
        Ok(counts)
    }

    /// The value is one of `members`, by JSON Schema's equality.
    pub fn among(&mut self, members: &[Value]) -> Term {
        let mut choices = Vec::new();
        // All numbers become one atom, and so do all strings, which keeps a long `enum` small.
        let mut numbers = BTreeSet::new();
        let mut strings = BTreeSet::new();
        for member in members {
            let facts = match member {
                Value::Number(n) => {
                    numbers.insert(number::exact(n));
                    continue;
                }
                Value::String(text) => {
                    strings.insert(text.clone());
                    continue;
                }
                Value::Null => vec![self.add(Node::Is(Kind::Null))],
                Value::Bool(truth) => vec![self.add(Node::Is(Kind::Boolean)), self.add(Node::IsTrue).signed(*truth)],
                Value::Array(items) => self.facts_of_array(items),
                Value::Object(map) => self.facts_of_object(map),
            };
            choices.push(self.all(facts));
        }
        if !numbers.is_empty() {
            choices.push(self.add(Node::Numbers(numbers.into())));
        }
        if !strings.is_empty() {
            choices.push(self.add(Node::Strings(strings.into())));
        }
        self.any(choices)
    }

    /// Facts that together are true of just this array.
    fn facts_of_array(&mut self, items: &[Value]) -> Vec<Term> {
        let mut facts = vec![self.add(Node::Is(Kind::Array)), !self.min_size(Kind::Array, items.len() as u64 + 1)];
        for (index, item) in items.iter().enumerate() {
            let item = self.among(std::slice::from_ref(item));
            facts.push(self.add(Node::Item(index, item)));
        }
        facts
    }

    /// Facts that together are true of just this object.
    fn facts_of_object(&mut self, map: &Map<String, Value>) -> Vec<Term> {
        let mut facts = vec![self.add(Node::Is(Kind::Object)), !self.min_size(Kind::Object, map.len() as u64 + 1)];
        for (name, value) in map {
            let value = self.among(std::slice::from_ref(value));
            facts.push(self.add(Node::Property(name.as_str().into(), value)));
        }
        facts
    }

    /// A string, array or object with at least `min` characters, items or properties.
    pub fn min_size(&mut self, of: Kind, min: u64) -> Term {
        self.add(match of {
            Kind::Array => Node::Items { skip: 0, item: Term::TRUE, min },
            Kind::Object => Node::Members { key: Term::TRUE, value: Term::TRUE, min },
            _ => Node::MinLength(min),
        })
    }

    /// The atoms of `term` that are about the value itself, not those nested in them.
    pub fn atoms(&self, term: Term) -> Vec<Node> {
        let mut pending = vec![term];
        let mut seen = FxHashSet::default();
        let mut atoms = Vec::new();
        while let Some(term) = pending.pop() {
            match self.node(term) {
                _ if !seen.insert(term.positive()) => {}
                Node::All(parts) => pending.extend(parts.iter()),
                Node::Ref(index) => pending.push(self.targets[*index]),
                atom => atoms.push(atom.clone()),
            }
        }
        atoms
    }

    /// `term` with references followed, and with each of its atoms swapped for what `swap` gives, if anything.
    pub fn rewrite(&mut self, term: Term, mut swap: impl FnMut(&mut Self, Node) -> Answer<Term>) -> Fallible<Term> {
        self.rewrite_once(term, &mut swap, &mut FxHashMap::default())
    }

    fn rewrite_once(
        &mut self,
        term: Term,
        swap: &mut impl FnMut(&mut Self, Node) -> Answer<Term>,
        done: &mut FxHashMap<Term, Term>,
    ) -> Fallible<Term> {
        if let Some(rewritten) = done.get(&term.positive()) {
            return Ok(rewritten.signed(term.is_positive()));
        }
        let rewritten = match self.node(term).clone() {
            Node::All(parts) => {
                self.check_budget()?;
                let parts = parts.iter().map(|part| self.rewrite_once(*part, swap, done));
                let parts = parts.collect::<Result<Vec<_>, _>>()?;
                self.all(parts)
            }
            Node::Ref(index) => self.rewrite_once(self.targets[index], swap, done)?,
            atom => swap(self, atom)?.unwrap_or(term.positive()),
        };
        done.insert(term.positive(), rewritten);
        Ok(rewritten.signed(term.is_positive()))
    }

    /// Whether `term` is true of `value`.
    pub fn holds(&self, term: Term, value: &Value) -> Fallible<bool> {
        self.deadline.check()?;
        let exact = LazyCell::new(|| value.as_number().map(number::exact).unwrap_or_default());
        self.holds_once(term, value, &exact, &mut FxHashMap::default())
    }

    /// `exact` is the value as a rational, worked out on first use. `done` keeps a shared node from being tested twice.
    fn holds_once(
        &self,
        term: Term,
        value: &Value,
        exact: &impl std::ops::Deref<Target = BigRational>,
        done: &mut FxHashMap<Term, bool>,
    ) -> Fallible<bool> {
        let truth = match (self.node(term), value) {
            (Node::All(_), _) if let Some(truth) = done.get(&term.positive()) => *truth,
            (Node::All(parts), _) => {
                let next = |all, part: &Term| Ok::<_, Unknown>(all && self.holds_once(*part, value, exact, done)?);
                let truth = parts.iter().try_fold(true, next)?;
                done.insert(term.positive(), truth);
                truth
            }
            (Node::Ref(index), _) => self.holds_once(self.targets[*index], value, exact, done)?,
            (Node::Opaque(index), _) => (self.opaque[*index].test)(value)?,
            (Node::Is(kind), _) => kind.holds(value),
            (Node::IsTrue, Value::Bool(truth)) => *truth,
            (Node::Above { limit, strict }, Value::Number(_)) => **exact > **limit || (!strict && **exact == **limit),
            (Node::Multiple(step), Value::Number(_)) => (&**exact / &**step).is_integer(),
            (Node::Numbers(members), Value::Number(_)) => members.contains(&**exact),
            (Node::Strings(members), Value::String(text)) => members.contains(text),
            (Node::MinLength(min), Value::String(text)) => text.chars().count() as u64 >= *min,
            (Node::Pattern(index), Value::String(text)) => self.patterns[*index].is_match(text)?,
            (Node::Item(index, item), Value::Array(items)) if let Some(value) = items.get(*index) => {
                self.holds(*item, value)?
            }
            (Node::Items { skip, item, min }, Value::Array(items)) => {
                count(items.iter().skip(*skip).map(|value| self.holds(*item, value)))? >= *min
            }
            (Node::Unique, Value::Array(items)) => {
                items.iter().enumerate().all(|(at, item)| !items[..at].iter().any(|other| number::same(item, other)))
            }
            (Node::Property(name, inner), Value::Object(map)) if let Some(value) = map.get(&**name) => {
                self.holds(*inner, value)?
            }
            (Node::Members { key, value, min }, Value::Object(map)) => {
                let counts = |(k, v): (&String, _)| Ok(self.holds(*key, &k.as_str().into())? && self.holds(*value, v)?);
                count(map.iter().map(counts))? >= *min
            }
            _ => false,
        };
        Ok(truth == term.is_positive())
    }
}

fn count(truths: impl Iterator<Item = Fallible<bool>>) -> Fallible<u64> {
    truths.map(|truth| truth.map(u64::from)).sum()
}
