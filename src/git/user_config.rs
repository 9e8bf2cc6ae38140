//! Reads the person's git settings, for the copy that commands get.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::layout::Layout;
use crate::common::text::without_bom;
use crate::sandbox::system;
use crate::workspace::credentials::without_logins;
use crate::workspace::places;

/// The few of the person's git settings that a command needs. The rest may hold tokens and helper programs.
#[derive(Debug, Default)]
pub struct UserGitConfig {
    pub config: String,
    pub ignored: String,
    pub attributes: String,
    /// The hooks and included settings that git takes from outside `.git`.
    pub hooks: Vec<PathBuf>,
    pub has_hooks_path: bool,
    /// The folder of hooks that the person has for all repositories, which commands must see.
    pub global_hooks: Option<PathBuf>,
}

impl UserGitConfig {
    pub fn read(root: &Path, layout: &Layout) -> Self {
        let wanted = concat!(
            r"^(user\.(name|email)|init\.defaultbranch|include.*\.path|filter\..*\.(clean|smudge|process)",
            r"|core\.(autocrlf|eol|safecrlf|commentchar|excludesfile|attributesfile|hookspath)|commit\.cleanup|fetch\.prune",
            r"|pull\.(rebase|ff)|merge\.(ff|conflictstyle)|rebase\.auto(squash|stash)|push\.(default|autosetupremote))$"
        );
        let listed = system::find_program("git", root).and_then(|git| {
            let mut git = Command::new(git);
            git.args(["config", "-z", "--show-scope", "--show-origin", "--get-regexp", wanted]);
            git.current_dir(root).stdin(Stdio::null()).output().ok()
        });
        let listed = String::from_utf8_lossy(&listed.map(|output| output.stdout).unwrap_or_default()).into_owned();
        let (home, top) = (std::env::home_dir().unwrap_or_default(), layout.top.as_deref().unwrap_or(root));
        let git = layout.common().map_or_else(|| root.join(".git"), Path::to_owned);
        let usual = std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from).join("git");
        let (mut config, mut filters) = (String::new(), BTreeSet::new());
        let (mut ignore_file, mut attributes_file) = (usual.join("ignore"), usual.join("attributes"));
        let linked = git.join("hooks").read_dir().into_iter().flatten().flatten().map(|hook| hook.path());
        let mut hooks: Vec<PathBuf> = linked.chain([git.join("hooks")]).filter(|hook| hook.is_symlink()).collect();
        // The person's own settings may be links into the workspace, as in a repository of dotfiles.
        hooks.extend([home.join(".gitconfig"), usual.join("config")]);
        hooks.extend(std::env::var_os("GIT_CONFIG_GLOBAL").map(|file| root.join(file)));
        let mut global_hooks = None;
        let mut fields = listed.split('\0');
        while let (Some(scope), Some(origin), Some(entry)) = (fields.next(), fields.next(), fields.next()) {
            let Some((key, value)) = entry.split_once('\n') else { continue };
            let Some((section, name)) = key.split_once('.') else { continue };
            let in_home = || home.join(value.trim_start_matches("~/"));
            let from = |folder: &Path| if value.starts_with("~/") { in_home() } else { folder.join(value) };
            let is_persons = ["global", "system", "command"].contains(&scope);
            match (section, name) {
                (_, "hookspath") => {
                    hooks.push(from(top));
                    if is_persons {
                        config.push_str(&format!(
                            "[core]\nhooksPath = {}\n",
                            serde_json::json!(from(Path::new("")).to_string_lossy())
                        ));
                        global_hooks = Some(from(Path::new(""))).filter(|folder| folder.is_absolute());
                    }
                }
                ("include" | "includeif", _) => {
                    hooks.extend(top.join(origin.trim_start_matches("file:")).parent().map(from))
                }
                // A repository could name any file of the machine, or include one to have its values copied.
                _ if !is_persons => {}
                (_, "excludesfile") => ignore_file = in_home(),
                (_, "attributesfile") => attributes_file = in_home(),
                ("filter", _) => {
                    let (filter, step) = name.rsplit_once('.').unwrap_or_default();
                    config.push_str(&format!("[filter {}]\n", serde_json::json!(filter)));
                    // A filter may fail in the sandbox alone, and git would then commit the raw file.
                    if filters.insert(filter) {
                        config.push_str("clean = cat\nsmudge = cat\nrequired = true\n");
                    }
                    config.push_str(&format!("{step} = {}\n", serde_json::json!(value)));
                }
                _ => config.push_str(&format!("[{section}]\n{name} = {}\n", serde_json::json!(value))),
            }
        }
        // The person's own setting may lead into the repository, where a link could send it on to any file.
        let is_diverted =
            |path: &Path| path.ancestors().flat_map(places).any(|step| step.starts_with(top) && step.is_symlink());
        let read = |file: PathBuf| {
            let text =
                (!is_diverted(&file) && file.is_file()).then(|| fs::read(file).ok()).flatten().unwrap_or_default();
            without_bom(&String::from_utf8_lossy(&text)).to_owned()
        };
        Self {
            config: without_logins(config.as_bytes()).map_or(config, |it| String::from_utf8_lossy(&it).into_owned()),
            hooks: hooks.iter().flat_map(|path| places(path)).filter(|path| path != root).collect(),
            has_hooks_path: listed.split('\0').any(|entry| entry.starts_with("core.hookspath\n")),
            global_hooks: global_hooks.filter(|folder| !is_diverted(folder) && !home.starts_with(folder)),
            ignored: read(ignore_file),
            attributes: read(attributes_file),
        }
    }
}
