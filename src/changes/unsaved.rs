//! The question before a call changes a file that cannot be saved.
//!
//! Such a change cannot be put back afterwards, so all that would be judged of it then is judged now.

use tokio_util::sync::CancellationToken;

use super::entry::{Omission, plain};
use super::history::CallFacts;
use crate::common::call::{Call, REMOVE, WRITE_FILE};
use crate::executor::CallContext;
use crate::gate::{Intent, Prepared, Preview, Scope};
use crate::policy::Verdict;

pub fn intent(path: &str, why: Omission, removes: bool, facts: &CallFacts) -> Intent {
    let path = plain(path);
    let mut intent = Intent::indirect(Call::with("change_without_copy", "file_path", &*path));
    let cause = match why {
        Omission::Secret => "it holds a key",
        Omission::Huge => "one call may save 1 GiB, and use half of the free space in the state folder",
        _ => "it cannot be read",
    };
    intent.ask_reasons.push(format!("no copy of `{path}` can be kept ({cause}), so /undo could not bring it back"));
    if facts.author.is_judged() {
        let scope = Scope::Change { task: !facts.free_of_task, asks_lifted: facts.asks_lifted };
        intent = intent.check(Call::with(WRITE_FILE, "file_path", &*path), scope);
    }
    if removes {
        let call = Call::with(REMOVE, "file_path", &*path).arg("recoverable", false).arg("count", 1);
        intent = intent.check(call, Scope::IfNamed);
    }
    intent
}

/// An error says why the file may not change.
pub async fn ask(intent: Intent, context: CallContext, stop: CancellationToken) -> Result<(), String> {
    let shown = format!(
        "Change or remove {} with no copy kept. The answer holds for any other such file of this call.",
        intent.call.text("file_path").unwrap_or_default()
    );
    let prepared = Prepared::new(intent, ()).previewed(move |_| Ok(Preview::Text(shown.clone())));
    let answer = stop.run_until_cancelled(context.cancel.run_until_cancelled(context.authorize(prepared))).await;
    answer.flatten().ok_or("the call was stopped")?.map(drop).map_err(|refusal| refusal.reason)
}

/// A yes about one file settles the question about the next, but lifts no rule that denies it.
pub fn unless_denied(intent: &Intent, context: &CallContext) -> Result<(), String> {
    let judgement = context.gate.layers().judge(intent);
    if judgement.verdict() < Verdict::Ask { Err(judgement.reason()) } else { Ok(()) }
}
