//! The `.env` file. Its variables are not put in the environment, where a child process could find them.

use std::collections::HashMap;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use fancy_regex::{Captures, Regex};

use crate::common::state::{about, open_private, read_text};

const MAX_BYTES: usize = 1 << 20;
/// Stands for a `$` while the text is parsed. No variable can hold it.
const DOLLAR: &str = "\0";

/// Only `${NAME}` refers to another variable. Any other `$` is a part of the value, as in a password.
pub fn read(path: &Path) -> Result<HashMap<String, String>> {
    let text = read_text(path, MAX_BYTES)?.replace("\r\n", "\n").replace('\r', "\n");
    ensure!(!text.contains(DOLLAR), "{} is not UTF-8 text; save it as UTF-8", path.display());
    let text = Regex::new(r"(?<!\\)\$(?!\{\w+\})")?.replace_all(&text, DOLLAR);
    let variables = parse(&text, path)?;

    // The parser puts nothing in the place of a name that is not set, unless that stands in single quotes or a comment.
    let is_set = |name: &str| variables.contains_key(name) || std::env::var_os(name).is_some();
    let keep_unset = |found: &Captures<'_, str>| {
        if is_set(&found[1]) { found[0].to_owned() } else { format!("{DOLLAR}{{{}}}", &found[1]) }
    };
    let literal = parse(&Regex::new(r"(?<!\\)\$\{(\w+)\}")?.replace_all(&text, keep_unset), path)?;
    if let Some((name, _)) = literal.iter().find(|(name, value)| variables.get(*name) != Some(value)) {
        bail!("{}: {name} refers to a variable that is not set; put its value in single quotes", path.display());
    }
    Ok(variables)
}

/// Sets a variable by a line at the end, which overrides any earlier one and leaves the rest as the person wrote it.
pub fn append(path: &Path, name: &str, value: &str) -> Result<()> {
    let is_plain = value.chars().all(|c| c.is_ascii_graphic() && c != '\'');
    ensure!(is_plain && !value.is_empty(), "that is empty, or holds a space, a quote or an unusual character");
    let mut file = open_private(path)?;
    file.set_permissions(Permissions::from_mode(0o600)).map_err(about(path))?;
    Ok(writeln!(file, "\n{name}='{value}'").map_err(about(path))?)
}

fn parse(text: &str, path: &Path) -> Result<HashMap<String, String>> {
    let variables = dotenvy::from_read_iter(text.as_bytes());
    let restored = variables.map(|variable| variable.map(|(name, value)| (name, value.replace(DOLLAR, "$"))));
    restored.collect::<Result<_, _>>().map_err(|error| {
        // The parser's own message quotes the line, key and all.
        let quoted = if let dotenvy::Error::LineParse(line, _) = &error { line.lines().next() } else { None };
        let line = quoted.and_then(|quoted| text.lines().position(|line| line.contains(quoted.trim())));
        let place = line.map(|index| format!(", line {}", index + 1)).unwrap_or_default();
        anyhow!("{}{place}: expected NAME=value; put a value with spaces in single quotes", path.display())
    })
}

#[cfg(test)]
mod tests {
    fn value(text: &str) -> anyhow::Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Ok(super::read(file.path())?.remove("KEY").unwrap())
    }

    #[test]
    fn a_dollar_is_kept_unless_it_starts_a_reference() {
        let cases = [
            ("KEY=pa$sword-1", "pa$sword-1"),
            ("KEY=\"$2b$12$x$\"", "$2b$12$x$"),
            ("KEY=a$HOME${", "a$HOME${"),
            (r"KEY=a\$b", "a$b"),
            ("KEY='a${NOT_SET_ANYWHERE}'", "a${NOT_SET_ANYWHERE}"),
            ("A=one\n# ${NOT_SET_ANYWHERE}\nKEY=${A}-two", "one-two"),
        ];
        for (text, expected) in cases {
            assert_eq!(value(text).unwrap(), expected, "{text}");
        }
        assert!(value("KEY=a${NOT_SET_ANYWHERE}b").unwrap_err().to_string().contains("KEY refers to a variable"));
    }
}
