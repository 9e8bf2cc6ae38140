//! What the model knows of each file: which content it was shown, and which lines of that content it has not seen.

use std::ops::Range;

use crate::common::secret_values::KEY_REMOVED;
use crate::common::text;

/// What would be lost if the model rewrote a file from what it was shown. Lines count from 1.
#[derive(Debug, thiserror::Error)]
pub enum Loss {
    #[error(
        "{} that you have not read would be lost; use edit_file to change a part, or read the rest from offset {first}",
        text::count(*.count, "line")
    )]
    Lines { first: usize, count: usize },
    #[error("line {0} is too long to be shown in full, and its end would be lost; use edit_file to change a part")]
    CutLine(usize),
    #[error("it holds bytes that are not UTF-8, which would be lost; use edit_file, which keeps them")]
    NotUtf8,
    #[error("it is binary and was not shown; use edit_file to change a part, or remove it first to start afresh")]
    Binary,
    #[error("`{KEY_REMOVED}` stands for a key that you were not shown, which would be lost; use edit_file around it")]
    Key,
    #[error(
        "the line `{0}` would be written as it is, and the text that it stands for would be lost; give the whole text, or use edit_file"
    )]
    Placeholder(String),
}

/// Which content a change may start from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// What the model last read or wrote.
    Known,
    /// That, or any content if it has not read the file. It may have seen the text in a search or a command's output.
    KnownOrUnread,
    /// Either of those, or what its own commands have made of the file.
    OwnCommands,
}

#[derive(Debug)]
pub(super) struct Known {
    pub digest: String,
    /// The digest of what the model's own commands have since made of the file.
    pub after_commands: Option<String>,
    pub(super) line_count: usize,
    /// The lines, counted from 0, that were left out or cut. The ranges are in order, and none is empty.
    pub(super) unseen: Vec<Range<usize>>,
}
