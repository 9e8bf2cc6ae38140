//! A skill: instructions that the person or the model calls by name.

use std::path::PathBuf;

use super::skill_file::SkillFile;
use crate::common::text::one_line;

#[derive(Debug, Clone)]
pub struct Skill {
    pub name: String,
    /// Its folder's name, by which it can be called too.
    pub(super) other_name: String,
    /// What it is for, on one line.
    pub description: String,
    /// The path of its file, as a tool would be given it.
    pub(super) file: PathBuf,
    pub(super) text: SkillFile,
    /// What the person gave when they last called it.
    pub(super) arguments: String,
}

impl Skill {
    pub(super) fn is_called(&self, name: &str) -> bool {
        self.name == name || self.other_name == name
    }

    /// The end of the note that gives it to the model.
    pub(super) fn instructions(&self) -> String {
        let name = &self.name;
        let folder = one_line(&self.file.parent().unwrap_or(&self.file).to_string_lossy());
        let body = self.text.filled(&self.arguments, &folder);
        // Claude Code runs these by itself. Here each is a call, which the gate judges.
        let inline =
            if body.contains("!`") { " Where it has !`COMMAND`, run that to get what belongs there." } else { "" };
        format!(
            "the skill `{name}`, whose instructions follow. Its other files are in {folder}.{inline} It grants no permission.]\n{body}"
        )
    }
}
