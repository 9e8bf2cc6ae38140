//! One git command of a shell line, as far as its words tell: which privilege it needs, and what it may discard.
//!
//! In the sandbox nothing rests on this, since what git really did is judged afterwards. What a command may discard is
//! read from its words only where no private copy shows that: for the hook, and under `--sandbox external`.

use crate::tools::shell::Command;

const READS: &str = "status log diff show blame annotate grep ls-files ls-tree ls-remote cat-file rev-parse rev-list \
    describe shortlog show-ref show-branch for-each-ref merge-base name-rev check-ignore check-attr diff-tree diff-index \
    diff-files range-diff cherry count-objects whatchanged format-patch archive var version help fsck check-ref-format \
    verify-pack verify-commit verify-tag";

/// Whether `word` is in a list of words that spaces separate.
pub fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// One git command.
pub struct Git<'a> {
    pub subcommand: Option<&'a str>,
    /// Those that only the shell can work out are absent.
    pub arguments: Vec<Option<&'a str>>,
    pub folders: Vec<Option<&'a str>>,
    /// An option before the subcommand may name another repository.
    pub reconfigured: bool,
}

impl<'a> Git<'a> {
    pub fn of(command: &'a Command) -> Option<Self> {
        let mut words = command.words.iter().map(Option::as_deref);
        words.next()?.filter(|program| ["git", "/usr/bin/git"].contains(program))?;
        let mut folders = Vec::new();
        let mut reconfigured = false;
        let subcommand = loop {
            match words.next().unwrap_or(Some("help")) {
                Some("-C") => folders.push(words.next().flatten()),
                Some("-c") => {
                    // The next word is the setting.
                    words.next();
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

    /// Whether an argument is one of these options, which spaces separate.
    pub fn has(&self, options: &str) -> bool {
        self.arguments.iter().flatten().any(|word| among(options, word.split('=').next().unwrap_or_default()))
    }

    /// Whether it writes under `.git`. After a wrong "no", the change is judged as a script's would be.
    pub fn writes(&self) -> bool {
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
    let is_forced = has("--force", Some('f'));
    let discards = match (git.subcommand?, &words[..]) {
        ("checkout", [] | [Some("-")] | [Some("-b"), _] | [Some("-b"), _, _]) => is_forced,
        ("checkout", [Some(name)]) => !is_branch(name, command),
        ("checkout", _) => true,
        ("restore", _) => !has("--staged", Some('S')) || has("--worktree", Some('W')),
        ("reset", _) => has("--hard", None) || has("--merge", None) || words.contains(&None),
        ("clean", _) => !git.has("-n --dry-run"),
        ("switch" | "rm" | "checkout-index", _) => is_forced || has("--discard-changes", None),
        _ => false,
    };
    discards.then_some(Some(".").filter(|_| git.folders.is_empty() && !git.reconfigured))
}

/// Whether an operand of `git checkout` names a branch and no path. A file that has been deleted is not on the disk, so
/// a name with an extension counts as a path too.
fn is_branch(name: &str, command: &Command) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "_-/.".contains(c))
        && name.split('.').skip(1).all(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        && !command.paths(Some(name)).iter().flatten().any(|path| path.exists())
}

/// Which of git's own records a command may discard commits from, going by its text.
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
