//! Cuts a script into tokens for the grammar, deciding as bash does where a word is a keyword.
//!
//! A small state machine, [`Position`], knows what the next word would be. Ordinary words and redirects are stored
//! aside, and the grammar gets a numbered placeholder for each.
//!
//! Invariant: the grammar gets a keyword only where this file has counted its depth, so a deeply nested line cannot
//! overflow the grammar's stack.

use brush_parser::{ParserOptions, SourceSpan, Token};

use super::redirection::HereDocument;
use super::word::Subscripts;
use super::{Item, Lexer, OverLimit, ParseError, Parsed, Script, SetsVariable, Unclosed, Unsupported, Word};
use crate::tools::shell::limits::{MAX_CASE_DEPTH, MAX_TOKENS};
use crate::tools::shell::variables::controls_shell;

const OPERATORS: &[&str] = &[";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")", "\n"];
const SYNTAX_ERROR: ParseError = Unsupported("its syntax is wrong or not supported");

/// What the next word would be.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Position {
    #[default]
    Command,
    /// The start of a command after `|` or `coproc`, where `time` is a program.
    Piped,
    /// After assignments or redirects, before the program name.
    Prefix,
    Argument,
    FunctionName,
    CoprocName,
    CoprocBody,
    LoopVariable,
    LoopIn,
    CaseSubject,
    CaseIn,
    FirstPattern,
    Pattern,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Open {
    Parenthesis,
    Block,
    Case,
}

#[derive(Default)]
struct TokenStream {
    tokens: Vec<Token>,
    items: Vec<Item>,
    position: Position,
    open: Vec<Open>,
    here_documents: Vec<(usize, HereDocument)>,
}

impl TokenStream {
    fn operator(&mut self, text: &str) {
        self.tokens.push(Token::Operator(text.to_owned(), SourceSpan::default()));
    }

    fn keyword(&mut self, text: &str) {
        self.tokens.push(Token::Word(text.to_owned(), SourceSpan::default()));
    }

    fn item(&mut self, item: Item) {
        self.keyword(&format!("w{}", self.items.len()));
        self.items.push(item);
    }

    /// `[[ … ]]` and `(( … ))` matter only for their substitutions, so each becomes a test of one word.
    fn test(&mut self, word: Word) {
        self.keyword("[[");
        self.item(Item::Word(word));
        self.keyword("]]");
        self.position = Position::Command;
    }

    fn follows(&self, text: &str) -> bool {
        self.tokens.last().is_some_and(|token| token.to_str() == text)
    }

    fn at_command(&self) -> bool {
        matches!(self.position, Position::Command | Position::Piped | Position::CoprocName)
    }

    fn at_pattern(&self) -> bool {
        matches!(self.position, Position::FirstPattern | Position::Pattern)
    }
}

impl Lexer<'_> {
    /// Reads to the end of the text or, in a substitution, past its closing parenthesis.
    pub(super) fn script(&mut self, substitution: bool) -> Parsed<Script> {
        let mut stream = TokenStream::default();
        loop {
            self.skip_blanks();
            self.skip_comment();
            self.count_token()?;
            if self.peek().is_none() {
                if substitution {
                    return Err(Unclosed("a substitution"));
                }
                break;
            }
            if substitution && stream.open.is_empty() && self.eat(")") {
                break;
            }
            self.token(&mut stream, substitution)?;
        }
        if !stream.here_documents.is_empty() {
            return Err(Unclosed("a here-document"));
        }
        let program = brush_parser::parse_tokens(&stream.tokens, &ParserOptions::default());
        Ok(Script { program: program.map_err(|_| SYNTAX_ERROR)?, items: stream.items })
    }

    fn count_token(&mut self) -> Parsed<()> {
        self.tokens += 1;
        if self.tokens > MAX_TOKENS { Err(OverLimit("it has more than", MAX_TOKENS, "words")) } else { Ok(()) }
    }

    fn token(&mut self, stream: &mut TokenStream, substitution: bool) -> Parsed<()> {
        if let Some((redirection, here_document)) = self.redirection()? {
            if let Some(here_document) = here_document {
                stream.here_documents.push((stream.items.len(), here_document));
                self.waiting += 1;
            }
            stream.operator("<");
            stream.item(Item::Redirection(redirection));
            let before_program = stream.at_command() || stream.position == Position::Prefix;
            stream.position = if before_program { Position::Prefix } else { Position::Argument };
        } else if stream.at_command() && self.eat("((") {
            stream.test(self.arithmetic_command()?);
        } else if stream.position == Position::LoopVariable && self.eat("((") {
            self.arithmetic_loop(stream)?;
        } else if let Some(operator) = OPERATORS.iter().find(|operator| self.eat(operator)) {
            self.operator(stream, operator)?;
            if *operator == "\n" {
                self.fill_here_documents(stream, substitution)?;
            }
        } else {
            let assigns = stream.at_command() || stream.position == Position::Prefix;
            let word = self.word(if assigns { Subscripts::AfterName } else { Subscripts::Nowhere })?;
            self.place(stream, word)?;
        }
        Ok(())
    }

    /// Presents `for (( … ))` as a loop over one word.
    fn arithmetic_loop(&mut self, stream: &mut TokenStream) -> Parsed<()> {
        stream.keyword("_");
        stream.keyword("in");
        stream.item(Item::Word(self.arithmetic_command()?));
        self.skip_blanks();
        self.eat(";");
        stream.operator(";");
        stream.position = Position::Command;
        Ok(())
    }

    fn operator(&mut self, stream: &mut TokenStream, operator: &str) -> Parsed<()> {
        use Position::{CaseIn, Command, FirstPattern, LoopIn, Pattern, Piped};
        stream.position = match operator {
            "\n" if matches!(stream.position, Piped | LoopIn | CaseIn | FirstPattern) => stream.position,
            "(" | "|" if stream.at_pattern() => Pattern,
            ")" if stream.at_pattern() => Command,
            "(" => {
                // The grammar would take `( (cmd) )` for arithmetic.
                if stream.follows("(") {
                    stream.operator("\n");
                }
                self.open(stream, Open::Parenthesis)?;
                Command
            }
            ")" => {
                // The grammar would take `esac)` for a pattern.
                if stream.follows("esac") {
                    stream.operator("\n");
                }
                self.close(stream, Open::Parenthesis)?;
                Command
            }
            ";;" | ";&" | ";;&" => FirstPattern,
            "|" | "|&" => Piped,
            _ => Command,
        };
        stream.operator(if operator == "|&" { "|" } else { operator });
        Ok(())
    }

    fn fill_here_documents(&mut self, stream: &mut TokenStream, substitution: bool) -> Parsed<()> {
        if self.waiting != stream.here_documents.len() {
            return Err(Unsupported("a substitution spans lines while a here-document waits for its text"));
        }
        self.waiting = 0;
        for (index, here_document) in std::mem::take(&mut stream.here_documents) {
            let text = self.here_document(&here_document, substitution)?;
            if let Some(Item::Redirection(redirection)) = stream.items.get_mut(index) {
                redirection.target = text;
            }
        }
        Ok(())
    }

    fn place(&mut self, stream: &mut TokenStream, word: Word) -> Parsed<()> {
        use Position::*;
        let bare = word.arg.value().filter(|_| word.bare).unwrap_or_default();
        if stream.position == Command && bare == "time" && self.time_keyword() {
            return Ok(());
        }
        if stream.at_command() && bare == "[[" {
            stream.test(self.conditional()?);
            return Ok(());
        }
        if let Some(position) = self.keyword(stream, bare)? {
            stream.keyword(if bare == "select" { "for" } else { bare });
            stream.position = position;
            return Ok(());
        }
        stream.position = match stream.position {
            Command | Piped | Prefix | CoprocName if word.assignment.is_some() => Prefix,
            // No command is listed for this assignment, so no rule would see it.
            LoopVariable if bare == "PATH" || controls_shell(bare) => return Err(SetsVariable("a loop", bare.into())),
            LoopVariable => LoopIn,
            FunctionName => Command,
            CoprocName => CoprocBody,
            CaseSubject => CaseIn,
            FirstPattern | Pattern => Pattern,
            _ => Argument,
        };
        stream.item(Item::Word(word));
        Ok(())
    }

    /// If `text` is a keyword here, accounts for it and says what follows.
    fn keyword(&mut self, stream: &mut TokenStream, text: &str) -> Parsed<Option<Position>> {
        use Position::*;
        let position = match (stream.position, text) {
            (LoopIn, "in") => Argument,
            (LoopIn, "do") => Command,
            (CaseIn, "in") => FirstPattern,
            (FirstPattern | Command, "esac") => self.close(stream, Open::Case).map(|()| Command)?,
            (CoprocBody, "{") => self.open(stream, Open::Block).map(|()| Command)?,
            _ if !stream.at_command() => return Ok(None),
            (_, "{" | "if" | "while" | "until") => self.open(stream, Open::Block).map(|()| Command)?,
            (_, "for" | "select") => self.open(stream, Open::Block).map(|()| LoopVariable)?,
            (_, "case") => self.open(stream, Open::Case).map(|()| CaseSubject)?,
            (_, "}" | "fi" | "done") => self.close(stream, Open::Block).map(|()| Command)?,
            (_, "!" | "then" | "elif" | "else" | "do") => Command,
            (_, "function") => FunctionName,
            // Nothing marks its end, so it counts as a level for the rest of the script.
            (_, "coproc") => self.descend().map(|()| CoprocName)?,
            (_, "in" | "esac" | "]]") => return Err(SYNTAX_ERROR),
            _ => return Ok(None),
        };
        Ok(Some(position))
    }

    /// Skips the keyword's `-p`. With other options, `time` is left to be judged as the program of that name.
    fn time_keyword(&mut self) -> bool {
        let start = self.at;
        self.skip_blanks();
        if self.eat("-p ") {
            self.skip_blanks();
        }
        let keyword = self.peek().is_some_and(|c| !"-'\"\\;&|)#\n".contains(c));
        if !keyword {
            self.at = start;
        }
        keyword
    }

    fn open(&mut self, stream: &mut TokenStream, kind: Open) -> Parsed<()> {
        stream.open.push(kind);
        if stream.open.iter().filter(|open| **open == Open::Case).count() > MAX_CASE_DEPTH {
            return Err(OverLimit("it nests `case` more than", MAX_CASE_DEPTH, "levels deep"));
        }
        self.descend()
    }

    fn close(&mut self, stream: &mut TokenStream, kind: Open) -> Parsed<()> {
        if stream.open.pop() != Some(kind) {
            return Err(SYNTAX_ERROR);
        }
        self.depth -= 1;
        Ok(())
    }

    /// Reads the rest of `[[ … ]]`, gathering what its words expand.
    fn conditional(&mut self) -> Parsed<Word> {
        self.bash_only("[[")?;
        let mut all = Word::default();
        let mut parentheses = 0_isize;
        loop {
            self.count_token()?;
            let start = self.at;
            self.skip_blanks();
            let spaced = self.since(start).contains([' ', '\t']);
            if self.eat("(") {
                parentheses += 1;
            } else if self.eat(")") {
                parentheses -= 1;
            } else if self.peek_is("<(") || self.peek_is(">(") || !["&&", "|", "<", ">"].iter().any(|op| self.eat(op)) {
                if self.waiting == 0 && self.eat("\n") {
                    continue;
                }
                // In a regular expression `#` and `]]` can be ordinary text.
                if self.peek() == Some('#') {
                    return Err(Unsupported("a `#` inside `[[ ]]` may or may not start a comment"));
                }
                let word = self.word(Subscripts::Nowhere)?;
                match word.arg.value().filter(|_| word.bare) {
                    Some("]]") if spaced && parentheses == 0 => return Ok(all),
                    Some("]]") => return Err(Unsupported("it is unclear where `[[` ends")),
                    Some("-v" | "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge") => all.evaluates = true,
                    _ => all.absorb(word),
                }
            }
        }
    }
}
