//! Reads what follows `$` or a backtick, and finds every substitution in it.
//!
//! Command substitutions can hide inside `${…}`, arithmetic and subscripts. Each is parsed as a script of its own and
//! attached to its word. Nothing is evaluated.
//!
//! Invariant: every substitution that the word spells is found. Where that depends on how bash reads nested quotes, the
//! text is refused.

use super::word::WordBuilder;
use super::{Lexer, ParseError, Parsed, Quoting, Script, SetsVariable, Unclosed, Unsupported, Word};
use crate::tools::shell::text::is_name_char;
use crate::tools::shell::variables::controls_shell;

const SPECIAL_PARAMETERS: &str = "@*#?-$!";
const UNCLEAR_QUOTING: ParseError = Unsupported("the quoting inside an expansion can be read in more than one way");

impl Lexer<'_> {
    /// Reads on from a `$`.
    pub(super) fn dollar(&mut self, builder: &mut WordBuilder, quoting: Quoting) -> Parsed<()> {
        let unquoted = quoting == Quoting::None;
        if self.eat("((") {
            self.double_parentheses(builder)?;
        } else if self.eat("(") {
            self.substitution(builder, unquoted)?;
        } else if self.eat("[") {
            self.bash_only("$[…]")?;
            self.arithmetic(builder, '[', ']')?;
        } else if self.eat("{") {
            let start = self.at;
            let inner = self.nested(Self::parameter)?;
            builder.absorb(inner);
            builder.expansion(unquoted || self.since(start).contains(['@', '!']));
        } else if let Some(c) = self.peek().filter(|c| is_name_char(*c) || SPECIAL_PARAMETERS.contains(*c)) {
            self.next();
            builder.expansion(unquoted || c == '@');
        } else if quoting == Quoting::Nested && matches!(self.peek(), Some('"' | '\\')) {
            // Bash may strip these and then find `$(`.
            return Err(UNCLEAR_QUOTING);
        } else {
            builder.quoted('$');
        }
        Ok(())
    }

    /// Reads the rest of `$(…)`, `<(…)` or `>(…)`.
    pub(super) fn substitution(&mut self, builder: &mut WordBuilder, splits: bool) -> Parsed<()> {
        builder.word.scripts.push(self.nested(|lexer| lexer.script(true))?);
        builder.expansion(splits);
        Ok(())
    }

    pub(super) fn backticks(&mut self, builder: &mut WordBuilder, quoting: Quoting) -> Parsed<()> {
        let mut source = String::new();
        loop {
            match self.next().ok_or(Unclosed("a backtick"))? {
                '`' => break,
                '\\' => match (self.next_raw().ok_or(Unclosed("a backtick"))?, quoting) {
                    (c @ ('$' | '`' | '\\'), _) | (c @ '"', Quoting::Double) => source.push(c),
                    ('"', Quoting::HereDocument | Quoting::Nested) => return Err(UNCLEAR_QUOTING),
                    (c, _) => source.extend(['\\', c]),
                },
                c => source.push(c),
            }
        }
        let script: Script = self.within(&source, |lexer| lexer.script(false))?;
        builder.word.scripts.push(script);
        builder.expansion(quoting == Quoting::None);
        Ok(())
    }

    /// Reads text that was lifted out of this one, under the same limits.
    pub(super) fn within<T>(&mut self, source: &str, read: impl FnOnce(&mut Lexer) -> Parsed<T>) -> Parsed<T> {
        let mut inner = Lexer { tokens: self.tokens, ..Lexer::new(source, self.depth, self.dialect) };
        let result = inner.nested(read);
        self.tokens = inner.tokens;
        result
    }

    /// Reads the rest of the command `(( … ))`.
    pub(super) fn arithmetic_command(&mut self) -> Parsed<Word> {
        self.bash_only("((")?;
        let mut builder = WordBuilder::default();
        self.double_parentheses(&mut builder)?;
        Ok(builder.finish(""))
    }

    fn double_parentheses(&mut self, builder: &mut WordBuilder) -> Parsed<()> {
        let start = self.at;
        self.arithmetic(builder, '(', ')')?;
        // Bash settles this by counting parentheses, and a comment or a `case` pattern throws the count off.
        let inside = self.since(start);
        let balanced = inside.matches('(').count() + 1 == inside.matches(')').count();
        if balanced && !inside.contains("esac") && self.next_raw() == Some(')') {
            Ok(())
        } else {
            Err(Unsupported("`((` may be arithmetic or two subshells; write `( (` for subshells"))
        }
    }

    /// Reads arithmetic or a subscript, up to the `close` that matches an `open` already read.
    pub(super) fn arithmetic(&mut self, builder: &mut WordBuilder, open: char, close: char) -> Parsed<()> {
        let mut inner = WordBuilder::default();
        self.nested(|lexer| {
            let mut level = 1_usize;
            let mut previous = open;
            while level > 0 {
                let c = lexer.next().ok_or(Unclosed(if open == '(' { "a `(`" } else { "a `[`" }))?;
                match c {
                    _ if c == open => level += 1,
                    _ if c == close => level -= 1,
                    '#' if previous.is_whitespace() => {
                        return Err(Unsupported("arithmetic holds what may be a comment"));
                    }
                    // A word that turns out not to be an assignment is expanded like any other.
                    '<' | '>' if open == '[' && lexer.peek_is("(") => {
                        return Err(Unsupported("a subscript holds what may be a process substitution"));
                    }
                    '}' => return Err(Unsupported("arithmetic holds a stray `}`")),
                    _ => lexer.nested_part(&mut inner, c)?,
                }
                inner.word.evaluates |= c.is_alphabetic() || "_$`\"'".contains(c);
                previous = c;
            }
            Ok(())
        })?;
        builder.absorb(inner);
        builder.expansion(false);
        Ok(())
    }

    /// Reads the rest of `${…}`.
    fn parameter(&mut self) -> Parsed<WordBuilder> {
        let mut inner = WordBuilder::default();
        let indirect = self.eat("!");
        let prefixed = indirect || self.eat("#");
        let name = self.take_while(is_name_char);
        if name.is_empty() {
            if self.peek().is_some_and(|c| SPECIAL_PARAMETERS.contains(c)) && !self.peek_is("$(") && !self.peek_is("${")
            {
                self.next();
            } else if !(prefixed && self.peek_is("}")) {
                return Err(Unsupported("`${` is not followed by a variable"));
            }
        }
        if self.eat("[") {
            self.arithmetic(&mut inner, '[', ']')?;
        }
        if self.peek_is("@P") {
            return Err(Unsupported("`${…@P}` runs the text of a variable"));
        }
        let colon = self.eat(":");
        if self.peek_is("=") && controls_shell(&name) {
            return Err(SetsVariable("an expansion", name));
        }
        let offset = colon && !self.peek().is_some_and(|c| "-=?+".contains(c));
        inner.word.evaluates |= indirect || offset;
        loop {
            match self.next().ok_or(Unclosed("a `${`"))? {
                '}' => return Ok(inner),
                '<' | '>' if self.peek_is("(") => {
                    return Err(Unsupported("an expansion holds what may be a process substitution"));
                }
                c => self.nested_part(&mut inner, c)?,
            }
        }
    }

    /// Reads on from `c` inside `${…}` or arithmetic.
    fn nested_part(&mut self, builder: &mut WordBuilder, c: char) -> Parsed<()> {
        // Single quotes protect their text in some of these places and not in others, so it must not matter.
        let is_special = |c| "$`\\\"'(){}[]".contains(c);
        let inert = |text: &str| if text.contains(is_special) { Err(UNCLEAR_QUOTING) } else { Ok(()) };
        match c {
            '\\' => builder.quoted(self.next_raw().unwrap_or(c)),
            '\'' => inert(self.single_quoted()?)?,
            '$' if self.eat("'") => inert(&self.ansi_quoted()?.ok_or(UNCLEAR_QUOTING)?)?,
            '"' => self.double_quoted(builder, Quoting::Nested)?,
            _ => self.quoted_part(builder, c, Quoting::Nested)?,
        }
        Ok(())
    }
}
