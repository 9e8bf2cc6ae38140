//! Pieces tool calls together from deltas, whose indexes and ids may each be missing, empty or repeated.
//!
//! A call that arrives twice, with the same id and arguments, counts once.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::fault::Fault;
use super::message::{Message, ToolCall, nonempty};

const MAX_CALLS: usize = 512;

/// The calls of one reply, in the order in which they began.
#[derive(Debug, Default)]
pub struct Calls(Vec<Partial>);

/// A call of which more may still come.
#[derive(Debug, Default)]
struct Partial {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// The name came again after the last piece of the arguments: an echo, or the start of a twin.
    named_again: bool,
    /// Where Gemini puts its signature.
    extra_content: Value,
}

/// One piece of a call, as the stream has it.
struct Delta<'a> {
    index: Option<u64>,
    id: Option<&'a str>,
    name: Option<&'a str>,
    arguments: Cow<'a, str>,
    extra_content: &'a Value,
}

impl<'a> Delta<'a> {
    fn read(delta: &'a Value) -> Self {
        let function = &delta["function"];
        let whole = Self::whole(&delta["id"], &function["name"], &function["arguments"]);
        Self { index: delta["index"].as_u64(), extra_content: &delta["extra_content"], ..whole }
    }

    fn whole(id: &'a Value, name: &'a Value, arguments: &'a Value) -> Self {
        let arguments = match arguments {
            Value::Null => Cow::Borrowed(""),
            Value::String(text) => Cow::Borrowed(text.as_str()),
            parsed => Cow::Owned(parsed.to_string()),
        };
        Self { index: None, id: nonempty(id), name: nonempty(name), arguments, extra_content: &Value::Null }
    }
}

impl Partial {
    /// Whether a delta that points at this call in fact begins another.
    fn is_followed_by(&self, delta: &Delta<'_>) -> bool {
        let differs = |known: &str, new: Option<&str>| !known.is_empty() && new.is_some_and(|new| new != known);
        let named = delta.name.is_some();
        differs(&self.name, delta.name)
            || named && differs(&self.id, delta.id)
            || (named || self.named_again)
                && delta.arguments.trim_start().starts_with('{')
                && self.arguments.trim_end().ends_with('}')
                && is_object(&self.arguments)
    }

    /// Without an id nothing tells a repeat from a second call that the model meant.
    fn repeats(&self, earlier: &Self) -> bool {
        !self.id.is_empty() && self.id == earlier.id && self.name == earlier.name && self.parsed() == earlier.parsed()
    }

    /// The arguments in a form in which spacing does not count, or else as text.
    fn parsed(&self) -> Result<Value, String> {
        match self.arguments.trim() {
            "" => Ok(Value::Object(Default::default())),
            text => crate::common::json::parse(text).map_err(|_| text.to_owned()),
        }
    }

    fn size(&self) -> usize {
        self.id.len() + self.name.len() + self.arguments.len()
    }

    fn absorb(&mut self, delta: &Delta<'_>) {
        self.named_again = delta.arguments.trim().is_empty() && (self.named_again || delta.name.is_some());
        for (known, new) in [(&mut self.id, delta.id), (&mut self.name, delta.name)] {
            if known.is_empty() {
                known.push_str(new.unwrap_or_default());
            }
        }
        self.arguments.push_str(&delta.arguments);
        if !delta.extra_content.is_null() {
            self.extra_content = delta.extra_content.clone();
        }
    }
}

impl Calls {
    /// Takes in one entry of `tool_calls`, and returns the bytes added.
    pub fn push(&mut self, delta: &Value) -> Result<usize, Fault> {
        let delta = Delta::read(delta);
        if delta.id.is_none() && delta.name.is_none() && delta.arguments.is_empty() && delta.extra_content.is_null() {
            return Ok(0);
        }
        let signature = if delta.extra_content.is_null() { 0 } else { delta.extra_content.to_string().len() };
        let mut call = Partial { index: delta.index, ..Partial::default() };
        match self.target(&delta) {
            Some(known) if !known.is_followed_by(&delta) => {
                let before = known.size();
                known.absorb(&delta);
                return Ok(known.size() - before + signature);
            }
            Some(twin) if delta.name.is_none() => {
                call.name.clone_from(&twin.name);
                call.id = delta.id.unwrap_or(&twin.id).to_owned();
            }
            _ => {}
        }
        call.absorb(&delta);
        let added = call.size() + signature;
        self.begin(call).map(|()| added)
    }

    /// Takes in a whole call, and says whether it is a new one.
    pub fn add(&mut self, id: &Value, name: &Value, arguments: &Value) -> Result<bool, Fault> {
        let mut call = Partial::default();
        call.absorb(&Delta::whole(id, name, arguments));
        if self.0.iter().any(|earlier| call.repeats(earlier)) { Ok(false) } else { self.begin(call).map(|()| true) }
    }

    fn begin(&mut self, call: Partial) -> Result<(), Fault> {
        if self.0.len() >= MAX_CALLS {
            return Err(Fault::fatal(format!("the reply holds more than {MAX_CALLS} tool calls")));
        }
        self.0.push(call);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The `extra_content` of each call that [`Calls::finish`] will give.
    pub fn extra_content(&mut self) -> Vec<Value> {
        self.drop_repeats();
        self.0.iter_mut().map(|call| call.extra_content.take()).collect()
    }

    fn drop_repeats(&mut self) {
        for call in std::mem::take(&mut self.0) {
            if !self.0.iter().any(|earlier| call.repeats(earlier)) {
                self.0.push(call);
            }
        }
    }

    /// The call that a delta points at: the latest with its index, and among those preferably one with its id.
    fn target(&mut self, delta: &Delta<'_>) -> Option<&mut Partial> {
        let indexed = |call: &Partial| delta.index.is_none() || call.index.is_none() || call.index == delta.index;
        let by_id = self.0.iter().rposition(|call| indexed(call) && Some(call.id.as_str()) == delta.id);
        let position = by_id.or_else(|| self.0.iter().rposition(indexed))?;
        self.0.get_mut(position)
    }

    /// The finished calls, with ids that differ from each other and from all in `history`.
    pub fn finish(mut self, history: &[Message]) -> Result<Vec<ToolCall>, Fault> {
        self.drop_repeats();
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let mut taken = history.iter().flat_map(Message::calls).map(|call| call.id.clone()).collect();
        let mut calls = Vec::new();
        for Partial { id, name, mut arguments, .. } in self.0 {
            if name.is_empty() {
                return Err(Fault::transient("the model sent a tool call without a name"));
            }
            if arguments.trim().is_empty() {
                arguments = "{}".into();
            }
            let mut call = ToolCall { id, name, arguments };
            call.claim_id(&mut taken);
            calls.push(call);
        }
        Ok(calls)
    }
}

/// Whether `text` is one JSON object.
pub fn is_object(text: &str) -> bool {
    // Skipping allocates nothing, but lets the lone surrogates through that a real parse refuses.
    text.trim_start().starts_with('{')
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
        && (!text.contains("\\u") || serde_json::from_str::<Value>(text).is_ok())
}
