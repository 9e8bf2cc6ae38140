//! A bare MCP client, and the peers in `tests/peers/`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::{Value, World, json};

/// A program that `scripts/setup --tests` installs.
pub fn installed(name: &str) -> String {
    let path = format!("{}/target/test-tools/bin/{name}", env!("CARGO_MANIFEST_DIR"));
    assert!(std::fs::exists(&path).unwrap(), "{path} is missing; run scripts/setup --tests");
    path
}

pub fn peer(name: &str) -> [String; 2] {
    [installed("python"), format!("{}/tests/peers/{name}.py", env!("CARGO_MANIFEST_DIR"))]
}

/// A tool with these arguments, of any type, and with `do`.
pub fn tool(name: &str, arguments: &[&str]) -> Value {
    let properties: Value = arguments.iter().chain(&["do"]).map(|name| (*name, json!({}))).collect();
    json!({"name": name, "inputSchema": {"type": "object", "properties": properties}})
}

impl World {
    /// Gives the scripted server its tools.
    pub fn serving(self, tools: Value) -> Self {
        self.file("../server/tools.json", &tools.to_string())
    }

    pub fn scripted(&self) -> Vec<String> {
        [&peer("server")[..], &[self.outside("server").display().to_string()]].concat()
    }

    pub fn proxy(&self) -> Command {
        let mut command = self.progent(&["mcp"]);
        command.args(&self.flags).arg("--").args(self.scripted());
        command
    }

    /// The messages that the scripted server has received.
    pub fn got(&self) -> Vec<Value> {
        self.text("../server/got.jsonl").lines().flat_map(serde_json::from_str).collect()
    }

    pub fn got_calls(&self) -> Vec<Value> {
        let calls = self.got().into_iter().filter(|message| message["method"] == "tools/call");
        calls.map(|call| json!([call["params"]["name"], call["params"]["arguments"]])).collect()
    }

    /// The official HTTP server and its URL. It ends when the child is dropped.
    pub fn http_server(&self, mode: &str) -> (Child, String) {
        self.peer_server("http_server", mode)
    }

    pub fn peer_server(&self, name: &str, mode: &str) -> (Child, String) {
        let [python, script] = peer(name);
        let mut command = self.program(python);
        let mut child = command.args([&script, mode]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (child, format!("http://127.0.0.1:{port}/mcp"))
    }
}

/// The text of a result that is marked as an error.
#[derive(Debug)]
pub struct ToolError(pub String);

pub struct Client {
    pub child: Child,
    lines: Receiver<String>,
    last_id: u64,
    pub info: Value,
    /// The notifications and requests that came before a result.
    pub aside: Vec<Value>,
    /// The `result` or `error` for each coming question.
    pub answers: Vec<Value>,
}

impl Client {
    pub fn of(command: Command) -> Self {
        Self::with(command, json!({}))
    }

    pub fn with(mut command: Command, capabilities: Value) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
        let mut client = Self { child, lines, last_id: 0, info: Value::Null, aside: Vec::new(), answers: Vec::new() };
        let about = json!({"name": "test", "version": "1"});
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": about});
        client.info = client.request("initialize", hello)["result"].take();
        client.notify("notifications/initialized", json!({}));
        client
    }

    pub fn write(&mut self, line: impl std::fmt::Display) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn read(&self) -> Value {
        let line = self.lines.recv_timeout(Duration::from_secs(60)).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("not protocol: {line}"))
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        loop {
            let message = self.read();
            if message["id"] == id && message["method"].is_null() {
                return message;
            }
            if message["method"] == "elicitation/create" {
                let mut answer = self.answers.remove(0);
                (answer["jsonrpc"], answer["id"]) = ("2.0".into(), message["id"].clone());
                self.write(answer);
            }
            self.aside.push(message);
        }
    }

    /// The text of the result, as an error if it is marked as one.
    pub fn call(&mut self, name: &str, arguments: Value) -> Result<String, ToolError> {
        let reply = self.request("tools/call", json!({"name": name, "arguments": arguments}));
        let text = reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned();
        if reply["result"]["isError"] == true { Err(ToolError(text)) } else { Ok(text) }
    }

    pub fn tools(&mut self) -> Vec<String> {
        let reply = self.request("tools/list", json!({}));
        reply["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.child.wait());
    }
}
