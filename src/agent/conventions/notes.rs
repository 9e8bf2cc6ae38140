//! The files of standing instructions, such as `AGENTS.md`, with the files that they import.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event as Markdown, Parser, Tag};

use super::files::{self, documents_in};
use crate::agent::state::Agent;
use crate::command::{MAX_IMPORT_DEPTH, imported_names};
use crate::common::peers::{claude_folder, codex_folder, in_home_folder};
use crate::common::text::abridge;
use crate::host::Event;

/// In one folder, the first of each list that is there counts.
const OURS: [&str; 2] = ["AGENTS.override.md", "AGENTS.md"];
const CLAUDES: [&str; 2] = ["CLAUDE.md", ".claude/CLAUDE.md"];
const LOCAL: &str = "CLAUDE.local.md";
const MAX_FILE_BYTES: usize = 64 << 10;
/// Once the notes of one folder come to this much, no more files are imported.
const MAX_BYTES: usize = 256 << 10;

/// One file's instructions.
pub(super) struct Notes {
    pub name: String,
    pub text: String,
}

/// The notes so far. No file and no text comes twice.
#[derive(Default)]
struct Collected {
    notes: Vec<Notes>,
    files: HashSet<PathBuf>,
    is_personal: bool,
}

fn first_in(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    names.iter().map(|name| folder.join(name)).find(|file| file.exists())
}

impl Agent {
    /// The person's `AGENTS.md` of ours, or else what they have written for other agents.
    pub(super) fn personal_notes(&self) -> Vec<Notes> {
        let sources = self.sources();
        let Some(folder) = sources.config_folder else { return Vec::new() };
        let own = folder.join(OURS[1]);
        let is_projects = sources.project_folders().iter().any(|project| files::is_same(project, folder));
        let mut all = Vec::new();
        if !is_projects && (own.is_symlink() || own.exists()) {
            all.push(own);
        } else {
            all.extend(claude_folder().and_then(|folder| first_in(&folder, &CLAUDES[..1])));
            all.extend(claude_folder().iter().flat_map(|folder| documents_in(&folder.join("rules"))));
            all.extend(codex_folder().and_then(|folder| first_in(&folder, &OURS)));
        }
        let mut collected = Collected { is_personal: true, ..Collected::default() };
        for file in &all {
            self.collect(file, 0, &mut collected);
        }
        collected.notes
    }

    /// The notes in one of the project's folders.
    pub(super) fn notes_in(&self, folder: &Path) -> Vec<Notes> {
        let inside = folder.strip_prefix(self.tools.workspace.root());
        if inside.is_ok_and(|path| self.tools.runner.changes.is_build_output(&path.join(OURS[1]))) {
            return Vec::new();
        }
        let mut all = Vec::from_iter(first_in(folder, &OURS));
        if all.is_empty() || self.options.reads_all_notes {
            all.extend(CLAUDES.iter().filter_map(|name| first_in(folder, &[name])));
        }
        all.extend(documents_in(&folder.join(".claude/rules")));
        all.extend(first_in(folder, &[LOCAL]));
        let mut collected = Collected::default();
        for file in &all {
            self.collect(file, 0, &mut collected);
        }
        collected.notes
    }

    /// Adds the notes in `file`, to which `depth` imports have led, and then those that it imports.
    fn collect(&self, file: &Path, depth: usize, collected: &mut Collected) {
        if !collected.files.insert(file.canonicalize().unwrap_or_else(|_| file.to_owned())) {
            return;
        }
        let name = self.name_of(file);
        if depth > MAX_IMPORT_DEPTH || collected.notes.iter().map(|it| it.text.len()).sum::<usize>() > MAX_BYTES {
            let text = format!("{name} is left out: imports may be {MAX_IMPORT_DEPTH} deep, and come to 256 KiB");
            return self.host.event(Event::Warning { text });
        }
        let read = match (collected.is_personal, depth) {
            (false, _) => self.sources().read_project(file, &self.gate),
            (true, 0) => self.sources().read_personal(file, &self.gate),
            (true, _) => self.sources().read_imported(file, &self.gate),
        };
        let whole = match read {
            Ok(whole) => whole,
            Err(why) => return self.leave_out(file, &why),
        };
        if whole.len() > MAX_FILE_BYTES {
            self.host.event(Event::Warning { text: format!("the middle of {name} is left out: the limit is 64 KiB") });
        }
        let text = abridge(whole.trim(), MAX_FILE_BYTES, "\n[The middle is left out: the limit is 64 KiB.]\n");
        if !text.is_empty() && collected.notes.iter().all(|known| known.text != text) {
            self.gate.layers().origins.add_text(&name, &self.redact(&text));
            tracing::debug!(file = ?name, bytes = text.len(), "notes are taken up");
            collected.notes.push(Notes { name, text });
        }
        // What a project's file imports is the project's, even if the person's notes have led to it.
        let was_personal = collected.is_personal;
        collected.is_personal &= self.sources().in_project(file).is_none();
        for imported in imports(&whole, file) {
            self.collect(&imported, depth + 1, collected);
        }
        collected.is_personal = was_personal;
    }
}

/// The files that `@path` names outside code. A name such as `@types/node`, which is no file, is just a word.
fn imports(text: &str, file: &Path) -> Vec<PathBuf> {
    let mut code = Vec::new();
    for (event, range) in Parser::new(text).into_offset_iter() {
        if matches!(event, Markdown::Code(_) | Markdown::Start(Tag::CodeBlock(_) | Tag::HtmlBlock)) {
            code.push(range);
        }
    }
    // These are the names that the gate guards, less those in code.
    let in_prose = imported_names(text).filter(|name| {
        // Each name is a slice of `text`, so its address tells where it stands.
        let offset = name.as_ptr().addr() - text.as_ptr().addr();
        !code.iter().any(|range| range.contains(&offset))
    });
    in_prose.filter_map(|name| locate(name, file)).filter(|path| path.is_file()).collect()
}

/// The path that `name` stands for when `importer` imports it.
fn locate(name: &str, importer: &Path) -> Option<PathBuf> {
    match name.strip_prefix("~/") {
        Some(in_home) => in_home_folder(in_home),
        None => Some(importer.parent()?.join(name)),
    }
}
