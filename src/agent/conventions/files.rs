//! Where notes and skills are looked for, and how each is read.

use std::path::{Path, PathBuf};

use crate::common::call::ToolError;
use crate::common::state::read_text;
use crate::common::text::without_bom;
use crate::gate::Gate;
use crate::tools::Toolbox;
use crate::workspace::{MAX_FILE_BYTES, PathError, PlaceKind, places};

/// Of a folder of skills, commands or rules: how many levels and entries are looked at.
pub const MAX_DEPTH: usize = 4;
pub(super) const MAX_ENTRIES: usize = 5000;

/// Why a file of notes or a skill is left out.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is a link to {}, which is not one of the project's documents", .0.display())]
    Link(PathBuf),
    #[error("it is not text in UTF-8; save it as UTF-8")]
    Encoding,
    #[error("it is hidden")]
    Hidden,
    #[error("it is build output, which a command may have written unjudged")]
    Output,
    #[error("its change in this draft is marked for the review")]
    Marked,
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Refused(#[from] ToolError),
    #[error(transparent)]
    File(#[from] std::io::Error),
}

/// Where notes and skills come from: the project, by way of the tools, and the person's config folder.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub tools: &'a Toolbox,
    /// Without it, nothing of the person's is looked for.
    pub config_folder: Option<&'a Path>,
}

impl Sources<'_> {
    /// The workspace, and then each folder above it up to the repository's root.
    pub(super) fn project_folders(&self) -> Vec<PathBuf> {
        let root = self.tools.workspace.root();
        let top = self.tools.runner.repository_top().unwrap_or(root);
        root.ancestors().take_while(|folder| folder.starts_with(top)).map(PathBuf::from).collect()
    }

    /// Where `path`, or a link that it leads through, lies in the project. There it is not the person's alone.
    pub(super) fn in_project(&self, path: &Path) -> Option<PathBuf> {
        let top = self.project_folders().pop()?;
        let own = self.tools.workspace.protected();
        let is_open = |place: &PathBuf| place.starts_with(&top) && !own.iter().any(|own| place.starts_with(own));
        places(path).into_iter().rev().find(is_open)
    }

    /// A file of the config folder or of another agent's, which only the person can have written.
    pub(super) fn read_personal(&self, file: &Path, gate: &Gate) -> Result<String, Unreadable> {
        match self.in_project(file) {
            Some(file) => self.read_project(&file, gate),
            None => normalised(&read_text(file, MAX_FILE_BYTES)?),
        }
    }

    /// A file of the workspace or the repository around it, as far as the policy lets it be read.
    pub(super) fn read_project(&self, file: &Path, gate: &Gate) -> Result<String, Unreadable> {
        let workspace = &self.tools.workspace;
        if workspace.resolve(file).is_err() {
            self.tools.runner.open_repository();
        }
        let path = workspace.locate(file)?;
        // A cloned repository chooses where its links lead. They must not fetch a login from git's settings, a file
        // from an added folder, or whatever else the person keeps beside the workspace.
        let is_document = |kind| kind == PlaceKind::Repository && path.name().to_lowercase().ends_with(".md");
        let top = self.tools.runner.repository_top();
        let is_in_repository = top.is_some_and(|top| Path::new(path.as_str()).starts_with(top));
        let kind = path.place().map(|place| if is_in_repository { PlaceKind::Repository } else { place.kind });
        if path.is_under_git() || !kind.is_none_or(is_document) {
            return Err(Unreadable::Link(path.as_str().into()));
        }
        // A package may ship such a file, and a command may leave one, where no change is judged.
        if path.place().is_none() && self.tools.runner.changes.is_build_output(Path::new(path.as_str())) {
            return Err(Unreadable::Output);
        }
        // A mark may be on any name that leads to the file.
        let names = places(file).into_iter().filter_map(|place| name_below(workspace.root(), &place));
        if gate.is_of_draft() && names.chain([path.as_str().to_owned()]).any(|name| gate.is_marked(&name)) {
            return Err(Unreadable::Marked);
        }
        let bytes = self.tools.read_unasked(path, gate)?;
        let text = String::from_utf8(bytes).map_err(|_| Unreadable::Encoding)?;
        normalised(&self.tools.runner.secrets().values.without_any(text))
    }

    /// A file that the person's own notes import. It may lie anywhere, but must not be one that is hidden.
    pub(super) fn read_imported(&self, file: &Path, gate: &Gate) -> Result<String, Unreadable> {
        if let Some(file) = self.in_project(file) {
            return self.read_project(&file, gate);
        }
        let layers = gate.layers();
        let real = file.canonicalize()?;
        let is_own = self.tools.workspace.protected().iter().any(|own| real.starts_with(own));
        let is_document = real.extension().is_some_and(|extension| extension == "md");
        let holds = self.tools.runner.secrets().in_file(&real);
        let mut names = places(file).into_iter().map(|place| place.to_string_lossy().into_owned());
        if is_own && !is_document || names.any(|name| layers.hides(&name) || holds.is_hidden(&layers, &name)) {
            return Err(Unreadable::Hidden);
        }
        normalised(&read_text(&real, MAX_FILE_BYTES)?)
    }
}

fn name_below(root: &Path, path: &Path) -> Option<String> {
    Some(path.strip_prefix(root).ok()?.to_str()?.to_owned())
}

/// The text with plain line ends. A NUL shows that it is in another encoding, such as UTF-16.
fn normalised(text: &str) -> Result<String, Unreadable> {
    if text.contains('\0') {
        return Err(Unreadable::Encoding);
    }
    Ok(without_bom(text).replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) fn is_same(real: &Path, other: &Path) -> bool {
    other.canonicalize().is_ok_and(|other| other == real)
}

/// The files with the extension `md` in and below `folder`, in order.
pub(super) fn documents_in(folder: &Path) -> Vec<PathBuf> {
    if !folder.is_dir() {
        return Vec::new();
    }
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).hidden(true).follow_links(true).max_depth(Some(MAX_DEPTH)).sort_by_file_name(Ord::cmp);
    let paths = walk.build().take(MAX_ENTRIES).flatten().map(ignore::DirEntry::into_path);
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md") && path.is_file()).collect()
}
