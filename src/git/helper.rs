//! Does for git what a command's own sandbox cannot: signing, and reaching a remote as the person.
//!
//! Each stand-in runs git's `client`, which hands its arguments and streams to the helper of its command.
//!
//! Invariant: a request is untrusted, and gets only what the gate allowed for the line, or allows on the spot.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::sync::CancellationToken;

use super::client::{FOLDER, Reply, Request, SOCKET_VARIABLE};
use super::copies::Mounted;
use super::error::HelperError;
use super::needs::GitNeeds;
use super::person::{as_variables, expand_home};
use super::push::{self, Push};
use super::remote::{Address, Remote};
use super::repository::Repository;
use super::sign;
use super::stand_ins::{Socket, StandIns};
use super::transport::{Remotes, Service, local_mounts};
use crate::common::call::{Call, GIT_WRITE};
use crate::executor::CallContext;
use crate::gate::{Intent, Prepared, Preview};
use crate::network::Router;
use crate::sandbox::system::{self, Environment};
use crate::sandbox::{Launcher, Mounts, Plan, Process, Streams};

/// Further requests wait their turn.
const MAX_REQUESTS: usize = 32;
/// A copy's index is read back only in its plain form.
const PLAIN_INDEX: [(&str, &str); 2] = [("core.splitIndex", "false"), ("index.sparse", "false")];

/// Serves the requests of one command.
pub struct Helper {
    stand_ins: Arc<StandIns>,
    launcher: Arc<Launcher>,
    router: Arc<Router>,
    remotes: Arc<Remotes>,
    socket: Socket,
    /// The gate has allowed the command a `git_write`.
    may_write: AtomicBool,
}

impl Helper {
    pub fn new(
        repository: Arc<Repository>,
        stand_ins: Arc<StandIns>,
        launcher: Arc<Launcher>,
        router: Arc<Router>,
        needs: &GitNeeds,
        mounted: &Mounted,
        context: &CallContext,
    ) -> io::Result<Self> {
        let remotes = Arc::new(Remotes::new(repository, needs, mounted.shown.clone(), launcher.scratch(), context));
        router.relay_to(remotes.clone());
        let socket = stand_ins.listen()?;
        Ok(Self { stand_ins, launcher, router, remotes, socket, may_write: AtomicBool::new(needs.may_write) })
    }

    /// The variables that lead git to the stand-ins, whatever a repository's own settings say.
    pub fn variables(&self) -> Environment {
        let signing = sign::settings(&self.remotes.person);
        let mut variables = as_variables(signing.iter().map(|(key, value)| (&**key, &**value)).chain(PLAIN_INDEX));
        variables.insert("GIT_SSH_COMMAND".into(), format!("{FOLDER}/ssh").into());
        variables.insert("GIT_EXEC_PATH".into(), format!("{FOLDER}/bin").into());
        variables.insert(SOCKET_VARIABLE.into(), self.socket.address.clone().into());
        variables
    }

    /// The `subcommand` as which the command's changes to a repository must still be judged, if they must.
    pub fn unjudged(&self) -> Option<&'static str> {
        let subcommand = if self.remotes.needs.has("push") { "push" } else { "script" };
        (!self.may_write.load(Ordering::Relaxed) && !self.has_pushed()).then_some(subcommand)
    }

    pub fn names_ref_work(&self) -> bool {
        self.remotes.needs.names_ref_work
    }

    pub fn has_pushed(&self) -> bool {
        self.remotes.has_pushed.load(Ordering::Relaxed)
    }

    pub fn has_reached_remote(&self) -> bool {
        self.remotes.has_reached(|_| true)
    }

    /// The address without its login, if the command has reached it or needs no helper for it.
    pub fn reached(&self, url: &str, folder: &Path) -> Option<String> {
        match self.remotes.repository.parse_remote(url, folder) {
            Some(remote) => self.remotes.has_reached(|address| address.is_like(&remote.address)).then_some(remote.url),
            None => (!url.contains(':') || url.starts_with("file://")).then(|| url.to_owned()),
        }
    }

    /// Answers requests while `command` runs. Returns when nothing that they started is left.
    pub async fn serve<T>(&self, command: impl Future<Output = T>) -> T {
        let mut command = std::pin::pin!(command);
        let ended = CancellationToken::new();
        let mut requests = FuturesUnordered::new();
        let result = loop {
            tokio::select! {
                result = &mut command => break result,
                Ok((client, _)) = self.socket.listener.accept(), if requests.len() < MAX_REQUESTS => requests.push(self.answer(client, &ended)),
                Some(()) = requests.next() => {}
            }
        };
        ended.cancel();
        requests.collect::<()>().await;
        result
    }

    async fn answer(&self, mut client: UnixStream, ended: &CancellationToken) {
        let mut process = None;
        let work = async {
            let (request, streams) = Request::receive(&mut client).await?;
            self.help(&request, streams, &mut process).await
        };
        let reply = ended.run_until_cancelled(work).await;
        if let Some(process) = process {
            process.end().await;
        }
        if let Some(Err(_)) = &reply {
            // The reason may quote an address with its login, so only the command is told it.
            tracing::debug!("the git helper refused a request, or failed");
        }
        let reply = reply.map(|reply| reply.unwrap_or_else(|error| Reply::Refused(error.to_string())));
        let text = serde_json::to_vec(&reply).unwrap_or_default();
        // Writing fails only for a client that has gone, and that needs no reply.
        drop(ended.run_until_cancelled(client.write_all(&text)).await);
    }

    /// Does what one stand-in asks. A program that it starts is left in `process`, so that the caller can end it.
    async fn help(
        &self,
        request: &Request,
        streams: Streams,
        process: &mut Option<Process>,
    ) -> Result<Reply, HelperError> {
        let Self { remotes, router, .. } = self;
        let program = request.program.as_str();
        tracing::debug!(?program, "git asks the helper");
        let words = request.words();
        let (remote, service) = match (program, &words[..]) {
            ("sign-openpgp" | "sign-x509" | "sign-ssh", _) => {
                let format = program.trim_start_matches("sign-");
                return sign::sign(&remotes.person, format, request, streams, self.admit_signing()).await;
            }
            ("git-remote-http" | "git-remote-https", [name, url]) => {
                let git_programs = &self.stand_ins.git_programs;
                let remote = remotes.repository.parse_remote(url, &request.folder).ok_or(HelperError::NotGit)?;
                return Ok(match remotes.relay_url(remote.address, request.is_for_push, router).await? {
                    Some(relay) => {
                        Reply::Become(vec![git_programs.join("git-remote-http").into(), name.into(), relay.into()])
                    }
                    None => request.pass_to(git_programs.join(program)),
                });
            }
            ("ssh", _) => remotes.asked_of_ssh(request)?,
            ("git-upload-pack" | "git-receive-pack", [path]) => {
                // A repository that the command can see needs no helper, and its changes are judged like any copy's.
                let Some(address) = remotes.repository.local_repository(&request.folder.join(expand_home(path))) else {
                    let git = remotes.repository.git().program()?.path();
                    return Ok(Reply::Become(vec![git.into(), program.trim_start_matches("git-").into(), path.into()]));
                };
                (remotes.find(address)?, if program == "git-receive-pack" { Service::Push } else { Service::Fetch })
            }
            _ => return Err(HelperError::NotGit),
        };
        remotes.admit(&remote, &service, router).await?;
        if service == Service::Push {
            return self.push(&remote, request, streams, process).await;
        }
        let process = process.insert(self.start(&remote, &service, request, streams).await?);
        Ok(Reply::Exited(process.wait().await?))
    }

    /// Stands between git and the remote, so that the gate can judge what is pushed before it leaves.
    async fn push(
        &self,
        remote: &Remote,
        request: &Request,
        streams: Streams,
        process: &mut Option<Process>,
    ) -> Result<Reply, HelperError> {
        let [from_git, to_git, errors] = streams;
        let (remote_input, to_remote) = io::pipe()?;
        let (from_remote, remote_output) = io::pipe()?;
        let remote_streams = [remote_input.into(), remote_output.into(), errors];
        let process = process.insert(self.start(remote, &Service::Push, request, remote_streams).await?);
        let answers = push::without_thin(Receiver::from_owned_fd(from_remote.into())?, Sender::from_owned_fd(to_git)?);
        let sending = self.send(remote, Receiver::from_owned_fd(from_git)?, Sender::from_owned_fd(to_remote.into())?);
        // If the remote hangs up, its own words and its exit status say why.
        let (sent, _) = tokio::join!(sending, answers);
        let status = process.wait().await?;
        match sent {
            Err(HelperError::Io(_)) if status != 0 => Ok(Reply::Exited(status)),
            sent => sent.map(|()| Reply::Exited(status)),
        }
    }

    /// Holds back what git pushes until the gate has judged it.
    async fn send(&self, remote: &Remote, git: Receiver, mut to_remote: Sender) -> Result<(), HelperError> {
        let admitted = async {
            let push = Push::read(git, self.launcher.scratch()).await?;
            self.remotes.admit_push(remote, &push, &self.router).await.map(|()| push)
        };
        match admitted.await {
            Ok(push) => {
                for piece in push.into_stream()?.1 {
                    to_remote.write_all(&piece?).await?;
                }
                Ok(())
            }
            Err(refusal) => {
                // This tells a remote that is still there that nothing comes, so that it ends without a complaint.
                // One that has hung up needs no telling.
                drop(to_remote.write_all(b"0000").await);
                Err(refusal)
            }
        }
    }

    /// Starts the far end: `ssh`, or for a local repository git itself in a sandbox that shows only that repository.
    async fn start(
        &self,
        remote: &Remote,
        service: &Service,
        request: &Request,
        streams: Streams,
    ) -> Result<Process, HelperError> {
        let Address::Local(folder) = &remote.address else {
            return Ok(Process::start(self.remotes.ssh(remote, service, request)?, Vec::new(), streams)?);
        };
        let Repository { workspace, .. } = &*self.remotes.repository;
        let git = self.remotes.repository.git().program()?;
        let name = service.program().trim_start_matches("git-");
        let words = [&git.path().to_string_lossy(), "-c", "safe.directory=*", "-c", "gc.autoDetach=false", name, "."];
        let mut environment = system::bare_environment(workspace.root());
        environment.extend(request.protocol().map(|(name, value)| (OsString::from(name), value.into())));
        let mut mounts = Mounts::bare(workspace.root());
        mounts.append(local_mounts(folder, *service == Service::Push));
        let plan = Plan {
            mounts,
            environment,
            folder: folder.clone(),
            words: words.map(String::from).into(),
            ..Plan::default()
        };
        Ok(self.launcher.start(&plan, streams, None).await?)
    }

    /// A line with no git command in it is judged for `git_write` when it first signs.
    async fn admit_signing(&self) -> Result<(), HelperError> {
        if self.may_write.load(Ordering::Relaxed) {
            return Ok(());
        }
        let prepared = Prepared::new(Intent::plain(Call::with(GIT_WRITE, "subcommand", "script")), ());
        let prepared = prepared
            .previewed(|_| Ok(Preview::Text("Let the command change the repository, and sign as you".to_owned())));
        let ruling = self.router.off_the_clock(self.remotes.context.authorize(prepared)).await;
        ruling.map_err(|refusal| HelperError::Denied(refusal.reason))?;
        self.may_write.store(true, Ordering::Relaxed);
        Ok(())
    }
}
