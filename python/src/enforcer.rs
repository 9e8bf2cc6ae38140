//! The library's `Enforcer`, driven step by step from Python.
//!
//! Rust never calls the approver. An [`Authorization`] stops at its question and Python answers it, so the approver may
//! be a coroutine, may raise and may be cancelled, all with no runtime here.

use std::cell::Cell;
use std::future::poll_fn;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};

use progent::{Answer, Approver, Args, Call, Permit, Question, Refusal, Sighting};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::json::{invalid, to_args, to_tools};
use crate::policy::Policy;

type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
type Outcome = Result<Permit<Args>, Refusal>;
type AnswerSlot = Arc<OnceLock<Answer>>;

thread_local! {
    /// The question that the step which is running on this thread has reached.
    static ASKED: Cell<Option<(Question, AnswerSlot)>> = const { Cell::new(None) };
}

/// The approver. It leaves the question in `ASKED`, and is pending until Python has filled the slot.
struct Relay;

impl Approver for Relay {
    fn ask<'a>(&'a self, question: &'a Question) -> Pending<'a, Answer> {
        Box::pin(async {
            let slot = AnswerSlot::default();
            ASKED.set(Some((question.clone(), slot.clone())));
            poll_fn(|_| slot.get().cloned().map_or(Poll::Pending, Poll::Ready)).await
        })
    }
}

#[pyclass(frozen)]
pub struct Enforcer(progent::Enforcer);

#[pymethods]
impl Enforcer {
    #[new]
    fn new(
        policy: &Policy,
        tools: &Bound<'_, PyAny>,
        always_allow: Vec<String>,
        always_block: Vec<String>,
        has_approver: bool,
        audit_log: Option<PathBuf>,
    ) -> PyResult<Self> {
        let mut builder =
            progent::Enforcer::builder(policy.0.clone()).always_allow(always_allow).always_block(always_block);
        for tool in to_tools(tools)? {
            builder = builder.tool(tool);
        }
        if let Some(path) = audit_log {
            builder = builder.audit_log(path);
        }
        if has_approver {
            builder = builder.approver(Relay);
        }
        builder.build().map(Self).map_err(invalid)
    }

    fn with_tools(&self, tools: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.with_tools(to_tools(tools)?).map(Self).map_err(invalid)
    }

    fn policy(&self) -> Policy {
        Policy(self.0.policy())
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().to_vec()
    }

    fn check(&self, tool: String, args: &Bound<'_, PyAny>) -> PyResult<(String, String)> {
        let call = Call::new(tool, to_args(args)?);
        let checked = args.py().detach(|| self.0.check(call));
        Ok((checked.verdict.to_string(), checked.reason))
    }

    fn authorize(&self, tool: String, args: &Bound<'_, PyAny>) -> PyResult<Authorization> {
        let enforcer = self.0.clone();
        let call = Call::new(tool, to_args(args)?);
        let work = Box::pin(async move { enforcer.authorize(call).await });
        Ok(Authorization { work: Mutex::new(Some(work)), answer: None })
    }

    fn add_user_message(&self, py: Python<'_>, text: &str) {
        py.detach(|| self.0.add_user_message(text));
    }

    fn add_result(&self, tool: String, args: &Bound<'_, PyAny>, result: String) -> PyResult<()> {
        let call = Call::new(tool, to_args(args)?);
        args.py().detach(|| self.0.add_result(call, result));
        Ok(())
    }

    fn add_text(&self, py: Python<'_>, name: &str, text: &str) {
        py.detach(|| self.0.add_text(name, text));
    }

    fn origins(&self, tool: String, args: &Bound<'_, PyAny>) -> PyResult<String> {
        Ok(described(&self.0.origins(Call::new(tool, to_args(args)?))).to_string())
    }

    fn clear(&self) {
        self.0.clear();
    }
}

/// One call on its way through the gate.
#[pyclass]
pub struct Authorization {
    work: Mutex<Option<Pending<'static, Outcome>>>,
    answer: Option<AnswerSlot>,
}

#[pymethods]
impl Authorization {
    /// Goes on to a `permit`, a `refusal` or a `question`. It gives none of them while another call's question is open.
    fn step(&mut self, py: Python<'_>) -> PyResult<String> {
        let work = self.work.get_mut().unwrap_or_else(PoisonError::into_inner);
        let running = work.as_mut().ok_or_else(|| invalid("this call has been settled"))?;
        let progress = py.detach(|| running.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        if progress.is_ready() {
            *work = None;
        }
        let state = match (progress, ASKED.take()) {
            (Poll::Ready(Ok(permit)), _) => json!({"permit": permit.into_inner()}),
            (Poll::Ready(Err(refusal)), _) => json!({"refusal": refusal.reason, "verdict": refusal.verdict}),
            (Poll::Pending, Some((question, slot))) => {
                self.answer = Some(slot);
                let Question { title, detail, reasons, origins, conversation, .. } = &question;
                json!({"question": {
                    "title": title, "detail": detail, "reasons": reasons, "origins": described(origins),
                    "conversation": conversation,
                }})
            }
            (Poll::Pending, None) => json!({}),
        };
        Ok(state.to_string())
    }

    /// Any `choice` but the two that allow is a no, with `words` for the model.
    fn answer(&mut self, choice: &str, words: String) {
        let answer = match choice {
            "once" => Answer::Once,
            "conversation" => Answer::Conversation,
            _ => Answer::No(words),
        };
        if let Some(slot) = self.answer.take() {
            // The slot is empty, since it can be taken only once.
            drop(slot.set(answer));
        }
    }

    /// Gives up the call, so that its question does not hold up others.
    fn close(&mut self) {
        self.work = Mutex::new(None);
    }
}

fn described(sightings: &[Sighting]) -> Value {
    let with_sentence = |sighting: &Sighting| {
        let mut fields = json!(sighting);
        fields["text"] = sighting.to_string().into();
        fields
    };
    sightings.iter().map(with_sentence).collect()
}
