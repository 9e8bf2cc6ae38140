//! Carries git's protocol to a remote that the gate has allowed: over the person's `ssh`, or to a local repository.
//!
//! Git itself, and so every hook, stays in a sandbox. Invariant: the command that reaches a remote is built from the
//! address that was judged, and from none of the client's options.

use std::path::Path;
use std::sync::Mutex;

use tokio::process::Command;

use super::client::Request;
use super::error::HelperError;
use super::needs::GitNeeds;
use super::person::{Person, quoted};
use super::remote::{Address, Remote};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::gate::{Intent, Prepared, Preview, Scope};
use crate::network::Router;
use crate::sandbox::Mounts;

/// A user's name and password.
pub type Login = (String, String);

/// What one command may reach.
pub struct Remotes {
    pub person: Person,
    context: CallContext,
    configured: Vec<Remote>,
    subcommands: Vec<String>,
    /// What the gate has allowed, and whether for a push.
    allowed: Mutex<Vec<(Remote, bool)>>,
    /// The HTTP remotes that git was sent to the relay for, each with its login once that was needed.
    pub relayed: Mutex<Vec<(Remote, Option<Login>)>>,
}

impl Remotes {
    pub fn new(person: Person, configured: Vec<Remote>, needs: &GitNeeds, context: &CallContext) -> Self {
        let (subcommands, allowed) = (needs.subcommands.clone(), needs.remotes.clone().into());
        Self { person, context: context.clone(), configured, subcommands, allowed, relayed: Mutex::default() }
    }

    pub fn has(&self, subcommand: &str) -> bool {
        self.subcommands.iter().any(|known| known == subcommand)
    }

    /// The remote at `address`, as the line or the person spelt it.
    pub fn find(&self, address: Address) -> Remote {
        let allowed = lock(&self.allowed);
        let mut known = allowed.iter().map(|(remote, _)| remote).chain(&self.configured);
        known.find(|remote| remote.address.is_like(&address)).cloned().unwrap_or_else(|| Remote::at(address))
    }

    /// Has the gate judge a remote that could not be told from the line, such as a submodule's.
    pub async fn admit(&self, remote: &Remote, push: bool, router: &Router) -> Result<(), HelperError> {
        if lock(&self.allowed).iter().any(|(known, pushes)| known.address == remote.address && (*pushes || !push)) {
            return Ok(());
        }
        let has = |name: &str| self.has(name);
        let subcommand = match push {
            true if has("push") || has("lfs") => "push",
            true => return Err(HelperError::NoPush),
            false => ["pull", "clone", "ls-remote"].into_iter().find(|name| has(name)).unwrap_or("fetch"),
        };
        let mut intent = Intent::plain(remote.privilege(subcommand));
        // The router judges a connection over HTTP.
        if let (Address::Ssh { .. }, Some(connection)) = (&remote.address, remote.connection()) {
            intent = intent.check(connection, Scope::All);
        }
        let shown = format!("Let git {subcommand} reach {} as you", remote.url);
        let prepared = Prepared::new(intent, ()).previewed(move |_| Ok(Preview::Text(shown.clone())));
        router
            .off_the_clock(self.context.authorize(prepared))
            .await
            .map_err(|refusal| HelperError::Denied(refusal.reason))?;
        lock(&self.allowed).push((remote.clone(), push));
        Ok(())
    }

    /// The person's `ssh`, set to start the git or Git LFS service that the client asks for.
    pub async fn ssh(&self, request: &Request, router: &Router) -> Result<Command, HelperError> {
        if self.context.gate.host().stand_in_network().is_some() {
            return Err(HelperError::Denied("an evaluation reaches no host over SSH".to_owned()));
        }
        let words = request.words();
        let [options @ .., login, line] = &words[..] else { return Err(HelperError::NotGit) };
        let port = options.iter().skip_while(|option| *option != "-p").nth(1);
        let port = port.map(|port| port.parse()).transpose().map_err(|_| HelperError::NotGit)?;
        let line = shlex::split(line).unwrap_or_default();
        let (service, path, operation) = match line.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [service @ ("git-upload-pack" | "git-receive-pack"), path] => (service, path, None),
            [service @ ("git-lfs-authenticate" | "git-lfs-transfer"), path, way @ ("upload" | "download")] => {
                (service, path, Some(way))
            }
            _ => return Err(HelperError::NotGit),
        };
        let remote = self.find(Address::ssh(login, port, path).ok_or(HelperError::NotGit)?);
        self.admit(&remote, service == "git-receive-pack" || operation == Some("upload"), router).await?;
        let Address::Ssh { login, port, path } = &remote.address else { return Err(HelperError::NotGit) };
        let program = std::env::var("GIT_SSH_COMMAND").ok().or(self.person.get("core.sshcommand").map(Into::into));
        let program = program.or(std::env::var("GIT_SSH").ok().map(|path| quoted(&path)));
        let mut command = self.person.command(program.as_deref().unwrap_or("ssh"))?;
        if let Some((name, value)) = request.protocol() {
            command.env(name, value).args(["-o", "SendEnv=GIT_PROTOCOL"]);
        }
        command.args(port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()])).arg(login);
        let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-~".contains(c));
        command.arg(match operation {
            // Some servers of Git LFS take no quotes.
            Some(operation) if is_plain => format!("{service} {path} {operation}"),
            Some(operation) => format!("{service} {} {operation}", quoted(path)),
            None => format!("{service} {}", quoted(path)),
        });
        Ok(command)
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
    ["hooks", "config"].into_iter().for_each(|name| mounts.show(&git.join(name)));
    mounts
}
