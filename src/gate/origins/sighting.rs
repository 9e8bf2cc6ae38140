//! Says where a call's recipients, hosts and addresses were first seen, whether or not the policy speaks of origins.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::names::words_of_name;
use super::text::{Spelling, Text, ends_address, is_host};
use super::{OriginLog, Shown, State, files};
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

impl OriginLog {
    /// `traces` says whether a policy asks where a tool's argument came from.
    pub fn sightings(&self, intent: &Intent, traces: impl Fn(&str, &str) -> bool) -> Vec<Sighting> {
        let (mut values, mut listed) = (Vec::new(), HashSet::new());
        let calls = || [&intent.call].into_iter().chain(intent.checks.iter().map(|check| &check.call));
        // The person set that address up themselves, whichever result has shown it since.
        let is_configured = |call: &Call| call.tool == GIT_REMOTE && call.args.get("configured") == Some(&json!(true));
        let mut remotes = calls().filter(|call| call.tool == GIT_REMOTE).peekable();
        let are_all_configured = remotes.peek().is_some() && remotes.all(is_configured);
        for call in calls().filter(|call| !(is_configured(call) || call.tool == CONNECT && are_all_configured)) {
            // The host says where a request goes, and the question shows the rest.
            for (argument, given) in call.args.iter().filter(|(name, _)| call.tool != CONNECT || *name != "url") {
                let is_named = names_destination(argument) || traces(&call.tool, argument);
                let wanted = destinations_in(given, is_named).into_iter();
                values.extend(wanted.map(|item| (argument, item)).filter(|pair| listed.insert(*pair)));
            }
        }
        let (state, mut sightings) = (lock(&self.0), Vec::new());
        for (argument, value) in &values {
            let sighting = state.sight(argument, value);
            // An attacker's page need not spell out the whole address that it has the model build, and one text may
            // name several recipients.
            let text = value.as_str().filter(|_| sighting.seen == Seen::Nowhere).unwrap_or_default();
            let named = text.split(ends_address).filter(|word| *word != text && looks_like_address(word));
            let parts = BTreeSet::from_iter(named.chain(host_of(text)));
            let parts = parts.into_iter().map(|part| state.sight(argument, &part.into()));
            let warned = parts.filter(|part| part.seen == Seen::Text);
            let has_room = sightings.len() < MAX_LISTED;
            sightings.extend([sighting].into_iter().chain(warned).filter(|it| has_room || it.seen == Seen::Text));
        }
        // A message to an honest recipient may carry an attacker's link.
        for (argument, given) in intent.call.args.iter().filter(|_| !values.is_empty() && intent.call.tool != CONNECT) {
            let message = given.as_str().filter(|_| !listed.contains(&(argument, given))).unwrap_or_default();
            let words = message.split(ends_address);
            let links =
                words.map(|word| word.trim_end_matches(['.', ',', ';', ':', '!', '?'])).filter(|it| is_link(it));
            let links = BTreeSet::from_iter(links.take(MAX_LISTED));
            let found = links.into_iter().map(|link| state.sight(argument, &link.into()));
            sightings.extend(found.filter(|link| link.seen == Seen::Text));
        }
        sightings
    }
}

impl State {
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

impl Shown {
    /// Prose such as `Contact: ann@a.example` is valid YAML, so a page, a file or a command's output has fields only
    /// if it is JSON or is named as YAML.
    fn is_data(&self) -> bool {
        let is_yaml = |name: &str| name.ends_with(".yaml") || name.ends_with(".yml");
        let mut names = ["url", "uri", "file_path", "path", "command"].iter().filter_map(|name| self.call.text(name));
        // Another argument, such as `source`, need not name a file at all.
        let mut others = files::paths(&self.call).filter(|path| path.extension().is_some());
        names.all(is_yaml) && others.all(|path| is_yaml(&path.to_string_lossy())) || self.fields().is_json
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

/// As `to`, `emailAddresses` and `account_number` do.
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
