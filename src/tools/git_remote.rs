//! The remotes that a line's git commands will reach, as far as that can be told before it runs.
//!
//! They are judged with the line, so that a push takes one question. Any other is judged when git opens it.

use std::path::{Path, PathBuf};

use crate::command::Runner;
use crate::gate::{Intent, Scope};
use crate::git::{Address, GitNeeds};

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
const MAX_COMMITS: usize = 20;

/// A git command that may reach a remote.
pub struct Contact<'a> {
    pub subcommand: &'a str,
    pub arguments: Vec<&'a str>,
    pub folder: PathBuf,
}

/// A push that the person is shown.
pub struct Push {
    url: String,
    folder: PathBuf,
    /// Arguments for `git rev-list`.
    range: Vec<String>,
}

impl Contact<'_> {
    fn operands(&self) -> Vec<&str> {
        let before = [""].iter().chain(&self.arguments);
        let is_operand = |(word, before): &(&&str, &&str)| !word.starts_with('-') && !TAKES_VALUE.contains(before);
        self.arguments.iter().zip(before).filter(is_operand).map(|(word, _)| *word).collect()
    }

    /// Adds the checks for the command's remotes, and gives what it will push.
    pub fn foresee(&self, intent: &mut Intent, needs: &mut GitNeeds, runner: &Runner) -> Vec<Push> {
        let git = |arguments: &[&str]| runner.git.query_git(&self.folder, arguments).filter(|text| !text.is_empty());
        let (operands, push) = (self.operands(), self.subcommand == "push");
        let usual = || {
            let format = format!("--format=%({}:remotename)", if push { "push" } else { "upstream" });
            git(&["for-each-ref", &format, &git(&["symbolic-ref", "HEAD"])?])
        };
        let name = operands.first().map(|name| (*name).to_owned()).or_else(usual).unwrap_or("origin".to_owned());
        let urls = push.then(|| git(&["remote", "get-url", "--push", "--all", "--", &name])).flatten();
        let urls = urls.or_else(|| git(&["ls-remote", "--get-url", "--", &name])).unwrap_or_default();
        let top = git(&["rev-parse", "--show-toplevel"]).filter(|_| self.subcommand != "clone");
        let base = top.as_ref().map_or(&*self.folder, Path::new);
        let mut pushes = Vec::new();
        for (remote, has_login) in urls.lines().filter_map(|url| runner.git.remote(url, base)) {
            match &remote.address {
                // Most fetches over HTTP need no login, and only the server can tell.
                Address::Http(_) if !push => continue,
                Address::Local(path) if self.subcommand == "clone" && !name.starts_with("file://") => {
                    if runner.locate(path).is_err() {
                        let way = format!("commands cannot see {name}; clone it as file://{}", path.display());
                        intent.deny_reasons.push(way);
                    }
                    continue;
                }
                _ => {}
            }
            let checks = has_login.then(|| remote.privilege(self.subcommand)).into_iter().chain(remote.connection());
            intent.checks.extend(checks.map(|call| crate::gate::Check { call, scope: Scope::All }));
            needs.approved.push(remote.clone());
            pushes.extend(push.then(|| Push {
                url: remote.url.clone(),
                folder: self.folder.clone(),
                range: self.range(&name),
            }));
            needs.remotes.extend(has_login.then_some((remote, push)));
        }
        pushes
    }

    /// What is pushed, less what the remote is known to have.
    fn range(&self, remote: &str) -> Vec<String> {
        let sources = self.operands().into_iter().skip(1).filter_map(|it| it.trim_start_matches('+').split(':').next());
        let whole = self.arguments.iter().filter_map(|option| match *option {
            "--all" | "--branches" => Some("--branches"),
            "--mirror" => Some("--all"),
            "--tags" => Some("--tags"),
            _ => None,
        });
        // After a `+`, a source could pass for an option of `rev-list`, which runs outside the sandbox.
        let sources = sources.filter(|source| source.starts_with(|c| c != '-'));
        let mut range: Vec<String> = sources.chain(whole).map(str::to_owned).collect();
        if range.is_empty() && self.operands().len() < 2 {
            range.push("HEAD".to_owned());
        }
        range.extend(["--not".to_owned(), format!("--remotes={remote}"), "--".to_owned()]);
        range
    }
}

impl Push {
    pub fn describe(&self, runner: &Runner) -> String {
        let limit = format!("--max-count={}", MAX_COMMITS + 1);
        let arguments = ["rev-list", "--oneline", &limit].into_iter().chain(self.range.iter().map(String::as_str));
        let listed = runner.git.query_git(&self.folder, &arguments.collect::<Vec<_>>()).unwrap_or_default();
        let shown = |(index, commit)| if index < MAX_COMMITS { commit } else { "and more" };
        let commits: String = listed.lines().enumerate().map(|it| format!("\n  {}", shown(it))).collect();
        format!(
            "\n\nPushes to {} whatever the line commits first, and:{}",
            self.url,
            if commits.is_empty() { "\n  no commit so far" } else { &commits }
        )
    }
}
