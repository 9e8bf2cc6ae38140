//! Decides whether a value matches a schema, or says that it cannot.

use std::cmp::Ordering;

use serde_json::{Map, Value};

use super::error::Undecided;
use super::number;
use super::pattern::Pattern;
use super::tree::{Keyword, Kind, NodeId, ROOT, Schema};

/// Subschemas entered at once, and in all, for one value. Only references can reach either limit.
const MAX_DEPTH: u32 = 300;
const MAX_STEPS: u32 = 5_000_000;

type Truth = Result<bool, Undecided>;

impl Schema {
    pub fn holds(&self, value: &Value) -> Truth {
        Evaluation::new(self).node(ROOT, value)
    }

    /// The first top-level keyword that `value` does not satisfy.
    pub(super) fn failing(&self, value: &Value) -> Option<&Keyword> {
        self.keywords(ROOT).iter().find(|keyword| Evaluation::new(self).keyword(keyword, value) != Ok(true))
    }
}

struct Evaluation<'a> {
    schema: &'a Schema,
    depth: u32,
    steps: u32,
}

fn all<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Truth) -> Truth {
    for item in items {
        if !test(item)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn within(order: Ordering, upper: bool, exclusive: bool) -> bool {
    if order.is_eq() { !exclusive } else { order.is_lt() == upper }
}

impl<'a> Evaluation<'a> {
    fn new(schema: &'a Schema) -> Self {
        Self { schema, depth: 0, steps: 0 }
    }

    fn step(&mut self) -> Result<(), Undecided> {
        self.steps += 1;
        if self.depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return Err(Undecided("the schema takes too many steps or refers to itself without end"));
        }
        Ok(())
    }

    fn node(&mut self, node: NodeId, value: &Value) -> Truth {
        self.step()?;
        self.depth += 1;
        let truth = all(self.schema.keywords(node), |keyword| self.keyword(keyword, value));
        self.depth -= 1;
        truth
    }

    fn optional(&mut self, node: Option<NodeId>, value: &Value) -> Truth {
        node.map_or(Ok(true), |node| self.node(node, value))
    }

    fn count<'v>(&mut self, mut pairs: impl Iterator<Item = (NodeId, &'v Value)>) -> Result<u64, Undecided> {
        pairs.try_fold(0, |count, (node, value)| Ok(count + u64::from(self.node(node, value)?)))
    }

    fn keyword(&mut self, keyword: &Keyword, value: &Value) -> Truth {
        Ok(match (keyword, value) {
            (Keyword::Never, _) => false,
            (Keyword::Type(kinds), _) => kinds.iter().any(|kind| kind.holds(value)),
            (Keyword::Enum(members), _) => members.iter().any(|member| number::same(member, value)),
            (Keyword::Bound { limit, upper, exclusive }, Value::Number(n)) => {
                within(number::compare(n, limit), *upper, *exclusive)
            }
            (Keyword::MultipleOf(step), Value::Number(n)) => number::is_multiple(n, step),
            (Keyword::Size { of, limit, upper }, _) => {
                let size = match (of, value) {
                    (Kind::String, Value::String(text)) => text.chars().count(),
                    (Kind::Array, Value::Array(items)) => items.len(),
                    (Kind::Object, Value::Object(map)) => map.len(),
                    _ => return Ok(true),
                };
                within((size as u64).cmp(limit), *upper, false)
            }
            (Keyword::Pattern(pattern), Value::String(text)) => pattern.is_match(text)?,
            (Keyword::Items { prefix, rest }, Value::Array(items)) => {
                all(items.iter().enumerate(), |(at, item)| self.optional(prefix.get(at).copied().or(*rest), item))?
            }
            (Keyword::Contains { item, min, max }, Value::Array(items)) => {
                (*min..=max.unwrap_or(u64::MAX)).contains(&self.count(items.iter().map(|value| (*item, value)))?)
            }
            (Keyword::UniqueItems, Value::Array(items)) => all(items.iter().enumerate(), |(at, item)| {
                all(&items[..at], |other| self.step().map(|()| !number::same(item, other)))
            })?,
            (Keyword::Properties { named, patterned, rest }, Value::Object(map)) => {
                self.properties(named, patterned, *rest, map)?
            }
            (Keyword::PropertyNames(node), Value::Object(map)) => {
                all(map.keys(), |name| self.node(*node, &name.as_str().into()))?
            }
            (Keyword::Required(names), Value::Object(map)) => names.iter().all(|name| map.contains_key(name)),
            (Keyword::Dependent(name, then), Value::Object(map)) if map.contains_key(name) => {
                self.node(*then, value)?
            }
            (Keyword::AllOf(nodes), _) => all(nodes, |node| self.node(*node, value))?,
            (Keyword::AnyOf(nodes), _) => !all(nodes, |node| Ok(!self.node(*node, value)?))?,
            (Keyword::OneOf(nodes), _) => self.count(nodes.iter().map(|node| (*node, value)))? == 1,
            (Keyword::Not(node), _) => !self.node(*node, value)?,
            (Keyword::If { test, then, otherwise }, _) => {
                let branch = if self.node(*test, value)? { then } else { otherwise };
                self.optional(*branch, value)?
            }
            (Keyword::Ref(node), _) => self.node(*node, value)?,
            (Keyword::Opaque(delegate), _) => delegate.holds(value)?,
            // A keyword about one type says nothing about the others.
            _ => true,
        })
    }

    fn properties(
        &mut self,
        named: &[(String, NodeId)],
        patterned: &[(Pattern, NodeId)],
        rest: Option<NodeId>,
        map: &Map<String, Value>,
    ) -> Truth {
        all(map, |(name, value)| {
            let mut nodes: Vec<_> = named.iter().filter(|(known, _)| known == name).map(|(_, node)| *node).collect();
            for (pattern, node) in patterned {
                if pattern.is_match(name)? {
                    nodes.push(*node);
                }
            }
            if nodes.is_empty() { self.optional(rest, value) } else { all(nodes, |node| self.node(node, value)) }
        })
    }
}
