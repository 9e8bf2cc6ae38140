//! Keeps what a conversation has seen, to say where a value came from: for a rule's `from`, and for a question.
//!
//! Invariant: nothing that the agent wrote becomes a source. Its calls' arguments are never one, and a file stops being
//! one when the agent changes it.

mod addresses;
mod boundaries;
mod fields;
mod files;
mod names;
mod shown;
mod sighting;
#[cfg(test)]
mod tests;
mod text;

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

pub(super) use self::addresses::asks_for;
use self::boundaries::Spelling;
use self::shown::Shown;
use self::text::Text;
use super::intent::Intent;
use crate::common::call::{AGENT_TOOLS, APPLY_PATCH, Call, EDIT_FILE, WRITE_FILE};
use crate::common::state::lock;
use crate::policy::Policy;
use crate::policy::origin::{ANY_FIELD, Origins, Source};
use crate::policy::schema::Undecided;

/// Past this much text, the oldest results are forgotten.
const MAX_BYTES: usize = 128 << 20;

/// The person's messages, the results and the changes to files that one conversation has seen.
#[derive(Debug, Default)]
pub struct OriginLog(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// The person's own messages.
    words: Vec<Text>,
    /// The web addresses in those messages.
    addresses: Vec<Url>,
    /// The observations that are still kept, oldest first, each with its serial number.
    events: VecDeque<(usize, Arc<Observation>)>,
    /// How many observations there have been, which is the serial number of the next.
    count: usize,
    /// The size of the texts in `events`.
    bytes: usize,
    /// By file name, each changed file with the serial number of its first change.
    changed: HashMap<OsString, Vec<(PathBuf, usize)>>,
    /// Each folder with a changed file below it, and the serial number of the first such change.
    changed_folders: HashMap<PathBuf, usize>,
    /// The serial number of the first change to a file that was named by an absolute path.
    first_absolute_change: Option<usize>,
    /// The same for a relative path.
    first_relative_change: Option<usize>,
    /// Some results have been forgotten, or were never taken in.
    is_incomplete: bool,
    /// It is not known which files the agent has changed.
    distrusts_files: bool,
}

/// Something that bears on origins, in the form in which a conversation stores it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    Shown(Box<Shown>),
    Changed(Vec<PathBuf>),
}

/// A call that is about to run.
pub struct Running {
    call: Call,
    shown: Vec<PathBuf>,
    written: Vec<PathBuf>,
}

impl Running {
    pub fn of(intent: &Intent) -> Self {
        Self { call: intent.call.clone(), shown: files::shown(intent), written: files::written(intent) }
    }
}

impl OriginLog {
    /// Takes in one of the person's own messages.
    pub fn add_words(&self, words: &str) {
        let state = &mut *lock(&self.0);
        state.words.push(Text::new(words.to_owned()));
        state.addresses.extend(addresses::addresses_in(words));
    }

    /// Whether the person has typed an address on the host and port of `connect`.
    pub(super) fn has_address_at(&self, connect: &Call) -> bool {
        let is_there = |url: &Url| {
            url.host_str().map(|host| host.trim_matches(['[', ']'])) == connect.text("host")
                && connect.args.get("port").and_then(Value::as_u64) == url.port_or_known_default().map(u64::from)
        };
        lock(&self.0).addresses.iter().any(is_there)
    }

    /// Takes in a text that the model gets without a call, such as piped input. It is no source.
    pub fn add_text(&self, name: &str, text: &str) {
        let shown = Shown::new(Call::new(name, Default::default()), Vec::new(), false, text.to_owned());
        self.add(Arc::new(Observation::Shown(shown.into())));
    }

    /// Notes that the agent has changed these files, or may have.
    pub fn add_changes(&self, paths: impl IntoIterator<Item = PathBuf>) {
        // A stored path must be text, and only such a path can stand in a call.
        let paths = paths.into_iter().filter(|path| path.to_str().is_some());
        let new = Vec::from_iter(paths.filter(|path| !lock(&self.0).changes_to(path).any(|(known, _)| known == path)));
        if !new.is_empty() {
            self.add(Arc::new(Observation::Changed(new)));
        }
    }

    /// Comes before the call runs, since it may change a file and then fail or be killed.
    pub fn begin(&self, running: &mut Running) {
        self.add_changes(std::mem::take(&mut running.written));
    }

    /// Takes in an observation, and forgets the oldest if too much text is kept.
    pub fn add(&self, observation: Arc<Observation>) {
        let state = &mut *lock(&self.0);
        let serial = state.count;
        match &*observation {
            Observation::Shown(shown) => state.bytes += shown.text.as_str().len(),
            Observation::Changed(paths) => {
                for path in paths {
                    state.note_change(path, serial);
                }
            }
        }
        state.events.push_back((serial, observation));
        state.count += 1;
        while state.bytes > MAX_BYTES
            && let Some((_, oldest)) = state.events.pop_front()
        {
            if let Observation::Shown(shown) = &*oldest {
                tracing::debug!(tool = ?shown.call.tool, "an old result is forgotten, and is no longer a source");
                state.bytes -= shown.text.as_str().len();
                state.is_incomplete = true;
            }
        }
    }

    /// Becomes the `stored` log, when its conversation is picked up again.
    pub fn replace_by(&self, stored: Self) {
        std::mem::swap(&mut *lock(&self.0), &mut *lock(&stored.0));
    }

    /// What has been added after the first `known`, which is then brought up to date.
    pub fn since(&self, known: &mut usize) -> Vec<Arc<Observation>> {
        let state = lock(&self.0);
        let first = state.events.partition_point(|(serial, _)| serial < known);
        *known = state.count;
        state.events.range(first..).map(|(_, observation)| observation.clone()).collect()
    }

    /// Notes that results or changes have happened which the log does not have.
    pub fn mark_incomplete(&self) {
        let state = &mut *lock(&self.0);
        state.is_incomplete = true;
        state.distrusts_files = true;
    }

    /// Takes in the result of a call that ran.
    pub fn add_result(&self, running: Running, text: String, is_source: bool, policy: &Policy) {
        let Running { call, shown: files, written } = running;
        self.add_changes(written);
        // These results only repeat or sum up what a model wrote.
        if AGENT_TOOLS.iter().chain(&[WRITE_FILE, EDIT_FILE, APPLY_PATCH]).any(|tool| *tool == call.tool) {
            return;
        }
        let shown = Shown::new(call, files, is_source, text);
        // What the policy will look in is indexed now, so that no decision waits for that.
        for source in policy.sources() {
            if let Source::Tool { tool, field, .. } = source
                && *tool == shown.call.tool
            {
                if field.is_some() {
                    shown.fields();
                } else {
                    for text in shown.texts() {
                        text.index_ahead();
                    }
                }
            }
        }
        self.add(Arc::new(Observation::Shown(shown.into())));
    }
}

impl State {
    fn note_change(&mut self, path: &Path, serial: usize) {
        self.changed.entry(path.file_name().unwrap_or_default().into()).or_default().push((path.to_owned(), serial));
        if path.is_absolute() {
            self.first_absolute_change.get_or_insert(serial);
        } else {
            self.first_relative_change.get_or_insert(serial);
        }
        for folder in path.ancestors().skip(1) {
            self.changed_folders.entry(folder.to_owned()).or_insert(serial);
        }
    }

    fn changes_to(&self, path: &Path) -> impl Iterator<Item = &(PathBuf, usize)> {
        let namesakes = self.changed.get(path.file_name().unwrap_or_default()).into_iter().flatten();
        namesakes.filter(move |(changed, _)| files::may_be_same(changed, path))
    }

    fn shown(&self) -> impl DoubleEndedIterator<Item = (usize, &Shown)> {
        self.events.iter().filter_map(|(serial, observation)| match &**observation {
            Observation::Shown(shown) => Some((*serial, &**shown)),
            Observation::Changed(_) => None,
        })
    }

    /// A file that is changed at any time is no source, and neither is a folder in which one had been changed before.
    fn is_source(&self, serial: usize, shown: &Shown) -> bool {
        shown.is_source && !shown.files.iter().any(|path| self.is_tainted(path, serial))
    }

    /// Whether the agent may have written what the observation with this serial number shows of `path`.
    fn is_tainted(&self, path: &Path, serial: usize) -> bool {
        let is_before = |change: Option<usize>| change.is_some_and(|change| change < serial);
        // Moving a folder changes all that is below it.
        let mut holders = path.ancestors().filter(|holder| holder.file_name().is_some());
        // A folder can be compared only with paths that are written the same way.
        let other_kind = if path.is_absolute() { self.first_relative_change } else { self.first_absolute_change };
        self.distrusts_files
            || holders.any(|holder| self.changes_to(holder).next().is_some())
            || is_before(self.changed_folders.get(path).copied())
            || path.extension().is_none() && is_before(other_kind)
    }
}

impl Origins for OriginLog {
    fn came_from(&self, argument: &str, value: &Value, source: &Source) -> Result<bool, Undecided> {
        let state = lock(&self.0);
        let Source::Tool { tool, field, conditions } = source else {
            // "Fix setup.py" must not open a connection to the host of that name.
            let is_ambiguous = argument == "host" && value.as_str().is_some_and(boundaries::may_be_file_name);
            let spelling = if is_ambiguous { Spelling::InAddress } else { Spelling::Typed };
            return Ok(state.words.iter().any(|words| words.holds(value, spelling)));
        };
        let words = text::needed_words(value);
        for (serial, shown) in state.shown().rev().filter(|(_, shown)| shown.call.tool == *tool) {
            let has_value = match field {
                Some(field) => shown.fields().has(Some(field.as_str()).filter(|field| *field != ANY_FIELD), value),
                None => shown.texts().any(|text| text.may_have(&words)) && shown.mentions(value, Spelling::Exact),
            };
            if has_value
                && (state.is_source(serial, shown) || shown.gives_new_id(value))
                && shown.call_meets(conditions)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_typed_address(&self, url: &Value) -> Result<bool, Undecided> {
        let url = url.as_str().unwrap_or_default();
        Ok(lock(&self.0).addresses.iter().any(|typed| asks_for(typed.as_str(), url)))
    }

    fn is_complete(&self) -> bool {
        !lock(&self.0).is_incomplete
    }
}
