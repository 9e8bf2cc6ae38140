//! One text that the model was given, and the ways in which a value can be found in it.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::boundaries::Spelling;
use super::fields::Fields;
use super::files;
use super::text::Text;
use crate::common::call::{Call, READ_FILE};
use crate::policy::schema::{Schema, Undecided};

/// A text that the model was given.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shown {
    pub(super) call: Call,
    /// The files and folders whose content it may hold.
    pub(super) files: Vec<PathBuf>,
    /// False for what can only be warned of: an attachment, or the output of a call that failed.
    pub(super) is_source: bool,
    pub(super) text: Text,
    #[serde(skip)]
    fields: OnceLock<Fields>,
    /// The text with `\n` and the like read as white space, if it has any.
    #[serde(skip)]
    unescaped: OnceLock<Option<Text>>,
}

impl Shown {
    pub(super) fn new(call: Call, files: Vec<PathBuf>, is_source: bool, text: String) -> Self {
        Self { call, files, is_source, text: Text::new(text), fields: OnceLock::new(), unescaped: OnceLock::new() }
    }

    pub(super) fn fields(&self) -> &Fields {
        self.fields.get_or_init(|| if self.is_excerpt() { Fields::default() } else { Fields::of(self.text.as_str()) })
    }

    /// Whether it is a part of a file, which has no fields. The model chooses where a read starts, and could pick lines
    /// of a long string that look like fields. JSON is safe from that, since none of its strings spans lines.
    fn is_excerpt(&self) -> bool {
        let is_over = |name, first| self.call.args.get(name).and_then(Value::as_f64).is_some_and(|it| it > first);
        let is_json = |kind: &OsStr| ["json", "jsonl", "ndjson"].iter().any(|json| kind == *json);
        (is_over("offset", 1.0) || is_over("start_line", 1.0) || is_over("tail", 0.0))
            && files::paths(&self.call).any(|path| match path.extension() {
                Some(kind) => !is_json(kind),
                // The `path` of another tool may be that of a web service, whose pages are whole.
                None => self.call.tool == READ_FILE,
            })
    }

    /// Whether the call made a file, and `value` is the id that the service chose for it. The rest of such a result
    /// repeats what the agent wrote.
    pub(super) fn gives_new_id(&self, value: &Value) -> bool {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_given = || self.call.args.values().any(|given| holds_part(given, &text));
        self.is_source && files::creates(&self.call.tool) && self.fields().has_id(value) && !is_given()
    }

    /// The text as it is, and the strings in it as they really are.
    pub(super) fn texts(&self) -> impl Iterator<Item = &Text> {
        [&self.text].into_iter().chain(&self.fields().decoded)
    }

    /// Whether the value stands whole anywhere in it.
    pub(super) fn mentions(&self, value: &Value, spelling: Spelling) -> bool {
        let holds = |text: &Text| text.holds(value, spelling);
        self.texts().any(holds)
            // In the text `[10,20]`, each number looks like part of a longer one.
            || value.is_number() && self.fields().has(None, value)
            || spelling == Spelling::Loose && self.unescaped().iter().any(holds)
    }

    /// For JSON that was cut short, and for what a program prints of its objects. `DOMAIN\nancy` is misread, so this
    /// serves only to warn.
    fn unescaped(&self) -> &Option<Text> {
        self.unescaped.get_or_init(|| {
            let text = self.text.as_str();
            if self.fields().decoded.is_some() || !text.contains('\\') {
                return None;
            }
            let mut spaced = text.replace("\\/", "/");
            for escape in ["\\n", "\\r", "\\t"] {
                spaced = spaced.replace(escape, " ");
            }
            Some(Text::new(spaced))
        })
    }

    /// Prose such as `Contact: ann@a.example` is valid YAML, so a page, a file or a command's output has fields only
    /// if it is JSON or is named as YAML.
    pub(super) fn is_data(&self) -> bool {
        let is_yaml = |name: &str| name.ends_with(".yaml") || name.ends_with(".yml");
        let mut names = ["url", "uri", "file_path", "path", "command"].iter().filter_map(|name| self.call.text(name));
        // Another argument, such as `source`, need not name a file at all.
        let mut others = files::paths(&self.call).filter(|path| path.extension().is_some());
        names.all(is_yaml) && others.all(|path| is_yaml(&path.to_string_lossy())) || self.fields().is_json
    }

    /// Whether the arguments of its call meet a source's `conditions`. One on an absent argument holds, as in a rule.
    pub(super) fn call_meets(&self, conditions: &[(String, Arc<Schema>)]) -> Result<bool, Undecided> {
        for (name, schema) in conditions {
            if let Some(given) = self.call.args.get(name)
                && !schema.holds(given)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether an argument holds `id` as a whole, or as a word of its text. The `2` in `2024` does not count.
fn holds_part(argument: &Value, id: &str) -> bool {
    let text = argument.as_str().map_or_else(|| argument.to_string(), str::to_owned);
    Text::new(text).holds(&id.into(), Spelling::Loose)
}
