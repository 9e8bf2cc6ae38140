//! Translates formulas and schemas into terms. It mirrors `schema::evaluate`, keyword for keyword.
//!
//! Each subschema is translated once, and a recursive schema refers to its own term through [`Node::Ref`].
//!
//! Invariant: a term is true of just the values that the evaluator accepts. A schema that the evaluator would give up
//! on whatever the value, and so deny, is not translated at all.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use num_rational::BigRational;
use num_traits::One;
use serde_json::Value;

use super::formula::Formula;
use super::term::{Node, Opaque, Term, Terms};
use super::unknown::{Deadline, Fallible, Unknown};
use crate::policy::schema::pattern::{Pattern, Regex};
use crate::policy::schema::{Keyword, Kind, NodeId, ROOT, Schema, number};

/// Limits on the subschemas that apply to one value, well within those at which the evaluator gives up and denies.
const MAX_DEPTH: usize = 140;
const MAX_STEPS: usize = 100_000;
/// How far references are followed into items and properties.
const MAX_NESTING: usize = 2_000;
/// Patterns up to this `weight` are far below the size that the evaluator's engine refuses.
const SAFE_WEIGHT: u64 = 5_000;

#[derive(Default)]
struct Translator<'a> {
    terms: Terms<'a>,
    /// These three are keyed by source text.
    schemas: HashMap<String, Term>,
    patterns: HashMap<String, Term>,
    opaque: HashMap<String, Term>,
    /// The subschemas of the current schema. One that is still being translated has a reference to its future term.
    subschemas: HashMap<NodeId, Term>,
    nesting: usize,
}

/// The term that says of an object of arguments what `formula` says of a call, and the store that holds it.
pub(super) fn to_term(formula: &Formula, deadline: Deadline) -> Fallible<(Terms<'_>, Term)> {
    let mut translator = Translator { terms: Terms::new(deadline), ..Translator::default() };
    translator.formula(formula).map(|term| (translator.terms, term))
}

/// A term for each formula, good only for comparing with the others: formulas with equal terms mean the same.
pub(super) fn to_comparable(formulas: &[Formula], deadline: Deadline) -> Fallible<Vec<Term>> {
    Translator { terms: Terms::new(deadline), ..Translator::default() }.formulas(formulas.iter())
}

impl<'a> Translator<'a> {
    fn formula(&mut self, formula: &'a Formula) -> Fallible<Term> {
        self.terms.check_budget()?;
        Ok(match formula {
            Formula::Holds(name, schema) => {
                let value = self.schema(schema)?;
                !self.property(name, !value)
            }
            Formula::Given(name) => self.property(name, Term::TRUE),
            Formula::Null(name) => {
                let null = self.terms.add(Node::Is(Kind::Null));
                self.property(name, null)
            }
            // No term stands for this, since it is not a fact about a value. `origins` replaces it beforehand.
            Formula::From(..) => return Err(Unknown("a test of origins was not encoded")),
            Formula::Not(inner) => !self.formula(inner)?,
            Formula::All(parts) => self.formulas(parts.iter()).map(|parts| self.terms.all(parts))?,
            Formula::Any(parts) => self.formulas(parts.iter()).map(|parts| self.terms.any(parts))?,
            Formula::First(choices) => {
                // The term is built from the last choice to the first. Neighbours with one outcome are taken together.
                let mut later = Term::FALSE;
                for run in choices.chunk_by(|(_, one), (_, next)| one == next).rev() {
                    let tests = self.formulas(run.iter().map(|(test, _)| test))?;
                    let matched = self.terms.any(tests);
                    let (_, outcome) = run[0];
                    later = if outcome { self.terms.any([matched, later]) } else { self.terms.all([!matched, later]) };
                }
                later
            }
        })
    }

    fn formulas(&mut self, formulas: impl Iterator<Item = &'a Formula>) -> Fallible<Vec<Term>> {
        formulas.map(|formula| self.formula(formula)).collect()
    }

    fn property(&mut self, name: &str, value: Term) -> Term {
        self.terms.add(Node::Property(name.into(), value))
    }

    fn schema(&mut self, schema: &'a Schema) -> Fallible<Term> {
        let source = schema.source.to_string();
        if let Some(term) = self.schemas.get(&source) {
            return Ok(*term);
        }
        let term = self.node(schema, ROOT)?;
        let mut costs = HashMap::new();
        // The costs are not needed. Working them out fails for a schema that the evaluator would give up on.
        for (node, _) in self.subschemas.drain() {
            cost(schema, node, 0, &mut costs)?;
        }
        self.schemas.insert(source, term);
        Ok(term)
    }

    fn node(&mut self, schema: &'a Schema, node: NodeId) -> Fallible<Term> {
        let Entry::Vacant(unseen) = self.subschemas.entry(node) else { return Ok(self.subschemas[&node]) };
        self.terms.check_budget()?;
        if self.nesting > MAX_NESTING {
            return Err(Unknown::TOO_LARGE);
        }
        // A subschema may refer to itself, so its place among the targets is reserved before its term is known.
        let target = self.terms.targets.len();
        self.terms.targets.push(Term::FALSE);
        unseen.insert(self.terms.add(Node::Ref(target)));
        self.nesting += 1;
        let parts = schema.keywords(node).iter().map(|keyword| self.keyword(schema, keyword));
        let term = parts.collect::<Result<Vec<_>, _>>().map(|parts| self.terms.all(parts))?;
        self.nesting -= 1;
        self.terms.targets[target] = term;
        self.subschemas.insert(node, term);
        Ok(term)
    }

    fn nodes(&mut self, schema: &'a Schema, nodes: &[NodeId]) -> Fallible<Vec<Term>> {
        nodes.iter().map(|node| self.node(schema, *node)).collect()
    }

    fn optional(&mut self, schema: &'a Schema, node: Option<NodeId>) -> Fallible<Term> {
        node.map_or(Ok(Term::TRUE), |node| self.node(schema, node))
    }

    /// A keyword about one type says nothing about the others.
    fn if_kind(&mut self, kind: Kind, then: Term) -> Term {
        let premise = self.terms.add(Node::Is(kind));
        self.terms.implies(premise, then)
    }

    fn keyword(&mut self, schema: &'a Schema, keyword: &'a Keyword) -> Fallible<Term> {
        let (kind, then) = match keyword {
            Keyword::Bound { limit, upper, exclusive } => {
                let above = Node::Above { limit: number::exact(limit).into(), strict: exclusive != upper };
                (Kind::Number, self.terms.add(above).signed(!upper))
            }
            Keyword::MultipleOf(step) => (Kind::Number, self.terms.add(Node::Multiple(number::exact(step).into()))),
            Keyword::Size { of, limit, upper } => {
                (*of, self.terms.min_size(*of, limit.saturating_add(u64::from(*upper))).signed(!upper))
            }
            Keyword::Pattern(pattern) => (Kind::String, self.pattern(pattern)?),
            Keyword::Contains { item, min, max } => {
                let item = self.node(schema, *item)?;
                let mut at_least = |min| self.terms.add(Node::Items { skip: 0, item, min });
                let bounds = [at_least(*min), max.map_or(Term::TRUE, |max| !at_least(max.saturating_add(1)))];
                (Kind::Array, self.terms.all(bounds))
            }
            Keyword::UniqueItems => (Kind::Array, self.terms.add(Node::Unique)),
            Keyword::Required(names) => {
                let given: Vec<Term> = names.iter().map(|name| self.property(name, Term::TRUE)).collect();
                (Kind::Object, self.terms.all(given))
            }
            Keyword::Opaque(delegate) => {
                // The prover cannot reason about this keyword, so it becomes an atom that can only be tested.
                let format = delegate.format();
                let fact = *self.opaque.entry(delegate.source.to_string()).or_insert_with(|| {
                    self.terms.opaque.push(Opaque { format, test: Box::new(|value| delegate.holds(value)) });
                    self.terms.add(Node::Opaque(self.terms.opaque.len() - 1))
                });
                return Ok(if format.is_some() { self.if_kind(Kind::String, fact) } else { fact });
            }
            Keyword::Never => return Ok(Term::FALSE),
            Keyword::Type(kinds) => return Ok(self.kinds(kinds)),
            Keyword::Enum(members) => return Ok(self.terms.among(members)),
            Keyword::Items { prefix, rest } => return self.items(schema, prefix, *rest),
            Keyword::Properties { named, patterned, rest } => return self.properties(schema, named, patterned, *rest),
            Keyword::PropertyNames(node) => {
                let key = !self.node(schema, *node)?;
                return Ok(!self.terms.add(Node::Members { key, value: Term::TRUE, min: 1 }));
            }
            Keyword::Dependent(name, then) => {
                let given = self.property(name, Term::TRUE);
                let then = self.node(schema, *then)?;
                return Ok(self.terms.implies(given, then));
            }
            Keyword::AllOf(nodes) => return self.nodes(schema, nodes).map(|parts| self.terms.all(parts)),
            Keyword::AnyOf(nodes) => return self.nodes(schema, nodes).map(|parts| self.terms.any(parts)),
            Keyword::OneOf(nodes) => {
                let parts = self.nodes(schema, nodes)?;
                return self.terms.at_least(&parts, 2).map(|counts| self.terms.all([counts[1], !counts[2]]));
            }
            Keyword::Not(node) => return Ok(!self.node(schema, *node)?),
            Keyword::If { test, then, otherwise } => {
                let test = self.node(schema, *test)?;
                let then = self.optional(schema, *then)?;
                let otherwise = self.optional(schema, *otherwise)?;
                let branches = [self.terms.implies(test, then), self.terms.implies(!test, otherwise)];
                return Ok(self.terms.all(branches));
            }
            Keyword::Ref(node) => return self.node(schema, *node),
        };
        Ok(self.if_kind(kind, then))
    }

    fn kinds(&mut self, kinds: &[Kind]) -> Term {
        let atom = |kind: &Kind| match kind {
            Kind::Integer => Node::Multiple(Rc::new(BigRational::one())),
            _ => Node::Is(*kind),
        };
        let choices: Vec<Term> = kinds.iter().map(|kind| self.terms.add(atom(kind))).collect();
        self.terms.any(choices)
    }

    fn pattern(&mut self, pattern: &'a Pattern) -> Fallible<Term> {
        let Entry::Vacant(unseen) = self.patterns.entry(pattern.for_backtracking()) else {
            return Ok(self.patterns[&pattern.for_backtracking()]);
        };
        // A pattern that cannot run denies the calls that it would match, so it must not be taken at its word.
        if weight(&pattern.tree) > SAFE_WEIGHT || pattern.source.matches('(').count() > 25 {
            pattern.is_match(&String::from_utf8_lossy(pattern.literal.needle()))?;
        }
        self.terms.patterns.push(pattern);
        Ok(*unseen.insert(self.terms.add(Node::Pattern(self.terms.patterns.len() - 1))))
    }

    fn items(&mut self, schema: &'a Schema, prefix: &[NodeId], rest: Option<NodeId>) -> Fallible<Term> {
        let mut violations = vec![Node::Items { skip: prefix.len(), item: !self.optional(schema, rest)?, min: 1 }];
        violations.extend(self.nodes(schema, prefix)?.into_iter().enumerate().map(|(at, item)| Node::Item(at, !item)));
        Ok(self.none_of(violations))
    }

    fn properties(
        &mut self,
        schema: &'a Schema,
        named: &[(String, NodeId)],
        patterned: &'a [(Pattern, NodeId)],
        rest: Option<NodeId>,
    ) -> Fallible<Term> {
        let names: Vec<Value> = named.iter().map(|(name, _)| name.as_str().into()).collect();
        let mut violations = Vec::new();
        let mut covered = vec![self.terms.among(&names)];
        for (name, node) in named {
            violations.push(Node::Property(name.as_str().into(), !self.node(schema, *node)?));
        }
        for (pattern, node) in patterned {
            let key = self.pattern(pattern)?;
            covered.push(key);
            violations.push(Node::Members { key, value: !self.node(schema, *node)?, min: 1 });
        }
        violations.push(Node::Members { key: !self.terms.any(covered), value: !self.optional(schema, rest)?, min: 1 });
        Ok(self.none_of(violations))
    }

    fn none_of(&mut self, atoms: Vec<Node>) -> Term {
        let denied: Vec<Term> = atoms.into_iter().map(|atom| !self.terms.add(atom)).collect();
        self.terms.all(denied)
    }
}

/// How deep the evaluator goes on a subschema, and how many steps it takes.
#[derive(Clone, Copy)]
struct Cost {
    depth: usize,
    steps: usize,
}

/// How deep and how many subschemas `node` applies to the value itself. A schema that goes round in circles or past
/// the evaluator's limits denies values of any size, whatever it says, and no term stands for that.
fn cost(schema: &Schema, node: NodeId, entered: usize, known: &mut HashMap<NodeId, Cost>) -> Fallible<Cost> {
    const ENDLESS: Unknown = Unknown("a schema takes too many steps or refers to itself without end");
    if let Some(cost) = known.get(&node) {
        return Ok(*cost);
    }
    if entered > MAX_DEPTH {
        return Err(ENDLESS);
    }
    let applied = schema.keywords(node).iter().flat_map(|keyword| match keyword {
        Keyword::AllOf(nodes) | Keyword::AnyOf(nodes) | Keyword::OneOf(nodes) => nodes.clone(),
        Keyword::Not(node) | Keyword::Ref(node) | Keyword::Dependent(_, node) => vec![*node],
        Keyword::If { test, then, otherwise } => [Some(*test), *then, *otherwise].into_iter().flatten().collect(),
        _ => Vec::new(),
    });
    let mut depth = 1;
    let mut steps = 1;
    for inner in applied {
        let inner = cost(schema, inner, entered + 1, known)?;
        depth = depth.max(inner.depth + 1);
        steps += inner.steps;
        if depth > MAX_DEPTH || steps > MAX_STEPS {
            return Err(ENDLESS);
        }
    }
    known.insert(node, Cost { depth, steps });
    Ok(Cost { depth, steps })
}

/// Roughly the states that a pattern compiles to.
fn weight(regex: &Regex) -> u64 {
    let inner = regex.children().iter().map(weight).fold(1, u64::saturating_add);
    match regex {
        Regex::Class(class) => class.ranges().len() as u64 + if class.is_ascii() { 0 } else { 10 },
        Regex::Repeat { min, max, .. } => inner.saturating_mul(max.unwrap_or(*min).max(1).into()),
        _ => inner,
    }
}
