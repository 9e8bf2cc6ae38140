//! Stand-ins for hidden files, and the git settings under which they look like no change.
//!
//! Git takes a file for unchanged if its size and mode are as recorded and its cleaned content is too. So a stand-in
//! has the real file's size and mode, and a clean filter answers with what the index already holds.
//!
//! Invariant: a stand-in holds no byte of the file that it hides.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use super::covers::{Cover, Covers};
use super::opened::OpenedFiles;
use crate::common::state::{hex_digest, lock};
use crate::git::logins::read_unlinked;
use crate::git::{GitFolders, Layout, UserGitConfig};
use crate::sandbox::system;

const NOTICE: &str = "# hidden by Progent's policy\n";
const INDEX_TIME: Duration = Duration::from_secs(2);
/// Where a command finds the files that [`Masks::git_folder`] holds.
pub const GIT_FOLDER: &str = "/sandbox/git";

/// In that folder: the stand-in for a file that comes to be hidden while a command runs.
pub const LATE_STAND_IN: &str = "hidden";

/// The files behind one set of covers. They go when it does.
pub struct Masks {
    folder: tempfile::TempDir,
    pub opened: Mutex<OpenedFiles>,
    /// By the top of the working tree.
    patterns: BTreeMap<PathBuf, Patterns>,
}

/// What git is told of the hidden files in one working tree.
#[derive(Default)]
struct Patterns {
    ignored: String,
    attributes: String,
    /// Each place for a `.gitattributes` that would bind one of them.
    attribute_files: BTreeSet<PathBuf>,
}

/// Which of the settings in [`Masks::git_folder`] a command gets.
#[derive(Debug, Clone, Copy, Default)]
pub enum GitMode {
    #[default]
    ReadOnly,
    Writable,
    /// Writable, and the workspace is all that is checked out.
    Sparse,
}

impl GitMode {
    pub fn config(self) -> String {
        let name = match self {
            Self::ReadOnly => "config-read-only",
            Self::Writable => "config",
            Self::Sparse => "config-sparse",
        };
        format!("{GIT_FOLDER}/{name}")
    }
}

impl Masks {
    pub fn new(
        covers: &Covers,
        root: &Path,
        scratch: &Path,
        user: &UserGitConfig,
        layout: &Layout,
    ) -> io::Result<Self> {
        let mut masks =
            Self { folder: tempfile::tempdir_in(scratch)?, opened: Mutex::default(), patterns: BTreeMap::new() };
        for (folder, mount) in &covers.mounts {
            let Cover::AllHidden(files) = mount else { continue };
            fs::create_dir_all(masks.folder(folder))?;
            for file in files {
                let copy = masks.folder(file);
                copy.parent().map_or(Ok(()), fs::create_dir_all)?;
                write_stand_in(&copy, size_and_mode(&root.join(file)))?;
                lock(&masks.opened).watch(&copy, file);
            }
        }
        let mut ignored = format!("{}\n", user.ignored);
        let mut attributes = format!("{}\n", user.attributes);
        for file in covers.hidden_files() {
            let path = root.join(file);
            let is_outside = file.is_absolute();
            let folders = || path.ancestors().skip(1);
            let mut tops =
                folders().filter(|it| is_outside || it.starts_with(root) || layout.top.as_deref() == Some(it));
            let top = tops.find(|folder| folder.join(".git").exists()).unwrap_or(root);
            // The name of a file in some other repository must not be ignored in the workspace's.
            let is_ours = !is_outside || layout.top.as_deref() == Some(top);
            let Some(inside) = path.strip_prefix(top).ok().filter(|_| is_ours) else { continue };
            let pattern: String = inside.to_string_lossy().chars().map(literal).collect();
            let patterns = masks.patterns.entry(top.to_owned()).or_default();
            patterns.ignored.push_str(&format!("/{pattern}\n"));
            patterns
                .attributes
                .push_str(&format!("/{pattern} filter=progent-hidden -text -ident !working-tree-encoding\n"));
            patterns
                .attribute_files
                .extend(folders().filter(|it| it.starts_with(top)).map(|it| it.join(".gitattributes")));
        }
        for patterns in masks.patterns.values() {
            ignored.push_str(&patterns.ignored);
            attributes.push_str(&patterns.attributes);
        }
        if let Some(top) = &layout.top {
            // Untracked files outside the workspace are the person's work, which `git add -A` must leave alone.
            let patterns = masks.patterns.entry(top.clone()).or_default();
            let mut folder = String::new();
            for name in root.strip_prefix(top).unwrap_or(root) {
                let name: String = name.to_string_lossy().chars().map(literal).collect();
                patterns.ignored.insert_str(0, &format!("{folder}/*\n!{folder}/{name}/\n"));
                folder = format!("{folder}/{name}");
            }
        }
        // These settings hold in the given git folders alone, and not in one that a command makes in /tmp.
        let only_in = |folder: &Path, end: &str, name: &str| {
            let pattern: String = folder.to_string_lossy().chars().map(literal).collect();
            format!("[includeIf {}]\npath = {name}\n", serde_json::json!(format!("gitdir:{pattern}{end}")))
        };
        let own = |name| layout.git.as_ref().map(|git| only_in(&git.own, "", name)).unwrap_or_default();
        let variants = [
            ("config-read-only", format!("[include]\npath = config\n{}{}", only_in(root, "/", "lfs"), own("lfs"))),
            ("config-sparse", format!("[include]\npath = config\n{}", own("sparse"))),
            // Git LFS stores what it cleans, even for `git status`.
            ("lfs", "[lfs]\nstorage = /tmp/.git-lfs\n".to_owned()),
            ("sparse", "[core]\nsparseCheckout = true\n[sparse]\nexpectFilesOutsideOfPatterns = true\n".to_owned()),
        ];
        let config = format!(
            "{}[safe]\ndirectory = *\n[core]\nexcludesFile = {GIT_FOLDER}/ignore\nattributesFile = {GIT_FOLDER}/attributes\n\
            [gc]\nautoDetach = false\n[maintenance]\nautoDetach = false\n\
            [filter \"progent-hidden\"]\nclean = git cat-file blob :0:%f\nsmudge = cat\nrequired = true\n",
            user.config
        );
        fs::create_dir(masks.git_folder())?;
        for (name, text) in
            [("config", config), ("ignore", ignored), ("attributes", attributes), (LATE_STAND_IN, NOTICE.to_owned())]
                .into_iter()
                .chain(variants)
        {
            fs::write(masks.git_folder().join(name), text)?;
        }
        Ok(masks)
    }

    /// The files under `info` in each git folder that are to be mounted over, with their content. A repository's own
    /// attributes and settings beat the global ones, and would have a stand-in go through LFS or be added as it is.
    pub fn overrides(&self, root: &Path, layout: &Layout, may_commit: bool) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        let mut overrides = Vec::new();
        for (top, patterns) in &self.patterns {
            let is_needed = may_commit
                || layout.top.as_ref() == Some(top)
                || patterns.attribute_files.iter().any(|file| file.exists());
            let is_mounted = |git: &GitFolders| {
                git.common.starts_with(root) || layout.common().is_some_and(|common| git.common.starts_with(common))
            };
            let Some(git) = is_needed.then(|| GitFolders::of(top)).flatten().filter(is_mounted) else { continue };
            let info = git.common.join("info");
            for (name, ours) in [("attributes", &patterns.attributes), ("exclude", &patterns.ignored)] {
                let file = info.join(name);
                // A mount needs a file to lie on. One that is there already, or cannot be made, shows just below.
                if !info.is_symlink() {
                    drop(fs::create_dir(&info));
                    drop(fs::File::create_new(&file));
                }
                match read_unlinked(&file) {
                    Some(theirs) => overrides.push((file, [&theirs, &b"\n"[..], ours.as_bytes()].concat())),
                    None if may_commit && name == "attributes" => {
                        let file = file.display();
                        return Err(io::Error::other(format!(
                            "{file} must be a regular file, or git could commit the placeholder of a hidden file"
                        )));
                    }
                    None => {}
                }
            }
        }
        Ok(overrides)
    }

    pub fn git_folder(&self) -> PathBuf {
        self.folder.path().join("git")
    }

    /// The stand-in for a folder whose files are all hidden.
    pub fn folder(&self, folder: &Path) -> PathBuf {
        match folder.strip_prefix("/") {
            Ok(outside) => self.folder.path().join("outside").join(outside),
            Err(_) => self.folder.path().join("folders").join(folder),
        }
    }

    /// A stand-in for `real` as it is now, unless it is to have another `size`.
    pub fn file(&self, real: &Path, name: &Path, size: Option<u64>) -> io::Result<PathBuf> {
        let (real_size, mode) = size_and_mode(real);
        let size = size.unwrap_or(real_size);
        // One for each file, so that its opening can be told from another's.
        let path =
            self.folder.path().join(format!("{}-{size}-{mode:o}", hex_digest(real.as_os_str().as_encoded_bytes())));
        if !path.exists() {
            write_stand_in(&path, (size, mode))?;
            lock(&self.opened).watch(&path, name);
        }
        Ok(path)
    }
}

/// By relative path.
pub type Sizes = HashMap<PathBuf, u64>;

/// The sizes that git's index has for hidden files. With these, one that the person has edited passes for unchanged
/// too, so `git stash` and the like do not try to replace it, which would fail half way.
pub async fn recorded_sizes(root: &Path, covers: &Covers, layout: &Layout) -> Sizes {
    let hidden: Vec<_> = covers
        .mounts
        .iter()
        .filter(|(path, mount)| *mount == Cover::Hidden && path.is_relative())
        .map(|(path, _)| path)
        .collect();
    let Some(git) = system::find_program("git", root).filter(|_| !hidden.is_empty()) else { return Sizes::new() };
    // This is outside the sandbox, so git must start no helper, nor wait for ever on a pipe in the index's place.
    let mut git = tokio::process::Command::new(git);
    git.arg("--git-dir").arg(layout.git.as_ref().map_or(Path::new(".git"), |git| &git.own));
    git.arg("--work-tree").arg(layout.top.as_deref().unwrap_or(root));
    git.args("-c core.fsmonitor=false --literal-pathspecs ls-files --debug -z --".split(' '));
    git.args(hidden).env_clear().env("GIT_NO_LAZY_FETCH", "1").current_dir(root).stdin(Stdio::null());
    let Ok(Ok(output)) = tokio::time::timeout(INDEX_TIME, git.kill_on_drop(true).output()).await else {
        return Sizes::new();
    };
    let listed = String::from_utf8_lossy(&output.stdout);
    // Each path ends in a NUL, and five lines about it follow.
    let mut rest = &*listed;
    let mut sizes = Sizes::new();
    while let Some((path, about)) = rest.split_once('\0') {
        let mut lines = about.splitn(6, '\n').skip(4);
        let size = lines.next().and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
        sizes.extend(size.map(|size| (path.into(), size)));
        rest = lines.next().unwrap_or_default();
    }
    sizes
}

fn size_and_mode(real: &Path) -> (u64, u32) {
    real.metadata().map_or((0, 0o400), |metadata| (metadata.len(), 0o400 | (metadata.mode() & 0o100)))
}

fn write_stand_in(path: &Path, (size, mode): (u64, u32)) -> io::Result<()> {
    let mut file = fs::File::create(path)?;
    write!(file, "{NOTICE:<0$}", size.min(4096) as usize)?;
    file.set_len(size)?;
    file.set_permissions(Permissions::from_mode(mode))
}

/// A character as it is written in an ignore or attributes pattern.
pub fn literal(c: char) -> String {
    match c {
        '*' | '?' | '[' | '\\' => format!("\\{c}"),
        ' ' | '\t' | '\n' | '\r' => "[[:space:]]".to_owned(),
        c => c.to_string(),
    }
}
