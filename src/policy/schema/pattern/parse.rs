//! Reads an ECMA-262 pattern into the tree that both the evaluator and the prover work from.
//!
//! Python's `(?i)`, `(?P<name>…)`, `\A` and `\Z` are errors in ECMA-262, so they can keep their Python meaning here.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

const MAX_DEPTH: usize = 40;
/// Unicode properties and case-folded classes beyond ASCII each take thousands of times their text's size to build.
const MAX_WIDE_CLASSES: usize = 64;

/// A regular expression over characters.
#[derive(Debug, Clone)]
pub enum Regex {
    Char(char),
    Class(ClassUnicode),
    Sequence(Vec<Regex>),
    Alternation(Vec<Regex>),
    Repeat { inner: Box<Regex>, min: u32, max: Option<u32>, lazy: bool },
    Capture(Box<Regex>),
    Start,
    End,
    WordBoundary { negated: bool },
    Look { inner: Box<Regex>, behind: bool, negated: bool },
    Backreference(usize),
}

#[derive(Debug, thiserror::Error)]
#[error("{cause} (at character {position})")]
pub struct SyntaxError {
    cause: String,
    position: usize,
}

type Parsed<T = Regex> = Result<T, SyntaxError>;

pub fn parse(source: &str) -> Parsed {
    let rest = source.strip_prefix("(?i)");
    let mut parser = Parser { source, rest: rest.unwrap_or(source), fold: rest.is_some(), ..Parser::default() };
    let tree = parser.alternation()?;
    match parser.rest {
        "" if parser.highest_reference > parser.groups.len() => Err(parser.error("a backreference names no group")),
        "" => Ok(tree),
        _ => Err(parser.error("`)` closes nothing; write `\\)` for the character")),
    }
}

pub fn class(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(from, to)| ClassUnicodeRange::new(from, to)))
}

pub const WORD: &[(char, char)] = &[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')];
const LINE_ENDS: &[(char, char)] = &[('\n', '\n'), ('\r', '\r'), ('\u{2028}', '\u{2029}')];
const SPACE: &[(char, char)] = &[
    ('\t', '\r'),
    (' ', ' '),
    ('\u{a0}', '\u{a0}'),
    ('\u{1680}', '\u{1680}'),
    ('\u{2000}', '\u{200a}'),
    ('\u{2028}', '\u{2029}'),
    ('\u{202f}', '\u{202f}'),
    ('\u{205f}', '\u{205f}'),
    ('\u{3000}', '\u{3000}'),
    ('\u{feff}', '\u{feff}'),
];

fn negated_if(negated: bool, mut class: ClassUnicode) -> Regex {
    if negated {
        class.negate();
    }
    Regex::Class(class)
}

#[derive(Default)]
struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
    fold: bool,
    depth: usize,
    groups: Vec<Option<&'a str>>,
    highest_reference: usize,
    wide_classes: usize,
}

impl<'a> Parser<'a> {
    fn error(&self, cause: impl Into<String>) -> SyntaxError {
        SyntaxError { cause: cause.into(), position: self.source.chars().count() - self.rest.chars().count() }
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self, missing: &str) -> Parsed<char> {
        let c = self.rest.chars().next().ok_or_else(|| self.error(missing))?;
        self.rest = &self.rest[c.len_utf8()..];
        Ok(c)
    }

    fn until(&mut self, end: char) -> Parsed<&'a str> {
        let (inside, rest) = self.rest.split_once(end).ok_or_else(|| self.error(format!("`{end}` is missing")))?;
        self.rest = rest;
        Ok(inside)
    }

    fn alternation(&mut self) -> Parsed {
        let mut choices = vec![self.sequence()?];
        while self.eat("|") {
            choices.push(self.sequence()?);
        }
        Ok(if choices.len() == 1 { choices.remove(0) } else { Regex::Alternation(choices) })
    }

    fn sequence(&mut self) -> Parsed {
        let mut items = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            if self.quantifier()?.is_some() {
                let hint = "patterns are regular expressions, so `*.rs` is `.*\\.rs`";
                return Err(self.error(format!("there is nothing to repeat; {hint}")));
            }
            let atom = self.atom()?;
            items.push(match (self.quantifier()?, atom) {
                (None, atom) => atom,
                (Some(_), Regex::Start | Regex::End | Regex::WordBoundary { .. } | Regex::Look { .. }) => {
                    return Err(self.error("an assertion cannot be repeated"));
                }
                (Some((min, max)), atom) => Regex::Repeat { inner: Box::new(atom), min, max, lazy: self.eat("?") },
            });
        }
        Ok(Regex::Sequence(items))
    }

    fn quantifier(&mut self) -> Parsed<Option<(u32, Option<u32>)>> {
        for (sign, range) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(range));
            }
        }
        let Some(inside) = self.rest.strip_prefix('{') else { return Ok(None) };
        let (counts, rest) = inside.split_at(inside.find(|c| !matches!(c, '0'..='9' | ',')).unwrap_or(inside.len()));
        let Some(rest) = rest.strip_prefix('}').filter(|_| !counts.is_empty()) else { return Ok(None) };
        let no_count = |_| self.error(format!("`{{{counts}}}` is no count; write `{{0,5}}`"));
        let number = |digits: &str| digits.parse().map_err(no_count);
        let (min, max) = counts.split_once(',').unwrap_or((counts, counts));
        let min = number(min)?;
        let max = if max.is_empty() { None } else { Some(number(max)?) };
        if max.is_some_and(|max| max < min) {
            return Err(self.error(format!("the counts in `{{{counts}}}` are out of order")));
        }
        self.rest = rest;
        Ok(Some((min, max)))
    }

    fn atom(&mut self) -> Parsed {
        let atom = match self.next("the pattern ends early")? {
            '^' => Regex::Start,
            '$' => Regex::End,
            '.' => negated_if(true, class(LINE_ENDS)),
            '(' => self.group()?,
            '[' => self.set()?,
            '\\' if self.eat("A") => Regex::Start,
            '\\' if self.eat("Z") => Regex::End,
            '\\' if self.eat("b") => Regex::WordBoundary { negated: false },
            '\\' if self.eat("B") => Regex::WordBoundary { negated: true },
            '\\' if self.rest.starts_with(|c| matches!(c, '1'..='9' | 'k')) => self.backreference()?,
            '\\' => self.escape()?,
            c => Regex::Char(c),
        };
        Ok(match atom {
            Regex::Char(c) if self.fold => Regex::Class(self.folded(class(&[(c, c)]))),
            other => other,
        })
    }

    fn folded(&self, mut class: ClassUnicode) -> ClassUnicode {
        if self.fold {
            class.case_fold_simple();
        }
        class
    }

    fn count_wide_class(&mut self) -> Parsed<()> {
        self.wide_classes += 1;
        if self.wide_classes > MAX_WIDE_CLASSES {
            return Err(self.error(format!("it has more than {MAX_WIDE_CLASSES} Unicode classes")));
        }
        Ok(())
    }

    fn group(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.error(format!("groups are nested more than {MAX_DEPTH} deep")));
        }
        let looks = [("?=", false, false), ("?!", false, true), ("?<=", true, false), ("?<!", true, true)];
        let tree = if let Some((_, behind, negated)) = looks.into_iter().find(|(sign, ..)| self.eat(sign)) {
            Regex::Look { inner: Box::new(self.alternation()?), behind, negated }
        } else if self.eat("?:") {
            self.alternation()?
        } else if self.eat("?i:") {
            let outer = std::mem::replace(&mut self.fold, true);
            let inner = self.alternation()?;
            self.fold = outer;
            inner
        } else {
            let name = if self.eat("?<") || self.eat("?P<") { Some(self.until('>')?) } else { None };
            if self.rest.starts_with('?') {
                return Err(self.error("this kind of group or flag is not supported"));
            }
            self.groups.push(name);
            Regex::Capture(Box::new(self.alternation()?))
        };
        self.depth -= 1;
        if self.eat(")") { Ok(tree) } else { Err(self.error("`(` is never closed; write `\\(` for the character")) }
    }

    fn backreference(&mut self) -> Parsed {
        let group = if self.eat("k<") {
            let name = self.until('>')?;
            self.groups.iter().position(|group| *group == Some(name)).map(|index| index + 1)
        } else {
            let digits;
            (digits, self.rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
            digits.parse().ok()
        };
        let group = group.ok_or_else(|| self.error("a backreference names no group"))?;
        self.highest_reference = self.highest_reference.max(group);
        if self.fold { Err(self.error("backreferences cannot ignore case")) } else { Ok(Regex::Backreference(group)) }
    }

    fn set(&mut self) -> Parsed {
        let negated = self.eat("^");
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let first = self.member()?;
            let spans = !self.rest.starts_with("-]") && self.eat("-");
            let last = if spans { Some(self.member()?) } else { None };
            match (first, last) {
                (Regex::Char(from), Some(Regex::Char(to))) if from <= to => ranges.push((from, to)),
                (Regex::Char(from), Some(Regex::Char(to))) => {
                    return Err(self.error(format!("`{from}-{to}` is out of order")));
                }
                // Beside a class, as in `[\w-.]`, the dash stands for itself.
                (first, last) => {
                    for member in [Some(first), spans.then_some(Regex::Char('-')), last].into_iter().flatten() {
                        match member {
                            Regex::Char(c) => ranges.push((c, c)),
                            Regex::Class(class) => ranges.extend(class.iter().map(|r| (r.start(), r.end()))),
                            _ => {}
                        }
                    }
                }
            }
        }
        if self.fold && ranges.iter().any(|(from, to)| u32::from(*to) - u32::from(*from) > 0xff) {
            self.count_wide_class()?;
        }
        Ok(negated_if(negated, self.folded(class(&ranges))))
    }

    fn member(&mut self) -> Parsed {
        let posix = self.rest.strip_prefix("[:").map(|name| name.trim_start_matches(|c: char| c.is_ascii_lowercase()));
        if posix.is_some_and(|rest| rest.starts_with(":]")) {
            return Err(self.error("POSIX classes are not ECMA-262; write ranges, as in `[A-Za-z]`"));
        }
        match self.next("`[` is never closed; write `\\[` for the character")? {
            '\\' if self.eat("b") => Ok(Regex::Char('\u{8}')),
            '\\' => self.escape(),
            c => Ok(Regex::Char(c)),
        }
    }

    fn escape(&mut self) -> Parsed {
        let c = self.next("the pattern ends in a backslash")?;
        Ok(Regex::Char(match c {
            'd' | 'D' => return Ok(negated_if(c == 'D', class(&[('0', '9')]))),
            'w' | 'W' => return Ok(negated_if(c == 'W', class(WORD))),
            's' | 'S' => return Ok(negated_if(c == 'S', class(SPACE))),
            'p' | 'P' if self.eat("{") => return Ok(negated_if(c == 'P', self.property()?)),
            't' => '\t',
            'n' => '\n',
            'v' => '\u{b}',
            'f' => '\u{c}',
            'r' => '\r',
            '0' if !self.rest.starts_with(|c: char| c.is_ascii_digit()) => '\0',
            'c' if self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) => char::from(self.next("")? as u8 % 32),
            'x' | 'u' => self.code_point(c)?,
            c if c.is_ascii_alphanumeric() => return Err(self.error(format!("`\\{c}` is not an ECMA-262 escape"))),
            c => c,
        }))
    }

    fn property(&mut self) -> Parsed<ClassUnicode> {
        self.count_wide_class()?;
        let name = self.until('}')?;
        match regex_syntax::parse(&format!("\\p{{{name}}}")).map(|tree| tree.into_kind()) {
            Ok(HirKind::Class(Class::Unicode(class))) => Ok(self.folded(class)),
            _ => Err(self.error(format!("`{name}` is not a known Unicode property"))),
        }
    }

    fn code_point(&mut self, escape: char) -> Parsed<char> {
        let mut code = match escape {
            'x' => self.hex(2)?,
            _ if self.eat("{") => {
                u32::from_str_radix(self.until('}')?, 16).map_err(|_| self.error("`\\u{…}` needs hex digits"))?
            }
            _ => self.hex(4)?,
        };
        if (0xd800..0xdc00).contains(&code) && self.eat("\\u") {
            let low = self.hex(4)?.checked_sub(0xdc00).filter(|low| *low < 0x400);
            let low = low.ok_or_else(|| self.error("a surrogate has no pair"))?;
            code = 0x10000 + ((code - 0xd800) << 10) + low;
        }
        char::from_u32(code).ok_or_else(|| self.error(format!("U+{code:X} is not a character")))
    }

    fn hex(&mut self, digits: usize) -> Parsed<u32> {
        let missing = format!("the escape needs {digits} hex digits");
        let mut digit = || self.next(&missing)?.to_digit(16).ok_or_else(|| self.error(&missing));
        (0..digits).try_fold(0, |code, _| Ok(code * 16 + digit()?))
    }
}
