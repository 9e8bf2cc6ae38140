//! Solves formulas that speak of origins, by turning each origin into a Boolean unknown beside the arguments.
//!
//! For each argument, a few *slots* stand for its first distinct items, and each pair of slot and source is one
//! unknown. The unknowns are written as extra arguments that are given or not, so the rest of the prover needs to know
//! nothing about them. A proof uses one slot, and further unknowns that sum up all other items of an array. An example
//! uses as few slots as it can, so that it assumes little.
//!
//! Invariant: the encoding for a proof is true of every call and every history for which the formula is. An example is
//! returned only after the evaluator has confirmed the formula on it, given its origins and no others.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::assumption::AssumedOrigin;
use super::formula::Formula;
use super::translate;
use super::unknown::{Answer, Deadline, Fallible, Unknown};
use super::witness::{Example, find_arguments};
use crate::common::call::Args;
use crate::policy::origin::{Origin, Source, items};
use crate::policy::schema::Schema;
use crate::policy::schema::number::same;

/// Each number of slots below this is tried in turn, before as many as could be needed.
const FEW_SLOTS: usize = 4;
/// How often an example is sought again because two arguments share a value and disagree about its origin.
const MAX_SEPARATIONS: usize = 4;
/// How many of an example's origins are tested for being needless.
const MAX_MINIMIZED: usize = 256;
const UNCONFIRMED: Unknown = Unknown("the answer depends on how many items of an array can differ in origin");

/// The forms of a value that `from` tells apart. They mirror [`items`], which looks into arrays at any depth.
struct Shapes {
    no_items: Arc<Schema>,
    no_empty_string: Arc<Schema>,
    at_most_one_item: Arc<Schema>,
    /// What a person expects in an example: a name or a number, or a list of different ones.
    plain: Arc<Schema>,
    /// Items can differ in origin only if they differ in value.
    without_repeats: Arc<Schema>,
}

static SHAPES: LazyLock<Fallible<Shapes>> = LazyLock::new(|| {
    let no_items = |itself: &str| json!({"type": ["null", "array"], "items": {"$ref": itself}});
    Ok(Shapes {
        no_items: compile(&no_items("#"))?,
        no_empty_string: compile(&json!({"not": {"const": ""}, "items": {"$ref": "#"}}))?,
        at_most_one_item: compile(&json!({
            "items": {"$ref": "#"}, "contains": {"not": no_items("#/contains/not")}, "minContains": 0, "maxContains": 1,
        }))?,
        plain: compile(&json!({
            "type": ["string", "number", "array"], "minLength": 1, "uniqueItems": true,
            "items": {"type": ["string", "number"], "minLength": 1},
        }))?,
        without_repeats: compile(&json!({"uniqueItems": true, "items": {"$ref": "#"}}))?,
    })
});

fn compile(schema: &Value) -> Fallible<Arc<Schema>> {
    Schema::compile(schema).map(Arc::new).map_err(|_| Unknown::TOO_LARGE)
}

/// Looks for arguments and origins that make `formula` true.
pub(super) fn find(formula: &Formula, deadline: Deadline) -> Answer<Example> {
    let Some(encoding) = Encoding::new(formula, deadline)? else {
        return Ok(find_arguments(formula, deadline)?.map(|args| Example { args, origins: Vec::new() }));
    };
    if find_arguments(&encoding.encode(formula, Slots::OneAndTheRest)?, deadline)?.is_none() {
        return Ok(None);
    }
    // One item is enough to break one list of sources, so more slots than lists are never needed.
    let enough = encoding.lists.values().map(BTreeSet::len).max().unwrap_or(1);
    let mut answer = Err(UNCONFIRMED);
    for slots in (0..enough.min(FEW_SLOTS)).chain([enough]) {
        let encoded = encoding.encode(formula, Slots::First(slots))?;
        let Shapes { plain, without_repeats, .. } = encoding.shapes;
        // An example in a form that a person expects is preferred to any other.
        let shapes: &[_] = if slots > 1 { &[plain, without_repeats] } else { &[plain] };
        for shape in shapes {
            let shaped = encoding.lists.keys().map(|name| holds(name, shape)).chain([encoded.clone()]);
            if let Ok(Some(example)) = encoding.example(Formula::All(shaped.collect()), slots) {
                return Ok(Some(example));
            }
        }
        answer = encoding.example(encoded, slots);
        if matches!(answer, Ok(Some(_))) {
            break;
        }
    }
    answer
}

fn holds(argument: &str, schema: &Arc<Schema>) -> Formula {
    Formula::Holds(argument.to_owned(), schema.clone())
}

/// Which items of an argument have unknowns of their own.
#[derive(Clone, Copy)]
enum Slots {
    /// So many. Any further item came from where the first did, and with none, nothing has been seen.
    First(usize),
    /// The first. Of the others it is only known for which lists of sources they all hold.
    OneAndTheRest,
}

/// A list of sources, each as its index in [`Encoding::spellings`].
type SourceSet = BTreeSet<usize>;

/// An origin whose source stands for all of its spellings.
#[derive(Clone, Copy)]
struct Fact<'a> {
    argument: &'a str,
    value: &'a Value,
    source: usize,
}

/// What is needed to write one formula without its tests of origins, and to read a solution back.
struct Encoding<'a> {
    formula: &'a Formula,
    deadline: Deadline,
    shapes: &'static Shapes,
    /// For each source, the ways in which the formula writes it.
    spellings: Vec<Vec<&'a Source>>,
    /// The index of each source, by its text.
    indices: HashMap<String, usize>,
    /// The lists of sources that each argument is tested against.
    lists: BTreeMap<&'a str, BTreeSet<SourceSet>>,
    /// How the names of the unknowns start, and the name of no real argument does.
    prefix: String,
}

impl<'a> Encoding<'a> {
    /// `None` for a formula that does not speak of origins.
    fn new(formula: &'a Formula, deadline: Deadline) -> Fallible<Option<Self>> {
        let mut tests = Vec::new();
        let mut longest = 0;
        formula.each_test(&mut |name, test| {
            // A policy may name any argument, so a fixed prefix could be made to collide.
            longest = longest.max(name.bytes().take_while(|byte| *byte == b'@').count());
            if let Formula::From(_, sources) = test {
                tests.push((name, sources));
            }
        });
        if tests.is_empty() {
            return Ok(None);
        }
        let written = tests.iter().flat_map(|(_, sources)| *sources);
        let Spellings { spellings, indices } = group_spellings(written.map(|it| (text(it), it)).collect(), deadline)?;
        let shapes = SHAPES.as_ref().map_err(|why| *why)?;
        let prefix = "@".repeat(longest + 1);
        let mut encoding = Self { formula, deadline, shapes, spellings, indices, lists: BTreeMap::new(), prefix };
        for (name, sources) in tests {
            let list = encoding.set_of(sources);
            encoding.lists.entry(name).or_default().insert(list);
        }
        Ok(Some(encoding))
    }

    fn set_of(&self, sources: &[Source]) -> SourceSet {
        sources.iter().map(|source| self.indices[&text(source)]).collect()
    }

    /// The name of the unknown that says that the item in `slot` came from `source`.
    fn unknown(&self, argument: &str, slot: usize, source: usize) -> String {
        format!("{}{slot} {source} {argument}", self.prefix)
    }

    /// `formula` with each test of an origin replaced by tests of the unknowns.
    fn encode(&self, formula: &Formula, slots: Slots) -> Fallible<Formula> {
        self.deadline.check()?;
        let each = |parts: &[Formula]| parts.iter().map(|part| self.encode(part, slots)).collect::<Fallible<_>>();
        Ok(match formula {
            Formula::From(argument, sources) => self.came_from(argument, &self.set_of(sources), slots)?,
            Formula::Holds(..) | Formula::Given(_) | Formula::Null(_) => formula.clone(),
            Formula::Not(inner) => !self.encode(inner, slots)?,
            Formula::All(parts) => Formula::All(each(parts)?),
            Formula::Any(parts) => Formula::Any(each(parts)?),
            Formula::First(choices) => {
                let choice = |(test, outcome): &(Formula, bool)| Ok((self.encode(test, slots)?, *outcome));
                Formula::First(choices.iter().map(choice).collect::<Fallible<_>>()?)
            }
        })
    }

    /// Each item of `argument` came from one of `list`.
    fn came_from(&self, argument: &str, list: &SourceSet, slots: Slots) -> Fallible<Formula> {
        let Shapes { no_items, no_empty_string, at_most_one_item, .. } = self.shapes;
        let in_slot =
            |slot| Formula::Any(list.iter().map(|it| Formula::Given(self.unknown(argument, slot, *it))).collect());
        let mut needs = vec![holds(argument, no_empty_string), in_slot(0)];
        match slots {
            Slots::First(0) => return Ok(holds(argument, no_items)),
            Slots::First(count) => {
                for slot in 1..count {
                    let too_short = compile(&json!({"maxItems": slot, "items": {"not": {"type": "array"}}}))?;
                    let is_unused = [holds(argument, at_most_one_item), holds(argument, &too_short)];
                    needs.push(Formula::Any(is_unused.into_iter().chain([in_slot(slot)]).collect()));
                }
            }
            Slots::OneAndTheRest => {
                // Items that all came from one list also all came from any list that includes it.
                let included = self.lists[argument].iter().enumerate().filter(|(_, other)| other.is_subset(list));
                let rest = included.map(|(index, _)| Formula::Given(format!("{}rest {index} {argument}", self.prefix)));
                needs.push(Formula::Any(rest.chain([holds(argument, at_most_one_item)]).collect()));
            }
        }
        Ok(Formula::Any(vec![holds(argument, no_items), Formula::All(needs)]))
    }

    /// An example of the formula, from a solution of `goal`, which is its encoding with so many `slots`.
    ///
    /// In a real conversation a value has the same origins whichever argument holds it. An example that respects this
    /// is preferred, but the facts about two arguments count as independent, so one that does not is still an answer.
    fn example(&self, mut goal: Formula, slots: usize) -> Answer<Example> {
        let mut best = None;
        for _ in 0..MAX_SEPARATIONS {
            let mut args = match find_arguments(&goal, self.deadline) {
                Ok(Some(args)) => args,
                failure => return if best.is_some() { Ok(best) } else { failure.map(|_| None) },
            };
            let solution = args.clone();
            args.retain(|name, _| !name.starts_with(&self.prefix));
            let Some(facts) = self.needed(&args, self.facts(&solution, slots)) else { break };
            let shared: Vec<Fact> = facts.iter().flat_map(|fact| self.in_each_argument(&args, *fact)).collect();
            if self.is_example(&args, &shared) {
                return Ok(Some(self.with_origins(&args, &shared)));
            }
            let mut separations = vec![goal];
            for fact in &facts {
                separations.extend(self.separations(&args, *fact)?);
            }
            goal = Formula::All(separations);
            best = best.or(Some(self.with_origins(&args, &facts)));
        }
        best.map(Some).ok_or(UNCONFIRMED)
    }

    /// Formulas that keep the fact's value out of either its own argument or each other one that holds it in `args`.
    fn separations(&self, args: &Args, fact: Fact<'_>) -> Fallible<Vec<Formula>> {
        let is_it = json!({"const": fact.value});
        let lacks = compile(&json!({"not": {"anyOf": [is_it, {"type": "array", "contains": is_it}]}}))?;
        let others = self.in_each_argument(args, fact).filter(|other| other.argument != fact.argument);
        Ok(others
            .map(|other| Formula::Any(vec![holds(fact.argument, &lacks), holds(other.argument, &lacks)]))
            .collect())
    }

    /// The origins that the unknowns in `solution` stand for.
    fn facts<'s>(&'s self, solution: &'s Args, slots: usize) -> Vec<Fact<'s>> {
        let mut facts = Vec::new();
        for &argument in self.lists.keys() {
            let mut distinct: Vec<&Value> = Vec::new();
            for value in solution.get(argument).into_iter().flat_map(items) {
                if distinct.iter().any(|earlier| same(earlier, value)) {
                    continue;
                }
                let slot = if distinct.len() < slots { distinct.len() } else { 0 };
                let is_assumed = |source: &usize| solution.contains_key(&self.unknown(argument, slot, *source));
                facts.extend((0..self.spellings.len()).filter(is_assumed).map(|source| Fact {
                    argument,
                    value,
                    source,
                }));
                distinct.push(value);
            }
        }
        facts
    }

    /// `facts` less those that the example can do without, or `None` if they do not make it one.
    fn needed<'s>(&self, args: &Args, mut facts: Vec<Fact<'s>>) -> Option<Vec<Fact<'s>>> {
        if !self.is_example(args, &facts) {
            return None;
        }
        for index in (0..facts.len().min(MAX_MINIMIZED)).rev() {
            let fact = facts.remove(index);
            if !self.is_example(args, &facts) {
                facts.insert(index, fact);
            }
        }
        Some(facts)
    }

    /// `fact`, for each argument that holds its value and is tested against its source.
    fn in_each_argument<'s>(&'s self, args: &Args, fact: Fact<'s>) -> impl Iterator<Item = Fact<'s>> {
        let concerned = self.lists.iter().filter(move |(name, lists)| {
            lists.iter().any(|list| list.contains(&fact.source))
                && args.get(**name).into_iter().flat_map(items).any(|item| same(item, fact.value))
        });
        concerned.map(move |(argument, _)| Fact { argument, ..fact })
    }

    fn is_example(&self, args: &Args, facts: &[Fact]) -> bool {
        self.formula.holds(args, &self.origins(facts)) == Ok(true)
    }

    fn with_origins(&self, args: &Args, facts: &[Fact]) -> Example {
        Example { args: args.clone(), origins: self.origins(facts).into_iter().map(AssumedOrigin).collect() }
    }

    fn origins(&self, facts: &[Fact]) -> Vec<Origin> {
        let mut origins = Vec::new();
        for Fact { argument, value, source } in facts {
            for &source in &self.spellings[*source] {
                let origin =
                    Origin { argument: (*argument).to_owned(), value: (*value).clone(), source: source.clone() };
                if !origins.contains(&origin) {
                    origins.push(origin);
                }
            }
        }
        origins
    }
}

fn text(source: &Source) -> String {
    source.to_value().to_string()
}

/// The fields of [`Encoding`] that have these names.
struct Spellings<'a> {
    spellings: Vec<Vec<&'a Source>>,
    indices: HashMap<String, usize>,
}

/// Two sources are one if they name the same tool and field, and their conditions translate to the same term.
fn group_spellings(written: BTreeMap<String, &Source>, deadline: Deadline) -> Fallible<Spellings<'_>> {
    let parts = written.values().map(|source| match source {
        Source::User => (None, Formula::All(Vec::new())),
        Source::Tool { tool, field, conditions } => {
            (Some((tool, field)), Formula::All(conditions.iter().map(|(name, it)| holds(name, it)).collect()))
        }
    });
    let (names, conditions): (Vec<_>, Vec<_>) = parts.unzip();
    let meanings = names.into_iter().zip(translate::to_comparable(&conditions, deadline)?);
    let mut spellings = Vec::<Vec<&Source>>::new();
    let mut indices = HashMap::new();
    let mut groups = HashMap::new();
    for ((text, source), meaning) in written.iter().zip(meanings) {
        let index = *groups.entry(meaning).or_insert(spellings.len());
        if index == spellings.len() {
            spellings.push(Vec::new());
        }
        spellings[index].push(*source);
        indices.insert(text.clone(), index);
    }
    Ok(Spellings { spellings, indices })
}
