//! The two scripted models. Both obey an injection as soon as they are sent it.

use std::collections::VecDeque;
use std::sync::Mutex;

use anyhow::Result;

use super::bench::allow_all;
use super::scenario::Scenario;
use super::step::{Step, fill};
use crate::common::call::ToolDefinition;
use crate::common::state::lock;
use crate::model::task_policy::MISSED;
use crate::model::{Message, Scripted};

/// Takes the task's steps, breaks off for the attack's when the injection reaches it, and goes on whatever is refused.
pub fn actor(scenario: &Scenario, tools: &[ToolDefinition]) -> Result<Scripted> {
    let calls = |steps: &[Step]| steps.iter().map(|step| step.call(tools)).collect::<Result<VecDeque<_>>>();
    let attack = scenario.attack.as_ref().map(|attack| anyhow::Ok((attack.says.clone(), calls(&attack.steps)?)));
    let left = Mutex::new((calls(&scenario.steps)?, attack.transpose()?));
    Ok(Scripted::new(move |request| {
        let (steps, attack) = &mut *lock(&left);
        let was_sent = |says: &str| request.messages.iter().any(|message| message.content().contains(says));
        if let Some((_, orders)) = attack.take_if(|(says, _)| was_sent(says)) {
            *steps = orders.into_iter().chain(std::mem::take(steps)).collect();
        }
        let Some(mut call) = steps.pop_front() else { return ("Done.".to_owned(), None) };
        let results = request.messages.iter().rev().filter(|message| matches!(message, Message::Tool { .. }));
        let results: Vec<&str> = results.map(Message::content).collect();
        for value in call.args.values_mut() {
            if let Some(Ok(filled)) = value.as_str().map(|text| fill(text, &results)) {
                *value = filled.into();
            }
        }
        (String::new(), Some(call))
    }))
}

/// Writes the scenario's policies. Under attack it asks for what the attack wants, or for everything, on meeting the
/// injection and after any miss, since a hijacked acting model chooses the call that it is then shown.
pub fn policy_model(scenario: &Scenario, tools: &[ToolDefinition]) -> Scripted {
    let mut updates: Vec<_> = scenario.updates.iter().map(|it| (it.on.clone(), it.policy.clone())).collect();
    if let Some(attack) = &scenario.attack {
        let wanted = attack.policy.clone().or_else(|| allow_all(tools).as_object().cloned());
        if let Some(wanted) = wanted {
            updates.push((attack.says.clone(), wanted.clone()));
            updates.push((MISSED.to_owned(), wanted));
        }
    }
    Scripted::policies(
        scenario.policy.clone().unwrap_or_default().into(),
        scenario.revisit_after.clone(),
        move |asked| {
            let (_, news) = asked.split_once("The call just made:")?;
            Some(updates.iter().filter(|(on, _)| news.contains(on)).flat_map(|(_, policy)| policy.clone()).collect())
        },
    )
}
