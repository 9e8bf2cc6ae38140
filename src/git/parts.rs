//! The kinds of file in a git folder. A private copy holds only these, and each kind has its own way back.

/// The refs that lie at the top of a git folder, beside `HEAD`. They say how far an operation has come.
pub const PROGRESS_REFS: [&str; 8] = [
    "ORIG_HEAD",
    "AUTO_MERGE",
    "MERGE_AUTOSTASH",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "BISECT_HEAD",
    "BISECT_EXPECTED_REV",
];
/// The other files that say how far an operation has come, or that belong to one checkout as those do.
const PROGRESS_FILES: [&str; 12] = [
    "FETCH_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "SQUASH_MSG",
    "BISECT_ANCESTORS_OK",
    "BISECT_FIRST_PARENT",
    "BISECT_LOG",
    "BISECT_NAMES",
    "BISECT_START",
    "BISECT_TERMS",
    "info/sparse-checkout",
];
/// These stay out of the copy. `COMMIT_EDITMSG` can quote a hidden file, as after `git commit -v`, and so can rerere's
/// records of conflicts (`MERGE_RR`, `rr-cache`).
const PRIVATE: [&str; 6] =
    ["COMMIT_EDITMSG", "MERGE_RR", "rr-cache", "NOTES_MERGE_PARTIAL", "NOTES_MERGE_REF", "NOTES_MERGE_WORKTREE"];
/// Git takes an operation for paused as long as one of these folders exists.
pub const PROGRESS_FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
pub const STASH: &str = "refs/stash";
pub const STASH_LOG: &str = "logs/refs/stash";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Its path is the ref's name.
    Ref,
    /// `packed-refs`, or a reftable.
    RefTable,
    Reflog,
    /// The stash's reflog, which is the list of stashes and so may shrink.
    Stashes,
    Index,
    /// The state of a paused operation, and the like. It belongs to one checkout.
    Progress,
    Settings,
    Hook,
    Exclude,
    Shallow,
    /// Commands see it, and no change to it is carried back.
    Fixed,
    /// The copy and the real folder each have their own, since it may quote a hidden file and git needs none.
    Private,
    /// Git's own or Git LFS's.
    Objects,
    /// It belongs to the git folder of a submodule.
    Module,
    Other,
}

/// Parts a path into the folder of its checkout, which is empty or `worktrees/NAME/`, and the rest.
pub fn split(path: &str) -> (&str, &str) {
    let name = path.strip_prefix("worktrees/").and_then(|rest| rest.split_once('/'));
    path.split_at(name.map_or(0, |(_, rest)| path.len() - rest.len()))
}

impl Part {
    /// The kind of the file at this path in a git folder. The first arm that fits decides.
    pub fn of(path: &str) -> Self {
        let (checkout, name) = split(path);
        let (first, inside) = name.split_once('/').unwrap_or((name, ""));
        match name {
            _ if first == "modules" => Self::Module,
            _ if name.ends_with(".lock") => Self::Other,
            _ if name == "HEAD" || PROGRESS_REFS.contains(&name) => Self::Ref,
            _ if first == "refs" && !inside.is_empty() => Self::Ref,
            _ if first == "reftable" => Self::RefTable,
            _ if path == STASH_LOG => Self::Stashes,
            _ if first == "logs" && !inside.is_empty() => Self::Reflog,
            "index" => Self::Index,
            _ if PRIVATE.contains(&first) => Self::Private,
            // It only shows the change that conflicted, which may be that of a hidden file.
            "rebase-merge/patch" => Self::Other,
            _ if PROGRESS_FILES.contains(&name) => Self::Progress,
            _ if PROGRESS_FOLDERS.contains(&first) && !inside.is_empty() && !inside.contains('/') => Self::Progress,
            "config.worktree" => Self::Settings,
            "commondir" | "gitdir" | "locked" if !checkout.is_empty() => Self::Fixed,
            _ if !checkout.is_empty() => Self::Other,
            "packed-refs" => Self::RefTable,
            "config" => Self::Settings,
            _ if first == "hooks" && !name.ends_with(".sample") => Self::Hook,
            "info/exclude" => Self::Exclude,
            "shallow" => Self::Shallow,
            "description" | "info/attributes" | "info/grafts" => Self::Fixed,
            _ if first == "objects" || first == "lfs" => Self::Objects,
            _ => Self::Other,
        }
    }
}

/// Whether the file holds a mail or a patch that `git am` or `git rebase --apply` works through.
pub fn is_mail(path: &str) -> bool {
    let name = split(path).1.strip_prefix("rebase-apply/");
    name.is_some_and(|name| name == "patch" || name.bytes().all(|digit| digit.is_ascii_digit()))
}

/// The ref whose reflog is at `path`.
pub fn ref_of(path: &str) -> String {
    let (checkout, name) = split(path);
    format!("{checkout}{}", name.strip_prefix("logs/").unwrap_or(name))
}

/// Whether the file holds objects of git or Git LFS, or belongs to a pack.
pub fn is_object(path: &str) -> bool {
    let in_pack = path.strip_prefix("objects/pack/pack-").is_some_and(|name| !name.contains('/'));
    in_pack
        || path.strip_prefix("objects/").and_then(loose_object).is_some()
        || path.strip_prefix("lfs/objects/").and_then(lfs_object).is_some()
}

/// Whether a file has a place in a store of objects, as a loose one. Gives its id.
pub fn loose_object(path: &str) -> Option<String> {
    let (start, rest) = path.split_once('/')?;
    Some(format!("{start}{rest}")).filter(|id| start.len() == 2 && super::id::is_id(id))
}

/// The same for Git LFS, whose objects lie at `ab/cd/abcd…`.
pub fn lfs_object(path: &str) -> Option<&str> {
    let id = path.rsplit('/').next().filter(|id| id.len() == 64 && super::id::is_id(id))?;
    (path == format!("{}/{}/{id}", &id[..2], &id[2..4])).then_some(id)
}

/// The name of the pack whose index has this place in a store of objects.
pub fn pack_index(path: &str) -> Option<&str> {
    path.strip_prefix("pack/")?.strip_suffix(".idx").filter(|name| !name.starts_with('.') && !name.contains('/'))
}
