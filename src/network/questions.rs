//! Puts a connection or a request before the gate, and keeps the person's answer for the rest of the call.
//!
//! Invariant: one question is open at a time, and it stays open if the connection that raised it goes.

use tokio::sync::MutexGuard;
use tokio_util::task::AbortOnDropHandle;

use super::address::literal;
use super::dialogue::{Asked, Dialogue, OpenQuestion, Ruling};
use super::host_ports;
use super::route::RouteError;
use super::router::Router;
use crate::common::call::ToolError;
use crate::common::text::clip;
use crate::gate::{Grant, Intent, Prepared, Preview};
use crate::host::Question;

impl Router {
    /// Waits until no other connection is being judged, even one that has gone.
    pub(super) async fn turn(&self) -> MutexGuard<'_, Dialogue> {
        let mut dialogue = self.dialogue.lock().await;
        // The ruling is for a connection that has gone, and its answer has been noted.
        drop(self.await_ruling(&mut dialogue).await);
        dialogue
    }

    /// What the person has said about this during the call, or just too late for an earlier one.
    pub(super) fn answer(&self, dialogue: &mut Dialogue, about: &Asked) -> Option<Result<(), RouteError>> {
        if self.late_answers.use_up(about) {
            tracing::debug!(host = ?about.host, "a yes that came too late for an earlier command is used");
            dialogue.answers.insert(about.clone(), Ok(()));
        }
        dialogue.answers.get(about).cloned()
    }

    /// Has the gate rule on `intent`. If it asks the person, they read `shown`.
    pub(super) async fn authorize(
        &self,
        dialogue: &mut Dialogue,
        about: Asked,
        intent: Intent,
        mut shown: String,
    ) -> Result<(), RouteError> {
        let is_local = literal(&about.host).is_some_and(|address| address.is_loopback());
        let port = intent.call.args.get("port").and_then(|port| u16::try_from(port.as_u64()?).ok()).unwrap_or_default();
        let subject = intent.call.subject();
        if let Some(line) = &self.command {
            shown += &format!("\nThe command: {}", clip(line, 500));
        }
        let prepared = Prepared::new(intent, ()).previewed(move |_| {
            // A test that polls for its own server to come up must not raise a question.
            if is_local && host_ports::listeners(port).is_empty() {
                return Err(ToolError::Failed("nothing is listening there".into()));
            }
            Ok(Preview::Text(shown.clone()))
        });
        let context = self.context.clone();
        let ruling = AbortOnDropHandle::new(tokio::spawn(async move {
            match context.authorize(prepared).await {
                Ok(permit) => Ruling { asked: permit.asked(), outcome: Ok(()) },
                Err(refusal) => Ruling { asked: refusal.asked, outcome: Err(refusal.reason) },
            }
        }));
        dialogue.open = Some(OpenQuestion { about, subject, ruling });
        self.await_ruling(dialogue).await
    }

    /// Notes the answer to the open question. If this wait is dropped, the question stays open.
    async fn await_ruling(&self, dialogue: &mut Dialogue) -> Result<(), RouteError> {
        let Some(question) = &mut dialogue.open else { return Ok(()) };
        let Ruling { asked, outcome } = match (&mut question.ruling).await {
            Ok(ruling) => ruling,
            Err(crash) => Ruling { asked: false, outcome: Err(crash.to_string()) },
        };
        tracing::debug!(host = ?question.about.host, asked, allowed = outcome.is_ok(), "the gate has ruled on a host");
        let outcome =
            outcome.map_err(|reason| self.refuse(RouteError::Denied { subject: question.subject.clone(), reason }));
        // Only what the person said is kept. What the rules decide alone is decided anew each time.
        if asked {
            dialogue.answers.insert(question.about.clone(), outcome.clone());
        }
        dialogue.open = None;
        outcome
    }

    /// Waits for the answer to a question whose connection has gone, and keeps a yes for the next try.
    pub async fn await_late_answer(&self) {
        let dialogue = &mut *self.dialogue.lock().await;
        let Some(OpenQuestion { about, subject, .. }) = &dialogue.open else { return };
        let text = format!("the user allowed {subject}, but the command had given up by then. Run it again");
        let about = about.clone();
        if self.await_ruling(dialogue).await.is_ok() && dialogue.answers.contains_key(&about) {
            self.announce(text);
            self.late_answers.keep(about);
        }
    }

    /// Takes back a question whose connection has gone.
    pub async fn drop_question(&self) {
        self.dialogue.lock().await.open = None;
    }

    /// Asks unless `grant` has been given, and gives it on a yes.
    pub(super) async fn confirm_everywhere(&self, grant: Grant, question: Question) -> bool {
        let question = Question { call_id: self.context.call_id.clone(), ..question };
        self.off_the_clock(self.context.gate.confirm_and_keep(grant, &question)).await
    }
}
