//! Each outside tool's definition as it was first seen or last accepted, so that a server cannot swap it unnoticed.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::state::List;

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
        let new = |pins: &[Pin]| -> Vec<Pin> {
            seen.iter().filter(|seen| pins.iter().all(|pin| pin.tool != seen.tool)).cloned().collect()
        };
        let pins = self.0.read()?;
        if new(&pins).is_empty() {
            return Ok(pins);
        }
        self.0.update(|pins| pins.extend(new(pins)))?;
        self.0.read()
    }

    pub fn accept(&self, accepted: Pin) -> io::Result<()> {
        self.0.update(|pins| {
            pins.retain(|pin| pin.tool != accepted.tool);
            pins.push(accepted);
        })
    }
}
