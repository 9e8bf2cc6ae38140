//! Picks up an earlier conversation at the terminal, or an earlier point of this one.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use super::state::Repl;
use crate::common::call::{Call, parse_args};
use crate::common::text::{clip, count};
use crate::frontends::setup::session::interruptible;
use crate::frontends::slash;
use crate::frontends::slash::restored::show_restored;
use crate::frontends::terminal::{Input, Tone};
use crate::host::Event;
use crate::model::Message;

const MAX_LISTED: usize = 20;
/// A resume shows this many of the last requests, and as many calls of each.
const MAX_RECAP: usize = 3;

impl Repl {
    /// With no `id`, offers a list.
    pub(super) async fn resume(&mut self, id: &str) -> Result<()> {
        let Some(id) = (if id.is_empty() { self.pick().await? } else { Some(id.to_owned()) }) else { return Ok(()) };
        self.agent.resume(&id).await?;
        let screen = self.screen();
        let history = self.agent.history();
        let requests = count(history.words().count(), "request");
        screen.say(Tone::Dim, &format!("Resumed conversation {} ({requests}).", self.agent.conversation().id));
        let entries = Vec::from_iter(history.entries());
        for request in entries
            .chunk_by(|_, (_, is_typed)| !is_typed)
            .filter(|it| it[0].1)
            .rev()
            .take(MAX_RECAP)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            screen.spans(&[(Tone::Bold, "> "), (Tone::Plain, &clip(request[0].0.content(), 500))]);
            let replies = request.iter().filter_map(|(message, _)| match message {
                Message::Assistant { content, tool_calls, .. } => Some((content, tool_calls)),
                _ => None,
            });
            let calls = Vec::from_iter(replies.clone().flat_map(|(_, calls)| calls));
            if calls.len() > MAX_RECAP {
                screen.say(Tone::Dim, &format!("  … {}", count(calls.len() - MAX_RECAP, "earlier call")));
            }
            for call in &calls[calls.len().saturating_sub(MAX_RECAP)..] {
                let subject =
                    Call::new(&call.name, parse_args(&call.arguments).unwrap_or_default()).subject().replace('\n', " ");
                screen.say(Tone::Dim, &format!("  {} {}", call.name, clip(&subject, 100)));
            }
            match replies.clone().next_back() {
                Some((content, calls)) if calls.is_empty() => screen.event(Event::Text { text: clip(content, 2000) }),
                _ => screen.say(Tone::Warn, "  This request was not finished."),
            }
            screen.end_turn();
        }
        let Self { agent, terminal, .. } = self;
        let asked = interruptible(async |cancel| agent.ask_waiting(cancel, || !terminal.has_met_end()).await).await;
        terminal.screen().end_turn();
        asked.context("cannot ask what waits")
    }

    pub(super) async fn rewind(&mut self, argument: &str) -> Result<()> {
        let rewound = self.agent.rewind(slash::number(argument, "/rewind")?).await.context("cannot rewind")?;
        let screen = self.terminal.screen();
        rewound.undone.iter().for_each(|undone| show_restored(undone, screen));
        for note in rewound.undone.iter().filter(|undone| !undone.left.is_empty()) {
            let paths = Vec::from_iter(note.left.iter().map(|(path, _)| format!("{path:?}")));
            self.agent.note(&format!("[These still hold later changes, so read them again: {}]", paths.join(", ")));
        }
        let redo = match rewound.undone.len() {
            0 => String::new(),
            1 => ", and /redo for its files".to_owned(),
            requests => format!(", and /redo {requests} for its files"),
        };
        screen
            .say(Tone::Dim, &format!("Rewound. To go back to what came after: /resume {}{redo}.", rewound.left_behind));
        self.terminal.offer(&rewound.words);
        Ok(())
    }

    async fn pick(&self) -> Result<Option<String>> {
        let mut stored = self.agent.store().map(|store| store.list()).unwrap_or_default();
        stored.retain(|listed| listed.id != self.agent.conversation().id);
        stored.truncate(MAX_LISTED);
        if stored.is_empty() {
            self.screen().say(Tone::Dim, "This workspace has no earlier conversation.");
            return Ok(None);
        }
        for (index, listed) in stored.iter().enumerate() {
            let when = jiff::Timestamp::try_from(listed.changed)?.to_zoned_datetime(TimeZone::system());
            let number = format!("{:>3}. ", index + 1);
            let about = format!("{}  {}  ", listed.id, when.strftime("%F %R"));
            self.screen().spans(&[(Tone::Bold, &number), (Tone::Dim, &about), (Tone::Plain, &listed.title())]);
        }
        let Input::Line(choice) = self.terminal.read("Which one (Enter for none)? ").await else { return Ok(None) };
        let choice = choice.trim();
        let numbered = choice.parse::<usize>().ok().and_then(|number| stored.get(number.checked_sub(1)?));
        let chosen = || numbered.or(stored.iter().find(|listed| listed.id == choice)).map(|listed| listed.id.clone());
        (!choice.is_empty()).then(|| chosen().with_context(|| format!("`{choice}` is not in the list"))).transpose()
    }
}
