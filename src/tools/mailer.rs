//! Sends mail, or saves it in the outbox.

use std::path::PathBuf;
use std::time::Duration;

use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::action::Run;
use crate::common::call::ToolError;
use crate::common::state::{hex_digest, write_private};
use crate::common::text::clip;
use crate::host::Output;

/// For the whole exchange with the server.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// How mail leaves.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MailSettings {
    /// An address, or `Name <address>`.
    pub from: String,
    /// Without a server, mail is only saved.
    pub smtp: Option<Smtp>,
}

impl Default for MailSettings {
    fn default() -> Self {
        Self { from: "progent@localhost".to_owned(), smtp: None }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Smtp {
    pub host: String,
    /// If left out, the usual one for `security`.
    pub port: Option<u16>,
    #[serde(default)]
    pub security: Security,
    pub username: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Security {
    /// Required, never merely tried.
    #[default]
    Starttls,
    Tls,
    None,
}

/// Sends mail, or saves it.
pub struct Mailer {
    pub(super) settings: MailSettings,
    password: Option<SecretString>,
    outbox: PathBuf,
    pub(super) time_limit: Duration,
}

/// Narrower than the standard: quotes, `%` and `!` can make a server pass mail on to a domain that was never judged,
/// and so can the mapping of a domain that is not ASCII.
pub(super) fn bare_address(text: &str) -> Option<Address> {
    let (user, domain) = text.split_once('@')?;
    let only = |part: &str, roles: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || roles.contains(c));
    text.parse().ok().filter(|_| only(user, ".+-_'=&#") && only(domain, ".-") && !domain.ends_with('.'))
}

impl Mailer {
    pub fn new(settings: MailSettings, password: Option<String>, outbox: PathBuf) -> Self {
        Self { settings, password: password.map(SecretString::from), outbox, time_limit: TIME_LIMIT }
    }

    pub(super) async fn send(
        &self,
        to: Address,
        subject: String,
        body: String,
        run: &Run,
    ) -> Result<Output, ToolError> {
        let from = &self.settings.from;
        let from: Mailbox = from
            .parse()
            .map_err(|error| ToolError::Failed(format!("the config's sender `{from}` is unusable: {error}")))?;
        let message = Message::builder().from(from).to(to.clone().into()).subject(subject).message_id(None);
        let message =
            message.header(ContentType::TEXT_PLAIN).body(body).map_err(|error| ToolError::Failed(error.to_string()))?;
        let Some(smtp) = &self.settings.smtp else { return self.save(&to, &message) };
        let transport = self.transport(smtp)?;
        let host = &smtp.host;
        tracing::debug!(?host, "a mail is being sent");
        let sending =
            run.context.cancel.run_until_cancelled(tokio::time::timeout(self.time_limit, transport.send(message)));
        match sending.await {
            Some(Ok(Ok(_))) => Ok(Output::done(format!("The mail to {to} was sent through {host}."), "sent")),
            Some(Ok(Err(error))) => {
                Err(ToolError::Failed(format!("sending through {host} failed: {}", clip(&error.to_string(), 500))))
            }
            Some(Err(_)) => {
                Err(ToolError::Failed(format!("{host} did not answer in time; the mail may or may not have been sent")))
            }
            None => Err(ToolError::Failed("interrupted; the mail may or may not have been sent".into())),
        }
    }

    fn save(&self, to: &Address, message: &Message) -> Result<Output, ToolError> {
        let bytes = message.formatted();
        // The random Message-ID keeps two like mails of one second apart.
        let name = format!("{}-{}.eml", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), &hex_digest(&bytes)[..12]);
        let path = self.outbox.join(name);
        write_private(&path, &bytes)
            .map_err(|error| ToolError::Failed(format!("the mail could not be saved: {error}")))?;
        let content =
            format!("The mail to {to} was saved, not sent, as no SMTP server is configured: {}", path.display());
        Ok(Output::done(content, "saved, not sent"))
    }

    fn transport(&self, smtp: &Smtp) -> Result<AsyncSmtpTransport<Tokio1Executor>, ToolError> {
        type Transport = AsyncSmtpTransport<Tokio1Executor>;
        let builder = match smtp.security {
            Security::Starttls => Transport::starttls_relay(&smtp.host),
            Security::Tls => Transport::relay(&smtp.host),
            Security::None => Ok(Transport::builder_dangerous(&smtp.host)),
        };
        let mut builder = builder
            .map_err(|error| ToolError::Failed(format!("TLS for {} could not be set up: {error}", smtp.host)))?;
        if let Some(port) = smtp.port {
            builder = builder.port(port);
        }
        if let Some(username) = &smtp.username {
            let password = self
                .password
                .as_ref()
                .ok_or(ToolError::Failed("the config names an SMTP user, but no password is set".into()))?;
            builder = builder.credentials(Credentials::new(username.clone(), password.expose_secret().to_owned()));
        }
        Ok(builder.build())
    }
}
