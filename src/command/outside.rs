//! The mounts outside the workspace that all confined commands share.

use std::io;
use std::path::{Path, PathBuf};

use super::pnpm;
use super::tool_settings::ToolSettings;
use crate::common::state::make_private_dir;
use crate::network::trust;
use crate::sandbox::scratch::Scratch;
use crate::sandbox::{HOME, Mounts, system};
use crate::workspace::Workspace;

/// The folder, in the run's own, with the roots that commands trust.
pub const TRUST: &str = "trust";

/// What commands are to see of the machine, beside the system's folders.
pub struct Outside<'a> {
    pub workspace: &'a Workspace,
    /// The toolchains, and the folders that the person's settings show.
    pub read_only: &'a [PathBuf],
    pub writable: &'a [PathBuf],
    /// The real place of the commands' home folder.
    pub home: &'a Path,
}

impl Outside<'_> {
    fn folders(&self) -> Vec<&Path> {
        self.read_only.iter().chain(self.writable).map(PathBuf::as_path).collect()
    }

    /// The system, `/tmp`, the home folder and the trusted roots.
    pub fn base_mounts(&self, scratch: &Scratch, tools: &ToolSettings) -> io::Result<Mounts> {
        let folders = self.folders();
        let mut base = Mounts::system();
        base.share_as(&scratch.tmp(), Path::new("/tmp"));
        base.parents_in_tmp(folders.iter().copied().chain([self.workspace.root()]));
        base.share_as(self.home, Path::new(HOME));
        make_private_dir(&scratch.path().join(TRUST))?;
        base.show_as(&scratch.path().join(TRUST), Path::new(trust::FOLDER));
        tools.link(&mut base, &folders);
        Ok(base)
    }

    /// The toolchains and the person's own folders, with covers over what must not be seen there or in the system.
    pub fn shown_mounts(&self, base: &Mounts, scratch: &Scratch, tools: &mut ToolSettings) -> io::Result<Mounts> {
        let root = self.workspace.root();
        let mut shown = Mounts::default();
        for path in self.read_only {
            shown.show(path);
        }
        for path in self.writable {
            shown.share(path);
        }
        if let Some(store) = tools.pnpm_store.as_ref().filter(|store| !store.starts_with(root)) {
            pnpm::mount(store, &self.home.with_file_name("pnpm-store"), base, &mut shown)?;
        }
        // Progent's own files hold keys and grants, so they are blanked where a folder that is shown holds them.
        for own in self.workspace.protected() {
            if self.is_visible(own) && !own.starts_with(root) && own.exists() && !own.is_symlink() {
                shown.blank(own);
            }
        }
        for path in system::secrets() {
            shown.blank(&path);
        }
        tools.cover_system_files(&mut shown, scratch.path())?;
        Ok(shown)
    }

    fn is_visible(&self, path: &Path) -> bool {
        self.folders().into_iter().chain(system::SYSTEM.map(Path::new)).any(|above| path.starts_with(above))
    }
}
