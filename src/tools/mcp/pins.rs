//! Each outside tool's definition as it was first seen or last accepted, so that a server cannot swap it unnoticed.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::state::List;

/// A key of a pinned definition. A stored pin may lack it, and then takes the first value that is seen.
pub const BEHAVIOUR: &str = "behaviour";

#[derive(Clone, Serialize, Deserialize)]
pub struct Pin {
    pub tool: String,
    pub definition: Value,
}

pub struct Pins(List<Pin>);

impl Pins {
    pub fn under(state: &Path) -> Self {
        Self(List::at(state.join("mcp-tools.json")))
    }

    /// Pins those that are new, and gives all the pins.
    pub fn see(&self, seen: &[Pin]) -> io::Result<Vec<Pin>> {
        let completes = |seen: &Pin, pin: &Pin| {
            let mut without_key = seen.definition.clone();
            without_key.as_object_mut().map(|members| members.shift_remove(BEHAVIOUR));
            pin.definition == without_key
        };
        let new = |pins: &[Pin]| -> Vec<Pin> {
            let is_new = |seen: &&Pin| pins.iter().all(|pin| pin.tool != seen.tool || completes(seen, pin));
            seen.iter().filter(is_new).cloned().collect()
        };
        let pins = self.0.read()?;
        if new(&pins).is_empty() {
            return Ok(pins);
        }
        self.0.update(|pins| {
            let new = new(pins);
            pins.retain(|pin| new.iter().all(|new| new.tool != pin.tool));
            pins.extend(new);
        })?;
        self.0.read()
    }

    pub fn accept(&self, accepted: Pin) -> io::Result<()> {
        self.0.update(|pins| {
            pins.retain(|pin| pin.tool != accepted.tool);
            pins.push(accepted);
        })
    }
}
