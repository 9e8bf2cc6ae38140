//! What a shell line needs of git: its privileges, and whether its git commands run with the line or apart from it.

use std::path::{Path, PathBuf};

use crate::changes::CallFacts;
use crate::command::{Runner, WritePermissions};
use crate::common::call::{Call, GIT_WRITE};
use crate::gate::{Intent, Scope};
use crate::git::{GitNeeds, is_harmless_setting, is_harmless_variable, is_own_strategy};
use crate::tools::git_remote::{Contact, Push};
use crate::tools::shell::{Command, Line};
use crate::workspace::{PlaceKind, Workspace};

/// Programs that start nothing and write nothing.
const INERT: &str = "cd cat echo head tail pwd true ls wc grep";
const READS: &str = "status log diff show blame annotate grep ls-files ls-tree ls-remote cat-file rev-parse rev-list \
    describe shortlog show-ref show-branch for-each-ref merge-base name-rev check-ignore check-attr diff-tree diff-index \
    diff-files range-diff cherry count-objects whatchanged format-patch archive var version help fsck check-ref-format \
    verify-pack verify-commit verify-tag";
/// Subcommands that note remotes and tracking branches in the config.
const CONFIGURES: &str = "init branch switch checkout remote push fetch pull submodule worktree";
/// Subcommands that may overwrite uncommitted edits.
const DISCARDS: &str = "checkout restore reset switch checkout-index read-tree";
/// Other subcommands that remove files as part of their work.
const REMOVES: &str =
    "rm mv clean stash merge pull rebase cherry-pick revert am apply bisect submodule worktree sparse-checkout";
/// Subcommands and options with which git runs a program that the line names.
const RUNS: &str = "filter-branch difftool mergetool instaweb send-email daemon hook for-each-repo";
const RUNNING_OPTIONS: &str =
    "--exec --upload-pack --receive-pack --template --config --open-files-in-pager --separate-git-dir";

/// How many working folders are tried for one line.
const MAX_FOLDERS: usize = 64;

fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// One git command.
struct Git<'a> {
    subcommand: Option<&'a str>,
    /// Those that only the shell can work out are absent.
    arguments: Vec<Option<&'a str>>,
    folders: Vec<Option<&'a str>>,
    /// An option before the subcommand changes git's settings or repository.
    reconfigured: bool,
}

impl<'a> Git<'a> {
    fn of(command: &'a Command) -> Option<Self> {
        let mut words = command.words.iter().map(Option::as_deref);
        words.next()?.filter(|program| ["git", "/usr/bin/git"].contains(program))?;
        let (mut folders, mut reconfigured) = (Vec::new(), false);
        let subcommand = loop {
            match words.next().unwrap_or(Some("help")) {
                Some("-C") => folders.push(words.next().flatten()),
                Some("-c") => {
                    let setting = words.next().flatten().and_then(|setting| setting.split_once('='));
                    reconfigured |= !setting.is_some_and(|(key, value)| is_harmless_setting(key, value));
                }
                Some("--no-pager" | "-P" | "--no-optional-locks" | "--version" | "--help") => {}
                Some(option) if option.starts_with('-') => {
                    reconfigured = true;
                    if among("--git-dir --work-tree --namespace --config-env --attr-source", option) {
                        words.next();
                    }
                }
                subcommand => break subcommand,
            }
        };
        Some(Self { subcommand, arguments: words.collect(), folders, reconfigured })
    }

    fn has(&self, options: &str) -> bool {
        self.arguments.iter().flatten().any(|word| among(options, word.split('=').next().unwrap_or_default()))
    }

    /// A wrong "no" only leaves `.git` read-only.
    fn writes(&self) -> bool {
        let operands: Vec<&str> =
            self.arguments.iter().map(|word| word.unwrap_or("?")).filter(|word| !word.starts_with('-')).collect();
        let first = operands.first().copied();
        match self.subcommand.unwrap_or_default() {
            _ if self.arguments.first() == Some(&Some("--help")) => false,
            "branch" | "tag" => {
                let lists = self.has("-l --list --contains --merged --no-merged --points-at");
                !lists && (first.is_some() || self.has("--set-upstream-to --unset-upstream"))
            }
            "stash" | "worktree" => !matches!(first, Some("list" | "show")),
            "remote" | "submodule" => !matches!(first, None | Some("show" | "get-url" | "status")),
            "reflog" => matches!(first, Some("expire" | "delete" | "drop")),
            "config" => {
                !self.has("--get --get-all --get-regexp get list") && (operands.len() > 1 || self.has("--unset"))
            }
            subcommand => !among(READS, subcommand),
        }
    }

    fn needs_helper(&self) -> bool {
        self.writes() || self.subcommand == Some("ls-remote") || self.subcommand == Some("remote") && self.has("show")
    }

    fn runs_programs(&self) -> bool {
        let subcommand = self.subcommand.unwrap_or_default();
        // Git takes any unambiguous start of a long option.
        let long = |word: &str| word.len() > 3 && RUNNING_OPTIONS.split(' ').any(|known| known.starts_with(word));
        let letters =
            [("rebase", "x"), ("clone", "uc"), ("grep", "O")].into_iter().find(|(name, _)| *name == subcommand);
        let short = |word: &str| {
            letters.is_some_and(|(_, letters)| {
                word.starts_with('-') && !word.starts_with("--") && word.contains(|c| letters.contains(c))
            })
        };
        let risky = among("rebase clone fetch pull push grep init ls-remote archive bisect submodule", subcommand);
        let names_one = |word: &Option<&str>| {
            word.is_none_or(|word| {
                long(word.split('=').next().unwrap_or_default()) || short(word) || among("run foreach", word)
            })
        };
        self.reconfigured
            || among(RUNS, subcommand)
            || (risky && self.arguments.iter().any(names_one))
            || self.may_name_a_strategy_program()
    }

    /// `git merge` checks the name against git's own commands; these run whatever path it spells.
    fn may_name_a_strategy_program(&self) -> bool {
        let has_letter = matches!(self.subcommand, Some("rebase" | "pull"));
        let names_one = |(at, word): (usize, &Option<&str>)| {
            let Some(word) = word else { return true };
            let joined = match word.split_once('=').unwrap_or((word, "")) {
                (option, value) if option.len() > 4 && "--strategy".starts_with(option) => value,
                _ if has_letter && word.starts_with('-') && !word.starts_with("--") && !word.starts_with("-X") => {
                    let Some((_, value)) = word.split_once('s') else { return false };
                    value
                }
                _ => return false,
            };
            let name = if joined.is_empty() { self.arguments.get(at + 1).copied().flatten() } else { Some(joined) };
            !name.is_some_and(is_own_strategy)
        };
        among("rebase pull cherry-pick revert", self.subcommand.unwrap_or_default())
            && self.arguments.iter().enumerate().any(names_one)
    }

    /// `git checkout src` discards changes as `git restore src` does, and only the disk tells it from a branch.
    fn restores(&self, line: &Line, workspace: &Workspace) -> bool {
        let cds = line.commands.iter().filter_map(|command| match &command.words[..] {
            [Some(program), Some(folder)] if program == "cd" => Some(folder.as_str()),
            _ => None,
        });
        let mut possible = vec![workspace.root().to_owned()];
        for folder in cds.chain(self.folders.iter().flatten().copied()).take(MAX_FOLDERS.ilog2() as usize) {
            possible.extend(possible.clone().iter().map(|from| from.join(folder)));
        }
        let is_there = |name: &&str| possible.iter().any(|folder| folder.join(name).symlink_metadata().is_ok());
        self.subcommand == Some("checkout")
            && !self.has("-b -B --orphan")
            && self.arguments.iter().flatten().any(is_there)
    }

    fn configures(&self) -> bool {
        match (self.subcommand.unwrap_or_default(), &self.arguments[..]) {
            ("config", [Some(key), Some(value)] | [Some("--local" | "set"), Some(key), Some(value)]) => {
                is_harmless_setting(key, value)
            }
            (subcommand, _) => among(CONFIGURES, subcommand),
        }
    }
}

/// The folder in which a git command may discard uncommitted work, going by its text. It is `None` if that is unknown.
pub fn discarded(command: &Command) -> Option<Option<&str>> {
    let git = Git::of(command)?;
    let words = Vec::from_iter(git.arguments.iter().copied().filter(|word| !matches!(word, Some("-q" | "--quiet"))));
    // Git takes any unambiguous start of a long option, and short ones in a cluster.
    let has = |long: &str, letter: Option<char>| {
        words.iter().flatten().any(|word| match word.starts_with("--") {
            true => word.len() > 2 && long.starts_with(word),
            false => word.starts_with('-') && letter.is_some_and(|letter| word.contains(letter)),
        })
    };
    // A file that has been deleted is not on the disk, so a name with an extension counts as a path too.
    let is_branch = |name: &str| {
        name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_alphanumeric() || "_-/.".contains(c))
            && name.split('.').skip(1).all(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
            && !command.paths(Some(name)).iter().flatten().any(|path| path.exists())
    };
    let is_forced = has("--force", Some('f'));
    let discards = match (git.subcommand?, &words[..]) {
        ("checkout", [] | [Some("-")] | [Some("-b"), _] | [Some("-b"), _, _]) => is_forced,
        ("checkout", [Some(name)]) => !is_branch(name),
        ("checkout", _) => true,
        ("restore", _) => !has("--staged", Some('S')) || has("--worktree", Some('W')),
        ("reset", _) => has("--hard", None) || has("--merge", None) || words.contains(&None),
        ("clean", _) => !git.has("-n --dry-run"),
        ("switch" | "rm" | "checkout-index", _) => is_forced || has("--discard-changes", None),
        _ => false,
    };
    discards.then_some(Some(".").filter(|_| git.folders.is_empty() && !git.reconfigured))
}

/// Which of git's own records a command may discard commits from, going by its text. `/undo` cannot bring those back.
pub fn discarded_history(command: &Command) -> Option<&'static str> {
    let git = Git::of(command)?;
    let words = || git.arguments.iter().flatten().copied();
    let mut operands = git.arguments.iter().filter(|word| word.is_none_or(|word| !word.starts_with('-')));
    let has = |starts: &[&str]| words().any(|word| starts.iter().any(|start| word.starts_with(start)));
    let has_letter = |letters: &[char]| {
        words().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letters))
    };
    let (discards, records) = match git.subcommand? {
        "push" => {
            (has(&["--force", "--delete", "--mirror", "+", ":"]) || has_letter(&['f', 'd']), ".git/refs/remotes/")
        }
        "stash" => (matches!(operands.next(), Some(Some("drop" | "clear"))), ".git/refs/stash"),
        "reflog" => (matches!(operands.next(), Some(Some("expire" | "delete" | "drop"))), ".git/logs/"),
        "branch" => (has(&["--force"]) || has_letter(&['C', 'D', 'M', 'f']), ".git/refs/heads/"),
        "checkout" | "switch" => (has(&["--force-create"]) || has_letter(&['B', 'C']), ".git/refs/heads/"),
        "reset" => (has(&["--hard"]) && operands.any(|word| *word != Some("HEAD")), ".git/refs/heads/"),
        _ => return None,
    };
    discards.then_some(records)
}

/// Whether a git command works on a repository in the sandbox's own `/tmp` or home, and so needs nothing of `.git`.
fn is_in_scratch(command: &Command, git: &Git<'_>, workspace: &Workspace) -> bool {
    let is_scratch = |start: &PathBuf| {
        let folder = git.folders.iter().try_fold(start.clone(), |from, to| Some(from.join((*to)?)))?;
        let located = workspace.locate(&folder).ok()?;
        let place = located.place().filter(|place| place.kind == PlaceKind::Scratch)?;
        // A linked worktree keeps its history in the workspace's `.git`.
        let mut above = folder.strip_prefix(&place.path).ok()?.ancestors();
        Some(!above.any(|folder: &Path| place.real.join(folder).join(".git").is_file()))
    };
    !git.reconfigured && command.folders.as_ref().is_some_and(|all| all.iter().all(|it| is_scratch(it) == Some(true)))
}

/// What passing a line's checks earns it.
#[derive(Default)]
pub struct Earned {
    pub permissions: WritePermissions,
    pub needs: GitNeeds,
    pub facts: CallFacts,
    pub pushes: Vec<Push>,
    /// All that the line does is to stash, to bring a stash back, or to switch branches.
    pub only_switches: bool,
}

/// Adds the checks for the line's git commands to its intent.
pub fn privileges(mut intent: Intent, line: &Line, runner: &Runner) -> (Intent, Earned) {
    let (mut earned, workspace) = (Earned::default(), &*runner.workspace);
    let mut all = line.commands.iter().filter_map(|command| Some((command, Git::of(command)?)));
    if all.all(|(command, git)| !git.needs_helper() || is_in_scratch(command, &git, workspace)) {
        return (intent, earned);
    }
    let (mut folder, mut helped) = (Some(workspace.root().to_owned()), Vec::new());
    let enter = |from: Option<PathBuf>, to: &Option<&str>| Some(from?.join((*to)?));
    for command in line.commands.iter().filter(|command| !command.wraps) {
        if let [Some(program), to] = &command.words[..]
            && program == "cd"
        {
            folder = enter(folder, &to.as_deref());
        }
        let Some(git) = Git::of(command).filter(Git::needs_helper) else { continue };
        let Some(subcommand) = git.subcommand else { continue };
        earned.needs.subcommands.push(subcommand.to_owned());
        helped.push(command.words[1..].to_vec());
        let folder = git.folders.iter().fold(folder.clone(), enter).filter(|folder| workspace.resolve(folder).is_ok());
        if among("push fetch pull clone ls-remote", subcommand)
            && let Some(folder) = folder
            && runner.counts_as_confined()
        {
            // A word that only the shell can work out may name any branch.
            let arguments = git.arguments.iter().map(|word| word.unwrap_or("--branches")).collect();
            let contact = Contact { subcommand, arguments, folder };
            earned.pushes.extend(contact.foresee(&mut intent, &mut earned.needs, runner));
        }
    }
    let gits = line.commands.iter().filter(|command| !command.wraps).filter_map(Git::of);
    let writing: Vec<Git<'_>> = gits.filter(Git::writes).collect();
    for git in &writing {
        match git.subcommand {
            Some(subcommand) => intent = intent.check(Call::with(GIT_WRITE, "subcommand", subcommand), Scope::All),
            None => intent.ask_reasons.push("only the shell can tell which git command this is".to_owned()),
        }
        if git.restores(line, workspace) {
            intent = intent.check(Call::with(GIT_WRITE, "subcommand", "restore"), Scope::All);
        }
    }
    if writing.iter().all(|git| git.subcommand.is_none()) {
        return (intent, earned);
    }
    // A redirect that only the shell can work out could write anywhere, as another program could.
    let other = other_program(line, workspace, false)
        .or(line.doubts.first().map(|_| "a word that only the shell can work out"));
    let is_plain = intent.ask_reasons.is_empty()
        && (other.is_none() || runner.counts_as_confined() && other_program(line, workspace, true).is_none());
    match other {
        Some(_) if is_plain => earned.needs.apart = helped,
        Some(text) => intent.ask_reasons.push(format!(
            "`{}` would run while .git is writable; git alone needs no question",
            crate::common::text::clip(text, 80)
        )),
        None => {}
    }
    let git_only = is_plain && other.is_none();
    earned.permissions = WritePermissions {
        // `git mv` would put any content at any path.
        ask_paths: git_only && writing.iter().all(|git| git.subcommand != Some("mv")),
        git_only,
        git: true,
        git_config: is_plain && writing.iter().any(Git::configures),
    };
    let any_among = |list| writing.iter().any(|git| among(list, git.subcommand.unwrap_or_default()));
    let switches = |git: &Git<'_>| match git.subcommand {
        Some("checkout") => {
            !git.restores(line, workspace) && !git.arguments.contains(&Some("--")) && git.arguments.len() <= 3
        }
        subcommand => matches!(subcommand, Some("stash" | "switch")),
    };
    earned.only_switches = git_only && writing.iter().all(switches);
    earned.facts.discards = any_among(DISCARDS) || writing.iter().any(|git| git.has("--abort --skip"));
    earned.facts.git_write = any_among(DISCARDS) || any_among(REMOVES);
    (intent, earned)
}

/// Whether a command sets only variables that git may be given in a sandbox of its own.
fn sets_harmless_variables(command: &Command) -> bool {
    let mut words = shlex::Shlex::new(&command.text);
    command.assignments.iter().all(|name| {
        let word = words.next().unwrap_or_default();
        is_harmless_variable(name, word.strip_prefix(&format!("{name}=")).unwrap_or_default())
    })
}

/// The first command that is neither inert nor git working on a repository in the workspace. If git runs `apart`, only
/// one that would change what git does, or keep it from being run apart, counts.
fn other_program<'a>(line: &'a Line, workspace: &Workspace, apart: bool) -> Option<&'a str> {
    // Whether each `cd` takes effect is not known here, so every folder that may be in force is tried.
    let mut possible = vec![PathBuf::from(".")];
    let mut stays_inside = |folder: Option<&str>| {
        let Some(folder) = folder.filter(|folder| !folder.starts_with('-') && possible.len() < MAX_FOLDERS) else {
            return false;
        };
        let next: Vec<PathBuf> = possible.iter().map(|from| from.join(folder)).collect();
        possible.extend(next.iter().cloned());
        next.iter().all(|path| workspace.resolve(path).is_ok())
    };
    let mut is_plain = |command: &&Command| {
        let identity = |name: &String| name.starts_with("GIT_AUTHOR_") || name.starts_with("GIT_COMMITTER_");
        let program = command.words.first().and_then(Option::as_deref).unwrap_or_default();
        let wraps_git = command.wraps && command.words.iter().flatten().any(|word| word == "git");
        if apart && program.ends_with("/git") {
            return false;
        } else if apart && program != "cd" && !Git::of(command).is_some_and(|git| git.needs_helper()) {
            return !wraps_git || sets_harmless_variables(command);
        }
        (command.assignments.iter().all(identity) || apart && sets_harmless_variables(command))
            && match (Git::of(command), &command.words[..]) {
                (Some(git), _) => !git.runs_programs() && git.folders.into_iter().all(&mut stays_inside),
                (_, [Some(program), rest @ ..]) if program == "cd" => {
                    rest.len() == 1 && stays_inside(rest[0].as_deref())
                }
                (_, [Some(program), ..]) => among(INERT, program),
                _ => false,
            }
    };
    line.commands.iter().find(|command| !is_plain(command)).map(|command| command.text.as_str())
}
