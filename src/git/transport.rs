//! Has the gate judge the remotes that one command reaches, and builds the `ssh` command for them.
//!
//! A push to one of the person's own remotes is asked about when its ref updates arrive, so the question shows what is
//! really sent. Any other address could itself carry data out, so it is asked about before it is opened.
//!
//! Invariant: the command that reaches a remote is built from the address that was judged, and from none of the
//! client's options.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::process::Command;

use super::client::Request;
use super::description::Description;
use super::error::HelperError;
use super::needs::GitNeeds;
use super::person::{Person, quoted};
use super::push::Push;
use super::remote::{Address, Remote};
use super::repository::Repository;
use super::run::blocking;
use super::store::Shown;
use crate::common::call::{Call, GIT_WRITE, REMOVE};
use crate::common::state::lock;
use crate::common::text::one_line;
use crate::executor::CallContext;
use crate::gate::{Intent, Prepared, Preview, Scope};
use crate::network::{ApprovedRemote, Router};
use crate::policy::Verdict;
use crate::sandbox::Mounts;

/// What the person logs in with over HTTP. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// An HTTP remote that git was sent to the relay for.
#[derive(Clone)]
pub struct Relayed {
    pub remote: Remote,
    /// It is fetched once the server has asked for one.
    pub login: Option<Login>,
}

/// What a remote is asked to do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Service {
    Fetch,
    Push,
    Lfs { program: &'static str, uploads: bool },
}

impl Service {
    pub fn program(&self) -> &'static str {
        match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
            Self::Lfs { program, .. } => program,
        }
    }
}

/// How far a command may use a remote. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Allowance {
    /// The command has opened it with no login, which only `connect` judges.
    Anonymous,
    Fetch,
    /// The person has agreed to a push before its content was known.
    AnyPush,
}

/// What one command may reach.
pub struct Remotes {
    pub repository: Arc<Repository>,
    /// As they were before the command, which can have no say in them.
    pub person: Arc<Person>,
    pub needs: GitNeeds,
    pub context: CallContext,
    pub run_folder: PathBuf,
    shown: Vec<Shown>,
    /// The remotes that the command has opened.
    opened: Mutex<Vec<(Address, Allowance)>>,
    pub has_pushed: AtomicBool,
    /// Git names one of these by its place in the list.
    pub relayed: Mutex<Vec<Relayed>>,
}

impl Remotes {
    pub fn new(
        repository: Arc<Repository>,
        needs: &GitNeeds,
        shown: Vec<Shown>,
        run_folder: &Path,
        context: &CallContext,
    ) -> Self {
        Self {
            person: repository.person(),
            repository,
            needs: needs.clone(),
            context: context.clone(),
            run_folder: run_folder.to_owned(),
            shown,
            opened: Mutex::default(),
            has_pushed: AtomicBool::new(false),
            relayed: Mutex::default(),
        }
    }

    /// The remote at `address`, as the line or the person spelt it.
    pub fn find(&self, address: Address) -> std::io::Result<Remote> {
        let configured = self.repository.configured_remotes(&self.person)?;
        let known = self.needs.remotes.iter().chain(&configured).find(|remote| remote.address.is_like(&address));
        Ok(known.cloned().unwrap_or_else(|| Remote::at(address)))
    }

    pub fn has_reached(&self, is_it: impl Fn(&Address) -> bool) -> bool {
        lock(&self.opened).iter().any(|(address, _)| is_it(address))
    }

    pub fn note_anonymous(&self, remote: &Remote) {
        self.allow(remote, Allowance::Anonymous);
    }

    fn allow(&self, remote: &Remote, allowance: Allowance) {
        lock(&self.opened).push((remote.address.clone(), allowance));
    }

    fn allows(&self, remote: &Remote, wanted: Allowance) -> bool {
        lock(&self.opened).iter().any(|(address, allowance)| *address == remote.address && *allowance >= wanted)
    }

    /// Has the gate judge the opening of a remote for a service.
    pub async fn admit(&self, remote: &Remote, service: &Service, router: &Router) -> Result<(), HelperError> {
        match service {
            Service::Fetch | Service::Lfs { uploads: false, .. } => self.admit_fetch(remote, router).await,
            _ if self.allows(remote, Allowance::AnyPush) => Ok(()),
            Service::Push if remote.configured && self.verdict(&self.pushing(remote)) >= Verdict::Ask => Ok(()),
            // Git LFS uploads its files before git names any ref.
            _ => self.admit_any_push(remote, router).await,
        }
    }

    /// Asks about a push whose content is not known yet.
    async fn admit_any_push(&self, remote: &Remote, router: &Router) -> Result<(), HelperError> {
        let commits = self.repository.git().lines(&["rev-list", "--oneline", "--max-count=10", "HEAD", "--"], "");
        let latest =
            String::from_iter(commits.unwrap_or_default().iter().map(|commit| format!("\n  {}", one_line(commit))));
        let shown = format!(
            "Pushes to {}\nWhat it sends is not known yet. A yes lets this command send anything there, such as \
             the whole history up to:{latest}",
            remote.url
        );
        self.authorize(self.pushing(remote), shown, router).await?;
        self.allow(remote, Allowance::AnyPush);
        self.open_host(remote, router).await;
        Ok(())
    }

    async fn admit_fetch(&self, remote: &Remote, router: &Router) -> Result<(), HelperError> {
        let is_judged = self.needs.remotes.iter().any(|known| known.address == remote.address);
        if !is_judged && !self.allows(remote, Allowance::Fetch) {
            let subcommand =
                ["pull", "clone", "ls-remote"].into_iter().find(|name| self.needs.has(name)).unwrap_or("fetch");
            let mut intent = Intent::plain(remote.privilege(subcommand));
            // The router judges a connection over HTTP.
            if let (Address::Ssh { .. }, Some(connection)) = (&remote.address, remote.connection()) {
                intent = intent.check(connection, Scope::All);
            }
            self.authorize(intent, format!("Let git {subcommand} reach {} as you", remote.url), router).await?;
        }
        self.allow(remote, Allowance::Fetch);
        Ok(())
    }

    /// Has the gate judge the ref updates and the pack that git has sent.
    pub async fn admit_push(&self, remote: &Remote, push: &Push, router: &Router) -> Result<(), HelperError> {
        if push.is_empty() {
            return Ok(());
        }
        let repositories = lock(&self.repository.copied).clone().unwrap_or_default();
        let description =
            blocking(|| Description::of(push, self.repository.git(), &self.run_folder, &repositories, &self.shown))?;
        tracing::debug!(host = ?remote.address.host_and_port(), refs = push.updates.len(), overwrites = description.overwrites, has_placeholder = description.has_placeholder, "a push is held until it has been judged");
        if description.has_placeholder {
            return Err(HelperError::SendsHidden);
        }
        let mut intent = self.pushing(remote);
        if self.allows(remote, Allowance::AnyPush) {
            intent.checks.clear();
        }
        if description.overwrites {
            let removal =
                Call::with(REMOVE, "file_path", ".git/refs/remotes/").arg("recoverable", false).arg("count", 1);
            intent = intent.check(removal, Scope::IfNamed);
        }
        if !self.context.gate.layers().judge(&intent).findings.is_empty() {
            self.authorize(intent, format!("Pushes to {}\n{}", remote.url, description.text), router).await?;
        }
        self.repository.note_pushed(&remote.url, push.updates.iter().map(|update| (&update.name, &update.new)))?;
        self.has_pushed.store(true, Ordering::Relaxed);
        self.allow(remote, Allowance::Fetch);
        self.open_host(remote, router).await;
        Ok(())
    }

    /// The checks for a push: `git_remote`, `git_write` and, unless the remote is local, `connect`.
    fn pushing(&self, remote: &Remote) -> Intent {
        // With no login, a policy that does not speak of `git_remote` has always left a push to `connect`.
        let scope = if remote.has_login(&self.person) { Scope::All } else { Scope::IfNamed };
        let intent = Intent::indirect(remote.privilege("push")).check(remote.privilege("push"), scope);
        let intent = intent.check(Call::with(GIT_WRITE, "subcommand", "push"), Scope::All);
        match remote.connection() {
            Some(connection) => intent.check(connection, Scope::All),
            None => intent,
        }
    }

    fn verdict(&self, intent: &Intent) -> Verdict {
        self.context.gate.layers().judge(intent).verdict()
    }

    /// The yes covered the `connect` too, which Git LFS and the check of the remote's refs still need.
    async fn open_host(&self, remote: &Remote, router: &Router) {
        if let (Address::Http(_), Some((host, port))) = (&remote.address, remote.address.host_and_port()) {
            router
                .approve(ApprovedRemote { host, port, requests: remote.requests(), is_configured: remote.configured })
                .await;
        }
    }

    async fn authorize(&self, intent: Intent, shown: String, router: &Router) -> Result<(), HelperError> {
        let prepared = Prepared::new(intent, ()).previewed(move |_| Ok(Preview::Text(shown.clone())));
        let ruling = router.off_the_clock(self.context.authorize(prepared)).await;
        ruling.map(drop).map_err(|refusal| HelperError::Denied(refusal.reason))
    }

    /// The remote and the service of git or Git LFS that a client asks `ssh` for.
    pub fn asked_of_ssh(&self, request: &Request) -> Result<(Remote, Service), HelperError> {
        if self.context.gate.host().stand_in_network().is_some() {
            return Err(HelperError::Denied("an evaluation reaches no host over SSH".to_owned()));
        }
        let words = request.words();
        let [options @ .., login, line] = &words[..] else { return Err(HelperError::NotGit) };
        let port = options.iter().skip_while(|option| *option != "-p").nth(1);
        let port = port.map(|port| port.parse()).transpose().map_err(|_| HelperError::NotGit)?;
        let line = shlex::split(line).unwrap_or_default();
        let (service, path) = match line.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["git-upload-pack", path] => (Service::Fetch, path),
            ["git-receive-pack", path] => (Service::Push, path),
            [asked, path, way @ ("upload" | "download")] => {
                let program = ["git-lfs-authenticate", "git-lfs-transfer"].into_iter().find(|known| *known == asked);
                (Service::Lfs { program: program.ok_or(HelperError::NotGit)?, uploads: way == "upload" }, path)
            }
            _ => return Err(HelperError::NotGit),
        };
        Ok((self.find(Address::ssh(login, port, path).ok_or(HelperError::NotGit)?)?, service))
    }

    /// The person's `ssh`, set to start the service.
    pub fn ssh(&self, remote: &Remote, service: &Service, request: &Request) -> Result<Command, HelperError> {
        let Address::Ssh { login, port, path } = &remote.address else { return Err(HelperError::NotGit) };
        let program = std::env::var("GIT_SSH_COMMAND").ok().or(self.person.get("core.sshcommand").map(Into::into));
        let program = program.or(std::env::var("GIT_SSH").ok().map(|path| quoted(&path)));
        let mut command = self.person.command(program.as_deref().unwrap_or("ssh"))?;
        if let Some((name, value)) = request.protocol() {
            command.env(name, value).args(["-o", "SendEnv=GIT_PROTOCOL"]);
        }
        command.args(port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()])).arg(login);
        let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-~".contains(c));
        command.arg(match service {
            Service::Lfs { program, uploads } => {
                // Some servers of Git LFS take no quotes.
                let path = if is_plain { path.clone() } else { quoted(path) };
                format!("{program} {path} {}", if *uploads { "upload" } else { "download" })
            }
            service => format!("{} {}", service.program(), quoted(path)),
        });
        Ok(command.into())
    }
}

/// The mounts of the sandbox in which a local remote is served, and in which its hooks run.
pub fn local_mounts(git: &Path, push: bool) -> Mounts {
    let mut mounts = Mounts::default();
    if push {
        mounts.share_as(git, git)
    } else {
        mounts.show_as(git, git)
    }
    // A hook may run what was pushed, which must not leave a program for the person's own git.
    for name in ["hooks", "config"] {
        mounts.show(&git.join(name));
    }
    mounts
}
