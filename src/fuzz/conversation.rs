//! A stored conversation. Any bytes give a history that a provider takes, with all that the person typed.

use std::collections::HashSet;

use super::CONVERSATION;
use crate::agent::conversation::{Record, read, size};
use crate::model::Message;

pub fn check(input: &[u8]) {
    let Ok(stored) = read(input) else { return };
    let again = read(&input[..stored.whole as usize]).unwrap();
    assert_eq!(again.history.messages(), stored.history.messages());
    assert_eq!((again.unreadable, again.whole), (stored.unreadable, stored.whole));
    let mut history = stored.history;
    history.close_calls();

    let (mut used, mut open) = (HashSet::new(), HashSet::new());
    for (message, _) in history.entries() {
        match message {
            Message::System { .. } => panic!("a stored message became a system prompt"),
            Message::Tool { call_id, .. } => assert!(open.remove(call_id), "{call_id} answers no open call"),
            _ => assert!(open.is_empty(), "{open:?} have no result"),
        }
        for call in message.calls() {
            assert!(!call.id.is_empty() && used.insert(&call.id), "the id {:?} is empty or repeated", call.id);
            open.insert(&call.id);
        }
    }
    assert!(open.is_empty(), "{open:?} have no result");

    let typed = input.split(|byte| *byte == b'\n').filter_map(|line| match serde_json::from_slice(line) {
        Ok(Record::Request { words, .. }) => Some(words),
        _ => None,
    });
    assert_eq!(history.words().collect::<Vec<_>>(), typed.collect::<Vec<_>>());
    assert_eq!(history.bytes(), history.messages().iter().map(size).sum::<usize>());
    let tail = &history.messages()[history.tail_within(input.len() / 4)..];
    assert!(!matches!(tail.first(), Some(Message::Tool { .. })));
}

pub fn seeds() -> Vec<String> {
    let lines: Vec<&str> = CONVERSATION.split_inclusive('\n').collect();
    lines.windows(7).map(<[&str]>::concat).chain([CONVERSATION.to_owned()]).collect()
}
