//! The scripts that stand in for `ssh`, the signing programs and git's transports in every sandbox, and the sockets over
//! which they reach the helper of their own command.
//!
//! Invariant: a command learns the name of its own socket alone, so it cannot use what another was allowed.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ring::rand::SecureRandom;
use tokio::net::UnixListener;

use super::client::{CLIENT_FLAG, FOLDER};
use super::run::Git;
use super::sign::SSH_STAND_IN;
use crate::common::state::hex;
use crate::sandbox::{Mounts, scratch};

const CLIENT: &str = "/sandbox/progent";
/// Where a package keeps its own Z3, from the folder of the program, and where the client finds that.
const OWN_LIBRARIES: &str = "../lib/progent";
const CLIENTS_LIBRARIES: &str = "/sandbox/progent-libraries";
/// The programs of git's own that open a remote.
const TRANSPORTS: [&str; 4] = ["git-upload-pack", "git-receive-pack", "git-remote-http", "git-remote-https"];

pub struct StandIns {
    folder: PathBuf,
    /// Progent's own file. An upgrade may put another in its place, which serves as well.
    client: PathBuf,
    /// Where git's own programs are.
    pub(super) git_programs: PathBuf,
}

pub struct Socket {
    pub listener: UnixListener,
    /// As a command sees it.
    pub address: PathBuf,
    file: PathBuf,
}

impl StandIns {
    /// Nothing if git is not installed.
    pub fn write(git: &Git, run_folder: &Path) -> io::Result<Option<Self>> {
        let Some(git_programs) = git.in_folder(Path::new("/")).answer(&["--exec-path"]).map(PathBuf::from) else {
            return Ok(None);
        };
        let folder = run_folder.join("helper");
        ["bin", "sockets"].iter().try_for_each(|inside| fs::create_dir_all(folder.join(inside)))?;
        fs::set_permissions(folder.join("sockets"), Permissions::from_mode(0o300))?;
        let stand_ins = Self { folder, client: std::env::current_exe()?, git_programs };
        let transports = TRANSPORTS.map(|name| format!("bin/{name}"));
        for path in ["ssh", "sign-openpgp", "sign-x509"].into_iter().chain(transports.iter().map(String::as_str)) {
            stand_ins.write_script(path, &format!("exec client {} \"$@\"", path.trim_start_matches("bin/")))?;
        }
        stand_ins.write_script("sign-ssh", SSH_STAND_IN)?;
        for entry in stand_ins.git_programs.read_dir()?.flatten() {
            if !TRANSPORTS.iter().any(|name| entry.file_name() == *name) {
                symlink(entry.path(), stand_ins.folder.join("bin").join(entry.file_name()))?;
            }
        }
        Ok(Some(stand_ins))
    }

    fn write_script(&self, path: &str, body: &str) -> io::Result<()> {
        let mut file = File::options().write(true).create_new(true).mode(0o700).open(self.folder.join(path))?;
        let client = match self.libraries() {
            Some(_) => format!("env LD_LIBRARY_PATH={CLIENTS_LIBRARIES} {CLIENT} {CLIENT_FLAG} "),
            None => format!("{CLIENT} {CLIENT_FLAG} "),
        };
        writeln!(file, "#!/bin/sh\n{}", body.replace("client ", &client))
    }

    /// Without these, a program from the tarball or the wheel would not start in the sandbox.
    fn libraries(&self) -> Option<PathBuf> {
        self.client.with_file_name(OWN_LIBRARIES).canonicalize().ok()
    }

    pub fn mounts(&self) -> Mounts {
        let mut mounts = Mounts::default();
        mounts.show_as(&self.folder, Path::new(FOLDER));
        // If it has been removed, the commands that need no helper must still run.
        if self.client.exists() {
            mounts.show_as(&self.client, Path::new(CLIENT));
        }
        if let Some(libraries) = self.libraries() {
            mounts.show_as(&libraries, Path::new(CLIENTS_LIBRARIES));
        }
        mounts
    }

    pub(super) fn listen(&self) -> io::Result<Socket> {
        let mut random = [0; 32];
        ring::rand::SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("there is no randomness"))?;
        let [first_name, name] = [&random[..16], &random[16..]].map(hex);
        let sockets = self.folder.join("sockets");
        // The folder's own path may be longer than a socket's address can be.
        let opened = File::open(&self.folder)?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/sockets/{first_name}", opened.as_raw_fd()))?;
        // `/proc/net/unix` shows all commands the name under which a socket was bound.
        fs::rename(sockets.join(first_name), sockets.join(&name))?;
        Ok(Socket { listener, address: Path::new(FOLDER).join("sockets").join(&name), file: sockets.join(name) })
    }
}

impl Drop for StandIns {
    fn drop(&mut self) {
        scratch::unlock(&self.folder.join("sockets"));
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.file) {
            tracing::debug!(%error, "a socket stays until the run's folder is removed");
        }
    }
}
