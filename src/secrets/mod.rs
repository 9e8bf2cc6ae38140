//! Answers "is this hidden?" for mounts, file tools and git's history.
//!
//! A file is hidden by its name, if the policy's `read_file` rules say so, or by its content. `examine` reads each version
//! of a file once, and looks for Progent's own keys and for the `kinds` of credential. A credential is no secret where the
//! project has published it in a commit, where the agent wrote it (`notes`), or among the files of a build or a package.
//!
//! Invariant: a credential is cleared by its own value, which a command cannot know. So nothing that it does unhides a file.

mod examine;
mod kinds;
mod named;
mod notes;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

pub use examine::{MAX_EXAMINED_BYTES, Source, credential_values};

use self::examine::{Examiner, Finding, Search};
use self::kinds::{Credential, Digest};
use self::notes::Notes;
use crate::common::call::{Call, READ_SECRET};
use crate::common::secret_values::SecretValues;
use crate::common::state::lock;
use crate::gate::{Intent, Layers, Scope};
use crate::workspace::stamp::Stamp;
use crate::workspace::{PlaceKind, Workspace};

/// A shorter key is a placeholder, which would be found in ordinary text too.
pub const MIN_KEY_BYTES: usize = 10;
/// Package managers keep one folder for each package in these.
const PACKAGE_FOLDERS: [&str; 7] =
    ["node_modules", "site-packages", "dist-packages", "vendor", "gems", "Pods", "bower_components"];

/// What a file's content means for showing it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Nothing,
    /// Credentials that are no secret. That may change while the file stays the same.
    Cleared,
    /// One of Progent's own keys, which no policy opens.
    Key,
    /// With its kind.
    Credential(&'static str),
}

/// Says where the files of the workspace come from.
pub trait Provenance: Send + Sync {
    /// `path` is relative in the workspace, and absolute outside it.
    fn is_build_output(&self, path: &Path) -> bool;

    /// What the file at this absolute path holds in its repository's `HEAD`. If `by_person`, that version must also be
    /// on a branch as the person left it.
    fn committed(&self, file: &Path, by_person: bool) -> Option<Vec<u8>>;

    /// Stays the same for as long as [`Self::committed`] does. Nothing if that cannot be told.
    fn commit_stamps(&self, file: &Path) -> Option<Vec<Option<Stamp>>>;
}

/// Tells what the files of one workspace hold, and remembers what it has learned.
pub struct Secrets {
    pub values: SecretValues,
    workspace: Arc<Workspace>,
    examiner: Examiner,
    notes: Notes,
    /// By absolute path.
    published: Mutex<HashMap<PathBuf, Published>>,
    /// The files that an agent's calls are writing, each with its inode once that is known.
    writing: Mutex<Vec<Weak<Writing>>>,
    provenance: OnceLock<Weak<dyn Provenance>>,
}

/// The credentials that a commit of one file is known to hold.
#[derive(Default)]
struct Published {
    credentials: HashSet<Digest>,
    /// As they were when git was last asked.
    stamps: Option<Vec<Option<Stamp>>>,
}

/// While this lives, what the file holds is the agent's work in progress.
pub struct Writing {
    file: PathBuf,
    /// Set once the file is there, so that one which the person puts in its place does not count.
    pub inode: OnceLock<u64>,
}

impl Holds {
    /// Whether commands must not see a file of this content. `name` is the one by which policies know it.
    pub fn is_hidden(self, layers: &Layers, name: &str) -> bool {
        match self {
            Self::Nothing | Self::Cleared => false,
            Self::Key => true,
            Self::Credential(kind) => layers.withholds(&privilege(name, kind)),
        }
    }

    /// Adds what it takes for a tool to read a file of this content.
    pub fn add_to(self, mut intent: Intent, name: &str) -> Intent {
        match self {
            Self::Nothing | Self::Cleared => intent,
            Self::Key => {
                intent.deny_reasons.push(format!("`{name}` holds one of the user's keys or logins, so it is hidden"));
                intent
            }
            Self::Credential(kind) => intent.check(privilege(name, kind), Scope::Person),
        }
    }
}

fn privilege(name: &str, kind: &str) -> Call {
    Call::with(READ_SECRET, "file_path", name).arg("kind", kind)
}

impl Secrets {
    /// `state` is the workspace's part of the state folder. No file is touched until it is needed.
    pub fn new(values: SecretValues, workspace: Arc<Workspace>, state: &Path) -> Self {
        Self {
            examiner: Examiner::new(values.clone()),
            values,
            workspace,
            notes: Notes::at(state.join("secrets.json")),
            published: Mutex::default(),
            writing: Mutex::default(),
            provenance: OnceLock::new(),
        }
    }

    /// Without this, nothing counts as committed or as build output.
    pub fn learn_from(&self, provenance: Weak<dyn Provenance>) {
        self.provenance.get_or_init(|| provenance);
    }

    fn provenance(&self) -> Option<Arc<dyn Provenance>> {
        self.provenance.get()?.upgrade()
    }

    /// What the file at this absolute path holds.
    pub fn in_file(&self, file: &Path) -> Holds {
        self.in_source(file, Source::at(file))
    }

    /// The same for a file of the workspace or of a folder around it, which is read from `source`.
    pub fn in_source(&self, file: &Path, source: Source<'_>) -> Holds {
        let path = file.strip_prefix(self.workspace.root()).unwrap_or(file);
        // A command can turn a folder into build output, by having git track nothing in it any more.
        let is_output = || self.provenance().is_some_and(|it| it.is_build_output(path)) && !self.notes.was_secret(file);
        let search = if path.iter().any(|name| name == ".git") {
            Search::KeysBesideLogins
        } else if is_in_package(path) && is_in_package(&self.below_top(path)) || is_output() {
            Search::KeysInText
        } else {
            Search::Everything
        };
        self.judge(file, self.examiner.examine(file, source, search))
    }

    /// The part of a path below the folder that was opened. What lies above that says nothing of the file.
    fn below_top(&self, path: &Path) -> PathBuf {
        if path.is_relative() {
            return path.to_owned();
        }
        let added = self.workspace.places().into_iter().filter(|place| place.kind == PlaceKind::Added);
        let around = added.filter(|place| path.starts_with(&place.path)).map(|place| place.path.iter().count());
        let shared = path.iter().zip(self.workspace.root()).take_while(|(its, ours)| its == ours).count();
        path.iter().skip(around.fold(shared, usize::max)).collect()
    }

    /// What a file of a toolchain holds. Its programs are not read, and nothing takes the logins out of its git folders.
    pub fn in_toolchain(&self, file: &Path, source: Source<'_>) -> Holds {
        let search = if is_in_package(file) { Search::KeysInText } else { Search::EverythingInSmallText };
        self.judge(file, self.examiner.examine(file, source, search))
    }

    /// What a content holds that is in no file. A credential counts if the agent has written it nowhere and no commit is
    /// known to publish it. `name` is that of its file, as far as it is known.
    pub fn in_content(&self, name: &Path, content: &[u8]) -> Holds {
        if self.values.is_key_in(content) {
            return Holds::Key;
        }
        let is_published = |digest: &Digest| lock(&self.published).values().any(|it| it.credentials.contains(digest));
        let credentials = examine::credentials_in(name, content);
        let secret =
            credentials.iter().find(|it| !is_published(&it.digest) && !self.notes.is_written(None, &it.digest));
        secret.filter(|_| !is_in_package(name)).map_or(Holds::Nothing, |it| Holds::Credential(it.kind))
    }

    /// Sets aside the credentials that an agent wrote or a commit has published.
    fn judge(&self, file: &Path, finding: Finding) -> Holds {
        match finding {
            Finding::Nothing => Holds::Nothing,
            Finding::Key => Holds::Key,
            // This comes first, since a file stops being written only after its credentials have been noted.
            Finding::Credentials { inode, .. } if self.is_being_written(file, Some(inode)) => Holds::Cleared,
            Finding::Credentials { found, .. } => {
                let is_cleared =
                    |it: &&Credential| self.notes.is_written(Some(file), &it.digest) || self.is_published(file, it);
                found.iter().find(|it| !is_cleared(it)).map_or(Holds::Cleared, |it| Holds::Credential(it.kind))
            }
        }
    }

    fn is_published(&self, file: &Path, credential: &Credential) -> bool {
        let has_it = |known: &Published| known.credentials.contains(&credential.digest);
        if lock(&self.published).get(file).is_some_and(has_it) {
            return true;
        }
        let Some(provenance) = self.provenance() else { return false };
        let stamps = provenance.commit_stamps(file);
        if stamps.is_some() && lock(&self.published).get(file).is_some_and(|known| known.stamps == stamps) {
            return false;
        }
        // A command can point `HEAD` at a commit that holds a secret, such as the person's stash.
        let committed = provenance.committed(file, self.notes.was_secret(file)).unwrap_or_default();
        let credentials = examine::credentials_in(file, &committed);
        let mut published = lock(&self.published);
        let known = published.entry(file.to_owned()).or_default();
        known.credentials.extend(credentials.into_iter().map(|it| it.digest));
        known.stamps = stamps;
        has_it(known)
    }

    /// Comes before a command runs beside a file that holds a secret.
    pub fn note_secret(&self, file: &Path) -> io::Result<()> {
        self.notes.add_secret(file)
    }

    /// Comes before a call whose writes are known exactly changes a file that is not hidden.
    pub fn begin_write(&self, file: PathBuf) -> Arc<Writing> {
        let writing = Arc::new(Writing { file, inode: OnceLock::new() });
        let mut all = lock(&self.writing);
        // Writes that are over are cleared out only when the list would have to grow.
        if all.len() == all.capacity() {
            all.retain(|known| known.strong_count() > 0);
        }
        all.push(Arc::downgrade(&writing));
        writing
    }

    /// Whether a call of an agent's is writing the file. With `inode`, it must be that very file.
    pub fn is_being_written(&self, file: &Path, inode: Option<u64>) -> bool {
        let is_same = |writing: Arc<Writing>| {
            writing.file == file && writing.inode.get().zip(inode).is_none_or(|(written, found)| *written == found)
        };
        lock(&self.writing).iter().filter_map(Weak::upgrade).any(is_same)
    }

    /// Notes the credentials in a text that a model has written for the file.
    pub fn note_text(&self, file: &Path, text: &str) -> io::Result<()> {
        self.notes.add_written(file, &examine::credentials_in(file, text.as_bytes()))
    }

    /// Notes the credentials that a call of that kind has left in the file, which is read from `content`.
    pub fn note_written(&self, file: &Path, content: io::Result<File>) -> io::Result<()> {
        // What cannot be read cannot be cleared.
        let Ok(content) = content else { return Ok(()) };
        match self.examiner.examine(file, Source::Open(&content), Search::Everything) {
            Finding::Credentials { found, .. } => self.notes.add_written(file, &found),
            Finding::Nothing | Finding::Key => Ok(()),
        }
    }
}

/// Whether the file is part of an installed package, whose tests and documentation are full of made-up credentials.
fn is_in_package(file: &Path) -> bool {
    let mut above_package = file.iter().rev().skip(2);
    above_package.any(|name| PACKAGE_FOLDERS.iter().any(|folder| name == *folder))
}
