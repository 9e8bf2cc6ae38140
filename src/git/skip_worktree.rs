//! Keeps git from taking the files outside the workspace for deleted, or trying to write them, by marking them
//! skip-worktree.
//!
//! A command that cannot write to the repository gets a marked copy of the index. Git replaces the index by renaming,
//! which a mount would stop, so for a command that can write the real one is marked. The script that does so takes the
//! marks away when its input closes, and that also happens when Progent is killed.
//!
//! Invariant: the script runs in a sandbox that holds the git folder and no other file of the person's.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::layout::GitFolders;

pub struct Marker<'a> {
    /// Bubblewrap with the mounts of the system.
    pub sandbox: Command,
    pub git: &'a GitFolders,
    /// From the top of the working tree.
    pub workspace: &'a Path,
}

/// The marks in the real index. They go when this does.
pub struct Marks {
    script: Child,
    /// Whether the person has no marks of their own, so that git can be left to keep ours up as a sparse checkout.
    pub may_be_sparse: bool,
}

impl Marker<'_> {
    fn start(mut self, mode: &str, bind: &str) -> io::Result<Child> {
        let isolation = "--unshare-net --tmpfs /sandbox/notes --dir /sandbox/empty --chdir /sandbox/empty";
        self.sandbox.args(isolation.split(' ')).arg(bind).args([&self.git.common, &self.git.common]);
        self.sandbox.args(["--", "bash", "--norc", "-c", include_str!("skip_worktree.sh"), mode]).arg(self.workspace);
        self.sandbox.env("GIT_DIR", &self.git.own).env("GIT_WORK_TREE", "/sandbox/empty");
        // In a group of its own, Ctrl-C does not reach it.
        self.sandbox.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    }

    /// Writes a marked copy as `index` in `folder`.
    pub fn copy(mut self, folder: &Path) -> io::Result<()> {
        self.sandbox.arg("--bind").arg(folder).arg("/sandbox/index");
        finish(&mut self.start("copy", "--ro-bind")?)
    }

    pub fn lend(self) -> io::Result<Marks> {
        let (mut script, mut said) = (self.start("lend", "--bind")?, String::new());
        script.stdout.as_mut().map(|output| BufReader::new(output).read_line(&mut said)).transpose()?;
        if said.is_empty() {
            return finish(&mut script).and(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(Marks { script, may_be_sparse: said == "sparse\n" })
    }
}

fn finish(script: &mut Child) -> io::Result<()> {
    let mut complaint = String::new();
    drop(script.stdin.take());
    script.stderr.take().map(|mut errors| errors.read_to_string(&mut complaint)).transpose()?;
    match script.wait()?.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("git's index cannot be updated: {}", complaint.trim()))),
    }
}

impl Marks {
    /// Says whether the entries outside the workspace were changed meanwhile.
    pub fn remove(&mut self) -> io::Result<bool> {
        finish(&mut self.script)?;
        Ok(self.script.stdout.take().map(io::read_to_string).transpose()?.is_some_and(|said| said == "changed\n"))
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        drop(self.remove());
    }
}
