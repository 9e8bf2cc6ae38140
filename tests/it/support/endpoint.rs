//! A scripted OpenAI-compatible server on loopback.
//!
//! It streams as awkwardly as OpenRouter does, and like OpenAI it refuses a history whose tool calls and results do
//! not pair up. Such a refusal uses no step. A request beyond the end of the script gets a 400.

#![allow(dead_code, clippy::unwrap_used, reason = "test support, of which each user needs only a part")]

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

const KEEP_ALIVE: &str = ": OPENROUTER PROCESSING\n\n";

/// The answer to one chat request.
#[derive(Clone, Debug)]
pub struct Step {
    body: Body,
    finish: Option<String>,
    tokens: (u64, u64),
    headers: Vec<(String, String)>,
    delay: Duration,
    ending: Ending,
}

#[derive(Clone, Debug)]
enum Body {
    Reply { text: String, calls: Vec<(String, String)> },
    Raw(Vec<Vec<u8>>),
    Status(u16, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Clean,
    Cut,
    Stall,
}

impl Step {
    fn new(body: Body) -> Self {
        Self {
            body,
            finish: None,
            tokens: (100, 10),
            headers: Vec::new(),
            delay: Duration::ZERO,
            ending: Ending::Clean,
        }
    }

    /// A reply in words.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Body::Reply { text: text.into(), calls: Vec::new() })
    }

    /// One tool call.
    pub fn call(name: &str, arguments: Value) -> Self {
        Self::calls([(name, arguments)])
    }

    /// Several tool calls in one reply.
    pub fn calls<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let calls = calls.into_iter().map(|(name, arguments)| (name.to_owned(), arguments.to_string())).collect();
        Self::new(Body::Reply { text: String::new(), calls })
    }

    /// One tool call whose arguments need not be JSON.
    pub fn raw_call(name: &str, arguments: &str) -> Self {
        Self::new(Body::Reply { text: String::new(), calls: vec![(name.into(), arguments.into())] })
    }

    /// A response that is not streamed, labelled as JSON.
    pub fn status(code: u16, body: impl ToString) -> Self {
        Self::new(Body::Status(code, body.to_string()))
    }

    /// Exactly these events, then `[DONE]`.
    pub fn chunks(chunks: impl IntoIterator<Item = Value>) -> Self {
        Self::raw(chunks.into_iter().map(event).chain([event("[DONE]")]))
    }

    /// Exactly these bytes, one write each.
    pub fn raw(pieces: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self::new(Body::Raw(pieces.into_iter().map(Into::into).collect()))
    }

    /// Puts words before the calls.
    pub fn saying(mut self, words: &str) -> Self {
        if let Body::Reply { text, .. } = &mut self.body {
            *text = words.into();
        }
        self
    }

    /// Waits before answering.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sets `finish_reason`.
    pub fn finish(self, reason: &str) -> Self {
        Self { finish: Some(reason.into()), ..self }
    }

    /// Sets the token counts, which are otherwise 100 and 10. The cost is always 0.001.
    pub fn usage(self, input: u64, output: u64) -> Self {
        Self { tokens: (input, output), ..self }
    }

    /// Adds a response header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_lowercase(), value.into()));
        self
    }

    /// Drops the connection where the reply would have finished.
    pub fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// Sends only keep-alives from where the reply would have finished, until the client hangs up.
    pub fn stall(self) -> Self {
        Self { ending: Ending::Stall, ..self }
    }

    /// Whether the reply ends at the model's length limit.
    pub fn is_cut_short(&self) -> bool {
        self.finish.as_deref() == Some("length")
    }

    /// The words, and the name and arguments of each call, for a server that streams them in its own way.
    pub fn into_reply(self) -> (String, Vec<(String, String)>) {
        let Body::Reply { text, calls } = self.body else { unreachable!("only a reply fits every wire") };
        (text, calls)
    }

    fn events(&self, text: &str, calls: &[(String, String)], ids: &AtomicUsize) -> Vec<Vec<u8>> {
        let delta = |delta: Value| event(chunk(delta, None));
        let mut events = vec![KEEP_ALIVE.into(), delta(json!({"role": "assistant", "content": ""}))];
        events.extend(thirds(text).into_iter().map(|piece| delta(json!({"content": piece}))));
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let id = format!("call_{}", ids.fetch_add(1, SeqCst) + 1);
            let head =
                json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}});
            events.extend([delta(json!({"content": null, "tool_calls": [head]})), KEEP_ALIVE.into()]);
            for piece in thirds(arguments) {
                events.push(delta(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})));
            }
        }
        if self.ending == Ending::Clean {
            let reason = self.finish.as_deref().unwrap_or(if calls.is_empty() { "stop" } else { "tool_calls" });
            let (input, output) = self.tokens;
            let usage = json!({"prompt_tokens": input, "completion_tokens": output, "cost": 0.001});
            events.push(event(chunk(json!({"content": ""}), Some(reason))));
            events.extend([event(json!({"choices": [], "usage": usage})), event("[DONE]")]);
        }
        events.into_iter().map(String::into_bytes).collect()
    }
}

/// A stream chunk, for [`Step::chunks`].
pub fn chunk(delta: Value, finish: Option<&str>) -> Value {
    json!({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
}

/// A server-sent event, for [`Step::raw`].
pub fn event(data: impl std::fmt::Display) -> String {
    format!("data: {data}\n\n")
}

/// The text of a message in a request, whether it is a string or, as for prompt caching, a list of blocks.
pub fn content(message: &Value) -> String {
    match &message["content"] {
        Value::Array(blocks) => blocks.iter().filter_map(|block| block["text"].as_str()).collect(),
        text => text.as_str().unwrap_or_default().into(),
    }
}

/// The pieces in which a text is streamed.
pub fn thirds(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    chars.chunks(chars.len().div_ceil(3).max(1)).map(String::from_iter).collect()
}

/// The running server. It stops when dropped.
pub struct Endpoint {
    listener: Listener,
    state: Arc<State>,
}

struct State {
    answer: Box<dyn Fn(&Value) -> Step + Send + Sync>,
    seen: Mutex<Vec<(Value, HashMap<String, String>)>>,
    context_size: Mutex<Option<u64>>,
    loaded_size: Mutex<Option<u64>>,
    list_delay: Mutex<Duration>,
    ids: AtomicUsize,
    hang_ups: AtomicUsize,
}

impl Endpoint {
    /// Answers with these steps in order.
    pub fn script(steps: Vec<Step>) -> Self {
        let steps = Mutex::new(VecDeque::from(steps));
        Self::with(move |_| steps.lock().unwrap().pop_front().unwrap_or_else(|| refusal(400, "the script has ended")))
    }

    /// Answers by looking at the body of each request.
    pub fn with(answer: impl Fn(&Value) -> Step + Send + Sync + 'static) -> Self {
        let state = Arc::new(State {
            answer: Box::new(answer),
            seen: Mutex::default(),
            context_size: Mutex::default(),
            loaded_size: Mutex::default(),
            list_delay: Mutex::default(),
            ids: AtomicUsize::new(0),
            hang_ups: AtomicUsize::new(0),
        });
        let serving = state.clone();
        Self { listener: Listener::start(move |stream, stopped| serving.serve(&stream, stopped)), state }
    }

    /// The base URL, ending in `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.listener.address)
    }

    /// The bodies of the chat requests so far.
    pub fn requests(&self) -> Vec<Value> {
        self.state.seen.lock().unwrap().iter().map(|(body, _)| body.clone()).collect()
    }

    /// The headers of the same requests, with names in lower case.
    pub fn headers(&self) -> Vec<HashMap<String, String>> {
        self.state.seen.lock().unwrap().iter().map(|(_, headers)| headers.clone()).collect()
    }

    /// Makes `GET /models`, otherwise a 404, give this size for a model of any name.
    pub fn set_context_size(&self, tokens: u64) {
        *self.state.context_size.lock().unwrap() = Some(tokens);
    }

    /// Makes it tell this size as Ollama does: for the model `local`, once a request has loaded that.
    pub fn set_loaded_size(&self, tokens: u64) {
        *self.state.loaded_size.lock().unwrap() = Some(tokens);
    }

    /// Makes `GET /models` take this long.
    pub fn delay_list(&self, delay: Duration) {
        *self.state.list_delay.lock().unwrap() = delay;
    }

    /// How many responses the client was seen to abandon.
    pub fn hang_ups(&self) -> usize {
        self.state.hang_ups.load(SeqCst)
    }
}

/// Serves each connection to a loopback port on a thread of its own, until it is dropped. `serve` is given
/// the flag that is set then.
pub struct Listener {
    pub address: SocketAddr,
    stopped: Arc<AtomicBool>,
}

impl Listener {
    pub fn start(serve: impl Fn(TcpStream, &AtomicBool) -> io::Result<()> + Clone + Send + 'static) -> Self {
        let (socket, stopped) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicBool>::default());
        let listener = Self { address: socket.local_addr().unwrap(), stopped: stopped.clone() };
        thread::spawn(move || {
            for stream in socket.incoming().take_while(|_| !stopped.load(SeqCst)).flatten() {
                let (serve, stopped) = (serve.clone(), stopped.clone());
                thread::spawn(move || stream.set_nodelay(true).and_then(|()| serve(stream, &stopped)));
            }
        });
        listener
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        // Wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

impl State {
    fn serve(&self, stream: &TcpStream, stopped: &AtomicBool) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        while let Some((start, headers, body)) = read_request(&mut reader)? {
            let step = self.route(&start, headers, &body);
            self.respond(stream, &step, stopped).inspect_err(|_| _ = self.hang_ups.fetch_add(1, SeqCst))?;
            if step.ending != Ending::Clean {
                break;
            }
        }
        Ok(())
    }

    fn route(&self, start: &str, headers: HashMap<String, String>, body: &[u8]) -> Step {
        if start.starts_with("GET /v1/models ")
            && let Some(size) = *self.context_size.lock().unwrap()
        {
            let list = json!({"data": [{"id": "scripted", "meta": {"n_ctx": size}}]});
            return Step::status(200, list).after(*self.list_delay.lock().unwrap());
        }
        if start.starts_with("GET /api/ps ") {
            let size = self.loaded_size.lock().unwrap().filter(|_| !self.seen.lock().unwrap().is_empty());
            let models = Vec::from_iter(size.map(|size| json!({"name": "local:latest", "context_length": size})));
            return Step::status(200, json!({"models": models}));
        }
        if !start.starts_with("POST /v1/chat/completions ") {
            return refusal(404, "not found");
        }
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        self.seen.lock().unwrap().push((body.clone(), headers));
        check_history(&body).map_or_else(|why| refusal(400, why), |()| (self.answer)(&body))
    }

    fn respond(&self, mut stream: &TcpStream, step: &Step, stopped: &AtomicBool) -> io::Result<()> {
        thread::sleep(step.delay);
        let (code, media, pieces) = match &step.body {
            Body::Status(code, body) => (*code, "application/json", vec![body.clone().into_bytes()]),
            Body::Raw(pieces) => (200, "text/event-stream", pieces.clone()),
            Body::Reply { text, calls } => (200, "text/event-stream", step.events(text, calls, &self.ids)),
        };
        let mut headers = HashMap::from([("content-type", media), ("transfer-encoding", "chunked")]);
        headers.extend(step.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        stream.write_all(format!("HTTP/1.1 {code} Scripted\r\n{headers}\r\n").as_bytes())?;

        let mut send =
            |bytes: &[u8]| stream.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
        // An empty piece is how a chunked body ends.
        pieces.iter().filter(|piece| !piece.is_empty()).try_for_each(|piece| send(piece))?;
        while step.ending == Ending::Stall && !stopped.load(SeqCst) {
            send(KEEP_ALIVE.as_bytes())?;
            thread::sleep(Duration::from_millis(10));
        }
        if step.ending == Ending::Clean { send(b"") } else { Ok(()) }
    }
}

/// The request line, the headers with their names in lower case, and the body.
type Request = (String, HashMap<String, String>, Vec<u8>);

/// The next request on a connection, unless the client has closed it.
pub fn read_request(reader: &mut impl BufRead) -> io::Result<Option<Request>> {
    let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let Some(start) = lines.next() else { return Ok(None) };
    let headers: HashMap<_, _> = lines
        .filter_map(|line| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into())))
        .collect();
    let length = headers.get("content-length").and_then(|length: &String| length.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok(Some((start, headers, body)))
}

fn refusal(code: u16, message: &str) -> Step {
    Step::status(code, json!({"error": {"code": code, "message": message}}))
}

/// Whether the calls and the results of a chat request pair up.
pub fn check_history(body: &Value) -> Result<(), &'static str> {
    const UNANSWERED: &str = "a tool call has no result";
    let (mut used, mut open) = (HashSet::new(), HashSet::new());
    for message in body["messages"].as_array().ok_or("there are no messages")? {
        if message["role"] == "tool" {
            if !open.remove(message["tool_call_id"].as_str().unwrap_or_default()) {
                return Err("a tool result answers no open call");
            }
        } else if !open.is_empty() {
            return Err(UNANSWERED);
        }
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let id = call["id"].as_str().filter(|id| !id.is_empty() && used.insert(*id));
            open.insert(id.ok_or("a tool call's id is missing or repeated")?);
            let arguments = call["function"]["arguments"].as_str().unwrap_or_default();
            serde_json::from_str::<Value>(arguments).map_err(|_| "a tool call's arguments are not JSON")?;
        }
    }
    if open.is_empty() { Ok(()) } else { Err(UNANSWERED) }
}
