//! `run_command`: a shell line, judged command by command and run in the sandbox.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::changes::CallFacts;
use crate::command::{Order, Runner};
use crate::common::call::{Call, Effect, RUN_COMMAND, ToolDefinition, ToolError};
use crate::gate::{Intent, Prepared, Preview};
use crate::host::{Event, Output};
use crate::policy::Verdict;
use crate::tools::access::{reach, refused, written};
use crate::tools::action::{Action, Run, action};
use crate::tools::git_line::{self, Earned};
use crate::tools::removals;
use crate::tools::shell_line::{self, Runs};
use crate::tools::tool::{Tool, Toolbox};
use crate::workspace::{Kind, WorkspacePath};

/// The kernel takes no longer argument.
const MAX_LINE: usize = 127 * 1024;

pub struct RunCommand;

impl Tool for RunCommand {
    fn definition(&self) -> ToolDefinition {
        let arguments = json!({
            "command": {"type": "string", "minLength": 1},
            "timeout": {"type": "number", "exclusiveMinimum": 0, "maximum": 86_400, "default": 300, "description": "Seconds"},
            "background": {"type": "boolean", "default": false, "description": "Keep it running, for a server or watcher; gives an id"},
            "workdir": {"type": "string", "description": "The folder to start in. Default: the workspace"},
        });
        let about = "Run a bash command line. Gives its output and exit status. \
            `cd` and variables do not carry over, and nothing that it starts outlives it.";
        ToolDefinition::closed("run_command", about, &["command"], arguments).effect(Effect::Confined).incidental(&[
            "timeout",
            "background",
            "workdir",
        ])
    }

    fn prepare(&self, mut call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let folder = match call.text("workdir").filter(|folder| !folder.is_empty()) {
            None => None,
            Some(folder) => match tools.runner.locate(Path::new(folder)) {
                Ok(folder) => Some(folder),
                Err(why) => return Ok(refused(call, format!("`workdir`: {why}"))),
            },
        };
        if let Some(folder) = &folder {
            call.args.insert("workdir".to_owned(), folder.as_str().into());
        }
        let root = tools.workspace.root();
        let start = folder.as_ref().map_or(root.to_owned(), |folder| root.join(folder.as_str()).components().collect());
        let line = call.text("command").unwrap_or_default().to_owned();
        if line.len() > MAX_LINE || line.contains('\0') {
            return Err(ToolError::Invalid(
                "a command may have at most 127 KiB and no NUL; put long text in a file with write_file".into(),
            ));
        }
        let limit = Duration::from_secs_f64(call.args.get("timeout").and_then(Value::as_f64).unwrap_or_default());
        let background = call.args.get("background").is_some_and(|wanted| wanted == true);
        let (intent, Earned { needs, mut facts, switches }) = spell_out(call, folder.as_ref(), &start, tools);
        facts.approved = written(&intent.checks).map(str::to_owned).collect();
        let runner = tools.runner.clone();
        let mut commands = Intent::indirect(intent.call.clone());
        commands.checks.extend(intent.checks.iter().filter(|check| check.call.tool == RUN_COMMAND).cloned());
        let words = ["bash", "--norc", "-c", &line].map(String::from);
        let shown = folder.as_ref().map_or(line.clone(), |folder| format!("In {folder}:\n{line}"));
        let run = action(async move |run| {
            if let Some(folder) = folder.filter(|it| !matches!(runner.workspace.kind(it), Ok(Kind::Folder))) {
                return Output::failed(format!("nothing was run: the workdir `{folder}` is no folder"));
            }
            // A yes about a file, a remote or the task is no yes to whatever else the line writes. But with no broker,
            // nothing could be held aside for a question of its own.
            let asks_about_command = || run.context.gate.layers().judge(&commands).by_policy() == Verdict::Ask;
            facts.asks_lifted = run.approved && (asks_about_command() || !runner.has_broker());
            let order = Order { words: words.into(), folder: Some(start), limit, needs, facts, switches };
            match background {
                true => runner.start(order, &run.context).await.unwrap_or_else(Output::failed),
                false => carry_out(&runner, order, &run).await,
            }
        });
        Ok(Prepared::new(confined(intent, &tools.runner), run).previewed(move |_| Ok(Preview::Text(shown.clone()))))
    }
}

/// All the checks of a line that starts in the folder `start`: its commands, redirects, removals and uses of git.
fn spell_out(call: Call, workdir: Option<&WorkspacePath>, start: &Path, tools: &Toolbox) -> (Intent, Earned) {
    let workspace = &tools.workspace;
    tools.runner.open_places();
    let is_confined = tools.runner.counts_as_confined();
    let runs = Runs::InSandbox { has_private_copies: is_confined };
    let (mut intent, line_read) = shell_line::intent(call, "command", workspace, start, runs);
    intent.checks.extend(workdir.and_then(reach));
    if !is_confined {
        // With no sandbox, nothing shows what a redirect reads, nor what a program does outside the workspace.
        intent.ask_reasons = line_read.doubts.iter().map(|doubt| doubt.why.clone()).collect();
    }
    let removals = removals::foreseen(&line_read, workspace, is_confined, |path| tools.runner.is_unwatched(path));
    intent.checks.extend(removals);
    git_line::privileges(intent, &line_read, start, &tools.runner)
}

/// Makes a call that starts a program an ask, if there is no sandbox for it.
pub(super) fn confined(mut intent: Intent, runner: &Runner) -> Intent {
    if let Some(fault) = runner.fault() {
        intent.ask_reasons.push(format!("it would run without a sandbox: {fault}"));
    }
    intent
}

pub(super) async fn execute(runner: &Runner, words: &[String], facts: CallFacts, limit: Duration, run: &Run) -> Output {
    carry_out(runner, Order { words: words.to_vec(), limit, facts, ..Order::default() }, run).await
}

async fn carry_out(runner: &Runner, order: Order, run: &Run) -> Output {
    let live =
        |text| run.context.event(Event::ToolOutput { id: run.context.call_id.clone().unwrap_or_default(), text });
    runner.run(order, &run.context, live).await.unwrap_or_else(Output::failed)
}
