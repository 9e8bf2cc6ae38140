//! What the file tools share: spelling out an access for the gate, changing a file, and judging the files of a walk.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobSet};
use similar::{Algorithm, DiffOp, DiffTag};

use super::edit_file::EditFile;
use super::find_files::FindFiles;
use super::list_directory::ListDirectory;
use super::near_names::{self, NearNames, fold, spell};
use super::read_file::ReadFile;
use super::search_files::SearchFiles;
use super::write_file::WriteFile;
use super::{Action, Run, Tool, blocking};
use crate::common::call::Call;
use crate::common::host::Output;
use crate::common::text::{clip, count};
use crate::gate::{Intent, Layers, Prepared, Preview, Scope};
use crate::workspace::{FileError, Links, MAX_FILE_BYTES, PathError, Target, Workspace, WorkspacePath};

/// The most text that one result holds, its closing notes aside.
const MAX_RESULT_BYTES: usize = 50_000;
const MAX_DIFF_TIME: Duration = Duration::from_millis(500);

pub fn file_tools(workspace: &Arc<Workspace>) -> Vec<Box<dyn Tool>> {
    vec![
        Box::new(ReadFile::new(workspace.clone())),
        Box::new(WriteFile::new(workspace.clone())),
        Box::new(EditFile::new(workspace.clone())),
        Box::new(ListDirectory::new(workspace.clone())),
        Box::new(SearchFiles::new(workspace.clone())),
        Box::new(FindFiles::new(workspace.clone())),
    ]
}

/// Adds to `intent` the checks and bars for reading or writing a file.
pub fn access(workspace: &Workspace, path: &WorkspacePath, write: bool, intent: Intent) -> Intent {
    let target = Links::new(workspace).target(path.clone());
    let call = on_file(if write { "write_file" } else { "read_file" }, path);
    touching(&target, &call, write, intent)
}

pub(super) fn on_file(tool: &str, path: &WorkspacePath) -> Call {
    Call::with(tool, "file_path", path.as_str())
}

/// Adds `call` under each of the file's names, and the bars that no policy lifts.
pub(super) fn touching(target: &Target, call: &Call, write: bool, mut intent: Intent) -> Intent {
    let path = &target.path;
    if target.protected {
        intent.bars.push(format!("`{path}` is a name of one of Progent's own files, which no tool may touch"));
    }
    if write && let Some(name) = names(target).find(|name| name.is_under_git()) {
        intent.bars.push(format!("`{name}` is under .git, where only git itself may write"));
    }
    names(target).fold(intent, |intent, name| {
        let mut call = call.clone();
        call.args.insert("file_path".to_owned(), name.as_str().into());
        intent.check(call, if name == path { Scope::All } else { Scope::Person })
    })
}

pub(super) fn names(target: &Target) -> impl Iterator<Item = &WorkspacePath> {
    [&target.path].into_iter().chain(&target.other_names)
}

/// The intent of a `read_file` of the whole file.
pub(super) fn reading(target: &Target) -> Intent {
    let call = on_file("read_file", &target.path);
    touching(target, &call, false, Intent::indirect(call.clone()))
}

/// Puts the resolved path in the place of `argument` and goes on with `prepare`, or bars the call.
pub(super) fn with_path(
    workspace: &Workspace,
    mut call: Call,
    argument: &str,
    prepare: impl FnOnce(Call, WorkspacePath) -> Result<Prepared<Action>, String>,
) -> Result<Prepared<Action>, String> {
    let resolved = match text(&call, argument)?.as_str() {
        "" if argument == "path" => workspace.resolve(Path::new(".")),
        // Whoever writes this means the home folder, and would not want a folder named `~`.
        home if Path::new(home).starts_with("~") => Err(PathError::Outside(home.into())),
        given => workspace.resolve(Path::new(given)),
    };
    match resolved {
        Ok(path) => {
            call.args.insert(argument.to_owned(), path.as_str().into());
            prepare(call, path)
        }
        Err(why) => {
            // A rule that ends the session over one of these files must see its real name too.
            if let PathError::Protected(real) = &why
                && let Some(inside) = real.strip_prefix(workspace.root()).ok().and_then(Path::to_str)
            {
                call.args.insert(argument.to_owned(), inside.into());
            }
            Ok(barred(call, why))
        }
    }
}

pub(super) fn barred(call: Call, why: impl ToString) -> Prepared<Action> {
    let why = why.to_string();
    Prepared::new(Intent::barred(call, &why), blocking(move |_| Err(why)))
}

pub(super) fn text(call: &Call, argument: &str) -> Result<String, String> {
    call.text(argument).map(str::to_owned).ok_or_else(|| format!("`{argument}` must be a string"))
}

pub(super) fn about(path: &WorkspacePath) -> impl Fn(FileError) -> String {
    move |error| format!("`{}` {error}", clip(path.as_str(), 200))
}

/// Why a file gets no new content.
#[derive(Debug, thiserror::Error)]
pub(super) enum ChangeError {
    #[error(transparent)]
    File(#[from] FileError),
    /// The call itself is at fault.
    #[error("{0}")]
    Call(String),
}

impl From<String> for ChangeError {
    fn from(message: String) -> Self {
        Self::Call(message)
    }
}

/// Prepares to give a file the content that `rewrite` makes of its present one, which a new file lacks.
pub(super) fn change(
    workspace: Arc<Workspace>,
    target: Target,
    intent: Intent,
    rewrite: impl Fn(Option<&[u8]>) -> Result<Vec<u8>, ChangeError> + Send + Sync + 'static,
) -> Prepared<Action> {
    let change = Arc::new(Change { workspace, target, rewrite, basis: OnceLock::new() });
    let shown = change.clone();
    Prepared::new(intent, blocking(move |run| change.apply(&run.context.gate.layers()))).previewed(move |layers| {
        let (old, new) = shown.plan(layers)?;
        Ok(Preview::Diff(Diff::between(old.unwrap_or_default(), &new).hunks))
    })
}

struct Change<F> {
    workspace: Arc<Workspace>,
    target: Target,
    rewrite: F,
    /// What the file held when first looked at, so that what is done is what the person was shown.
    basis: OnceLock<Option<Vec<u8>>>,
}

impl<F: Fn(Option<&[u8]>) -> Result<Vec<u8>, ChangeError>> Change<F> {
    fn plan(&self, layers: &Layers) -> Result<(Option<&[u8]>, Vec<u8>), String> {
        let explain = |error| NearNames::new(&self.workspace, layers).explain(&self.target.path, error);
        let now = self.workspace.read_known(&self.target).map_err(explain)?;
        let old = self.basis.get_or_init(|| now).as_deref();
        match (self.rewrite)(old) {
            Ok(new) if new.len() > MAX_FILE_BYTES => Err(explain(FileError::Huge(new.len() as u64))),
            Ok(new) => Ok((old, new)),
            Err(ChangeError::File(error)) => Err(explain(error)),
            Err(ChangeError::Call(message)) => Err(message),
        }
    }

    fn apply(&self, layers: &Layers) -> Result<Output, String> {
        let (path, (old, new)) = (&self.target.path, self.plan(layers)?);
        let twins = NearNames::new(&self.workspace, layers).twins(path);
        self.workspace.write(&self.target, old, &new).map_err(about(path))?;
        let Diff { hunks, added, removed } = Diff::between(old.unwrap_or_default(), &new);
        let output = match old {
            None => {
                let mut content = format!("Created {path}: {}.", count(added, "line"));
                // A twin may be what was meant, so it is made, but not in silence.
                if !twins.is_empty() {
                    content +=
                        &format!("\n[A near name exists already, and is unchanged: did you mean {}?]", spell(&twins));
                }
                Output::done(content, format!("+{added}, new file"))
            }
            Some(_) => {
                let content = format!("Updated {path}: {} added, {removed} removed.", count(added, "line"));
                Output::done(content, format!("+{added} -{removed}"))
            }
        };
        Ok(Output { diff: Some(hunks), ..output })
    }
}

/// Past its time limit the difference is still true, only not the shortest.
pub(super) fn compare<T: Ord + std::hash::Hash>(old: &[T], new: &[T]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + MAX_DIFF_TIME))
}

#[derive(Default)]
pub struct Diff {
    pub hunks: String,
    added: usize,
    removed: usize,
}

impl Diff {
    /// Compares bytes, and ends lines at `\n` alone, so that no change is lost in decoding or poses as two lines.
    pub fn between(old: &[u8], new: &[u8]) -> Self {
        let [old, new] = [old, new].map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        let mut diff = Self::default();
        for hunk in similar::group_diff_ops(compare(&old, &new), 3) {
            let range = |side: fn(&DiffOp) -> std::ops::Range<usize>| {
                let start = hunk.iter().map(side).find(|lines| !lines.is_empty()).map_or(0, |lines| lines.start + 1);
                format!("{start},{}", hunk.iter().map(|op| side(op).len()).sum::<usize>())
            };
            diff.hunks += &format!("@@ -{} +{} @@\n", range(DiffOp::old_range), range(DiffOp::new_range));
            for op in &hunk {
                if op.tag() == DiffTag::Equal {
                    diff.push(' ', &old[op.old_range()]);
                } else {
                    diff.removed += diff.push('-', &old[op.old_range()]);
                    diff.added += diff.push('+', &new[op.new_range()]);
                }
            }
        }
        diff
    }

    fn push(&mut self, sign: char, lines: &[&[u8]]) -> usize {
        for line in lines {
            let end = if line.ends_with(b"\n") { "" } else { "\n\\ No newline at end of file\n" };
            self.hunks += &format!("{sign}{}{end}", String::from_utf8_lossy(line));
        }
        lines.len()
    }
}

/// The lines of a result, up to a limit.
pub(super) struct Page {
    text: String,
    max_lines: usize,
    pub lines: usize,
}

impl Page {
    pub fn of(max_lines: usize) -> Self {
        Self { text: String::new(), max_lines, lines: 0 }
    }

    /// Breaks if there is no room for the line.
    pub fn push(&mut self, line: &str) -> ControlFlow<()> {
        if self.lines == self.max_lines || self.text.len() + line.len() >= MAX_RESULT_BYTES {
            return Break(());
        }
        self.text.extend([line, "\n"]);
        self.lines += 1;
        Continue(())
    }

    /// The lines, or else `if_empty`, and then the notes.
    pub fn finish(self, if_empty: &str, notes: impl IntoIterator<Item = String>) -> String {
        let body = self.text.strip_suffix('\n').unwrap_or(if_empty).to_owned();
        notes.into_iter().fold(body, |text, note| format!("{text}\n[{note}]"))
    }
}

/// A name that could pass for several lines of a result is quoted.
pub(super) fn one_line(name: &str) -> String {
    if name.contains(char::is_control) { format!("{name:?}") } else { name.to_owned() }
}

/// Visits the files under `start` that match `glob` and that `read_file` would show unasked. Returns notes for the
/// model on what was left out.
pub(super) fn walk_readable(
    workspace: &Workspace,
    start: &WorkspacePath,
    glob: Option<&str>,
    run: &Run,
    mut visit: impl FnMut(&Target, &Intent) -> ControlFlow<()>,
) -> Result<Vec<String>, String> {
    let glob = glob.map(|glob| rooted_glob(workspace, glob));
    let near_glob = glob.as_deref().and_then(|glob| compile_glob(&fold(glob)).ok());
    let glob = glob.as_deref().map(compile_glob).transpose()?;
    let matches = |glob: &GlobSet, whole: &str, start: &str| {
        glob.is_match(whole) || Path::new(whole).strip_prefix(start).is_ok_and(|below| glob.is_match(below))
    };
    let is_near = |path: &WorkspacePath| {
        near_glob.as_ref().is_some_and(|glob| matches(glob, &fold(path.as_str()), &fold(start.as_str())))
    };
    let (links, mut withheld) = (Links::new(workspace), 0);
    let (mut matched, mut near) = (false, Vec::new());
    let walked = workspace.walk(start, &run.context.cancel, |path| {
        let target = links.target(path);
        let read = reading(&target);
        // Counted before any matching, or the count would answer questions about their names and text.
        if !run.context.gate.would_allow(&read) {
            withheld += 1;
        } else if glob.as_ref().is_none_or(|glob| matches(glob, target.path.as_str(), start.as_str())) {
            matched = true;
            visit(&target, &read)?;
        } else if !matched && near.len() < near_names::MAX_OFFERED && is_near(&target.path) {
            near.push(target.path.to_string());
        }
        Continue(())
    });
    let walked = walked.map_err(|error| NearNames::new(workspace, &run.context.gate.layers()).explain(start, error))?;
    let mut notes = Vec::new();
    if !matched && !near.is_empty() {
        notes.push(format!("No name matches the glob as it is spelt; did you mean {}?", spell(&near)));
    }
    if run.context.cancel.is_cancelled() {
        notes.push("Interrupted: the results are incomplete".to_owned());
    } else if walked.cut_short {
        notes.push("Stopped at the limit, so there may be more: narrow the call".to_owned());
    }
    if withheld > 0 {
        notes.push(format!("{} withheld by policy, matching or not", count(withheld, "file")));
    }
    if walked.skipped_folders > 0 {
        notes.push(format!("{} skipped: unreadable or too deep", count(walked.skipped_folders, "folder")));
    }
    Ok(notes)
}

/// As in `.gitignore`, a glob without a `/` matches a name at any depth.
fn rooted_glob(workspace: &Workspace, glob: &str) -> String {
    let root = format!("{}/", workspace.root().display());
    match glob.strip_prefix(&root).or_else(|| glob.strip_prefix("./")) {
        Some(rest) => rest.to_owned(),
        None if glob.contains('/') => glob.to_owned(),
        None => format!("**/{glob}"),
    }
}

fn compile_glob(rooted: &str) -> Result<GlobSet, String> {
    // `compile_matcher` panics on a glob that is too large, where a set gives an error.
    let compile = || GlobSet::new([GlobBuilder::new(rooted).literal_separator(true).build()?]);
    compile().map_err(|error| format!("invalid glob: {}", clip(&error.kind().to_string(), 300)))
}
