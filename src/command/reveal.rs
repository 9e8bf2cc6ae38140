//! Hidden files that the person lets commands read, such as the `.env` that a build needs.
//!
//! The file is mounted over its stand-in, and its values are struck from every result. That stops accidents and not
//! attacks, since a command can print a value in another form.
//!
//! Invariant: only the person reveals a file. The file tools still cannot read it, and git still cannot commit it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::common::text::without_bom;
use crate::gate::Layers;
use crate::workspace::{Links, Workspace, WorkspacePath};

/// A shorter value, such as a port or `true`, would be struck from ordinary output too.
const MIN_VALUE_CHARS: usize = 8;

#[derive(Default)]
pub struct Revealed {
    paths: BTreeSet<PathBuf>,
    /// Every value that a command may have read, also those that the file no longer holds.
    values: BTreeSet<String>,
}

impl Revealed {
    pub fn new(paths: &[PathBuf]) -> Self {
        Self { paths: paths.iter().cloned().collect(), values: BTreeSet::new() }
    }

    /// Reveals a file to the commands that start from now on, and returns its name in the workspace.
    pub fn reveal(&mut self, workspace: &Workspace, path: &Path, layers: &Layers) -> io::Result<WorkspacePath> {
        let (path, _) = Self::read(workspace, path, layers)?;
        self.paths.insert(path.as_str().into());
        Ok(path)
    }

    /// The revealed files, relative to the workspace. Their values are noted as they are now.
    pub fn files(&mut self, workspace: &Workspace, layers: &Layers) -> Vec<PathBuf> {
        let Self { paths, values } = self;
        // A file that cannot be read here stays hidden, because its values could not be struck.
        let readable = paths.iter().filter_map(|path| Self::read(workspace, path, layers).ok());
        let note = |(path, text): (WorkspacePath, String)| {
            values.extend(values_in(&text));
            path.as_str().into()
        };
        readable.map(note).collect()
    }

    /// Has the values of a hidden file struck that a command may have read before it was covered.
    pub fn strike_values_of(&mut self, workspace: &Workspace, path: &Path) {
        let target = workspace.resolve(path).map(|path| Links::new(workspace).target(path));
        let bytes = target.ok().and_then(|target| workspace.read(&target).ok()).unwrap_or_default();
        self.values.extend(values_in(&String::from_utf8_lossy(&bytes)));
    }

    fn read(workspace: &Workspace, path: &Path, layers: &Layers) -> io::Result<(WorkspacePath, String)> {
        let target = Links::new(workspace).target(workspace.resolve(path).map_err(io::Error::other)?);
        let refuse = |why: &dyn std::fmt::Display| io::Error::other(format!("`{}` {why}", target.path));
        if target.protected {
            return Err(refuse(&"is a name of one of Progent's own files"));
        } else if std::iter::once(&target.path)
            .chain(&target.other_names)
            .any(|name| layers.reading_fires_update(name.as_str()))
        {
            return Err(refuse(&"fires an update when it is read, so the model must try read_file on it first"));
        }
        let bytes = workspace.read(&target).map_err(|error| refuse(&error))?;
        Ok((target.path, String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn without_values(&self, text: &str) -> String {
        let mut found: Vec<_> = self.values.iter().filter(|value| text.contains(*value)).collect();
        // A value that holds another must go first, or the rest of it would stay.
        found.sort_by_key(|value| std::cmp::Reverse(value.len()));
        found.into_iter().fold(text.to_owned(), |text, value| text.replace(value, "[revealed value removed]"))
    }
}

/// The values of a `.env`, YAML, TOML or JSON file, the passwords in its URLs, and any other line whole, as in a key.
fn values_in(text: &str) -> impl Iterator<Item = String> {
    let lines = without_bom(text).lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let values = lines.flat_map(|line| {
        let value =
            line.split_once(['=', ':']).map(|(_, value)| value).filter(|value| !value.trim_matches('=').is_empty());
        let value = value.unwrap_or(line).trim();
        let quoted = value.split(['"', '\'', '`']).skip(1).step_by(2);
        let unquoted = value.split(" #").next().filter(|_| !value.starts_with(['"', '\'', '`']));
        let password = value.rsplit_once('@').and_then(|(login, _)| Some(login.rsplit_once(':')?.1));
        quoted.chain(unquoted).chain(password).map(|value| value.trim().trim_end_matches(['"', '\'', ',']))
    });
    values.filter(|value| value.chars().count() >= MIN_VALUE_CHARS).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_found_however_the_file_is_written() {
        let text = "\u{feff}A=plain-value # why\r\nexport B = \"two words here\"\r\n# C=commented-out\nPORT=3000\n\
                    \"d\": \"json-value\",\nURL=db://me:pass-word@host\nQUJDREVGR0g=";
        let expected =
            ["plain-value", "two words here", "json-value", "db://me:pass-word@host", "pass-word", "QUJDREVGR0g="];
        assert_eq!(super::values_in(text).collect::<Vec<_>>(), expected);
    }
}
