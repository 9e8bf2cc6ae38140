//! Hidden files that the person lets commands read, such as the `.env` that a build needs.
//!
//! The file is mounted over its stand-in, and its values are struck from every result. That stops accidents and not
//! attacks, since a command can print a value in another form.
//!
//! Invariant: only the person reveals a file. The file tools still cannot read it, and git still cannot commit it.

use std::io;
use std::path::{Path, PathBuf};

use super::runner::Runner;
use crate::common::state::lock;
use crate::common::text::without_bom;
use crate::gate::Layers;
use crate::workspace::{Links, WorkspacePath};

/// A shorter value, such as a port or `true`, would be struck from ordinary output too.
const MIN_VALUE_CHARS: usize = 8;

impl Runner {
    /// Reveals a file to the commands that start from now on, and returns its name.
    pub fn reveal(&self, path: &Path, layers: &Layers) -> io::Result<WorkspacePath> {
        let path = self.revealable(path, layers)?;
        tracing::debug!(path = ?path.as_str(), "commands may now read a hidden file");
        lock(&self.revealed).insert(path.as_str().into());
        Ok(path)
    }

    /// The name of a file that may be revealed. Its values are struck from now on.
    pub fn revealable(&self, path: &Path, layers: &Layers) -> io::Result<WorkspacePath> {
        let target = Links::new(&self.workspace).target(self.locate(path).map_err(io::Error::other)?);
        let refuse = |why: &dyn std::fmt::Display| io::Error::other(format!("`{}` {why}", target.path));
        let mut names = std::iter::once(&target.path).chain(&target.other_names);
        if target.protected {
            return Err(refuse(&"is a name of one of Progent's own files"));
        } else if names.any(|name| layers.reading_fires_update(name.as_str())) {
            return Err(refuse(&"fires an update when it is read, so the model must try read_file on it first"));
        }
        let content = self.workspace.read(&target).map_err(|error| refuse(&error))?;
        let file = self.workspace.root().join(target.path.as_str());
        // A file that is hidden for its content may be mostly code, whose lines must not be struck.
        let values = match layers.hides(target.path.as_str()) {
            true => values_in(&String::from_utf8_lossy(&content)).collect(),
            false => crate::secrets::credential_values(&file, &content),
        };
        self.secrets().values.add_revealed(values);
        Ok(target.path)
    }

    /// The revealed files, by absolute path. Their values are noted as they are now.
    pub(super) fn revealed_files(&self, layers: &Layers) -> Vec<PathBuf> {
        let kept = layers.grants.0.iter().filter_map(|given| given.grant.revealed_file()).map(PathBuf::from);
        let paths = Vec::from_iter(lock(&self.revealed).iter().cloned().chain(kept));
        // A file that cannot be read here stays hidden, because its values could not be struck.
        let readable = paths.iter().filter_map(|path| self.revealable(path, layers).ok());
        readable.map(|path| self.workspace.root().join(path.as_str())).collect()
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
