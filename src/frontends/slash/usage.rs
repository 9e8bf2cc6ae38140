//! Tokens, cost and context, after each turn and on demand.

use super::Commands;
use crate::frontends::terminal::{Tone, describe_context, tokens};
use crate::model::Usage;

fn describe(usage: Usage) -> String {
    let cached = if usage.cached > 0 { format!(" ({} cached)", tokens(usage.cached)) } else { String::new() };
    let cost = usage.cost.map(|cost| format!(" · ${cost:.4}")).unwrap_or_default();
    format!("{} tokens in{cached}, {} out{cost}", tokens(usage.input), tokens(usage.output))
}

impl Commands<'_> {
    pub(super) fn context(&mut self) -> String {
        describe_context(self.agent.context_used())
    }

    pub fn show_usage(&mut self) {
        let line = format!("{} · {}", describe(self.agent.spending.request.total()), self.context());
        self.screen.spans(&[(Tone::Dim, &line), (Tone::Plain, "\n")]);
    }

    pub(super) fn show_cost(&self) {
        let spent = self.agent.history().spent;
        for (name, usage) in [("acting model", spent.acting), ("policy model", spent.policy), ("total", spent.total())]
        {
            self.screen.spans(&[(Tone::Dim, &format!("  {name:<13}")), (Tone::Plain, &describe(usage))]);
        }
        if spent.total().cost.is_none() {
            self.screen.say(Tone::Dim, "No cost has been reported; llm.prices can supply one.");
        }
    }
}
