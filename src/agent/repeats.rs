//! Notices a model that goes round in circles, however many calls the circle has.
//!
//! A step is a reply's calls with their results. A step that is new is progress, and starts the count again; so polling
//! whose results change is no loop.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::model::ToolCall;

/// How often a step may occur without progress before the model is warned, and before the turn is ended.
struct Limits {
    warn: usize,
    stop: usize,
}

const LIMITS: Limits = Limits { warn: 3, stop: 5 };
/// The limits for a look at a background command, which may be silent for long while it works.
const WAITING_LIMITS: Limits = Limits { warn: 12, stop: 20 };

/// What the loop should do about the latest step.
#[derive(Debug, PartialEq, Eq)]
pub enum Repetition {
    None,
    Warn,
    Stop(usize),
}

#[derive(Default)]
pub struct Repeats {
    /// The hash of every step so far.
    seen: HashSet<u64>,
    /// How often each step has occurred since the last new one.
    stale: HashMap<u64, usize>,
    warned: bool,
}

impl Repeats {
    /// Takes in one step. `polls` says that all its calls only look at background commands.
    pub fn note(&mut self, calls: &[ToolCall], results: &[String], polls: bool) -> Repetition {
        let mut hasher = DefaultHasher::new();
        for call in calls {
            // Parsed, so that other spacing does not make a call new.
            (&call.name, crate::common::json::parse(&call.arguments).map_err(|_| &call.arguments)).hash(&mut hasher);
        }
        results.hash(&mut hasher);
        let step = hasher.finish();
        if self.seen.insert(step) {
            self.stale = HashMap::new();
            self.warned = false;
        }
        let times = *self.stale.entry(step).and_modify(|times| *times += 1).or_insert(1);
        let Limits { warn, stop } = if polls { WAITING_LIMITS } else { LIMITS };
        if times >= stop {
            Repetition::Stop(times)
        } else if times >= warn && !std::mem::replace(&mut self.warned, true) {
            Repetition::Warn
        } else {
            Repetition::None
        }
    }
}
