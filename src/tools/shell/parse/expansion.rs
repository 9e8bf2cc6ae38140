//! Reads what follows `$` or a backtick, and finds every substitution in it.

use super::word::Draft;
use super::{Parsed, Reader, Script, Word, unclosed};
use crate::tools::shell::builtins::steers_shell;
use crate::tools::shell::text::is_name_char;

const SPECIAL_PARAMETERS: &str = "@*#?-$!";
const UNCLEAR_QUOTING: &str = "the quoting inside an expansion can be read in more than one way";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    None,
    Double,
    HereDocument,
    /// Inside `${…}` or arithmetic, where what quotes mean depends on the operator and on what is around it.
    Nested,
}

impl Reader<'_> {
    /// Reads on from a `$`.
    pub(super) fn dollar(&mut self, draft: &mut Draft, quoting: Quoting) -> Parsed<()> {
        let unquoted = quoting == Quoting::None;
        if self.eat("((") {
            self.double_parentheses(draft)?;
        } else if self.eat("(") {
            self.substitution(draft, unquoted)?;
        } else if self.eat("[") {
            self.bash_only("$[…]")?;
            self.arithmetic(draft, '[', ']')?;
        } else if self.eat("{") {
            let start = self.at;
            let inner = self.nested(Self::parameter)?;
            draft.absorb(inner);
            draft.expansion(unquoted || self.since(start).contains(['@', '!']));
        } else if let Some(c) = self.peek().filter(|c| is_name_char(*c) || SPECIAL_PARAMETERS.contains(*c)) {
            self.next();
            draft.expansion(unquoted || c == '@');
        } else if quoting == Quoting::Nested && matches!(self.peek(), Some('"' | '\\')) {
            // Bash may strip these and then find `$(`.
            return Err(UNCLEAR_QUOTING.into());
        } else {
            draft.quoted('$');
        }
        Ok(())
    }

    /// Reads the rest of `$(…)`, `<(…)` or `>(…)`.
    pub(super) fn substitution(&mut self, draft: &mut Draft, splits: bool) -> Parsed<()> {
        draft.word.scripts.push(self.nested(|reader| reader.script(true))?);
        draft.expansion(splits);
        Ok(())
    }

    pub(super) fn backticks(&mut self, draft: &mut Draft, quoting: Quoting) -> Parsed<()> {
        let mut source = String::new();
        loop {
            match self.next().ok_or_else(|| unclosed("a backtick"))? {
                '`' => break,
                '\\' => match (self.next_raw().ok_or_else(|| unclosed("a backtick"))?, quoting) {
                    (c @ ('$' | '`' | '\\'), _) | (c @ '"', Quoting::Double) => source.push(c),
                    ('"', Quoting::HereDocument | Quoting::Nested) => return Err(UNCLEAR_QUOTING.into()),
                    (c, _) => source.extend(['\\', c]),
                },
                c => source.push(c),
            }
        }
        let script: Script = self.within(&source, |reader| reader.script(false))?;
        draft.word.scripts.push(script);
        draft.expansion(quoting == Quoting::None);
        Ok(())
    }

    /// Reads text that was lifted out of this one, under the same limits.
    pub(super) fn within<T>(&mut self, source: &str, read: impl FnOnce(&mut Reader) -> Parsed<T>) -> Parsed<T> {
        let mut inner = Reader { tokens: self.tokens, ..Reader::new(source, self.depth, self.dialect) };
        let result = inner.nested(read);
        self.tokens = inner.tokens;
        result
    }

    /// Reads the rest of the command `(( … ))`.
    pub(super) fn arithmetic_command(&mut self) -> Parsed<Word> {
        self.bash_only("((")?;
        let mut draft = Draft::default();
        self.double_parentheses(&mut draft)?;
        Ok(draft.finish(""))
    }

    fn double_parentheses(&mut self, draft: &mut Draft) -> Parsed<()> {
        let start = self.at;
        self.arithmetic(draft, '(', ')')?;
        // Bash settles this by counting parentheses, and a comment or a `case` pattern throws the count off.
        let inside = self.since(start);
        let balanced = inside.matches('(').count() + 1 == inside.matches(')').count();
        if balanced && !inside.contains("esac") && self.next_raw() == Some(')') {
            Ok(())
        } else {
            Err("`((` may be arithmetic or two subshells; write `( (` for subshells".into())
        }
    }

    /// Reads arithmetic or a subscript, up to the `close` that matches an `open` already read.
    pub(super) fn arithmetic(&mut self, draft: &mut Draft, open: char, close: char) -> Parsed<()> {
        let mut inner = Draft::default();
        self.nested(|reader| {
            let (mut level, mut previous) = (1_usize, open);
            while level > 0 {
                let c = reader.next().ok_or_else(|| unclosed(&format!("a `{open}`")))?;
                match c {
                    _ if c == open => level += 1,
                    _ if c == close => level -= 1,
                    '#' if previous.is_whitespace() => return Err("arithmetic holds what may be a comment".into()),
                    // A word that turns out not to be an assignment is expanded like any other.
                    '<' | '>' if open == '[' && reader.sees("(") => {
                        return Err("a subscript holds what may be a process substitution".into());
                    }
                    '}' => return Err("arithmetic holds a stray `}`".into()),
                    _ => reader.nested_part(&mut inner, c)?,
                }
                inner.word.evaluates |= c.is_alphabetic() || "_$`\"'".contains(c);
                previous = c;
            }
            Ok(())
        })?;
        draft.absorb(inner);
        draft.expansion(false);
        Ok(())
    }

    /// Reads the rest of `${…}`.
    fn parameter(&mut self) -> Parsed<Draft> {
        let mut inner = Draft::default();
        let indirect = self.eat("!");
        let prefixed = indirect || self.eat("#");
        let name = self.take_while(is_name_char);
        if name.is_empty() {
            if self.peek().is_some_and(|c| SPECIAL_PARAMETERS.contains(c)) && !self.sees("$(") && !self.sees("${") {
                self.next();
            } else if !(prefixed && self.sees("}")) {
                return Err("`${` is not followed by a variable".into());
            }
        }
        if self.eat("[") {
            self.arithmetic(&mut inner, '[', ']')?;
        }
        if self.sees("@P") {
            return Err("`${…@P}` runs the text of a variable".into());
        }
        let colon = self.eat(":");
        if self.sees("=") && steers_shell(&name) {
            return Err(format!("an expansion sets `{name}`"));
        }
        let offset = colon && !self.peek().is_some_and(|c| "-=?+".contains(c));
        inner.word.evaluates |= indirect || offset;
        loop {
            match self.next().ok_or_else(|| unclosed("a `${`"))? {
                '}' => return Ok(inner),
                '<' | '>' if self.sees("(") => {
                    return Err("an expansion holds what may be a process substitution".into());
                }
                c => self.nested_part(&mut inner, c)?,
            }
        }
    }

    /// Reads on from `c` inside `${…}` or arithmetic.
    fn nested_part(&mut self, draft: &mut Draft, c: char) -> Parsed<()> {
        // Single quotes protect their text in some of these places and not in others, so it must not matter.
        let inert = |text: &str| {
            if text.contains(|c| "$`\\\"'(){}[]".contains(c)) { Err(UNCLEAR_QUOTING.to_owned()) } else { Ok(()) }
        };
        match c {
            '\\' => draft.quoted(self.next_raw().unwrap_or(c)),
            '\'' => inert(self.single_quoted()?)?,
            '$' if self.eat("'") => inert(&self.ansi_quoted()?.ok_or(UNCLEAR_QUOTING)?)?,
            '"' => self.double_quoted(draft, Quoting::Nested)?,
            _ => self.quoted_part(draft, c, Quoting::Nested)?,
        }
        Ok(())
    }
}
