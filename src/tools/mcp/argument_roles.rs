//! Spells out a call of an outside tool for the gate, resolving the paths and splitting the line that the config marks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::settings::McpSettings;
use crate::common::call::{Args, Call, ToolDefinition, ToolError};
use crate::common::text::{clip, suggest};
use crate::gate::{Intent, Scope};
use crate::policy::Policy;
use crate::tools::shell_line;
use crate::workspace::{Links, PathError, Target, Workspace};

pub struct ArgumentRoles {
    paths: BTreeMap<String, Vec<String>>,
    shell_lines: BTreeMap<String, String>,
    workspace: Arc<Workspace>,
}

impl ArgumentRoles {
    pub fn new(settings: &McpSettings, workspace: Arc<Workspace>) -> Self {
        Self { paths: settings.paths.clone(), shell_lines: settings.shell_lines.clone(), workspace }
    }

    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.paths.keys().chain(self.shell_lines.keys()).map(String::as_str)
    }

    pub fn splits_lines(&self) -> bool {
        !self.shell_lines.is_empty()
    }

    pub fn paths_of(&self, tool: &str) -> &[String] {
        self.paths.get(tool).map_or(&[], Vec::as_slice)
    }

    /// Fails if a mark or a condition names an argument that the tool lacks, since it would then guard nothing.
    pub fn fit(&self, tool: &ToolDefinition, policy: &Policy) -> Result<(), ToolError> {
        let mut marked = self.paths_of(tool.name()).iter().chain(self.shell_lines.get(tool.name()));
        if let Some(unknown) = marked.find(|name| !tool.accepts(name)) {
            let hint = suggest(unknown, tool.arguments().map(|(name, _)| name));
            let message = format!("the config marks `{unknown}`, but {} has no such argument{hint}", tool.name());
            return Err(ToolError::Invalid(message));
        }
        policy.fit(std::slice::from_ref(tool)).map(drop).map_err(|error| ToolError::Invalid(error.to_string()))
    }

    /// `call` fits `tool`, whose server started in `folder`. Also gives the arguments to send: the judged ones, but
    /// with absolute paths, which mean the same wherever the server stands.
    pub fn spell_out(&self, tool: &ToolDefinition, mut call: Call, folder: Option<&Path>) -> (Intent, Args) {
        let mut sent = call.args.clone();
        let mut deny_reasons = Vec::new();
        let mut aliases = Vec::new();
        // Some JSON readers match keys in any case, and would take `Path` for the `path` that was judged.
        let fold = |name: &str| name.to_uppercase().to_lowercase();
        let poses = |name: &&String| tool.arguments().any(|(known, _)| fold(known) == fold(name));
        let posing = call.args.keys().filter(|name| tool.argument(name).is_none()).filter(poses);
        deny_reasons.extend(posing.map(|name| format!("`{name}` differs from another argument's name only in case")));

        let links = Links::new(&self.workspace);
        for name in self.paths_of(tool.name()) {
            let Some(judged) = call.args.get_mut(name) else { continue };
            let Some(sent) = sent.get_mut(name) else { continue };
            for (index, (judged, sent)) in each(judged).iter_mut().zip(each(sent)).enumerate() {
                match self.resolve(name, judged, &links) {
                    Ok(Target { path, other_names, .. }) => {
                        let absolute = self.workspace.root().join(path.as_str()).components().as_path().to_owned();
                        *judged = path.as_str().into();
                        *sent = absolute.to_string_lossy().into();
                        aliases.extend(other_names.into_iter().map(|other| (name, index, other)));
                    }
                    Err(why) => deny_reasons.push(why.to_string()),
                }
            }
        }
        let mut intent = match self.shell_lines.get(tool.name()) {
            Some(name) if call.args.contains_key(name) => self.line(call.clone(), name, folder),
            _ => Intent::plain(call.clone()),
        };
        for (name, index, other) in aliases {
            let mut alias = call.clone();
            each(&mut alias.args[name])[index] = other.as_str().into();
            intent = match self.shell_lines.get(tool.name()) {
                // The whole line is judged only in its parts, so there is no one call to judge under another name.
                Some(_) => Intent { deny_reasons: vec![format!("`{other}` has several names")], ..intent },
                None => intent.check(alias, Scope::Person),
            };
        }
        intent.deny_reasons.extend(deny_reasons);
        (intent, sent)
    }

    fn resolve(&self, argument: &str, given: &Value, links: &Links<'_>) -> Result<Target, ToolError> {
        let not_a_path = ToolError::Invalid(format!("`{argument}` must hold a path or a list of paths"));
        let given = Path::new(given.as_str().ok_or(not_a_path)?);
        let resolved =
            if given.starts_with("~") { Err(PathError::Outside(given.into())) } else { self.workspace.resolve(given) };
        let target = links.target(resolved.map_err(|error| ToolError::Invalid(error.to_string()))?);
        let path = target.path.as_str();
        let fault = if target.protected {
            "is a name of one of Progent's own files, which no tool may touch"
        } else if target.other_names.iter().chain([&target.path]).any(|name| name.is_under_git()) {
            "is under .git, which is closed to outside tools"
        } else if path.ends_with(|c: char| c.is_whitespace() || "\"'\u{feff}".contains(c))
            || path.contains('\\')
            || has_twin(&self.workspace.root().join(path))
        {
            "is a name that a server could take for another"
        } else {
            return Ok(target);
        };
        Err(ToolError::Invalid(format!("`{}` {fault}", clip(path, 200))))
    }

    fn line(&self, call: Call, argument: &str, folder: Option<&Path>) -> Intent {
        if call.text(argument).is_none() {
            return Intent::refused(call, format!("`{argument}` must hold a shell line"));
        }
        let start = folder.unwrap_or(self.workspace.root());
        shell_line::intent(call, argument, &self.workspace, start, shell_line::Runs::OnHost).0
    }
}

/// The items of a list, or else the value itself. `null` is no path.
fn each(value: &mut Value) -> &mut [Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &mut [],
        one => std::slice::from_mut(one),
    }
}

/// Whether the first missing part of `path` is there in another Unicode spelling, which some servers fall back on.
fn has_twin(path: &Path) -> bool {
    let Some(missing) = path.ancestors().take_while(|part| part.symlink_metadata().is_err()).last() else {
        return false;
    };
    let name = missing.file_name().unwrap_or_default().to_string_lossy();
    let mut entries = missing.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().nfc().eq(name.nfc()))
}
