//! Turns shell text into a tree.
//!
//! The grammar is brush-parser's, but the tokens are ours. Its tokenizer rebuilds the text of substitutions, loses
//! track of here-documents inside them and recurses without limit. So words and redirects are read here, straight from
//! the source, and the grammar sees only keywords, operators and numbered placeholders.
//!
//! Invariant: text that bash might read in another way than we do is an error, which the caller turns into a doubt.

mod expansion;
mod redirection;
mod tokens;
mod word;

use brush_parser::ast;

use self::ParseError::{BashOnly, OverLimit, SetsVariable, Unclosed, Unsupported};
use super::limits::{MAX_BYTES, MAX_DEPTH};
use super::text::{Arg, Assignment};

/// Why shell text was not understood. The message completes "the line cannot be parsed: …".
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("{0} is never closed")]
    Unclosed(&'static str),
    #[error("shells other than bash may read `{0}` differently")]
    BashOnly(&'static str),
    /// A construct other than an assignment sets a variable that changes what later commands mean.
    #[error("{0} sets `{1}`")]
    SetsVariable(&'static str, String),
    /// The text is past one of the limits that keep a hostile line from exhausting the stack or the time.
    #[error("{0} {1} {2}")]
    OverLimit(&'static str, usize, &'static str),
    /// The syntax is wrong, or bash might read it in another way than we would.
    #[error("{0}")]
    Unsupported(&'static str),
}

type Parsed<T> = Result<T, ParseError>;

/// A parsed program, with the items that its placeholders refer to.
pub struct Script {
    pub program: ast::Program,
    items: Vec<Item>,
}

enum Item {
    Word(Word),
    Redirection(Redirection),
}

#[derive(Default)]
pub struct Word {
    pub arg: Arg,
    /// What the word means in front of a program name, if it has the form of an assignment.
    pub assignment: Option<Assignment>,
    /// The substitutions that run when it is expanded.
    pub scripts: Vec<Script>,
    /// Whether expanding it reads some value as arithmetic or as a variable's name.
    pub evaluates: bool,
    /// Whether it quotes a substitution in a form that such a reading would run, like `'a[$(cmd)]'`.
    pub quotes_code: bool,
    /// Whether it is one process substitution and nothing else.
    pub is_pipe: bool,
    /// Whether it was written with no quoting and no expansion.
    bare: bool,
}

pub struct Redirection {
    pub descriptor: Option<u32>,
    pub kind: RedirectionKind,
    pub target: Word,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RedirectionKind {
    Read,
    Write,
    ReadWrite,
    CopyInput,
    CopyOutput,
    /// A here-document or here-string, whose text is the target.
    Here,
}

/// The quotes that enclose a piece of text.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    None,
    Double,
    HereDocument,
    /// Inside `${…}` or arithmetic, where what quotes mean depends on the operator and on what is around it.
    Nested,
}

/// Which shell will read the text. Others give some of bash's syntax a different meaning.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Bash,
    Other,
}

impl Script {
    /// Parses text found `depth` levels down.
    pub fn parse(source: &str, depth: usize, dialect: Dialect) -> Parsed<Self> {
        if source.len() > MAX_BYTES {
            return Err(OverLimit("it is longer than", MAX_BYTES / 1024, "KiB"));
        }
        if source.contains(is_marker) {
            return Err(Unsupported("it holds a control character that bash uses internally"));
        }
        Lexer::new(source, depth, dialect).script(false)
    }

    pub fn word(&self, placeholder: &ast::Word) -> Option<&Word> {
        if let Item::Word(word) = self.item(placeholder)? { Some(word) } else { None }
    }

    pub fn redirection(&self, placeholder: &ast::IoRedirect) -> Option<&Redirection> {
        let ast::IoRedirect::File(_, _, ast::IoFileRedirectTarget::Filename(target)) = placeholder else { return None };
        if let Item::Redirection(redirection) = self.item(target)? { Some(redirection) } else { None }
    }

    fn item(&self, placeholder: &ast::Word) -> Option<&Item> {
        self.items.get(placeholder.value.strip_prefix('w')?.parse::<usize>().ok()?)
    }
}

/// Bash drops NUL and uses the other two to mark quoting internally, so a word with one may run as another word.
fn is_marker(c: char) -> bool {
    matches!(c, '\0' | '\x01' | '\x7f')
}

/// A position in shell text.
struct Lexer<'a> {
    source: &'a str,
    at: usize,
    depth: usize,
    dialect: Dialect,
    tokens: usize,
    /// How many here-documents still wait for their text, at any level.
    waiting: usize,
}

impl<'a> Lexer<'a> {
    fn new(source: &'a str, depth: usize, dialect: Dialect) -> Self {
        Self { source, at: 0, depth, dialect, tokens: 0, waiting: 0 }
    }

    fn rest(&self) -> &'a str {
        self.source.get(self.at..).unwrap_or_default()
    }

    fn since(&self, start: usize) -> &'a str {
        self.source.get(start..self.at).unwrap_or_default()
    }

    /// The next character as written.
    fn next_raw(&mut self) -> Option<char> {
        let c = self.rest().chars().next()?;
        self.at += c.len_utf8();
        Some(c)
    }

    /// The next character. Bash drops a backslash-newline nearly anywhere, even in the middle of `$(` or `&&`.
    fn next(&mut self) -> Option<char> {
        self.at = self.source.len() - self.rest().trim_start_matches("\\\n").len();
        self.next_raw()
    }

    fn peek(&self) -> Option<char> {
        self.rest().trim_start_matches("\\\n").chars().next()
    }

    fn eat(&mut self, text: &str) -> bool {
        let start = self.at;
        let found = text.chars().all(|c| self.next() == Some(c));
        if !found {
            self.at = start;
        }
        found
    }

    fn peek_is(&mut self, text: &str) -> bool {
        let start = self.at;
        let found = self.eat(text);
        self.at = start;
        found
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        let mut taken = String::new();
        while self.peek().is_some_and(&wanted) {
            taken.extend(self.next());
        }
        taken
    }

    fn skip_blanks(&mut self) {
        self.take_while(|c| c == ' ' || c == '\t');
        self.at = self.source.len() - self.rest().trim_start_matches("\\\n").len();
    }

    fn skip_comment(&mut self) {
        if self.eat("#") {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    fn descend(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(OverLimit("it nests more than", MAX_DEPTH, "levels deep")) } else { Ok(()) }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let depth = self.depth;
        self.descend()?;
        let result = read(self);
        self.depth = depth;
        result
    }

    fn bash_only(&self, syntax: &'static str) -> Parsed<()> {
        if self.dialect == Dialect::Bash { Ok(()) } else { Err(BashOnly(syntax)) }
    }
}
