//! Where requests go, with which key and how much patience, and whose dialect is spoken there.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// A server of models, and how to ask it.
#[derive(Clone)]
pub struct Endpoint {
    /// The URL that `/models` and the wire's own path hang from.
    pub base: Url,
    pub wire: Wire,
    pub key: Option<String>,
    pub connect_timeout: Duration,
    /// How long a reply may take to start, or go without growing.
    pub stall_timeout: Duration,
    /// Further attempts after the first.
    pub retries: u32,
    pub effort: Option<Effort>,
    /// The most tokens in one reply, reasoning included.
    pub max_output_tokens: Option<u64>,
}

/// How hard a model thinks. No model has every level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// The providers that need a request of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    OpenRouter,
    /// OpenAI and Anthropic themselves, which may reject OpenRouter's extensions.
    Vendor,
    /// Local servers, and gateways that may well lead to OpenRouter.
    Other,
}

impl Endpoint {
    /// A chat-completions server, with the default time-outs and retries.
    pub fn new(base: Url, key: Option<String>) -> Self {
        Self {
            base,
            wire: Wire::Chat,
            key,
            connect_timeout: Duration::from_secs(15),
            stall_timeout: Duration::from_secs(300),
            retries: 4,
            effort: None,
            max_output_tokens: None,
        }
    }

    /// Whether the server is on this machine.
    pub fn is_loopback(&self) -> bool {
        match self.base.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
            None => false,
        }
    }

    /// Whether the server is on this machine, or at Ollama's port of another.
    pub(super) fn may_be_ollama(&self) -> bool {
        self.wire == Wire::Chat && (self.is_loopback() || self.base.port() == Some(11_434))
    }

    pub(super) fn dialect(&self) -> Dialect {
        let host = self.base.host_str().unwrap_or_default().trim_end_matches('.');
        let within = |domain| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        if within("openrouter.ai") {
            Dialect::OpenRouter
        } else if within("openai.com") || within("anthropic.com") {
            Dialect::Vendor
        } else {
            Dialect::Other
        }
    }

    /// The server's name for messages: only scheme, host and port, since the rest of a URL may be secret.
    pub(super) fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// The key, without the line break that often comes along from a file.
    pub(super) fn token(&self) -> Option<&str> {
        self.key.as_deref().map(str::trim).filter(|key| !key.is_empty())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("origin", &self.origin())
            .field("wire", &self.wire)
            .field("has_key", &self.token().is_some())
            .field("connect_timeout", &self.connect_timeout)
            .field("stall_timeout", &self.stall_timeout)
            .field("retries", &self.retries)
            .finish()
    }
}

/// The protocol that an endpoint speaks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wire {
    /// Chat completions, as OpenRouter and most servers speak it
    #[default]
    Chat,
    /// OpenAI's Responses API
    Responses,
    /// Anthropic's Messages API
    Messages,
}
