//! Patterns for strings that typically do or do not have each JSON Schema `format`.
//!
//! The prover can test a format but cannot reason about it, so `search` tries strings that match these patterns.
//!
//! Invariant: they only guide the search for an example. No proof rests on them, so they need not be exact.

use std::sync::LazyLock;

use crate::policy::schema::pattern::Pattern;

const DATE: &str = r"20[2-9]\d-(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])";
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\dZ";
const HOST: &str = r"[a-z0-9]+([.-][a-z0-9]+)*";

static EXAMPLES: LazyLock<Vec<(&str, Pattern)>> = LazyLock::new(|| {
    let shapes = [
        ("email idn-email", r"[a-z]+@example\.com".to_owned()),
        ("email idn-email", format!(r"\w+([.+-]\w+)*@{HOST}")),
        ("idn-email", r"é@example\.com".to_owned()),
        ("hostname idn-hostname", HOST.to_owned()),
        ("idn-hostname", r"é\.com".to_owned()),
        ("uri iri uri-reference iri-reference uri-template", r"https://example\.com/[a-z]*".to_owned()),
        ("uri iri uri-reference iri-reference uri-template", format!(r"[a-z]+://{HOST}(/[\w./-]*)?")),
        ("iri iri-reference", r"https://example\.com/é".to_owned()),
        ("date", DATE.to_owned()),
        ("time", TIME.to_owned()),
        ("date-time", format!("{DATE}T{TIME}")),
        ("duration", r"P[1-9]\d*D".to_owned()),
        ("ipv4", r"((\d|[1-9]\d|1\d\d|2[0-4]\d|25[0-5])\.){3}(\d|[1-9]\d|1\d\d|2[0-4]\d|25[0-5])".to_owned()),
        ("ipv6", r"([0-9a-f]{1,4})?::[0-9a-f]{1,4}".to_owned()),
        ("uuid", r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}".to_owned()),
        ("json-pointer", r"(/\w+)+".to_owned()),
        ("relative-json-pointer", r"\d(/\w+)*".to_owned()),
    ];
    let compile = |(formats, shape)| Some((formats, Pattern::new(&format!("{shape}$"), true).ok()?));
    shapes.into_iter().filter_map(compile).collect()
});

/// What formats refuse, however lax they are.
static NON_EXAMPLES: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    [r"[<\\]$", r"^\(", r"[ <(]"].iter().filter_map(|shape| Pattern::new(shape, false).ok()).collect()
});

/// Patterns for strings that are likely to have `format`, or likely not to, and which of the two.
pub(super) fn shapes(format: &str) -> impl Iterator<Item = (&'static Pattern, bool)> {
    let fitting = EXAMPLES.iter().filter(move |(formats, _)| formats.split(' ').any(|name| name == format));
    fitting.map(|(_, shape)| (shape, true)).chain(NON_EXAMPLES.iter().map(|shape| (shape, false)))
}
