//! The REPL's commands about the conversation itself.

use anyhow::{Context, Result, anyhow};
use jiff::tz::TimeZone;

use super::Repl;
use crate::common::text::{clip, count};
use crate::frontends::cli::session::interruptible;
use crate::frontends::cli::terminal::{Input, Tone};
use crate::host::Event;
use crate::model::Message;

const MAX_LISTED: usize = 20;

impl Repl {
    /// With no `id`, offers a list.
    pub(super) async fn resume(&mut self, id: &str) -> Result<()> {
        let Some(id) = (if id.is_empty() { self.pick().await? } else { Some(id.to_owned()) }) else { return Ok(()) };
        self.agent.resume(&id).await?;
        let (screen, history) = (self.screen(), self.agent.history());
        let requests = count(history.words().count(), "request");
        screen.say(Tone::Dim, &format!("Resumed conversation {} ({requests}).", self.agent.conversation().id));
        history.words().next_back().iter().for_each(|words| screen.say(Tone::Dim, &format!("> {}", clip(words, 500))));
        if let Some((Message::Assistant { content, .. }, _)) = history.entries().next_back() {
            screen.event(Event::Text { text: content.clone() });
        }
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
            let (number, about) =
                (format!("{:>3}. ", index + 1), format!("{}  {}  ", listed.id, when.strftime("%F %R")));
            self.screen().spans(&[(Tone::Bold, &number), (Tone::Dim, &about), (Tone::Plain, &listed.title())]);
        }
        let Input::Line(choice) = self.terminal.read("Which one (Enter for none)? ").await else { return Ok(None) };
        let choice = choice.trim();
        let numbered = choice.parse::<usize>().ok().and_then(|number| stored.get(number.checked_sub(1)?));
        let chosen = || numbered.or(stored.iter().find(|listed| listed.id == choice)).map(|listed| listed.id.clone());
        (!choice.is_empty()).then(|| chosen().with_context(|| format!("`{choice}` is not in the list"))).transpose()
    }

    pub(super) async fn compact(&mut self) -> Result<()> {
        let compacted = interruptible(async |cancel| self.agent.compact(cancel).await).await;
        self.screen().end_turn();
        compacted.map_err(|cause| anyhow!("the conversation stays as it is: {cause}"))?;
        let line = format!("Compacted: {}.", self.context());
        self.screen().say(Tone::Dim, &line);
        Ok(())
    }

    pub(super) async fn model(&mut self, name: &str) {
        if name.is_empty() {
            match interruptible(async |cancel| cancel.run_until_cancelled(self.agent.model_names()).await).await {
                Some(Ok(names)) => names.iter().for_each(|name| self.screen().say(Tone::Plain, &format!("  {name}"))),
                Some(Err(error)) => self.screen().say(Tone::Warn, &error.to_string()),
                None => {}
            }
        } else {
            self.agent.switch_model(name);
            let follows = self.agent.task_policies.as_mut().filter(|_| self.settings.config.policy.model.is_none());
            follows.into_iter().for_each(|task_policies| task_policies.writer.name = name.to_owned());
        }
        self.screen().say(Tone::Dim, &format!("The model is {}.", self.agent.options.model));
    }
}
