//! The remotes that a line's git commands will reach, as far as that can be told before it runs.
//!
//! They are judged with the line, so that a denial stops all of it. Any other is judged when git opens it.

use std::path::{Path, PathBuf};

use crate::command::Runner;
use crate::common::call::{Call, GIT_REMOTE};
use crate::gate::{Check, Intent, Scope};
use crate::git::{Address, GitNeeds, Remote, top_of};

/// Options of `push`, `fetch`, `pull` and `clone` whose value may be the next word.
const TAKES_VALUE: [&str; 12] = [
    "-o",
    "--push-option",
    "--origin",
    "-b",
    "--branch",
    "--depth",
    "--deepen",
    "--filter",
    "-j",
    "--jobs",
    "-s",
    "-X",
];

/// A git command that may reach a remote.
pub struct Contact<'a> {
    pub subcommand: &'a str,
    /// Those that only the shell can work out are absent.
    pub arguments: &'a [Option<&'a str>],
    /// Nothing if it is not known, or lies outside the workspace.
    pub folder: Option<PathBuf>,
    pub scope: Scope,
}

impl Contact<'_> {
    /// Adds the checks for the command's remotes.
    pub fn foresee(&self, intent: &mut Intent, needs: &mut GitNeeds, runner: &Runner) {
        let is_push = self.subcommand == "push";
        let found = self.folder.as_deref().and_then(|folder| self.remotes(folder, runner));
        let (name, remotes) = found.unwrap_or_default();
        if is_push && !runner.confines() && remotes.is_empty() {
            // Nothing will stop it later, so a push to an address that is not known is judged as one to any.
            let call = Call::with(GIT_REMOTE, "subcommand", "push").arg("url", &*name).arg("configured", false);
            intent.checks.push(Check { call, scope: Scope::IfNamed });
        }
        for (remote, has_login) in remotes {
            let needs_privilege = has_login && runner.counts_as_confined();
            if is_push && !needs_privilege && !runner.confines() {
                // With no sandbox, a policy that does not speak of `git_remote` leaves a push to `git_write`.
                intent.checks.push(Check { call: remote.privilege("push"), scope: Scope::IfNamed });
            }
            if !runner.counts_as_confined() {
                continue;
            }
            match &remote.address {
                // Most fetches over HTTP need no login, and only the server can tell.
                Address::Http(_) if !is_push => continue,
                Address::Local(path) if self.subcommand == "clone" && !name.starts_with("file://") => {
                    if runner.locate(path).is_err() {
                        let address = path.display();
                        intent.deny_reasons.push(format!("commands cannot see {name}; clone it as file://{address}"));
                    }
                    continue;
                }
                _ => {}
            }
            let privilege = has_login.then(|| remote.privilege(self.subcommand));
            for call in privilege.into_iter().chain(remote.connection()) {
                intent.checks.push(Check { call, scope: self.scope.clone() });
            }
            if !is_push {
                needs.remotes.push(remote);
            }
        }
    }

    /// The name or address that the command gives, and the remotes behind it, each with whether it has a login.
    fn remotes(&self, folder: &Path, runner: &Runner) -> Option<(String, Vec<(Remote, bool)>)> {
        let is_push = self.subcommand == "push";
        let git = |arguments: &[&str]| {
            let printed = runner.git.git().in_folder(folder).as_person(arguments).ok()?;
            Some(String::from_utf8_lossy(&printed).trim_end().to_owned()).filter(|text| !text.is_empty())
        };
        let usual = || {
            let format = format!("--format=%({}:remotename)", if is_push { "push" } else { "upstream" });
            git(&["for-each-ref", &format, &git(&["symbolic-ref", "HEAD"])?])
        };
        let name = match self.first_operand() {
            Some(given) => given?.to_owned(),
            None => usual().unwrap_or("origin".to_owned()),
        };
        let urls = is_push.then(|| git(&["remote", "get-url", "--push", "--all", "--", &name])).flatten();
        let urls = urls.or_else(|| git(&["ls-remote", "--get-url", "--", &name])).unwrap_or_default();
        let base = top_of(folder).filter(|_| self.subcommand != "clone").unwrap_or(folder);
        Some((name, urls.lines().filter_map(|url| runner.git.remote(url, base)).collect()))
    }

    fn first_operand(&self) -> Option<Option<&str>> {
        let before = [None].iter().chain(self.arguments);
        let is_operand = |(word, before): &(&Option<&str>, &Option<&str>)| {
            word.is_none_or(|word| !word.starts_with('-')) && before.is_none_or(|before| !TAKES_VALUE.contains(&before))
        };
        self.arguments.iter().zip(before).find(is_operand).map(|(word, _)| *word)
    }
}
