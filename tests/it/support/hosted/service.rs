//! What sets the services apart on any wire: their addresses, keys, models and errors.

use super::{Checked, Exchange, KEY, Rejection, Value, among, json, require, with};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    OpenRouter,
    OpenAi,
    Anthropic,
    DeepSeek,
    Gemini,
}
use Service::*;

pub struct Model {
    pub id: &'static str,
    pub context_size: u64,
    pub max_output: u64,
    /// For Claude, whether it takes adaptive thinking and an effort.
    pub reasons: bool,
}

const fn current(id: &'static str) -> Model {
    Model { id, context_size: 1_000_000, max_output: 128_000, reasons: true }
}

const fn older(id: &'static str, max_output: u64) -> Model {
    Model { id, context_size: 200_000, max_output, reasons: false }
}

/// Retired models, such as `gpt-5` and `claude-sonnet-4-5`, are as unknown as those that never were.
static MODELS: [(Service, Model); 14] = [
    (OpenRouter, current("~anthropic/claude-sonnet-latest")),
    (OpenRouter, current("anthropic/claude-haiku-5.5")),
    (OpenRouter, current("anthropic/claude-opus-5.5")),
    (OpenRouter, current("openai/gpt-6.2-sol")),
    (OpenAi, current("gpt-6.2-sol")),
    (OpenAi, current("gpt-6-luna")),
    (OpenAi, current("gpt-6-astra")),
    (OpenAi, older("gpt-4.1", 32_768)),
    (Anthropic, current("claude-sonnet-5-6")),
    (Anthropic, current("claude-haiku-5-5")),
    (Anthropic, current("claude-opus-5-5")),
    (Anthropic, older("claude-haiku-4-5", 64_000)),
    (DeepSeek, current("deepseek-v4-flash")),
    (Gemini, current("gemini-3.1-pro-preview")),
];

impl Service {
    pub fn host(self) -> &'static str {
        match self {
            OpenRouter => "openrouter.ai",
            OpenAi => "api.openai.com",
            Anthropic => "api.anthropic.com",
            DeepSeek => "api.deepseek.com",
            Gemini => "generativelanguage.googleapis.com",
        }
    }

    pub fn base_path(self) -> &'static str {
        match self {
            OpenRouter => "/api/v1",
            Gemini => "/v1beta/openai",
            _ => "/v1",
        }
    }

    pub fn key_variable(self) -> &'static str {
        match self {
            OpenRouter => "OPENROUTER_API_KEY",
            Anthropic => "ANTHROPIC_API_KEY",
            _ => "OPENAI_API_KEY",
        }
    }

    /// The names of its models: the one for coding first, then the small one if it has one.
    pub fn names(self) -> Vec<&'static str> {
        self.models().map(|model| model.id).collect()
    }

    /// What a person has to say besides the key.
    pub(super) fn flags(self) -> Vec<String> {
        let base = format!("https://{}{}", self.host(), self.base_path());
        match self {
            DeepSeek | Gemini => ["--api-base", &base, "--model", self.names()[0]].map(String::from).into(),
            _ => Vec::new(),
        }
    }

    fn models(self) -> impl Iterator<Item = &'static Model> {
        MODELS.iter().filter(move |(service, _)| *service == self).map(|(_, model)| model)
    }

    pub(super) fn model(self, name: &str) -> Checked<&'static Model> {
        self.models().find(|model| model.id == name).ok_or_else(|| match self {
            OpenRouter => Rejection::invalid(format!("{name} is not a valid model ID")),
            OpenAi => {
                let message = format!("The model `{name}` does not exist or you do not have access to it.");
                Rejection::new(404, "model_not_found", message)
            }
            Anthropic => Rejection::new(404, "not_found_error", format!("model: {name}")),
            DeepSeek => Rejection::invalid("Model Not Exist"),
            Gemini => Rejection::new(404, "NOT_FOUND", format!("models/{name} is not found for API version v1main")),
        })
    }

    pub(super) fn authenticate(self, request: &Exchange) -> Checked {
        let bearer = request.header("authorization").strip_prefix("Bearer ") == Some(KEY);
        if !(bearer || self == Anthropic && request.header("x-api-key") == KEY) {
            return Err(Rejection::new(401, "invalid_api_key", "Incorrect API key provided."));
        }
        if self == Anthropic && request.path != "/chat/completions" {
            let version = request.header("anthropic-version");
            require!(!version.is_empty(), "anthropic-version: header is required");
            require!(among(version, "2023-06-01 2026-10-21"), "anthropic-version: {version:?} is not a valid version");
        }
        Ok(())
    }

    pub(super) fn check_size(self, request: &Exchange, limit: u64) -> Checked {
        // OpenRouter counts the room that is asked for the reply as well.
        let reserved = request.body["max_tokens"].as_u64().filter(|_| self == OpenRouter);
        let tokens = request.tokens() + reserved.unwrap_or(0);
        let message = match self {
            _ if tokens <= limit => return Ok(()),
            OpenAi => "Your input exceeds the context window of this model.".to_owned(),
            Anthropic => format!("prompt is too long: {tokens} tokens > {limit} maximum"),
            Gemini => format!("The input token count exceeds the maximum number of tokens allowed ({limit})."),
            _ => format!("This endpoint's maximum context length is {limit} tokens. You requested about {tokens}."),
        };
        Err(Rejection::new(400, "context_length_exceeded", message))
    }

    pub(super) fn error(self, Rejection { status, code, message }: &Rejection) -> Value {
        match self {
            OpenRouter => json!({"error": {"code": status, "message": message}, "user_id": "user_1"}),
            OpenAi | DeepSeek => {
                json!({"error": {"message": message, "type": "invalid_request_error", "param": null, "code": code}})
            }
            Anthropic => {
                let kind = match status {
                    401 => "authentication_error",
                    404 => "not_found_error",
                    _ => "invalid_request_error",
                };
                json!({"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_1"})
            }
            Gemini => {
                json!([{"error": {"code": status, "message": message, "status": code.unwrap_or("INVALID_ARGUMENT")}}])
            }
        }
    }

    /// The answer to `GET /models` or `GET /models/NAME`.
    pub(super) fn catalogue(self, path: &str, context_size: Option<u64>, vision: bool) -> Checked<Value> {
        let entry = |model: &Model| self.entry(model, context_size.unwrap_or(model.context_size), vision);
        let (data, names): (Vec<_>, _) = (self.models().map(entry).collect(), self.names());
        match (self, path.split('?').next().and_then(|path| path.strip_prefix("/models"))) {
            (OpenRouter, Some("")) => Ok(json!({"data": data})),
            (Anthropic, Some("")) => {
                Ok(json!({"data": data, "has_more": false, "first_id": names.first(), "last_id": names.last()}))
            }
            (_, Some("")) => Ok(json!({"object": "list", "data": data})),
            (OpenAi | Anthropic, Some(name)) => self.model(name.trim_start_matches('/')).map(entry),
            _ => Err(Rejection::new(404, "unknown_url", "Not Found")),
        }
    }

    fn entry(self, &Model { id, max_output, reasons, .. }: &Model, size: u64, vision: bool) -> Value {
        match self {
            OpenRouter => json!({
                "id": id, "name": id, "context_length": size,
                "architecture": {"input_modalities": if vision { json!(["text", "image"]) } else { json!(["text"]) }},
                "pricing": {"prompt": "0.000003", "completion": "0.000015"},
                "top_provider": {"context_length": size, "max_completion_tokens": max_output},
                "supported_parameters": ["max_tokens", "reasoning", "tool_choice", "tools"],
            }),
            Anthropic => {
                let (new, old) = (json!({"supported": reasons}), json!({"supported": !reasons}));
                let levels = ["low", "medium", "high", "xhigh", "max"].map(|level| (level, new.clone()));
                json!({
                    "type": "model", "id": id, "display_name": id, "created_at": "2026-01-01T00:00:00Z",
                    "lifecycle": "active", "retires_at": null, "max_input_tokens": size, "max_tokens": max_output,
                    "capabilities": {
                        "thinking": {"supported": true, "types": {"adaptive": new, "enabled": old, "disabled": old}},
                        "image_input": {"supported": vision},
                        "effort": with(levels.into_iter().collect(), new),
                    },
                })
            }
            OpenAi => json!({"id": id, "object": "model", "created": 1, "owned_by": "system", "shutdown_date": null}),
            DeepSeek => json!({"id": id, "object": "model", "owned_by": "deepseek"}),
            Gemini => json!({"id": format!("models/{id}"), "object": "model", "owned_by": "google"}),
        }
    }
}
