//! The text of a skill or a command: optional front matter in YAML, and then instructions.
//!
//! It is read as leniently as the agents that such files are written for. `allowed-tools` is ignored, since only a policy
//! grants anything.

use fancy_regex::{Captures, Regex};
use serde_yaml::{Mapping, Value};

use crate::common::text::clip;

const MAX_BYTES: usize = 512 << 10;
/// The YAML parser's time grows with the square of the nesting, which this bounds.
const MAX_FRONT_MATTER_BYTES: usize = 8 << 10;
/// These two are in characters.
const MAX_NAME: usize = 128;
const MAX_DESCRIPTION: usize = 1536;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it is too large: the limit is 512 KiB, so move details into other files of the skill")]
    TooLarge,
    #[error("its front matter is too large: the limit is 8 KiB")]
    LongFrontMatter,
    #[error("it is empty")]
    Empty,
}

#[derive(Debug, Clone)]
pub struct SkillFile {
    /// What its front matter calls it, if that can follow a slash.
    pub name: Option<String>,
    /// What it is for, on one line.
    pub description: String,
    /// Only the person may call it.
    pub is_manual: bool,
    pub body: String,
}

pub fn is_valid_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.chars().count() <= MAX_NAME
        && name.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c))
}

impl SkillFile {
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        if text.len() > MAX_BYTES {
            return Err(FormatError::TooLarge);
        }
        let lines = Vec::from_iter(text.trim_start().lines());
        let mut parts = lines.splitn(3, |line| line.trim_end() == "---");
        let (front, body) = match (parts.next(), parts.next(), parts.next()) {
            (Some([]), Some(front), Some(body)) => (front, body),
            _ => (&[][..], &lines[..]),
        };
        if front.iter().map(|line| line.len()).sum::<usize>() > MAX_FRONT_MATTER_BYTES {
            return Err(FormatError::LongFrontMatter);
        }
        let fields = crate::common::yaml::parse(&front.join("\n")).unwrap_or_else(|_| by_lines(front));
        let field = |name: &str| fields.get(name).map(as_text).filter(|text| !text.is_empty());
        let first_line = body.iter().map(|line| line.trim_start_matches('#').trim()).find(|line| !line.is_empty());
        let mut description = field("description").or(first_line.map(str::to_owned)).ok_or(FormatError::Empty)?;
        if let Some(when) = field("when_to_use") {
            description = format!("{description} {when}");
        }
        let manual = field("disable-model-invocation").unwrap_or_default().to_lowercase();
        Ok(Self {
            name: field("name").filter(|name| is_valid_name(name)),
            description: clip(&description, MAX_DESCRIPTION),
            is_manual: matches!(manual.as_str(), "true" | "yes" | "on" | "1"),
            body: body.join("\n").trim().to_owned(),
        })
    }

    /// The instructions, with the person's `arguments` and the skill's `folder` in the places that are marked for them.
    pub fn filled(&self, arguments: &str, folder: &str) -> String {
        let words = shlex::split(arguments).unwrap_or_else(|| arguments.split_whitespace().map(Into::into).collect());
        match Regex::new(r"\$ARGUMENTS\[(\d+)\]|\$ARGUMENTS|\$(\d)\b|\$\{CLAUDE_SKILL_DIR\}") {
            Ok(marks) => marks
                .replace_all(&self.body, |mark: &Captures<'_, str>| filling(mark, arguments, &words, folder))
                .into_owned(),
            Err(_) => self.body.clone(),
        }
    }
}

/// What takes the place of one mark in the instructions. `words` are the `arguments`, split as a shell would.
fn filling(mark: &Captures<'_, str>, arguments: &str, words: &[String], folder: &str) -> String {
    match mark.get(1).or(mark.get(2)) {
        Some(index) => {
            let word = index.as_str().parse().ok().and_then(|index: usize| words.get(index));
            // With no such word the mark stays, since `$5` may as well be a price.
            word.cloned().unwrap_or_else(|| mark[0].to_owned())
        }
        None if &mark[0] == "$ARGUMENTS" => arguments.to_owned(),
        None => folder.to_owned(),
    }
}

/// Reads front matter that is not YAML, as with an unquoted colon in a value. An indented line continues the one above it.
fn by_lines(lines: &[&str]) -> Mapping {
    let entries = lines.chunk_by(|_, next| next.is_empty() || next.starts_with(char::is_whitespace));
    entries.filter_map(read_field).collect()
}

/// The name and the value in the lines of one field. A value that is not YAML is taken as it stands.
fn read_field(lines: &[&str]) -> Option<(Value, Value)> {
    let text = lines.join("\n");
    let (name, value) = text.split_once(':')?;
    let parsed = crate::common::yaml::parse::<Mapping>(&text).ok().and_then(|it| it.get(name).cloned());
    Some((name.into(), parsed.unwrap_or_else(|| value.into())))
}

/// A value of the front matter as text on one line.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => Vec::from_iter(text.split_whitespace()).join(" "),
        Value::Bool(value) => value.to_string(),
        Value::Number(value) => value.to_string(),
        Value::Sequence(items) => Vec::from_iter(items.iter().map(as_text)).join(", "),
        _ => String::new(),
    }
}
