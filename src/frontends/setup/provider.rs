//! Picks the endpoint, the key that may go to it, and the models. The default models stand here alone.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use url::Url;

use super::settings::Settings;
use crate::common::secret_values::SecretValues;
use crate::model::{Endpoint, Wire};
use crate::secrets::MIN_KEY_BYTES;

#[derive(Debug)]
pub struct Provider {
    pub name: &'static str,
    /// The variable that holds its key.
    pub key: &'static str,
    base: &'static str,
    wire: Wire,
    model: &'static str,
    /// A small, fast model.
    policy_model: &'static str,
}

/// Only OpenRouter has aliases that follow new releases, and only the one for Sonnet is documented.
static PROVIDERS: [Provider; 3] = [
    Provider {
        name: "openrouter",
        key: "OPENROUTER_API_KEY",
        base: "https://openrouter.ai/api/v1",
        wire: Wire::Chat,
        model: "~anthropic/claude-sonnet-latest",
        policy_model: "anthropic/claude-haiku-5.5",
    },
    Provider {
        name: "openai",
        key: "OPENAI_API_KEY",
        base: "https://api.openai.com/v1",
        wire: Wire::Responses,
        model: "gpt-6.2-sol",
        policy_model: "gpt-6-luna",
    },
    Provider {
        name: "anthropic",
        key: "ANTHROPIC_API_KEY",
        base: "https://api.anthropic.com/v1",
        wire: Wire::Messages,
        model: "claude-sonnet-5-6",
        policy_model: "claude-haiku-5-5",
    },
];

/// Where the two models are, and what they are called.
pub struct Models {
    pub endpoint: Endpoint,
    pub acting: String,
    pub policy: String,
}

/// There is no key and no local endpoint. The text explains the ways to get going.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct NoKey {
    text: String,
    /// Those whose key would be used. The settings may have chosen one.
    pub providers: &'static [Provider],
}

pub fn secret_names() -> impl Iterator<Item = &'static str> {
    PROVIDERS.iter().map(|provider| provider.key).chain(["PROGENT_SMTP_PASSWORD"])
}

impl Settings {
    pub fn models(&self) -> Result<Models> {
        let llm = &self.config.llm;
        let parse = |base: &str| {
            let url = Url::parse(base).ok().filter(Url::has_host);
            url.with_context(|| format!("`{base}` is no endpoint; write it like http://localhost:11434/v1"))
        };
        let named = llm.api_base.as_deref().map(parse).transpose()?;
        let by_host = |p: &&Provider| {
            named.as_ref().is_some_and(|url| Url::parse(p.base).is_ok_and(|own| own.host() == url.host()))
        };
        let by_name = |p: &&Provider| llm.provider.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(p.name));
        let chosen = PROVIDERS.iter().find(by_host).or_else(|| PROVIDERS.iter().find(by_name));
        if let (None, None, Some(name)) = (chosen, &named, &llm.provider) {
            bail!("unknown llm.provider `{name}`; write openrouter, openai or anthropic, or set llm.api_base");
        }
        let provider =
            chosen.or_else(|| PROVIDERS.iter().find(|p| self.variable(p.key).is_some())).unwrap_or(&PROVIDERS[0]);
        let endpoint = Endpoint {
            wire: llm.api.unwrap_or(if named.is_some() { Wire::Chat } else { provider.wire }),
            base: named.map_or_else(|| parse(provider.base), Ok)?,
            key: self.variable(provider.key),
            connect_timeout: Duration::from_secs(llm.connect_timeout.into()),
            stall_timeout: Duration::from_secs(llm.stall_timeout.into()),
            retries: llm.retries,
            effort: llm.effort,
            max_output_tokens: llm.max_output_tokens,
        };
        if endpoint.key.is_none() && !endpoint.is_loopback() {
            bail!(NoKey { text: self.no_key(provider), providers: chosen.map_or(&PROVIDERS, std::slice::from_ref) });
        }
        let (acting, policy) = match &llm.model {
            Some(named) => (named.as_str(), named.as_str()),
            None if endpoint.key.is_some() => (provider.model, provider.policy_model),
            None => ("local", "local"),
        };
        let policy = self.config.policy.model.as_deref().unwrap_or(policy);
        Ok(Models { endpoint, acting: acting.to_owned(), policy: policy.to_owned() })
    }

    /// Every key that we know of, bar placeholders so short that striking them would mangle ordinary text.
    pub fn secrets(&self) -> SecretValues {
        self.secret_values.get_or_init(|| SecretValues::with_keys(self.keys())).clone()
    }

    fn keys(&self) -> Vec<String> {
        let own = secret_names().filter_map(|name| self.variable(name)).filter(|key| key.len() >= MIN_KEY_BYTES);
        let bound = self.config.network.credentials.iter().filter_map(|binding| self.variable(&binding.env));
        own.chain(bound.filter(|value| value.len() >= crate::network::MIN_SECRET_BYTES)).collect()
    }

    /// The variables of our keys, and any other into which a key was copied.
    pub fn key_variables(&self) -> Vec<OsString> {
        let keys = self.keys();
        let copies =
            std::env::vars_os().filter(|(_, value)| keys.iter().any(|key| value.to_string_lossy().contains(key)));
        let bound = self.config.network.credentials.iter().map(|binding| (&binding.env).into());
        copies.map(|(name, _)| name).chain(secret_names().map(Into::into)).chain(bound).collect()
    }

    /// For a person who has put their key in the project's `.env`.
    pub fn hint_at_unread_keys(&self) -> Option<&'static str> {
        let is_there = Path::new(".env").canonicalize().is_ok_and(|found| found != self.env_path);
        is_there.then_some("The .env in this folder is not read unasked; pass --env-file .env to use it.")
    }

    fn no_key(&self, provider: &Provider) -> String {
        let hint = self.hint_at_unread_keys().map(|hint| format!("\n\n{hint}")).unwrap_or_default();
        format!(
            "No API key is set. There are two ways to get going:\n\n\
            \x20 1. A hosted model: put {}=… in {}\n\
            \x20    (OPENROUTER_API_KEY, OPENAI_API_KEY and ANTHROPIC_API_KEY all work).\n\
            \x20 2. A local endpoint, with no key: --api-base http://localhost:11434/v1 --model NAME{hint}\n\n\
            `progent demo` needs neither: it plays a scripted model against the real policy and sandbox.",
            provider.key,
            self.env_path.display(),
        )
    }
}
