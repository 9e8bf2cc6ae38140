//! Reads a wrapper's options the way `getopt_long` does, to find where the inner command starts.
//!
//! Invariant: parsing fails on an unknown option, and on a value that may split into several words. A guess there could
//! take the real command for the value of an option.

use super::text::Arg;

/// The options a program takes. Any other makes its command line unclear.
pub struct Syntax {
    /// As for `getopt`: a letter, then `:` if it takes a value, or `::` if it may have one attached.
    pub short: &'static str,
    /// Each long option's name, with the short option it stands for.
    pub long: &'static [(&'static str, char)],
}

/// Stands for long options that have no short form: one with no value, one with a value, one with either.
pub const FLAG: char = '\u{1}';
pub const VALUED: char = '\u{2}';
pub const OPTIONAL: char = '\u{3}';

pub struct Options<'a> {
    pub given: Vec<(char, Option<Arg>)>,
    /// The words after the options.
    pub rest: &'a [Arg],
}

impl Options<'_> {
    pub fn has(&self, letters: &str) -> bool {
        self.given.iter().any(|(letter, _)| letters.contains(*letter))
    }

    /// The last value given to any of `letters`.
    pub fn value(&self, letters: &str) -> Option<&Arg> {
        self.given.iter().rfind(|(letter, _)| letters.contains(*letter))?.1.as_ref()
    }
}

/// Whether an option takes a value, as in `getopt_long`'s `has_arg`. An optional value must be attached.
#[derive(PartialEq, Eq)]
enum HasArg {
    No,
    Required,
    Optional,
}

impl Syntax {
    pub fn parse<'a>(&self, args: &'a [Arg]) -> Option<Options<'a>> {
        self.parse_until(args, None)
    }

    /// Stops early after the option `last`.
    pub fn parse_until<'a>(&self, args: &'a [Arg], last: Option<char>) -> Option<Options<'a>> {
        let mut options = Options { given: Vec::new(), rest: args };
        while let Some((first, rest)) = options.rest.split_first() {
            let dashed = first.value().and_then(|value| value.strip_prefix('-'));
            let Some(text) = dashed.filter(|text| !text.is_empty()) else { break };
            options.rest = rest;
            match text.strip_prefix('-') {
                Some("") => break,
                Some(long) => self.long_option(long, &mut options)?,
                None => self.short_options(text, &mut options)?,
            }
            if options.given.last().map(|(letter, _)| *letter) == last {
                break;
            }
        }
        Some(options)
    }

    fn long_option(&self, text: &str, options: &mut Options) -> Option<()> {
        let (name, attached) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let letter = match self.long.iter().find(|(long, _)| *long == name) {
            Some((_, letter)) => *letter,
            None if matches!(name, "help" | "version") => FLAG,
            None => return None,
        };
        self.take(letter, attached, options)
    }

    fn short_options(&self, text: &str, options: &mut Options) -> Option<()> {
        let mut letters = text.chars();
        while let Some(letter) = letters.next() {
            if self.has_arg(letter)? != HasArg::No {
                return self.take(letter, Some(letters.as_str()).filter(|rest| !rest.is_empty()), options);
            }
            options.given.push((letter, None));
        }
        Some(())
    }

    fn take(&self, letter: char, attached: Option<&str>, options: &mut Options) -> Option<()> {
        let mut value = attached.map(Arg::literal);
        if value.is_none() && self.has_arg(letter)? == HasArg::Required {
            let (next, rest) = options.rest.split_first().filter(|(next, _)| !next.splits)?;
            value = Some(next.clone());
            options.rest = rest;
        }
        options.given.push((letter, value));
        Some(())
    }

    fn has_arg(&self, letter: char) -> Option<HasArg> {
        let after = match letter {
            FLAG => "",
            VALUED => ":",
            OPTIONAL => "::",
            ':' => return None,
            _ => self.short.split_once(letter)?.1,
        };
        Some(match after.as_bytes() {
            [b':', b':', ..] => HasArg::Optional,
            [b':', ..] => HasArg::Required,
            _ => HasArg::No,
        })
    }
}
