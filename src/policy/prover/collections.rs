//! The theory solver for arrays, and for the properties of an object that the goal does not name. It works by counting.
//!
//! Positions or keys that all facts treat alike form a group. The values allowed in a group fall into equivalence
//! classes, by which of the counted terms they satisfy. All that matters about a collection is then how many values of
//! each class each group has, and Z3 chooses those counts as integers. Classes are discovered as they are needed.
//!
//! Invariant: "impossible" is concluded only once no class is left to discover, so no bound on the length is assumed.

use rustc_hash::FxHashMap;
use serde_json::{Map, Value};
use z3::ast::{Bool, Int};

use super::numbers;
use super::search::Search;
use super::smt::Session;
use super::term::{Node, Term};
use super::unknown::{Answer, Fallible, Unknown};
use crate::policy::schema::{Kind, number};

/// Past these limits the answer is unknown, so that a huge `minItems` cannot exhaust the memory.
const MAX_CLASSES: usize = 512;
const MAX_DISTINCT: u64 = 20_000;
const MAX_LENGTH: u64 = 200_000;

/// A cardinality constraint: there are at least `min` such values, or fewer unless `at_least`.
#[derive(Clone, Copy)]
struct Cardinality {
    value: Term,
    min: u64,
    at_least: bool,
}

impl Cardinality {
    /// Whether it allows no such value at all.
    fn forbids(&self) -> bool {
        !self.at_least && self.min == 1
    }
}

/// Positions of an array, or keys of an object, that all facts treat alike.
struct Group {
    allowed: Term,
    /// For each bound, whether it counts in this group.
    counted: Vec<bool>,
    /// The keys of an object's group.
    keys: Option<Term>,
}

/// Values of one group that all bounds count alike. `term` is true of them, and `sample` is one.
struct Class {
    group: usize,
    term: Term,
    sample: Value,
    /// For each bound, whether a value of this class adds to it.
    counted: Vec<bool>,
}

/// What is known so far of the array or object that is being looked for.
#[derive(Default)]
struct Collection {
    bounds: Vec<Cardinality>,
    groups: Vec<Group>,
    /// The first so many groups are the first positions of an array, one each.
    prefix: usize,
    /// Whether an array's items must all differ, or must not.
    unique: Option<bool>,
    classes: Vec<Class>,
    /// How many different values meet a term, where they have run out.
    capacities: Vec<(Term, u64)>,
    /// Why some class could not be decided. With this set, finding nothing proves nothing.
    unknown: Option<Unknown>,
}

impl Search<'_> {
    /// An array of which all `facts` are true.
    pub fn array(&mut self, facts: &[Term]) -> Answer {
        let mut array = Collection::default();
        let mut skips = Vec::new();
        let mut fixed = Vec::new();
        for fact in facts {
            let at_least = fact.is_positive();
            let (skip, value, min) = match *self.terms.node(*fact) {
                Node::Items { skip, item, min } => (skip, item, min),
                Node::Item(index, item) => {
                    fixed.push((index, item.signed(at_least)));
                    array.prefix = array.prefix.max(index + 1);
                    if at_least { (index, Term::TRUE, 1) } else { continue }
                }
                Node::Unique => {
                    array.unique = Some(at_least);
                    continue;
                }
                _ => continue,
            };
            array.prefix = array.prefix.max(skip);
            array.bounds.push(Cardinality { value, min, at_least });
            skips.push(skip);
        }
        for position in 0..=array.prefix {
            let constraints = fixed.iter().filter(|(index, _)| *index == position).map(|(_, item)| *item).collect();
            let group = self.group(&array.bounds, skips.iter().map(|skip| position >= *skip).collect(), constraints);
            array.groups.push(group);
        }
        Ok(self.fill(array)?.map(|members| members.into_iter().map(|(_, item)| item).collect()))
    }

    /// An object of which all `facts` are true, with only `unnamed` keys.
    pub fn object(&mut self, facts: &[Term], unnamed: Term) -> Answer {
        if !facts.iter().any(|fact| fact.is_positive()) {
            return Ok(Some(Map::new().into()));
        }
        let mut object = Collection::default();
        let mut tests = Vec::new();
        for fact in facts {
            if let Node::Members { key, value, min } = *self.terms.node(*fact) {
                object.bounds.push(Cardinality { value, min, at_least: fact.is_positive() });
                tests.push(key);
            }
        }
        let string = self.terms.add(Node::Is(Kind::String));
        let mut ungrouped = self.terms.all([string, unnamed]);
        while let Some(key) = object.tolerate(self.satisfy(ungrouped)) {
            let (counted, alike) = self.classify(&key, &tests)?;
            let keys = Some(self.terms.all([string, unnamed, alike]));
            object.groups.push(Group { keys, ..self.group(&object.bounds, counted, Vec::new()) });
            ungrouped = self.terms.all([ungrouped, !alike]);
            if object.groups.len() > MAX_CLASSES {
                return Err(Unknown::TOO_LARGE);
            }
        }
        let property = |(key, value): (Value, Value)| (key.as_str().unwrap_or_default().to_owned(), value);
        Ok(self.fill(object)?.map(|members| members.into_iter().map(property).collect()))
    }

    fn group(&mut self, bounds: &[Cardinality], counted: Vec<bool>, mut constraints: Vec<Term>) -> Group {
        let forbidding = bounds.iter().zip(&counted).filter(|(bound, counted)| **counted && bound.forbids());
        constraints.extend(forbidding.map(|(bound, _)| !bound.value));
        Group { allowed: self.terms.all(constraints), counted, keys: None }
    }

    /// Which of `tests` the value meets, and the term for all values that meet just those.
    fn classify(&mut self, value: &Value, tests: &[Term]) -> Fallible<(Vec<bool>, Term)> {
        let met = tests.iter().map(|test| self.terms.holds(*test, value)).collect::<Result<Vec<_>, _>>()?;
        let alike = self.terms.all(tests.iter().zip(&met).map(|(test, met)| test.signed(*met)));
        Ok((met, alike))
    }

    /// The keys (null in an array) and values of a smallest collection among the classes found.
    fn fill(&mut self, mut collection: Collection) -> Answer<Vec<(Value, Value)>> {
        let needs: Vec<usize> = (0..collection.bounds.len()).filter(|at| collection.bounds[*at].at_least).collect();
        if needs.is_empty() && collection.unique != Some(false) {
            return Ok(Some(Vec::new()));
        }
        // Each lower bound needs some class that counts towards it.
        for need in needs {
            let met = |classes: &[Class]| classes.iter().any(|class| class.counted[need]);
            for group in 0..collection.groups.len() {
                if collection.groups[group].counted[need] && !met(&collection.classes) {
                    let wanted = collection.bounds[need].value;
                    self.add_class(&mut collection, group, wanted)?;
                }
            }
            if !met(&collection.classes) {
                return collection.impossible();
            }
        }
        loop {
            self.terms.check_budget()?;
            if let Some(counts) = collection.counts(self)? {
                match self.members(&mut collection, &counts)? {
                    Some(members) => return Ok(Some(members)),
                    None => continue,
                }
            }
            // The known classes are not enough, so their number is about doubled.
            let known = collection.classes.len();
            for group in 0..collection.groups.len() {
                for _ in 0..=known / collection.groups.len() {
                    let found = collection.classes.iter().filter(|class| class.group == group);
                    let novel = self.terms.all(found.map(|class| !class.term));
                    self.add_class(&mut collection, group, novel)?;
                }
            }
            if collection.classes.len() == known {
                return collection.impossible();
            }
        }
    }

    /// Adds the class of some value that is allowed in the group and meets `wanted`, if there is one.
    fn add_class(&mut self, collection: &mut Collection, group: usize, wanted: Term) -> Fallible<()> {
        if collection.classes.len() > MAX_CLASSES + collection.prefix {
            return Err(Unknown::TOO_LARGE);
        }
        let goal = self.terms.all([collection.groups[group].allowed, wanted]);
        let Some(sample) = collection.tolerate(self.satisfy(goal)) else { return Ok(()) };
        let Collection { bounds, groups, unique, .. } = &*collection;
        // Where equality matters, all groups share their tests, so that two classes are the same or have no value in
        // common.
        let tested = |(bound, counted): (&Cardinality, &bool)| {
            if !bound.forbids() && (*counted || unique.is_some()) { bound.value } else { Term::FALSE }
        };
        let mut tests: Vec<Term> = bounds.iter().zip(&groups[group].counted).map(tested).collect();
        tests.extend(groups.iter().filter(|_| unique.is_some()).map(|group| group.allowed));
        let (met, term) = self.classify(&sample, &tests)?;
        let counted = met.iter().zip(&groups[group].counted).map(|(met, counted)| *met && *counted).collect();
        let twin = collection.classes.iter().find(|class| unique.is_some() && class.term == term);
        let sample = twin.map_or(sample, |twin| twin.sample.clone());
        collection.classes.push(Class { group, term, sample, counted });
        Ok(())
    }

    /// So many members of each class, or `None` after noting a capacity that is too small for that.
    fn members(&mut self, collection: &mut Collection, counts: &[u64]) -> Answer<Vec<(Value, Value)>> {
        let mut used: Vec<(&Class, u64)> = collection.classes.iter().zip(counts.iter().copied()).collect();
        used.retain(|(_, count)| *count > 0);
        used.sort_by_key(|(class, _)| class.group);
        let mut drawn = FxHashMap::default();
        for source in used.iter().filter_map(|(class, _)| collection.source(class)) {
            let sharing = used.iter().filter(|(class, _)| collection.source(class) == Some(source));
            let needed = sharing.map(|(_, count)| count).sum();
            let values = self.distinct(source, needed)?;
            if (values.len() as u64) < needed {
                collection.capacities.push((source, values.len() as u64));
                return Ok(None);
            }
            drawn.insert(source, values.into_iter());
        }
        if counts.iter().sum::<u64>() > MAX_LENGTH {
            return Err(Unknown::WITNESS_TOO_LARGE);
        }
        let each = used.into_iter().flat_map(|(class, count)| (0..count).map(move |_| class));
        let member = |class: &Class| match collection.source(class).and_then(|source| drawn.get_mut(&source)?.next()) {
            Some(item) if collection.unique.is_some() => (Value::Null, item),
            key => (key.unwrap_or_default(), class.sample.clone()),
        };
        Ok(Some(each.map(member).collect()))
    }

    /// `count` different values that meet `term`, or all that there are.
    fn distinct(&mut self, term: Term, count: u64) -> Fallible<Vec<Value>> {
        let mut values: Vec<Value> = Vec::new();
        while (values.len() as u64) < count {
            if values.len() as u64 > MAX_DISTINCT {
                return Err(Unknown::TOO_LARGE);
            }
            // A neighbour of a solution is often one too, and far cheaper to test than to search for.
            let fits = |near: &Value| self.terms.holds(term, near) == Ok(true);
            let fresh = |near: &Value| !values.iter().any(|value| number::same(value, near));
            if let Some(near) = neighbours(&values).into_iter().find(|near| fits(near) && fresh(near)) {
                values.push(near);
                continue;
            }
            let seen = self.terms.among(&values);
            let goal = self.terms.all([term, !seen]);
            let Some(value) = self.satisfy(goal)? else { break };
            values.push(value);
        }
        Ok(values)
    }
}

/// Values that continue the series so far: the next number at the same distance, or the first string with a mark.
fn neighbours(values: &[Value]) -> Vec<Value> {
    match values {
        [.., Value::Number(before), Value::Number(last)] => {
            let last = number::exact(last);
            numbers::to_json(&(&last + &last - number::exact(before))).into_iter().collect()
        }
        [Value::String(first), ..] => {
            let letters = |n: usize| n.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect();
            let mark: String = letters(values.len());
            vec![format!("{first}{mark}").into(), format!("{mark}{first}").into()]
        }
        _ => Vec::new(),
    }
}

impl Collection {
    /// Carries on without a value that could not be decided, but no longer towards a proof.
    fn tolerate(&mut self, answer: Answer) -> Option<Value> {
        answer.inspect_err(|why| self.unknown = Some(*why)).ok().flatten()
    }

    fn impossible<T>(&self) -> Answer<T> {
        self.unknown.map_or(Ok(None), Err)
    }

    /// The term from whose values each member of this class needs one of its own.
    fn source(&self, class: &Class) -> Option<Term> {
        self.groups[class.group].keys.or((self.unique == Some(true)).then_some(class.term))
    }

    /// How many members of each known class meet all constraints, with as few as possible in all.
    fn counts(&self, search: &Search) -> Answer<Vec<u64>> {
        let mut session = Session::open();
        let counts: Vec<Int> = self.classes.iter().map(|_| session.integer()).collect();
        let zero = Int::from_u64(0);
        let sum = |selects: &dyn Fn(&Class) -> bool| {
            let picked = self.classes.iter().zip(&counts).filter(|(class, _)| selects(class)).map(|(_, count)| count);
            Int::add(&picked.chain([&zero]).collect::<Vec<_>>())
        };
        for count in &counts {
            session.assert(count.ge(0));
        }
        for (index, bound) in self.bounds.iter().enumerate() {
            let count = sum(&|class| class.counted[index]);
            session.assert(if bound.at_least { count.ge(bound.min) } else { count.lt(bound.min) });
        }
        // A position holds at most one item, and an array has no gaps.
        for position in 0..self.prefix {
            let [here, next] = [position, position + 1].map(|group| sum(&|class| class.group == group));
            session.assert(here.le(1));
            session.assert(next.ge(1).implies(here.ge(1)));
        }
        for (source, capacity) in &self.capacities {
            session.assert(sum(&|class| self.source(class) == Some(*source)).le(*capacity));
        }
        if self.unique == Some(false) {
            let repeated: Vec<Bool> =
                self.classes.iter().map(|one| sum(&|class| class.term == one.term).ge(2)).collect();
            session.assert(Bool::or(&repeated));
        }

        let Some(model) = session.check()? else { return Ok(None) };
        let mut best = read_counts(model, &counts)?;
        // A binary search for the smallest total keeps the example short.
        let mut least = self.bounds.iter().filter(|bound| bound.at_least).map(|bound| bound.min).max().unwrap_or(0);
        while let total = best.iter().sum::<u64>()
            && least < total
        {
            search.terms.check_budget()?;
            let middle = least.midpoint(total);
            match session.check_with(sum(&|_| true).le(middle))? {
                Some(model) => best = read_counts(model, &counts)?,
                None => least = middle + 1,
            }
        }
        Ok(Some(best))
    }
}

/// The values that Z3 chose for `counts`. They are bounded so that their sum cannot overflow.
fn read_counts(model: z3::Model, counts: &[Int]) -> Fallible<Vec<u64>> {
    let values = counts.iter().map(|count| model.eval(count, true)?.as_u64().filter(|count| *count < 1 << 48));
    values.collect::<Option<Vec<u64>>>().ok_or(Unknown::TOO_LARGE)
}
