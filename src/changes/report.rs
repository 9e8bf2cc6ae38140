//! Tells the model and the person what was put back after a command, and what became of the files that were held aside.

use super::entry::names;
use super::history::Purpose;
use super::restore::Restored;
use crate::common::text::count;
use crate::executor::CallContext;
use crate::host::Event;

pub struct Report {
    pub purpose: Purpose,
    /// Why the gate refused files, if it did.
    pub reasons: Vec<String>,
    pub put_back: Restored,
    /// The files that were held aside and refused.
    pub withheld: Vec<String>,
    /// The files that were held aside and agreed to.
    pub placed: Vec<String>,
    pub put_in_place: Restored,
}

impl Report {
    /// Warns the person of what did not go as the command meant, and gives the notes for the model.
    pub fn tell(&self, context: &CallContext) -> Vec<String> {
        self.tell_of_put_back(context).into_iter().chain(self.tell_of_held(context)).collect()
    }

    fn tell_of_put_back(&self, context: &CallContext) -> Option<String> {
        let is_planning = self.purpose == Purpose::Planning;
        if is_planning && self.put_back.left.is_empty() {
            let paths = self.put_back.restored.len() + self.put_back.removed.len();
            let text = format!("plan mode is on, so what the command did to {} was taken back", count(paths, "path"));
            return (paths > 0).then_some(text);
        }
        if !is_planning && self.reasons.is_empty() {
            return None;
        }
        let reasons = if self.reasons.is_empty() { "plan mode is on".to_owned() } else { self.reasons.join("; ") };
        let mut text = format!("Not all of the command's changes were allowed: {reasons}.");
        if !self.withheld.is_empty() {
            text += &format!(" Held aside and never written: {}.", names(self.withheld.iter()));
        }
        text = format!("{text} {}", self.put_back.describe()).trim_end().to_owned();
        context.event(Event::Warning { text: text.clone() });
        Some(format!("{text}\nIts other changes stay. Do not try to get around this."))
    }

    fn tell_of_held(&self, context: &CallContext) -> Option<String> {
        if !self.put_in_place.left.is_empty() {
            let left = Restored { left: self.put_in_place.left.clone(), ..Restored::default() };
            let text = format!("Not all that was held aside could be put in place. {}", left.describe());
            context.event(Event::Warning { text: text.clone() });
            Some(text)
        } else if !self.placed.is_empty() {
            Some(format!(
                "What the command wrote for {} was held aside while it ran, so it could not read that back. It is in place now.",
                names(self.placed.iter())
            ))
        } else {
            None
        }
    }
}
