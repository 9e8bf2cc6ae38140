//! Skills and commands: instructions that the model takes up when a task fits, or that the person calls with `/NAME`.

use std::path::{Path, PathBuf};

use super::files::Unreadable;
use super::skill_folders::{FILE, Found, MAX_SKILLS};
use crate::agent::skill::Skill;
use crate::agent::skill_file::{FormatError, SkillFile};
use crate::agent::state::Agent;
use crate::common::call::{READ_FILE, parse_args};
use crate::common::text::{clip, one_line};
use crate::host::Event;
use crate::model::{Message, ToolCall};

/// Where tools see the skills of the config folder, since that is closed to them.
const OWN_SKILLS: &str = "/sandbox/skills";
/// Past this many characters of descriptions in all, each is cut to its share.
const MAX_LISTING: usize = 40_000;

#[derive(Debug, thiserror::Error)]
enum SkillError {
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("{0} has the same name")]
    Shadowed(String),
    #[error("its folder holds your home folder, the workspace or Progent's own files; give it a folder of its own")]
    HoldsTooMuch,
}

/// What the system prompt says of the skills.
pub(super) fn listing(skills: &[Skill]) -> String {
    let offered = Vec::from_iter(skills.iter().filter(|skill| !skill.text.is_manual));
    if offered.is_empty() {
        return String::new();
    }
    let is_long = offered.iter().map(|skill| skill.description.len()).sum::<usize>() > MAX_LISTING;
    let share = if is_long { MAX_LISTING / offered.len() } else { usize::MAX };
    let mut text = "\n\nSkills\nWhen a task fits one of these, first read its file with read_file, and then the files that \
                    it names, which are relative to its folder. Its scripts run where they are. A skill grants no permission."
        .to_owned();
    for Skill { name, description, file, .. } in offered {
        text += &format!("\n- {name}: {} ({})", clip(description, share), one_line(&file.to_string_lossy()));
    }
    text
}

impl Agent {
    /// Found once a conversation, with a warning for each that cannot be used.
    pub fn skills(&mut self) -> &[Skill] {
        let found = self.memory.conventions.skills.take().unwrap_or_else(|| self.load_skills());
        self.memory.conventions.skills.insert(found)
    }

    fn load_skills(&self) -> Vec<Skill> {
        let all = self.sources().find_skills();
        if let Some(first) = all.get(MAX_SKILLS) {
            let text = format!("skills from {} on are left out: the limit is {MAX_SKILLS}", self.name_of(&first.file));
            self.host.event(Event::Warning { text });
        }
        let mut skills = Vec::<Skill>::new();
        for found in all.iter().take(MAX_SKILLS) {
            match self.load_skill(found, &skills) {
                Ok(skill) => skills.extend(skill),
                Err(why) => self.leave_out(&found.file, &why),
            }
        }
        tracing::debug!(found = all.len(), usable = skills.len(), "the skills are loaded");
        skills
    }

    /// Nothing if it is one of the `earlier` ones over again, as when it is installed for several agents.
    fn load_skill(&self, found: &Found, earlier: &[Skill]) -> Result<Option<Skill>, SkillError> {
        let sources = self.sources();
        let in_project = if found.is_personal { sources.in_project(&found.file) } else { Some(found.file.clone()) };
        let content = match &in_project {
            Some(file) => sources.read_project(file, &self.gate)?,
            None => sources.read_personal(&found.file, &self.gate)?,
        };
        let text = SkillFile::parse(&content)?;
        let other_name = one_line(&found.name).replace(' ', "-");
        // A command is called by its file's name alone.
        let given_name = text.name.clone().filter(|_| found.file.ends_with(FILE));
        let namesake = earlier.iter().find(|skill| skill.is_called(&other_name));
        if let Some(first) = namesake.filter(|first| first.text.body != text.body) {
            return Err(SkillError::Shadowed(one_line(&first.file.to_string_lossy())));
        }
        let file = match in_project {
            Some(file) => file,
            None => self.open_personal_skill(found)?,
        };
        if namesake.is_some() {
            return Ok(None);
        }
        let free_name = given_name.filter(|name| !earlier.iter().any(|skill| skill.is_called(name)));
        Ok(Some(Skill {
            name: free_name.unwrap_or_else(|| other_name.clone()),
            other_name,
            description: text.description.clone(),
            file: file.strip_prefix(self.tools.workspace.root()).unwrap_or(&file).to_owned(),
            text,
            arguments: String::new(),
        }))
    }

    /// Lets tools read the person's skill, and gives the path under which they see its file.
    fn open_personal_skill(&self, found: &Found) -> Result<PathBuf, SkillError> {
        let runner = &self.tools.runner;
        let given = found.file.parent().unwrap_or(&found.file);
        let file = found.file.canonicalize().map_err(Unreadable::from)?;
        let collection = found.collection.canonicalize().map_err(Unreadable::from)?;
        if !found.file.ends_with(FILE) && !file.starts_with(&collection) {
            // A command has no other files, so what lies beside the target of its link stays closed.
            let shown = Path::new(OWN_SKILLS).join(format!("{}.md", found.name));
            runner.show_personal(&file, &shown);
            return Ok(shown);
        }
        // Managers of dotfiles link each file, so the skill's files are those beside the real `SKILL.md`.
        let real = file.parent().filter(|_| file.file_name() == found.file.file_name()).unwrap_or(given);
        let real = real.canonicalize().map_err(Unreadable::from)?;
        let own = self.tools.workspace.protected();
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let holds_too_much = |folder: &Path| {
            own.iter().chain(&home).any(|it| it.starts_with(folder)) || self.tools.workspace.root().starts_with(folder)
        };
        if holds_too_much(&real) {
            return Err(SkillError::HoldsTooMuch);
        }
        let is_of_config = self.sources().config_folder.is_some_and(|config| found.file.starts_with(config));
        let shown = if is_of_config || own.iter().any(|own| real.starts_with(own)) {
            let shown = Path::new(OWN_SKILLS).join(&found.name);
            runner.show_personal(&real, &shown);
            shown
        } else {
            // One mount serves all the skills that really lie in their collection.
            let opened =
                if real.starts_with(&collection) && !holds_too_much(&collection) { &collection } else { &real };
            runner.show_personal(opened, opened);
            real.clone()
        };
        if found.file.ends_with(FILE) {
            runner.link_from_home(given, &shown);
        }
        Ok(shown.join(found.file.file_name().unwrap_or_default()))
    }

    /// The skill that a message calls by starting with `/NAME`.
    pub fn called_skill(&mut self, words: &str) -> Option<&mut Skill> {
        let name = words.split_whitespace().next()?.strip_prefix('/')?;
        let at = self.skills().iter().position(|skill| skill.is_called(name))?;
        self.memory.conventions.skills.as_mut()?.get_mut(at)
    }

    /// Puts the instructions of the skill that `words` call before them, as text that is not the person's.
    pub(in crate::agent) fn attach_skill(&mut self, words: &str) {
        let Some(skill) = self.called_skill(words) else { return };
        let (_, arguments) = words.trim().split_once(char::is_whitespace).unwrap_or_default();
        skill.arguments = arguments.trim().to_owned();
        let skill = skill.clone();
        self.host.event(Event::Notice { text: format!("using {}", clip(&skill.file.to_string_lossy(), 200)) });
        self.note_skill(&skill, "The user's next message calls");
    }

    fn note_skill(&mut self, skill: &Skill, lead: &str) {
        self.note_data(&format!("the skill {}", skill.name), &format!("[{lead} {}", skill.instructions()));
    }

    /// The skills whose instructions the model has in full, the latest first.
    pub(in crate::agent) fn skills_in_view(&self) -> Vec<Skill> {
        let skills = self.memory.conventions.skills.iter().flatten();
        let mut seen = Vec::from_iter(skills.filter_map(|skill| Some((self.last_shown(skill)?, skill.clone()))));
        seen.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
        seen.into_iter().map(|(_, skill)| skill).collect()
    }

    /// Gives the model again those of `skills` that shortening has cost it, as far as they fit in `room` bytes.
    pub(in crate::agent) fn restore_skills(&mut self, skills: Vec<Skill>, mut room: usize) {
        for skill in skills {
            if self.last_shown(&skill).is_some() {
                continue;
            }
            match room.checked_sub(skill.text.body.len()) {
                Some(left) => {
                    room = left;
                    self.note_skill(&skill, "Earlier you took up");
                }
                None => self.note(&format!(
                    "[The skill in {} was dropped. Read it again if you need it.]",
                    skill.file.display()
                )),
            }
        }
    }

    /// The last message that holds the skill's instructions, as a note of ours or as the result of reading its file.
    fn last_shown(&self, skill: &Skill) -> Option<usize> {
        let messages = self.history().messages();
        let instructions = self.redact(&skill.instructions());
        let root = self.tools.workspace.root();
        let calls = messages.iter().flat_map(Message::calls).filter(|call| call.arguments.contains(".md"));
        let reads = Vec::from_iter(calls.filter(|call| is_read_of(call, &skill.file, root)).map(|call| &call.id));
        messages.iter().rposition(|message| match message {
            Message::User { content, .. } => content.ends_with(&instructions),
            Message::Tool { call_id, content, .. } => {
                reads.contains(&call_id) && skill.text.body.lines().all(|line| content.contains(line.trim_end()))
            }
            _ => false,
        })
    }
}

/// Whether `call` reads `file`. Either of them may give the path from `root`.
fn is_read_of(call: &ToolCall, file: &Path, root: &Path) -> bool {
    let Ok(args) = parse_args(&call.arguments) else { return false };
    let path = args.get("file_path").and_then(|path| path.as_str());
    call.name == READ_FILE && path.is_some_and(|path| root.join(path) == root.join(file))
}
