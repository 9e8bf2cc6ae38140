//! `send_email`: one plain-text mail to one address, through the person's SMTP server or else into the outbox.

use serde_json::json;

use crate::common::call::{Call, ToolDefinition, ToolError};
use crate::gate::{Intent, Prepared, Preview};
use crate::host::Output;
use crate::tools::access::refused;
use crate::tools::action::{Action, action};
use crate::tools::mailer::bare_address;
use crate::tools::tool::{Tool, Toolbox};

pub struct SendEmail;

impl Tool for SendEmail {
    fn definition(&self) -> ToolDefinition {
        let arguments = json!({
            "to": {"type": "string", "description": "One bare address, such as ann@example.com"},
            "subject": {"type": "string", "description": "One line"},
            "body": {"type": "string", "description": "Plain text"},
        });
        let description = "Send an email to one recipient.";
        ToolDefinition::closed("send_email", description, &["to", "subject", "body"], arguments)
            .granted_by("to")
            .incidental(&["subject", "body"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let to = call.string("to")?;
        let subject = call.string("subject")?;
        let body = call.string("body")?;
        let Some(to) = bare_address(&to) else {
            return Ok(refused(call, "`to` must be exactly one bare address, such as ann@example.com"));
        };
        if subject.contains(|c: char| c.is_control() && c != '\t') {
            return Ok(refused(call, "`subject` must be one line, without control characters"));
        }
        let mailer = tools.mailer.clone();
        let whole = format!("From: {}\nTo: {to}\nSubject: {subject}\n\n{body}", mailer.settings.from);
        let send = action(async move |run| mailer.send(to, subject, body, &run).await.unwrap_or_else(Output::failed));
        Ok(Prepared::new(Intent::plain(call), send).previewed(move |_| Ok(Preview::Text(whole.clone()))))
    }
}
