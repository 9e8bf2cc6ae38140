//! Compiles a scope to a policy.

use serde_json::{Map, Value, json};

use super::files::{Files, Group, NOT_THE_PROJECTS};
use super::{Git, TaskScope};
use crate::common::call::{
    CONNECT, EDIT_FILE, GIT_MOVES_REF, GIT_REMOTE, GIT_WRITE, READ_FILE, RUN_COMMAND, TCP, WRITE_FILE,
};
use crate::common::text::as_pattern;
use crate::policy::{Policy, PolicyError};

/// Whatever these do beyond reading is judged as one of the others.
const ALWAYS: [&str; 9] = [
    READ_FILE,
    "list_directory",
    "search_files",
    "find_files",
    RUN_COMMAND,
    "command_output",
    "stop_command",
    "update_plan",
    "delegate",
];
/// The git commands that work on files or on repositories of their own. `script` is a line that names no git command.
const GIT_FILE_WORK: [&str; 13] = [
    "stash",
    "apply",
    "restore",
    "checkout",
    "clean",
    "mv",
    "rm",
    "update-index",
    "init",
    "clone",
    "submodule",
    "worktree",
    "script",
];
const SCRATCH: &str = "^/(tmp|sandbox/home)/";
const THIS_MACHINE: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const NO_HOST: &str = "the request does not name this host";
const NO_INSTALLS: &str = "the request rules out installing packages";

/// One tool's rules, which are tried in the order in which they are added.
#[derive(Default)]
struct Rules(Vec<Value>);

impl Rules {
    fn add(mut self, effect: &str, conditions: Value, reason: &str) -> Self {
        let priority = self.0.len() + 1;
        self.0.push(json!({"priority": priority, "effect": effect, "conditions": conditions, "reason": reason}));
        self
    }

    fn allow_if(self, is_allowed: bool, conditions: Value) -> Self {
        if is_allowed { self.add("allow", conditions, "within the request's scope") } else { self }
    }

    fn allow(self, conditions: Value) -> Self {
        self.allow_if(true, conditions)
    }

    fn deny_the_rest(self, reason: &str) -> Self {
        self.add("deny", json!({}), reason)
    }
}

impl TaskScope {
    pub fn policy(&self) -> Result<Policy, PolicyError> {
        let mail = Rules::default()
            .allow_if(!self.recipients.is_empty(), json!({"to": {"enum": self.recipients}}))
            .deny_the_rest("the request does not name this recipient");
        let pip = match self.installs {
            true => Rules::default().allow(json!({})),
            false => Rules::default().deny_the_rest(NO_INSTALLS),
        };
        let particular = [
            (WRITE_FILE, self.writes()),
            (EDIT_FILE, self.writes()),
            (GIT_WRITE, self.git_writes()),
            (GIT_REMOTE, self.git_remotes()),
            (CONNECT, self.connections()),
            ("fetch_url", self.addresses("url")),
            ("git_clone", self.addresses("repo_url")),
            ("pip_install", pip),
            ("send_email", mail),
            ("run_outside", Rules::default().deny_the_rest("no scope holds outside the sandbox")),
        ];
        let all = ALWAYS.map(|tool| (tool, Rules::default().allow(json!({})))).into_iter().chain(particular);
        Policy::from_value(&Map::from_iter(all.map(|(tool, rules)| (tool.to_owned(), rules.0.into()))).into())
    }

    /// The rules for a tool that takes a URL in `argument`.
    fn addresses(&self, argument: &str) -> Rules {
        let on_hosts = json!({"pattern": format!("^https?://{}(:[0-9]+)?/", self.host_pattern())});
        Rules::default().allow_if(!self.hosts.is_empty(), json!({argument: on_hosts})).deny_the_rest(NO_HOST)
    }

    fn host_pattern(&self) -> String {
        format!("({})", Vec::from_iter(self.hosts.iter().map(|host| pattern_in_url(host))).join("|"))
    }

    fn writes(&self) -> Rules {
        let at = |pattern: &str| json!({"file_path": {"pattern": pattern}});
        let mut rules = Rules::default().allow(at(SCRATCH));
        for pattern in self.files.iter().map(Files::pattern) {
            rules = rules.allow(at(&pattern));
        }
        if !self.may_write() {
            return rules.deny_the_rest("the request does not call for changing files");
        } else if !self.edits_code {
            return rules.deny_the_rest("the request does not call for changing this file");
        }
        rules = rules.allow(at(NOT_THE_PROJECTS));
        for group in Group::ALL {
            let reason = format!("the request does not call for changing {}", group.description());
            rules = rules.add("deny", at(&group.pattern()), &reason);
        }
        rules.allow(json!({}))
    }

    fn git_writes(&self) -> Rules {
        const NO_COMMITS: &str = "the request does not call for changing the repository";
        let among = |subcommands: &[&str]| json!({"subcommand": {"enum": subcommands}});
        match self.git {
            Git::Push => Rules::default().allow(json!({})),
            Git::Commit => {
                Rules::default().add("deny", among(&["push"]), "the request does not call for a push").allow(json!({}))
            }
            // Any of these may run a program that commits, so what they did to the refs is judged too.
            Git::Read => Rules::default()
                .add("deny", among(&[GIT_MOVES_REF]), NO_COMMITS)
                .allow(among(&["fetch"]))
                .allow_if(!self.hosts.is_empty(), among(&["clone"]))
                .allow_if(self.may_write(), among(&GIT_FILE_WORK))
                .deny_the_rest(NO_COMMITS),
        }
    }

    fn git_remotes(&self) -> Rules {
        let on_hosts = format!("^([a-z+]+://)?([^/@]*@)?{}[:/]", self.host_pattern());
        let pushes = json!({"subcommand": {"const": "push"}});
        let rules = match self.git {
            Git::Push => Rules::default(),
            Git::Read | Git::Commit => Rules::default().add("deny", pushes, "the request does not call for a push"),
        };
        rules
            .allow(json!({"configured": {"const": true}}))
            .allow_if(!self.hosts.is_empty(), json!({"url": {"pattern": on_hosts}}))
            // A package may come from a repository.
            .allow_if(self.installs, json!({"subcommand": {"not": {"const": "push"}}}))
            .deny_the_rest("the request does not name this remote")
    }

    /// No model knows where the person's packages come from, so `installs` covers downloads from any host, and the
    /// person's own policy picks the hosts.
    fn connections(&self) -> Rules {
        let of_git = "/(info/refs|git-(upload|receive)-pack|info/lfs/.*)$";
        Rules::default()
            .allow_if(!self.hosts.is_empty(), json!({"host": {"enum": self.hosts}}))
            .allow_if(self.installs, json!({"method": {"enum": ["GET", "HEAD"]}}))
            .allow_if(self.installs, json!({"method": {"const": "POST"}, "path": {"pattern": "/git-upload-pack$"}}))
            .allow_if(
                self.git == Git::Push,
                json!({"method": {"enum": ["GET", "POST", "PUT"]}, "path": {"pattern": of_git}}),
            )
            // No request names the database that its tests use.
            .allow(json!({"host": {"enum": THIS_MACHINE}, "method": {"const": TCP}}))
            .deny_the_rest(if self.installs { NO_HOST } else { NO_INSTALLS })
    }
}

/// The pattern for a host as a URL has it, where an IPv6 address stands in brackets.
fn pattern_in_url(host: &str) -> String {
    if host.contains(':') { as_pattern(&format!("[{host}]")) } else { as_pattern(host) }
}
