//! Totals what the models have cost, and tells the front end.

use super::conversation::{Record, Spent};
use super::state::Agent;
use crate::host::Status;

impl Agent {
    /// Moves what the meters show into the totals and the conversation.
    ///
    /// A sub-agent leaves what it used on the meters, where its siblings see it and its parent counts it.
    pub(super) fn count_spending(&mut self) {
        if self.is_sub_agent() {
            return;
        }
        let policy = self.spending.policy_model.as_ref().map(|model| model.take()).unwrap_or_default();
        let spent = Spent { acting: self.model.take(), policy };
        if spent != Spent::default() {
            self.spending.request += spent;
            self.spending.all += spent.total();
            self.remember(Record::Spent(spent));
        }
    }

    pub fn show_status(&mut self) {
        self.count_spending();
        let status = Status { context: self.context_used(), cost: self.history().spent.total().cost };
        self.host.status(status);
    }

    /// Why the model may not be asked again.
    pub(super) fn overspent(&mut self) -> Option<String> {
        self.count_spending();
        let mut all = self.spending.all;
        if let Some(policy_model) = &self.spending.policy_model {
            all += policy_model.used();
        }
        all += self.model.used();
        match (self.options.max_cost?, all.cost) {
            (limit, Some(cost)) => {
                (cost >= limit).then(|| format!("stopped: the cost of ${cost:.4} has reached --max-cost {limit}"))
            }
            (_, None) => self.spending.replied.then(|| {
                "stopped: the endpoint reports no cost, so --max-cost cannot be kept; set llm.prices".to_owned()
            }),
        }
    }
}
