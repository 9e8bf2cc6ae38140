//! Stand-ins for hidden files, and the git settings under which they look like no change.
//!
//! Git takes a file for unchanged if its size and mode are as recorded and its cleaned content is too. So a stand-in
//! has the real file's size and mode, and a clean filter answers with what the index already holds.
//!
//! Invariant: a stand-in holds no byte of the file that it hides.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use super::opened::OpenedFiles;
use super::plan::{Mount, Plan};
use super::system;
use crate::common::state::{hex_digest, lock};

const NOTICE: &str = "# hidden by Progent's policy\n";
const INDEX_TIME: Duration = Duration::from_secs(2);
/// Where a command finds the files that [`Masks::git_folder`] holds.
pub const GIT_FOLDER: &str = "/sandbox/git";

/// The files behind one plan. They go when it does.
pub struct Masks(tempfile::TempDir, pub Mutex<OpenedFiles>);

impl Masks {
    pub fn new(plan: &Plan, root: &Path, scratch: &Path, user: &UserGitConfig) -> io::Result<Self> {
        let masks = Self(tempfile::tempdir_in(scratch)?, Mutex::default());
        for (folder, mount) in &plan.mounts {
            let Mount::AllHidden(files) = mount else { continue };
            fs::create_dir_all(masks.folder(folder))?;
            for file in files {
                let copy = masks.folder(file);
                copy.parent().map_or(Ok(()), fs::create_dir_all)?;
                write_stand_in(&copy, size_and_mode(&root.join(file)))?;
                lock(&masks.1).watch(&copy, file);
            }
        }
        let (mut ignored, mut attributes) = (format!("{}\n", user.ignored), String::new());
        for file in plan.hidden_files() {
            let repository = file.ancestors().skip(1).find(|folder| root.join(folder).join(".git").exists());
            let inside = file.strip_prefix(repository.unwrap_or(Path::new(""))).unwrap_or(file);
            let pattern: String = inside.to_string_lossy().chars().map(literal).collect();
            ignored.push_str(&format!("/{pattern}\n"));
            attributes.push_str(&format!("/{pattern} filter=progent-hidden -text\n"));
        }
        let config = format!(
            "{}[safe]\ndirectory = *\n[core]\nexcludesFile = {GIT_FOLDER}/ignore\nattributesFile = {GIT_FOLDER}/attributes\n\
            [gc]\nautoDetach = false\n[maintenance]\nautoDetach = false\n\
            [filter \"progent-hidden\"]\nclean = git cat-file blob :0:%f\nsmudge = cat\nrequired = true\n",
            user.config
        );
        fs::create_dir(masks.git_folder())?;
        for (name, text) in [("config", config), ("ignore", ignored), ("attributes", attributes)] {
            fs::write(masks.git_folder().join(name), text)?;
        }
        Ok(masks)
    }

    pub fn git_folder(&self) -> PathBuf {
        self.0.path().join("git")
    }

    /// The stand-in for a folder whose files are all hidden.
    pub fn folder(&self, folder: &Path) -> PathBuf {
        self.0.path().join("folders").join(folder)
    }

    /// A stand-in for `real` as it is now, unless it is to have another `size`.
    pub fn file(&self, real: &Path, name: &Path, size: Option<u64>) -> io::Result<PathBuf> {
        let (real_size, mode) = size_and_mode(real);
        let size = size.unwrap_or(real_size);
        // One for each file, so that its opening can be told from another's.
        let path = self.0.path().join(format!("{}-{size}-{mode:o}", hex_digest(real.as_os_str().as_encoded_bytes())));
        if !path.exists() {
            write_stand_in(&path, (size, mode))?;
            lock(&self.1).watch(&path, name);
        }
        Ok(path)
    }
}

/// By relative path.
pub type Sizes = HashMap<PathBuf, u64>;

/// The sizes that git's index has for hidden files. With these, one that the person has edited passes for unchanged
/// too, so `git stash` and the like do not try to replace it, which would fail half way.
pub async fn recorded_sizes(root: &Path, plan: &Plan) -> Sizes {
    let hidden: Vec<_> =
        plan.mounts.iter().filter(|(_, mount)| *mount == Mount::Hidden).map(|(path, _)| path).collect();
    let Some(git) = system::find_program("git", root).filter(|_| !hidden.is_empty()) else { return Sizes::new() };
    // This is outside the sandbox, so git must start no helper, nor wait for ever on a pipe in the index's place.
    let mut git = tokio::process::Command::new(git);
    git.args("-c core.fsmonitor=false --git-dir=.git --literal-pathspecs ls-files --debug -z --".split(' '));
    git.args(hidden).env_clear().env("GIT_NO_LAZY_FETCH", "1").current_dir(root).stdin(Stdio::null());
    let Ok(Ok(output)) = tokio::time::timeout(INDEX_TIME, git.kill_on_drop(true).output()).await else {
        return Sizes::new();
    };
    let listed = String::from_utf8_lossy(&output.stdout);
    // Each path ends in a NUL, and five lines about it follow.
    let (mut rest, mut sizes) = (&*listed, Sizes::new());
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
fn literal(c: char) -> String {
    match c {
        '*' | '?' | '[' | '\\' => format!("\\{c}"),
        ' ' | '\t' | '\n' | '\r' => "[[:space:]]".to_owned(),
        c => c.to_string(),
    }
}

/// The few of the person's git settings that a command needs. The rest may hold tokens and helper programs.
#[derive(Debug, Default)]
pub struct UserGitConfig {
    config: String,
    ignored: String,
    /// The hooks and included settings that git takes from outside `.git`.
    pub hooks: Vec<PathBuf>,
    pub has_hooks_path: bool,
}

impl UserGitConfig {
    pub fn read(root: &Path) -> Self {
        let wanted = r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|excludesfile|hookspath)|pull\.rebase|include.*\.path)$";
        let listed = system::find_program("git", root).and_then(|git| {
            let mut git = Command::new(git);
            git.args(["config", "-z", "--get-regexp", wanted]).current_dir(root).stdin(Stdio::null()).output().ok()
        });
        let listed = String::from_utf8_lossy(&listed.map(|output| output.stdout).unwrap_or_default()).into_owned();
        let home = std::env::home_dir().unwrap_or_default();
        let (mut config, mut ignore_file) = (String::new(), home.join(".config/git/ignore"));
        let linked = root.join(".git/hooks").read_dir().into_iter().flatten().flatten().map(|hook| hook.path());
        let mut hooks: Vec<PathBuf> =
            linked.chain([root.join(".git/hooks")]).filter(|hook| hook.is_symlink()).collect();
        for (key, value) in listed.split('\0').filter_map(|entry| entry.split_once('\n')) {
            match key.split_once('.') {
                // The repository's own config could name any file, so only the usual names are taken.
                Some((_, "excludesfile")) if value.contains("gitignore") => {
                    ignore_file = home.join(value.trim_start_matches("~/"))
                }
                Some((_, "excludesfile")) | None => {}
                Some((_, "hookspath")) => hooks.push(root.join(value)),
                Some(("include" | "includeif", _)) => hooks.push(root.join(".git").join(value)),
                Some((section, name)) => {
                    config.push_str(&format!("[{section}]\n{name} = {}\n", serde_json::json!(value)))
                }
            }
        }
        let hooks = hooks.iter().flat_map(|path| crate::workspace::places(path)).filter(|path| path != root).collect();
        let has_hooks_path = listed.split('\0').any(|entry| entry.starts_with("core.hookspath\n"));
        Self { config, hooks, has_hooks_path, ignored: fs::read_to_string(ignore_file).unwrap_or_default() }
    }
}
