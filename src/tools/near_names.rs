//! Offers the name that a model meant when it wrote one that only looks the same.
//!
//! A name is only offered, never used in the other's place, and only if a listing would show it.

use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use tokio_util::sync::CancellationToken;
use unicode_normalization::UnicodeNormalization;

use super::access::{about, listed, reading};
use crate::common::call::{Call, ToolError};
use crate::gate::{Intent, Layers};
use crate::policy::Verdict;
use crate::workspace::{FileError, Kind, Links, Workspace, WorkspacePath};

pub const MAX_OFFERED: usize = 5;
/// How many spellings of a folder are followed, so that links which lead in a circle cannot multiply them.
const MAX_FOLLOWED: usize = 64;

pub struct NearNames<'a> {
    workspace: &'a Workspace,
    layers: &'a Layers,
    links: Links<'a>,
}

impl<'a> NearNames<'a> {
    pub fn new(workspace: &'a Workspace, layers: &'a Layers) -> Self {
        Self { workspace, layers, links: Links::new(workspace) }
    }

    /// The message for `error`, with the near names if `path` is missing.
    pub fn explain(&self, path: &WorkspacePath, error: FileError) -> ToolError {
        let near = if matches!(error, FileError::Missing) { self.of(path) } else { Vec::new() };
        let message = about(path)(error);
        ToolError::Failed(if near.is_empty() { message } else { format!("{message}; did you mean {}?", spell(&near)) })
    }

    /// For a file that is about to be created: the names that it, or a folder that is made for it, would be a twin of.
    pub fn twins(&self, path: &WorkspacePath) -> Vec<String> {
        let upwards = std::iter::successors(Some(path.clone()), |path| Some(path.parent()));
        let missing = upwards.take(path.parts().count());
        let missing = missing.take_while(|path| matches!(self.workspace.kind(path), Err(FileError::Missing)));
        missing.map(|path| self.of(&path)).find(|near| !near.is_empty()).unwrap_or_default()
    }

    fn of(&self, path: &WorkspacePath) -> Vec<String> {
        // Each path as it is spelt, and where it leads.
        let mut found = vec![(path.root().to_string(), path.root())];
        for wanted in path.parts().map(fold) {
            let mut deeper = Vec::new();
            for (above, folder) in &found {
                let entries = self.workspace.entries(folder).unwrap_or_default();
                for (entry, _) in entries.iter().filter(|(entry, _)| fold(entry.name()) == wanted) {
                    let real = self.workspace.locate(Path::new(entry.as_str()));
                    deeper.extend(real.map(|real| (format!("{above}/{}", entry.name()), real)));
                }
            }
            deeper.truncate(MAX_FOLLOWED);
            found = deeper;
        }
        let offered = found.into_iter().filter(|(_, real)| self.may_name(real)).take(MAX_OFFERED);
        offered.map(|(spelt, _)| spelt.trim_start_matches("./").to_owned()).collect()
    }

    /// Whether the model could learn of this name from some tool, unasked.
    fn may_name(&self, real: &WorkspacePath) -> bool {
        if listed(self.workspace, &self.links, self.layers, real).is_none() {
            return false;
        }
        match self.workspace.kind(real) {
            // No rule on `read_file` need speak of a folder, so its name must be one that some tool would give away.
            Ok(Kind::Folder) => {
                let listing = Intent::plain(Call::with("list_directory", "path", real.parent().as_str()));
                self.allows(&listing) || self.holds_readable_file(real)
            }
            Ok(_) => true,
            Err(_) => false,
        }
    }

    fn allows(&self, intent: &Intent) -> bool {
        self.layers.judge(intent).verdict() == Verdict::Allow
    }

    fn holds_readable_file(&self, folder: &WorkspacePath) -> bool {
        let mut readable = false;
        let walked = self.workspace.walk(folder, &CancellationToken::new(), |file| {
            readable = self.allows(&reading(&self.links.target(file)));
            if readable { Break(()) } else { Continue(()) }
        });
        if let Err(error) = walked {
            tracing::debug!(%error, "a folder cannot be walked, so its name may not be offered");
        }
        readable
    }
}

/// `name` without the differences that a reader cannot see or a keyboard does not make: case, Unicode form, the kind
/// of space, dash or apostrophe, and characters of no width.
pub fn fold(name: &str) -> String {
    // Going through upper case also joins `ß` with `ss`, and the two forms of sigma.
    name.nfkd().filter_map(plain_form).flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// The plain character that `c` looks like, or nothing if it has no width.
fn plain_form(c: char) -> Option<char> {
    match c {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => None,
        '\u{2018}' | '\u{2019}' => Some('\''),
        '\u{2010}'..='\u{2015}' => Some('-'),
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c),
    }
}

/// A model cannot tell U+202F from a space by looking, so such a name is also given with the escapes of JSON.
pub fn spell(names: &[String]) -> String {
    names.iter().map(|name| spell_one(name)).collect::<Vec<_>>().join(" or ")
}

fn spell_one(name: &str) -> String {
    let escaped: String = name.encode_utf16().map(escape).collect();
    if escaped == name {
        format!("`{name}`")
    } else if name.contains(char::is_control) {
        format!("\"{escaped}\"")
    } else {
        format!("`{name}` (in JSON, \"{escaped}\")")
    }
}

fn escape(unit: u16) -> String {
    match char::from_u32(unit.into()) {
        Some(c @ ' '..='~') if !matches!(c, '"' | '\\') => c.to_string(),
        _ => format!("\\u{unit:04x}"),
    }
}
