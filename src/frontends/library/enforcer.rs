//! The gate, for a program's own functions.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::json;

use crate::common::call::{Args, Call, ToolDefinition, ToolError};
use crate::executor::{CallContext, CallResult, Checked, Executor, Judging, NotRun, Prepare, Toolset};
use crate::gate::{Gate, Intent, Layers, Permit, Prepared, Refusal};
use crate::host::{Answer, Approver, Event, Host, Nobody, Question};
use crate::policy::{Policy, PolicyError};

/// Enforces one policy on one conversation. Clones share its triggered updates and grants; nothing else does.
///
/// Arguments are judged as they are given: resolve a path before you pass it.
#[derive(Clone)]
pub struct Enforcer {
    executor: Executor,
    tools: Registered,
    warnings: Arc<[String]>,
}

/// Sets up an [`Enforcer`].
#[must_use]
pub struct EnforcerBuilder {
    policy: Policy,
    tools: Vec<ToolDefinition>,
    allowed: Vec<String>,
    blocked: Vec<String>,
    approver: Box<dyn Approver>,
}

/// A program's own tools. Any call is judged as it is given, but for the definitions here.
#[derive(Clone, Default)]
pub struct Registered(Arc<[ToolDefinition]>);

impl Prepare for Registered {
    type Action = Args;

    fn prepare(&self, call: Call) -> Result<Prepared<Args>, ToolError> {
        let call = match self.0.iter().find(|tool| tool.name() == call.tool) {
            Some(tool) => tool.complete(call.args)?.call,
            None => call,
        };
        let mut intent = Intent::plain(call.clone());
        // Programs rely on a grant covering all mail to one recipient, as it does for the built-in tool of this name.
        intent.traits.grant_argument = (call.tool == "send_email").then_some("to");
        Ok(Prepared::new(intent, call.args))
    }
}

/// The program runs its function itself, so the permit is the result.
impl Toolset for Registered {
    type Output = Result<Permit<Args>, Refusal>;

    async fn run(&self, permit: Permit<Args>, _: &CallContext) -> Self::Output {
        Ok(permit)
    }
}

impl CallResult for Result<Permit<Args>, Refusal> {}

impl From<NotRun> for Result<Permit<Args>, Refusal> {
    fn from(why: NotRun) -> Self {
        Err(match why {
            NotRun::Refused(refusal) | NotRun::Ended(refusal) => refusal,
            NotRun::Unprepared(error) => Refusal::denied(error),
            NotRun::Cancelled => Refusal::denied("cancelled"),
        })
    }
}

struct ApproverHost(Box<dyn Approver>);

impl Approver for ApproverHost {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        self.0.ask(question)
    }
}

impl Host for ApproverHost {
    fn event(&self, _: Event) {}
}

impl EnforcerBuilder {
    /// Registers a tool. Its calls get their defaults, lose unknown arguments and are validated before they are judged.
    pub fn tool(mut self, definition: ToolDefinition) -> Self {
        self.tools.retain(|known| known.name() != definition.name());
        self.tools.push(definition);
        self
    }

    /// Replaces these tools' rules with one that allows. Other rules' updates still bind them.
    pub fn always_allow(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allowed.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Replaces these tools' rules with one that denies. This beats [`always_allow`](Self::always_allow).
    pub fn always_block(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.blocked.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Who answers an ask. Without one, every ask is refused.
    pub fn approver(self, approver: impl Approver + 'static) -> Self {
        Self { approver: Box::new(approver), ..self }
    }

    /// Fails if a rule has a condition on an argument that its registered tool lacks.
    pub fn build(self) -> Result<Enforcer, PolicyError> {
        let rules = |tools: Vec<String>, effect, reason| {
            let rule = json!([{"effect": effect, "reason": reason}]);
            Policy::from_value(&tools.into_iter().map(|tool| (tool, rule.clone())).collect())
        };
        let policy = self.policy.overridden(rules(self.allowed, "allow", "this tool is always allowed")?);
        let policy = policy.overridden(rules(self.blocked, "deny", "this tool is always blocked")?);
        let warnings = if self.tools.is_empty() { Vec::new() } else { policy.fit(&self.tools)? };
        let executor = Executor::new(Gate::new(Layers::new(policy), Arc::new(ApproverHost(self.approver))), Vec::new());
        Ok(Enforcer { executor, tools: Registered(self.tools.into()), warnings: warnings.into() })
    }
}

impl Enforcer {
    /// Starts from a policy.
    pub fn builder(policy: Policy) -> EnforcerBuilder {
        let approver = Box::new(Nobody);
        EnforcerBuilder { policy, tools: Vec::new(), allowed: Vec::new(), blocked: Vec::new(), approver }
    }

    /// The registered tools, for `compare`, `analyze` and `generate`.
    pub fn tools(&self) -> &[ToolDefinition] {
        &self.tools.0
    }

    /// About rules for tools that are not among the registered ones, which may be misspelt.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The verdict that a call would get now. Nobody is asked, and no update fires.
    pub fn check(&self, call: Call) -> Checked {
        self.executor.judge(&self.tools, call, Judging::DryRun).map_or_else(Checked::from, |(checked, _)| checked)
    }

    /// Judges a call for real, asking the approver if need be. Run the arguments in the permit, and no others.
    ///
    /// It works on any executor. After a terminate rule, every call is refused.
    pub async fn authorize(&self, call: Call) -> Result<Permit<Args>, Refusal> {
        self.executor.execute(&self.tools, call, &CallContext::new(self.executor.gate.clone()), &[]).await
    }

    /// `function` as the tool `name`: it runs only when permitted. The result blocks while the approver is asked.
    pub fn wrap<F: Fn(Args) -> R, R>(
        &self,
        name: &str,
        function: F,
    ) -> impl Fn(Args) -> Result<R, Refusal> + use<F, R> {
        let (enforcer, name) = (self.clone(), name.to_owned());
        move |args| Ok(function(pollster::block_on(enforcer.authorize(Call::new(&name, args)))?.into_inner()))
    }

    /// The same for an async function.
    pub fn wrap_async<F, Work>(
        &self,
        name: &str,
        function: F,
    ) -> impl Fn(Args) -> BoxFuture<'static, Result<Work::Output, Refusal>> + use<F, Work>
    where
        F: Fn(Args) -> Work + Send + Sync + 'static,
        Work: Future + Send,
    {
        let (enforcer, name, function) = (self.clone(), name.to_owned(), Arc::new(function));
        move |args| {
            let (enforcer, call, function) = (enforcer.clone(), Call::new(&name, args), function.clone());
            Box::pin(async move { Ok(function(enforcer.authorize(call).await?.into_inner()).await) })
        }
    }

    /// Forgets triggered updates and grants, for a new conversation. What a terminate rule ended stays ended.
    pub fn clear(&self) {
        self.executor.gate.clear();
    }
}
