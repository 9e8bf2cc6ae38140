//! `${NAME}` and `${NAME:-default}` in an added server's settings. `$${` stands for `${` itself.

use std::cell::Cell;

use anyhow::{Context, Result};

use crate::tools::mcp::ServerSettings;

/// The variable that stands for the workspace.
pub const WORKSPACE: &str = "PROGENT_WORKSPACE";
pub const WORKSPACE_NAMES: [&str; 2] = [WORKSPACE, "CLAUDE_PROJECT_DIR"];

pub fn names_workspace(server: &ServerSettings) -> bool {
    let is_named = Cell::new(false);
    let noting = |name: &str| {
        is_named.set(is_named.get() || WORKSPACE_NAMES.contains(&name));
        Ok(Some(String::new()))
    };
    expanded(server, noting).is_ok() && is_named.get()
}

/// What [`expand`] turns into just this text.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// `value_of` fails for a variable that must not be given.
pub fn expand(text: &str, value_of: &impl Fn(&str) -> Result<Option<String>>) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded += before;
        match after.split_once('}').filter(|_| !before.ends_with('$')) {
            None => {
                expanded += if before.ends_with('$') { "{" } else { "${" };
                rest = after;
            }
            Some((inside, after)) => {
                let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, it)| (name, Some(it)));
                let value = value_of(name)?.or(default.map(str::to_owned));
                expanded += &value.with_context(|| format!("{name} is not set"))?;
                rest = after;
            }
        }
    }
    Ok(expanded + rest)
}

pub fn expanded(server: &ServerSettings, value_of: impl Fn(&str) -> Result<Option<String>>) -> Result<ServerSettings> {
    let mut server = server.clone();
    let ServerSettings { command, args, env, url, headers, cwd, .. } = &mut server;
    for text in command.iter_mut().chain(args).chain(env.values_mut()).chain(url).chain(headers.values_mut()) {
        *text = expand(text, &value_of)?;
    }
    if let Some(folder) = cwd {
        *folder = expand(&folder.to_string_lossy(), &value_of)?.into();
    }
    Ok(server)
}
