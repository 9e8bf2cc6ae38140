//! Whether a value stands whole in a text, found through an index of the text's words.
//!
//! A value stands whole where nothing on either side makes it part of a longer name, number, address or path.

use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::policy::schema::number::compare;

/// Directly before a value, these make it the end of something longer.
const JOINS_BEFORE: [char; 7] = ['.', '/', '\\', '-', '+', '~', '%'];
/// After a value these are punctuation, unless a word follows them.
const JOINS_AFTER: [char; 13] = ['.', '/', '\\', '-', '+', '~', '%', '@', ':', '?', '#', '&', '='];

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text {
    text: String,
    /// The hash and the start of each word, sorted.
    #[serde(skip)]
    words: OnceLock<Vec<(u32, u32)>>,
}

/// How far the spelling in a text may differ from the value's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Exact,
    /// The host of an address counts too, and a domain may be in another case.
    Typed,
    /// As `Typed`, with all of the value in any case.
    Loose,
}

impl Text {
    pub fn new(text: String) -> Self {
        Self { text, words: OnceLock::new() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn index(&self) -> &[(u32, u32)] {
        self.words.get_or_init(|| {
            let fitting = words(&self.text).map_while(|(start, word)| Some((hash(word), u32::try_from(start).ok()?)));
            let mut index = Vec::from_iter(fitting);
            index.sort_unstable();
            index.shrink_to_fit();
            index
        })
    }

    pub fn holds(&self, value: &Value, spelling: Spelling) -> bool {
        match value {
            Value::String(value) => {
                // A URL parser adds a slash to an address that has no path.
                let is_bare = |url: &&str| url.contains("://") && url.matches('/').count() == 2;
                [value.as_str()].into_iter().chain(value.strip_suffix('/').filter(is_bare)).any(|value| {
                    // People leave out the scheme, which a tool needs. A scheme that they did write is not replaced.
                    let rest = value.strip_prefix("https://").or_else(|| value.strip_prefix("http://"));
                    let rest = rest.filter(|rest| rest.split(['/', ':']).next().is_some_and(is_host));
                    self.holds_text(value, spelling, true)
                        || rest.is_some_and(|it| self.holds_text(it, spelling, false))
                })
            }
            Value::Number(number) => self.holds_number(number),
            _ => false,
        }
    }

    /// Where words with the hash of `word` start.
    fn starts_of(&self, word: &str) -> impl ExactSizeIterator<Item = usize> + use<'_> {
        let (index, hash) = (self.index(), hash(word));
        let rest = &index[index.partition_point(|entry| entry.0 < hash)..];
        let found = if rest.first().is_some_and(|entry| entry.0 == hash) { rest } else { &[] };
        found[..found.partition_point(|entry| entry.0 == hash)].iter().map(|entry| entry.1 as usize)
    }

    fn holds_text(&self, value: &str, spelling: Spelling, may_be_in_address: bool) -> bool {
        let stands_at = |start: usize| {
            let place = start..start + value.len();
            let Some(found) = self.text.get(place.clone()).filter(|found| found.eq_ignore_ascii_case(value)) else {
                return false;
            };
            let is_host = spelling != Spelling::Exact && is_host(value);
            let has_same_name = || found.split_once('@').zip(value.split_once('@')).is_some_and(|(a, b)| a.0 == b.0);
            let is_same = found == value || is_host || spelling == Spelling::Loose || has_same_name();
            is_same
                && (is_whole(&self.text, &place)
                    || is_host && may_be_in_address && is_host_of_address(&self.text, &place))
        };
        let mut rarest: Option<(usize, usize, _)> = None;
        for (offset, word) in words(value) {
            let starts = self.starts_of(word);
            if starts.len() == 0 {
                return false;
            }
            if rarest.as_ref().is_none_or(|(count, ..)| starts.len() < *count) {
                rarest = Some((starts.len(), offset, starts));
            }
        }
        match rarest {
            Some((_, offset, starts)) => starts.filter_map(|start| start.checked_sub(offset)).any(stands_at),
            None => memchr::memmem::find_iter(self.text.as_bytes(), value).any(stands_at),
        }
    }

    fn holds_number(&self, number: &Number) -> bool {
        // A float's `Display` never uses an exponent.
        let written = number.as_f64().filter(|_| number.is_f64()).map_or(number.to_string(), |float| float.to_string());
        let whole = written.trim_start_matches('-').split('.').next().unwrap_or_default();
        let before_first_comma = &whole[..(whole.len() + 2) % 3 + 1];
        let mut starts = self.starts_of(whole).chain(self.starts_of(before_first_comma));
        starts.any(|start| numeral_at(&self.text, start).is_some_and(|found| compare(&found, number).is_eq()))
    }
}

/// Letters of the scripts that put spaces between words, digits, and what attaches to those unseen.
fn is_word_character(c: char) -> bool {
    match u32::from(c) {
        0xe00..=0xeff | 0x2e80..=0xd7ff => false,
        0x5f | 0xad | 0x300..=0x36f | 0x200b..=0x200f | 0x2060..=0x206f => true,
        _ => c.is_alphanumeric(),
    }
}

/// Each word, with its start.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let pieces = text.split(|c| !is_word_character(c)).filter(|word| !word.is_empty());
    pieces.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// FNV-1a, ignoring case. A collision only costs a comparison.
fn hash(word: &str) -> u32 {
    word.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0193))
}

fn is_whole(text: &str, place: &Range<usize>) -> bool {
    let (before, value, after) = (&text[..place.start], &text[place.clone()], &text[place.end..]);
    let is_digit = |c: char| c.is_ascii_digit();
    let follows = |marks: [char; 2], kind: &dyn Fn(char) -> bool| {
        before.strip_suffix(marks).is_some_and(|rest| rest.ends_with(kind))
    };
    let is_end_of_more = before.ends_with(|c| is_word_character(c) || JOINS_BEFORE.contains(&c))
        || follows(['@', '\''], &is_word_character)
        || value.starts_with(is_digit) && follows([',', ':'], &is_digit)
        || value.starts_with(is_unspaced_letter) && before.ends_with(char::is_alphanumeric);
    let is_start_of_more = continues(after)
        || value.ends_with(is_digit) && after.strip_prefix(',').is_some_and(|rest| rest.starts_with(is_digit))
        || value.ends_with(is_unspaced_letter) && after.starts_with(char::is_alphanumeric);
    !is_end_of_more && !is_start_of_more
}

/// Chinese, for one, shows no end of a word, so a name in it is whole only beside punctuation.
fn is_unspaced_letter(c: char) -> bool {
    c.is_alphanumeric() && !is_word_character(c)
}

fn continues(after: &str) -> bool {
    after.trim_start_matches(JOINS_AFTER).starts_with(is_word_character)
}

pub fn is_host(value: &str) -> bool {
    let is_name = value.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    is_name && (value.contains('.') || value == "localhost")
}

/// Whether `place` is the host of a URL or of a mail address, and not its login or a part of its path.
fn is_host_of_address(text: &str, place: &Range<usize>) -> bool {
    let before = text[..place.start].rsplit(|c: char| c.is_whitespace() || "\"'`<([,;".contains(c)).next();
    let before = before.unwrap_or_default();
    let login = before.split_once("://").map_or(before, |(_, login)| login);
    let opens = login.is_empty() || login.ends_with('@') && !login.contains(['/', '\\', '?', '#']);
    let after = &text[place.end..];
    let after_port = after.strip_prefix(':').map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    // As in `git@host:owner/repo`, which has a path in the place of a port.
    let is_scp = login.ends_with('@') && !before.contains("://") && after.starts_with(':');
    let after = after_port.unwrap_or(after);
    opens && (is_scp || after.starts_with(['/', '?', '#']) || !continues(after))
}

/// The number whose first digit is at `start`, if it stands whole. Commas may group its thousands.
fn numeral_at(text: &str, start: usize) -> Option<Number> {
    let digits = |from: usize| text[from..].bytes().take_while(u8::is_ascii_digit).count();
    let mut end = start + digits(start);
    let may_be_grouped = end - start <= 3;
    while may_be_grouped && text[end..].starts_with(',') && digits(end + 1) == 3 {
        end += 4;
    }
    if text[end..].starts_with('.') && digits(end + 1) > 0 {
        end += 1 + digits(end + 1);
    }
    let place = start - usize::from(text[..start].ends_with('-'))..end;
    is_whole(text, &place).then(|| text[place].replace(',', "").parse().ok())?
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(value: Value, spelling: Spelling, holding: &[&str], lacking: &[&str]) {
        for (texts, expected) in [(holding, true), (lacking, false)] {
            for text in texts {
                assert_eq!(Text::new(text.to_string()).holds(&value, spelling), expected, "{value} in {text:?}");
            }
        }
    }

    #[test]
    fn an_address_is_not_found_inside_a_longer_one() {
        let holding = [
            "ann@a.example",
            "Mail ann@a.example.",
            "Ann <ann@a.example>, Bob",
            "bob@b.example,ann@a.example",
            "[Ann](mailto:ann@a.example)",
            "'ann@a.example'?\r\n",
            "joann@a.example or ann@A.Example",
            "给ann@a.example发邮件",
        ];
        let lacking = [
            "joann@a.example",
            "jo.ann@a.example",
            "jo+ann@a.example",
            "o'ann@a.example",
            "éann@a.example",
            "ann@a.example.org",
            "ann@a.example-x.org",
            "ann@a.examples",
            "ann@a.example\u{200b}s",
            "ann@a.example@b.example",
            "Ann@a.example",
            "аnn@a.example",
        ];
        check(json!("ann@a.example"), Spelling::Typed, &holding, &lacking);
        check(json!("张三"), Spelling::Typed, &["给 张三。"], &["张三丰"]);
    }

    #[test]
    fn a_host_counts_only_as_the_host_of_an_address() {
        let holding = [
            "see a.example.",
            "see https://A.example/docs?q=1",
            "(http://me@a.example:8080)",
            "a.example/docs",
            "ann@a.example",
            "git@a.example:me/x.git",
        ];
        let lacking = [
            "https://www.a.example/",
            "https://a.example.b.example/",
            "https://a.example@b.example/",
            "https://a.example:80@b.example/",
            "https://a.example:x@b.example/",
            "https://b.example/a.example",
            "https://b.example/x@a.example",
            "docs/a.example",
        ];
        check(json!("a.example"), Spelling::Typed, &holding, &lacking);
        check(json!("a.example"), Spelling::Exact, &["a.example"], &["https://a.example/", "A.example"]);
        check(json!("https://a.example/"), Spelling::Typed, &["at https://a.example."], &["https://a.example/x"]);
        let others = ["https://a.example", "ann@a.example", "a.example/x", "www.a.example"];
        check(json!("http://a.example/"), Spelling::Typed, &["(a.example)"], &others);
        check(json!("https://a.example/x"), Spelling::Exact, &["a.example/x!"], &["a.example", "http://a.example/x"]);
    }

    #[test]
    fn a_number_is_compared_as_a_number() {
        check(
            json!(10),
            Spelling::Exact,
            &["10", "$10.00.", "(10%)"],
            &["100", "10.5", "-10", "1.10", "10,000", "a10"],
        );
        check(json!(1200.5), Spelling::Exact, &["1,200.50", "1200.5"], &["11,200.5", "1,200"]);
        check(json!(-3.0), Spelling::Exact, &["by -3"], &["3", "2-3"]);
        check(json!(9_007_199_254_740_993_u64), Spelling::Exact, &["9007199254740993"], &["9007199254740992"]);
    }
}
