//! Gives a command its canonical spelling, which is the text that policies are matched against.
//!
//! Literal words lose their quotes and escapes, and are quoted again only where bash needs it. So `r\m` and `'rm'`
//! cannot slip past a pattern for `rm`. Words with expansions stay as they were written.
//!
//! Invariant: bash reads the canonical spelling of a literal word back as that same word.

const RESERVED: &[&str] = &[
    "!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if",
    "in", "select", "then", "until", "while",
];

/// A word as a command receives it.
#[derive(Clone, Debug, Default)]
pub struct Arg {
    /// Its spelling in the command's text.
    pub text: String,
    /// Its value, where the text settles it.
    pub value: Option<String>,
    /// Whether it may turn into several words, or none.
    pub splits: bool,
}

impl Arg {
    pub fn literal(value: &str) -> Self {
        Self { text: word(value), value: Some(value.to_owned()), splits: false }
    }

    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }
}

/// A `NAME=value` in front of a command.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    pub text: String,
}

pub fn join(assignments: &[Assignment], args: &[Arg]) -> String {
    // Bare, such a program name would read as syntax.
    let program = args.first().map(|arg| match arg.value() {
        Some(name) if RESERVED.contains(&name) || assigned_name(name).is_some() => single_quoted(name),
        _ => arg.text.clone(),
    });
    let assignments = assignments.iter().map(|assignment| assignment.text.as_str());
    let rest = args.iter().skip(1).map(|arg| arg.text.as_str());
    assignments.chain(program.as_deref()).chain(rest).filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Spells a literal value, with quotes only where the shell would read it differently without them.
pub fn word(value: &str) -> String {
    let special = |c: char| c.is_whitespace() || c.is_control() || "|&;<>()$`\\\"'".contains(c);
    let expands = is_glob_or_brace(value) || has_tilde(value);
    let needs_quotes = value.is_empty() || value.starts_with('#') || value.contains(special) || expands;
    if needs_quotes { single_quoted(value) } else { value.to_owned() }
}

fn single_quoted(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}

/// Whether unquoted text is a glob or a brace expansion.
pub fn is_glob_or_brace(bare: &str) -> bool {
    let between = |open, close| Some(bare.split_once(open)?.1.rsplit_once(close)?.0);
    bare.contains(['*', '?'])
        || between('[', ']').is_some()
        || between('{', '}').is_some_and(|inner| inner.contains(',') || inner.contains(".."))
}

/// Whether unquoted text has a tilde that bash expands.
pub fn has_tilde(bare: &str) -> bool {
    bare.starts_with('~') || (assigned_name(bare).is_some() && (bare.contains("=~") || bare.contains(":~")))
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_char)
}

/// The variable in `NAME=…`, `NAME+=…` or `NAME[…]=…`.
pub fn assigned_name(bare: &str) -> Option<&str> {
    let target = bare.split_once('=')?.0;
    let target = target.strip_suffix('+').unwrap_or(target);
    let name = match target.split_once('[') {
        Some((name, subscript)) if subscript.ends_with(']') => name,
        _ => target,
    };
    is_name(name).then_some(name)
}

/// The start of `text`, for use in a doubt.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}
