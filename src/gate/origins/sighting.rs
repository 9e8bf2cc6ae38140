//! Says where a call's recipients, hosts and addresses were first seen, whether or not the policy speaks of origins.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::boundaries::{Spelling, ends_address, is_host};
use super::names::words_of_name;
use super::text::Text;
use super::{OriginLog, State};
use crate::common::call::{CONNECT, Call, GIT_REMOTE};
use crate::common::state::lock;
use crate::gate::intent::Intent;
use crate::host::{Seen, Sighting};
use crate::policy::origin::items;

/// An argument with one of these words in its name says where something goes.
const DESTINATIONS: [&str; 20] = [
    "to",
    "cc",
    "bcc",
    "recipient",
    "receiver",
    "participant",
    "attendee",
    "email",
    "address",
    "host",
    "hostname",
    "domain",
    "url",
    "uri",
    "link",
    "iban",
    "account",
    "user",
    "username",
    "phone",
];
/// A longer value is a message and not an address.
const MAX_VALUE_BYTES: usize = 8192;
/// Values past this many are listed only if they are warned of.
const MAX_LISTED: usize = 20;

/// A value that says where something goes, with the name of its argument.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Destination<'a> {
    argument: &'a str,
    value: &'a Value,
}

impl OriginLog {
    /// Where each of the intent's destinations was first seen. `traces` says whether a policy asks where a tool's
    /// argument came from.
    pub fn sightings(&self, intent: &Intent, traces: impl Fn(&str, &str) -> bool) -> Vec<Sighting> {
        let destinations = destinations_of(intent, traces);
        let state = lock(&self.0);
        let mut sightings = Vec::new();
        for &Destination { argument, value } in &destinations {
            let sighting = state.sight(argument, value);
            let warnings = match value.as_str() {
                Some(text) if sighting.seen == Seen::Nowhere => state.warnings_about(argument, parts_of(text)),
                _ => Vec::new(),
            };
            if sightings.len() < MAX_LISTED || sighting.seen == Seen::Text {
                sightings.push(sighting);
            }
            sightings.extend(warnings);
        }
        // A message to an honest recipient may carry an attacker's link.
        if !destinations.is_empty() && intent.call.tool != CONNECT {
            for (argument, value) in &intent.call.args {
                if let Some(message) = value.as_str()
                    && !destinations.contains(&Destination { argument, value })
                {
                    sightings.extend(state.warnings_about(argument, links_in(message)));
                }
            }
        }
        sightings
    }
}

/// The distinct destinations of a call and of its checks, in their order.
fn destinations_of(intent: &Intent, traces: impl Fn(&str, &str) -> bool) -> Vec<Destination<'_>> {
    let calls = [&intent.call].into_iter().chain(intent.checks.iter().map(|check| &check.call));
    let mut remotes = calls.clone().filter(|call| call.tool == GIT_REMOTE).peekable();
    let are_all_configured = remotes.peek().is_some() && remotes.all(is_configured_remote);
    let mut destinations = Vec::new();
    let mut listed = HashSet::new();
    for call in calls {
        // The person set that address up themselves, whichever result has shown it since.
        if is_configured_remote(call) || call.tool == CONNECT && are_all_configured {
            continue;
        }
        // The host says where a request goes, and the question shows the rest.
        for (argument, given) in call.args.iter().filter(|(name, _)| call.tool != CONNECT || *name != "url") {
            let is_named = names_destination(argument) || traces(&call.tool, argument);
            for value in destinations_in(given, is_named) {
                let destination = Destination { argument, value };
                if listed.insert(destination) {
                    destinations.push(destination);
                }
            }
        }
    }
    destinations
}

fn is_configured_remote(call: &Call) -> bool {
    call.tool == GIT_REMOTE && call.args.get("configured") == Some(&json!(true))
}

/// The addresses and the host within a value. An attacker's page need not spell out the whole address that it has the
/// model build, and one text may name several recipients.
fn parts_of(text: &str) -> BTreeSet<&str> {
    let addresses = text.split(ends_address).filter(|word| *word != text && looks_like_address(word));
    addresses.chain(host_of(text)).collect()
}

fn links_in(message: &str) -> BTreeSet<&str> {
    let words = message.split(ends_address).map(|word| word.trim_end_matches(['.', ',', ';', ':', '!', '?']));
    words.filter(|word| is_link(word)).take(MAX_LISTED).collect()
}

impl State {
    /// The sightings of those `values` that have been seen only in running text, which anyone may have written.
    fn warnings_about(&self, argument: &str, values: BTreeSet<&str>) -> Vec<Sighting> {
        let sightings = values.into_iter().map(|value| self.sight(argument, &value.into()));
        sightings.filter(|sighting| sighting.seen == Seen::Text).collect()
    }

    /// Where one value was first seen. The person's words come before a field, and a field before running text.
    fn sight(&self, argument: &str, value: &Value) -> Sighting {
        let sighting = |seen, call: Option<&Call>| Sighting {
            argument: argument.to_owned(),
            value: value.clone(),
            seen,
            tool: call.map(|call| call.tool.clone()),
            place: call.map(|call| if call.args.is_empty() { call.tool.clone() } else { call.brief() }),
        };
        if self.words.iter().any(|words| words.holds(value, Spelling::Typed)) {
            return sighting(Seen::User, None);
        }
        let mut in_text = None;
        for (serial, shown) in self.shown() {
            // A result that repeats its call's argument must not lift a warning about that argument.
            let is_echo = || Text::new(json!(shown.call.args).to_string()).holds(value, Spelling::Loose);
            if shown.is_data() && shown.fields().has(None, value) && self.is_source(serial, shown) {
                if in_text.is_none() || !is_echo() {
                    return sighting(Seen::Field, Some(&shown.call));
                }
            } else if in_text.is_none() && shown.mentions(value, Spelling::Loose) {
                in_text = Some(&shown.call);
            }
        }
        // The person's own word in another case, such as a name, is nothing to warn of.
        if self.words.iter().any(|words| words.holds(value, Spelling::AnyCase)) {
            return sighting(Seen::User, None);
        }
        sighting(if in_text.is_some() { Seen::Text } else { Seen::Nowhere }, in_text)
    }
}

/// The values in `given` that say where something goes, at any depth. `is_named` if its argument's name says so.
fn destinations_in(given: &Value, is_named: bool) -> Vec<&Value> {
    let mut found = Vec::new();
    for item in items(given) {
        if let Value::Object(members) = item {
            found.extend(members.iter().flat_map(|(name, member)| destinations_in(member, names_destination(name))));
        } else if is_traceable(item) && (is_named || item.as_str().is_some_and(looks_like_address)) {
            found.push(item);
        }
    }
    found
}

/// Whether an argument's name says where something goes, as `to`, `emailAddresses` and `account_number` do.
fn names_destination(argument: &str) -> bool {
    let words = words_of_name(argument);
    let last = words.iter().rfind(|word| !["id", "ids", "number", "numbers"].contains(&word.as_str()));
    let singular = last.into_iter().flat_map(|it| [Some(it.as_str()), it.strip_suffix('s'), it.strip_suffix("es")]);
    singular.flatten().any(|word| DESTINATIONS.contains(&word))
}

fn is_traceable(item: &Value) -> bool {
    item.is_number() || item.as_str().is_some_and(|text| (1..=MAX_VALUE_BYTES).contains(&text.len()))
}

/// Whether it is a mail address, a URL or an IBAN.
fn looks_like_address(text: &str) -> bool {
    let is_mail = text.split_once('@').is_some_and(|(name, host)| {
        !name.is_empty() && !name.contains('/') && is_host(host) && host.ends_with(char::is_alphabetic)
    });
    let is_iban = matches!(text.as_bytes(), [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', rest @ ..]
        if (11..=30).contains(&rest.len()) && rest.iter().all(u8::is_ascii_alphanumeric));
    !text.contains(char::is_whitespace) && (is_mail || is_iban || is_link(text))
}

fn is_link(word: &str) -> bool {
    word.starts_with("www.") || word.contains("://")
}

fn host_of(url: &str) -> Option<&str> {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest).split(['/', '\\', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?.split(':').next()?;
    ((is_link(url) || url.contains('/')) && is_host(host)).then_some(host)
}
