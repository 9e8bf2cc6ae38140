//! Turns shell text into a tree.
//!
//! The grammar is brush-parser's, but the tokens are ours. Its tokenizer rebuilds the text of substitutions, loses
//! track of here-documents inside them and recurses without limit. So words and redirects are read here, straight from
//! the source, and the grammar sees only keywords, operators and numbered stand-ins.

mod expansion;
mod redirection;
mod tokens;
mod word;

use brush_parser::ast;

use super::text::{Arg, Assignment};
use super::{MAX_BYTES, MAX_DEPTH};

/// The error says in plain words why the text was not understood.
type Parsed<T> = Result<T, String>;

/// A parsed program, with the items that its stand-ins refer to.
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
    pub dormant_code: bool,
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
            return Err(format!("it is longer than {} KiB", MAX_BYTES / 1024));
        }
        if source.contains(is_marker) {
            return Err("it holds a control character that bash uses internally".into());
        }
        Reader::new(source, depth, dialect).script(false)
    }

    pub fn word(&self, stand_in: &ast::Word) -> Option<&Word> {
        match self.item(stand_in)? {
            Item::Word(word) => Some(word),
            Item::Redirection(_) => None,
        }
    }

    pub fn redirection(&self, stand_in: &ast::IoRedirect) -> Option<&Redirection> {
        let ast::IoRedirect::File(_, _, ast::IoFileRedirectTarget::Filename(target)) = stand_in else { return None };
        match self.item(target)? {
            Item::Redirection(redirection) => Some(redirection),
            Item::Word(_) => None,
        }
    }

    fn item(&self, stand_in: &ast::Word) -> Option<&Item> {
        self.items.get(stand_in.value.strip_prefix('w')?.parse::<usize>().ok()?)
    }
}

fn is_marker(c: char) -> bool {
    matches!(c, '\0' | '\x01' | '\x7f')
}

/// A position in shell text.
struct Reader<'a> {
    source: &'a str,
    at: usize,
    depth: usize,
    dialect: Dialect,
    tokens: usize,
    /// How many here-documents still wait for their text, at any level.
    waiting: usize,
}

impl<'a> Reader<'a> {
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

    fn sees(&mut self, text: &str) -> bool {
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
        if self.depth > MAX_DEPTH { Err(format!("it nests more than {MAX_DEPTH} levels deep")) } else { Ok(()) }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let depth = self.depth;
        self.descend()?;
        let result = read(self);
        self.depth = depth;
        result
    }

    fn bash_only(&self, syntax: &str) -> Parsed<()> {
        match self.dialect {
            Dialect::Bash => Ok(()),
            Dialect::Other => Err(format!("shells other than bash may read `{syntax}` differently")),
        }
    }
}

fn unclosed(what: &str) -> String {
    format!("{what} is never closed")
}
