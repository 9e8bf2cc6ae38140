//! Reads YAML, refusing first what would take the parser too long.

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;

/// Brackets in strings and comments are counted too, so this is far above the 128 levels that the parser accepts.
const MAX_OPEN_BRACKETS: usize = 1000;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    // The parser's time grows with the square of the depth, and it applies its own limit only afterwards.
    let mut open = 0_usize;
    for (index, line) in text.lines().enumerate() {
        for bracket in line.matches(['[', '{', ']', '}']) {
            open = if "[{".contains(bracket) { open + 1 } else { open.saturating_sub(1) };
            ensure!(open <= MAX_OPEN_BRACKETS, "line {}: more than {MAX_OPEN_BRACKETS} brackets are open", index + 1);
        }
    }
    Ok(serde_yaml::from_str(text)?)
}
