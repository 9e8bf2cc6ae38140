//! What all of Progent knows of git in one workspace.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::id::Id;
use super::layout::Layout;
use super::person::Person;
use super::run::Git;
use super::user_config::UserGitConfig;
use super::versions::Versions;
use crate::common::state::{List, lock};
use crate::executor::CallContext;
use crate::host::Question;
use crate::secrets::Secrets;
use crate::workspace::programs::Programs;
use crate::workspace::{PlaceKind, Workspace};

pub struct Repository {
    pub workspace: Arc<Workspace>,
    pub programs: Arc<Programs>,
    pub secrets: Arc<Secrets>,
    /// The workspace's part of the state folder.
    pub(super) state: PathBuf,
    git: OnceLock<Git>,
    versions: OnceLock<Versions>,
    layout: OnceLock<Layout>,
    /// Set once the person has been asked about the layout.
    layout_asked: OnceLock<()>,
    settings: Mutex<Option<PersonsSettings>>,
    /// The git folders that have a private copy. Nothing unless commands are confined and one has run.
    pub(super) copied: Mutex<Option<Vec<PathBuf>>>,
}

/// The person's git settings, whole and as commands get them.
#[derive(Clone)]
struct PersonsSettings {
    person: Arc<Person>,
    for_commands: Arc<UserGitConfig>,
}

impl Repository {
    /// Touches no file until it is used.
    pub fn new(workspace: Arc<Workspace>, programs: Arc<Programs>, secrets: Arc<Secrets>, state: PathBuf) -> Self {
        Self {
            workspace,
            programs,
            secrets,
            state,
            git: OnceLock::new(),
            versions: OnceLock::new(),
            layout: OnceLock::new(),
            layout_asked: OnceLock::new(),
            settings: Mutex::default(),
            copied: Mutex::default(),
        }
    }

    /// It works in the workspace.
    pub fn git(&self) -> &Git {
        self.git.get_or_init(|| Git::new(&self.programs).in_folder(self.workspace.root()))
    }

    pub(super) fn versions(&self) -> &Versions {
        self.versions.get_or_init(|| Versions::new(self.versions_file()))
    }

    /// A draft has its own, since its repositories have the same paths as the real ones and other refs.
    fn versions_file(&self) -> PathBuf {
        let is_of_workspace = self.state.parent().is_some_and(|above| above.ends_with("workspaces"));
        if is_of_workspace { self.shared_state() } else { &self.state }.join("git-refs.json")
    }

    /// The files that a draft's state starts with copies of.
    pub fn files_for_draft(&self) -> [PathBuf; 3] {
        [self.versions_file(), self.state.join("git-folders.json"), self.state.join("git-pushed.json")]
    }

    /// The person's settings, which are read again whenever one of their files has changed.
    fn settings(&self) -> PersonsSettings {
        let known = &mut *lock(&self.settings);
        known.take_if(|known| known.person.is_outdated());
        known.get_or_insert_with(|| self.read_settings()).clone()
    }

    fn read_settings(&self) -> PersonsSettings {
        let root = self.workspace.root();
        let top = self.layout().top.as_deref().unwrap_or(root);
        let common = self.layout().common().map_or_else(|| root.join(".git"), Path::to_owned);
        let person = Person::read(self.git(), self.programs.clone(), top, &common);
        let for_commands = Arc::new(UserGitConfig::new(&person, root, &common));
        PersonsSettings { person: Arc::new(person), for_commands }
    }

    pub(super) fn person(&self) -> Arc<Person> {
        self.settings().person
    }

    pub fn user_config(&self) -> Arc<UserGitConfig> {
        self.settings().for_commands
    }

    pub fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::find(&self.workspace))
    }

    /// The layout without the foreign folders that the person has not agreed to, which stay in `foreign`.
    pub async fn agreed_layout(&self, context: &CallContext) -> io::Result<Layout> {
        let mut layout = self.layout().clone();
        if layout.foreign.is_empty() {
            return Ok(layout);
        }
        let stored = List::<PathBuf>::at(self.state.join("git-folders.json"));
        let mut agreed = stored.read()?;
        let places = self.workspace.places();
        agreed.extend(places.iter().filter(|it| it.kind == PlaceKind::Added).map(|it| it.path.clone()));
        layout.foreign.retain(|folder| !agreed.iter().any(|above| folder.starts_with(above)));
        if !layout.foreign.is_empty() && self.layout_asked.set(()).is_ok() {
            let question = Question {
                title: "Let commands use the git data that this repository keeps elsewhere?".to_owned(),
                detail: layout.foreign.iter().map(|folder| format!("{}\n", folder.display())).collect(),
                reasons: vec![
                    "the repository names these folders, and commands could read all of the history in them; a yes is \
                     kept for this workspace"
                        .to_owned(),
                ],
                ..Question::default()
            };
            if context.confirm(question).await {
                stored.update(|agreed| agreed.append(&mut layout.foreign))?;
            }
        }
        layout.stores.retain(|store| !layout.foreign.contains(store));
        layout.git.take_if(|git| layout.foreign.contains(&git.common));
        Ok(layout)
    }

    /// Whether this absolute path lies in a git folder that has a private copy.
    pub fn is_copied(&self, path: &Path) -> bool {
        lock(&self.copied).iter().flatten().any(|folder| path.starts_with(folder))
    }

    /// All workspaces share some lists, since a repository that a command made may later be a workspace itself.
    fn shared_state(&self) -> &Path {
        let shared = self.state.ancestors().find(|above| above.ends_with("workspaces")).and_then(Path::parent);
        shared.unwrap_or(&self.state)
    }

    /// The addresses that commands have put into settings, each with its file.
    pub(super) fn planted_urls(&self) -> List<(PathBuf, String)> {
        List::at(self.shared_state().join("git-urls.json"))
    }

    /// What commands have pushed last to each ref of each address. A remote-tracking ref tells that only for a branch.
    pub(super) fn pushed(&self) -> List<(String, Id)> {
        List::at(self.state.join("git-pushed.json"))
    }

    /// `updates` are the name and the new value of each ref.
    pub(super) fn note_pushed<'a>(
        &self,
        url: &str,
        updates: impl Iterator<Item = (&'a String, &'a Id)>,
    ) -> io::Result<()> {
        let updates = BTreeMap::from_iter(updates.map(|(name, id)| (format!("{url} {name}"), id.clone())));
        self.pushed().update(|known| {
            known.retain(|(place, _)| !updates.contains_key(place));
            known.extend(updates);
        })
    }

    pub(super) fn note_planted_urls<'a>(&self, file: &Path, urls: impl Iterator<Item = &'a String>) -> io::Result<()> {
        let mut urls = Vec::from_iter(urls.map(|url| (file.to_owned(), url.clone())));
        if urls.is_empty() {
            return Ok(());
        }
        self.planted_urls().update(|known| {
            known.append(&mut urls);
            known.sort();
            known.dedup();
        })
    }
}
