//! Does for git what a command's own sandbox cannot: signing, reaching a remote, and writing to `.git` from a line that
//! also runs other programs.
//!
//! A line that needs any of this gets a socket, and scripts that stand in for `git`, `ssh`, `gpg` and git's transports.
//! Each runs git's `client`, which hands its arguments and streams to the helper.
//!
//! Invariant: a request is untrusted, and gets only what the gate allowed for the line, or allows on the spot.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;

use super::backend::Backend;
use super::launch::Attachment;
use super::runner::Runner;
use super::running::Running;
use super::settings::WritePermissions;
use super::writes::Writes;
use crate::executor::CallContext;
use crate::git::client::{CLIENT_FLAG, FOLDER, Reply, Request};
use crate::git::person::{self, Person, as_variables};
use crate::git::{Address, GitNeeds, HelperError, Remote, Remotes, is_harmless_variable, local_mounts, sign};
use crate::network::{ApprovedRemote, Router, trust};
use crate::sandbox::{Mounts, Plan, Process, Streams, system};

const CLIENT: &str = "/sandbox/progent";
/// The programs of git's own that open a remote.
const TRANSPORTS: [&str; 4] = ["git-upload-pack", "git-receive-pack", "git-remote-http", "git-remote-https"];
/// The subcommands that may start one of them.
const REMOTE_SUBCOMMANDS: [&str; 8] = ["push", "fetch", "pull", "clone", "ls-remote", "remote", "submodule", "lfs"];
/// Further requests wait their turn.
const MAX_REQUESTS: usize = 32;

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

pub struct GitHelper<'a> {
    runner: &'a Runner,
    backend: &'a Backend,
    needs: &'a GitNeeds,
    permissions: WritePermissions,
    writes: &'a Arc<Writes>,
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

impl<'a> GitHelper<'a> {
    pub async fn start(
        runner: &'a Runner,
        needs: &'a GitNeeds,
        permissions: WritePermissions,
        writes: &'a Arc<Writes>,
        context: &'a CallContext,
    ) -> io::Result<Option<Self>> {
        let Some(backend) = runner.backend().filter(|_| !needs.subcommands.is_empty()) else { return Ok(None) };
        let Some(git) = runner.git.program.clone() else { return Ok(None) };
        let person = Person::read(&runner.git)?;
        let folder = backend.temporary_folder()?;
        let opens_remote = needs.subcommands.iter().any(|subcommand| REMOTE_SUBCOMMANDS.contains(&&**subcommand));
        let git_programs = opens_remote.then(|| runner.git.query_git(Path::new("/"), &["--exec-path"])).flatten();
        let git_programs = git_programs.map(PathBuf::from);
        let listeners = write_stand_ins(folder.path(), git_programs.as_deref())?;
        let configured = runner.git.configured_remotes(&person)?;
        let remotes = Arc::new(Remotes::new(person, configured, needs, context));
        let router = Arc::new(Router::new(context.clone()));
        router.relay_to(remotes.clone(), needs.approved.iter().filter_map(approved).collect()).await;
        let ended = CancellationToken::new();
        Ok(Some(Self {
            runner,
            backend,
            needs,
            permissions,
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
    pub fn attachment(&self) -> io::Result<Attachment> {
        if self.needs.apart.is_empty() {
            return self.git_attachment();
        }
        Ok(Attachment { path: Some(Path::new(FOLDER).join("bin")), without_git: true, ..self.mounted("line")? })
    }

    fn mounted(&self, side: &str) -> io::Result<Attachment> {
        let mut mounts = Mounts::default();
        mounts.show_as(&self.folder.path().join(side), Path::new(FOLDER));
        mounts.show_as(&std::env::current_exe()?, Path::new(CLIENT));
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
    pub async fn serve<T>(&self, command: impl Future<Output = T>) -> T {
        let mut command = std::pin::pin!(command);
        let mut requests = FuturesUnordered::new();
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
    ) -> Result<Reply, HelperError> {
        let words = request.words();
        if !self.needs.apart.iter().any(|judged| fits(judged, &words)) {
            return Ok(request.pass_to(&self.git));
        }
        let refused = |why: String| Err(HelperError::NotApart(why));
        let folders = words.iter().zip(words.iter().skip(1)).filter(|(option, _)| *option == "-C");
        let target = folders.fold(request.folder.clone(), |from, (_, folder)| from.join(folder));
        if [&request.folder, &target].iter().any(|folder| self.runner.workspace.resolve(folder).is_err()) {
            return refused("it would work outside the workspace".to_owned());
        }
        // Git would obey the hooks and settings of a repository that an earlier part of the line has planted.
        if let Some(path) = self.runner.changes.harmful_so_far(&self.writes.recorder) {
            return refused(format!("the line has written {}", path.display()));
        }
        let mut attachment = Attachment { client: Some((request.folder.clone(), streams)), ..self.git_attachment()? };
        let mut usual = self.runner.environment(true);
        trust::point(&mut usual);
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
        let permissions = WritePermissions { git_only: true, ..self.permissions };
        let Running { process: started, confinement: _kept, .. } =
            self.runner.launch(&words, permissions, self.writes, self.context, attachment).await?;
        Ok(Reply::Exited(process.insert(started).wait().await?))
    }

    async fn help_git(
        &self,
        request: &Request,
        streams: Streams,
        process: &mut Option<Process>,
    ) -> Result<Reply, HelperError> {
        let program = request.program.as_str();
        let words = request.words();
        let real = |name: &str| self.git_programs.as_ref().map(|folder| folder.join(name)).ok_or(HelperError::NotGit);
        let started = match (program, &words[..]) {
            ("sign-openpgp" | "sign-x509" | "sign-ssh", _) if !self.permissions.git => {
                return Err(HelperError::NotAnObject);
            }
            ("sign-openpgp" | "sign-x509" | "sign-ssh", _) => {
                return sign::sign(&self.remotes.person, program.trim_start_matches("sign-"), request, streams).await;
            }
            ("ssh", _) => Process::start(self.remotes.ssh(request, &self.router).await?, Vec::new(), streams)?,
            ("git-remote-http" | "git-remote-https", [name, url]) => {
                if let Some(remote) = self.runner.git.parse_remote(url, &request.folder)
                    && let Some(relay) = self.remotes.relay_url(remote.address, &self.router).await
                {
                    return Ok(Reply::Become(vec![real("git-remote-http")?.into(), name.into(), relay.into()]));
                }
                return Ok(request.pass_to(real(program)?));
            }
            ("git-upload-pack" | "git-receive-pack", [path]) => {
                let service = program.trim_start_matches("git-");
                let push = program == "git-receive-pack";
                let address = self.runner.git.local_repository(&request.folder.join(person::expand_home(path)));
                let Some(Address::Local(folder)) = &address else {
                    return Ok(Reply::Become(vec![self.git.clone().into(), service.into(), path.into()]));
                };
                self.remotes.admit(&self.remotes.find(Address::Local(folder.clone())), push, &self.router).await?;
                let words =
                    [&self.git.to_string_lossy(), "-c", "safe.directory=*", "-c", "gc.autoDetach=false", service, "."];
                let mut environment = system::environment(Default::default(), &[], self.runner.workspace.root(), true);
                environment.extend(request.protocol().map(|(name, value)| (OsString::from(name), value.into())));
                environment.insert("HOME".into(), "/tmp".into());
                let mut plan = Plan {
                    environment,
                    folder: folder.clone(),
                    words: words.map(String::from).into(),
                    ..Plan::default()
                };
                plan.mounts = self.backend.bare_mounts();
                plan.mounts.append(local_mounts(folder, push));
                self.backend.launcher.start(&plan, streams, None).await?
            }
            _ => return Err(HelperError::NotGit),
        };
        Ok(Reply::Exited(process.insert(started).wait().await?))
    }
}

fn approved(remote: &Remote) -> Option<ApprovedRemote> {
    let (host, port) = remote.address.host_and_port()?;
    Some(ApprovedRemote { host, port, requests: remote.requests() })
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
