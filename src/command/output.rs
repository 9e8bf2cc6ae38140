//! Output that is too long for a result goes into a file in the sandbox's `/tmp`, which the result names.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::report::Report;
use super::runner::Runner;
use crate::sandbox::{Capture, HOME};

impl Runner {
    /// Leaves the head and the tail of a long output in the report.
    pub(super) fn shortened(&self, mut report: Report) -> Report {
        if Capture::is_short(&report.text) {
            return report;
        }
        // Commands can read the file, and the cut could leave half of a key that would no longer be recognised.
        let whole = self.secrets().values.without_any(std::mem::take(&mut report.text));
        report.notes.push(match self.keep_output(&whole) {
            Ok(path) if report.dropped > 0 => format!("the first 15 MiB and the end are in {}", path.display()),
            Ok(path) => format!(
                "the middle is left out; all {} lines are in {}, to search or to read in parts",
                whole.lines().count(),
                path.display()
            ),
            Err(error) => format!("the middle is left out, and could not be saved: {error}"),
        });
        report.text = Capture::shorten(&whole, report.dropped);
        report
    }

    /// Gives the path at which commands see the file.
    fn keep_output(&self, text: &str) -> io::Result<PathBuf> {
        let sandboxed = self.backend().map(|backend| backend.scratch_folders()[0].clone());
        let own = || Some(self.output_folder.get_or_init(|| tempfile::tempdir().ok()).as_ref()?.path().to_owned());
        let folder = sandboxed.clone().or_else(own).ok_or(io::ErrorKind::NotFound)?;
        // A new name is made, so no link that a command has left there is followed.
        let mut file = tempfile::Builder::new().prefix("output-").suffix(".txt").tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        let (_, path) = file.keep()?;
        Ok(if sandboxed.is_some() { Path::new("/tmp").join(path.file_name().unwrap_or_default()) } else { path })
    }

    /// Tells the model if `text`, which is of a command outside the sandbox, names something that only exists inside it.
    pub(super) fn note_on_private_paths(&self, text: &str) -> Option<String> {
        let folders = ["/tmp", HOME].into_iter().zip(self.backend()?.scratch_folders());
        let is_private = |word: &&str| {
            folders.clone().any(|(seen_at, real)| {
                let name = word.strip_prefix(seen_at).and_then(|rest| rest.strip_prefix('/')?.split('/').next());
                let is_own =
                    |name: &str| name.contains(char::is_alphanumeric) && real.join(name).symlink_metadata().is_ok();
                // The workspace itself may lie in /tmp.
                name.is_some_and(is_own) && !Path::new(word).exists()
            })
        };
        let path = text.split(|c: char| c.is_whitespace() || "'\"`=:;,()<>|&@".contains(c)).find(is_private)?;
        Some(format!(
            "{path} is in the sandbox's own /tmp or home, which run_outside does not share. Copy it into the workspace first"
        ))
    }
}
