//! Reads redirects, and the text of here-documents.
//!
//! The text of a here-document starts on the next line, so it is read when the current line ends. Unless the delimiter
//! is quoted, the text is searched for substitutions.
//!
//! Invariant: a here-document ends where bash ends it, or the text is refused. Otherwise a command could pass for its
//! text.

use super::word::{Subscripts, WordBuilder};
use super::{Lexer, Parsed, Quoting, Redirection, RedirectionKind as Kind, SetsVariable, Unclosed, Unsupported, Word};
use crate::tools::shell::text::{Arg, is_name, is_name_char};
use crate::tools::shell::variables::controls_shell;

const OPERATORS: &[(&str, Kind)] = &[
    ("<<<", Kind::Here),
    ("<<-", Kind::Here),
    ("<<", Kind::Here),
    ("<&", Kind::CopyInput),
    ("<>", Kind::ReadWrite),
    ("<", Kind::Read),
    (">&", Kind::CopyOutput),
    (">>", Kind::Write),
    (">|", Kind::Write),
    (">", Kind::Write),
    ("&>>", Kind::Write),
    ("&>", Kind::Write),
];
/// Stands for the descriptor that bash picks for `{name}>file`, which is never below ten.
const PICKED_DESCRIPTOR: u32 = 10;

/// A here-document whose text starts on the next line.
pub struct HereDocument {
    delimiter: String,
    expands: bool,
    strips_tabs: bool,
}

impl Lexer<'_> {
    /// Reads a redirect, if one starts here.
    pub(super) fn redirection(&mut self) -> Parsed<Option<(Redirection, Option<HereDocument>)>> {
        let start = self.at;
        let descriptor = self.descriptor()?;
        let is_word = self.peek_is("<(") || self.peek_is(">(") || (descriptor.is_some() && self.peek_is("&"));
        let Some(&(operator, kind)) = OPERATORS.iter().find(|(operator, _)| !is_word && self.eat(operator)) else {
            self.at = start;
            return Ok(None);
        };
        self.skip_blanks();
        if self.peek() == Some('#') {
            return Err(Unsupported("a redirect has no target"));
        }
        let start = self.at;
        // In `>&-name` the dash is a token of its own.
        let target = if matches!(kind, Kind::CopyInput | Kind::CopyOutput) && self.eat("-") {
            Word { arg: Arg::literal("-"), ..Word::default() }
        } else {
            self.word(Subscripts::Nowhere)?
        };
        let here_document = match (operator, target.arg.value()) {
            ("<<" | "<<-", Some(delimiter)) if !self.since(start).contains(['$', '\n']) => {
                Some(HereDocument { delimiter: delimiter.into(), expands: target.bare, strips_tabs: operator == "<<-" })
            }
            ("<<" | "<<-", _) => return Err(Unsupported("the delimiter of a here-document is not plain text")),
            _ => None,
        };
        self.skip_blanks();
        // Elsewhere `a &>f b` is `a &` and then the command `b`.
        if operator.starts_with('&') && self.peek().is_some_and(|c| !";&|)\n".contains(c)) {
            self.bash_only("&>")?;
        }
        Ok(Some((Redirection { descriptor, kind, target }, here_document)))
    }

    /// Reads the `2` or `{name}` that may stand right before a redirect.
    fn descriptor(&mut self) -> Parsed<Option<u32>> {
        let start = self.at;
        if self.eat("{") {
            let name = self.take_while(is_name_char);
            if is_name(&name) && (self.peek_is("}<") || self.peek_is("}>")) && self.eat("}") {
                if name == "PATH" || controls_shell(&name) {
                    return Err(SetsVariable("a redirect", name.to_string()));
                }
                return Ok(Some(PICKED_DESCRIPTOR));
            }
        } else if let Ok(number) = self.take_while(|c| c.is_ascii_digit()).parse::<i32>() {
            return Ok(Some(number.unsigned_abs()));
        }
        self.at = start;
        Ok(None)
    }

    pub(super) fn here_document(&mut self, document: &HereDocument, substitution: bool) -> Parsed<Word> {
        let mut text = String::new();
        loop {
            let whole = self.here_line(document.expands).ok_or(Unclosed("a here-document"))?;
            let line = if document.strips_tabs { whole.trim_start_matches('\t') } else { &whole };
            if line == document.delimiter || whole == document.delimiter {
                break;
            }
            // Inside `$(…)`, some versions of bash end the text at such a line and run the rest of it.
            if substitution && line.strip_prefix(&document.delimiter).is_some_and(|rest| rest.contains(')')) {
                return Err(Unsupported("it is unclear where a here-document ends"));
            }
            text.extend([line, "\n"]);
        }
        if !document.expands {
            return Ok(Word { arg: Arg { value: Some(text), ..Arg::default() }, ..Word::default() });
        }
        self.within(&text, |lexer| {
            let mut builder = WordBuilder::default();
            while let Some(c) = lexer.next() {
                lexer.quoted_part(&mut builder, c, Quoting::HereDocument)?;
            }
            Ok(builder.finish(""))
        })
    }

    /// Lines are joined at a backslash before they are compared with the delimiter.
    fn here_line(&mut self, joins: bool) -> Option<String> {
        if self.rest().is_empty() {
            return None;
        }
        let mut line = String::new();
        while let Some(c) = self.next_raw().filter(|c| *c != '\n') {
            if joins && c == '\\' {
                if let Some(escaped) = self.next_raw().filter(|c| *c != '\n') {
                    line.extend([c, escaped]);
                }
            } else {
                line.push(c);
            }
        }
        Some(line)
    }
}
