//! Finds the mistakes that show from a rule's text and its tool's definition: an unknown argument, a keyword for the
//! wrong type, an unanchored pattern, and a condition or a `from` that an absent argument meets.
//!
//! It walks each condition side by side with the declared schema of its argument.
//!
//! Invariant: these are heuristics for advice. They use no solver, and no proof or verdict rests on them.

use serde_json::Value;

use super::domain;
use crate::common::call::ToolDefinition;
use crate::common::text::clip;
use crate::policy::rule::{Rule, Verdict};
use crate::policy::schema::pattern::{Pattern, Regex};
use crate::policy::schema::{Keyword, Kind, NodeId, ROOT, Schema};

/// How many subschemas of one condition are read.
const MAX_NODES: usize = 200;

/// The kind and the message of each finding about `rule`.
pub(super) fn lint_rule(rule: &Rule, tool: Option<&ToolDefinition>) -> Vec<(&'static str, String)> {
    let unknown = tool.and_then(|tool| rule.unknown_argument(tool));
    let mut findings = Vec::from_iter(unknown.map(|message| ("unknown_argument", message)));
    let if_left_out = |name: &String, test: &str| {
        let tool = tool?;
        let is_optional = tool.argument(name)?.get("default").is_none_or(Value::is_null) && !tool.requires(name);
        let fix = format!("add \"required\": [\"{name}\"]");
        let message = format!("a call that leaves out the optional `{name}` meets its {test}; {fix}");
        (is_optional && !rule.required.contains(name)).then_some(("optional_argument", message))
    };
    // An empty list of sources, like the condition `false`, is a way to say that the argument must be left out.
    for (name, _) in rule.from.iter().filter(|(name, sources)| !sources.is_empty() && rule.condition(name).is_none()) {
        findings.extend(if_left_out(name, "`from`"));
    }
    for (name, schema) in &rule.conditions {
        let argument = tool.and_then(|tool| tool.argument(name));
        findings.extend(if_left_out(name, "condition").filter(|_| schema.source != false));
        let declared =
            tool.zip(argument).map(|(tool, argument)| domain::relaxed_schema(tool, argument)).unwrap_or_default();
        let scope = Scope { name, declared: &declared, permits: rule.verdict == Verdict::Allow, anchored: [false; 2] };
        Linter { schema, seen: Vec::new(), findings: &mut findings }.visit(ROOT, scope);
    }
    findings
}

/// The value that a subschema is about, and what surrounds that subschema.
#[derive(Clone, Copy)]
struct Scope<'a> {
    name: &'a str,
    /// The value's schema in the tool's definition, or null.
    declared: &'a Value,
    /// Whether a match here works towards letting the call through.
    permits: bool,
    /// Whether a neighbouring pattern fixes how the value starts, and how it ends.
    anchored: [bool; 2],
}

struct Linter<'a> {
    schema: &'a Schema,
    seen: Vec<NodeId>,
    findings: &'a mut Vec<(&'static str, String)>,
}

impl Linter<'_> {
    fn visit(&mut self, node: NodeId, mut scope: Scope<'_>) {
        if self.seen.contains(&node) || self.seen.len() > MAX_NODES {
            return;
        }
        self.seen.push(node);
        let schema = self.schema;
        let name = scope.name;
        let kinds = kinds_of(scope.declared);
        let siblings = |keyword: &Keyword| if let Keyword::AllOf(nodes) = keyword { nodes.clone() } else { Vec::new() };
        let together = schema.keywords(node).iter().flat_map(siblings).chain([node]);
        for keyword in together.flat_map(|node| schema.keywords(node)) {
            if let Keyword::Pattern(pattern) = keyword {
                scope.anchored[0] |= anchors_start(&pattern.tree);
                scope.anchored[1] |= !ends_in_letter(&pattern.tree);
            }
        }
        for keyword in schema.keywords(node) {
            match keyword {
                _ if !kinds.is_empty() && !fits(keyword, &kinds) => {
                    let types = kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" or ");
                    let constraint = schema.describe_keyword(keyword, 0);
                    let message = format!("`{name}` is of type {types}, which \"must {constraint}\" does not fit");
                    self.findings.push(("type_mismatch", message));
                }
                Keyword::AllOf(nodes) | Keyword::AnyOf(nodes) | Keyword::OneOf(nodes) => {
                    for node in nodes {
                        self.visit(*node, scope);
                    }
                }
                Keyword::Ref(node) => self.visit(*node, scope),
                Keyword::If { then, otherwise, .. } => {
                    for node in then.iter().chain(otherwise) {
                        self.visit(*node, scope);
                    }
                }
                Keyword::Not(node) => self.visit(*node, Scope { permits: !scope.permits, ..scope }),
                Keyword::Items { prefix, rest } => {
                    let listed = scope.declared.get("prefixItems").is_some();
                    let declared = if listed { &Value::Null } else { &scope.declared["items"] };
                    let item = Scope { name: &format!("{name}[]"), declared, anchored: [false; 2], ..scope };
                    for node in prefix.iter().chain(rest) {
                        self.visit(*node, item);
                    }
                }
                Keyword::Properties { named, .. } => {
                    for (key, node) in named {
                        let name = &format!("{name}.{key}");
                        let declared = &scope.declared["properties"][key];
                        self.visit(*node, Scope { name, declared, anchored: [false; 2], ..scope });
                    }
                }
                Keyword::Pattern(pattern) if scope.permits => {
                    self.findings.extend(missing_anchor(pattern, scope).map(|message| ("unanchored", message)));
                }
                _ => {}
            }
        }
    }
}

/// How a pattern that lets calls through matches more than it seems to.
fn missing_anchor(pattern: &Pattern, Scope { name, anchored, .. }: Scope<'_>) -> Option<String> {
    let source = clip(&pattern.source, 200);
    if !anchored[0] {
        return Some(format!(
            "the unanchored `{source}` matches anywhere in `{name}`; start it with ^, or with ^.* if that is meant"
        ));
    }
    // A prefix is what is meant of a path or a command, but the end of a host name says whose it is.
    let text = pattern.source.replace('\\', "");
    let host = text.rsplit_once("://").or_else(|| text.rsplit_once('@')).map(|(_, host)| host);
    let ends_in_host = name == "host" || host.is_some_and(|host| host.contains('.') && !host.contains(['/', ' ']));
    (ends_in_host && !anchored[1]).then(|| {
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
fn anchors_start(regex: &Regex) -> bool {
    let is_wildcard = |item: &Regex| {
        let Regex::Repeat { inner, max: None, .. } = item else { return false };
        matches!(&**inner, Regex::Class(class) if class.iter().any(|range| range.start() <= ' ' && range.end() >= '~'))
    };
    match regex {
        Regex::Start => true,
        Regex::Sequence(items) => items.first().is_some_and(is_wildcard) || items.iter().any(anchors_start),
        Regex::Alternation(choices) => choices.iter().all(anchors_start),
        Regex::Capture(inner) => anchors_start(inner),
        _ => false,
    }
}

/// Whether a match can stop at a letter that is written out, with no `$` or separator after it.
fn ends_in_letter(regex: &Regex) -> bool {
    match regex {
        Regex::Char(c) => c.is_alphanumeric(),
        Regex::Sequence(items) => items.last().is_some_and(ends_in_letter),
        Regex::Alternation(_) | Regex::Capture(_) => regex.children().iter().any(ends_in_letter),
        _ => false,
    }
}
