//! Skills as slash commands. A built-in command always wins, so that a repository cannot replace one.

use super::commands;
use super::state::Repl;
use crate::agent::conventions::Sources;
use crate::common::text::{clip, suggest};
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::Tone;
use crate::tools::Toolbox;

/// What Tab completes after a slash. It is made once, and lasts as long as the program.
pub fn with_commands(settings: &Settings, tools: &Toolbox) -> Vec<&'static str> {
    let skills = Sources { tools, config_folder: settings.config_path.parent() }.skill_names();
    let mut names = commands::names();
    names.extend(skills.iter().map(|name| &*format!("/{name}").leak()));
    names.sort_unstable();
    names.dedup();
    names
}

fn is_built_in(name: &str) -> bool {
    name == "quit" || commands::names().contains(&&*format!("/{name}"))
}

impl Repl {
    pub(super) fn is_skill(&mut self, name: &str) -> bool {
        let is_word = name.starts_with(char::is_alphanumeric);
        is_word && !is_built_in(name) && self.agent.called_skill(&format!("/{name}")).is_some()
    }

    pub(super) fn suggest_command(&mut self, name: &str) -> String {
        let skills = Vec::from_iter(self.agent.skills().iter().map(|skill| format!("/{}", skill.name)));
        suggest(&format!("/{name}"), skills.iter().map(String::as_str).chain(commands::names().iter().copied()))
    }

    pub(super) fn list_skills(&mut self) {
        for skill in self.agent.skills().to_vec() {
            let name = format!("/{}", skill.name);
            let does = match is_built_in(&skill.name) {
                true => format!("skill: ask for it in words, since {name} is a built-in command"),
                false => format!("skill: {}", clip(&skill.description, 60)),
            };
            self.screen().spans(&[(Tone::Bold, &format!("  {name:<9} ")), (Tone::Plain, &does)]);
        }
    }
}
