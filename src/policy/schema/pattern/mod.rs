//! ECMA-262 patterns: parsed once, and matched in linear time wherever the pattern permits.

mod groups;
mod parse;

use std::fmt::Write;
use std::sync::OnceLock;

use memchr::memmem::Finder;
use regex_automata::meta;

pub use self::parse::{Regex, WORD};
use super::error::{SchemaError, Undecided};
use crate::common::text::clip;

/// The most characters that a pattern may stand for once its counted repeats are written out.
const MAX_SIZE: u64 = 100_000;

#[derive(Debug)]
pub struct Pattern {
    pub source: String,
    pub tree: Regex,
    /// Text that every match holds, which turns most strings away without an engine being built.
    pub literal: Finder<'static>,
    engine: OnceLock<Option<Engine>>,
}

#[derive(Debug)]
enum Engine {
    /// Each expression must match, or must not where it is marked as negated.
    Linear(Vec<(meta::Regex, bool)>),
    Backtracking(fancy_regex::Regex),
}

impl Pattern {
    /// A search anywhere in the string, or only `from_start`.
    pub fn new(source: &str, from_start: bool) -> Result<Self, SchemaError> {
        let bad = |cause: &str| SchemaError::BadPattern(clip(source, 200), cause.to_owned());
        let mut items = match parse::parse(source).map_err(|cause| bad(&cause.to_string()))? {
            Regex::Sequence(items) => items,
            other => vec![other],
        };
        if from_start && !matches!(items.first(), Some(Regex::Start)) {
            items.insert(0, Regex::Start);
        }
        let runs = items.split(|item| !matches!(item, Regex::Char(_)));
        let longest = runs.max_by_key(|run| run.len()).unwrap_or_default();
        let literal: String =
            longest.iter().filter_map(|c| if let Regex::Char(c) = c { Some(c) } else { None }).collect();
        let literal = Finder::new(&literal).into_owned();
        let backtracks = linear_parts(&items).is_none();
        let pattern =
            Self { source: source.to_owned(), tree: Regex::Sequence(items), literal, engine: OnceLock::new() };
        if pattern.tree.size() > MAX_SIZE {
            return Err(bad(&format!("it spells out more than {MAX_SIZE} characters; use `maxLength` for lengths")));
        }
        if let Some(group) = groups::unreliable(&pattern.tree) {
            return Err(bad(&format!(
                "this backreference to group {group} is not supported; it must come after the group, with both outside \
                 any lookbehind, and no round of a repeat may skip the group or be empty"
            )));
        }
        if backtracks && pattern.engine().is_none() {
            return Err(bad("its lookaround or backreference is not supported"));
        }
        Ok(pattern)
    }

    pub fn is_match(&self, text: &str) -> Result<bool, Undecided> {
        if self.literal.find(text.as_bytes()).is_none() {
            return Ok(false);
        }
        match self.engine().ok_or(Undecided("the pattern is too large to run"))? {
            Engine::Linear(parts) => Ok(parts.iter().all(|(part, negated)| part.is_match(text) != *negated)),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(|_| Undecided::BACKTRACKING),
        }
    }

    /// The same pattern in the syntax of `fancy-regex`.
    pub fn for_backtracking(&self) -> String {
        print(std::slice::from_ref(&self.tree), false)
    }

    fn engine(&self) -> Option<&Engine> {
        let build = || match &self.tree {
            Regex::Sequence(items) if let Some(parts) = linear_parts(items) => {
                let compile = |(text, negated): (String, bool)| Some((meta::Regex::new(&text).ok()?, negated));
                parts.into_iter().map(compile).collect::<Option<_>>().map(Engine::Linear)
            }
            _ => fancy_regex::Regex::new(&self.for_backtracking()).ok().map(Engine::Backtracking),
        };
        self.engine.get_or_init(build).as_ref()
    }
}

/// `^(?!a)(?=b)c` is three plain patterns that all start at the beginning.
fn linear_parts(items: &[Regex]) -> Option<Vec<(String, bool)>> {
    let (anchor, mut rest) = match items {
        [Regex::Start, rest @ ..] => ("^", rest),
        _ => ("", items),
    };
    let mut parts = Vec::new();
    while let ("^", [Regex::Look { inner, behind: false, negated }, tail @ ..]) = (anchor, rest) {
        parts.push((std::slice::from_ref(&**inner), *negated));
        rest = tail;
    }
    parts.push((rest, false));
    let plain = |(part, negated): (&[Regex], bool)| {
        part.iter().all(Regex::is_plain).then(|| (format!("{anchor}{}", print(part, true)), negated))
    };
    parts.into_iter().map(plain).collect()
}

fn print(items: &[Regex], linear: bool) -> String {
    let mut out = String::new();
    // Writing to a string cannot fail.
    let _ = items.iter().try_for_each(|item| item.print(linear, &mut out));
    out
}

impl Regex {
    pub fn children(&self) -> &[Regex] {
        match self {
            Self::Sequence(items) | Self::Alternation(items) => items,
            Self::Repeat { inner, .. } | Self::Capture(inner) | Self::Look { inner, .. } => std::slice::from_ref(inner),
            _ => &[],
        }
    }

    fn is_plain(&self) -> bool {
        // The linear engine's ASCII `\B` would also hold between the bytes of one character.
        !matches!(self, Self::Look { .. } | Self::Backreference(_) | Self::WordBoundary { negated: true })
            && self.children().iter().all(Self::is_plain)
    }

    pub fn size(&self) -> u64 {
        let inner = self.children().iter().map(Self::size).fold(0, u64::saturating_add).max(1);
        match self {
            Self::Repeat { min, max, .. } => inner.saturating_mul(max.unwrap_or(*min).max(1).into()),
            _ => inner,
        }
    }

    fn print(&self, linear: bool, out: &mut String) -> std::fmt::Result {
        const W: &str = "[0-9A-Za-z_]";
        let group = |out: &mut String, open: &str, separator: &str| {
            out.push_str(open);
            for (index, child) in self.children().iter().enumerate() {
                out.push_str(if index > 0 { separator } else { "" });
                child.print(linear, out)?;
            }
            out.write_char(')')
        };
        match self {
            Self::Char(c) => write!(out, "\\x{{{:x}}}", u32::from(*c)),
            Self::Class(class) if class.ranges().is_empty() => out.write_str("[^\\x{0}-\\x{10ffff}]"),
            Self::Class(class) => {
                out.push('[');
                for range in class.iter() {
                    write!(out, "\\x{{{:x}}}-\\x{{{:x}}}", u32::from(range.start()), u32::from(range.end()))?;
                }
                out.write_char(']')
            }
            Self::Sequence(items) => items.iter().try_for_each(|item| item.print(linear, out)),
            Self::Alternation(_) => group(out, "(?:", "|"),
            Self::Repeat { min, max, lazy, .. } => {
                group(out, "(?:", "")?;
                let max = max.map(|max| max.to_string()).unwrap_or_default();
                write!(out, "{{{min},{max}}}{}", if *lazy { "?" } else { "" })
            }
            Self::Capture(_) => group(out, if linear { "(?:" } else { "(" }, ""),
            Self::Start => out.write_char('^'),
            Self::End => out.write_char('$'),
            Self::WordBoundary { .. } if linear => out.write_str("(?-u:\\b)"),
            Self::WordBoundary { negated: false } => write!(out, "(?:(?<={W})(?!{W})|(?<!{W})(?={W}))"),
            Self::WordBoundary { negated: true } => write!(out, "(?:(?<={W})(?={W})|(?<!{W})(?!{W}))"),
            Self::Look { behind, negated, .. } => {
                group(out, &format!("(?{}{}", if *behind { "<" } else { "" }, if *negated { '!' } else { '=' }), "")
            }
            // In ECMA-262 a group that took no part in the match stands for the empty string.
            Self::Backreference(group) => write!(out, "(?:(?({group})\\k<{group}>|))"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_have_their_ecma_meaning() {
        let table = [
            (r"^(a)?\1b$", "b", true),
            (r"^(?<x>a+)-\k<x>$", "aa-aa", true),
            (r"^(a+)-\1$", "aa-a", false),
            (r#"^(?:(['"])a\1|b)*$"#, "'a'b\"a\"", true),
            (r"^(a|b)+\1$", "abb", true),
            (r"^(?=(a+))\1a", "aaa", false),
            (r"\B", "aéa", false),
            (r"^git (?!push)\w+\b", "git logé", true),
            (r"^git (?!push)", "git push", false),
            (r"(?<!\.)env$", ".env", false),
            (r"^[\w-.]+$", "a-b.c", true),
            (r"^[a&&b]$", "&", true),
            (r"^[^]$", "\n", true),
            (r"[]", "a", false),
            (r"^a{b}$", "a{b}", true),
            (r"^\ud83d\ude80\u{41}\x42$", "🚀AB", true),
            (r"(?i)^[^a]\.PEM\Z", "b.pem", true),
            (r"(?i)^[^a]", "A", false),
            (r"(?!.*\.env).*$", ".env", true),
        ];
        for (source, text, expected) in table {
            assert_eq!(Pattern::new(source, false).unwrap().is_match(text), Ok(expected), "{source} on {text:?}");
        }
    }

    #[test]
    fn backreferences_that_the_engine_would_misread_are_refused() {
        let misread = [
            r"^(a*|b)+ ?\1$",
            r"^(?:(a)|b)+\1$",
            r"^(?:(a)?b)+\1$",
            r"^(?:\1(a))+$",
            r"^(a\1)+$",
            r"(?<=(a+))b\1",
            r"(a)(?<=\1)",
            r"(?!(a)b)\1",
            r"^(?=((?:|a)*))\1$",
        ];
        for source in misread {
            let error = Pattern::new(source, false).unwrap_err().to_string();
            assert!(error.contains("backreference to group 1"), "{source}");
        }
    }

    #[test]
    fn bad_patterns_are_refused() {
        let deep = format!("{}a{}", "(".repeat(5000), ")".repeat(5000));
        let bad = ["(", ")", "[a", "*.rs", "a**", "a{,3}", "a{3,2}", r"\q", r"\2", "[z-a]", "[[:alpha:]]", "(?s)a"];
        for source in bad.into_iter().chain([deep.as_str(), "(a{1000}){1000}", "^*", "\\"]) {
            assert!(Pattern::new(source, false).is_err(), "{source}");
        }
    }
}
