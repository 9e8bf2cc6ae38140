//! Finds a call's tool, validates the call against its definition, and has it prepared and run.

use std::sync::Arc;

use super::access::{about, holds, reach, reading, with_secrets, written};
use super::action::{Action, Run, action};
use super::builtin;
use super::mailer::Mailer;
use super::tool::{Tool, Toolbox};
use crate::changes::{Author, CallFacts};
use crate::command::Runner;
use crate::common::call::{AGENT_TOOLS, Args, Call, Completed, Effect, ToolDefinition, ToolError, privileges};
use crate::common::text::{clip, suggest};
use crate::executor::{CallContext, CallResult, Prepare, Toolset};
use crate::gate::{Gate, Intent, Layers, Permit, Prepared};
use crate::host::Output;
use crate::workspace::{Links, WorkspacePath};

impl Toolbox {
    pub fn builtin(runner: Runner, mailer: Mailer) -> Self {
        let mut tools: Vec<_> = builtin::all().into_iter().map(|tool| (tool.definition(), tool)).collect();
        for (definition, _) in &mut tools {
            definition.traits.is_builtin = true;
        }
        Self {
            workspace: runner.workspace.clone(),
            runner: Arc::new(runner),
            mailer: Arc::new(mailer),
            tools,
            sub_agents: None,
            is_sub_agents: false,
        }
    }

    /// The tools that another program's model can use.
    pub fn without_agent_tools(mut self) -> Self {
        self.tools.retain(|(definition, _)| !AGENT_TOOLS.contains(&definition.name()));
        self
    }

    /// Replaces the tools that come from MCP servers.
    pub fn set_external(&mut self, tools: Vec<Arc<dyn Tool>>) {
        self.tools.retain(|(definition, _)| definition.traits.is_builtin);
        self.tools.extend(tools.into_iter().map(|tool| (tool.definition(), tool)));
    }

    pub fn definitions(&self) -> impl Iterator<Item = &ToolDefinition> {
        self.tools.iter().map(|(definition, _)| definition)
    }

    /// Everything that a policy may name: the tools and the privileges.
    pub fn policy_names(&self) -> Vec<ToolDefinition> {
        self.definitions().cloned().chain(privileges()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&ToolDefinition> {
        self.definitions().find(|definition| definition.name() == name)
    }

    pub fn effect(&self, name: &str) -> Effect {
        self.get(name).map(|definition| definition.traits.effect).unwrap_or_default()
    }

    /// Whether calls of this tool may run side by side.
    pub fn runs_in_parallel(&self, name: &str, layers: &Layers) -> bool {
        self.effect(name) == Effect::Reads && layers.allows_parallel(name)
    }

    /// Whether the policy hides the file, by its name or by its content.
    pub fn hides(&self, layers: &Layers, path: &WorkspacePath) -> bool {
        layers.hides(path.as_str()) || holds(&self.runner, path).is_hidden(layers, path.as_str())
    }

    /// Takes in what is on disk now: the secrets in the files that `intent` reads, and what leads to those that it
    /// writes.
    pub fn with_facts(&self, intent: Intent) -> Intent {
        if written(&intent.checks).next().is_some() {
            self.runner.find_aliases();
        }
        with_secrets(&self.runner, intent)
    }

    /// A file's bytes, if the gate lets it be read with no question.
    pub fn read_unasked(&self, path: WorkspacePath, gate: &Gate) -> Result<Vec<u8>, ToolError> {
        let target = Links::new(&self.workspace).target(path);
        let mut intent = with_secrets(&self.runner, reading(&target));
        intent.checks.extend(reach(&target.path));
        if !gate.allow_unasked(&intent) {
            let reason = gate.layers().judge(&intent).reason();
            return Err(ToolError::Failed(format!("the policy does not allow reading it unasked: {reason}")));
        }
        self.workspace.read(&target).map_err(about(&target.path)).map_err(ToolError::Failed)
    }

    fn prepare_with(
        &self,
        complete: fn(&ToolDefinition, Args) -> Result<Completed, ToolError>,
        call: Call,
    ) -> Result<Prepared<Action>, ToolError> {
        let Some((definition, tool)) = self.tools.iter().find(|(definition, _)| definition.name() == call.tool) else {
            let hint = suggest(&call.tool, self.definitions().map(ToolDefinition::name));
            return Err(ToolError::Invalid(format!("unknown tool `{}`{hint}", clip(&call.tool, 80))));
        };
        let Completed { call, note } = complete(definition, call.args)?;
        let mut prepared = tool.prepare(call, self)?;
        prepared.note = note;
        prepared.intent.traits = definition.traits;
        prepared.intent = self.with_facts(prepared.intent);
        if let Some(why) = self.withheld(definition) {
            prepared.intent.deny_reasons.push(why.to_owned());
        }
        // A hook in the workspace is an ordinary file to the policy, but runs outside the sandbox at the next commit.
        let Intent { checks, ask_reasons, .. } = &mut prepared.intent;
        // What a command in the sandbox writes there is held aside, and shown whole.
        let is_brokered = || definition.traits.effect == Effect::Confined && self.runner.counts_as_confined();
        if let Some(path) = written(checks).find(|path| !is_brokered() && self.runner.git.guards(path)) {
            ask_reasons.push(format!("your own git runs `{path}` or takes settings from it"));
        }
        Ok(self.followed(prepared))
    }

    /// Has a scan find what another program's tool changes, so that it can be undone. Built-in tools log their own
    /// writes.
    fn followed(&self, prepared: Prepared<Action>) -> Prepared<Action> {
        let traits = prepared.intent.traits;
        if traits.is_builtin || traits.effect == Effect::Reads || self.is_sub_agents {
            return prepared;
        }
        let changes = self.runner.changes.clone();
        prepared.wrapped(move |inner| {
            action(async move |run| {
                let context = run.context.clone();
                let facts = CallFacts { author: Author::Unconfined, ..CallFacts::default() };
                let recorder = match changes.record(facts, &context).await {
                    Ok(recorder) => recorder,
                    Err(error) => return Output::failed(error),
                };
                let mut output = inner(run).await;
                recorder.gone.cancel();
                for note in changes.settle(&recorder, Vec::new(), Default::default(), &context).await.notes {
                    output.add_note(&note);
                }
                output
            })
        })
    }
}

impl Prepare for Toolbox {
    type Action = Action;

    fn prepare(&self, call: Call) -> Result<Prepared<Action>, ToolError> {
        self.prepare_with(ToolDefinition::complete, call)
    }
}

impl Toolset for Toolbox {
    type Output = Output;

    /// Background commands are reviewed on both sides: the verdict or the call may make their mounts too generous,
    /// and the call must not build on a change of theirs that is about to be put back.
    async fn run(&self, permit: Permit<Action>, context: &CallContext) -> Output {
        let mut notes = self.runner.review(context).await;
        let run = Run { approved: permit.asked(), context: context.clone() };
        let mut output = permit.into_inner()(run).await;
        notes.extend(self.runner.review(context).await);
        if !self.is_sub_agents {
            notes.extend(self.runner.take_endings());
        }
        for note in &notes {
            output.add_note(note);
        }
        output
    }
}

/// The tools as the agent's model calls them, which may write `"20"` for `20`.
pub struct Lenient<'a>(pub &'a Toolbox);

impl Prepare for Lenient<'_> {
    type Action = Action;

    fn prepare(&self, call: Call) -> Result<Prepared<Action>, ToolError> {
        self.0.prepare_with(ToolDefinition::complete_leniently, call)
    }
}

impl Toolset for Lenient<'_> {
    type Output = Output;

    async fn run(&self, permit: Permit<Action>, context: &CallContext) -> Output {
        self.0.run(permit, context).await
    }
}
