//! Does for git what a command's own sandbox cannot: signing, reaching a remote, and writing to `.git` from a line that
//! also runs other programs.
//!
//! A line that needs any of this gets a socket, and scripts that stand in for `git`, `ssh`, `gpg` and git's transports.
//! Each runs the `client`, which hands its arguments and streams to the broker. `sign` signs, `transport` and `relay`
//! reach a `remote`, and all three take their programs and logins from `person`.
//!
//! Invariant: a request is untrusted, and gets only what the gate allowed for the line, or allows on the spot.

mod client;
mod person;
mod relay;
mod remote;
mod sign;
mod transport;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use client::run_as_client;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub use relay::RELAY_HOST;
pub use remote::{Address, Remote};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
pub use transport::Remotes;

use self::client::{CLIENT_FLAG, Reply, Request};
use self::person::{Person, as_variables};
use super::backend::Backend;
use super::bubblewrap::Arguments;
use super::process::{Process, Streams};
use super::system::{self, Environment};
use super::{Mode, Router, Sandbox, WritePermissions};
use crate::common::state::lock;
use crate::executor::CallContext;

/// Where a command finds the socket and the stand-ins.
const FOLDER: &str = "/sandbox/broker";
const CLIENT: &str = "/sandbox/progent";
/// The programs of git's own that open a remote.
const TRANSPORTS: [&str; 4] = ["git-upload-pack", "git-receive-pack", "git-remote-http", "git-remote-https"];
/// The subcommands that may start one of them.
const REMOTE_SUBCOMMANDS: [&str; 8] = ["push", "fetch", "pull", "clone", "ls-remote", "remote", "submodule", "lfs"];
/// Further requests wait their turn.
const MAX_REQUESTS: usize = 32;

/// What the gate allowed a line's git commands.
#[derive(Debug, Clone, Default)]
pub struct GitNeeds {
    /// Of the commands that write or reach a remote. With none, there is no broker.
    pub subcommands: Vec<String>,
    /// If the line also runs other programs, the arguments of those commands, each of which then gets a sandbox of its
    /// own. A word that only the shell can work out is absent.
    pub apart: Vec<Vec<Option<String>>>,
    /// The remotes that were judged with the line, and whether for a push.
    pub remotes: Vec<(Remote, bool)>,
    /// The remotes whose hosts the person approved with the line.
    pub approved: Vec<Remote>,
}

#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the remote cannot be reached: {0:?}")]
    Http(#[from] reqwest::Error),
    #[error("Denied: {0}")]
    Denied(String),
    #[error("only git's own services are reached, at a plain host name and path")]
    NotGit,
    #[error("this line has no `git push`, so nothing is pushed")]
    NoPush,
    #[error("{0} wants a login, and the user's git has none that it accepts")]
    NoLogin(String),
    #[error("only a commit or a tag of up to 1 MiB is signed, and only for a command that holds git_write")]
    NotAnObject,
    #[error("only the key that the user's git settings name in user.signingkey is used")]
    NoKey,
    #[error("signing failed; if the key has a passphrase, the user must first unlock it in their agent: {0}")]
    NotSigned(String),
    #[error(
        "a command could have changed `{0}` or its settings, so it is not run outside the sandbox; the user can move it out of the workspace, or run git with !command"
    )]
    Writable(String),
    #[error("git is not run with .git writable, since {0}; give git a line of its own")]
    NotApart(String),
}

/// Whether git may have this variable from the line, because it names no program and no other repository.
pub fn is_harmless_variable(name: &str, value: &str) -> bool {
    let among = |names: &str, word| names.split(' ').any(|known| known == word);
    name.starts_with("GIT_AUTHOR_")
        || name.starts_with("GIT_COMMITTER_")
        || among("GIT_TERMINAL_PROMPT GIT_MERGE_AUTOEDIT GIT_LFS_SKIP_SMUDGE TZ LANG LC_ALL", name)
        || among("GIT_EDITOR GIT_SEQUENCE_EDITOR EDITOR VISUAL GIT_PAGER PAGER", name) && among("true : cat", value)
}

/// Whether `words` are the `judged` ones, of which one that is absent stands for any number.
fn fits(judged: &[Option<String>], words: &[String]) -> bool {
    let mut ends: Vec<bool> = (0..=words.len()).map(|end| end == 0).collect();
    for word in judged {
        let first = ends.iter().position(|reached| *reached).unwrap_or(usize::MAX);
        let reaches = |end: usize| match word {
            Some(word) => end > 0 && ends[end - 1] && words[end - 1] == *word,
            None => end >= first,
        };
        ends = (0..=words.len()).map(reaches).collect();
    }
    ends[words.len()]
}

/// What one sandbox gets because of a broker.
#[derive(Default)]
pub struct Attachment {
    pub mounts: Arguments,
    pub variables: Environment,
    /// A folder to put first on `PATH`.
    pub path: Option<PathBuf>,
    pub router: Option<Arc<Router>>,
    /// It is a line whose git commands run apart, so it may not write to `.git` itself.
    pub without_git: bool,
    /// It is such a git command, with the folder and the streams of its client.
    pub client: Option<(PathBuf, Streams)>,
}

pub struct Broker<'a> {
    sandbox: &'a Sandbox,
    backend: &'a Backend,
    needs: &'a GitNeeds,
    writes: WritePermissions,
    context: &'a CallContext,
    router: Arc<Router>,
    remotes: Arc<Remotes>,
    git: PathBuf,
    /// Where git's own programs are, if the line may open a remote.
    git_programs: Option<PathBuf>,
    /// Holds `line` and `git`, of which each sandbox sees one. So a line's other programs can neither sign nor push.
    folder: tempfile::TempDir,
    listeners: [UnixListener; 2],
    ended: CancellationToken,
}

impl Sandbox {
    /// Whether git reaches remotes through a broker, and not by itself.
    pub fn has_broker(&self) -> bool {
        self.confines() || self.settings.mode == Mode::Assumed
    }
}

impl<'a> Broker<'a> {
    pub(super) async fn start(
        sandbox: &'a Sandbox,
        needs: &'a GitNeeds,
        writes: WritePermissions,
        context: &'a CallContext,
    ) -> io::Result<Option<Self>> {
        let Some(Ok(backend)) = sandbox.backend().filter(|_| !needs.subcommands.is_empty()) else { return Ok(None) };
        let Some(git) = system::find_program("git", sandbox.workspace.root()) else { return Ok(None) };
        let (person, folder) = (Person::read(sandbox)?, backend.temporary_folder()?);
        let opens_remote = needs.subcommands.iter().any(|subcommand| REMOTE_SUBCOMMANDS.contains(&&**subcommand));
        let git_programs = opens_remote.then(|| sandbox.query_git(Path::new("/"), &["--exec-path"])).flatten();
        let git_programs = git_programs.map(PathBuf::from);
        let listeners = write_stand_ins(folder.path(), git_programs.as_deref())?;
        let configured = sandbox.configured_remotes(&person)?;
        let remotes = Arc::new(Remotes::new(person, configured, needs, context));
        let router = Arc::new(Router::new(context.clone()));
        router.serve_git(remotes.clone(), &needs.approved).await;
        let ended = CancellationToken::new();
        Ok(Some(Self {
            sandbox,
            backend,
            needs,
            writes,
            context,
            router,
            remotes,
            git,
            git_programs,
            folder,
            listeners,
            ended,
        }))
    }

    /// For the line's own sandbox.
    pub(super) fn attachment(&self) -> io::Result<Attachment> {
        if self.needs.apart.is_empty() {
            return self.git_attachment();
        }
        Ok(Attachment { path: Some(Path::new(FOLDER).join("bin")), without_git: true, ..self.mounted("line")? })
    }

    fn mounted(&self, side: &str) -> io::Result<Attachment> {
        let mut mounts = Arguments::default();
        mounts.add("--ro-bind", &[&self.folder.path().join(side), Path::new(FOLDER)]);
        mounts.add("--ro-bind", &[&std::env::current_exe()?, Path::new(CLIENT)]);
        Ok(Attachment { mounts, router: Some(self.router.clone()), ..Attachment::default() })
    }

    fn git_attachment(&self) -> io::Result<Attachment> {
        let person = &self.remotes.person;
        let signing = sign::settings(person);
        let rewrites = person.each("url", "insteadof").chain(person.each("url", "pushinsteadof"));
        // An address on the web may hold a token.
        let rewrites = rewrites
            .map(|(_, it)| (&*it.key, &*it.value))
            .filter(|(key, value)| [key, value].iter().all(|text| !(text.contains("http") && text.contains('@'))));
        let mut variables = as_variables(signing.iter().map(|(key, value)| (&**key, &**value)).chain(rewrites));
        variables.insert("GIT_SSH_COMMAND".into(), format!("{FOLDER}/ssh").into());
        variables.extend(self.git_programs.as_ref().map(|_| ("GIT_EXEC_PATH".into(), format!("{FOLDER}/bin").into())));
        Ok(Attachment { variables, ..self.mounted("git")? })
    }

    /// Answers requests while `command` runs. Returns when nothing that they started is left.
    pub(super) async fn serve<T>(&self, command: impl Future<Output = T>) -> T {
        let (mut command, mut requests) = (std::pin::pin!(command), FuturesUnordered::new());
        let [line, git] = &self.listeners;
        let result = loop {
            tokio::select! {
                result = &mut command => break result,
                // A git command that is running must still get its turn to sign.
                Ok((client, _)) = line.accept(), if requests.len() < MAX_REQUESTS / 2 => requests.push(self.answer(client, false)),
                Ok((client, _)) = git.accept(), if requests.len() < MAX_REQUESTS => requests.push(self.answer(client, true)),
                Some(()) = requests.next() => {}
            }
        };
        self.ended.cancel();
        requests.collect::<()>().await;
        result
    }

    async fn answer(&self, mut client: UnixStream, from_git: bool) {
        let mut process = None;
        let work = async {
            let (request, streams) = Request::receive(&mut client).await?;
            match from_git {
                true => self.help_git(&request, streams, &mut process).await,
                false => self.run_git(&request, streams, &mut process).await,
            }
        };
        let reply = self.ended.run_until_cancelled(work).await;
        if let Some(process) = process {
            process.end().await;
        }
        let reply = reply.map(|reply| reply.unwrap_or_else(|error| Reply::Refused(error.to_string())));
        // A client that has gone needs no reply.
        let text = serde_json::to_vec(&reply).unwrap_or_default();
        drop(self.ended.run_until_cancelled(client.write_all(&text)).await);
    }

    /// Runs one of the git commands that were judged, in a sandbox where it alone can write to `.git`.
    async fn run_git(
        &self,
        request: &Request,
        streams: Streams,
        process: &mut Option<Process>,
    ) -> Result<Reply, BrokerError> {
        let words = request.words();
        if !self.needs.apart.iter().any(|judged| fits(judged, &words)) {
            return Ok(request.pass_to(&self.git));
        }
        let refused = |why: String| Err(BrokerError::NotApart(why));
        let folders = words.iter().zip(words.iter().skip(1)).filter(|(option, _)| *option == "-C");
        let target = folders.fold(request.folder.clone(), |from, (_, folder)| from.join(folder));
        if [&request.folder, &target].iter().any(|folder| self.sandbox.workspace.resolve(folder).is_err()) {
            return refused("it would work outside the workspace".to_owned());
        }
        // Git would obey the hooks and settings of a repository that an earlier part of the line has planted.
        let planted =
            lock(&self.backend.watch).forbidden_files().into_iter().find(|file| !file.askable && !file.secret);
        if let Some(file) = planted {
            return refused(format!("the line has written {}", file.path.display()));
        }
        let mut attachment = Attachment { client: Some((request.folder.clone(), streams)), ..self.git_attachment()? };
        let mut usual = system::environment(&self.sandbox.settings.pass_env, self.sandbox.workspace.root(), true);
        super::network::trust::point(&mut usual);
        for (name, value) in &request.environment {
            let is_usual = name == "GIT_DISCOVERY_ACROSS_FILESYSTEM"
                || usual.get(OsStr::new(name)).is_some_and(|usual| usual == &**value);
            if is_harmless_variable(name, value) {
                attachment.variables.insert(name.into(), value.into());
            } else if name.starts_with("GIT_") && !is_usual && !value.starts_with("/sandbox/git/") {
                return refused(format!("the line sets {name}"));
            }
        }
        if request.arguments.iter().any(|word| word.to_str().is_none()) {
            return refused("an argument is not UTF-8".to_owned());
        }
        let words = [vec![self.git.to_string_lossy().into_owned()], words].concat();
        let writes = WritePermissions { git_only: true, ..self.writes };
        let running = self.sandbox.launch(&words, writes, self.context, attachment).await?;
        let (started, _held) = running.split();
        Ok(Reply::Exited(process.insert(started).wait().await?))
    }

    async fn help_git(
        &self,
        request: &Request,
        streams: Streams,
        process: &mut Option<Process>,
    ) -> Result<Reply, BrokerError> {
        let (program, words) = (request.program.as_str(), request.words());
        let real = |name: &str| self.git_programs.as_ref().map(|folder| folder.join(name)).ok_or(BrokerError::NotGit);
        let started = match (program, &words[..]) {
            ("sign-openpgp" | "sign-x509" | "sign-ssh", _) if !self.writes.git => return Err(BrokerError::NotAnObject),
            ("sign-openpgp" | "sign-x509" | "sign-ssh", _) => {
                return sign::sign(&self.remotes.person, program.trim_start_matches("sign-"), request, streams).await;
            }
            ("ssh", _) => Process::start(self.remotes.ssh(request, &self.router).await?, Vec::new(), streams)?,
            ("git-remote-http" | "git-remote-https", [name, url]) => {
                if let Some(remote) = self.sandbox.parse_remote(url, &request.folder)
                    && let Some(relay) = self.remotes.relay_url(remote.address, &self.router).await
                {
                    return Ok(Reply::Become(vec![real("git-remote-http")?.into(), name.into(), relay.into()]));
                }
                return Ok(request.pass_to(real(program)?));
            }
            ("git-upload-pack" | "git-receive-pack", [path]) => {
                let (service, push) = (program.trim_start_matches("git-"), program == "git-receive-pack");
                let address = self.sandbox.local_repository(&request.folder.join(person::expand_home(path)));
                let Some(Address::Local(folder)) = &address else {
                    return Ok(Reply::Become(vec![self.git.clone().into(), service.into(), path.into()]));
                };
                self.remotes.admit(&self.remotes.find(Address::Local(folder.clone())), push, &self.router).await?;
                let words =
                    [&self.git.to_string_lossy(), "-c", "safe.directory=*", "-c", "gc.autoDetach=false", service, "."];
                let mut environment = system::environment(&[], self.sandbox.workspace.root(), true);
                environment.extend(request.protocol().map(|(name, value)| (OsString::from(name), value.into())));
                let mounts = transport::local_mounts(folder, push);
                self.backend.spawn_bare(&words.map(String::from), environment, mounts, folder, streams).await?
            }
            _ => return Err(BrokerError::NotGit),
        };
        Ok(Reply::Exited(process.insert(started).wait().await?))
    }
}

/// Fills the folders `line` and `git`, and gives the socket of each.
fn write_stand_ins(folder: &Path, git_programs: Option<&Path>) -> io::Result<[UnixListener; 2]> {
    let script = |path: &str, body: &str| {
        let mut file = File::options().write(true).create_new(true).mode(0o700).open(folder.join(path))?;
        writeln!(file, "#!/bin/sh\n{}", body.replace("client ", &format!("{CLIENT} {CLIENT_FLAG} ")))
    };
    let plain = |path: &str| script(path, &format!("exec client {} \"$@\"", path.rsplit('/').next().unwrap_or(path)));
    let listen = |side: &str| {
        fs::create_dir_all(folder.join(side).join("bin"))?;
        // The folder's own path may be longer than a socket's address can be.
        let opened = File::open(folder.join(side))?;
        UnixListener::bind(format!("/proc/self/fd/{}/socket", opened.as_raw_fd()))
    };
    let listeners = [listen("line")?, listen("git")?];
    ["line/bin/git", "git/ssh", "git/sign-openpgp", "git/sign-x509"].into_iter().try_for_each(plain)?;
    script("git/sign-ssh", sign::SSH_STAND_IN)?;
    if let Some(programs) = git_programs {
        TRANSPORTS.into_iter().try_for_each(|name| plain(&format!("git/bin/{name}")))?;
        for entry in
            programs.read_dir()?.flatten().filter(|entry| !TRANSPORTS.iter().any(|it| entry.file_name() == *it))
        {
            symlink(entry.path(), folder.join("git/bin").join(entry.file_name()))?;
        }
    }
    Ok(listeners)
}
