//! Stand-ins for hidden files, and the global git settings of commands.
//!
//! A private copy masks the hidden files of its own repository. The settings here keep them out of one that has no copy yet.
//!
//! Invariant: a stand-in holds no byte of the file that it hides.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use super::covers::{Cover, Covers};
use super::opened::OpenedFiles;
use crate::common::state::{hex_digest, lock};
use crate::git::{STAND_IN, UserGitConfig, as_pattern, top_of};

/// Where a command finds the files that [`Masks::git_folder`] holds.
pub const GIT_FOLDER: &str = "/sandbox/git";
const LATE_STAND_IN: &str = "hidden";

/// Where a command finds the stand-in for a file that comes to be hidden while it runs.
pub fn late_stand_in() -> PathBuf {
    Path::new(GIT_FOLDER).join(LATE_STAND_IN)
}

/// The files behind one set of covers. They go when it does.
pub struct Masks {
    folder: tempfile::TempDir,
    pub opened: Mutex<OpenedFiles>,
}

impl Masks {
    pub fn new(covers: &Covers, root: &Path, scratch: &Path, user: &UserGitConfig) -> io::Result<Self> {
        let masks = Self { folder: tempfile::tempdir_in(scratch)?, opened: Mutex::default() };
        for (folder, mount) in &covers.mounts {
            let Cover::AllHidden(files) = mount else { continue };
            fs::create_dir_all(masks.folder(folder))?;
            for file in files {
                let copy = masks.folder(file);
                copy.parent().map_or(Ok(()), fs::create_dir_all)?;
                write_stand_in(&copy, mode_for(&root.join(file)))?;
                lock(&masks.opened).watch(&copy, file);
            }
        }
        masks.write_git_settings(covers, root, user)?;
        Ok(masks)
    }

    /// Writes the global settings of a command's git: the person's, and what keeps the hidden files out of a commit.
    fn write_git_settings(&self, covers: &Covers, root: &Path, user: &UserGitConfig) -> io::Result<()> {
        let mut ignored = format!("{}\n", user.ignored);
        let mut attributes = format!("{}\n", user.attributes);
        for file in covers.hidden_files().filter(|file| file.is_relative()).map(|file| root.join(file)) {
            let top = file.parent().and_then(top_of).filter(|top| top.starts_with(root)).unwrap_or(root);
            let pattern = as_pattern(&file.strip_prefix(top).unwrap_or(&file).to_string_lossy());
            ignored += &format!("/{pattern}\n");
            attributes += &format!("/{pattern} filter=progent-hidden\n");
        }
        // Our filter is `required`, and so is each that `user.config` brings from the person's own settings. If one of
        // them fails in the sandbox, git fails too, so the raw file is never committed. A filter that only a repository
        // defines is `required` only if that repository says so.
        //
        // Our filter fails for a file that is not in the index, so even `git add --force` takes no stand-in.
        let config = format!(
            "{}[safe]\ndirectory = *\n[core]\nexcludesFile = {GIT_FOLDER}/ignore\nattributesFile = {GIT_FOLDER}/attributes\n\
            [gc]\nautoDetach = false\nauto = 0\n[maintenance]\nautoDetach = false\nauto = false\n\
            [sparse]\nexpectFilesOutsideOfPatterns = true\n\
            [filter \"progent-hidden\"]\nclean = git cat-file blob :0:%f\nsmudge = cat\nrequired = true\n",
            user.config
        );
        fs::create_dir(self.git_folder())?;
        for (name, text) in
            [("config", &*config), ("ignore", &ignored), ("attributes", &attributes), (LATE_STAND_IN, STAND_IN)]
        {
            fs::write(self.git_folder().join(name), text)?;
        }
        Ok(())
    }

    pub fn git_folder(&self) -> PathBuf {
        self.folder.path().join("git")
    }

    /// The stand-in for a folder whose files are all hidden, or for a file in one.
    pub fn folder(&self, folder: &Path) -> PathBuf {
        match folder.strip_prefix("/") {
            Ok(outside) => self.folder.path().join("outside").join(outside),
            Err(_) => self.folder.path().join("folders").join(folder),
        }
    }

    /// A stand-in for `real` as it is now.
    pub fn file(&self, real: &Path, name: &Path) -> io::Result<PathBuf> {
        let mode = mode_for(real);
        // One for each file, so that its opening can be told from another's.
        let path = self.folder.path().join(format!("{}-{mode:o}", hex_digest(real.as_os_str().as_encoded_bytes())));
        if !path.exists() {
            write_stand_in(&path, mode)?;
            lock(&self.opened).watch(&path, name);
        }
        Ok(path)
    }
}

/// Git takes a file for changed if it has lost the bit that makes it executable.
fn mode_for(real: &Path) -> u32 {
    real.metadata().map_or(0o400, |metadata| 0o400 | (metadata.mode() & 0o100))
}

fn write_stand_in(path: &Path, mode: u32) -> io::Result<()> {
    let mut file = fs::File::create(path)?;
    file.write_all(STAND_IN.as_bytes())?;
    // Git compares the content of a file that is no older than the index.
    file.set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000))?;
    file.set_permissions(Permissions::from_mode(mode))
}
