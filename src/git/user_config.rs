//! The person's git settings as commands get them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::person::{Person, Setting, global_files};
use crate::common::text::without_bom;
use crate::workspace::credentials::without_logins;
use crate::workspace::places;

/// The keys that are passed on as they are.
const COPIED: &str = "user.name user.email user.signingkey init.defaultbranch core.autocrlf core.eol core.safecrlf \
    core.commentchar fetch.prune commit.cleanup commit.gpgsign tag.gpgsign tag.forcesignannotated gpg.format pull.rebase \
    pull.ff merge.ff merge.conflictstyle rebase.autosquash rebase.autostash push.default push.autosetupremote";

/// The few of the person's git settings that a command needs. The rest may hold tokens and helper programs.
#[derive(Debug, Default)]
pub struct UserGitConfig {
    pub config: String,
    pub ignored: String,
    pub attributes: String,
    /// The hooks and included settings that git takes from outside its own folder, and the links that lead to them.
    pub hooks: Vec<PathBuf>,
    /// The folder of hooks that the person has for all repositories, which commands must see.
    pub global_hooks: Option<PathBuf>,
}

impl UserGitConfig {
    /// `git_folder` is that of the workspace's repository.
    pub(super) fn new(person: &Person, root: &Path, git_folder: &Path) -> Self {
        let top = &person.folder;
        let home = std::env::home_dir().unwrap_or_default();
        let [_, usual, ..] = &global_files()[..] else { return Self::default() };
        let mut ignore_file = usual.with_file_name("ignore");
        let mut attributes_file = usual.with_file_name("attributes");
        let mut hooks = linked_hooks(git_folder);
        // The person's own settings may be links into the workspace, as in a repository of dotfiles.
        hooks.extend(global_files().into_iter().map(|file| root.join(file)));
        let mut global_hooks = None;
        let mut filters = BTreeSet::new();
        // Git stops at this line. Going on without the settings could leave a commit unsigned.
        let mut config =
            if person.is_unreadable { "the user's own git cannot read its settings\n" } else { "" }.to_owned();
        for Setting { origin, is_persons, key, value, .. } in &person.settings {
            let from =
                |folder: &Path| value.strip_prefix("~/").map_or_else(|| folder.join(value), |rest| home.join(rest));
            match key.split_once('.').unwrap_or_default() {
                ("core", "hookspath") => {
                    hooks.push(from(top));
                    if *is_persons {
                        config += &entry(key, &from(Path::new("")).to_string_lossy());
                        global_hooks = Some(from(Path::new(""))).filter(|folder| folder.is_absolute());
                    }
                }
                ("include" | "includeif", name) if name.ends_with("path") => hooks.extend(origin.parent().map(from)),
                // A repository could name any file of the machine, or include one to have its values copied.
                _ if !is_persons => {}
                ("core", "excludesfile") => ignore_file = from(&home),
                ("core", "attributesfile") => attributes_file = from(&home),
                ("filter", name) if let Some((filter, "clean" | "smudge" | "process")) = name.rsplit_once('.') => {
                    // A filter may fail in the sandbox alone, and git would then commit the raw file.
                    if filters.insert(filter) {
                        config += &entry(&format!("filter.{filter}.clean"), "cat");
                        config += "smudge = cat\nrequired = true\n";
                    }
                    config += &entry(key, value);
                }
                // An address on the web may hold a token, and the helper chooses an SSH key by itself.
                ("url", _) if [key, value].iter().any(|text| text.contains("http") && text.contains('@')) => {}
                ("user", "signingkey") if person.get("gpg.format") == Some("ssh") => {}
                ("url", name) if name.ends_with("insteadof") => config += &entry(key, value),
                _ if COPIED.split_whitespace().any(|copied| copied == key) => config += &entry(key, value),
                _ => {}
            }
        }
        Self {
            config: without_logins(config.as_bytes()).map_or(config, |it| String::from_utf8_lossy(&it).into_owned()),
            hooks: hooks.iter().flat_map(|path| places(path)).filter(|path| path != root).collect(),
            global_hooks: global_hooks.filter(|folder| !is_diverted(folder, top) && !home.starts_with(folder)),
            ignored: text_of(&ignore_file, top),
            attributes: text_of(&attributes_file, top),
        }
    }
}

/// The hooks that are links, and the folder of hooks if that is one. They may lead to files of the workspace.
fn linked_hooks(git_folder: &Path) -> Vec<PathBuf> {
    let folder = git_folder.join("hooks");
    let hooks = folder.read_dir().into_iter().flatten().flatten().map(|hook| hook.path());
    hooks.chain([folder]).filter(|hook| hook.is_symlink()).collect()
}

/// The person's own setting may lead into the working tree at `top`, where a link could send it on to any file.
fn is_diverted(path: &Path, top: &Path) -> bool {
    path.ancestors().flat_map(places).any(|step| step.starts_with(top) && step.is_symlink())
}

/// A file that is diverted or cannot be read counts as empty.
fn text_of(file: &Path, top: &Path) -> String {
    if is_diverted(file, top) || !file.is_file() {
        return String::new();
    }
    without_bom(&String::from_utf8_lossy(&fs::read(file).unwrap_or_default())).to_owned()
}

/// One setting as a file of settings spells it.
fn entry(key: &str, value: &str) -> String {
    let (section, rest) = key.split_once('.').unwrap_or_default();
    let value = serde_json::json!(value);
    match rest.rsplit_once('.') {
        Some((subsection, name)) => format!("[{section} {}]\n{name} = {value}\n", serde_json::json!(subsection)),
        None => format!("[{section}]\n{rest} = {value}\n"),
    }
}
