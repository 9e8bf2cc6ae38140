//! The traps that show from a rule's text and its tool's definition, with no proof needed.

use serde_json::Value;

use super::domain;
use crate::common::call::ToolDefinition;
use crate::common::text::clip;
use crate::policy::schema::pattern::{Pattern, Regex};
use crate::policy::schema::{Keyword, Kind, Node, ROOT, Schema};
use crate::policy::{Rule, Verdict};

/// How many subschemas of one condition are read.
const MAX_NODES: usize = 200;

/// The kind and the message of each trap in `rule`.
pub(super) fn wording(rule: &Rule, tool: Option<&ToolDefinition>) -> Vec<(&'static str, String)> {
    let mut traps: Vec<_> =
        tool.and_then(|tool| rule.stray_argument(tool)).map(|fault| ("unknown_argument", fault)).into_iter().collect();
    for (name, schema) in &rule.conditions {
        let argument = tool.and_then(|tool| tool.argument(name));
        let is_optional = argument.is_some_and(|a| a.get("default").is_none_or(Value::is_null))
            && !tool.is_some_and(|t| t.requires(name));
        if is_optional && !rule.required.contains(name) && schema.source != false {
            let fix = format!("add \"required\": [\"{name}\"]");
            let message = format!("a call that leaves out the optional `{name}` meets its condition; {fix}");
            traps.push(("optional_argument", message));
        }
        let declared = tool.zip(argument).map(|(tool, argument)| domain::agreed(tool, argument)).unwrap_or_default();
        let place = Place { name, declared: &declared, permits: rule.verdict == Verdict::Allow, pinned: [false; 2] };
        Reader { schema, seen: Vec::new(), traps: &mut traps }.read(ROOT, place);
    }
    traps
}

/// The value that a subschema is about, and what surrounds that subschema.
#[derive(Clone, Copy)]
struct Place<'a> {
    name: &'a str,
    /// The value's schema in the tool's definition, or null.
    declared: &'a Value,
    /// Whether a match here works towards letting the call through.
    permits: bool,
    /// Whether a neighbouring pattern fixes how the value starts, and how it ends.
    pinned: [bool; 2],
}

struct Reader<'a> {
    schema: &'a Schema,
    seen: Vec<Node>,
    traps: &'a mut Vec<(&'static str, String)>,
}

impl Reader<'_> {
    fn read(&mut self, node: Node, mut place: Place<'_>) {
        if self.seen.contains(&node) || self.seen.len() > MAX_NODES {
            return;
        }
        self.seen.push(node);
        let (schema, name, kinds) = (self.schema, place.name, kinds_of(place.declared));
        let siblings = |keyword: &Keyword| if let Keyword::AllOf(nodes) = keyword { nodes.clone() } else { Vec::new() };
        let together = schema.keywords(node).iter().flat_map(siblings).chain([node]);
        for keyword in together.flat_map(|node| schema.keywords(node)) {
            if let Keyword::Pattern(pattern) = keyword {
                place.pinned[0] |= fixes_start(&pattern.tree);
                place.pinned[1] |= !ends_in_letter(&pattern.tree);
            }
        }
        for keyword in schema.keywords(node) {
            match keyword {
                _ if !kinds.is_empty() && !fits(keyword, &kinds) => {
                    let types = kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" or ");
                    let demand = schema.keyword_words(keyword, 0);
                    let message = format!("`{name}` is of type {types}, which \"must {demand}\" does not fit");
                    self.traps.push(("type_mismatch", message));
                }
                Keyword::AllOf(nodes) | Keyword::AnyOf(nodes) | Keyword::OneOf(nodes) => {
                    nodes.iter().for_each(|node| self.read(*node, place));
                }
                Keyword::Ref(node) => self.read(*node, place),
                Keyword::If { then, otherwise, .. } => then.iter().chain(otherwise).for_each(|n| self.read(*n, place)),
                Keyword::Not(node) => self.read(*node, Place { permits: !place.permits, ..place }),
                Keyword::Items { prefix, rest } => {
                    let listed = place.declared.get("prefixItems").is_some();
                    let declared = if listed { &Value::Null } else { &place.declared["items"] };
                    let item = Place { name: &format!("{name}[]"), declared, pinned: [false; 2], ..place };
                    prefix.iter().chain(rest).for_each(|node| self.read(*node, item));
                }
                Keyword::Properties { named, .. } => {
                    for (key, node) in named {
                        let (name, declared) = (&format!("{name}.{key}"), &place.declared["properties"][key]);
                        self.read(*node, Place { name, declared, pinned: [false; 2], ..place });
                    }
                }
                Keyword::Pattern(pattern) if place.permits => {
                    self.traps.extend(looseness(pattern, place).map(|message| ("unanchored", message)));
                }
                _ => {}
            }
        }
    }
}

/// How a pattern that lets calls through matches more than it seems to.
fn looseness(pattern: &Pattern, Place { name, pinned, .. }: Place<'_>) -> Option<String> {
    let source = clip(&pattern.source, 200);
    if !pinned[0] {
        return Some(format!(
            "the unanchored `{source}` matches anywhere in `{name}`; start it with ^, or with ^.* if that is meant"
        ));
    }
    // A prefix is what is meant of a path or a command, but the end of a host name says whose it is.
    let text = pattern.source.replace('\\', "");
    let host = text.rsplit_once("://").or_else(|| text.rsplit_once('@')).map(|(_, host)| host);
    let ends_in_host = name == "host" || host.is_some_and(|host| host.contains('.') && !host.contains(['/', ' ']));
    (ends_in_host && !pinned[1]).then(|| {
        format!(
            "`{source}` is unanchored at its end, so the host in `{name}` may go on into another domain; end it with $"
        )
    })
}

/// The types that a definition permits; none if it does not say.
fn kinds_of(declared: &Value) -> Vec<Kind> {
    let parts = |key: &str| declared[key].as_array().into_iter().flatten().map(kinds_of);
    let names = declared["type"].as_array().map_or(std::slice::from_ref(&declared["type"]), Vec::as_slice);
    let own = names.iter().filter_map(|name| Kind::named(name.as_str()?)).collect();
    let either: Option<Vec<_>> = parts("anyOf").map(|kinds| (!kinds.is_empty()).then_some(kinds)).collect();
    let mut sources = [own, either.unwrap_or_default().concat()].into_iter().chain(parts("allOf"));
    sources.find(|kinds| !kinds.is_empty()).unwrap_or_default()
}

fn fits(keyword: &Keyword, declared: &[Kind]) -> bool {
    let widen = |kind: Kind| if kind == Kind::Integer { Kind::Number } else { kind };
    let has = |kind: Kind| declared.iter().any(|known| widen(*known) == widen(kind));
    match keyword {
        Keyword::Type(kinds) => kinds.iter().copied().any(has),
        Keyword::Enum(members) => members.iter().all(|member| declared.iter().any(|kind| kind.holds(member))),
        Keyword::Bound { .. } | Keyword::MultipleOf(_) => has(Kind::Number),
        Keyword::Size { of, .. } => has(*of),
        Keyword::Pattern(_) => has(Kind::String),
        Keyword::Items { .. } | Keyword::Contains { .. } | Keyword::UniqueItems => has(Kind::Array),
        Keyword::Properties { .. } | Keyword::PropertyNames(_) | Keyword::Required(_) | Keyword::Dependent(..) => {
            has(Kind::Object)
        }
        _ => true,
    }
}

/// Whether the pattern is anchored at the start, or opens with `.*` to say that any start will do.
fn fixes_start(regex: &Regex) -> bool {
    let is_wildcard = |item: &Regex| {
        let Regex::Repeat { inner, max: None, .. } = item else { return false };
        matches!(&**inner, Regex::Class(class) if class.iter().any(|range| range.start() <= ' ' && range.end() >= '~'))
    };
    match regex {
        Regex::Start => true,
        Regex::Sequence(items) => items.first().is_some_and(is_wildcard) || items.iter().any(fixes_start),
        Regex::Either(choices) => choices.iter().all(fixes_start),
        Regex::Capture(inner) => fixes_start(inner),
        _ => false,
    }
}

/// Whether a match can stop at a letter that is written out, with no `$` or separator after it.
fn ends_in_letter(regex: &Regex) -> bool {
    match regex {
        Regex::Char(c) => c.is_alphanumeric(),
        Regex::Sequence(items) => items.last().is_some_and(ends_in_letter),
        Regex::Either(_) | Regex::Capture(_) => regex.children().iter().any(ends_in_letter),
        _ => false,
    }
}
