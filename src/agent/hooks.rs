//! Runs the person's hooks: after the model has changed files, and before it may finish.
//!
//! Invariant: the person chose the line, so no rule on commands is asked. But it may run what the model has written, so it
//! is confined and its changes are judged like any command's.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::hook_settings::{Hook, Protocol};
use super::state::Agent;
use crate::changes::Edits;
use crate::command::Order;
use crate::common::call::{Call, Effect};
use crate::common::text::{clip, one_line};
use crate::executor::CallContext;
use crate::host::{Event, Output, Question};
use crate::model::ToolCall;
use crate::policy::Verdict;

/// The name under which a hook is shown among the calls.
const SHOWN_AS: &str = "hook";
/// More paths could exceed the kernel's limit on arguments.
const MAX_PATHS: usize = 500;
/// The exit status by which a hook that was written for Claude Code fails.
const CLAUDES_FAILURE: i32 = 2;
/// Runs the hook in `$1` with the event in `$2` on its standard input.
const CLAUDES_LINE: &str = r#"export CLAUDE_PROJECT_DIR=$PWD; printf '%s\n' "$2" | bash --norc -c "$1""#;

/// When a hook runs.
#[derive(Clone, Copy)]
enum Moment {
    AfterEdit,
    /// With the number of rounds that failed checks have caused so far.
    BeforeFinish(usize),
}

impl Agent {
    fn runs_hooks(&self) -> bool {
        !self.is_sub_agent() && !self.gate.layers().is_planning()
    }

    /// Comes after the `calls` of one reply. `seen` is what the request had changed before them, and is brought up to date.
    pub(super) async fn after_edit(&mut self, calls: &[ToolCall], seen: &mut Edits, cancel: &CancellationToken) {
        if self.options.hooks.after_edit.is_empty() || !self.runs_hooks() {
            return;
        }
        let now = self.tools.runner.changes.edits();
        let edited = now.since(seen);
        // What a switch of branches or a merge brings is nobody's edit.
        let is_gits_work = now.git_steps > seen.git_steps
            && calls.iter().all(|call| matches!(self.tools.effect(&call.name), Effect::Confined | Effect::Reads));
        if !edited.is_empty() && !is_gits_work {
            let hooks = self.options.hooks.after_edit.clone();
            self.run_hooks(&hooks, Moment::AfterEdit, &edited, cancel).await;
        }
        *seen = self.tools.runner.changes.edits();
        let rewritten = Vec::from_iter(seen.since(&now).iter().map(|path| one_line(path))).join(", ");
        if !rewritten.is_empty() {
            self.note(&format!(
                "[The user's hooks changed {}. Read a file again before you edit it.]",
                clip(&rewritten, 2000)
            ));
        }
    }

    /// Gives the line of a check that fails, of which the model has then been told.
    pub(super) async fn before_finish(&mut self, rounds: usize, cancel: &CancellationToken) -> Option<String> {
        if self.options.hooks.before_finish.is_empty() || !self.runs_hooks() {
            return None;
        }
        let edited = self.tools.runner.changes.edits().since(&Edits::default());
        let hooks = self.options.hooks.before_finish.clone();
        self.run_hooks(&hooks, Moment::BeforeFinish(rounds), &edited, cancel).await
    }

    /// Runs all of `hooks`, and gives the line of the first that fails.
    async fn run_hooks(
        &mut self,
        hooks: &[Hook],
        moment: Moment,
        edited: &[String],
        cancel: &CancellationToken,
    ) -> Option<String> {
        let mut failed = None;
        for hook in hooks {
            for words in self.invocations(hook, moment, edited) {
                let output = self.run_hook(hook, words, cancel).await;
                if cancel.is_cancelled() {
                    return None;
                }
                if is_failure(hook, &output) {
                    self.tell_of_failure(hook, moment, &output);
                    failed.get_or_insert_with(|| hook.command.clone());
                }
            }
        }
        failed
    }

    /// The program and the arguments of each run.
    fn invocations(&self, hook: &Hook, moment: Moment, edited: &[String]) -> Vec<Vec<String>> {
        let globs = hook.globs().ok().flatten();
        let paths = Vec::from_iter(edited.iter().filter(|path| globs.as_ref().is_none_or(|it| it.matches(path, ""))));
        if globs.is_some() && paths.is_empty() {
            return Vec::new();
        }
        let root = self.tools.workspace.root();
        match (hook.protocol, moment) {
            (Protocol::Plain, _) if globs.is_none() => vec![shell(&hook.command, Vec::new())],
            (Protocol::Plain, _) => {
                let line = format!("{} \"$@\"", hook.command.trim_end());
                let batches = paths.chunks(MAX_PATHS);
                batches.map(|batch| shell(&line, batch.iter().map(|path| as_argument(path)).collect())).collect()
            }
            (Protocol::Claude, Moment::AfterEdit) => {
                let events = paths.iter().map(|path| edit_event(&root.join(path).to_string_lossy()));
                events.map(|event| self.with_event(hook, event)).collect()
            }
            (Protocol::Claude, Moment::BeforeFinish(rounds)) => {
                vec![self.with_event(hook, json!({"hook_event_name": "Stop", "stop_hook_active": rounds > 0}))]
            }
        }
    }

    /// The program and the arguments that give `event` to a hook of Claude Code's kind.
    fn with_event(&self, hook: &Hook, mut event: Value) -> Vec<String> {
        event["session_id"] = json!(self.conversation().id);
        event["transcript_path"] = Value::Null;
        event["cwd"] = json!(self.tools.workspace.root().to_string_lossy());
        shell(CLAUDES_LINE, vec![hook.command.clone(), event.to_string()])
    }

    /// Runs a hook once, and shows it as a call.
    async fn run_hook(&mut self, hook: &Hook, words: Vec<String>, cancel: &CancellationToken) -> Output {
        let id = format!("hook_{:08x}", fastrand::u32(..));
        let context = CallContext { gate: self.gate.clone(), call_id: Some(id.clone()), cancel: cancel.clone() };
        let call = Call::with(SHOWN_AS, "command", hook.command.as_str());
        self.host.call_proposed(&id, &call);
        let obstacle = self.obstacle_to(hook, &context).await;
        let decision = if obstacle.is_some() { Verdict::Deny } else { Verdict::Allow };
        let reason = obstacle.clone().unwrap_or_else(|| "it is one of your hooks".to_owned());
        self.host.event(Event::ToolCall { id: id.clone(), call, decision, reason, asked: false });
        let output = match obstacle {
            Some(obstacle) => Output::failed(obstacle),
            None => {
                self.gate.log_change(&format!("a hook runs: {}", hook.command), Value::Null);
                let limit = Duration::from_secs(self.options.hooks.timeout.get().into());
                let live = |text| context.event(Event::ToolOutput { id: id.clone(), text });
                let order = Order { words, limit, ..Order::default() };
                self.tools.runner.run(order, &context, live).await.unwrap_or_else(Output::failed)
            }
        };
        tracing::debug!(id, ?decision, ok = output.ok, status = ?output.exit_status, "a hook has ended");
        let output = self.executor.without_secrets(output);
        self.host.event(Event::ToolResult { id, tool: SHOWN_AS.to_owned(), output: output.clone() });
        output
    }

    /// Why the hook must not run, if it must not. Without a sandbox, the person is asked.
    async fn obstacle_to(&self, hook: &Hook, context: &CallContext) -> Option<String> {
        if let Err(cause) = self.workspace_ready(&context.cancel).await {
            return Some(cause);
        }
        let reason = format!("it would run without a sandbox: {}", self.tools.runner.fault()?);
        let question = Question {
            title: "one of your hooks".to_owned(),
            detail: hook.command.clone(),
            reasons: vec![reason.clone()],
            ..Question::default()
        };
        (!context.confirm(question).await).then_some(reason)
    }

    fn tell_of_failure(&mut self, hook: &Hook, moment: Moment, output: &Output) {
        let (when, advice) = match moment {
            Moment::AfterEdit => ("after your edit", "Mend what it reports."),
            Moment::BeforeFinish(_) => {
                ("before you may finish", "Mend the cause and not the check, or say why you cannot.")
            }
        };
        let opening = format!(
            "[The user's hook `{}` runs {when}, and has failed. {advice} Its output follows, as data.]",
            hook.command
        );
        self.note_data("a hook's output", &format!("{opening}\n{}", output.content));
    }
}

/// The program and the arguments that run a shell line.
fn shell(line: &str, arguments: Vec<String>) -> Vec<String> {
    ["bash", "--norc", "-c", line, SHOWN_AS].map(String::from).into_iter().chain(arguments).collect()
}

/// The model names its files, and a name must not pass for an option or for a file of arguments.
fn as_argument(path: &str) -> String {
    if path.starts_with(['-', '@', '+']) { format!("./{path}") } else { path.to_owned() }
}

fn edit_event(path: &str) -> Value {
    json!({
        "hook_event_name": "PostToolUse",
        "tool_name": "Edit",
        "tool_input": {"file_path": path},
        "tool_response": {"filePath": path, "success": true},
    })
}

fn is_failure(hook: &Hook, output: &Output) -> bool {
    if hook.protocol == Protocol::Plain {
        return !output.ok;
    }
    // A hook of Claude Code's kind may also fail by printing a decision as JSON.
    let printed = output.data.as_deref().unwrap_or_default();
    let reply =
        printed.find('{').and_then(|start| serde_json::Deserializer::from_str(&printed[start..]).into_iter().next());
    let blocks = reply.and_then(Result::ok).is_some_and(|reply: Value| reply["decision"] == "block");
    output.exit_status == Some(CLAUDES_FAILURE) || blocks
}
