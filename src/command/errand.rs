//! One command as it is to be launched.

use std::path::Path;

use crate::git::GitNeeds;

/// What is to run, and what the gate has allowed it.
#[derive(Clone, Copy)]
pub struct Errand<'a> {
    pub words: &'a [String],
    /// Where it starts.
    pub folder: &'a Path,
    pub needs: &'a GitNeeds,
    /// It may write where the person's layers would ask.
    pub lifts_asks: bool,
    /// It runs on while the person works, so the broker opens the files that it reads too.
    pub is_background: bool,
}

impl Errand<'_> {
    /// As the person would type it.
    pub fn line(&self) -> String {
        match self.words {
            [_, _, option, line] if option == "-c" => line.clone(),
            words => words.join(" "),
        }
    }

    /// Whether the word `git` stands anywhere in it.
    pub fn spells_git(&self) -> bool {
        self.words.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric())).any(|word| word == "git")
    }
}
