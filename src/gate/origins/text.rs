//! Whether a value stands whole in a text, found through an index of the text's words.
//!
//! A value stands whole where nothing on either side makes it part of a longer name, number, address or path.

use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::policy::schema::number::compare;

/// Directly before a value, these make it the end of something longer.
const JOINS_BEFORE: [char; 8] = ['.', '/', '\\', '-', '+', '~', '%', '\u{2212}'];
/// Between a word and a value, these make one name of the two, as in `o'ann` and `r&d`.
const JOINS_WORDS: [char; 6] = ['@', '\'', '’', '&', '\u{2010}', '\u{2011}'];
/// After a value these are punctuation, unless a word follows them.
const JOINS_AFTER: [char; 15] =
    ['.', '/', '\\', '-', '+', '~', '%', '@', ':', '?', '#', '&', '=', '\u{2010}', '\u{2011}'];
/// How far back the start of an address is looked for, so that a text without spaces takes no longer than another.
const MAX_ADDRESS_CHARS: usize = 2048;
/// Endings of file names that are also top-level domains, under which anyone can register a name such as `setup.py`.
const FILE_ENDINGS: [&str; 21] = [
    "ac", "am", "cc", "in", "java", "md", "mk", "ml", "mm", "mo", "mov", "pl", "pm", "ps", "pub", "py", "rs", "sh",
    "so", "tf", "zip",
];

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text {
    text: String,
    /// The hash and the start of each word, sorted.
    #[serde(skip)]
    words: OnceLock<Vec<(u32, u32)>>,
    /// A bit for each word's hash. With thousands of results, a search of every index would take milliseconds.
    #[serde(skip)]
    sketch: OnceLock<Vec<u64>>,
}

/// How far the spelling in a text may differ from the value's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Exact,
    /// The host of an address counts too, and a domain may be in another case.
    Typed,
    /// As `Typed`, but it counts only as the host of a URL or of a mail address.
    InAddress,
    /// As `Typed`, with all of the value in any case.
    AnyCase,
    /// As `AnyCase`, and it may stand in the query of a URL. This is for warnings, where too many is the safe side.
    Loose,
}

impl Text {
    pub fn new(text: String) -> Self {
        Self { text, words: OnceLock::new(), sketch: OnceLock::new() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// False only if it lacks one of these words, which [`needed_words`] gives. The first call indexes the text.
    pub fn may_have(&self, hashes: &[u32]) -> bool {
        let place = |hash: u32, blocks: usize| ((hash as usize / 64) % blocks, 1 << (hash % 64));
        let sketch = self.sketch.get_or_init(|| {
            let mut sketch = vec![0; self.index().len() / 4 + 1];
            for (block, bit) in self.index().iter().map(|(hash, _)| place(*hash, self.index().len() / 4 + 1)) {
                sketch[block] |= bit;
            }
            sketch
        });
        hashes.iter().map(|hash| place(*hash, sketch.len())).all(|(block, bit)| sketch[block] & bit != 0)
    }

    fn index(&self) -> &[(u32, u32)] {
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
                [value.as_str()].into_iter().chain(without_added_slash(value)).any(|value| {
                    // People leave out the scheme, which a tool needs. A scheme that they did write is not replaced.
                    let rest = value.strip_prefix("https://").or_else(|| value.strip_prefix("http://"));
                    let rest = rest.filter(|rest| rest.split(['/', ':']).next().is_some_and(is_host));
                    let rest = rest.filter(|rest| spelling == Spelling::Loose || !may_be_file_name(rest));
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
        let (domain, is_address) = (domain_in(value, spelling), is_address(value));
        let may_be_host = may_be_in_address && spelling != Spelling::Exact && is_name(value);
        let stands_at = |start: usize| {
            let place = start..start + value.len();
            let Some(found) = self.text.get(place.clone()).filter(|found| found.eq_ignore_ascii_case(value)) else {
                return false;
            };
            let has_same_case = |part: Range<usize>| found.get(part.clone()) == value.get(part);
            let is_same = matches!(spelling, Spelling::AnyCase | Spelling::Loose)
                || has_same_case(0..domain.start) && has_same_case(domain.end..value.len());
            let (before, after) = (&self.text[..place.start], &self.text[place.end..]);
            // A tool that shortens a line may cut `ann@a.example.org` down to `ann@a.example…`.
            let may_be_cut = spelling == Spelling::Exact && after.starts_with('…');
            // Whoever made a link chose what its path and query hold, and the person who pasted it did not.
            let is_in_link = || is_address && spelling != Spelling::Loose && is_in_url(before);
            let follows_login = before.strip_suffix('@').is_some_and(|login| login.ends_with(is_word_character));
            is_same
                && !may_be_cut
                && (spelling != Spelling::InAddress || before.ends_with("://") || follows_login)
                && (is_whole(before, value, after) && !is_in_link()
                    || may_be_host && is_host_of_address(before, value, after, spelling))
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

/// The hashes of words that a text has if it holds `value`, in any spelling.
pub fn needed_words(value: &Value) -> Vec<u32> {
    let text = value.as_str().unwrap_or_default();
    words(text.split_once("://").map_or(text, |(_, rest)| rest)).map(|(_, word)| hash(word)).collect()
}

/// A URL parser adds a slash to an address that has no path.
pub fn without_added_slash(url: &str) -> Option<&str> {
    url.strip_suffix('/').filter(|url| url.contains("://") && url.matches('/').count() == 2)
}

/// Letters of the scripts that put spaces between words, with their accents, and digits.
fn is_word_character(c: char) -> bool {
    match u32::from(c) {
        0xe00..=0xeff | 0x2e80..=0xd7ff => false,
        0x5f | 0x300..=0x36f | 0x1ab0..=0x1aff | 0x1dc0..=0x1dff | 0x20d0..=0x20ff => true,
        _ => c.is_alphanumeric(),
    }
}

/// These neither end a word nor lengthen it. Mail programs put some around an address that is copied.
fn is_invisible(c: char) -> bool {
    matches!(u32::from(c), 0xad | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0xfe00..=0xfe0f | 0xfeff | 0xe0000..=0xe01ef)
}

/// Each word, with its start.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let pieces = text.split(|c| !is_word_character(c) || c == '_').filter(|word| !word.is_empty());
    pieces.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// FNV-1a, ignoring case. A collision only costs a comparison.
fn hash(word: &str) -> u32 {
    word.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0193))
}

fn is_whole(before: &str, value: &str, after: &str) -> bool {
    let (before, after) = surroundings(before, value, after);
    let is_start_of_more = continues(after)
        || is_numeral(value) && after.strip_prefix(',').is_some_and(|rest| rest.starts_with(is_digit))
        || value.ends_with(is_unspaced_letter) && after.starts_with(char::is_alphanumeric);
    !is_end_of_more(before, value) && !is_start_of_more
}

/// What stands on each side of a value, less what cannot be part of it.
fn surroundings<'a>(before: &'a str, value: &str, after: &'a str) -> (&'a str, &'a str) {
    let (before, after) = (before.trim_end_matches(is_invisible), after.trim_start_matches(is_invisible));
    if !is_address(value) {
        return (before, after);
    }
    // Markdown's emphasis.
    let is_emphasized = before.ends_with('_') && after.starts_with('_');
    let (before, after) =
        if is_emphasized { (before.trim_end_matches('_'), after.trim_start_matches('_')) } else { (before, after) };
    // No host or mail address has dots in a row, so these are an ellipsis. A path may have them.
    let ends_at_ellipsis = after.starts_with("...") && !value.contains('/');
    (if before.ends_with("...") { "" } else { before }, if ends_at_ellipsis { "" } else { after })
}

fn is_end_of_more(before: &str, value: &str) -> bool {
    let follows =
        |marks: &[char], kind: fn(char) -> bool| before.strip_suffix(marks).is_some_and(|rest| rest.ends_with(kind));
    before.ends_with(|c| is_word_character(c) || JOINS_BEFORE.contains(&c))
        || follows(&JOINS_WORDS, is_word_character)
        || value.contains('@') && follows(&['!', '#', '$', '^'], is_word_character)
        || is_numeral(value) && follows(&[','], is_digit)
        || value.starts_with(is_digit) && !value.contains('@') && follows(&[':'], is_digit)
        || value.starts_with(is_unspaced_letter) && before.ends_with(char::is_alphanumeric)
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

/// Only in such a value can a comma group thousands or start decimals. Beside an IBAN, it ends a column.
fn is_numeral(value: &str) -> bool {
    value.chars().all(|c| is_digit(c) || "-,.".contains(c)) && value.matches('.').count() <= 1
}

/// Chinese, for one, shows no end of a word, so a name in it is whole only beside punctuation.
fn is_unspaced_letter(c: char) -> bool {
    c.is_alphanumeric() && !is_word_character(c)
}

fn continues(after: &str) -> bool {
    let rest = after.trim_start_matches(|c| JOINS_AFTER.contains(&c) || is_invisible(c));
    // As in the domain `a.example.中国`.
    rest.starts_with(is_word_character) || after.strip_prefix('.').is_some_and(|it| it.starts_with(is_unspaced_letter))
}

fn is_name(value: &str) -> bool {
    value.chars().all(|c| is_word_character(c) || "-.".contains(c))
}

pub fn is_host(value: &str) -> bool {
    is_name(value) && (value.contains('.') || value == "localhost")
}

/// Whether someone who types this name may well mean a file, and not a host.
pub fn may_be_file_name(name: &str) -> bool {
    let is_file_ending = |ending: &str| FILE_ENDINGS.iter().any(|known| known.eq_ignore_ascii_case(ending));
    is_name(name) && !name.starts_with("www.") && name.rsplit_once('.').is_some_and(|(_, it)| is_file_ending(it))
}

/// Whether it has the form of a host, a mail address or a URL, with or without a scheme.
fn is_address(value: &str) -> bool {
    !domain_in(value, Spelling::Typed).is_empty() && !is_numeral(value)
}

/// The part of a value in which case does not matter.
fn domain_in(value: &str, spelling: Spelling) -> Range<usize> {
    let start = value.find("://").map_or(0, |scheme| scheme + "://".len());
    let end = value[start..].find(['/', '\\', '?', '#']).map_or(value.len(), |length| start + length);
    match value[start..end].rsplit_once('@') {
        Some((_, host)) if start > 0 || is_host(host) => end - host.len()..end,
        None if start > 0 => 0..end,
        None if spelling != Spelling::Exact && value[..end].split(':').next().is_some_and(is_host) => 0..end,
        _ => 0..0,
    }
}

/// Whether running text ends an address at this character.
pub fn ends_address(c: char) -> bool {
    c.is_whitespace() || "\"'`<>()[]{},;|*".contains(c) || !c.is_ascii() && !is_word_character(c) && !is_invisible(c)
}

/// What stands between the last end of an address and the end of `before`. Nothing if that is too long.
fn last_token(before: &str) -> Option<&str> {
    let mut characters = before.char_indices().rev().take(MAX_ADDRESS_CHARS);
    match characters.find(|(_, c)| ends_address(*c)) {
        Some((at, c)) => Some(&before[at + c.len_utf8()..]),
        None => (before.len() <= MAX_ADDRESS_CHARS).then_some(before),
    }
}

/// Whether what follows `before` is part of a URL that has already begun.
fn is_in_url(before: &str) -> bool {
    last_token(before).is_none_or(|token| {
        token.contains("://") || token.split_once('/').is_some_and(|(_, path)| path.contains(['?', '#', '@']))
    })
}

/// Whether `host` is the host of a URL or of a mail address, and not its login or a part of its path.
fn is_host_of_address(before: &str, host: &str, after: &str, spelling: Spelling) -> bool {
    let Some(token) = last_token(before) else { return false };
    let is_login = |login: &str| login.ends_with('@') && !login.contains(['/', '\\', '?', '#']);
    let url = match spelling {
        Spelling::Loose => token.rsplit_once("://"),
        _ => token.split_once("://").filter(|(scheme, _)| !is_in_url(scheme)),
    };
    let opens = match url {
        Some((_, login)) => {
            let rest = after.chars().take(MAX_ADDRESS_CHARS);
            let mut authority = rest.take_while(|c| !ends_address(*c) && !"/?#".contains(*c));
            (login.is_empty() || is_login(login)) && !authority.any(|c| c == '@')
        }
        // Only a scheme shows that a name without a dot is a host.
        None if !is_host(host) => false,
        // As in `git@host:owner/repo`, which has a path in the place of a port.
        None if is_login(token) && after.starts_with(':') => return true,
        None => is_login(token) || !is_end_of_more(before.trim_end_matches(is_invisible), host) && !is_in_url(before),
    };
    let after = after.strip_prefix(':').map_or(after, |port| port.trim_start_matches(is_digit));
    opens && (after.starts_with(['/', '?', '#']) || !continues(after))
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
    let numeral = &text[place.clone()];
    is_whole(&text[..place.start], numeral, &text[place.end..]).then(|| numeral.replace(',', "").parse().ok())?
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
            "_ann@a.example_ or",
            "**__ann@a.example__**",
            "\u{200e}ann@a.example\u{200e}",
            "hm...ann@a.example...yes",
            "https://b.example/x,ann@a.example",
        ];
        let lacking = [
            "joann@a.example",
            "jo.ann@a.example",
            "jo+ann@a.example",
            "o'ann@a.example",
            "o’ann@a.example",
            "jo&ann@a.example",
            "jo#ann@a.example",
            "_ann@a.example",
            "jo_ann@a.example_",
            "jo\u{feff}ann@a.example",
            "jo.\u{202c}ann@a.example",
            "ann@a.example.中国",
            "https://b.example/?to=ann@a.example",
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
            "**a.example/docs**",
            "“a.example/docs”",
            "docs:a.example:8080/x",
            "[https://b.example/x](https://a.example/y)",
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
            "https://b.example/?next=a.example",
            "b.example/?next=https://a.example/",
            "https://b.example/#a.example",
            "https://b.example/@a.example",
            "https://a.example!@b.example/",
        ];
        check(json!("a.example"), Spelling::Typed, &holding, &lacking);
        check(json!("a.example"), Spelling::Exact, &["a.example"], &["https://a.example/", "A.example"]);
        check(json!("https://a.example/"), Spelling::Typed, &["at https://a.example."], &["https://a.example/x"]);
        let others = ["https://a.example", "ann@a.example", "a.example/x", "www.a.example"];
        check(json!("http://a.example/"), Spelling::Typed, &["(a.example)"], &others);
        check(json!("https://a.example/x"), Spelling::Exact, &["a.example/x!"], &["a.example", "http://a.example/x"]);
    }

    #[test]
    fn a_url_has_its_own_case_and_is_not_found_inside_another() {
        let lacking = ["https://a.example/@me/X", "https://b.example/?u=https://a.example/@me/x"];
        check(json!("https://a.example/@me/x"), Spelling::Typed, &["HTTPS://A.example/@me/x"], &lacking);
        check(json!("https://a.example/@me/x"), Spelling::Loose, &lacking, &[]);
        check(json!("wiki"), Spelling::Typed, &["http://wiki/x", "http://wiki:80"], &["wiki/x", "me@wiki"]);
        check(json!("bücher.example"), Spelling::Typed, &["https://bücher.example/x"], &[]);
    }

    #[test]
    fn a_column_is_whole_and_a_shortened_line_is_not() {
        check(json!("DE89370400440532013000"), Spelling::Exact, &["1,DE89370400440532013000,50"], &[]);
        check(json!("1st@a.example"), Spelling::Exact, &["7,1st@a.example", "a.txt:7:1st@a.example"], &[]);
        check(json!("200"), Spelling::Exact, &["200, 300"], &["1,200", "200,50", "12:200", "\u{2212}200"]);
        check(json!("ann@a.example"), Spelling::Exact, &[], &["ann@a.example…"]);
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
