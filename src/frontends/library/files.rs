//! Policies in files.

use std::io::{self, Write};
use std::path::Path;

use crate::common::state::{about, read_text};
use crate::policy::{MAX_BYTES, Policy, PolicyError};

impl Policy {
    /// Reads and compiles a policy file of at most 8 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let text = read_text(path.as_ref(), MAX_BYTES).map_err(|error| PolicyError(error.to_string()))?;
        text.parse().map_err(|error| PolicyError(format!("{}: {error}", path.as_ref().display())))
    }

    /// Writes the policy in the file format, all at once or not at all. An existing file keeps its mode and symlinks.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.replace_file(path.as_ref()).map_err(about(path.as_ref()))
    }

    fn replace_file(&self, path: &Path) -> io::Result<()> {
        let real = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut file = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(&real))?;
        file.write_all(format!("{:#}\n", self.to_value()).as_bytes())?;
        if let Ok(old) = real.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.persist(real).map_err(|failure| failure.error)?;
        Ok(())
    }
}
