//! Builds an array, or the unnamed properties of an object, by counting.
//!
//! Positions or keys that all facts treat alike form a group. The values allowed in a group fall into sorts, by which
//! of the counted terms they meet. All that matters about a collection is then how many values of each sort each group
//! has, and Z3 chooses those counts. Sorts are found as needed, and "impossible" is said only once none is left to
//! find, so no bound on the length is assumed.

use rustc_hash::FxHashMap;
use serde_json::{Map, Value};
use z3::ast::{Bool, Int};

use super::search::Search;
use super::smt::Session;
use super::term::{Node, Term};
use super::{Answer, Stuck, numbers};
use crate::policy::schema::{Kind, number};

const MAX_SORTS: usize = 512;
const MAX_DISTINCT: u64 = 20_000;
const MAX_LENGTH: u64 = 200_000;

/// The demand for at least `min` such values, or for fewer unless `reached`.
#[derive(Clone, Copy)]
struct Tally {
    value: Term,
    min: u64,
    reached: bool,
}

impl Tally {
    fn forbids(&self) -> bool {
        !self.reached && self.min == 1
    }
}

struct Group {
    allowed: Term,
    /// For each tally, whether it counts in this group.
    counted: Vec<bool>,
    /// The keys of an object's group.
    keys: Option<Term>,
}

struct Sort {
    group: usize,
    term: Term,
    sample: Value,
    /// For each tally, whether a value of this sort adds to it.
    counted: Vec<bool>,
}

#[derive(Default)]
struct Collection {
    tallies: Vec<Tally>,
    groups: Vec<Group>,
    /// The first so many groups are the first positions of an array, one each.
    prefix: usize,
    /// Whether an array's items must all differ, or must not.
    unique: Option<bool>,
    sorts: Vec<Sort>,
    /// How many different values meet a term, where they have run out.
    supplies: Vec<(Term, u64)>,
    doubt: Option<Stuck>,
}

impl Search<'_> {
    /// An array of which all `facts` are true.
    pub fn array(&mut self, facts: &[Term]) -> Answer {
        let (mut array, mut skips, mut fixed) = (Collection::default(), Vec::new(), Vec::new());
        for fact in facts {
            let reached = fact.is_positive();
            let (skip, value, min) = match *self.terms.node(*fact) {
                Node::Items { skip, item, min } => (skip, item, min),
                Node::Item(index, item) => {
                    fixed.push((index, item.being(reached)));
                    array.prefix = array.prefix.max(index + 1);
                    if reached { (index, Term::TRUE, 1) } else { continue }
                }
                Node::Unique => {
                    array.unique = Some(reached);
                    continue;
                }
                _ => continue,
            };
            array.prefix = array.prefix.max(skip);
            array.tallies.push(Tally { value, min, reached });
            skips.push(skip);
        }
        for position in 0..=array.prefix {
            let demands = fixed.iter().filter(|(index, _)| *index == position).map(|(_, item)| *item).collect();
            let group = self.group(&array.tallies, skips.iter().map(|skip| position >= *skip).collect(), demands);
            array.groups.push(group);
        }
        Ok(self.fill(array)?.map(|members| members.into_iter().map(|(_, item)| item).collect()))
    }

    /// An object of which all `facts` are true, with only `unnamed` keys.
    pub fn object(&mut self, facts: &[Term], unnamed: Term) -> Answer {
        if !facts.iter().any(|fact| fact.is_positive()) {
            return Ok(Some(Map::new().into()));
        }
        let (mut object, mut tests) = (Collection::default(), Vec::new());
        for fact in facts {
            if let Node::Members { key, value, min } = *self.terms.node(*fact) {
                object.tallies.push(Tally { value, min, reached: fact.is_positive() });
                tests.push(key);
            }
        }
        let string = self.terms.add(Node::Is(Kind::String));
        let mut ungrouped = self.terms.all([string, unnamed]);
        while let Some(key) = object.note(self.satisfy(ungrouped)) {
            let (counted, alike) = self.classify(&key, &tests)?;
            let keys = Some(self.terms.all([string, unnamed, alike]));
            object.groups.push(Group { keys, ..self.group(&object.tallies, counted, Vec::new()) });
            ungrouped = self.terms.all([ungrouped, !alike]);
            if object.groups.len() > MAX_SORTS {
                return Err(Stuck::SIZE);
            }
        }
        let property = |(key, value): (Value, Value)| (key.as_str().unwrap_or_default().to_owned(), value);
        Ok(self.fill(object)?.map(|members| members.into_iter().map(property).collect()))
    }

    fn group(&mut self, tallies: &[Tally], counted: Vec<bool>, mut demands: Vec<Term>) -> Group {
        let forbidding = tallies.iter().zip(&counted).filter(|(tally, counted)| **counted && tally.forbids());
        demands.extend(forbidding.map(|(tally, _)| !tally.value));
        Group { allowed: self.terms.all(demands), counted, keys: None }
    }

    /// Which of `tests` the value meets, and the term for all values that meet just those.
    fn classify(&mut self, value: &Value, tests: &[Term]) -> Result<(Vec<bool>, Term), Stuck> {
        let met = tests.iter().map(|test| self.terms.holds(*test, value)).collect::<Result<Vec<_>, _>>()?;
        let alike = self.terms.all(tests.iter().zip(&met).map(|(test, met)| test.being(*met)));
        Ok((met, alike))
    }

    /// The keys (null in an array) and values of a smallest collection among the sorts found.
    fn fill(&mut self, mut collection: Collection) -> Answer<Vec<(Value, Value)>> {
        let needs: Vec<usize> = (0..collection.tallies.len()).filter(|at| collection.tallies[*at].reached).collect();
        if needs.is_empty() && collection.unique != Some(false) {
            return Ok(Some(Vec::new()));
        }
        for need in needs {
            let met = |sorts: &[Sort]| sorts.iter().any(|sort| sort.counted[need]);
            for group in 0..collection.groups.len() {
                if collection.groups[group].counted[need] && !met(&collection.sorts) {
                    let wanted = collection.tallies[need].value;
                    self.add_sort(&mut collection, group, wanted)?;
                }
            }
            if !met(&collection.sorts) {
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
            let known = collection.sorts.len();
            for group in 0..collection.groups.len() {
                for _ in 0..=known / collection.groups.len() {
                    let found = collection.sorts.iter().filter(|sort| sort.group == group);
                    let novel = self.terms.all(found.map(|sort| !sort.term));
                    self.add_sort(&mut collection, group, novel)?;
                }
            }
            if collection.sorts.len() == known {
                return collection.impossible();
            }
        }
    }

    /// Adds the sort of some value that is allowed in the group and meets `wanted`, if there is one.
    fn add_sort(&mut self, collection: &mut Collection, group: usize, wanted: Term) -> Result<(), Stuck> {
        if collection.sorts.len() > MAX_SORTS + collection.prefix {
            return Err(Stuck::SIZE);
        }
        let goal = self.terms.all([collection.groups[group].allowed, wanted]);
        let Some(sample) = collection.note(self.satisfy(goal)) else { return Ok(()) };
        let Collection { tallies, groups, unique, .. } = &*collection;
        // Where equality matters, all groups share their tests, so that two sorts are the same or have no value in common.
        let tested = |(tally, counted): (&Tally, &bool)| {
            if !tally.forbids() && (*counted || unique.is_some()) { tally.value } else { Term::FALSE }
        };
        let mut tests: Vec<Term> = tallies.iter().zip(&groups[group].counted).map(tested).collect();
        tests.extend(groups.iter().filter(|_| unique.is_some()).map(|group| group.allowed));
        let (met, term) = self.classify(&sample, &tests)?;
        let counted = met.iter().zip(&groups[group].counted).map(|(met, counted)| *met && *counted).collect();
        let twin = collection.sorts.iter().find(|sort| unique.is_some() && sort.term == term);
        let sample = twin.map_or(sample, |twin| twin.sample.clone());
        collection.sorts.push(Sort { group, term, sample, counted });
        Ok(())
    }

    /// So many members of each sort, or `None` after noting a supply that is too small for that.
    fn members(&mut self, collection: &mut Collection, counts: &[u64]) -> Answer<Vec<(Value, Value)>> {
        let mut used: Vec<(&Sort, u64)> = collection.sorts.iter().zip(counts.iter().copied()).collect();
        used.retain(|(_, count)| *count > 0);
        used.sort_by_key(|(sort, _)| sort.group);
        let mut drawn = FxHashMap::default();
        for source in used.iter().filter_map(|(sort, _)| collection.source(sort)) {
            let sharing = used.iter().filter(|(sort, _)| collection.source(sort) == Some(source));
            let needed = sharing.map(|(_, count)| count).sum();
            let values = self.distinct(source, needed)?;
            if (values.len() as u64) < needed {
                collection.supplies.push((source, values.len() as u64));
                return Ok(None);
            }
            drawn.insert(source, values.into_iter());
        }
        if counts.iter().sum::<u64>() > MAX_LENGTH {
            return Err(Stuck("the only calls that differ are too large to write out"));
        }
        let each = used.into_iter().flat_map(|(sort, count)| (0..count).map(move |_| sort));
        let member = |sort: &Sort| match collection.source(sort).and_then(|source| drawn.get_mut(&source)?.next()) {
            Some(item) if collection.unique.is_some() => (Value::Null, item),
            key => (key.unwrap_or_default(), sort.sample.clone()),
        };
        Ok(Some(each.map(member).collect()))
    }

    /// `count` different values that meet `term`, or all that there are.
    fn distinct(&mut self, term: Term, count: u64) -> Result<Vec<Value>, Stuck> {
        let mut values: Vec<Value> = Vec::new();
        while (values.len() as u64) < count {
            if values.len() as u64 > MAX_DISTINCT {
                return Err(Stuck::SIZE);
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

fn neighbours(values: &[Value]) -> Vec<Value> {
    match values {
        [.., Value::Number(before), Value::Number(last)] => {
            let last = number::exact(last);
            numbers::written(&(&last + &last - number::exact(before))).into_iter().collect()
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
    fn note(&mut self, answer: Answer) -> Option<Value> {
        answer.inspect_err(|why| self.doubt = Some(*why)).ok().flatten()
    }

    fn impossible<T>(&self) -> Answer<T> {
        self.doubt.map_or(Ok(None), Err)
    }

    /// The term from whose values each member of this sort needs one of its own.
    fn source(&self, sort: &Sort) -> Option<Term> {
        self.groups[sort.group].keys.or((self.unique == Some(true)).then_some(sort.term))
    }

    /// How many members of each known sort meet all demands, with as few as possible in all.
    fn counts(&self, search: &Search) -> Answer<Vec<u64>> {
        let mut session = Session::open();
        let counts: Vec<Int> = self.sorts.iter().map(|_| session.integer()).collect();
        let zero = Int::from_u64(0);
        let sum = |picks: &dyn Fn(&Sort) -> bool| {
            let picked = self.sorts.iter().zip(&counts).filter(|(sort, _)| picks(sort)).map(|(_, count)| count);
            Int::add(&picked.chain([&zero]).collect::<Vec<_>>())
        };
        counts.iter().for_each(|count| session.assert(count.ge(0)));
        for (index, tally) in self.tallies.iter().enumerate() {
            let count = sum(&|sort| sort.counted[index]);
            session.assert(if tally.reached { count.ge(tally.min) } else { count.lt(tally.min) });
        }
        for position in 0..self.prefix {
            let [here, next] = [position, position + 1].map(|group| sum(&|sort| sort.group == group));
            session.assert(here.le(1));
            session.assert(next.ge(1).implies(here.ge(1)));
        }
        for (source, supply) in &self.supplies {
            session.assert(sum(&|sort| self.source(sort) == Some(*source)).le(*supply));
        }
        if self.unique == Some(false) {
            let repeated: Vec<Bool> = self.sorts.iter().map(|one| sum(&|sort| sort.term == one.term).ge(2)).collect();
            session.assert(Bool::or(&repeated));
        }

        let read = |model: z3::Model| {
            let counts = counts.iter().map(|count| model.eval(count, true)?.as_u64().filter(|count| *count < 1 << 48));
            counts.collect::<Option<Vec<u64>>>().ok_or(Stuck::SIZE)
        };
        let Some(mut best) = session.check()?.map(read).transpose()? else { return Ok(None) };
        let mut least = self.tallies.iter().filter(|tally| tally.reached).map(|tally| tally.min).max().unwrap_or(0);
        while let total = best.iter().sum::<u64>()
            && least < total
        {
            search.terms.check_budget()?;
            let bound = least.midpoint(total);
            match session.check_with(sum(&|_| true).le(bound))? {
                Some(model) => best = read(model)?,
                None => least = bound + 1,
            }
        }
        Ok(Some(best))
    }
}
