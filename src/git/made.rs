//! The files in the workspace that the person's git obeys, and which contents need no question there.
//!
//! A repository that a command makes has no private copy yet, so its files pass the write broker. Git takes any folder
//! that holds a `HEAD` for a repository, whatever its name, so the file that completes such a folder counts too.
//!
//! Invariant: such a file reaches the disk only after its whole content has been found harmless, or been shown.

use std::io;
use std::path::{Path, PathBuf};

use super::find::{GitFolders, named_in, spelt_out, top_of};
use super::folder::{Content, Folder};
use super::parts::PROGRESS_FOLDERS;
use super::progress;
use super::real::Real;
use super::repository::Repository;
use super::settings::{Owner, Settings};
use super::step::{Move, Step};
use super::store::place_of;
use crate::common::state::lock;
use crate::gate::Layers;
use crate::policy::Verdict;
use crate::workspace::lease;

/// In a git folder. Each hook counts too.
const CONTROL_FILES: [&str; 13] = [
    "config",
    "config.worktree",
    "commondir",
    "BISECT_START",
    "rebase-merge/git-rebase-todo",
    "rebase-merge/strategy",
    "rebase-apply/apply-opt",
    "sequencer/todo",
    "sequencer/opts",
    // A link in the place of one of these folders would lead git to files that were never vetted.
    "hooks",
    PROGRESS_FOLDERS[0],
    PROGRESS_FOLDERS[1],
    PROGRESS_FOLDERS[2],
];

/// The folder in which the file would be a control file, and its name there. Some file systems fold case.
fn as_control_file(file: &Path) -> Option<(&Path, String)> {
    let name = file.file_name()?.to_str()?;
    let parent = file.parent()?;
    let above = parent.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    if above.eq_ignore_ascii_case("hooks") && parent.parent().is_some_and(is_like_git_folder) {
        return (!name.ends_with(".sample")).then(|| (parent.parent().unwrap_or(parent), format!("hooks/{name}")));
    }
    CONTROL_FILES.iter().find_map(|known| match known.split_once('/') {
        Some((folder, inside)) if inside.eq_ignore_ascii_case(name) && folder.eq_ignore_ascii_case(above) => {
            Some((parent.parent()?, (*known).to_owned()))
        }
        None if known.eq_ignore_ascii_case(name) => Some((parent, (*known).to_owned())),
        _ => None,
    })
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

fn is_like_git_folder(folder: &Path) -> bool {
    is_named(folder, ".git") || folder.join("HEAD").symlink_metadata().is_ok_and(|head| !head.is_dir())
}

/// The control files that a folder has.
pub fn control_files(folder: &Path) -> Vec<PathBuf> {
    let hooks = Folder::open(folder).and_then(|folder| folder.names("hooks")).unwrap_or_default();
    let hooks = hooks.into_iter().filter(|name| !name.ends_with(".sample")).map(|name| format!("hooks/{name}"));
    let all = CONTROL_FILES.iter().map(|name| folder.join(name)).chain(hooks.map(|name| folder.join(name)));
    all.filter(|file| file.symlink_metadata().is_ok_and(|found| !found.is_dir())).collect()
}

/// The folder of a worktree that is being added exists only in the copy so far, so only the `.git` file can tell.
fn common_folder_of_new_worktree(top: &Path) -> Option<PathBuf> {
    let pointer = Content::at(&top.join(".git")).ok()??;
    let named = spelt_out(top, named_in(pointer.bytes())?)?;
    let worktrees = named.parent().filter(|above| above.ends_with("worktrees"))?;
    Some(worktrees.parent()?.to_owned())
}

impl Repository {
    /// Whether the person's git would obey anything but a folder at this absolute path, or come to obey others
    /// because of it. `hooks` are those of the user's config.
    pub fn obeys(&self, hooks: &[PathBuf], file: &Path, is_new: bool) -> bool {
        self.is_hook(hooks, file)
            || is_named(file, ".git")
            || is_new && is_named(file, "HEAD") && file.parent().is_some_and(|folder| !is_named(folder, ".git"))
            || as_control_file(file).is_some_and(|(folder, _)| is_like_git_folder(folder))
    }

    /// Whether the file at this absolute path lies in the workspace, and in one of the `hooks`.
    pub(super) fn is_hook(&self, hooks: &[PathBuf], file: &Path) -> bool {
        hooks.iter().any(|hook| hook.starts_with(self.workspace.root()) && file.starts_with(hook))
    }

    /// Whether a tool's write to this path of the workspace needs a yes for the sake of the person's git.
    pub fn guards(&self, path: &str) -> bool {
        let file = self.workspace.root().join(path);
        let is_inside = file.starts_with(self.workspace.root());
        is_inside && (self.is_copied(&file) || self.obeys(&self.user_config().hooks, &file, !file.exists()))
    }

    /// Whether a file that git obeys needs no question for having `content` in the place of `old`.
    pub fn is_harmless(&self, file: &Path, old: Option<&Content>, content: Option<&Content>, layers: &Layers) -> bool {
        let is_persons_hook = self.user_config().hooks.iter().any(|hook| file.starts_with(hook));
        match content {
            // The person's own version of this one could still complete a folder of a command's making.
            Some(_) if is_named(file, "HEAD") && !is_persons_hook => self.may_complete(file.parent().unwrap_or(file)),
            Some(content) if !is_persons_hook && self.runs_nothing(file, old, content) => true,
            None if !is_persons_hook => true,
            content => self.is_persons_version(file, content.map(Content::bytes), layers),
        }
    }

    /// Whether the folder may get a `HEAD`, which would make git obey the control files that it has already.
    fn may_complete(&self, folder: &Path) -> bool {
        control_files(folder).iter().all(|file| {
            let is_regular = file.symlink_metadata().is_ok_and(|found| found.is_file());
            // Through a descriptor that is still open, it could be changed after this look.
            if !is_regular || std::fs::File::open(file).ok().and_then(lease::has_writer) == Some(true) {
                return false;
            }
            let Ok(Some(content)) = Content::at(file) else { return false };
            self.runs_nothing_in(folder, file, None, &content)
        })
    }

    fn runs_nothing(&self, file: &Path, old: Option<&Content>, content: &Content) -> bool {
        let folder = as_control_file(file).map_or(file.parent().unwrap_or(file), |(folder, _)| folder);
        self.runs_nothing_in(folder, file, old, content)
    }

    /// Whether git, taking `folder` for a git folder, would run no program because of this content.
    fn runs_nothing_in(&self, folder: &Path, file: &Path, old: Option<&Content>, content: &Content) -> bool {
        let name = file.strip_prefix(folder).unwrap_or(file).to_string_lossy().to_lowercase();
        match &*name {
            _ if content.is_link() => false,
            ".git" => self.is_known_pointer(folder, content),
            "commondir" => content.bytes() == b"../..\n" && folder.parent().is_some_and(|it| it.ends_with("worktrees")),
            // With no section it holds no setting. A branch may have this name, beside a remote's `HEAD`.
            "config" | "config.worktree" if !content.bytes().contains(&b'[') => true,
            "config" | "config.worktree" => self.are_settings_harmless(file, old, content).unwrap_or(false),
            "bisect_start" => progress::inert(self.git(), "BISECT_START", content, old).is_some(),
            // A branch may have such a name, and git runs only a file that is executable.
            _ if name.starts_with("hooks/") => {
                matches!(content, Content::File(_)) && folder.iter().any(|above| above == "refs" || above == "logs")
            }
            _ => progress::inert(self.git(), &name, content, old).is_some_and(|kept| kept.bytes() == content.bytes()),
        }
    }

    /// A `.git` file may lead to a submodule's or a worktree's folder, since whatever comes to lie there is vetted.
    fn is_known_pointer(&self, top: &Path, content: &Content) -> bool {
        let Some(target) = named_in(content.bytes()).and_then(|named| spelt_out(top, named)) else { return false };
        let is_git_folder = |folder: &Path| {
            let is_inside = folder.starts_with(self.workspace.root()) && is_like_git_folder(folder);
            self.is_copied(folder) || is_inside && folder.canonicalize().is_ok_and(|real| real == folder)
        };
        let mut holders = target.ancestors().skip(1).filter(|it| it.ends_with("modules") || it.ends_with("worktrees"));
        content.bytes().starts_with(b"gitdir: ")
            && holders.any(|holder| holder.parent().is_some_and(is_git_folder))
            && target.ancestors().all(|step| !step.is_symlink())
    }

    fn are_settings_harmless(&self, file: &Path, old: Option<&Content>, content: &Content) -> io::Result<bool> {
        let old = old.filter(|old| !old.is_link()).map(Content::bytes).unwrap_or_default();
        let settings = Settings::parse(self.git(), content.bytes())?;
        let changes = Settings::parse(self.git(), old).unwrap_or_default().changes_to(&settings);
        // Even after a yes, a command's address is not one that the person set up.
        self.note_planted_urls(file, changes.iter().flat_map(|change| change.added_urls()))?;
        let git_folder = file.parent().unwrap_or(file);
        let owner = Owner { git_folder, workspace: self.workspace.root(), remotes: settings.remotes(), is_new: true };
        Ok(changes.iter().all(|change| change.new.is_empty() || owner.is_harmless(change)))
    }

    /// Whether the file would hold what it has in one of the person's own commits, or what was agreed to for this
    /// command. With no content it is removed.
    pub fn is_persons_version(&self, file: &Path, content: Option<&[u8]>, layers: &Layers) -> bool {
        self.versions().is_agreed(file, content)
            || content.is_some_and(|content| self.is_in_persons_commit(file, content, layers) == Some(true))
    }

    /// Gives `None` where that cannot be known, or would not count.
    fn is_in_persons_commit(&self, file: &Path, content: &[u8], layers: &Layers) -> Option<bool> {
        let top = top_of(file.parent()?)?;
        let path = file.strip_prefix(top).ok()?;
        // A command could choose where a worktree lies, so that an ordinary file takes the name of a guarded one.
        let is_nested = !self.workspace.root().starts_with(top);
        if is_nested && layers.write_verdict(&path.to_string_lossy(), None) != Verdict::Ask {
            return None;
        }
        let real = Real::open(self.git(), &self.common_folder(top)?).ok()?;
        self.versions().has(&real, path, &real.format.forms(content)).ok()
    }

    /// The git folder of the working tree at `top`, unless a command can write to it freely.
    fn common_folder(&self, top: &Path) -> Option<PathBuf> {
        let common =
            GitFolders::of(top).map(|folders| folders.common).or_else(|| common_folder_of_new_worktree(top))?;
        lock(&self.copied).as_ref().is_none_or(|copied| copied.contains(&common)).then_some(common)
    }

    /// Notes that the branches of a repository, which a command has written with no copy, are not the person's.
    pub fn note_as_made(&self, git_folder: &Path) -> io::Result<()> {
        let real = Real::open(self.git(), git_folder)?;
        let mut step = Step::in_repository(git_folder);
        let left = self.versions().tips(&real)?;
        for (name, id) in real.refs()? {
            if left.contains(&id) {
                step.refs.insert(name, Move { old: None, new: Some(id) });
            }
        }
        self.versions().note(&step, [].into_iter())
    }

    /// A local clone of a private copy borrows from a store that only commands can see. This has it borrow from the
    /// real one, and says whether it did. `alternates` is relative to the workspace.
    pub fn mend_alternates(&self, alternates: &Path) -> io::Result<bool> {
        let workspace = Folder::open(self.workspace.root())?;
        let Some(listed) = workspace.bytes(alternates)? else { return Ok(false) };
        let mut text = String::from_utf8_lossy(&listed).into_owned();
        for folder in lock(&self.copied).iter().flatten() {
            text = text.replace(&*place_of(folder).to_string_lossy(), &folder.to_string_lossy());
        }
        let is_changed = text.as_bytes() != listed;
        if is_changed {
            workspace.replace(alternates, &Content::file(text))?;
        }
        Ok(is_changed)
    }
}
