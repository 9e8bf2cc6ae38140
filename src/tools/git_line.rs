//! The privileges of a shell line's git commands, which are judged before it runs.

use std::path::{Path, PathBuf};

use crate::changes::CallFacts;
use crate::command::{Runner, Switches};
use crate::common::call::{Call, GIT_WRITE};
use crate::gate::{Intent, Scope};
use crate::git::GitNeeds;
use crate::tools::git_command::{Git, among};
use crate::tools::git_remote::Contact;
use crate::tools::shell::{Command, Line};
use crate::workspace::{PlaceKind, Workspace};

/// Programs that start nothing and write nothing.
const INERT: &str = "cd cat echo head tail pwd true ls wc grep";
/// Subcommands that may overwrite uncommitted edits.
const DISCARDS: &str = "checkout restore reset switch checkout-index read-tree";
/// Other subcommands that remove files as part of their work.
const REMOVES: &str =
    "rm mv clean stash merge pull rebase cherry-pick revert am apply bisect submodule worktree sparse-checkout";
/// Whoever allows one of these knows that it commits, or moves a branch, a tag or `HEAD`.
const MOVES_REFS: &str = "commit merge rebase cherry-pick revert am pull tag branch switch notes bisect";
const REACHES_REMOTE: &str = "push fetch pull clone ls-remote";

/// How many working folders are tried for one line.
const MAX_FOLDERS: usize = 64;

/// What passing a line's checks earns it.
#[derive(Default)]
pub struct Earned {
    pub needs: GitNeeds,
    pub facts: CallFacts,
    pub switches: Switches,
}

impl Earned {
    /// Takes in a git command that writes under `.git`, and whose check has this scope.
    fn add_write(&mut self, git: &Git<'_>, subcommand: &str, scope: &Scope) {
        self.needs.may_write |= *scope == Scope::All;
        self.needs.names_ref_work |= among(MOVES_REFS, subcommand);
        self.facts.stashes |= subcommand == "stash";
        self.facts.discards |= among(DISCARDS, subcommand) || git.has("--abort --skip");
        self.facts.git_write |= among(DISCARDS, subcommand) || among(REMOVES, subcommand);
    }
}

/// Adds the checks for the git commands of a line that starts in the folder `start`.
pub fn privileges(mut intent: Intent, line: &Line, start: &Path, runner: &Runner) -> (Intent, Earned) {
    let workspace = &*runner.workspace;
    let mut earned = Earned::default();
    let mut folder = Some(start.to_owned());
    for command in line.commands.iter().filter(|command| !command.wraps) {
        if let [Some(program), to] = &command.words[..]
            && program == "cd"
        {
            folder = enter(folder, to.as_deref());
        }
        let Some(git) = Git::of(command) else {
            let program = command.words.first().and_then(Option::as_deref).unwrap_or_default();
            earned.needs.has_other_programs |= !among(INERT, program);
            continue;
        };
        let Some(subcommand) = git.subcommand else {
            if !runner.counts_as_confined() {
                intent.ask_reasons.push("only the shell can tell which git command this is".to_owned());
            }
            continue;
        };
        earned.needs.subcommands.push(subcommand.to_owned());
        if is_in_scratch(command, &git, workspace) {
            continue;
        }
        // In the sandbox, a push is asked about when it is known what it sends.
        let scope = if subcommand == "push" && runner.confines() { Scope::Foreseen } else { Scope::All };
        if among(REACHES_REMOTE, subcommand) {
            let folder = git
                .folders
                .iter()
                .copied()
                .fold(folder.clone(), enter)
                .filter(|folder| workspace.resolve(folder).is_ok());
            let contact = Contact { subcommand, arguments: &git.arguments, folder, scope: scope.clone() };
            contact.foresee(&mut intent, &mut earned.needs, runner);
        }
        if git.writes() {
            earned.add_write(&git, subcommand, &scope);
            intent = intent.check(Call::with(GIT_WRITE, "subcommand", subcommand), scope);
        }
        if restores(&git, line, start) {
            intent = intent.check(Call::with(GIT_WRITE, "subcommand", "restore"), Scope::All);
        }
    }
    // With no private copy, nothing tells afterwards whether the line has committed.
    earned.facts.may_commit = earned.needs.may_write && !runner.confines();
    earned.switches = if earned.needs.may_write { switches(line, start) } else { Switches::No };
    (intent, earned)
}

/// The folder `to` as seen from `from`, if both are known.
fn enter(from: Option<PathBuf>, to: Option<&str>) -> Option<PathBuf> {
    Some(from?.join(to?))
}

/// Whether the line does nothing to files but switch branches or stash.
fn switches(line: &Line, start: &Path) -> Switches {
    let mut switches = Switches::Yes;
    for command in &line.commands {
        let program = command.words.first().and_then(Option::as_deref).unwrap_or_default();
        // A setting or a variable can have git run any program.
        let git =
            Git::of(command).filter(|git| command.words.get(1).is_some_and(|word| word.as_deref() == git.subcommand));
        match git.as_ref().filter(|_| command.assignments.is_empty()).map(|git| (git, git.subcommand)) {
            Some((_, Some("stash" | "switch" | "status" | "branch"))) => {}
            Some((git, Some("checkout"))) if !restores(git, line, start) && !git.has("--") => {
                switches = Switches::IfHeadMoves
            }
            None if among(INERT, program) => {}
            _ => return Switches::No,
        }
    }
    if line.doubts.is_empty() { switches } else { Switches::No }
}

/// `git checkout src` discards changes as `git restore src` does, and only the disk tells it from a branch.
fn restores(git: &Git<'_>, line: &Line, start: &Path) -> bool {
    let cds = line.commands.iter().filter_map(|command| match &command.words[..] {
        [Some(program), Some(folder)] if program == "cd" => Some(folder.as_str()),
        _ => None,
    });
    let mut possible = vec![start.to_owned()];
    for folder in cds.chain(git.folders.iter().flatten().copied()).take(MAX_FOLDERS.ilog2() as usize) {
        possible.extend(possible.clone().iter().map(|from| from.join(folder)));
    }
    let is_there = |name: &&str| possible.iter().any(|folder| folder.join(name).symlink_metadata().is_ok());
    git.subcommand == Some("checkout") && !git.has("-b -B --orphan") && git.arguments.iter().flatten().any(is_there)
}

/// Whether a git command works on a repository in the sandbox's own `/tmp` or home, and so needs nothing of `.git`.
fn is_in_scratch(command: &Command, git: &Git<'_>, workspace: &Workspace) -> bool {
    let Some(starts) = &command.folders else { return false };
    !git.reconfigured && starts.iter().all(|start| leads_to_scratch(start, git, workspace) == Some(true))
}

/// The same for one folder in which the command may start. Gives nothing if the folder is unknown or lies elsewhere.
fn leads_to_scratch(start: &Path, git: &Git<'_>, workspace: &Workspace) -> Option<bool> {
    let folder = git.folders.iter().try_fold(start.to_owned(), |from, to| enter(Some(from), *to))?;
    let located = workspace.locate(&folder).ok()?;
    let place = located.place().filter(|place| place.kind == PlaceKind::Scratch)?;
    // A linked worktree keeps its history in the workspace's `.git`.
    let mut above = folder.strip_prefix(&place.path).ok()?.ancestors();
    Some(!above.any(|folder: &Path| place.real.join(folder).join(".git").is_file()))
}
