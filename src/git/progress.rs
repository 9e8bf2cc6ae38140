//! The state of a paused merge, rebase, cherry-pick or bisect, without anything that git would later run.
//!
//! Invariant: a file is passed on only if it is known here, and a line of a plan only if it names one of git's own steps.

use super::folder::Content;
use super::run::Git;
use super::settings::Settings;

const MAX_BYTES: usize = 16 << 20;
/// Git reads these as ids, names, messages or switches.
const DATA: &str = "abort-safety allow_rerere_autoupdate amend applying author-script autostash cdate_is_adate \
    current-fixups dirtyindex done drop_redundant_commits end final-commit git-rebase-todo.backup gpg_sign_opt head \
    head-name ignore_date info interactive keep keep_redundant_commits last message message-fixup message-squash \
    messageid msg msgnum next no-reschedule-failed-exec onto orig-head original-commit patch quiet quoted-cr rebasing \
    refs-to-delete rerere-autoupdate reschedule-failed-exec rewritten rewritten-list rewritten-pending scissors sign \
    signoff squash-onto stopped-sha strategy_opts threeway update-refs utf8 verbose";
const STEPS: &str =
    "pick p reword r edit e squash s fixup f drop d break b label l reset t merge m update-ref u revert noop";
/// Any other merge strategy is the name of a program.
const STRATEGIES: &str = "ort recursive resolve octopus ours subtree";
/// Other options of `git apply` can write outside the working tree.
const APPLY_OPTIONS: [&str; 5] = ["-q", "-C", "-p", "--whitespace=", "--ignore-"];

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
        Some(("info", _)) => true,
        Some((_, file)) => among(DATA, file) || file.bytes().all(|digit| digit.is_ascii_digit()),
        // Git passes the branch that a bisect started from to `git checkout`.
        None => name != "BISECT_START" || !text.trim_start().starts_with('-'),
    };
    is_inert.then(|| Content::file(content.bytes()))
}

fn without_commands(plan: &Content, before: Option<&Content>) -> Content {
    let lines =
        |content: &Content| Vec::from_iter(content.bytes().split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec));
    let persons = before.map(lines).unwrap_or_default();
    let is_kept = |line: &Vec<u8>| {
        let text = String::from_utf8_lossy(line);
        let step = text.split_ascii_whitespace().next();
        step.is_none_or(|step| step.starts_with('#') || among(STEPS, step)) || persons.contains(line)
    };
    Content::file(Vec::from_iter(lines(plan).into_iter().filter(is_kept)).concat())
}
