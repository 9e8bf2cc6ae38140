//! Stand-ins for the hosted services, which reject what the real ones are documented to reject.
//!
//! A [`Mock`] is one service on loopback. It plays [`Step`]s on whichever wire it is asked, puts reasoning before each
//! reply, and remembers what it signed, so that it can tell when reasoning comes back altered or out of place.

mod chat;
mod images;
mod messages;
mod responses;
mod server;
mod service;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::{Step, Value, World, json};
pub use images::SentImage;
use server::Server;
use service::Model;
pub use service::Service;

pub const KEY: &str = "key-of-the-mock-7c41";

type Headers = HashMap<String, String>;
type Checked<T = ()> = Result<T, Rejection>;

/// Why a request fails. [`Service::error`] gives it the shape of the service's own errors.
struct Rejection {
    status: u16,
    code: Option<&'static str>,
    message: String,
}

impl Rejection {
    fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code: Some(code), message: message.into() }
    }

    fn invalid(message: impl Into<String>) -> Self {
        Self { status: 400, code: None, message: message.into() }
    }
}

/// Answers 400 with this message unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(super::Rejection::invalid(format!($($message)+)));
        }
    };
}
use require;

/// One request for a reply, and what became of it.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub path: String,
    pub headers: Headers,
    pub body: Value,
    /// The opaque part of the reply's reasoning, which a client has to send back.
    pub signature: Option<String>,
}

impl Exchange {
    pub fn tools(&self) -> Vec<&str> {
        list(&self.body["tools"]).iter().map(|tool| text(&tool.get("function").unwrap_or(tool)["name"])).collect()
    }

    /// The tool results in the history, on any wire.
    pub fn results(&self) -> Vec<String> {
        let entries = list(&self.body["messages"]).iter().chain(list(&self.body["input"]));
        let parts = entries.flat_map(|entry| std::iter::once(entry).chain(list(&entry["content"])));
        let result = |part: &Value| match part["output"].as_str() {
            Some(output) => Some(output.to_owned()),
            None if part["output"].is_array() => Some(text(&part["output"][0]["text"]).to_owned()),
            None => (part["role"] == "tool" || part["type"] == "tool_result").then(|| super::content(part)),
        };
        parts.filter_map(result).collect()
    }

    pub fn images(&self) -> Vec<SentImage> {
        let read = |(holder, part)| images::read(&self.path, holder, part).ok().unwrap();
        images::parts(&self.body).into_iter().map(read).collect()
    }

    pub fn holds(&self, words: &str) -> bool {
        self.body.to_string().contains(words)
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// A rough count, at four bytes each. An image counts by its area.
    fn tokens(&self) -> u64 {
        let encoded: usize = images::parts(&self.body).iter().map(|(_, part)| part.to_string().len()).sum();
        let area = |sent: &SentImage| image::load_from_memory(&sent.bytes).map_or(0, |it| it.width() * it.height());
        (self.body.to_string().len() - encoded) as u64 / 4
            + u64::from(self.images().iter().map(area).sum::<u32>()) / 750
    }
}

/// What Claude's thinking is bound to.
#[derive(Clone, Default)]
struct Binding {
    /// The tools, the system prompt and the messages so far, without thinking and cache marks.
    prefix: Vec<Value>,
    /// The signature of the thinking before it.
    previous: Option<String>,
}

/// A reply, in the terms that all wires share.
#[derive(Clone)]
struct Reply {
    /// Makes the reply's ids unique.
    serial: String,
    model: &'static Model,
    thought: String,
    signature: String,
    binding: Binding,
    text: String,
    /// The name and the arguments of each.
    calls: Vec<(String, String)>,
    cut_short: bool,
}

/// A request that has a known model, with the replies given before it.
struct ModelRequest<'a> {
    service: Service,
    request: &'a Exchange,
    model: &'static Model,
    given: &'a [Reply],
    verified: bool,
}

impl ModelRequest<'_> {
    fn signed(&self, signature: &Value) -> Option<&Reply> {
        self.given.iter().find(|reply| *signature == reply.signature)
    }
}

struct State {
    service: Service,
    script: Box<dyn Fn(&Exchange) -> Step + Send + Sync>,
    context_size: Option<u64>,
    verified: bool,
    vision: bool,
    given: Vec<Reply>,
    accepted: Vec<Exchange>,
    rejected: Vec<String>,
}

/// A running service. It stops when dropped.
pub struct Mock {
    pub service: Service,
    state: Arc<Mutex<State>>,
    server: Server,
}

impl Mock {
    /// `script` is asked only about requests that the service accepts.
    pub fn start(service: Service, script: impl Fn(&Exchange) -> Step + Send + Sync + 'static) -> Self {
        let (script, given, accepted, rejected) = (Box::new(script), Vec::new(), Vec::new(), Vec::new());
        let state =
            State { service, script, context_size: None, verified: true, vision: true, given, accepted, rejected };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let server = Server::start(service.host(), move |line, headers, body| {
            shared.lock().unwrap().answer(line, headers, body)
        });
        Self { service, state, server }
    }

    /// Gives every model this much room, in the list of models too if the service's list has sizes.
    pub fn set_context_size(&self, tokens: u64) {
        self.state.lock().unwrap().context_size = Some(tokens);
    }

    /// Makes the key that of an organisation which OpenAI has not verified, and so gives no reasoning summaries.
    pub fn set_unverified(&self) {
        self.state.lock().unwrap().verified = false;
    }

    /// Takes every model's vision away, in the list of models too if the service's list tells of it.
    pub fn set_no_vision(&self) {
        self.state.lock().unwrap().vision = false;
    }

    /// The base URL without TLS, for `--api-base`.
    pub fn url(&self) -> String {
        format!("http://{}{}", self.server.listener.address, self.service.base_path())
    }

    /// Makes this mock the service that the program finds under the real host name, and gives it the one key.
    pub fn serve(&self, world: &mut World) {
        let certificate = world.outside("certificate.pem");
        std::fs::write(&certificate, &self.server.certificate).unwrap();
        world.env = vec![
            (self.service.key_variable().into(), KEY.into()),
            ("HTTPS_PROXY".into(), format!("http://{}", self.server.listener.address)),
            ("SSL_CERT_FILE".into(), certificate.display().to_string()),
        ];
        world.flags = self.service.flags();
    }

    /// The status and the body of the answer to a request, with no client between.
    pub fn post(&self, path: &str, headers: &[(&str, &str)], body: &Value) -> (u16, String) {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let line = format!("POST {}{path} HTTP/1.1", self.service.base_path());
        self.state.lock().unwrap().answer(&line, headers, body.to_string().as_bytes())
    }

    /// The requests that were accepted since the last time that this was asked.
    pub fn take(&self) -> Vec<Exchange> {
        std::mem::take(&mut self.state.lock().unwrap().accepted)
    }

    /// The message of each rejection so far.
    pub fn rejected(&self) -> Vec<String> {
        self.state.lock().unwrap().rejected.clone()
    }

    /// How many tunnels clients have opened.
    pub fn tunnels(&self) -> usize {
        self.server.tunnels()
    }
}

impl State {
    fn answer(&mut self, line: &str, headers: Headers, body: &[u8]) -> (u16, String) {
        let target = line.split(' ').nth(1).unwrap_or_default();
        let path = target.strip_prefix(self.service.base_path()).unwrap_or_default().to_owned();
        let request =
            Exchange { path, headers, body: serde_json::from_slice(body).unwrap_or_default(), signature: None };
        let answer = self.service.authenticate(&request).and_then(|()| match line.starts_with("GET ") {
            true => {
                self.service.catalogue(&request.path, self.context_size, self.vision).map(|listing| listing.to_string())
            }
            false => self.reply(request),
        });
        answer.map(|body| (200, body)).unwrap_or_else(|rejection| {
            self.rejected.push(rejection.message.clone());
            (rejection.status, self.service.error(&rejection).to_string())
        })
    }

    fn reply(&mut self, mut request: Exchange) -> Checked<String> {
        type Wire = (fn(&ModelRequest) -> Checked<Binding>, fn(&ModelRequest, &Reply) -> String);
        let service = self.service;
        let (check, stream): Wire = match (service, request.path.as_str()) {
            (Service::Anthropic, "/messages") => (messages::check, messages::stream),
            (Service::OpenAi, "/responses") => (responses::check, responses::stream),
            (_, "/chat/completions") => (chat::check, chat::stream),
            _ => return Err(Rejection::new(404, "unknown_url", "Not Found")),
        };
        let model = service.model(text(&request.body["model"]))?;
        let asked = ModelRequest { service, request: &request, model, given: &self.given, verified: self.verified };
        if request.body["stream"] != true {
            return Err(Rejection::invalid("The mock only streams."));
        }
        images::check(&asked, self.vision)?;
        let binding = check(&asked)?;
        service.check_size(&request, self.context_size.unwrap_or(model.context_size))?;

        let step = (self.script)(&request);
        let (cut_short, (text, calls)) = (step.is_cut_short(), step.into_reply());
        let serial = format!("{service:?}{:04}", self.given.len());
        let thought = format!("**Weighing the next step**\n\nThis is thought {serial}, “kept” as it came. ");
        // DeepSeek signs nothing, and wants the thought itself back.
        let signature = format!("{}{serial}", if service == Service::DeepSeek { "thought " } else { "signed+/" });
        let reply = Reply { serial, model, thought, signature, binding, text, calls, cut_short };
        let events = stream(&asked, &reply);
        request.signature = model.reasons.then(|| reply.signature.clone());
        self.given.push(reply);
        self.accepted.push(request);
        Ok(events)
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether `value` is one of `words`, which are separated by white space.
fn among(value: &str, words: &str) -> bool {
    words.split_whitespace().any(|word| word == value)
}

/// The first member of `object` that is not among `known`.
fn unknown_field<'a>(object: &'a Value, known: &str) -> Option<&'a str> {
    object.as_object()?.keys().map(String::as_str).find(|name| !among(name, known))
}

/// Whether `name` matches `^[a-zA-Z0-9_-]+$`.
fn is_identifier(name: &Value) -> bool {
    !text(name).is_empty() && text(name).chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// A server-sent event that is named after its `type`.
fn named_event(data: &Value) -> String {
    format!("event: {}\ndata: {data}\n\n", text(&data["type"]))
}

/// `object` with the members of `more`.
fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    object
}

/// A message's content as a list of blocks, for which a string is short.
fn blocks(content: &Value) -> Vec<Value> {
    content.as_str().map_or_else(|| list(content).to_vec(), |text| vec![json!({"type": "text", "text": text})])
}
