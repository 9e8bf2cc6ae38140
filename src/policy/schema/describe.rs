//! Says what a schema demands, in words that follow "must".

use serde_json::Value;

use super::tree::{Keyword, Kind, NodeId, ROOT, Schema};
use crate::common::text::clip;

impl Schema {
    /// Such as "match `^src/` and have at most 80 characters".
    pub fn describe(&self) -> String {
        let from_start = self.source.as_str().is_some_and(|pattern| !pattern.starts_with('^'));
        self.describe_node(ROOT, 0) + if from_start { " from its start" } else { "" }
    }

    /// The demand that `value` misses.
    pub fn unmet(&self, value: &Value) -> String {
        self.failing(value).map_or_else(|| self.describe(), |keyword| self.describe_keyword(keyword, 0))
    }

    fn describe_node(&self, node: NodeId, depth: usize) -> String {
        let keywords = match self.keywords(node) {
            _ if depth > 4 => return "…".to_owned(),
            [] => return "be anything".to_owned(),
            [Keyword::Type(_), rest @ ..] if matches!(rest, [Keyword::Pattern(_) | Keyword::Enum(_), ..]) => rest,
            keywords => keywords,
        };
        keywords.iter().map(|keyword| self.describe_keyword(keyword, depth)).collect::<Vec<_>>().join(" and ")
    }

    pub fn describe_keyword(&self, keyword: &Keyword, depth: usize) -> String {
        let inner = |node: &NodeId| self.describe_node(*node, depth + 1);
        let listed = |nodes: &[NodeId], separator| first_few(nodes.iter().map(inner), separator);
        let most = |upper: &bool| if *upper { "at most" } else { "at least" };
        match keyword {
            Keyword::Never => "be left out".to_owned(),
            Keyword::Type(kinds) => {
                format!("be of type {}", first_few(kinds.iter().map(|k| k.name().to_owned()), " or "))
            }
            Keyword::Enum(members) => {
                let shown = first_few(members.iter().map(|member| clip(&member.to_string(), 200)), ", ");
                format!("be {}{shown}", if members.len() == 1 { "" } else { "one of " })
            }
            Keyword::Bound { limit, upper, exclusive: false } => format!("be {} {limit}", most(upper)),
            Keyword::Bound { limit, upper, .. } => format!("be {} {limit}", if *upper { "below" } else { "above" }),
            Keyword::MultipleOf(step) => format!("be a multiple of {step}"),
            Keyword::Size { of, limit, upper } => {
                let unit = match of {
                    Kind::String => "characters",
                    Kind::Array => "items",
                    _ => "properties",
                };
                format!("have {} {limit} {unit}", most(upper))
            }
            Keyword::Pattern(pattern) => format!("match `{}`", clip(&pattern.source, 200)),
            Keyword::Items { prefix, rest: Some(rest) } if prefix.is_empty() => {
                format!("have only items that {}", inner(rest))
            }
            Keyword::Items { prefix, rest } => {
                let rest = rest.iter().map(|rest| format!(", and further items must {}", inner(rest)));
                format!("have items that in turn {}{}", listed(prefix, ", "), rest.collect::<String>())
            }
            Keyword::Contains { item, min, max } => {
                let max = max.map_or("or more".to_owned(), |max| format!("to {max}"));
                format!("have {min} {max} items that {}", inner(item))
            }
            Keyword::UniqueItems => "have no item twice".to_owned(),
            Keyword::Properties { named, patterned, rest } => {
                let named = named.iter().map(|(name, node)| format!("`{name}` must {}", inner(node)));
                let patterned = patterned.iter().map(|(p, node)| format!("`{}` must {}", p.source, inner(node)));
                let rest = rest.iter().map(|node| format!("any other must {}", inner(node)));
                format!("have properties where {}", first_few(named.chain(patterned).chain(rest), ", "))
            }
            Keyword::PropertyNames(node) => format!("have property names that {}", inner(node)),
            Keyword::Required(names) => {
                format!("have {}", first_few(names.iter().map(|name| format!("`{name}`")), ", "))
            }
            Keyword::Dependent(name, then) => format!("{} if it has `{name}`", inner(then)),
            Keyword::AllOf(nodes) => listed(nodes, " and "),
            Keyword::AnyOf(nodes) => format!("({})", listed(nodes, " or ")),
            Keyword::OneOf(nodes) => format!("do exactly one of ({})", listed(nodes, "; ")),
            Keyword::Not(node) => format!("not {}", inner(node)),
            Keyword::If { test, then, otherwise } => {
                let branch = |node: &Option<NodeId>| node.as_ref().map_or("be anything".to_owned(), inner);
                format!("{} if it does {}, else {}", branch(then), inner(test), branch(otherwise))
            }
            Keyword::Ref(node) => inner(node),
            Keyword::Opaque(delegate) if let Some(format) = delegate.format() => format!("have the format {format}"),
            Keyword::Opaque(delegate) => format!("satisfy {}", clip(&delegate.source.to_string(), 200)),
        }
    }
}

/// The first few of `parts`.
fn first_few(mut parts: impl Iterator<Item = String>, separator: &str) -> String {
    let shown = parts.by_ref().take(8).collect::<Vec<_>>().join(separator);
    if parts.next().is_some() { format!("{shown}{separator}…") } else { shown }
}
