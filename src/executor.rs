//! The one path from a call to its effect.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::common::host::{Event, Question};
use crate::gate::{Gate, Permit, Prepared, Refusal};

/// What a running call may use: the gate, for what comes up on the way (the files of a walk, the connections of a
/// command), and through it the front end.
#[derive(Clone)]
pub struct CallContext {
    pub gate: Arc<Gate>,
    /// The id that the model or the client gave the call. Absent for work that belongs to no call.
    pub call_id: Option<String>,
    /// On this, the call stops soon and says truthfully how far it got.
    pub cancel: CancellationToken,
}

impl CallContext {
    /// For work that belongs to no call and that nobody cancels.
    pub fn new(gate: Arc<Gate>) -> Self {
        Self { gate, call_id: None, cancel: CancellationToken::new() }
    }

    pub fn event(&self, event: Event) {
        self.gate.host().event(event);
    }

    /// Has the gate judge the call, or something that it needs on the way.
    pub async fn authorize<T>(&self, prepared: Prepared<T>) -> Result<Permit<T>, Refusal> {
        self.gate.authorize(prepared, self.call_id.as_deref()).await
    }

    /// Asks the person a yes-or-no question that the call has raised. Cancelling is a no.
    pub async fn confirm(&self, question: Question) -> bool {
        let question = Question { call_id: self.call_id.clone(), ..question };
        self.cancel.run_until_cancelled(self.gate.confirm(&question)).await == Some(true)
    }
}
