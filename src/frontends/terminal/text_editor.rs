//! Lets the person write a message in their own text editor.

use std::io;
use std::path::PathBuf;

use crate::common::state::{make_private_dir, read_text};
use crate::workspace::programs::Program;

const MAX_BYTES: usize = 1 << 20;

pub struct TextEditor {
    pub shell: Program,
    /// No tool can reach it, since what the file holds afterwards counts as the person's words.
    pub folder: PathBuf,
    /// The variables that hold Progent's keys.
    pub withheld: Vec<std::ffi::OsString>,
}

impl TextEditor {
    pub fn edit(&self, message: &str) -> io::Result<String> {
        let named = ["VISUAL", "EDITOR"].into_iter().flat_map(std::env::var).find(|line| !line.trim().is_empty());
        let line = named.unwrap_or_else(|| "vi".to_owned());
        make_private_dir(&self.folder)?;
        let file = tempfile::Builder::new().prefix("message-").suffix(".md").tempfile_in(&self.folder)?;
        std::fs::write(&file, message)?;

        // As git has it, the variable is a shell line that may hold options.
        let mut command = self.shell.command();
        command.args(["-c", &format!("{line} \"$1\""), "editor"]).arg(file.path());
        // In the workspace, an editor may load settings that the model has written.
        command.current_dir(&self.folder).envs(std::env::vars_os().filter(|(name, _)| !self.withheld.contains(name)));
        let status = command.status()?;
        tracing::debug!(%status, "the text editor has ended");
        if !status.success() {
            return Err(io::Error::other(format!("`{line}` ended with {status}")));
        }
        Ok(read_text(file.path(), MAX_BYTES)?.replace("\r\n", "\n").trim_end().to_owned())
    }
}
