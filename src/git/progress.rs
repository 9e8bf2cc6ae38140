//! The state of a paused merge, rebase, cherry-pick or bisect, without anything that git would later run.
//!
//! Invariant: a file is passed on only if it is known here, and a line of a plan only if it names one of git's own steps.

use super::folder::Content;
use super::refs::is_valid_name;
use super::run::Git;
use super::settings::Settings;

const MAX_BYTES: usize = 16 << 20;
/// Git reads these as ids, names, messages or switches.
const DATA: &str = "abort-safety allow_rerere_autoupdate amend applying author-script autostash cdate_is_adate \
    current-fixups dirtyindex done drop_redundant_commits end final-commit git-rebase-todo.backup gpg_sign_opt head \
    head-name ignore_date info interactive keep keep_redundant_commits last message message-fixup message-squash \
    messageid msg msgnum next no-reschedule-failed-exec onto orig-head original-commit patch patch-merge-index quiet \
    quoted-cr rebasing rerere-autoupdate reschedule-failed-exec rewritten rewritten-list rewritten-pending \
    scissors sign signoff squash-onto stopped-sha strategy_opts threeway update-refs utf8 verbose";
/// The steps of a plan that name a commit and then give its subject.
const PICKS: &str = "pick p reword r edit e squash s fixup f revert";
/// Those that name labels or commits, up to a `#`.
const JOINS: &str = "reset t merge m";
const OTHER_STEPS: &str = "drop d break b label l update-ref u noop";
/// Any other merge strategy is the name of a program.
const STRATEGIES: &str = "ort recursive resolve octopus ours subtree";
/// Other options of `git apply` change which files a patch writes.
const APPLY_OPTIONS: [&str; 4] = ["-q", "-C", "--whitespace=", "--ignore-"];

fn among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// What may be kept of the file at `name` in a git folder, if anything. `before` is what the person had there.
pub fn inert(git: &Git, name: &str, content: &Content, before: Option<&Content>) -> Option<Content> {
    if content.is_link() || content.bytes().len() > MAX_BYTES {
        return None;
    }
    let text = content.text();
    let is_inert = match name.split_once('/') {
        Some((_, "git-rebase-todo" | "todo")) => return Some(without_commands(content, before)),
        Some((_, "strategy")) => among(STRATEGIES, text.trim_end()),
        Some((_, "opts")) => Settings::parse(git, content.bytes()).is_ok_and(|options| {
            options.0.get("options.strategy").into_iter().flatten().all(|strategy| among(STRATEGIES, strategy))
        }),
        Some((_, "apply-opt")) => shlex::split(&text).is_some_and(|options| {
            options.iter().all(|option| APPLY_OPTIONS.iter().any(|start| option.starts_with(start)))
        }),
        // Git deletes these refs when the rebase ends.
        Some((_, "refs-to-delete")) => {
            text.lines().all(|name| name.starts_with("refs/rewritten/") && is_valid_name(name))
        }
        Some(("info", _)) => true,
        Some((_, file)) => among(DATA, file) || file.bytes().all(|digit| digit.is_ascii_digit()),
        // Git passes the branch that a bisect started from to `git checkout`.
        None => name != "BISECT_START" || !text.trim_start().starts_with('-'),
    };
    is_inert.then(|| Content::file(content.bytes()))
}

fn without_commands(plan: &Content, before: Option<&Content>) -> Content {
    let persons = Vec::from_iter(before.into_iter().flat_map(lines_of));
    let is_kept = |line: &&[u8]| sources(&String::from_utf8_lossy(line)).is_some() || persons.contains(line);
    Content::file(Vec::from_iter(lines_of(plan).filter(is_kept)).concat())
}

fn lines_of(content: &Content) -> impl Iterator<Item = &[u8]> {
    content.bytes().split_inclusive(|byte| *byte == b'\n')
}

/// The commits and labels from which a line of a plan takes content. Nothing unless it is one of git's own steps.
///
/// Any other name, such as `stash` or `FETCH_HEAD`, could come to mean a commit that was never judged.
pub fn sources(line: &str) -> Option<Vec<&str>> {
    let mut words = line.split_ascii_whitespace();
    let Some(step) = words.next().filter(|step| !step.starts_with('#')) else { return Some(Vec::new()) };
    let mut operands = words.take_while(|word| *word != "#").filter(|word| !among("-C -c [new root]", word));
    if among(PICKS, step) {
        operands.next().filter(|id| is_hex(id)).map(|id| vec![id])
    } else if among(JOINS, step) {
        // A `reset` to a commit gives its subject with no `#`.
        let names = Vec::from_iter(operands.take(if among("reset t", step) { 1 } else { usize::MAX }));
        names.iter().all(|name| is_label(name)).then_some(names)
    } else {
        among(OTHER_STEPS, step).then(Vec::new)
    }
}

pub fn is_hex(word: &str) -> bool {
    word.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Git makes a label of letters, digits and dashes.
fn is_label(name: &str) -> bool {
    name != "stash" && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || !c.is_ascii())
}
