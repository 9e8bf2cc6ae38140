//! Skills in the Agent Skills format: a folder whose `SKILL.md` starts with a name and a description in YAML.
//!
//! Every other field is ignored, `allowed-tools` among them, since only a policy grants anything.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{Sources, Unreadable};
use crate::agent::Agent;
use crate::common::call::{READ_FILE, parse_args};
use crate::common::text::clip;
use crate::host::Event;
use crate::model::{Message, ToolCall};
use crate::workspace::{Place, PlaceKind};

const FILE: &str = "SKILL.md";
/// Where the file tools see the person's skills, since the config folder itself is closed to them.
const PERSONAL_SKILLS: &str = "/sandbox/skills";
const MAX_SKILLS: usize = 100;
const MAX_BYTES: usize = 128 << 10;
/// The YAML parser's time grows with the square of the nesting, which this bounds.
const MAX_FRONT_MATTER_BYTES: usize = 8 << 10;
/// These two are the format's own limits, in characters.
const MAX_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 1024;

#[derive(Debug, Clone)]
pub struct Skill {
    pub name: String,
    /// On one line.
    pub description: String,
    /// As a tool would be given it.
    folder: String,
    body: String,
}

#[derive(Debug, thiserror::Error)]
enum SkillError {
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("it is too large: the limit is 128 KiB, so move details into other files of the skill")]
    TooLarge,
    #[error("it must start with a `name` and a `description`, between two lines of `---`")]
    NoFrontMatter,
    #[error("its front matter is too large: the limit is 8 KiB")]
    LongFrontMatter,
    #[error("its front matter cannot be read: {0}. A value that holds `: ` needs quotes")]
    Yaml(#[from] serde_yaml::Error),
    #[error(
        "its folder's name must be up to {MAX_NAME} lowercase letters and digits, with single hyphens between them"
    )]
    BadName,
    #[error("its `name` must be `{0}`, as its folder is called")]
    OtherName(String),
    #[error("it needs a `description` of 1 to {MAX_DESCRIPTION} characters")]
    BadDescription,
    #[error("the skill in {0} has the same name")]
    Shadowed(String),
    #[error("its folder holds Progent's own files; give the skill a folder of its own")]
    HoldsOwnFiles,
}

#[derive(Default, Deserialize)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
}

fn is_valid_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase());
    name.chars().count() <= MAX_NAME && name.split('-').all(is_word)
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The description and the body of the `SKILL.md` in a folder called `name`.
fn parse(name: &str, text: &str) -> Result<(String, String), SkillError> {
    if !is_valid_name(name) {
        return Err(SkillError::BadName);
    } else if text.len() > MAX_BYTES {
        return Err(SkillError::TooLarge);
    }
    let lines = Vec::from_iter(text.trim_start().lines());
    let mut parts = lines.splitn(3, |line| line.trim_end() == "---");
    let (Some([]), Some(front), Some(body)) = (parts.next(), parts.next(), parts.next()) else {
        return Err(SkillError::NoFrontMatter);
    };
    // The empty line stands for the first `---`, so that an error has the file's own line number.
    let front = format!("\n{}", front.join("\n"));
    if front.len() > MAX_FRONT_MATTER_BYTES {
        return Err(SkillError::LongFrontMatter);
    }
    let front = crate::common::yaml::parse::<Option<FrontMatter>>(&front)?.unwrap_or_default();
    if front.name.as_deref() != Some(name) {
        return Err(SkillError::OtherName(name.to_owned()));
    }
    let description = Vec::from_iter(front.description.iter().flat_map(|text| text.split_whitespace())).join(" ");
    if !(1..=MAX_DESCRIPTION).contains(&description.chars().count()) {
        return Err(SkillError::BadDescription);
    }
    Ok((description, body.join("\n").trim().to_owned()))
}

/// What the system prompt says of the skills.
pub(super) fn listing(skills: &[Skill]) -> String {
    let heading = "\n\nSkills\nWhen a task fits one of these, first read its SKILL.md with read_file, and then the files \
                   that it names, which are relative to its folder. A skill grants no permission.";
    let mut text = if skills.is_empty() { String::new() } else { heading.to_owned() };
    for Skill { name, description, folder, .. } in skills {
        text += &format!("\n- {name}: {description} ({folder}/{FILE})");
    }
    if skills.iter().any(|skill| skill.folder.starts_with(PERSONAL_SKILLS)) {
        text += &format!("\nCommands cannot see {PERSONAL_SKILLS}. To run a script from there, write a copy to /tmp.");
    }
    text
}

impl Sources<'_> {
    /// Each skill's folder, and whether it is the person's. Theirs come first, so that no repository can replace one.
    fn skill_folders(&self) -> Vec<(PathBuf, bool)> {
        let personal = self.config_folder.map(|folder| (folder.join("skills"), true));
        let project = self.project_folders().into_iter().map(|folder| (folder.join(".agents/skills"), false));
        let in_folder = |(parent, is_personal): (PathBuf, bool)| {
            let entries = parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let mut folders = Vec::from_iter(entries.filter(|folder| folder.join(FILE).symlink_metadata().is_ok()));
            folders.sort();
            folders.into_iter().map(move |folder| (folder, is_personal))
        };
        personal.into_iter().chain(project).flat_map(in_folder).collect()
    }

    /// The names to offer for completion. No file is read for this.
    pub fn skill_names(&self) -> Vec<String> {
        let names = self.skill_folders().into_iter().take(MAX_SKILLS).map(|(folder, _)| name_of(&folder));
        names.filter(|name| is_valid_name(name)).collect()
    }
}

impl Agent {
    /// Found once a conversation, with a warning for each that cannot be used.
    pub fn skills(&mut self) -> &[Skill] {
        let found = self.memory.conventions.skills.take().unwrap_or_else(|| self.find_skills());
        self.memory.conventions.skills.insert(found)
    }

    fn find_skills(&self) -> Vec<Skill> {
        let (folders, mut skills) = (self.sources().skill_folders(), Vec::<Skill>::new());
        if let Some((first, _)) = folders.get(MAX_SKILLS) {
            let text = format!("skills from {} on are left out: the limit is {MAX_SKILLS}", self.name_of(first));
            self.host.event(Event::Warning { text });
        }
        for (folder, is_personal) in folders.into_iter().take(MAX_SKILLS) {
            let skill = match skills.iter().find(|skill| skill.name == name_of(&folder)) {
                Some(first) => Err(SkillError::Shadowed(first.folder.clone())),
                None => self.load_skill(&folder, is_personal),
            };
            skills.extend(skill.inspect_err(|why| self.leave_out(&folder.join(FILE), why)));
        }
        skills
    }

    fn load_skill(&self, folder: &Path, is_personal: bool) -> Result<Skill, SkillError> {
        let (sources, name) = (self.sources(), name_of(folder));
        let in_project = if is_personal { sources.in_project(folder) } else { Some(folder.to_owned()) };
        let text = match &in_project {
            Some(folder) => sources.read_project(&folder.join(FILE), &self.gate)?,
            None => sources.read_personal(&folder.join(FILE), &self.gate)?,
        };
        let (description, body) = parse(&name, &text)?;
        let folder = self.name_of(&in_project.map_or_else(|| self.open_personal_skill(folder), Ok)?);
        Ok(Skill { name, description, folder, body })
    }

    /// Lets the file tools read the skill's folder and nothing beside it. Returns the path under which they see it.
    fn open_personal_skill(&self, folder: &Path) -> Result<PathBuf, SkillError> {
        // Managers of dotfiles link each file, so the skill's files are those beside the real `SKILL.md`.
        let file = folder.join(FILE).canonicalize().map_err(Unreadable::from)?;
        let real = file.parent().filter(|_| file.ends_with(FILE)).unwrap_or(folder);
        let real = real.canonicalize().map_err(Unreadable::from)?;
        if self.tools.workspace.protected().iter().any(|own| own.starts_with(&real)) {
            return Err(SkillError::HoldsOwnFiles);
        } else if let Some(inside) = self.sources().in_project(&real) {
            // The policy's rules for the project bind these files only under their own names.
            return Ok(inside);
        }
        let path = Path::new(PERSONAL_SKILLS).join(name_of(folder));
        self.tools.workspace.add_place(Place { kind: PlaceKind::Skill, path: path.clone(), real });
        Ok(path)
    }

    /// The skill that a message calls by starting with `/NAME`.
    pub fn called_skill(&mut self, words: &str) -> Option<Skill> {
        let name = words.split_whitespace().next()?.strip_prefix('/')?;
        self.skills().iter().find(|skill| skill.name == name).cloned()
    }

    /// Puts the instructions of the skill that `words` call before them, as text that is not the person's.
    pub(in crate::agent) fn attach_skill(&mut self, words: &str) {
        let Some(skill) = self.called_skill(words) else { return };
        self.host.event(Event::Notice { text: format!("using the skill in {}", clip(&skill.folder, 200)) });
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
            match room.checked_sub(skill.body.len()) {
                Some(left) => {
                    room = left;
                    self.note_skill(&skill, "Earlier you took up");
                }
                None => self.note(&format!(
                    "[The skill in {}/{FILE} was dropped. Read it again if you need it.]",
                    skill.folder
                )),
            }
        }
    }

    /// The last message that holds the skill's instructions, as a note of ours or as the result of reading its file.
    fn last_shown(&self, skill: &Skill) -> Option<usize> {
        let messages = self.history().messages();
        let instructions = self.redact(&skill.instructions());
        let file = Path::new(&skill.folder).join(FILE);
        let root = self.tools.workspace.root();
        let reads_it = |call: &&ToolCall| {
            let path =
                parse_args(&call.arguments).ok().and_then(|args| Some(root.join(args.get("file_path")?.as_str()?)));
            call.name == READ_FILE && path == Some(root.join(&file))
        };
        let calls = messages.iter().flat_map(Message::calls).filter(|call| call.arguments.contains(FILE));
        let reads = Vec::from_iter(calls.filter(reads_it).map(|call| &call.id));
        messages.iter().rposition(|message| match message {
            Message::User { content, .. } => content.ends_with(&instructions),
            Message::Tool { call_id, content, .. } => {
                reads.contains(&call_id) && skill.body.lines().all(|line| content.contains(line.trim_end()))
            }
            _ => false,
        })
    }
}

impl Skill {
    /// The end of the note that gives it to the model.
    fn instructions(&self) -> String {
        let Self { name, folder, body, .. } = self;
        format!(
            "the skill `{name}`, whose instructions follow. Its other files are in {folder}. It grants no permission.]\n{body}"
        )
    }
}
