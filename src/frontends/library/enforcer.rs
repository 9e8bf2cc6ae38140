//! The gate, for a program's own functions.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::json;

use crate::common::call::{Args, Call, ToolDefinition};
use crate::common::host::{Answer, Approver, Event, Host, Nobody, Question};
use crate::gate::{Gate, Intent, Layers, Permit, Prepared, Refusal};
use crate::policy::{Policy, PolicyError, Verdict};

/// Enforces one policy on one conversation. Clones share its triggered updates and grants; nothing else does.
///
/// Arguments are judged as they are given: resolve a path before you pass it.
#[derive(Clone)]
pub struct Enforcer {
    gate: Arc<Gate>,
    tools: Arc<[ToolDefinition]>,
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

/// What [`Enforcer::check`] found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// What would become of the call.
    pub verdict: Verdict,
    /// Why, in plain words.
    pub reason: String,
}

struct Quiet(Box<dyn Approver>);

impl Approver for Quiet {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        self.0.ask(question)
    }
}

impl Host for Quiet {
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
        let gate = Arc::new(Gate::new(Layers::new(policy), Arc::new(Quiet(self.approver))));
        Ok(Enforcer { gate, tools: self.tools.into(), warnings: warnings.into() })
    }
}

impl Enforcer {
    /// Starts from a policy.
    pub fn builder(policy: Policy) -> EnforcerBuilder {
        let (tools, allowed, blocked) = Default::default();
        EnforcerBuilder { policy, tools, allowed, blocked, approver: Box::new(Nobody) }
    }

    /// The registered tools, for `compare`, `analyze` and `generate`.
    pub fn tools(&self) -> &[ToolDefinition] {
        &self.tools
    }

    /// About rules for tools that are not among the registered ones, which may be misspelt.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The verdict that a call would get now. Nobody is asked, and no update fires.
    pub fn check(&self, call: Call) -> Checked {
        let (verdict, reason) = match (self.gate.ended(), self.completed(call)) {
            (Some(reason), _) => (Verdict::Terminate, reason),
            (_, Err(refusal)) => (refusal.verdict, refusal.reason),
            (_, Ok(call)) => {
                let judgement = self.gate.layers().judge(&Intent::plain(call));
                (judgement.verdict(), judgement.reason())
            }
        };
        Checked { verdict, reason }
    }

    /// Judges a call for real, asking the approver if need be. Run the arguments in the permit, and no others.
    ///
    /// It works on any executor. After a terminate rule, every call is refused.
    pub async fn authorize(&self, call: Call) -> Result<Permit<Args>, Refusal> {
        let call = self.completed(call)?;
        self.gate.authorize(Prepared::new(Intent::plain(call.clone()), call.args), None).await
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
        self.gate.clear();
    }

    fn completed(&self, call: Call) -> Result<Call, Refusal> {
        match self.tools.iter().find(|tool| tool.name() == call.tool) {
            Some(tool) => Ok(tool.complete(call.args).map_err(Refusal::denied)?.call),
            None => Ok(call),
        }
    }
}
