//! A bare editor. It holds every message from the agent to the protocol's official schema.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use super::{Endpoint, Value, World, json};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let package = "target/test-tools/lib/node_modules/@agentclientprotocol/sdk";
    let path = format!("{}/{package}/schema/v1/schema.json", env!("CARGO_MANIFEST_DIR"));
    let text =
        std::fs::read_to_string(&path).unwrap_or_else(|_| panic!("{path} is missing; run scripts/setup --tests"));
    serde_json::from_str(&text).unwrap()
});

fn assert_fits(value: &Value, definition: &str) {
    static BUILT: LazyLock<Mutex<HashMap<String, Arc<jsonschema::Validator>>>> = LazyLock::new(Mutex::default);
    let build = || {
        let schema = json!({"$defs": SCHEMA["$defs"], "$ref": format!("#/$defs/{definition}")});
        Arc::new(jsonschema::draft202012::new(&schema).unwrap())
    };
    let validator = BUILT.lock().unwrap().entry(definition.to_owned()).or_insert_with(build).clone();
    validator.validate(value).unwrap_or_else(|fault| panic!("not a valid {definition}: {fault}\n{value}"));
}

/// The schema's root lets anything pass as an extension, so each message is held to its own method's definition.
fn definition_of(method: &str, kind: &str) -> &'static str {
    let mut all = SCHEMA["$defs"].as_object().unwrap().iter();
    all.find(|(name, it)| it["x-method"] == method && name.ends_with(kind))
        .unwrap_or_else(|| panic!("no {kind} {method}"))
        .0
}

/// Checks the messages of one connection.
#[derive(Default)]
pub struct Checker {
    /// The methods of the client's requests that have no response yet, by id.
    methods: HashMap<String, String>,
    announced: HashSet<String>,
}

impl Checker {
    pub fn client_sent(&mut self, message: &Value) {
        if let (Some(id), Some(method)) = (message.get("id"), message["method"].as_str()) {
            self.methods.insert(id.to_string(), method.to_owned());
        }
    }

    pub fn agent_sent(&mut self, line: &str) -> Value {
        let message: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("not protocol: {line}"));
        let params = &message["params"];
        assert_eq!(message["jsonrpc"], "2.0");
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(_)) => {
                assert_eq!(method, "session/request_permission", "files and commands are never the client's");
                assert_fits(params, definition_of(method, "Request"));
            }
            (Some(method), None) => assert_fits(params, definition_of(method, "Notification")),
            (None, id) => {
                let method = self.methods.remove(&id.unwrap().to_string());
                match message.get("error") {
                    Some(error) => assert_fits(error, "Error"),
                    None => assert_fits(&message["result"], definition_of(&method.unwrap(), "Response")),
                }
            }
        }
        if let Some(id) = params["update"].get("toolCallId").or(params["toolCall"].get("toolCallId")) {
            let is_new = self.announced.insert(format!("{} {id}", params["sessionId"]));
            assert_eq!(is_new, params["update"]["sessionUpdate"] == "tool_call", "announced once, and first: {line}");
        }
        message
    }
}

pub struct Editor {
    pub child: Child,
    lines: Receiver<String>,
    checker: Checker,
    last_id: u64,
    /// The latest session that was opened.
    pub session: Value,
    /// Everything that the agent has sent.
    pub seen: Vec<Value>,
    /// The `result` or `error` for each coming question. With none left, a question stays open.
    pub answers: VecDeque<Value>,
}

pub fn choose(option: &str) -> Value {
    json!({"result": {"outcome": {"outcome": "selected", "optionId": option}}})
}

pub fn text(words: &str) -> Value {
    json!({"type": "text", "text": words})
}

impl World {
    /// An editor with no session yet. The agent's own folder is not the workspace.
    pub fn idle_editor(&self, endpoint: &Endpoint) -> Editor {
        Editor::start(self.agent(endpoint, &["acp"]).current_dir(self.outside("home")))
    }

    pub fn editor(&self, endpoint: &Endpoint) -> Editor {
        let mut editor = self.idle_editor(endpoint);
        editor.open(&self.path(""), json!([]));
        editor
    }
}

impl Editor {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
        let (checker, session, seen, answers) = Default::default();
        let mut editor = Self { child, lines, checker, last_id: 0, session, seen, answers };
        let offers = json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true});
        let hello = editor.request("initialize", json!({"protocolVersion": 7, "clientCapabilities": offers}));
        assert_eq!(hello["result"]["protocolVersion"], 1);
        editor
    }

    pub fn open(&mut self, cwd: &Path, servers: Value) -> Value {
        let opened = self.request("session/new", json!({"cwd": cwd, "mcpServers": servers}));
        self.session = opened["result"]["sessionId"].clone();
        assert!(self.session.is_string(), "{opened}");
        self.session.clone()
    }

    pub fn load(&mut self, session: &Value, cwd: &Path) -> Value {
        self.session = session.clone();
        self.checker.announced.clear();
        self.request("session/load", json!({"sessionId": session, "cwd": cwd, "mcpServers": []}))
    }

    pub fn write_line(&mut self, line: impl AsRef<[u8]>) {
        let messages = line.as_ref().split(|byte| *byte == b'\n').flat_map(serde_json::from_slice);
        messages.for_each(|message| self.checker.client_sent(&message));
        self.child.stdin.as_ref().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write_line(message.to_string());
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// Reads up to the next message that is `wanted`, and answers questions on the way.
    pub fn until(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let line = self.lines.recv_timeout(Duration::from_secs(60));
            let message =
                self.checker.agent_sent(&line.unwrap_or_else(|_| panic!("nothing after {:#}", json!(self.seen))));
            self.seen.push(message.clone());
            if let Some(mut answer) = self.answers.pop_front_if(|_| is_question(&message)) {
                answer["id"] = message["id"].clone();
                self.write(answer);
            }
            if wanted(&message) {
                return message;
            }
        }
    }

    pub fn response(&mut self, id: u64) -> Value {
        let is_it = |message: &Value| message["id"] == id && message["method"].is_null();
        self.seen.iter().find(|message| is_it(message)).cloned().unwrap_or_else(|| self.until(is_it))
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    pub fn begin(&mut self, blocks: Value) -> u64 {
        self.send("session/prompt", json!({"sessionId": self.session, "prompt": blocks}))
    }

    /// The stop reason, or the error's message.
    pub fn end(&mut self, prompt: u64) -> String {
        let response = self.response(prompt);
        response["result"]["stopReason"].as_str().or(response["error"]["message"].as_str()).unwrap().to_owned()
    }

    pub fn prompt(&mut self, blocks: Value) -> String {
        let id = self.begin(blocks);
        self.end(id)
    }

    pub fn say(&mut self, words: &str) -> String {
        self.prompt(json!([text(words)]))
    }

    pub fn cancel(&mut self) {
        self.write(json!({"method": "session/cancel", "params": {"sessionId": self.session}}));
    }

    pub fn set_mode(&mut self, mode: &str) -> Value {
        self.request("session/set_mode", json!({"sessionId": self.session, "modeId": mode}))
    }

    pub fn updates(&self, kind: &str) -> Vec<&Value> {
        self.seen.iter().map(|it| &it["params"]["update"]).filter(|update| update["sessionUpdate"] == kind).collect()
    }

    /// The text of the chunks of a kind.
    pub fn text_of(&self, kind: &str) -> String {
        self.updates(kind).iter().filter_map(|chunk| chunk["content"]["text"].as_str()).collect()
    }

    pub fn shown(&self) -> String {
        self.text_of("agent_message_chunk")
    }

    /// Each tool call with its updates applied.
    pub fn calls(&self) -> Vec<Value> {
        let mut calls = Vec::from_iter(self.updates("tool_call").into_iter().cloned());
        for update in self.updates("tool_call_update") {
            let call = calls.iter_mut().rfind(|call| call["toolCallId"] == update["toolCallId"]).unwrap();
            call.as_object_mut().unwrap().extend(update.as_object().unwrap().clone());
        }
        calls
    }

    pub fn questions(&self) -> Vec<&Value> {
        self.seen.iter().filter(|message| is_question(message)).map(|message| &message["params"]).collect()
    }

    /// Closes the agent's input, and reads the rest of its output.
    pub fn leave(&mut self) {
        drop(self.child.stdin.take());
        while let Ok(line) = self.lines.recv_timeout(Duration::from_secs(60)) {
            self.seen.push(self.checker.agent_sent(&line));
        }
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

pub fn is_question(message: &Value) -> bool {
    message["method"] == "session/request_permission"
}

impl Drop for Editor {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.leave();
        }
    }
}
