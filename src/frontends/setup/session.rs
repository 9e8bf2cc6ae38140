//! Builds an agent from the settings, and runs requests under Ctrl-C.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::added::InForce;
use super::config::Switch;
use super::logging;
use super::peers::notice::notice;
use super::settings::Settings;
use crate::agent::conversation::Store;
use crate::agent::hook_settings::HookSettings;
use crate::agent::{Agent, Options};
use crate::command::Runner;
use crate::common::call::ToolDefinition;
use crate::common::state::{self, List};
use crate::common::text::suggest;
use crate::executor::Executor;
use crate::gate::{Audit, Gate, Layers, TaskSettings};
use crate::host::{Event, Host};
use crate::model::task_policy::{PolicyWriter, TaskPolicyManager};
use crate::model::{Client, Metered};
use crate::policy::Policy;
use crate::tools::Toolbox;

impl Settings {
    /// The executor under the person's policy, with their stored grants.
    pub fn executor(
        &self,
        tools: &Toolbox,
        (policy, warnings): (Policy, Vec<String>),
        host: Arc<dyn Host>,
    ) -> Result<Executor> {
        // The config's log level is for the agent. The variable is for a bug report, whatever the command.
        if self.variable(logging::VARIABLE).is_some() {
            self.start_logging()?;
        }
        tools.runner.claim_state();
        let executor = self.bare_executor(tools, policy, host.clone());
        let recovered =
            tools.runner.recover(&executor.gate.layers()).context("cannot clear up after a run that was killed")?;
        for unset in self.config.network.credentials.iter().filter(|binding| self.variable(&binding.env).is_none()) {
            host.event(Event::Warning { text: format!("network.credentials names {}, which is not set", unset.env) });
        }
        warnings.into_iter().chain(recovered).for_each(|text| host.event(Event::Warning { text }));
        let [workspace, everywhere] = [&state::workspace_dir(&self.state, tools.workspace.root()), &self.state]
            .map(|folder| List::at(folder.join("grants.json")));
        let grants = crate::gate::GrantStores { workspace, everywhere };
        executor.gate.keep_grants_in(grants).context("cannot read the stored grants")?;
        Ok(executor)
    }

    /// With the audit log, and no grants.
    pub fn bare_executor(&self, tools: &Toolbox, policy: Policy, host: Arc<dyn Host>) -> Executor {
        tracing::debug!(workspace = ?tools.workspace.root(), policy = self.policy_name(), "the gate is set up");
        let mut gate = Gate::new(Layers { aliases: tools.runner.aliases.clone(), ..Layers::default() }, host);
        gate.keep_audit(Audit::new(&self.state, tools.workspace.root(), self.secrets()));
        gate.load(&self.policy_name(), policy);
        Executor::new(gate, self.secrets())
    }

    pub fn agent(&self, tools: Toolbox, host: Arc<dyn Host>) -> Result<Agent> {
        refuse_home(tools.workspace.root())?;
        self.start_logging()?;
        let executor = self.executor(&tools, self.policy(&tools)?, host.clone())?;
        let models = self.models()?;
        notice(self, &tools).into_iter().for_each(|text| host.event(Event::Warning { text }));
        let additions = self.additions(&tools)?;
        tracing::debug!(host = models.endpoint.base.host_str(), models.acting, models.policy, "the models are chosen");
        let client = Client::new(models.endpoint)?;
        let metered = |client| Metered::new(Arc::new(client), self.config.llm.prices);
        let judging = metered(client.with_default_effort());
        let acting = metered(client);
        let writer = PolicyWriter { model: judging.clone(), name: models.policy };
        let task_policies = self.task_policies(writer, &executor.gate, &tools.policy_names())?;
        let options = Options {
            model: models.acting,
            instructions: self.config.agent.system_prompt.clone().unwrap_or_default(),
            config_folder: self.config_path.parent().map(Into::into),
            max_steps: self.config.agent.max_steps,
            max_cost: self.config.agent.max_cost,
            context_size: self.config.llm.context_size,
            hooks: self.hooks(&additions, &tools),
            reads_all_notes: additions.all.iter().any(|addition| addition.reads_all_notes),
        };
        let store = match &self.draft {
            Some(draft) => draft.conversations(self.secrets()),
            None => Store::of(&self.state, tools.workspace.root(), self.secrets()),
        };
        let mut agent = Agent::new(options, acting, executor, tools, Some(store))?;
        agent.servers = self.servers(&agent.tools, &*host)?;
        agent.task_policies = task_policies;
        agent.spending.policy_model = Some(judging);
        Ok(agent)
    }

    /// The config's hooks and the imported ones. Commands are shown the folders in which those keep their scripts.
    fn hooks(&self, additions: &InForce, tools: &Toolbox) -> HookSettings {
        let mut hooks = self.config.hooks.clone();
        for addition in &additions.all {
            hooks.after_edit.extend(addition.after_edit.iter().cloned());
            hooks.before_finish.extend(addition.before_finish.iter().cloned());
        }
        for folder in additions.all.iter().flat_map(|addition| &addition.script_folders) {
            // A link to a folder of another name, such as the home folder, would show far more than scripts.
            if let Some(real) = folder.canonicalize().ok().filter(|real| real.file_name() == folder.file_name()) {
                tools.runner.show_personal(&real, &real);
                tools.runner.link_from_home(folder, &real);
            }
        }
        hooks
    }

    /// The policy model, for a command that has no acting model.
    pub fn writer(&self) -> Result<PolicyWriter> {
        let models = self.models()?;
        Ok(PolicyWriter { model: Arc::new(Client::new(models.endpoint)?.with_default_effort()), name: models.policy })
    }

    /// Nothing if task policies are off.
    pub fn task_policies(
        &self,
        writer: PolicyWriter,
        gate: &Arc<Gate>,
        tools: &[ToolDefinition],
    ) -> Result<Option<TaskPolicyManager>> {
        let policy = &self.config.policy;
        let names = || tools.iter().map(ToolDefinition::name);
        if let Some(unknown) =
            policy.approvers.keys().find(|tool| !tool.starts_with("mcp__") && names().all(|name| name != *tool))
        {
            bail!(
                "{}: policy.approvers names no tool `{unknown}`{}",
                self.config_path.display(),
                suggest(unknown, names())
            );
        }
        let settings = TaskSettings {
            exempt: policy.exempt_tools.clone(),
            approver: policy.approver,
            approvers: policy.approvers.clone(),
        };
        let task_policies = TaskPolicyManager {
            writer,
            settings: Arc::new(settings),
            review_first: policy.review_first,
            updates: true,
            gate: gate.clone(),
        };
        Ok((policy.task_policy == Switch::On).then_some(task_policies))
    }
}

/// For a workspace that our own tools are to work in.
pub fn refuse_home(workspace: &Path) -> Result<()> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    ensure!(
        !home.is_some_and(|home| home.starts_with(workspace)),
        "{} cannot be the workspace: it holds your whole home folder, and nothing can list all that is secret there. \
        Start Progent in a project's folder, or name one with -w",
        workspace.display()
    );
    Ok(())
}

/// Another Progent, with the variables and the working folder that this one was given.
pub fn ourselves(runner: &Runner) -> Result<std::process::Command> {
    let mut command = runner.git.programs.find("sh")?.ourselves().command();
    command.env_clear().envs(std::env::vars_os()).current_dir(std::env::current_dir()?).arg0("progent");
    Ok(command)
}

/// The id of the workspace's latest conversation.
pub fn latest(agent: &Agent) -> Result<String> {
    let latest = agent.store().and_then(|store| store.list().into_iter().next());
    Ok(latest.context("this workspace has no conversation to continue")?.id)
}

/// Runs `work` to its end. Ctrl-C only tells it to stop, so that it can leave everything in order.
pub async fn interruptible<T>(work: impl AsyncFnOnce(&CancellationToken) -> T) -> T {
    let cancel = CancellationToken::new();
    let mut work = std::pin::pin!(work(&cancel));
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => cancel.cancel(),
        result = &mut work => return result,
    }
    work.await
}

/// Lets a server on stdio leave in order when it is told to end.
pub fn cancel_on_signals(stop: &CancellationToken) -> Result<()> {
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let mut signals = signal(kind)?;
        let stop = stop.clone();
        tokio::spawn(async move { signals.recv().await.map(|()| stop.cancel()) });
    }
    Ok(())
}
