//! Where other coding agents keep the person's own settings.

use std::path::PathBuf;

/// A relative path would lead into the current folder, so it does not count.
fn folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from);
    named.into_iter().chain(in_home_folder(in_home)).find(|folder| folder.is_absolute())
}

pub fn in_home_folder(path: &str) -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(path))
}

pub fn claude_folder() -> Option<PathBuf> {
    folder("CLAUDE_CONFIG_DIR", ".claude")
}

pub fn codex_folder() -> Option<PathBuf> {
    folder("CODEX_HOME", ".codex")
}
