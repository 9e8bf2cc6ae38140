//! Tells the workspace which folders outside it commands can see, so that the file tools see the same.
//!
//! Invariant: a place is opened only if a command could read it too. `/etc` is left out, although commands need it.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::runner::Runner;
use super::settings::Mode;
use crate::common::state::{about, make_private_dir};
use crate::sandbox::{HOME, system};
use crate::workspace::{PathError, Place, PlaceKind, WorkspacePath};

impl Runner {
    /// What `path` names for a command. The sandbox is started only for a path that leaves the workspace.
    pub fn locate(&self, path: &Path) -> Result<WorkspacePath, PathError> {
        if !matches!(self.workspace.resolve(path), Ok(_) | Err(PathError::Invalid(_))) {
            self.open_places();
        }
        self.workspace.locate(path)
    }

    pub fn open_places(&self) {
        self.places_opened.get_or_init(|| {
            let scratch = match (self.settings.mode, self.backend()) {
                (_, Some(backend)) => backend.scratch_folders(),
                // Nothing is run, so the folders need not exist.
                (Mode::Assumed, _) => [self.state.join("runs/tmp"), self.state.join("runs/home")],
                _ => return,
            };
            for (path, real) in ["/tmp", HOME].into_iter().zip(scratch) {
                self.workspace.add_place(Place { kind: PlaceKind::Scratch, path: path.into(), real });
            }
            let root = self.workspace.root();
            let system = system::SYSTEM.into_iter().filter(|folder| *folder != "/etc").map(PathBuf::from);
            let shown = system
                .chain(system::toolchains(root, &Default::default()))
                .chain(self.settings.read_only.iter().chain(&self.settings.writable).cloned());
            for path in shown.filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_dir()) {
                self.close_way_to(&path);
                self.workspace.add_place(Place::at(PlaceKind::Toolchains, path));
            }
            self.open_repository();
            self.close_way_to(root);
        });
    }

    /// Makes the repository around the workspace a place, which the `reach` privilege still guards.
    pub fn open_repository(&self) {
        if let Some(enclosing) = &self.git.layout().enclosing {
            self.workspace.add_place(Place::at(PlaceKind::Repository, enclosing.clone()));
        }
    }

    /// The top of the working tree, if the workspace is a subfolder of it. It is never at or above the home folder.
    pub fn repository_top(&self) -> Option<&Path> {
        self.git.layout().top.as_deref()
    }

    /// Lets the file tools and commands read `folder`, and returns its real path.
    pub fn add_folder(&self, folder: &Path) -> io::Result<PathBuf> {
        let real = folder.canonicalize().and_then(|real| real.read_dir().map(|_| real)).map_err(about(folder))?;
        // These hold the sandbox's own mounts, or show other processes and their environments.
        let is_special = ["/proc", "/sys", "/dev", "/sandbox"].iter().any(|it| real.starts_with(it))
            || Path::new("/tmp").starts_with(&real);
        if is_special || real.to_str().is_none() {
            return Err(io::Error::other(format!(
                "{} cannot be added; name a folder that holds your files",
                real.display()
            )));
        }
        self.close_way_to(&real);
        self.workspace.add_place(Place::at(PlaceKind::Added, real.clone()));
        Ok(real)
    }

    /// Lets the file tools and commands read a folder of the person's, such as a skill's. They see `real` at `path`.
    pub fn show_personal(&self, real: &Path, path: &Path) {
        self.close_way_to(path);
        self.workspace.add_place(Place { kind: PlaceKind::Skill, path: path.to_owned(), real: real.to_owned() });
    }

    /// A skill names its scripts from `~`, which for a command is the private home. `given` is in the person's own.
    pub fn link_from_home(&self, given: &Path, shown: &Path) {
        let inside = std::env::home_dir().and_then(|home| Some(given.strip_prefix(home).ok()?.to_owned()));
        if let Some(inside) = inside
            && let Err(error) = self.link_in_home(&inside, shown)
        {
            tracing::debug!(?given, %error, "commands find a skill only by its full path");
        }
    }

    fn link_in_home(&self, link: &Path, shown: &Path) -> io::Result<()> {
        make_private_dir(&self.home)?;
        // Commands write there, so no link of theirs may lead out.
        let home = Dir::open_ambient_dir(&self.home, cap_std::ambient_authority())?;
        match home.read_link_contents(link) {
            Ok(target) if target == shown => return Ok(()),
            Ok(_) => home.remove_file(link)?,
            Err(_) => home.create_dir_all(link.parent().unwrap_or(link))?,
        }
        home.symlink_contents(shown, link)
    }

    /// What is shown below `/tmp` hangs from an empty folder there, and not from the sandbox's own `/tmp`.
    pub(super) fn close_way_to(&self, shown: &Path) {
        let top = shown.ancestors().find(|above| above.parent() == Some(Path::new("/tmp")));
        if let Some(top) = top {
            self.workspace.add_place(Place::at(PlaceKind::Closed, top.to_owned()));
        }
    }

    /// What to add to the refusal of a path outside.
    pub fn ways_to_reach(&self) -> String {
        match self.settings.mode {
            Mode::Foreign => String::new(),
            _ => format!(
                ". The user can open its folder for reading with /add-dir DIR, or with --add-dir DIR at the start. For \
                 scratch files use /tmp; the home folder of commands is {HOME}"
            ),
        }
    }
}
