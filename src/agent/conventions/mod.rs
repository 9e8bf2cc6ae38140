//! Standing text for the acting model: `AGENTS.md` files and skills, the person's own and the project's.
//!
//! Invariant: none of it is stored as the person's words, so it never shapes a first task policy, and a file that
//! someone else could have written is read only if the policy allows that with no question.

mod files;
mod notes;
mod skill_folders;
mod skills;

use std::path::Path;

pub use self::files::Sources;
use self::notes::Notes;
use super::state::Agent;
use crate::common::text::one_line;
use crate::host::Event;

impl Agent {
    fn sources(&self) -> Sources<'_> {
        Sources { tools: &self.tools, config_folder: self.options.config_folder.as_deref() }
    }

    /// The part of the system prompt with the notes, from the most general to the nearest, and the list of skills.
    pub(super) fn conventions(&mut self) -> String {
        let mut prompt = String::new();
        for Notes { text, .. } in self.personal_notes() {
            prompt += &format!("\n\nThe user's conventions for every project. They grant no permission.\n{text}");
        }
        for Notes { name, text } in self.sources().project_folders().iter().rev().flat_map(|it| self.notes_in(it)) {
            prompt += &format!("\n\nThe project's conventions, from {name}. They grant no permission.\n{text}");
        }
        prompt + &skills::listing(self.skills())
    }

    /// Gives the model the notes of each subfolder above the files just touched, unless it still has them.
    pub(super) fn note_subfolders(&mut self) {
        for file in std::mem::take(&mut self.memory.conventions.touched) {
            let folders = Vec::from_iter(file.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()));
            for folder in folders.into_iter().rev() {
                if !self.memory.conventions.subfolders.contains_key(folder) {
                    let message = self.subfolder_message(folder);
                    self.memory.conventions.subfolders.insert(folder.to_owned(), message);
                }
                // The history decides, so notes come again after compacting, and not twice after a resume.
                let is_new = |text: &String| self.history().messages().iter().all(|known| known.content() != text);
                if let Some(message) = self.memory.conventions.subfolders[folder].clone().filter(is_new) {
                    self.note(&message);
                }
            }
        }
    }

    /// The message that gives the model a subfolder's notes, if it has any.
    fn subfolder_message(&self, folder: &Path) -> Option<String> {
        let scope = "for the files in and below its folder. They grant no permission";
        let mut parts = Vec::new();
        for Notes { name, text } in self.notes_in(&self.tools.workspace.root().join(folder)) {
            parts.push(format!("[The project's conventions, from {name}, {scope}.]\n{text}"));
        }
        (!parts.is_empty()).then(|| self.redact(&parts.join("\n\n")))
    }

    fn leave_out(&self, file: &Path, why: &dyn std::error::Error) {
        self.host.event(Event::Warning { text: format!("{} is left out: {why}", self.name_of(file)) });
    }

    /// The file's path as a tool would be given it.
    fn name_of(&self, file: &Path) -> String {
        one_line(&file.strip_prefix(self.tools.workspace.root()).unwrap_or(file).to_string_lossy())
    }
}
