//! Claude Code's permission rules, such as `Read(./private/**)` and `Bash(make deploy:*)`.

use std::path::Path;

use super::found::Found;
use crate::common::call::DELEGATE;
use crate::frontends::setup::added::{PathPattern, Subject, command_pattern};
use crate::tools::mcp::{Servers, tool_name};

pub const COMMANDS_NEED_NONE: &str = "a command in the sandbox needs no allow";
const FILES_NEED_NONE: &str = "ordinary files need no allow, and none is imported for the others";
const NO_SUCH_TOOL: &str = "Progent has no such tool, or cannot tell these calls from others";

/// A rule's tool, and what stands in its brackets unless that is everything.
fn parts(rule: &str) -> (&str, Option<&str>) {
    let Some((tool, rest)) = rule.trim().split_once('(') else { return (rule.trim(), None) };
    (tool.trim(), Some(rest.strip_suffix(')').unwrap_or(rest).trim()).filter(|inside| !["", "*"].contains(inside)))
}

/// `base` is the folder that a single `/` stands for.
pub fn add_limit(found: &mut Found, rule: &str, asks: bool, base: &Path) {
    let tool = |name: &str| Some(Subject::Tool(name.to_owned()));
    let subject = match parts(rule) {
        (_, Some(inside)) if inside.starts_with('!') => None,
        ("Bash", inside) => Some(Subject::Command(command_pattern(inside.unwrap_or("*")))),
        ("Read", inside) | ("Grep" | "Glob" | "LS", inside @ Some(_)) => {
            Some(Subject::Read(path_pattern(inside, base)))
        }
        ("Edit" | "Write" | "MultiEdit", inside) | ("NotebookEdit", inside @ Some(_)) => {
            Some(Subject::Write(path_pattern(inside, base)))
        }
        ("NotebookEdit", None) => Some(Subject::Write(path_pattern(Some("*.ipynb"), base))),
        ("WebFetch", Some(inside)) => inside.strip_prefix("domain:").map(|host| Subject::Host(host_pattern(host))),
        ("WebFetch", None) => tool("fetch_url"),
        ("Grep", None) => tool("search_files"),
        ("Glob", None) => tool("find_files"),
        ("LS", None) => tool("list_directory"),
        ("Agent" | "Task", None) => tool(DELEGATE),
        ("*", None) => tool("*"),
        (name, None) => server_tools(name).map(Subject::Tool),
        _ => None,
    };
    match subject {
        Some(subject) => found.limit(asks, subject, rule),
        None => found.leave_out(format!("{} {rule}", if asks { "ask" } else { "deny" }), NO_SUCH_TOOL),
    }
}

pub fn add_allow(found: &mut Found, rule: &str) {
    let why = match parts(rule) {
        ("Bash", _) => COMMANDS_NEED_NONE,
        ("Read" | "Edit" | "Write" | "MultiEdit" | "NotebookEdit" | "Grep" | "Glob" | "LS", _) => FILES_NEED_NONE,
        ("WebFetch", inside) => {
            return allow_host(found, inside.and_then(|it| it.strip_prefix("domain:")).unwrap_or("*"), rule);
        }
        (name, None) if let Some(tools) = server_tools(name) => return found.addition.allowed_tools.push(tools),
        _ => NO_SUCH_TOOL,
    };
    found.leave_out(format!("allow {rule}"), why);
}

/// `written` is how the other agent has it.
pub fn allow_host(found: &mut Found, host: &str, written: &str) {
    let host = host_pattern(host);
    let name = host.strip_prefix("*.").unwrap_or(&host);
    // Anyone can register a name that a wider pattern matches.
    if name.contains('*') || name != host && !name.contains('.') {
        found.leave_out(format!("allow {written}"), "it would let data go to anyone's host");
    } else if !found.addition.hosts.contains(&host) {
        found.addition.hosts.push(host);
    }
}

/// As `connect` spells it.
pub fn host_pattern(host: &str) -> String {
    let host = host.trim().trim_end_matches('.').replace("**", "*");
    crate::network::normal_host(&host).filter(|_| !host.contains('*')).unwrap_or_else(|| host.to_lowercase())
}

/// `mcp__SERVER` stands for all of its tools. The names are spelt as ours are.
fn server_tools(rule: &str) -> Option<String> {
    let rest = rule.strip_prefix("mcp__")?;
    let (server, tool) = rest.split_once("__").unwrap_or((rest, "*"));
    let server = if server.contains('*') { server.to_owned() } else { Servers::name_from(server) };
    Some(if tool.contains('*') { format!("mcp__{server}__{tool}") } else { tool_name(&server, tool) })
}

pub fn path_pattern(written: Option<&str>, base: &Path) -> PathPattern {
    let written = written.unwrap_or("//**");
    let from = |folder: &Path, glob: &str| PathPattern { base: Some(folder.to_owned()), glob: glob.to_owned() };
    let in_home = if written == "~" { Some("") } else { written.strip_prefix("~/") };
    if let Some(glob) = written.strip_prefix("//") {
        from(Path::new("/"), glob)
    } else if let Some((glob, home)) = in_home.zip(std::env::home_dir()) {
        from(&home, glob)
    } else if let Some(glob) = written.strip_prefix('/') {
        from(base, glob)
    } else {
        // A single name counts at any depth, even after `./`.
        let glob = written.trim_start_matches("./");
        let is_anchored = glob.trim_end_matches("**").trim_end_matches('/').contains('/') || glob.starts_with("..");
        PathPattern { base: None, glob: if is_anchored { glob.to_owned() } else { format!("**/{glob}") } }
    }
}
