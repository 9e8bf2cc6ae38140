//! Hooks, which Claude Code and Codex write in the same form.

use std::path::PathBuf;

use fancy_regex::Regex;
use serde_json::Value;

use super::found::{Found, members};
use crate::agent::hook_settings::{Hook, Protocol};
use crate::common::peers::{claude_folder, codex_folder};
use crate::frontends::setup::added::Reach;

const EDITING_TOOLS: [&str; 4] = ["Edit", "Write", "MultiEdit", "apply_patch"];
const NO_SUCH_HOOK: &str = "Progent runs only commands as hooks, after an edit and before it finishes";
/// The rest of an agent's folder holds its logins and conversations.
const SCRIPT_FOLDERS: [&str; 2] = ["hooks", "scripts"];
const OUT_OF_SIGHT: &str = "hooks run in the sandbox, which shows of your home folder only `hooks` and `scripts` in \
                            the agent's own, and only for your own hooks";

pub fn add(found: &mut Found, hooks: &Value) {
    for (event, groups) in members(hooks) {
        let Some(groups) = groups.as_array() else {
            found.leave_out(format!("hooks.{event}"), NO_SUCH_HOOK);
            continue;
        };
        for group in groups {
            let matcher = group["matcher"].as_str().unwrap_or_default();
            group["hooks"].as_array().into_iter().flatten().for_each(|handler| add_one(found, event, matcher, handler));
        }
    }
}

fn add_one(found: &mut Found, event: &str, matcher: &str, handler: &Value) {
    found.has_guarding_hook |= event == "PreToolUse";
    let arguments = handler["args"].as_array().map(|args| args.iter().filter_map(Value::as_str).map(quoted));
    let line = handler["command"].as_str().filter(|line| !line.trim().is_empty()).map(|command| match arguments {
        Some(arguments) => Vec::from_iter([quoted(command)].into_iter().chain(arguments)).join(" "),
        None => command.to_owned(),
    });
    let files = handler["if"].as_str().map(edited_files);
    let is_plain = handler["type"].as_str().is_none_or(|kind| kind == "command") && files != Some(None);
    let hook = line.clone().filter(|_| is_plain);
    let hook =
        hook.map(|command| Hook { command, files: files.flatten().map(str::to_owned), protocol: Protocol::Claude });
    let what = format!("the {event} hook `{}`", line.unwrap_or_else(|| handler["type"].to_string()));
    let is_after_edit = event == "PostToolUse" && follows_edits(matcher);
    let Some(hook) = hook.filter(|hook| hook.is_valid() && (is_after_edit || event == "Stop")) else {
        return found.leave_out(what, NO_SUCH_HOOK);
    };
    let Some(folders) = script_folders(&hook.command, found) else { return found.leave_out(what, OUT_OF_SIGHT) };
    found.addition.script_folders.extend(folders);
    let hooks = if is_after_edit { &mut found.addition.after_edit } else { &mut found.addition.before_finish };
    hooks.push(hook);
}

/// The glob of a condition such as `Edit(*.ts)`.
fn edited_files(rule: &str) -> Option<&str> {
    let (tool, rest) = rule.split_once('(')?;
    rest.strip_suffix(')').filter(|_| EDITING_TOOLS.contains(&tool))
}

/// The folders that must be shown for the line to run. Nothing if it names a file of the person's that stays hidden.
fn script_folders(line: &str, found: &Found) -> Option<Vec<PathBuf>> {
    // A project's hook opens nothing of the person's.
    let agents = [claude_folder(), codex_folder()].into_iter().flatten();
    let agents = agents.filter(|_| found.addition.reach == Reach::Personal);
    let showable = Vec::from_iter(agents.flat_map(|folder| SCRIPT_FOLDERS.map(|name| folder.join(name))));
    let on_path = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let home = std::env::home_dir()?;
    let mut needed = Vec::new();
    for word in line.replace(['"', '\''], "").split(|c: char| c.is_whitespace() || ";|&<>()=".contains(c)) {
        let from_home = ["~/", "$HOME/", "${HOME}/"].into_iter().find_map(|start| word.strip_prefix(start));
        let file = from_home.map_or_else(|| word.into(), |inside| home.join(inside));
        // The sandbox shows these at their full paths, while `~` is its own home folder.
        let is_shown = file.starts_with(&found.workspace) || on_path.iter().any(|it| file.parent() == Some(it));
        if file.starts_with(&home) && file.is_file() && (from_home.is_some() || !is_shown) {
            needed.push(showable.iter().find(|folder| file.starts_with(folder))?.clone());
        }
    }
    Some(needed)
}

/// One word for the shell, in which the project's folder may still be named.
fn quoted(word: &str) -> String {
    let quote = |part| shlex::try_quote(part).unwrap_or_default();
    Vec::from_iter(word.split("${CLAUDE_PROJECT_DIR}").map(quote)).join("\"$CLAUDE_PROJECT_DIR\"")
}

fn follows_edits(matcher: &str) -> bool {
    let pattern = Regex::new(&format!("^({})$", matcher.replace(',', "|").replace(' ', "")));
    ["", "*"].contains(&matcher)
        || pattern.is_ok_and(|pattern| EDITING_TOOLS.iter().any(|tool| pattern.is_match(*tool).unwrap_or_default()))
}
