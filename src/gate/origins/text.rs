//! Whether a value stands whole in a text, found through an index of the text's words.
//!
//! The index gives the places where the value may stand, and `boundaries` says whether it is whole there.

use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::boundaries::{
    Spelling, domain_in, is_address, is_host, is_host_of_address, is_in_url, is_name, is_whole, is_word_character,
    may_be_file_name, numeral_at,
};
use crate::policy::schema::number::compare;

/// A text that values are looked for in. Only the text is stored, and its indexes are made on first use.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text {
    text: String,
    /// Its words, sorted by their hashes.
    #[serde(skip)]
    words: OnceLock<Vec<Word>>,
    /// A bit for each word's hash. With thousands of results, a search of every index would take milliseconds.
    #[serde(skip)]
    sketch: OnceLock<Vec<u64>>,
}

/// One word of a text.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Word {
    hash: u32,
    start: u32,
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
        let sketch = self.sketch();
        hashes.iter().map(|hash| place_in_sketch(*hash, sketch.len())).all(|(block, bit)| sketch[block] & bit != 0)
    }

    /// Indexes the text now, so that no later search has to wait for that.
    pub fn index_ahead(&self) {
        self.sketch();
    }

    fn sketch(&self) -> &[u64] {
        self.sketch.get_or_init(|| {
            let blocks = self.index().len() / 4 + 1;
            let mut sketch = vec![0; blocks];
            for word in self.index() {
                let (block, bit) = place_in_sketch(word.hash, blocks);
                sketch[block] |= bit;
            }
            sketch
        })
    }

    fn index(&self) -> &[Word] {
        self.words.get_or_init(|| {
            let fitting = words(&self.text)
                .map_while(|(start, word)| Some(Word { hash: hash(word), start: u32::try_from(start).ok()? }));
            let mut index = Vec::from_iter(fitting);
            index.sort_unstable();
            index.shrink_to_fit();
            index
        })
    }

    /// Whether a string or a number stands whole in the text. No other value does.
    pub fn holds(&self, value: &Value, spelling: Spelling) -> bool {
        match value {
            Value::String(value) => {
                self.holds_string(value, spelling)
                    || without_added_slash(value).is_some_and(|url| self.holds_string(url, spelling))
            }
            Value::Number(number) => self.holds_number(number),
            _ => false,
        }
    }

    fn holds_string(&self, value: &str, spelling: Spelling) -> bool {
        // People leave out the scheme, which a tool needs. A scheme that they did write is not replaced.
        self.holds_text(value, spelling, true)
            || without_scheme(value, spelling).is_some_and(|rest| self.holds_text(rest, spelling, false))
    }

    /// Where words with the hash of `word` start.
    fn starts_of(&self, word: &str) -> impl ExactSizeIterator<Item = usize> + use<'_> {
        let index = self.index();
        let hash = hash(word);
        let rest = &index[index.partition_point(|entry| entry.hash < hash)..];
        let found = if rest.first().is_some_and(|entry| entry.hash == hash) { rest } else { &[] };
        found[..found.partition_point(|entry| entry.hash == hash)].iter().map(|entry| entry.start as usize)
    }

    /// Tries each place of the value's rarest word. With `may_be_in_address`, the host of an address counts too.
    fn holds_text(&self, value: &str, spelling: Spelling, may_be_in_address: bool) -> bool {
        let sought = Sought {
            value,
            spelling,
            domain: domain_in(value, spelling),
            is_address: is_address(value),
            may_be_host: may_be_in_address && spelling != Spelling::Exact && is_name(value),
        };
        let mut rarest = None;
        let mut fewest = usize::MAX;
        for (offset, word) in words(value) {
            let starts = self.starts_of(word);
            if starts.len() == 0 {
                return false;
            }
            if starts.len() < fewest {
                fewest = starts.len();
                rarest = Some(starts.filter_map(move |start| start.checked_sub(offset)));
            }
        }
        match rarest {
            Some(mut starts) => starts.any(|start| sought.stands_at(&self.text, start)),
            // A value without a word is not in the index.
            None => {
                memchr::memmem::find_iter(self.text.as_bytes(), value).any(|start| sought.stands_at(&self.text, start))
            }
        }
    }

    fn holds_number(&self, number: &Number) -> bool {
        // A float's `Display` never uses an exponent.
        let written = number.as_f64().filter(|_| number.is_f64()).map_or(number.to_string(), |float| float.to_string());
        let whole = written.trim_start_matches('-').split('.').next().unwrap_or_default();
        // In `1,200` the index has the word `1`, and not `1200`.
        let before_first_comma = &whole[..(whole.len() + 2) % 3 + 1];
        let mut starts = self.starts_of(whole).chain(self.starts_of(before_first_comma));
        starts.any(|start| numeral_at(&self.text, start).is_some_and(|found| compare(&found, number).is_eq()))
    }
}

/// A string that is looked for, with what is worked out once for all the places where it may stand.
struct Sought<'a> {
    value: &'a str,
    spelling: Spelling,
    /// The part of the value in which case does not matter.
    domain: Range<usize>,
    is_address: bool,
    /// It also counts where it is the host of a URL or of a mail address.
    may_be_host: bool,
}

impl Sought<'_> {
    fn stands_at(&self, text: &str, start: usize) -> bool {
        let Self { value, spelling, .. } = *self;
        let end = start + value.len();
        if !text.get(start..end).is_some_and(|found| self.is_spelled_as(found)) {
            return false;
        }
        let before = &text[..start];
        let after = &text[end..];
        // A tool that shortens a line may cut `ann@a.example.org` down to `ann@a.example…`.
        if spelling == Spelling::Exact && after.starts_with('…') {
            return false;
        }
        let follows_login = before.strip_suffix('@').is_some_and(|login| login.ends_with(is_word_character));
        if spelling == Spelling::InAddress && !before.ends_with("://") && !follows_login {
            return false;
        }
        is_whole(before, value, after) && !self.is_in_link(before)
            || self.may_be_host && is_host_of_address(before, value, after, spelling)
    }

    /// Whether `found` differs from the value only in case, and only where that does not matter.
    fn is_spelled_as(&self, found: &str) -> bool {
        let has_same_case = |part: Range<usize>| found.get(part.clone()) == self.value.get(part);
        found.eq_ignore_ascii_case(self.value)
            && (matches!(self.spelling, Spelling::AnyCase | Spelling::Loose)
                || has_same_case(0..self.domain.start) && has_same_case(self.domain.end..self.value.len()))
    }

    /// Whoever made a link chose the addresses in its path and query, and the person who pasted it did not.
    fn is_in_link(&self, before: &str) -> bool {
        self.is_address && self.spelling != Spelling::Loose && is_in_url(before)
    }
}

/// The block and the bit that stand for a word's hash in a sketch of so many `blocks`.
fn place_in_sketch(hash: u32, blocks: usize) -> (usize, u64) {
    ((hash as usize / 64) % blocks, 1 << (hash % 64))
}

/// A web address less its scheme, if what is left would still be read as an address.
fn without_scheme(url: &str, spelling: Spelling) -> Option<&str> {
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"))?;
    let starts_with_host = rest.split(['/', ':']).next().is_some_and(is_host);
    (starts_with_host && (spelling == Spelling::Loose || !may_be_file_name(rest))).then_some(rest)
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

/// Each word, with its start.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let pieces = text.split(|c| !is_word_character(c) || c == '_').filter(|word| !word.is_empty());
    pieces.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// FNV-1a, ignoring case. A collision only costs a comparison.
fn hash(word: &str) -> u32 {
    word.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0193))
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
