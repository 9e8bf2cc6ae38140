//! The MCP client as the gate's front end: a question becomes an elicitation.

use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use rmcp::service::{Peer, RoleServer};
use serde_json::json;

use crate::common::text::visible;
use crate::host::{Answer, Approver, Event, Host, Question};
use crate::tools::mcp::Request;

pub struct ElicitationHost {
    pub(super) client: OnceLock<Peer<RoleServer>>,
    show: Box<dyn Fn(Event) + Send + Sync>,
}

impl ElicitationHost {
    /// `show` gets what a person should read. It must leave stdout alone.
    pub fn new(show: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { client: OnceLock::new(), show: Box::new(show) }
    }

    /// Nothing if the client cannot ask, or fails to.
    async fn elicit(&self, question: &Question) -> Option<Answer> {
        let client = self.client.get()?;
        let modes = json!(client.peer_info()?.capabilities.elicitation.as_ref()?);
        if modes.get("url").is_some() && modes.get("form").is_none() {
            return None;
        }
        let Question { title, detail, reasons, origins, .. } = question;
        let mut text =
            format!("Allow? {title}\n\n{}\n\nProgent asks because: {}", detail.trim_end(), reasons.join("; "));
        for origin in origins {
            text += &format!("\n{origin}");
        }
        // Some clients accept by themselves a form with no fields, or send no content, so only `true` here approves.
        let allow = json!({"type": "boolean", "title": "Allow"});
        let form = json!({"type": "object", "properties": {"allow": allow}, "required": ["allow"]});
        let mut params = json!({"message": visible(&text), "requestedSchema": form});
        if let Some(grant) = &question.downloads {
            let title = format!("Allow only {}", visible(grant));
            params["requestedSchema"]["properties"]["downloads"] =
                json!({"type": "boolean", "title": title, "default": false});
        }
        let reply = Request::send(client, "elicitation/create", params).await.ok()?.result().await.ok()?;
        let is_approved = reply["action"] == "accept" && reply["content"]["allow"] == true;
        tracing::debug!(is_approved, "the client has answered a question");
        if !is_approved {
            // A host with nobody at it declines by itself, so the model needs the rule's reason.
            return Some(Answer::No(format!("the client declined to approve it ({})", reasons.join("; "))));
        }
        Some(if reply["content"]["downloads"] == true { Answer::Downloads } else { Answer::Once })
    }
}

impl Approver for ElicitationHost {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        Box::pin(async {
            self.elicit(question).await.unwrap_or_else(|| {
                tracing::debug!("the client cannot ask the person, or has failed to");
                Answer::Unavailable
            })
        })
    }
}

impl Host for ElicitationHost {
    fn event(&self, event: Event) {
        if matches!(event, Event::Policy { .. } | Event::Notice { .. } | Event::Warning { .. }) {
            (self.show)(event);
        }
    }
}
