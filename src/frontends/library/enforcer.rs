//! The gate, for a program's own functions.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use crate::common::call::{Args, Call, ToolDefinition, ToolError};
use crate::executor::{CallContext, CallResult, Checked, Executor, Judging, NotRun, Prepare, Toolset};
use crate::gate::{Audit, Gate, Intent, Layers, Permit, Prepared, Refusal, Running};
use crate::host::{Answer, Approver, Event, Host, Nobody, Question, Sighting};
use crate::policy::{Policy, PolicyError};

/// Enforces one policy on one conversation. Clones share its triggered updates, grants and origins; nothing else does.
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
    audit_log: Option<PathBuf>,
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

/// A host that only answers questions, and shows nothing.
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

    /// Appends every verdict, question and answer to this file, as the program's audit log has them. A call that cannot
    /// be logged is refused.
    pub fn audit_log(self, file: impl Into<PathBuf>) -> Self {
        Self { audit_log: Some(file.into()), ..self }
    }

    /// Fails if a rule has a condition on an argument that its registered tool lacks.
    pub fn build(self) -> Result<Enforcer, PolicyError> {
        let policy = self.policy.overridden(one_rule_for(self.allowed, "allow", "this tool is always allowed")?);
        let policy = policy.overridden(one_rule_for(self.blocked, "deny", "this tool is always blocked")?);
        let warnings = if self.tools.is_empty() { Vec::new() } else { policy.fit(&self.tools)? };
        let mut gate = Gate::new(Layers::new(policy), Arc::new(ApproverHost(self.approver)));
        if let Some(file) = self.audit_log {
            // The program may change its folder later.
            let file = std::path::absolute(file).map_err(|error| PolicyError(format!("the audit log: {error}")))?;
            gate.keep_audit(Audit::in_file(file));
        }
        let executor = Executor::new(gate, Default::default());
        Ok(Enforcer { executor, tools: Registered(self.tools.into()), warnings: warnings.into() })
    }
}

/// A policy that gives each of `tools` the same single rule.
fn one_rule_for(tools: Vec<String>, effect: &str, reason: &str) -> Result<Policy, PolicyError> {
    let rule = json!([{"effect": effect, "reason": reason}]);
    Policy::from_value(&tools.into_iter().map(|tool| (tool, rule.clone())).collect())
}

impl Enforcer {
    /// Starts from a policy.
    pub fn builder(policy: Policy) -> EnforcerBuilder {
        let approver = Box::new(Nobody);
        let audit_log = None;
        EnforcerBuilder { policy, tools: Vec::new(), allowed: Vec::new(), blocked: Vec::new(), approver, audit_log }
    }

    /// A clone that knows these tools too, in place of any with the same names. It is for tools that are found while the
    /// conversation runs, and fails as [`EnforcerBuilder::build`] does.
    pub fn with_tools(&self, mut tools: Vec<ToolDefinition>) -> Result<Self, PolicyError> {
        self.executor.gate.layers().file.fit(&tools)?;
        let others = self.tools().iter().filter(|known| tools.iter().all(|new| new.name() != known.name()));
        tools.extend(Vec::from_iter(others.cloned()));
        Ok(Self { tools: Registered(tools.into()), ..self.clone() })
    }

    /// The policy in force, with the tools that are always allowed or blocked and without triggered updates.
    pub fn policy(&self) -> Policy {
        Policy::clone(&self.executor.gate.layers().file)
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

    /// Takes in one of the person's own messages, for the source `"user"`.
    pub fn add_user_message(&self, text: &str) {
        self.executor.gate.layers().origins.add_words(text);
    }

    /// Takes in the result of a call that succeeded, as text, JSON or YAML, for the sources that name its tool.
    pub fn add_result(&self, call: Call, result: impl Into<String>) {
        let intent = self.tools.prepare(call.clone()).map_or_else(|_| Intent::plain(call), |it| it.intent);
        self.executor.gate.layers().add_result(Running::of(&intent), result.into(), true);
    }

    /// Takes in any other text that the model was given, such as an error or an attachment. It is no source, but a
    /// question warns of a value that was seen only there, and calls the text `name`.
    pub fn add_text(&self, name: &str, text: &str) {
        self.executor.gate.layers().origins.add_text(name, text);
    }

    /// Where the call's recipients, hosts and addresses were first seen, as a question about it would say.
    pub fn origins(&self, call: Call) -> Vec<Sighting> {
        self.executor.gate.layers().sightings(&Intent::plain(call))
    }

    /// `function` as the tool `name`: it runs only when permitted. The result blocks while the approver is asked.
    ///
    /// A `String`, `&str` or `serde_json::Value` that it returns is taken in as by [`add_result`](Self::add_result).
    /// For any other type, call that yourself.
    pub fn wrap<F: Fn(Args) -> R, R>(
        &self,
        name: &str,
        function: F,
    ) -> impl Fn(Args) -> Result<R, Refusal> + use<F, R> {
        let enforcer = self.clone();
        let name = name.to_owned();
        move |args| {
            let args = pollster::block_on(enforcer.authorize(Call::new(&name, args)))?.into_inner();
            Ok(enforcer.returning(Call::new(&name, args.clone()), function(args)))
        }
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
        let enforcer = self.clone();
        let name = name.to_owned();
        let function = Arc::new(function);
        move |args| {
            let enforcer = enforcer.clone();
            let call = Call::new(&name, args);
            let function = function.clone();
            Box::pin(async move {
                let tool = call.tool.clone();
                let args = enforcer.authorize(call).await?.into_inner();
                Ok(enforcer.returning(Call::new(tool, args.clone()), function(args).await))
            })
        }
    }

    /// Takes in a wrapped function's result, and passes it on.
    fn returning<R>(&self, call: Call, result: R) -> R {
        if let Some(text) = text_of(&result) {
            self.add_result(call, text);
        }
        result
    }

    /// Forgets triggered updates, grants and origins, for a new conversation. What a terminate rule ended stays ended.
    pub fn clear(&self) {
        self.executor.gate.clear();
    }
}

/// The text of a `String`, a `&str` or a JSON value.
fn text_of<R>(result: &R) -> Option<String> {
    if let Some(text) = downcast::<R, String>(result) {
        return Some(text.clone());
    }
    if let Some(text) = downcast::<R, &str>(result) {
        return Some(text.to_string());
    }
    match downcast::<R, Value>(result)? {
        Value::String(text) => Some(text.clone()),
        value => Some(value.to_string()),
    }
}

/// `value` as a `T`, if it is one. `Any` would need `R: 'static`, which the wrappers have never asked of a result.
#[expect(unsafe_code, reason = "there is no safe way to look at the type of a value that may borrow")]
fn downcast<'a, R, T: 'a>(value: &'a R) -> Option<&'a T> {
    // SAFETY: the types are the same but for lifetimes. Callers pass a `T` with no lifetime or a shared reference, and
    // whatever that borrows outlives `value`.
    (typeid::of::<R>() == typeid::of::<T>()).then(|| unsafe { &*std::ptr::from_ref(value).cast::<T>() })
}
