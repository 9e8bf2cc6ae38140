//! Reads one word: its quoting, its value where the text settles it, and whether it is an assignment.
//!
//! Two strings are built side by side. The value is the word without its quotes. The shape has a marker in place of all
//! that is quoted or expanded, which shows whether a `*`, `~` or `=` is special.
//!
//! Invariant: a word has a value only if bash would pass exactly that text as one argument.

use super::{Lexer, Parsed, Quoting, Unclosed, Unsupported, Word, is_marker};
use crate::tools::shell::text::{self, Arg, Assignment};

/// Stands in a word's shape for anything quoted or expanded.
const OPAQUE: char = '"';

/// Where `[` opens a subscript, which runs to its `]` across blanks and operators.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subscripts {
    Nowhere,
    AfterName,
    AtStart,
}

/// A word being read.
#[derive(Default)]
pub struct WordBuilder {
    pub word: Word,
    /// The literal text so far, without its quotes.
    value: String,
    /// The unquoted text so far, which is all that globs, braces, tildes and assignments are made of.
    shape: String,
    expands: bool,
}

impl WordBuilder {
    pub fn quoted(&mut self, c: char) {
        self.value.push(c);
        self.shape.push(OPAQUE);
    }

    pub fn expansion(&mut self, splits: bool) {
        self.expands = true;
        self.word.arg.splits |= splits;
        self.shape.push(OPAQUE);
    }

    /// Takes over what an inner part runs, but not its text.
    pub fn absorb(&mut self, inner: Self) {
        self.word.absorb(inner.finish(""));
    }

    pub fn finish(self, written: &str) -> Word {
        let Self { mut word, value, shape, expands } = self;
        let settled = !expands && !text::has_tilde(&shape);
        word.assignment = text::assigned_name(&shape).map(|name| Assignment {
            name: name.to_owned(),
            text: match value.split_once('=') {
                Some((target, "")) if settled => format!("{target}="),
                Some((target, value)) if settled => format!("{target}={}", text::word(value)),
                _ => written.to_owned(),
            },
        });
        let holds_code = |text: &str| text.contains("$(") || text.contains('`');
        word.quotes_code |= value.split_once(['[', '=']).is_some_and(|(_, rest)| holds_code(rest));
        word.bare = !shape.contains(OPAQUE);
        let is_glob_or_brace = text::is_glob_or_brace(&shape);
        word.arg = if settled && !is_glob_or_brace {
            Arg::literal(&value)
        } else {
            Arg { text: written.to_owned(), value: None, splits: word.arg.splits || is_glob_or_brace }
        };
        word
    }
}

impl Word {
    pub(super) fn absorb(&mut self, inner: Self) {
        self.scripts.extend(inner.scripts);
        self.evaluates |= inner.evaluates;
        self.quotes_code |= inner.quotes_code;
    }
}

impl Lexer<'_> {
    pub(super) fn word(&mut self, subscripts: Subscripts) -> Parsed<Word> {
        let start = self.at;
        let mut builder = WordBuilder::default();
        let mut pipe_end = None;
        let mut first_bracket = true;
        while let Some(c) = self.peek() {
            if self.eat("<(") || self.eat(">(") {
                let first = builder.shape.is_empty();
                self.substitution(&mut builder, false)?;
                pipe_end = first.then_some(self.at);
                continue;
            }
            if c == '(' && builder.shape.ends_with('=') && text::assigned_name(&builder.shape).is_some() {
                self.nested(|lexer| lexer.array(&mut builder, subscripts))?;
                break;
            }
            if ends_word(c) {
                break;
            }
            self.next();
            let subscript = c == '['
                && std::mem::take(&mut first_bracket)
                && match subscripts {
                    Subscripts::Nowhere => false,
                    Subscripts::AfterName => text::is_name(&builder.shape),
                    Subscripts::AtStart => builder.shape.is_empty(),
                };
            if subscript {
                self.bash_only("name[…]")?;
                builder.shape.push('[');
                self.arithmetic(&mut builder, '[', ']')?;
                builder.shape.push(']');
            } else {
                self.word_part(&mut builder, c)?;
            }
        }
        if self.at == start {
            return Err(Unsupported("a word is missing"));
        }
        builder.word.is_pipe = pipe_end == Some(self.at);
        Ok(builder.finish(self.since(start)))
    }

    fn word_part(&mut self, builder: &mut WordBuilder, c: char) -> Parsed<()> {
        match c {
            '\\' => builder.quoted(self.next_raw().ok_or(Unsupported("it ends in a backslash"))?),
            '\'' => {
                builder.shape.push(OPAQUE);
                builder.value.push_str(self.single_quoted()?);
            }
            '"' => self.double_quoted(builder, Quoting::Double)?,
            '`' => self.backticks(builder, Quoting::None)?,
            '$' if self.eat("'") => {
                builder.shape.push(OPAQUE);
                match self.ansi_quoted()? {
                    Some(value) => builder.value.push_str(&value),
                    None => builder.expansion(false),
                }
            }
            '$' if self.peek_is("\"") => self.bash_only("$\"…\"")?,
            '$' => self.dollar(builder, Quoting::None)?,
            _ => {
                builder.value.push(c);
                builder.shape.push(c);
            }
        }
        Ok(())
    }

    /// Reads the `( … )` of an array assignment.
    fn array(&mut self, builder: &mut WordBuilder, subscripts: Subscripts) -> Parsed<()> {
        if subscripts == Subscripts::AtStart {
            return Err(Unsupported("an array holds another array"));
        }
        self.next();
        builder.expansion(false);
        loop {
            self.skip_blanks();
            self.skip_comment();
            if self.eat(")") {
                // With more text after it, bash takes the whole for a string.
                return self.peek().is_none_or(ends_word).then_some(()).ok_or(Unsupported("text follows an array"));
            }
            if self.waiting > 0 || !self.eat("\n") {
                builder.word.absorb(self.word(Subscripts::AtStart)?);
            }
        }
    }

    pub(super) fn single_quoted(&mut self) -> Parsed<&str> {
        let (inside, _) = self.rest().split_once('\'').ok_or(Unclosed("a single quote"))?;
        self.at += inside.len() + 1;
        Ok(inside)
    }

    pub(super) fn double_quoted(&mut self, builder: &mut WordBuilder, quoting: Quoting) -> Parsed<()> {
        builder.shape.push(OPAQUE);
        loop {
            match self.next().ok_or(Unclosed("a double quote"))? {
                '"' => return Ok(()),
                '\\' if self.rest().starts_with('"') => builder.quoted(self.next_raw().unwrap_or('"')),
                c => self.quoted_part(builder, c, quoting)?,
            }
        }
    }

    /// Reads on from `c` inside double quotes or an expanding here-document.
    pub(super) fn quoted_part(&mut self, builder: &mut WordBuilder, c: char, quoting: Quoting) -> Parsed<()> {
        match c {
            '\\' if self.rest().starts_with(['$', '`', '\\']) => builder.quoted(self.next_raw().unwrap_or(c)),
            '$' => self.dollar(builder, quoting)?,
            '`' => self.backticks(builder, quoting)?,
            _ => builder.quoted(c),
        }
        Ok(())
    }

    /// Reads the rest of `$'…'`. Gives no value where that depends on the locale or is not plain text.
    pub(super) fn ansi_quoted(&mut self) -> Parsed<Option<String>> {
        self.bash_only("$'…'")?;
        let start = self.at;
        loop {
            match self.next_raw().ok_or(Unclosed("a single quote"))? {
                '\'' => return Ok(self.since(start).strip_suffix('\'').and_then(decode_escapes)),
                '\\' => {
                    // An escaped character, even a quote, does not end the string.
                    self.next_raw();
                }
                _ => {}
            }
        }
    }
}

fn ends_word(c: char) -> bool {
    " \t\n|&;()<>".contains(c)
}

fn decode_escapes(mut rest: &str) -> Option<String> {
    let mut value = String::new();
    while let Some((before, escape)) = rest.split_once('\\') {
        value.push_str(before);
        let c;
        (c, rest) = match escape.split_at_checked(1)? {
            ("a", rest) => ('\x07', rest),
            ("b", rest) => ('\x08', rest),
            ("e" | "E", rest) => ('\x1b', rest),
            ("f", rest) => ('\x0c', rest),
            ("n", rest) => ('\n', rest),
            ("r", rest) => ('\r', rest),
            ("t", rest) => ('\t', rest),
            ("v", rest) => ('\x0b', rest),
            (same @ ("\\" | "'" | "\"" | "?"), rest) => (same.chars().next()?, rest),
            ("x", digits) => ascii_code(digits, 16, 2)?,
            ("u", digits) => ascii_code(digits, 16, 4)?,
            ("U", digits) => ascii_code(digits, 16, 8)?,
            _ => ascii_code(escape, 8, 3)?,
        };
        value.push(c);
    }
    Some(value + rest)
}

fn ascii_code(text: &str, radix: u32, most: usize) -> Option<(char, &str)> {
    let (digits, rest) = text.split_at_checked(text.chars().take(most).take_while(|c| c.is_digit(radix)).count())?;
    let c = char::from_u32(u32::from_str_radix(digits, radix).ok()?)?;
    (c.is_ascii() && !is_marker(c)).then_some((c, rest))
}
