//! Why one attempt failed, whether another is worth making, and what to tell the person if not.

use std::time::Duration;

use serde_json::Value;

use super::catalogue;
use super::endpoint::Endpoint;
use super::exchange::Error;
use super::message::nonempty;
use super::workaround::Workaround;

const MAX_DETAIL_CHARS: usize = 600;
/// Lower-case signs of an overflow. Statuses cannot be trusted here: it has been seen under 400, 500 and 502.
const OVERFLOW: [&str; 19] = [
    "context length of only",
    "greater than the context length",
    "cannot truncate prompt",
    "context length is only",
    "longer than the maximum model length",
    "maximum prompt length",
    "input is too long",
    "prompt too long",
    "exceeded max context length",
    "too_many_prompt_tokens",
    "request_too_large",
    "context_length_exceeded",
    "exceed_context_size_error",
    "maximum context length",
    "exceeds the available context size",
    "exceeds the context window",
    "exceed context limit",
    "prompt is too long",
    "exceeds the maximum number of tokens",
];
const UNKNOWN_MODEL: [&str; 7] = [
    "model_not_found",
    "not_found_error",
    "not a valid model",
    "invalid model",
    "model not exist",
    "decommissioned",
    "retired",
];

/// A failed attempt.
#[derive(Debug, thiserror::Error)]
#[error("{summary}")]
pub struct Fault {
    kind: Kind,
    summary: String,
    /// Foreign text, which may hold the key or terminal escapes until [`Fault::describe`] has cleaned it.
    detail: String,
    advice: &'static str,
    pub retry_after: Option<Duration>,
    pub workaround: Option<Workaround>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Transient,
    RateLimited,
    /// OpenRouter holds credit back for the requests that are under way, and frees it when they end.
    CreditReserved,
    UnknownModel,
    /// See [`Error::Rejected`].
    Rejected,
    Fatal,
    Overflow(Option<u64>),
}

impl Fault {
    /// A failure that may not happen again.
    pub fn transient(summary: impl Into<String>) -> Self {
        let advice = "try again, or choose another model";
        let summary = summary.into();
        Self { kind: Kind::Transient, summary, detail: String::new(), advice, retry_after: None, workaround: None }
    }

    /// A failure that the same request would only repeat.
    pub fn fatal(summary: impl Into<String>) -> Self {
        Self { kind: Kind::Fatal, ..Self::transient(summary) }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn advice(self, advice: &'static str) -> Self {
        Self { advice, ..self }
    }

    /// Reads a server's account of a failure. There is no `status` if it came inside a 200.
    pub fn reported(status: Option<u16>, body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let detail = detail_of(error, body);
        let metadata = &error["metadata"];
        let labels = [&error["code"], &error["type"], &error["param"], &metadata["error_type"], &metadata["reason"]];
        let signs = labels.into_iter().filter_map(nonempty).chain([detail.as_str()]).collect::<Vec<_>>();
        let signs = signs.join(" ").to_lowercase();
        let code = status.map(u64::from).or(error["code"].as_u64()).or_else(|| error["code"].as_str()?.parse().ok());

        let (mut kind, summary, advice) = classify(code, &signs);
        if OVERFLOW.iter().any(|sign| signs.contains(sign)) {
            kind = Kind::Overflow(error["n_ctx"].as_u64().or_else(|| stated_limit(&signs)).filter(|limit| *limit > 0));
        } else if let Some(retryable) = error["availability"]["retryable"].as_bool() {
            kind = match kind {
                Kind::Fatal | Kind::Rejected | Kind::UnknownModel if retryable => Kind::Transient,
                Kind::Transient | Kind::RateLimited | Kind::CreditReserved if !retryable => Kind::Fatal,
                agreed => agreed,
            };
        }
        let seconds = &metadata["headers"]["Retry-After"];
        Self {
            kind,
            summary: code.map_or_else(|| summary.to_owned(), |code| format!("{summary} ({code})")),
            detail: if error == "" { String::new() } else { detail },
            advice,
            retry_after: seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok()).map(Duration::from_secs),
            workaround: workaround_for(status, kind, &signs),
        }
    }

    pub fn is_unknown_model(&self) -> bool {
        self.kind == Kind::UnknownModel
    }

    /// How long to wait before retry number `retry`, counted from 1, or nothing if a retry cannot help.
    pub fn wait_before(&self, retry: u32) -> Option<Duration> {
        let (first_millis, factor, longest_seconds) = match self.kind {
            // Limits are per minute, so without a `Retry-After` four retries must last about that long.
            Kind::RateLimited | Kind::CreditReserved if self.retry_after.is_none() => (1500, 3, 45),
            Kind::Transient | Kind::RateLimited | Kind::CreditReserved => (250, 2, 16),
            Kind::Fatal | Kind::Rejected | Kind::UnknownModel | Kind::Overflow(_) => return None,
        };
        let grown =
            Duration::from_millis(first_millis).saturating_mul(u32::saturating_pow(factor, retry.saturating_sub(1)));
        // Jitter keeps agents that failed together from returning together.
        let jittered = grown.min(Duration::from_secs(longest_seconds)).mul_f64(0.9 + fastrand::f64() * 0.1);
        let most = Duration::from_secs(if self.kind == Kind::CreditReserved { 120 } else { 60 });
        Some(jittered.max(self.retry_after.unwrap_or_default().min(most)))
    }

    /// What went wrong, in one line that is safe to show and to log.
    pub fn describe(&self, endpoint: &Endpoint) -> String {
        // The key goes before the text is shortened, which might otherwise leave half of it.
        let detail = endpoint.token().map_or_else(|| self.detail.clone(), |key| self.detail.replace(key, "[key]"));
        let words = detail.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let detail: String = words.flat_map(|word| word.chars().chain([' '])).take(MAX_DETAIL_CHARS).collect();
        match detail.trim_end_matches([' ', '.']) {
            "" => self.summary.clone(),
            detail => format!("{}: {detail}", self.summary),
        }
    }

    /// `offered` are the models that the service lists, if they were asked for.
    pub fn into_error(self, endpoint: &Endpoint, model: &str, attempts: u32, offered: Vec<String>) -> Error {
        let message = self.describe(endpoint);
        let origin = endpoint.origin();
        let tries = if attempts > 1 { format!(" after {attempts} attempts") } else { String::new() };
        let failed = format!("no reply from {model} at {origin}{tries}: {message}; {}", self.advice);
        match self.kind {
            Kind::Overflow(limit) => Error::Overflow { message, limit },
            Kind::UnknownModel if !offered.is_empty() && offered.iter().all(|name| name != model) => {
                let nearest = catalogue::nearest(offered, model).join(", ");
                Error::UnknownModel(format!(
                    "{origin} has no model `{model}`, or has retired it. The nearest that it lists: {nearest}. \
                     Choose one with /model or --model, or with --policy-model for the policy model."
                ))
            }
            Kind::UnknownModel => Error::UnknownModel(failed),
            Kind::Rejected => Error::Rejected(failed),
            _ => Error::Failed(failed),
        }
    }
}

/// The server's own words for an `error`, which is all or part of `body`.
fn detail_of(error: &Value, body: &Value) -> String {
    let message = [&error["message"], &body["message"], &error["detail"], error].into_iter().find_map(nonempty);
    let detail = message.map_or_else(|| error.to_string(), str::to_owned);
    // OpenRouter's own message is often just "Provider returned error".
    match nonempty(&error["metadata"]["raw"]) {
        Some(raw) => format!("{detail}: {raw}"),
        None => detail,
    }
}

/// Only a refusal with a status gets a workaround. It came before any of the reply, so nothing has been shown that a
/// resend would void.
fn workaround_for(status: Option<u16>, kind: Kind, signs: &str) -> Option<Workaround> {
    let is_overflow = matches!(kind, Kind::Overflow(_));
    match (Workaround::for_message(signs), status) {
        // The message of an overflow may count the tokens of images.
        (Some(Workaround::DropImages), _) if is_overflow => None,
        // llama.cpp and Ollama report a model without vision as their own failure.
        (found @ Some(Workaround::NoImages), Some(500)) | (found, Some(400 | 404 | 422)) => found,
        // A gateway may limit a body to less than the service does.
        (_, Some(413)) if !is_overflow => Some(Workaround::DropImages),
        _ => None,
    }
}

/// The kind of a failure, its summary and the advice on it. `signs` are the server's labels and message, in lower case.
fn classify(code: Option<u64>, signs: &str) -> (Kind, &'static str, &'static str) {
    use Kind::{CreditReserved, Fatal, RateLimited, Transient, UnknownModel};
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| signs.contains(phrase));
    let later = "try again later, or choose another model";
    let out_of_credit = "the account is out of credit";
    let was_refused = "the request was refused";
    let check_tools = "check that the model and the endpoint support tool calls";
    let no_credit = (Fatal, out_of_credit, "add credit, or use another API key");
    let bad_key = (Fatal, "the API key is missing or was rejected", "set a valid key for this endpoint");
    let unknown = (UnknownModel, "the model or the URL was not found", "check the model's name and the base URL");
    let refused = (Fatal, was_refused, check_tools);
    let rate_limited = (RateLimited, "the rate limit was reached", later);
    match code {
        Some(402) if says(&["in_flight_budget_exhausted"]) => (CreditReserved, "other requests hold the credit", later),
        Some(402) if says(&["can only afford"]) => (Fatal, out_of_credit, "add credit, or lower llm.max_output_tokens"),
        Some(402) => no_credit,
        Some(400) if says(&["/v1/responses"]) => (Fatal, was_refused, "this model needs --api responses"),
        _ if says(&["insufficient_quota", "credit balance is too low"]) => no_credit,
        Some(401) => bad_key,
        None | Some(400) if says(&["invalid_api_key", "authentication_error"]) => bad_key,
        Some(404) => unknown,
        None | Some(400 | 410) if says(&UNKNOWN_MODEL) => unknown,
        Some(300..=399) => (Fatal, "the endpoint redirects, which is never followed", "set the base URL to its target"),
        Some(403) => (Fatal, "the request is forbidden", "check the key's permissions and the provider's rules"),
        Some(408 | 504) => (Transient, "the provider timed out", later),
        Some(429) => rate_limited,
        None if says(&["rate_limit"]) => rate_limited,
        Some(400) => (Kind::Rejected, was_refused, check_tools),
        Some(405..=499 | 501) => refused,
        None if says(&["invalid_request", "invalid_prompt", "permission_error", "billing_error"]) => refused,
        _ => (Transient, "the provider failed", later),
    }
}

/// The context size in an overflow message, as the servers word it.
fn stated_limit(message: &str) -> Option<u64> {
    let leads = [
        "maximum context length is ",
        "maximum context length of ",
        "context length of only ",
        "context length is only ",
        "maximum model length of ",
        "maximum prompt length is ",
        "n_ctx: ",
        "n_ctx (",
        "context size (",
        "allowed (",
        " > ",
    ];
    leads.into_iter().find_map(|lead| {
        let (_, rest) = message.split_once(lead)?;
        let number = rest.chars().take_while(|c| c.is_ascii_digit() || *c == ',');
        number.filter(char::is_ascii_digit).collect::<String>().parse().ok()
    })
}
