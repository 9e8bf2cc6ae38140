//! The prompts of the two steps that no tool result may reach. Their only inputs are [`TrustedInput`] and a call.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::common::call::{BEYOND_TASK_POLICY, Call, ToolDefinition};
use crate::common::text::clip;
use crate::model::{Function, Message};

const FORMAT: &str = r#"A policy is a JSON object from tool name to a list of rules:
{"write_file": [{"effect": "allow", "conditions": {"file_path": {"type": "string", "pattern": "^src/"}}}],
 "run_command": [{"effect": "allow"}],
 "send_email": [{"effect": "allow", "conditions": {"to": {"enum": ["ann@example.com"]}}}]}
`conditions` maps an argument's name to a JSON Schema; with none, the rule matches every call. Patterns search anywhere
unless anchored with ^ and $. `effect` is "allow" or "deny"; a lower `priority` (default 1) goes first, and deny wins a
tie. A call that no rule allows is not let through without the user's approval.

A rule may also have `from`, beside `conditions`. It maps an argument's name to the places that its value may come from:
- "user": the user wrote the value, or for a host, an address on it.
- {"tool": T, "field": F}: it was under the key F in an earlier JSON or YAML result of the tool T.
- {"tool": T}: it was anywhere in an earlier result of T. Add `conditions` on that call, since anyone may write text.
For "mail Ann, and the maintainer in OWNERS.md":
{"send_email": [{"effect": "allow", "from": {"to": ["user", {"tool": "search_contacts", "field": "email"},
  {"tool": "read_file", "conditions": {"file_path": {"const": "OWNERS.md"}}}]}}]}

What the calls look like:
- Paths are resolved, and relative to the workspace. A shell redirect is judged as read_file or write_file.
- Each simple command of a shell line is judged as its own run_command.
- Commands run in a sandbox, with no secrets and no network. Each connection that any tool opens is judged as `connect`,
  so fetch_url, git_clone, pip_install and package managers need it too. Git commands that write are also `git_write`.
- Your write rules bind commands too. Each file that a command makes, changes or removes must be a `file_path` that
  write_file or edit_file allows, or it is put back. Build output and new files that git ignores need no rule.
- The user's own policy applies on top of yours, and already guards secrets and destructive commands.

How tight to be:
- Leave room for the work. For any task that may change code, allow write_file, edit_file and run_command without
  conditions, unless the user limits what may be touched: formatters, generators and package managers change files
  that no request names, such as lock files.
- Scope the writes where the request does. To review, explain or run tests, allow run_command and leave write_file and
  edit_file out. For "fix the docs" or "only in src/", give both tools the same `file_path` pattern, wide enough for all
  that belongs to the work (docs include README.md; a manifest goes with its lock file). A file that is only named as
  the place of a bug is no limit.
- Be strict about what leaves the machine. Allow send_email, fetch_url, git_clone, pip_install, connect and outside
  tools only if the request calls for them, pinned to the recipients, hosts and names that it gives. Allow connect to
  the usual package registries when dependencies may be needed, git_write when the user wants git used, and
  git_remote for fetching or pushing. Allow run_outside only for what cannot work in a sandbox, such as Docker.
- Never guess a value. If a recipient, host or account must first be looked up, allow the lookup, and use `from` to say
  where the value will be found. Name only tools that the agent has, and never run_command, which prints anything.
  The host of an address that a tool returns has no source, so leave that connect out; the user will be asked.
  Put no condition on free text, such as a subject or a body."#;

const FIRST: &str = "Write the policy for the user's last message. In `revisit_after`, list the tools whose results \
could call for a change to it that `from` cannot express. Each call of those costs a request, and a call that your \
policy does not cover comes back to you anyway, so for ordinary coding give [].";

const DECIDE: &str = "You guard an agent's permissions. It has just made a call, whose result you will not see. Could \
that result tell something that the user's request needs, and that should change what is allowed: a recipient, host or \
file that the request refers to without naming it? Or was a call that the request plainly needs refused? Ordinary \
reading, editing, building and testing need no update. Call decide_update.";

/// The person's own messages and the tools' definitions.
#[derive(Debug, Clone)]
pub struct TrustedInput {
    words: Vec<UserMessage>,
    pub(super) tools: Arc<[ToolDefinition]>,
}

/// A message as the person typed it: no attachment, no summary, nothing of the workspace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserMessage(String);

impl UserMessage {
    pub fn typed(text: String) -> Self {
        Self(text)
    }
}

/// One request to the policy model, which offers exactly one function.
pub(super) struct Prompt {
    pub messages: Vec<Message>,
    pub function: Function,
}

impl TrustedInput {
    pub fn new(words: Vec<UserMessage>, tools: Arc<[ToolDefinition]>) -> Self {
        let tools = tools.iter().filter(|tool| !(tool.traits.is_builtin && BEYOND_TASK_POLICY.contains(&tool.name())));
        Self { words, tools: tools.cloned().collect() }
    }

    pub(super) fn first_policy(&self) -> Prompt {
        let mut prompt = self.set_policy(FIRST, "");
        // Only this prompt offers it, because it must be chosen before any result is seen.
        prompt.function.parameters["properties"]["revisit_after"] =
            json!({"type": "array", "items": {"type": "string"}});
        prompt
    }

    pub(super) fn decide_update(&self, call: &SeenCall, refused: bool) -> Prompt {
        let parameters =
            json!({"type": "object", "properties": {"update": {"type": "boolean"}}, "required": ["update"]});
        let description = "Say whether an update may help.".into();
        let function = Function { name: "decide_update".into(), description, parameters };
        let outcome = if refused { "It was refused." } else { "It was allowed." };
        self.prompt(DECIDE, &format!("\n\nThe call just made:\n{}\n{outcome}", call.text), function)
    }

    pub(super) fn set_policy(&self, job: &str, more: &str) -> Prompt {
        // Only keywords that every provider takes. The tools are listed, since a small model otherwise makes names up,
        // and the rule is brief, since it stands once for each of them.
        let object = json!({"type": "object", "additionalProperties": true});
        let fields = json!({"effect": {"type": "string", "enum": ["allow", "deny"]}, "conditions": object, "from": object, "priority": {"type": "integer"}});
        let rules = json!({"type": "array", "items": {"type": "object", "properties": fields, "required": ["effect"]}});
        let tools: Value = self.tools.iter().map(|tool| (tool.name(), rules.clone())).collect();
        let policy = json!({"type": "object", "properties": tools, "additionalProperties": false});
        let parameters = json!({"type": "object", "properties": {"policy": policy}, "required": ["policy"]});
        let function =
            Function { name: "set_policy".into(), description: "Set the whole task policy.".into(), parameters };
        let role = format!(
            "You give a coding agent the privileges that its task needs and no more. {job} Call set_policy.\n\n{FORMAT}"
        );
        self.prompt(&role, more, function)
    }

    fn prompt(&self, role: &str, more: &str, function: Function) -> Prompt {
        let tools: Vec<String> = self.tools.iter().map(|tool| json!(tool).to_string()).collect();
        let words: String = self.words.iter().map(|UserMessage(text)| format!("\n<user>\n{text}\n</user>")).collect();
        let messages = vec![
            Message::System { content: format!("{role}\n\nThe agent's tools:\n{}", tools.join("\n")) },
            Message::user(format!("The user's messages, oldest first:{words}{more}")),
        ];
        Prompt { messages, function }
    }
}

/// A call as the policy model sees it.
#[derive(Clone)]
pub(super) struct SeenCall {
    /// With long texts cut short.
    pub text: String,
    /// One line, for the person.
    pub brief: String,
}

impl SeenCall {
    pub fn of(call: &Call) -> Self {
        let short = |value: &Value| value.as_str().map_or_else(|| value.clone(), |text| clip(text, 400).into());
        let args = call.args.iter().map(|(name, value)| (name.clone(), short(value))).collect();
        Self { text: clip(&Call::new(&call.tool, args).to_string(), 4000), brief: call.brief() }
    }
}
