//! Shows what an import would change. All that it shows of their files is untrusted text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::json;

use crate::agent::hook_settings::Hook;
use crate::common::call::ToolDefinition;
use crate::common::text::one_line;
use crate::frontends::setup::added::{Addition, Reach, Subject};
use crate::frontends::setup::peers::found::Found;
use crate::frontends::terminal::{Screen, Tone};
use crate::policy::Policy;
use crate::policy::prover::{self, Comparison};
use crate::tools::mcp::server_of;

/// One line for each thing that the addition holds: a word or two on what it is, and the thing.
pub fn rows(addition: &Addition) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    for limit in &addition.limits {
        let what = match &limit.subject {
            Subject::Read(path) if path.is_in_system() => "reading, though commands see the system's folders",
            Subject::Read(_) => "reading, by commands too",
            Subject::Write(_) => "writing",
            Subject::Command(_) => "running",
            Subject::Host(_) => "connecting",
            Subject::Tool(_) => "calling",
        };
        rows.push((if limit.asks { "ask" } else { "deny" }, format!("{what}: {}", limit.reason)));
    }
    rows.extend(addition.hosts.iter().map(|host| ("allow", format!("downloads from {host}"))));
    rows.extend(addition.allowed_tools.iter().map(|tools| ("allow", tools.clone())));
    for (name, server) in &addition.servers {
        rows.extend(server.settings.iter().map(|settings| ("server", format!("{name}: {}", settings.shown()))));
    }
    rows.extend(addition.switched_off.iter().map(|name| ("server", format!("{name} is off in this workspace"))));
    let opened = |folder: &PathBuf| ("allow", format!("reading {}, where hooks keep their scripts", folder.display()));
    rows.extend(addition.script_folders.iter().map(opened));
    let line =
        |hook: &Hook| hook.command.clone() + &hook.files.as_ref().map(|it| format!(" (for {it})")).unwrap_or_default();
    rows.extend(addition.after_edit.iter().map(|hook| ("hook", format!("after an edit: {}", line(hook)))));
    rows.extend(addition.before_finish.iter().map(|hook| ("hook", format!("before finishing: {}", line(hook)))));
    rows.extend(addition.reads_all_notes.then(|| ("notes", "CLAUDE.md counts beside AGENTS.md".to_owned())));
    rows
}

/// `wanted` is what would be stored in the place of `stored`.
pub fn show(found: &Found, stored: &Addition, wanted: &Addition, screen: &Screen) {
    let whose = match found.addition.reach {
        Reach::Personal => "your own settings, for every workspace",
        Reach::Local(_) => "your own settings, for this workspace",
        Reach::Project(_) => "this project's settings, for this workspace",
    };
    let files = Vec::from_iter(found.files.iter().map(|file| found.name_of(file))).join(", ");
    screen.spans(&[
        (Tone::Bold, &format!("{}: {whose}", found.addition.origin.name())),
        (Tone::Dim, &format!("  {files}")),
    ]);
    let [old, new, offered] = [stored, wanted, &found.addition].map(rows);
    let show_row = |tone, sign: &str, (kind, text): &(&str, String), remark: &str| {
        screen.spans(&[(tone, &format!("{sign} {kind:<7}")), (Tone::Plain, &one_line(text)), (Tone::Dim, remark)]);
    };
    for row in &new {
        if old.contains(row) { show_row(Tone::Dim, " ", row, "") } else { show_row(Tone::Good, "+", row, "") }
    }
    old.iter().filter(|row| !new.contains(row)).for_each(|row| show_row(Tone::Bad, "-", row, "  is dropped"));
    for row in offered.iter().filter(|row| !new.contains(row)) {
        show_row(Tone::Warn, "?", row, "  needs your own yes; import without --yes");
    }
    let mut by_cause = BTreeMap::<&str, Vec<&str>>::new();
    found.left_out.iter().for_each(|(what, why)| by_cause.entry(why).or_default().push(what));
    for (why, all) in by_cause {
        screen.spans(&[
            (Tone::Warn, "  Not imported"),
            (Tone::Dim, &format!(", since {why}: ")),
            (Tone::Plain, &all.join(", ")),
        ]);
    }
}

/// Says what the new policy allows and the old one does not. `known` are our own tools.
pub fn show_proof(old: &Policy, new: &Policy, mut known: Vec<ToolDefinition>, adds_servers: bool, screen: &Screen) {
    let of_servers = BTreeSet::from_iter(new.all_names().into_iter().filter(|name| server_of(name).is_some()));
    known.extend(of_servers.into_iter().map(|name| ToolDefinition::new(name, "", json!({"type": "object"}))));
    let expansions = expansions(old, new, &known);
    if !expansions.is_empty() {
        screen.say(Tone::Warn, &format!("Newly allowed, for example:\n  {}", expansions.join("\n  ")));
    } else if adds_servers {
        screen.say(Tone::Good, "Proved: apart from the new servers' tools, these rules allow nothing new.");
    } else {
        screen.say(Tone::Good, "Proved: these rules allow nothing new.");
    }
}

/// A sentence for each tool of which the new policy allows more, or may.
fn expansions(old: &Policy, new: &Policy, tools: &[ToolDefinition]) -> Vec<String> {
    let sentence = |(tool, compared): (&str, prover::ComparisonWithOrigins)| match compared.comparison {
        Comparison::Confined => None,
        Comparison::Expansion(witness) => {
            Some(format!("{} goes from {} to {}", witness.call.shown(), witness.old, witness.new))
        }
        Comparison::Unknown(why) => Some(format!("{tool} may allow more; that could not be decided: {why}")),
    };
    prover::compare_each(old, new, tools).filter_map(sentence).collect()
}
