//! Reads which linked worktrees commands have added, moved or removed in a private copy.
//!
//! Invariant: such a change is carried back only if the working tree lies in the workspace, and has really come or gone.

use std::io;
use std::path::{Path, PathBuf};

use super::copy::PrivateCopy;
use super::find::{leads_to, named_in, spelt_out};
use super::folder::Content;
use super::parts::{Part, split};
use super::step::{Move, Step};

/// What a worktree's folder holds beside its refs, and so what `/undo` must bring back.
const OWN_FILES: [&str; 5] = ["gitdir", "commondir", "index", "logs/HEAD", "locked"];

impl PrivateCopy {
    /// Adds the changes among the touched `names` to `step`. Gives the top of each working tree that has gone.
    pub(super) fn read_worktrees(
        &mut self,
        names: &[String],
        workspace: &Path,
        step: &mut Step,
        dropped: &mut Vec<String>,
    ) -> io::Result<Vec<PathBuf>> {
        let mut removed = Vec::new();
        for name in names.iter().filter(|name| Part::of(name) == Part::Fixed && name.ends_with("/gitdir")) {
            let (checkout, _) = split(name);
            let own = PathBuf::from_iter(self.real.path().join(checkout).components());
            let old = self.files.get(name).and_then(|given| given.real.clone());
            let new = self.folder.read(name)?;
            let old_top = old.as_ref().and_then(|pointer| top_in(workspace, &own, pointer));
            let has_left = old_top.is_some_and(|top| top.join(".git").symlink_metadata().is_err());
            let new_top = new.as_ref().and_then(|pointer| top_in(workspace, &own, pointer));
            let new_top = new_top.filter(|top| leads_to(top, &own));
            let is_added = new.is_some() && own.symlink_metadata().is_err();

            match new_top {
                Some(top) if has_left || is_added && !self.real.is_reftable => self.place(checkout, top, old, step),
                _ if is_added => {
                    self.scratch_checkouts.insert(checkout.to_owned());
                }
                // The repositories of its submodules lie in there, and may hold the only copy of a commit.
                None if has_left && new.is_none() && !own.join("modules").exists() => {
                    removed.extend(self.location.checkouts.remove(checkout));
                    self.remove(checkout, step)?;
                }
                _ if old.as_ref().map(Content::bytes) == new.as_ref().map(Content::bytes) => {}
                // Git prunes every worktree that commands cannot see, which is not what the command meant.
                _ if new.is_none() && !has_left => {}
                _ => dropped.push(format!("the change to the worktree {}", checkout.trim_end_matches('/'))),
            }
        }
        Ok(removed)
    }

    /// `old` is the pointer of a worktree that has moved.
    fn place(&mut self, checkout: &str, top: PathBuf, old: Option<Content>, step: &mut Step) {
        if old.is_none() {
            step.files.insert(format!("{checkout}commondir"), Move { old: None, new: Some(Content::file("../..\n")) });
        }
        let pointer = Content::file(format!("{}/.git\n", top.display()));
        step.files.insert(format!("{checkout}gitdir"), Move { old, new: Some(pointer) });
        self.scratch_checkouts.remove(checkout);
        self.location.checkouts.insert(checkout.to_owned(), top);
    }

    fn remove(&self, checkout: &str, step: &mut Step) -> io::Result<()> {
        for name in OWN_FILES.map(|name| format!("{checkout}{name}")) {
            if let Some(old) = self.real.folder.read(&name)? {
                step.files.insert(name, Move { old: Some(old), new: None });
            }
        }
        let head = format!("{checkout}HEAD");
        step.refs.insert(head.clone(), Move { old: self.refs.get(&head).cloned(), new: None });
        Ok(())
    }
}

/// The working tree that the `gitdir` file in the folder `own` names, if it lies inside the workspace.
fn top_in(workspace: &Path, own: &Path, pointer: &Content) -> Option<PathBuf> {
    let entry = spelt_out(own, named_in(pointer.bytes())?).filter(|entry| entry.ends_with(".git"))?;
    entry.parent().filter(|top| top.starts_with(workspace) && *top != workspace).map(Path::to_owned)
}
