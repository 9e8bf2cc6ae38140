//! Spells the host's calls as ours, so that one policy file governs both.

use std::ops::ControlFlow::Continue;
use std::path::{Path, PathBuf};

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{SearcherBuilder, sinks};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::input::Input;
use crate::common::call::{Args, Call, ToolError};
use crate::executor::Prepare;
use crate::gate::{Intent, Layers, Prepared};
use crate::tools::{Toolbox, access, shell_line};
use crate::workspace::{FileError, Links, PathError};

/// The host's tool, ours, and the arguments that carry over, as `theirs:ours` where the names differ.
const TOOLS: [(&str, &str, &str); 11] = [
    ("Bash", "run_command", "command timeout run_in_background:background"),
    ("Monitor", "run_command", "command timeout_ms:timeout background"),
    ("Read", "read_file", "file_path offset limit"),
    ("Write", "write_file", "file_path content"),
    ("Edit", "edit_file", "file_path old_string new_string replace_all"),
    ("MultiEdit", "edit_file", "file_path old_string new_string replace_all"),
    ("NotebookEdit", "edit_file", "notebook_path:file_path new_source:new_string new_source:old_string"),
    ("Grep", "search_files", "pattern path glob"),
    ("Glob", "find_files", "pattern:glob path"),
    ("LS", "list_directory", "path"),
    ("WebFetch", "fetch_url", "url"),
];

/// The host's tools, for the one call in `input`.
pub struct HostTools<'a> {
    pub input: &'a Input,
    pub tools: &'a Toolbox,
    pub layers: &'a Layers,
}

impl Prepare for HostTools<'_> {
    /// The host runs the call itself.
    type Action = ();

    fn prepare(&self, _: Call) -> Result<Prepared<()>, ToolError> {
        Ok(Prepared::new(intent(self.input, self.tools, self.layers)?, ()))
    }
}

/// What the call will do. A tool that is not in [`TOOLS`], MCP's among them, goes by its own name.
fn intent(input: &Input, tools: &Toolbox, layers: &Layers) -> Result<Intent, ToolError> {
    let Some((name, ..)) = TOOLS.iter().find(|(theirs, ..)| *theirs == input.tool_name) else {
        return Ok(by_own_name(input));
    };
    if *name == "Monitor" {
        return monitor(input, tools, layers);
    }
    if *name != "MultiEdit" {
        return mapped(input, &input.tool_input, tools, layers);
    }
    let edits = input.tool_input.get("edits").and_then(Value::as_array).into_iter().flatten();
    let intents = edits.map(|edit| one_edit(input, edit, tools, layers));
    let together = intents.reduce(|all, next| Ok(all?.and(next?)));
    together.ok_or(ToolError::Invalid("`edits` must be a list of edits".into()))?
}

/// One of the edits of a `MultiEdit`, which names the file only once.
fn one_edit(input: &Input, edit: &Value, tools: &Toolbox, layers: &Layers) -> Result<Intent, ToolError> {
    let mut args = edit.as_object().cloned().unwrap_or_default();
    args.insert("file_path".to_owned(), input.tool_input.get("file_path").cloned().unwrap_or_default());
    mapped(input, &args, tools, layers)
}

fn by_own_name(input: &Input) -> Intent {
    Intent::plain(Call::new(&input.tool_name, input.tool_input.clone()))
}

/// `Monitor` runs a command in the background, or else opens the WebSocket `ws`, for which we have no tool.
fn monitor(input: &Input, tools: &Toolbox, layers: &Layers) -> Result<Intent, ToolError> {
    let has = |name| input.tool_input.get(name).is_some_and(|value| !value.is_null());
    if has("ws") && !has("command") {
        return Ok(by_own_name(input));
    }
    let mut args = input.tool_input.clone();
    args.insert("background".to_owned(), true.into());
    let command = mapped(input, &args, tools, layers)?;
    // Rules that a policy has for `Monitor` itself keep their force, and cannot let a forbidden command through.
    Ok(if has("ws") || input.is_named_in(layers) { command.and(by_own_name(input)) } else { command })
}

/// The intent of the call of our tool that matches the host's, with the arguments that are `given`.
fn mapped(input: &Input, given: &Args, tools: &Toolbox, layers: &Layers) -> Result<Intent, ToolError> {
    let (_, ours, names) = TOOLS
        .iter()
        .find(|(theirs, ..)| *theirs == input.tool_name)
        .ok_or(ToolError::Invalid("unknown tool".into()))?;
    let workspace = &*tools.workspace;
    let cwd = input.cwd.as_deref().unwrap_or(workspace.root());
    let here = cwd.canonicalize().map_err(|error| ToolError::Invalid(format!("cwd: {error}")))?;
    let carried = names.split(' ').map(|name| name.split_once(':').unwrap_or((name, name)));
    let args = carried.filter_map(|(theirs, ours)| Some((ours.to_owned(), given.get(theirs)?.clone())));
    let mut call = Call::new(*ours, args.filter(|(_, value)| !value.is_null()).collect());
    if let Some(milliseconds) = call.args.get("timeout").and_then(Value::as_f64) {
        call = call.arg("timeout", milliseconds / 1000.0);
    }
    if let Some(name) = ["file_path", "path"].into_iter().find(|name| names.contains(name)) {
        let path = call.text(name).filter(|path| !path.is_empty()).or((name == "path").then_some("."));
        // The host expands `~`, which our tools refuse as it stands.
        let path = path.map(|path| if path.starts_with('~') { PathBuf::from(path) } else { here.join(path) });
        call = call.arg(name, path.as_deref().and_then(Path::to_str));
    }
    if *ours == "run_command" {
        let call = tools.get(ours).ok_or(ToolError::Invalid("unknown tool".into()))?.complete(call.args)?.call;
        return Ok(tools.with_facts(command(call, tools, &here, layers)));
    }
    let mut intent = tools.prepare(call)?.intent;
    let glob = intent.call.text("glob").filter(|_| *ours == "find_files");
    if glob.is_some_and(|glob| {
        glob.contains("..") || glob.starts_with('~') || !here.join(glob).starts_with(workspace.root())
    }) {
        intent.deny_reasons.push("the pattern reaches outside the workspace".to_owned());
    }
    Ok(if *ours == "search_files" { tools.with_facts(search(intent, given, tools, layers)) } else { intent })
}

/// With no sandbox to hide a file, naming it as an argument counts as reading it.
fn command(call: Call, tools: &Toolbox, here: &Path, layers: &Layers) -> Intent {
    let workspace = &*tools.workspace;
    let (mut intent, line) = shell_line::intent(call, "command", workspace, here, shell_line::Runs::OnHost);
    let words = line.commands.iter().flat_map(|command| command.words.iter().skip(1)).flatten();
    for path in words.map(|word| here.join(word)).filter(|path| path.is_file()) {
        match workspace.resolve(&path) {
            Ok(path) if tools.hides(layers, &path) => intent = access(workspace, &path, false, intent),
            Err(own @ PathError::Protected(_)) => intent.deny_reasons.push(own.to_string()),
            _ => {}
        }
    }
    intent
}

/// The host's results cannot be filtered, so a search that would show a guarded file counts as reading it.
fn search(mut intent: Intent, given: &Args, tools: &Toolbox, layers: &Layers) -> Intent {
    let workspace = &*tools.workspace;
    let Some(Ok(start)) = intent.call.text("path").map(|path| workspace.resolve(path.as_ref())) else { return intent };
    let is_set = |flag| given.get(flag).is_some_and(|set| set == true);
    let links = Links::new(workspace);
    let mut regex = RegexMatcherBuilder::new();
    regex.multi_line(true).dot_matches_new_line(is_set("multiline")).case_insensitive(is_set("-i"));
    let regex = regex.build(intent.call.text("pattern").unwrap_or_default());
    let mut shown = Vec::new();
    let walked = workspace.walk(&start, &CancellationToken::new(), |path| {
        let matches = || {
            let file = workspace.open_file(&links.target(path.clone())).ok()?;
            has_match(regex.as_ref().ok()?, file, is_set("multiline"))
        };
        // A hidden file that cannot be searched here counts as one that the search would show.
        if tools.hides(layers, &path) && (path == start || matches().unwrap_or(true)) {
            shown.push(path);
        }
        Continue(())
    });
    match walked {
        Ok(walked) if walked.cut_short => {
            intent.ask_reasons.push("there are too many files to tell what the search would show".to_owned());
        }
        Ok(_) | Err(FileError::Missing) => {}
        Err(cause) => intent.ask_reasons.push(format!("what the search would show is unknown, since its path {cause}")),
    }
    shown.iter().fold(intent, |intent, path| access(workspace, path, false, intent))
}

/// Nothing if the file cannot be searched.
fn has_match(regex: &RegexMatcher, file: impl std::io::Read, is_multiline: bool) -> Option<bool> {
    let mut found = false;
    let stop_at_first = sinks::Bytes(|_, _| {
        found = true;
        Ok(false)
    });
    let mut searcher = SearcherBuilder::new().multi_line(is_multiline).build();
    searcher.search_reader(regex, file, stop_at_first).ok()?;
    Some(found)
}
