//! Hooks, which Claude Code and Codex write in the same form.

use fancy_regex::Regex;
use serde_json::Value;

use super::found::{Found, members};
use crate::agent::hook_settings::{Hook, Protocol};

const EDITING_TOOLS: [&str; 4] = ["Edit", "Write", "MultiEdit", "apply_patch"];
const NO_SUCH_HOOK: &str = "Progent runs only commands as hooks, after an edit and before it finishes";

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
    let files = handler["if"].as_str().map(|rule| rule.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')')));
    let is_plain = handler["type"].as_str().is_none_or(|kind| kind == "command") && files != Some(None);
    let hook = line.clone().filter(|_| is_plain);
    let hook =
        hook.map(|command| Hook { command, files: files.flatten().map(str::to_owned), protocol: Protocol::Claude });
    match (event, hook.filter(Hook::is_valid)) {
        ("PostToolUse", Some(hook)) if follows_edits(matcher) => found.addition.after_edit.push(hook),
        ("Stop", Some(hook)) => found.addition.before_finish.push(hook),
        _ => found.leave_out(
            format!("the {event} hook `{}`", line.unwrap_or_else(|| handler["type"].to_string())),
            NO_SUCH_HOOK,
        ),
    }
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
