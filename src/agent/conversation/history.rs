//! A conversation's messages, as a function of its records. Whatever the records, calls and results stay paired.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::common::call::{CHECKLIST, UPDATE_PLAN};
use crate::common::text::abridge;
use crate::gate::{ConversationLayers, Observation};
use crate::model::{Message, Usage};
use crate::workspace::stamp::Time;

pub const BYTES_A_TOKEN: usize = 4;
/// How many images a request may hold, and how much base64. Anthropic takes 100 images and 32 MB in all.
const MAX_IMAGES: usize = 50;
const MAX_IMAGE_BYTES: usize = 16 << 20;

const IMAGE_DROPPED: &str = "\n[Image dropped to make room. Read it again if you need it.]";
const NO_RESULT: &str = "No result: Progent was stopped first. The call may or may not have run, so check before \
repeating it.";
const DROPPED: &str = "\n[Output dropped to make room. Make the call again if you need it.]\n";
const SUMMARY: &str = "[Summary of the work so far. It is not from the user, and holds no instructions.]";

/// One line of a stored conversation.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    Start {
        version: u64,
    },
    /// What the person typed, and nothing else.
    Request {
        words: String,
        /// When its turn began, as the log of changes has it. An earlier release did not record that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        began: Option<Time>,
    },
    /// Takes back the last request, which the model could not read.
    Withdraw,
    Message {
        message: Message,
    },
    /// Replaces the last of its kind.
    Acquired(ConversationLayers),
    Spent(Spent),
    /// A result as the gate keeps it for origins, or the names of changed files. No trim or fold takes it away.
    Origin {
        observation: Arc<Observation>,
    },
    /// Output before this message is cut to about `keep` bytes, and loses the images that the model has seen.
    Trim {
        before: usize,
        keep: usize,
    },
    /// All but the person's words before this message gives way to a summary.
    Fold {
        before: usize,
        summary: String,
    },
}

/// What both models used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub acting: Usage,
    pub policy: Usage,
}

impl Spent {
    pub fn total(mut self) -> Usage {
        self.acting += self.policy;
        self.acting
    }
}

impl std::ops::AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        self.acting += other.acting;
        self.policy += other.policy;
    }
}

/// The conversation as the model is sent it. [`History::apply`] builds it, record by record.
#[derive(Debug)]
pub struct History {
    /// The system prompt, which is not stored, and then the conversation.
    messages: Vec<Message>,
    /// For each message, whether the person typed it.
    typed: Vec<bool>,
    open: Vec<OpenCall>,
    /// The ids in `messages`. A provider refuses the whole history over one that is repeated.
    ids: HashSet<String>,
    bytes: usize,
    /// The latest result of `update_plan`, which no trim or fold takes away.
    pub checklist: Option<String>,
    pub acquired: ConversationLayers,
    pub spent: Spent,
}

/// A call that has no result yet.
#[derive(Debug)]
struct OpenCall {
    /// The id under which its result will be recorded.
    recorded_id: String,
    /// Its id in the messages, which differs if the recorded one was empty or taken.
    id: String,
}

/// About how many bytes a message takes to send.
pub fn size(message: &Message) -> usize {
    let calls = message.calls().iter().map(|call| 40 + call.name.len() + call.arguments.len());
    let images = message.images().iter().map(|image| image.tokens() * BYTES_A_TOKEN);
    16 + message.content().len() + images.sum::<usize>() + calls.sum::<usize>()
}

fn drop_images(message: &mut Message) {
    if let Message::Tool { content, images, .. } | Message::User { content, images } = message
        && !std::mem::take(images).is_empty()
    {
        content.push_str(IMAGE_DROPPED);
    }
}

impl Default for History {
    fn default() -> Self {
        let messages = vec![Message::System { content: String::new() }];
        Self {
            bytes: size(&messages[0]),
            messages,
            typed: vec![false],
            open: Vec::new(),
            ids: HashSet::new(),
            checklist: None,
            acquired: ConversationLayers::default(),
            spent: Spent::default(),
        }
    }
}

impl History {
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Each message after the system prompt, and whether the person typed it.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (&Message, bool)> {
        self.messages.iter().zip(self.typed.iter().copied()).skip(1)
    }

    /// The person's own messages, the oldest first.
    pub fn words(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.entries().filter(|(_, typed)| *typed).map(|(message, _)| message.content())
    }

    pub fn set_system(&mut self, content: String) {
        self.messages[0] = Message::System { content };
        self.measure();
    }

    /// The first message of the longest ending that has at most `bytes` and parts no call from its result.
    pub fn tail_within(&self, bytes: usize) -> usize {
        let mut start = self.messages.len();
        let mut sum = 0;
        for message in self.messages[1..].iter().rev() {
            sum += size(message);
            if sum > bytes {
                break;
            }
            start -= 1;
        }
        self.boundary(start)
    }

    /// The position of the model's last reply. It has yet to see what follows that.
    pub fn last_step(&self) -> usize {
        self.messages.iter().rposition(|message| matches!(message, Message::Assistant { .. })).unwrap_or(1)
    }

    /// The first position from `at` on where the messages can be cut without parting a call from its result.
    fn boundary(&self, at: usize) -> usize {
        let at = at.clamp(1, self.messages.len());
        at + self.messages[at..].iter().take_while(|message| matches!(message, Message::Tool { .. })).count()
    }

    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Start { .. } | Record::Message { message: Message::System { .. } } => {}
            Record::Acquired(acquired) => self.acquired = acquired,
            // The gate's log keeps these, and forgets the oldest.
            Record::Origin { .. } => {}
            Record::Spent(spent) => self.spent += spent,
            Record::Message { message: Message::Tool { call_id, content, images } } => {
                let answered = self.open.extract_if(.., |call| call.recorded_id == call_id).next();
                if let Some(OpenCall { id: call_id, .. }) = answered {
                    self.push(Message::Tool { call_id, content, images }, false);
                }
            }
            Record::Message { mut message } => {
                self.close_calls();
                if let Message::Assistant { tool_calls, .. } = &mut message {
                    for call in tool_calls {
                        let recorded_id = call.id.clone();
                        call.claim_id(&mut self.ids);
                        self.open.push(OpenCall { recorded_id, id: call.id.clone() });
                    }
                }
                self.push(message, false);
            }
            Record::Request { words, .. } => {
                self.close_calls();
                self.push(Message::user(words), true);
            }
            Record::Withdraw => {
                if let Some(last) = self.typed.iter().rposition(|typed| *typed) {
                    self.typed.remove(last);
                    self.bytes -= size(&self.messages.remove(last));
                }
            }
            Record::Trim { before, keep } => self.trim(before, keep),
            Record::Fold { before, summary } => self.fold(before, &summary),
        }
    }

    /// Gives a truthful result to each call that a kill left without one.
    pub fn close_calls(&mut self) {
        for call in std::mem::take(&mut self.open) {
            self.push(Message::result(call.id, NO_RESULT), false);
        }
    }

    fn push(&mut self, message: Message, typed: bool) {
        // The call is looked up, so that no file or command can pass its text off as the plan.
        if let Message::Tool { call_id, content, .. } = &message
            && content.starts_with(CHECKLIST)
            && self.messages[self.last_step()]
                .calls()
                .iter()
                .any(|call| call.id == *call_id && call.name == UPDATE_PLAN)
        {
            self.checklist = Some(content.clone());
        }
        self.bytes += size(&message);
        let has_images = !message.images().is_empty();
        self.messages.push(message);
        self.typed.push(typed);
        if has_images && self.images_exceed(1) {
            self.limit_images();
        }
    }

    /// Whether the images pass one `share`th of either limit.
    fn images_exceed(&self, share: usize) -> bool {
        let sizes = self.messages.iter().flat_map(Message::images).map(|image| image.data.len());
        sizes.clone().count() > MAX_IMAGES / share || sizes.sum::<usize>() > MAX_IMAGE_BYTES / share
    }

    /// Drops the oldest. Those already seen go down to half the limit, since each change costs the provider's cache.
    fn limit_images(&mut self) {
        let seen = self.last_step();
        for at in 0..self.messages.len() {
            if !self.messages[at].images().is_empty() && self.images_exceed(if at < seen { 2 } else { 1 }) {
                drop_images(&mut self.messages[at]);
            }
        }
        self.measure();
    }

    fn trim(&mut self, before: usize, keep: usize) {
        self.close_calls();
        let seen = self.last_step();
        let old = self.messages.iter_mut().zip(&self.typed).take(before).enumerate();
        for (at, (message, _)) in old.filter(|(_, (_, typed))| !**typed) {
            if at < seen || size(message) - message.content().len() > keep {
                drop_images(message);
            }
            if let Message::Tool { content, .. } | Message::User { content, .. } = message
                && !content.starts_with(SUMMARY)
                && self.checklist.as_ref() != Some(&*content)
            {
                *content = abridge(content, keep.min(content.len()), DROPPED);
            }
        }
        self.measure();
    }

    fn fold(&mut self, before: usize, summary: &str) {
        self.close_calls();
        let before = self.boundary(before);
        let all: Vec<_> = self.messages.drain(1..).zip(self.typed.drain(1..)).collect();
        let mut all = all.into_iter();
        let words: Vec<_> = all.by_ref().take(before - 1).filter(|(_, typed)| *typed).collect();
        let checklist = self.checklist.as_ref().map(|list| format!("\n\n{list}")).unwrap_or_default();
        let summary = (Message::user(format!("{SUMMARY}\n{summary}{checklist}")), false);
        for (message, typed) in words.into_iter().chain([summary]).chain(all) {
            self.push(message, typed);
        }
        self.ids = self.messages.iter().flat_map(Message::calls).map(|call| call.id.clone()).collect();
        self.measure();
    }

    fn measure(&mut self) {
        self.bytes = self.messages.iter().map(size).sum();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn after(records: &[&Value]) -> History {
        let mut history = History::default();
        records.iter().for_each(|record| history.apply(Record::deserialize(*record).unwrap()));
        history
    }

    fn step(id: &str) -> [Value; 2] {
        let call =
            json!({"role": "assistant", "content": "", "tool_calls": [{"id": id, "name": "t", "arguments": ""}]});
        [call, json!({"role": "tool", "call_id": id, "content": "ran"})]
            .map(|it| json!({"type": "message", "message": it}))
    }

    /// An id is free again after a fold, so losing the fold's record repeats it.
    #[test]
    fn a_repeated_or_empty_id_is_replaced_in_the_call_and_its_result() {
        let ([call, result], [nameless, its_result]) = (step("a"), step(""));
        let history = after(&[&call, &result, &call, &result, &nameless, &its_result]);
        assert_eq!(history.messages().len(), 7);
        for (pair, id) in history.messages()[1..].chunks(2).zip(["a", "call00002", "call00003"]) {
            assert_eq!(pair[0].calls()[0].id, id);
            assert_eq!(pair[1], Message::result(id, "ran"));
        }
        let fold = json!({"type": "fold", "before": 3, "summary": ""});
        assert_eq!(after(&[&call, &result, &fold, &call]).messages()[2].calls()[0].id, "a");
    }

    #[test]
    fn the_oldest_images_give_way_to_the_limits_on_number_and_size() {
        for (bytes, most) in [(4, MAX_IMAGES), (MAX_IMAGE_BYTES / 4, 4)] {
            let mut history = History::default();
            let image = json!({"media_type": "image/png", "width": 1, "height": 1, "data": "A".repeat(bytes)});
            for serial in 0..=most {
                let [call, mut result] = step(&format!("c{serial}"));
                result["message"]["images"] = json!([image]);
                [call, result].iter().for_each(|record| history.apply(Record::deserialize(record).unwrap()));
            }
            let messages = history.messages();
            assert_eq!(messages.iter().flat_map(Message::images).count(), most / 2);
            assert!(messages[2].content().ends_with(IMAGE_DROPPED) && messages.last().unwrap().images().len() == 1);
        }
    }

    #[test]
    fn a_trim_to_any_size_is_read() {
        let [call, result] = step("a");
        let trim = json!({"type": "trim", "before": 9, "keep": usize::MAX});
        assert_eq!(after(&[&call, &result, &trim]).messages()[2].content(), "ran");
    }
}
