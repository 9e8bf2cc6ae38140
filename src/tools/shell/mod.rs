//! Splits a bash line into what the gate judges: its simple commands, the files that it redirects, and its doubts. A
//! doubt is a reason why those two lists may be incomplete, and the gate never allows a line that has one without
//! asking.
//!
//! `parse` turns the text into a syntax tree, and `walk` visits that tree in the order in which bash would run it.
//! `simple` lists each command, `builtins` and `wrappers` find the commands that it runs in turn, `redirects` lists the
//! files, and `folders` tracks the working folder that they are relative to.
//!
//! Invariant: every command and redirect that the text of the line spells is listed, or else there is a doubt. Nothing
//! here runs anything or touches the system.

mod builtins;
mod cd;
mod folders;
pub mod limits;
mod line;
mod options;
mod parse;
mod redirects;
mod simple;
#[cfg(test)]
mod tests;
mod text;
mod variables;
mod walk;
mod walker;
mod wrappers;

use std::path::Path;

use self::folders::Folders;
pub use self::line::{Command, Doubt, Line, Redirect, Unknown};
use self::parse::Dialect;
use self::walker::{Descriptors, LineFlags, Walker};

/// Splits `line`, which starts in the absolute, symlink-free folder `start`.
pub fn split(line: &str, start: &Path, is_dir: &dyn Fn(&Path) -> bool) -> Line {
    let walker = Walker {
        found: Line::default(),
        start,
        is_dir,
        dialect: Dialect::Bash,
        depth: 0,
        cd_count: 0,
        relative_redirects: 0,
        unordered: 0,
        abandoned: Folders::UNREACHABLE,
        flags: LineFlags::default(),
        descriptors: Descriptors::default(),
    };
    walker.line(line)
}
