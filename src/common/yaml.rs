//! Reads YAML, refusing first what would take the parser too long.

use serde::de::{DeserializeOwned, Error};

/// Brackets in strings and comments are counted too, so this is far above the 128 levels that the parser accepts.
const MAX_OPEN_BRACKETS: usize = 1000;
/// The most that the length of a text times the number of its opening brackets may be.
const MAX_WORK: usize = 1_000_000_000;

pub fn parse<T: DeserializeOwned>(text: &str) -> serde_yaml::Result<T> {
    check_size(text)?;
    serde_yaml::from_str(text)
}

/// Comes before any other use of the parser.
pub fn check_size(text: &str) -> serde_yaml::Result<()> {
    // The parser's time grows with the length times the depth, and it applies its own limit only afterwards.
    let mut open = 0_usize;
    for (number, line) in (1..).zip(text.lines()) {
        for bracket in line.matches(['[', '{', ']', '}']) {
            open = if "[{".contains(bracket) { open + 1 } else { open.saturating_sub(1) };
            if open > MAX_OPEN_BRACKETS {
                return Err(Error::custom(format!("line {number}: more than {MAX_OPEN_BRACKETS} brackets are open")));
            }
        }
    }
    // Closing brackets inside quotes would hide the depth from the count above.
    let opening = text.matches(['[', '{']).count() - text.matches("[]").count() - text.matches("{}").count();
    if opening.saturating_mul(text.len()) > MAX_WORK {
        return Err(Error::custom(format!("{opening} opening brackets are too many for a text of this size")));
    }
    Ok(())
}
