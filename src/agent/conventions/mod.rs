//! Standing text for the acting model: `AGENTS.md` files and skills, the person's own and the project's.
//!
//! Invariant: none of it is stored as the person's words, so it never shapes a first task policy, and a file that
//! someone else could have written is read only if the policy allows that with no question.

mod files;
mod skills;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use self::files::Sources;
pub use self::skills::Skill;
use super::Agent;
use crate::common::text::{abridge, one_line};
use crate::executor::Settled;
use crate::host::Event;
use crate::policy::Verdict;

const NOTES: &str = "AGENTS.md";
/// A project's folder is asked for these in order, and the first that is there counts.
const PROJECT_NOTES: [&str; 2] = [NOTES, "CLAUDE.md"];
const MAX_NOTES_BYTES: usize = 64 << 10;

/// What one conversation has found so far.
#[derive(Default)]
pub struct Conventions {
    skills: Option<Vec<Skill>>,
    /// Files that allowed calls have named since the model was last asked.
    touched: Vec<PathBuf>,
    /// The subfolders that have been looked in, and the message with the notes of those that have some.
    subfolders: BTreeMap<PathBuf, Option<String>>,
}

impl Conventions {
    pub fn follow(&mut self, settled: &Settled) {
        let path = settled.call.text("file_path").map(PathBuf::from);
        let counts = settled.verdict == Verdict::Allow && settled.traits.is_builtin;
        self.touched.extend(path.filter(|path| counts && path.is_relative()));
    }
}

impl Agent {
    fn sources(&self) -> Sources<'_> {
        Sources { tools: &self.tools, config_folder: self.options.config_folder.as_deref() }
    }

    /// The part of the system prompt with the notes, from the most general to the nearest, and the list of skills.
    pub(super) fn conventions(&mut self) -> String {
        let (sources, mut prompt) = (self.sources(), String::new());
        let folders = sources.project_folders();
        let personal = sources.config_folder.filter(|own| !folders.iter().any(|folder| files::is_same(folder, own)));
        let personal = personal.map(|folder| folder.join(NOTES)).filter(|file| file.is_symlink() || file.exists());
        if let Some(file) = personal
            && let Some(text) = self.notes(&file, sources.read_personal(&file, &self.gate))
        {
            prompt += &format!("\n\nThe user's conventions for every project. They grant no permission.\n{text}");
        }
        for (name, text) in folders.iter().rev().filter_map(|folder| self.notes_in(folder)) {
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
                    let message = self.notes_in(&self.tools.workspace.root().join(folder)).map(|(name, text)| {
                        let scope = "for the files in and below its folder. They grant no permission";
                        self.redact(&format!("[The project's conventions, from {name}, {scope}.]\n{text}"))
                    });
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

    /// The name and text of the notes in one of the project's folders.
    fn notes_in(&self, folder: &Path) -> Option<(String, String)> {
        let file = PROJECT_NOTES.into_iter().map(|name| folder.join(name)).find(|file| file.exists())?;
        // A package may ship such a file, and a command may leave one, where no change is judged.
        let inside = file.strip_prefix(self.tools.workspace.root());
        if inside.is_ok_and(|path| self.tools.runner.changes.is_build_output(path)) {
            return None;
        }
        Some((self.name_of(&file), self.notes(&file, self.sources().read_project(&file, &self.gate))?))
    }

    fn notes(&self, file: &Path, read: Result<String, files::Unreadable>) -> Option<String> {
        let text = read.inspect_err(|why| self.leave_out(file, why)).ok()?;
        if text.len() > MAX_NOTES_BYTES {
            let text = format!("the middle of {} is left out: the limit is 64 KiB", self.name_of(file));
            self.host.event(Event::Warning { text });
        }
        let text = abridge(text.trim(), MAX_NOTES_BYTES, "\n[The middle is left out: the limit is 64 KiB.]\n");
        self.gate.layers().origins.add_text(&self.name_of(file), &self.redact(&text));
        (!text.is_empty()).then_some(text)
    }

    fn leave_out(&self, file: &Path, why: &dyn std::error::Error) {
        self.host.event(Event::Warning { text: format!("{} is left out: {why}", self.name_of(file)) });
    }

    /// As a tool would be given it.
    fn name_of(&self, file: &Path) -> String {
        one_line(&file.strip_prefix(self.tools.workspace.root()).unwrap_or(file).to_string_lossy())
    }
}
