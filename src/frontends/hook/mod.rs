//! Judges the calls of Claude Code and the Claude Agent SDK, which run them themselves. Knows no stdout.

mod bookkeeping;
mod input;
mod mapping;

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::bookkeeping::matcher;
pub use self::input::{EVENT, Input};
use self::mapping::HostTools;
use crate::common::call::Call;
use crate::common::state::{List, hex_digest};
use crate::executor::{Checked, Executor, Judging};
use crate::gate::ConversationLayers;
use crate::policy::Verdict;
use crate::tools::Toolbox;

/// What outlasts one call, since each is a process of its own.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SessionRecord {
    Acquired(ConversationLayers),
    Ended(String),
}

/// What to print, or nothing for no opinion. `folder` keeps the sessions' restrictions.
pub fn answer(input: &Input, tools: &Toolbox, executor: &Executor, folder: &Path) -> io::Result<Option<Value>> {
    let gate = &executor.gate;
    gate.audit_as(&input.session_id);
    // The host keeps the messages and results to itself.
    gate.layers().origins.mark_incomplete();
    let session = List::at(folder.join(format!("{}.json", &hex_digest(input.session_id.as_bytes())[..32])));
    for kept in session.read()? {
        match kept {
            SessionRecord::Acquired(acquired) => gate.change(|layers| layers.merge(acquired)),
            SessionRecord::Ended(reason) => gate.end(reason),
        }
    }
    let before = gate.layers();
    let had_ended = gate.ended().is_some();
    if !had_ended && bookkeeping::covers(input, &tools.workspace, &before) {
        tracing::debug!(tool = ?input.tool_name, "the call is the host's own bookkeeping, and needs no rule");
        return Ok(None);
    }
    let host_tools = HostTools { input, tools, layers: &before };
    let call = Call::new(&input.tool_name, input.tool_input.clone());
    let judged = executor.judge(&host_tools, call, Judging::ForAnotherProgram);
    let (Checked { verdict, reason }, _) =
        judged.map_err(|error| io::Error::other(format!("{}: {error}", input.tool_name)))?;
    tracing::debug!(tool = ?input.tool_name, ?verdict, "the host's call is judged");
    // The host does not say whether the person agreed, so a call that is asked about may run too.
    if verdict >= Verdict::Ask {
        input.note_written(tools)?;
    }
    let mut news = Vec::new();
    if gate.layers().triggered.len() > before.triggered.len() {
        news.push(SessionRecord::Acquired(gate.layers().acquired()));
    }
    if let Some(reason) = gate.ended()
        && !had_ended
    {
        news.push(SessionRecord::Ended(reason));
    }
    if !news.is_empty() {
        session.update(|kept| kept.extend(news))?;
    }
    Ok(objection(verdict, &reason))
}

/// A verdict in the host's format. An allowed call gets nothing, so that the host's own rules still decide it.
fn objection(verdict: Verdict, reason: &str) -> Option<Value> {
    if verdict == Verdict::Allow {
        return None;
    }
    let reason = format!("Progent: {reason}");
    let decision = if verdict == Verdict::Ask { "ask" } else { "deny" };
    let mut output = json!({"hookSpecificOutput":
        {"hookEventName": EVENT, "permissionDecision": decision, "permissionDecisionReason": reason}});
    if verdict == Verdict::Terminate {
        output["continue"] = false.into();
        output["stopReason"] = reason.into();
    }
    Some(output)
}
