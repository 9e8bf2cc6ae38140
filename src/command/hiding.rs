//! Asks `secrets` about a file's content on behalf of commands.

use std::path::Path;

use super::covers::Content;
use crate::gate::Layers;
use crate::git::as_judged;
use crate::secrets::{Holds, Secrets};

pub struct Hiding<'a> {
    pub secrets: &'a Secrets,
    pub layers: &'a Layers,
    pub workspace: &'a Path,
}

impl Hiding<'_> {
    /// What it means for commands that the file at this absolute path `holds` that.
    pub fn content(&self, file: &Path, holds: Holds) -> Content {
        if holds == Holds::Nothing {
            return Content::Plain;
        } else if !holds.is_hidden(self.layers, &as_judged(self.workspace, file)) {
            return Content::Shown;
        }
        if let Err(error) = self.secrets.note_secret(file) {
            tracing::warn!(%error, "a later run will not know that a file held a secret");
        }
        Content::Hidden
    }
}
