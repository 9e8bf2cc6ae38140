//! Makes a real git folder for a submodule that a command has cloned into the copy of its superproject.
//!
//! Its history is a stranger's, and is judged only as the files that are checked out.
//!
//! Invariant: it is read like a copy of an empty repository, so it gets only what is carried back from any copy.

use std::fs;
use std::io;
use std::path::Path;

use super::apply::{Application, OnConflict};
use super::copy::PrivateCopy;
use super::find::{Location, spelt_out};
use super::folder::Folder;
use super::inventory::Watcher;
use super::object_check::check_objects;
use super::quarantine::{Origin, Packer, Quarantine};
use super::real::Real;
use super::repository::Repository;
use super::settings::Settings;
use super::shallow::SHALLOW;
use super::waiting::{add_settings, sort_settings};

pub struct Adopter<'a> {
    pub repository: &'a Repository,
    pub packer: Packer<'a>,
    pub watcher: &'a Watcher,
}

impl Adopter<'_> {
    /// `module` is its path in the `parent`. What is left out is added to `dropped`.
    pub fn adopt(&self, parent: &PrivateCopy, module: &Path, dropped: &mut Vec<String>) -> io::Result<()> {
        let workspace = self.repository.workspace.root();
        let folder = parent.real.path().join(module);
        let above = folder.parent().unwrap_or(&folder);
        fs::create_dir_all(above)?;
        // It takes its name only when it is whole.
        let draft = tempfile::Builder::new().prefix(".progent-").tempdir_in(above)?;
        tracing::debug!(?folder, "a submodule that a command has cloned is taken into the repository");
        let mut copy = self.as_copy(parent, module, draft.path())?;

        let mut changed = copy.read_back(workspace)?;
        let (harmless, waiting) = sort_settings(&copy, &mut changed, workspace, true)?;
        let mut quarantine = Quarantine::receive(self.packer, &copy, &mut changed, Origin::Cloned)?;
        changed.step.refs.append(&mut changed.tracking);
        changed.step.files.extend(quarantine.shallow.take().map(|moved| (SHALLOW.to_owned(), moved)));
        check_objects(&copy.real, &quarantine, &mut changed)?;

        quarantine.release(draft.path())?;
        changed.step.repository.clone_from(&folder);
        add_settings(self.repository, &copy.real, &harmless, &mut changed.step)?;
        self.repository.versions().note(&changed.step, [].into_iter())?;
        let application = Application::of(&changed.step, OnConflict::Stop, "progent: clone");
        Application { reflogs: &changed.reflogs, ..application }.run(&mut copy.real)?;
        fs::set_permissions(draft.path(), above.metadata()?.permissions())?;
        fs::rename(draft.path(), &folder)?;

        dropped.extend(waiting.names());
        dropped.append(&mut changed.dropped);
        copy.real = Real::open(self.repository.git(), &folder)?;
        for inner in &changed.modules {
            self.adopt(&copy, inner, dropped)?;
        }
        Ok(())
    }

    /// The module as a copy of a new, empty repository in the folder `draft`.
    fn as_copy(&self, parent: &PrivateCopy, module: &Path, draft: &Path) -> io::Result<PrivateCopy> {
        let source = Folder { path: parent.folder.path.join(module), dir: parent.folder.dir.open_dir(module)? };
        let settings = Settings::parse(&parent.real.git, &source.bytes("config")?.unwrap_or_default())?;
        let folder = parent.real.path().join(module);
        let top = settings.get("core.worktree").and_then(|top| spelt_out(&folder, Path::new(top)));
        let checkouts = [(String::new(), top.unwrap_or_default())].into();
        let real = Real::create(self.repository.git(), draft, settings.format())?;
        let mut copy = PrivateCopy::new(Location { folder, checkouts, is_writable: true }, real, source, self.watcher)?;
        copy.refs = copy.real.refs()?.into();
        copy.is_touched()?;
        Ok(copy)
    }
}
