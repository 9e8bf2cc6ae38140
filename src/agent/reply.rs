//! Asks the acting model for one reply: chooses the tools to offer, and shows the reply as it streams.

use super::state::Agent;
use crate::common::call::{APPLY_PATCH, EDIT_FILE, ToolDefinition};
use crate::gate::Layers;
use crate::host::Event;
use crate::model::{self, Function, Model, Progress, Reply, Request};

impl Agent {
    /// The tools that the model is told of. Leaving one out is no guard, since the gate judges every call anyway.
    pub(super) fn functions(&self) -> Vec<Function> {
        let layers = self.gate.layers();
        let usable = self.tools.definitions().filter(|tool| self.is_usable(tool, &layers));
        let offered = usable.filter(|tool| self.tools.withheld(tool).is_none());
        offered.map(Function::from).collect()
    }

    fn is_usable(&self, tool: &ToolDefinition, layers: &Layers) -> bool {
        match tool.name() {
            APPLY_PATCH if !model::knows_patches(&self.options.model) => false,
            // Under a policy that does not name it, `apply_patch` is offered wherever `edit_file` is.
            APPLY_PATCH if !layers.file.names(APPLY_PATCH) => {
                self.tools.get(EDIT_FILE).is_some_and(|edit| layers.may_permit(edit))
            }
            _ => layers.may_permit(tool),
        }
    }

    /// Sends the history as it is. [`Agent::fitting_reply`] first makes sure that it fits.
    pub(super) async fn next_reply(&self, functions: &[Function]) -> Result<Reply, model::Error> {
        self.host.event(Event::Thinking);
        let request = Request { model: &self.options.model, messages: self.history().messages(), functions };
        self.model.complete(request, &|progress| self.show_progress(progress)).await
    }

    fn show_progress(&self, progress: Progress<'_>) {
        match progress {
            Progress::Text(text) => self.host.event(Event::Text { text: text.to_owned() }),
            Progress::Reasoning(text) => self.host.event(Event::Reasoning { text: text.to_owned() }),
            Progress::Notice(text) => self.host.event(Event::Notice { text: text.to_owned() }),
            // The meter around the model counts these.
            Progress::Billed(_) => {}
            Progress::Retry { attempt, wait, cause } => {
                let text = format!("{cause}; retry {attempt} in {:.1} s", wait.as_secs_f64());
                self.host.event(Event::Retry { text });
            }
        }
    }
}
