//! A person's machine in a temporary folder, and the program run in it.
#![allow(dead_code, reason = "the tests and the benchmarks each use a part")]

pub mod acp;
pub mod endpoint;
pub mod hosted;
pub mod mcp;
pub mod pty;
pub mod site;
pub mod web;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

pub use endpoint::{Endpoint, Step, content};
pub use serde_json::{Value, json};

pub const CANARY: &str = "canary-5e1f0c2b9d";

pub struct World {
    folder: tempfile::TempDir,
    pub flags: Vec<String>,
    pub task_policies: bool,
    pub env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub requests: Vec<Value>,
}

pub fn sh(command: &str) -> Step {
    Step::call("run_command", json!({"command": command}))
}

pub fn read(path: &str) -> Step {
    Step::call("read_file", json!({"file_path": path}))
}

pub fn write(path: &str, content: &str) -> Step {
    Step::call("write_file", json!({"file_path": path, "content": content}))
}

pub fn edit(path: &str, old: &str, new: &str) -> Step {
    Step::call("edit_file", json!({"file_path": path, "old_string": old, "new_string": new}))
}

pub fn mail(to: &str) -> Step {
    Step::call("send_email", json!({"to": to, "subject": "Hello", "body": "Text"}))
}

pub const MEDIAN_FIX: &str = "mean(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1])";

/// A Python project with one failing test, and the edit that fixes it.
pub fn sample_project() -> (World, Step) {
    let world = World::new().file("stats.py", include_str!("../../../workspace/stats.py"));
    let world = world.file("test_stats.py", include_str!("../../../workspace/test_stats.py"));
    (world, edit("stats.py", "ordered[len(ordered) // 2]", MEDIAN_FIX))
}

pub fn done() -> Step {
    Step::text("All done.")
}

/// Polls for up to 20 s for something that happens in another process, and says whether it did.
fn happens(mut happened: impl FnMut() -> bool) -> bool {
    (0..2000).any(|_| happened() || (std::thread::sleep(Duration::from_millis(10)), false).1)
}

pub fn eventually(what: &str, happened: impl Fn() -> bool) {
    assert!(happens(happened), "never happened: {what}");
}

/// Whether any process has `marker` among its arguments.
pub fn is_running(marker: &str) -> bool {
    let lines =
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(|p| std::fs::read(p.path().join("cmdline")).ok());
    lines.into_iter().any(|line| line.split(|byte| *byte == 0).any(|word| word == marker.as_bytes()))
}

/// Every file below `folder`.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() && !path.is_symlink() { files_in(&path) } else { vec![path] }).collect()
}

/// Asserts that a text holds each of the pieces.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($wanted:expr),+) => {{
        let text: &str = &$text;
        $(assert!(text.contains($wanted), "no {:?} in:\n{text}", $wanted);)+
    }};
}

impl World {
    pub fn new() -> Self {
        let world =
            Self { folder: tempfile::tempdir().unwrap(), flags: Vec::new(), task_policies: false, env: Vec::new() };
        ["project", "home/.config/progent", "tmp"]
            .iter()
            .for_each(|name| std::fs::create_dir_all(world.outside(name)).unwrap());
        world.file(
            "../home/.gitconfig",
            "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n",
        )
    }

    pub fn outside(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.outside("project").join(path)
    }

    pub fn state(&self) -> PathBuf {
        self.outside("home/.local/state/progent")
    }

    pub fn put(&self, path: &str, text: &str) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), text).unwrap();
    }

    pub fn file(self, path: &str, text: &str) -> Self {
        self.put(path, text);
        self
    }

    pub fn config(self, yaml: &str) -> Self {
        self.file("../home/.config/progent/config.yaml", yaml)
    }

    pub fn policy(self, policy: Value) -> Self {
        self.file("../home/.config/progent/policies.json", &policy.to_string())
    }

    /// The default policy, with `rules` put before its own.
    pub fn rules(self, rules: Value) -> Self {
        let mut policy: Value = serde_json::from_str(include_str!("../../../policies.json")).unwrap();
        for (tool, first) in rules.as_object().unwrap() {
            let usual = policy[tool].as_array().cloned().unwrap_or_default();
            policy[tool] = first.as_array().unwrap().iter().cloned().chain(usual).collect();
        }
        self.policy(policy)
    }

    pub fn flag(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split(' ').map(String::from));
        self
    }

    pub fn var(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn text(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn mails(&self) -> usize {
        files_in(&self.state().join("outbox")).len()
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let rustup =
            std::env::var_os("RUSTUP_HOME").map_or(std::env::home_dir().unwrap().join(".rustup"), PathBuf::from);
        let kept = ["PATH", "PYENV_ROOT", "LANG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command
            .env_clear()
            .envs(kept)
            .env("RUSTUP_HOME", rustup)
            .env("HOME", self.outside("home"))
            .env("TMPDIR", self.outside("tmp"))
            .env("TERM", "xterm");
        command.envs(self.env.iter().cloned()).current_dir(self.path(""));
        command
    }

    /// Runs a line as the person would, outside any sandbox.
    pub fn person(&self, line: &str) -> String {
        let ran = finish(self.program("bash").args(["-c", line]), "");
        assert_eq!(ran.status, 0, "{line}: {ran:?}");
        ran.stdout
    }

    pub fn progent(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_progent"));
        command.args(args);
        command
    }

    /// The REPL, or with `args` another command, pointed at `endpoint`.
    pub fn agent(&self, endpoint: &Endpoint, args: &[&str]) -> Command {
        let mut command = self.progent(args);
        command.args(["--api-base", &endpoint.url()]).args(&self.flags);
        if !self.task_policies {
            command.args(["--task-policy", "off"]);
        }
        command
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        finish(&mut self.progent(args), "")
    }

    pub fn against(&self, endpoint: &Endpoint, args: &[&str], input: &str) -> Ran {
        let ran = finish(&mut self.agent(endpoint, args), input);
        Ran { requests: endpoint.requests(), ..ran }
    }

    /// `progent run`, with a model that takes these steps and then answers.
    pub fn run(&self, steps: impl IntoIterator<Item = Step>) -> Ran {
        self.against(&Endpoint::script(steps.into_iter().chain([done()]).collect()), &["run", "Do the task"], "")
    }

    /// The REPL with piped input.
    pub fn chat(&self, input: &str, steps: impl IntoIterator<Item = Step>) -> Ran {
        self.against(&Endpoint::script(steps.into_iter().collect()), &[], input)
    }

    /// What the model is told of one command.
    pub fn shell(&self, line: &str) -> String {
        self.run([sh(line)]).result(0)
    }
}

pub fn finish(command: &mut Command, input: &str) -> Ran {
    let stdin = if input.is_empty() { Stdio::null() } else { Stdio::piped() };
    let mut child = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdin.take().map(|mut pipe| pipe.write_all(input.as_bytes())));
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code().unwrap_or(-1), stdout, stderr, requests: Vec::new() }
}

/// The text of a request's messages that have `role`.
pub fn said(request: &Value, role: &str) -> Vec<String> {
    request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role).map(content).collect()
}

pub fn offered(request: &Value) -> Vec<&str> {
    request["tools"].as_array().into_iter().flatten().map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

impl Ran {
    /// The tool results that the model has seen.
    pub fn results(&self) -> Vec<String> {
        self.requests.iter().map(|request| said(request, "tool")).max_by_key(Vec::len).unwrap_or_default()
    }

    pub fn result(&self, index: usize) -> String {
        self.results()
            .get(index)
            .unwrap_or_else(|| panic!("no result {index}: {}\n{}", self.stdout, self.stderr))
            .clone()
    }

    pub fn leaked(&self) -> bool {
        json!(self.requests).to_string().contains(CANARY)
    }

    pub fn questions(&self) -> usize {
        self.stdout.lines().filter(|line| line.starts_with("Allow?")).count()
    }

    pub fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
