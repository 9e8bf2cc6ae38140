//! The slash commands and skills that an editor offers to the person.

use agent_client_protocol_schema::v1::{AvailableCommand, AvailableCommandInput, UnstructuredCommandInput};

use crate::agent::Agent;
use crate::common::text::{clip, one_line, visible};
use crate::frontends::slash;

/// A built-in command hides a skill of its name.
pub fn available(agent: &mut Agent) -> Vec<AvailableCommand> {
    let mut commands = Vec::new();
    for &(with_slash, description) in slash::COMMANDS.iter() {
        let name = &with_slash[1..];
        if slash::is_shared(name) {
            commands.push(AvailableCommand::new(name, description).input(argument_hint(name).map(input)));
        }
    }
    for skill in agent.skills().iter() {
        if !slash::is_shared(&skill.name) {
            let description = format!("skill: {}", one_line(&visible(&clip(&skill.description, 100))));
            let hint = argument_hint(&skill.name).unwrap_or("request");
            commands.push(AvailableCommand::new(&skill.name, description).input(input(hint)));
        }
    }
    commands
}

/// What the editor shows where the command's argument goes, if it takes one.
fn argument_hint(name: &str) -> Option<&'static str> {
    match name {
        "grants" => Some("revoke N"),
        "add-dir" | "reveal" => Some("path"),
        "model" => Some("name"),
        _ => None,
    }
}

fn input(hint: &str) -> AvailableCommandInput {
    AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(hint))
}
