//! The tools at hand, found by name.

use std::sync::Arc;

use super::background::Background;
use super::fetch_url::FetchUrl;
use super::git_clone::GitClone;
use super::pip_install::PipInstall;
use super::run_command::RunCommand;
use super::send_email::SendEmail;
use super::{Action, Run, Tool, files};
use crate::common::call::{Args, Call, Completed, ToolDefinition, privileges};
use crate::common::host::Output;
use crate::common::text::{clip, suggest};
use crate::executor::CallContext;
use crate::gate::{Gate, Intent, Permit, Prepared};
use crate::sandbox::Sandbox;
use crate::workspace::{Links, Workspace};

pub struct Toolbox {
    pub workspace: Arc<Workspace>,
    pub sandbox: Arc<Sandbox>,
    tools: Vec<Box<dyn Tool>>,
    /// How many of them are our own.
    own: usize,
}

impl Toolbox {
    pub fn builtin(sandbox: Sandbox, mail: SendEmail) -> Self {
        let (workspace, sandbox) = (sandbox.workspace.clone(), Arc::new(sandbox));
        let mut tools = files::file_tools(&workspace);
        tools.push(Box::new(RunCommand::new(sandbox.clone())));
        tools.extend(Background::both(&sandbox).map(|tool| Box::new(tool) as Box<dyn Tool>));
        tools.push(Box::new(mail));
        tools.push(Box::new(FetchUrl::new()));
        tools.push(Box::new(GitClone::new(sandbox.clone())));
        tools.push(Box::new(PipInstall::new(sandbox.clone())));
        Self { workspace, sandbox, own: tools.len(), tools }
    }

    /// Replaces the tools that come from elsewhere.
    pub fn set_outside(&mut self, tools: Vec<Box<dyn Tool>>) {
        self.tools.truncate(self.own);
        self.tools.extend(tools);
    }

    pub fn definitions(&self) -> impl Iterator<Item = &ToolDefinition> {
        self.tools.iter().map(|tool| tool.definition())
    }

    /// Everything that a policy may name: the tools and the privileges.
    pub fn policy_names(&self) -> Vec<ToolDefinition> {
        self.definitions().cloned().chain(privileges()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&dyn Tool> {
        self.tools.iter().find(|tool| tool.definition().name() == name).map(Box::as_ref)
    }

    pub fn only_reads(&self, name: &str) -> bool {
        self.get(name).is_some_and(Tool::only_reads)
    }

    /// Uses up a permit. Background commands are looked at on both sides, as the verdict or the call may outgrow them.
    pub async fn run(&self, permit: Permit<Action>, id: &str, context: &CallContext) -> Output {
        self.sandbox.review(context).await;
        let run = Run { id: id.to_owned(), approved: permit.asked(), context: context.clone() };
        let output = permit.into_inner()(run).await;
        self.sandbox.review(context).await;
        output
    }

    /// A file's bytes, if the gate lets it be read with no question.
    pub fn read_unasked(&self, path: &str, gate: &Gate) -> Result<Vec<u8>, String> {
        let path = self.workspace.resolve(path.as_ref()).map_err(|error| error.to_string())?;
        let target = Links::new(&self.workspace).target(path);
        if !gate.allow_unasked(&files::reading(&target)) {
            return Err("the policy does not allow reading it unasked".to_owned());
        }
        self.workspace.read(&target).map_err(files::about(&target.path))
    }

    /// Validates and prepares a call of the agent's model, which may write `"20"` for `20`. Also gives a note about
    /// arguments that were ignored.
    pub fn prepare(&self, call: Call) -> Result<(Prepared<Action>, Option<String>), String> {
        self.prepare_with(ToolDefinition::complete_leniently, call)
    }

    /// The same for a call from any other source, whose values must have the types that the schema names.
    pub fn prepare_strictly(&self, call: Call) -> Result<(Prepared<Action>, Option<String>), String> {
        self.prepare_with(ToolDefinition::complete, call)
    }

    fn prepare_with(
        &self,
        complete: fn(&ToolDefinition, Args) -> Result<Completed, String>,
        call: Call,
    ) -> Result<(Prepared<Action>, Option<String>), String> {
        let tool = self.get(&call.tool).ok_or_else(|| {
            let hint = suggest(&call.tool, self.definitions().map(ToolDefinition::name));
            format!("unknown tool `{}`{hint}", clip(&call.tool, 80))
        })?;
        let Completed { call, note } = complete(tool.definition(), call.args)?;
        let mut prepared = tool.prepare(call)?;
        let Intent { checks, doubts, .. } = &mut prepared.intent;
        let writes =
            checks.iter().map(|check| &check.call).filter(|call| ["write_file", "edit_file"].contains(&&*call.tool));
        let hook = writes.filter_map(|call| call.text("file_path")).find(|path| self.sandbox.is_git_hook(path));
        doubts.extend(hook.map(|path| format!("your own git runs `{path}` or takes settings from it")));
        Ok((prepared, note))
    }
}
