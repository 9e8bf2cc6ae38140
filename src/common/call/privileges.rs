//! The definitions of the privileges, so that a policy's rules for them are checked as those for a tool are.

use serde_json::{Map, Value, json};

use super::definition::{Effect, ToolDefinition};
use super::names::{CONNECT, GIT_REMOTE, GIT_WRITE, LISTEN, REACH, READ_SECRET, REMOVE, SECRET_KINDS};

/// The names that exist only in policies. They are judged like calls, and not offered as tools.
pub fn privileges() -> Vec<ToolDefinition> {
    let host = json!({"type": "string", "description": "Lower-case host name or IP address"});
    let subcommand = json!({"type": "string", "description": "Such as add, commit or push"});
    let remote = json!({
        "subcommand": {"type": "string", "description": "Such as fetch, pull or push"},
        "url": {"type": "string"},
        "configured": {"type": "boolean", "description": "The user put this address in the repository's settings"},
    });
    let removal = json!({
        "file_path": {"type": "string"},
        "recoverable": {"type": "boolean", "description": "The user loses nothing by it"},
        "count": {"type": "integer", "minimum": 0, "description": "How many of the user's files the command removed"},
    });
    let port = json!({"type": "integer"});
    let place = json!({"enum": ["scratch", "toolchains", "repository"]});
    let request = json!({
        "host": host,
        "port": port,
        "method": {"type": "string", "description": "Such as GET or POST; TCP for what is not HTTP. Git fetches with GET and POST"},
        "path": {"type": "string", "description": "Without the query; empty for TCP"},
        "url": {"type": "string", "description": "The whole address, with its query; empty for TCP"},
    });
    let secret = json!({"file_path": {"type": "string"}, "kind": {"enum": SECRET_KINDS}});
    vec![
        privilege(CONNECT, "A network connection or request made by any tool.", request)
            .effect(Effect::Confined)
            .incidental(&["path", "url"]),
        privilege(GIT_WRITE, "A git command that writes under .git.", json!({"subcommand": subcommand})),
        privilege(GIT_REMOTE, "Git reaching a remote with the user's credentials.", remote),
        privilege(REMOVE, "A command removing a file. Leave it out to have no opinion.", removal)
            .incidental(&["count"]),
        privilege(LISTEN, "Publishing a command's port to the user.", json!({"port": port})).effect(Effect::Confined),
        privilege(REACH, "File tools in a place outside the workspace.", json!({"place": place}))
            .effect(Effect::Confined),
        privilege(READ_SECRET, "Reading a file that holds a credential.", secret).effect(Effect::Reads),
    ]
}

/// A privilege, all of whose arguments are required.
fn privilege(name: &str, about: &str, arguments: Value) -> ToolDefinition {
    let required: Vec<&str> = arguments.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
    let mut definition = ToolDefinition::closed(name, about, &required, arguments.clone());
    definition.traits.is_builtin = true;
    definition
}
