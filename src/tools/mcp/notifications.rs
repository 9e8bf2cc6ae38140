//! What a server says unasked: the progress of a request, and that one of its lists has changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage, ServerNotification};
use rmcp::service::RoleClient;
use rmcp::transport::Transport;
use serde_json::{Value, json};
use tokio::sync::broadcast;

/// Where one server's notifications go.
pub struct Notifications {
    /// How often its tools may have changed.
    pub tool_changes: AtomicU64,
    pub progress: broadcast::Sender<Value>,
    pub lists: broadcast::Sender<ServerNotification>,
}

impl Notifications {
    pub fn new() -> Self {
        Self {
            tool_changes: AtomicU64::new(0),
            progress: broadcast::Sender::new(256),
            lists: broadcast::Sender::new(64),
        }
    }

    /// The transport, with its notifications diverted to here.
    pub fn observe<T>(self: &Arc<Self>, transport: T) -> Observed<T> {
        Observed { transport, notifications: self.clone() }
    }

    fn note(&self, notification: ServerNotification) {
        use ServerNotification::*;
        // Sending fails only while nobody listens, and then nobody needs to know.
        match notification {
            ProgressNotification(progress) => drop(self.progress.send(json!(progress.params))),
            change @ ToolListChangedNotification(_) => {
                tracing::debug!("an MCP server says that its tools have changed");
                self.tool_changes.fetch_add(1, Ordering::SeqCst);
                drop(self.lists.send(change));
            }
            change @ (ResourceListChangedNotification(_) | PromptListChangedNotification(_)) => {
                drop(self.lists.send(change));
            }
            _ => {}
        }
    }
}

/// Takes note of notifications as they arrive. rmcp's handlers may run after a later result has been seen.
pub struct Observed<T> {
    transport: T,
    notifications: Arc<Notifications>,
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Observed<T> {
    type Error = T::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let message = self.transport.receive().await?;
            let JsonRpcMessage::Notification(message) = message else { return Some(message) };
            self.notifications.note(message.notification);
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.transport.close().await
    }
}
