//! Replaces a file all at once or not at all, and only if the model knows what it holds now.
//!
//! The new content is a new file that takes the old one's name, mode and ACL, and its owner where that is allowed. So the
//! old file's other extended attributes are lost, and other hard links to it keep the old content.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::{Access, AtFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;

use super::known::Basis;
use super::links::Target;
use super::open::{FileError, open_target, read_all};
use super::root::Workspace;
use crate::common::state::{hex_digest, lock};

const ACL: &str = "system.posix_acl_access";
const MAX_ATTRIBUTE_BYTES: usize = 1 << 16;

impl Workspace {
    /// The content that a change starts from, or nothing for a new file.
    pub fn read_basis(&self, target: &Target, basis: Basis) -> Result<Option<Vec<u8>>, FileError> {
        let Some(content) = unless_missing(self.read(target))? else { return Ok(None) };
        let digest = hex_digest(&content);
        match lock(&self.known).get(&target.path) {
            None if basis == Basis::Known => Err(FileError::Unread),
            None => Ok(Some(content)),
            Some(known) if basis == Basis::OwnCommands && known.after_commands.as_ref() == Some(&digest) => {
                Ok(Some(content))
            }
            Some(known) if known.digest != digest => Err(FileError::Stale),
            Some(_) => Ok(Some(content)),
        }
    }

    /// Puts `new` in the place of `old`, which is what [`Self::read_basis`] gave. It is first written beside the
    /// file, under the name `draft`.
    pub fn write(&self, target: &Target, old: Option<&[u8]>, new: &[u8], draft: &str) -> Result<(), FileError> {
        let folder = self.folder(&target.path.parent(), true)?;
        let name = target.path.name();
        let mut draft = Draft::new(&folder, draft, if old.is_some() { 0o600 } else { 0o666 })?;
        draft.file.write_all(new)?;
        draft.file.sync_data()?;
        // Compared after the slow part, to leave another writer the least time.
        match (old, unless_missing(open_target(&folder, target))?) {
            (None, None) => draft.create(name)?,
            (Some(old), Some(file)) if read_all(&file)? == old => {
                // A rename would take no notice of a read-only file.
                rustix::fs::accessat(&folder, name, Access::WRITE_OK, AtFlags::empty()).map_err(io::Error::from)?;
                draft.take_after(&file)?;
                folder.rename(&draft.name, &folder, name)?;
            }
            _ => return Err(FileError::Stale),
        }
        self.note_write(&target.path, old, new);
        Ok(())
    }
}

fn unless_missing<T>(result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Err(FileError::Missing) => Ok(None),
        result => result.map(Some),
    }
}

/// A temporary file, removed unless it was renamed. `tempfile` goes by path, and so would follow swapped links.
struct Draft<'a> {
    folder: &'a Dir,
    name: String,
    file: File,
}

impl<'a> Draft<'a> {
    fn new(folder: &'a Dir, name: &str, mode: u32) -> io::Result<Self> {
        let file = folder.open_with(name, OpenOptions::new().write(true).create_new(true).mode(mode))?;
        Ok(Self { folder, name: name.to_owned(), file: file.into_std() })
    }

    /// Gives the draft the ACL, the owner and the mode of the file that it replaces.
    fn take_after(&self, original: &File) -> io::Result<()> {
        // Without its ACL, the file's group would get all that the list's mask allows.
        let mut list = vec![0; MAX_ATTRIBUTE_BYTES];
        if let Ok(length) = rustix::fs::fgetxattr(original, ACL, &mut list[..]) {
            rustix::fs::fsetxattr(&self.file, ACL, &list[..length], XattrFlags::empty())?;
        }
        let old = original.metadata()?;
        let mut mode = old.mode() & 0o7777;
        if fchown(&self.file, Some(old.uid()), Some(old.gid())).is_err() {
            // Only root can give a file away, but the group may still be kept.
            if let Err(error) = fchown(&self.file, None, Some(old.gid())) {
                tracing::debug!(%error, "a replaced file does not keep its group");
            }
            // Set-id bits must not pass to a new owner.
            mode &= 0o1777;
        }
        self.file.set_permissions(Permissions::from_mode(mode))
    }

    /// Gives the draft a name that must still be free.
    fn create(&self, name: &str) -> Result<(), FileError> {
        match rustix::fs::renameat_with(self.folder, &self.name, self.folder, name, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => Err(FileError::Unread),
            // Not every file system has the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                Ok(self.folder.rename(&self.name, self.folder, name)?)
            }
            renamed => Ok(renamed.map_err(io::Error::from)?),
        }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // This fails in the usual case, in which the draft has been renamed.
        let _ = self.folder.remove_file(&self.name);
    }
}
