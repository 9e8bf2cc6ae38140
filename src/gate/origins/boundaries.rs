//! Where a name, a number or an address begins and ends in running text.
//!
//! A value stands whole where nothing on either side makes it part of a longer name, number, address or path. Otherwise
//! a text that holds `joann@a.example` would vouch for `ann@a.example`.

use std::ops::Range;

use serde_json::Number;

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

/// Letters of the scripts that put spaces between words, with their accents, and digits.
pub fn is_word_character(c: char) -> bool {
    match u32::from(c) {
        // Thai, Lao, and the scripts of China, Japan and Korea.
        0xe00..=0xeff | 0x2e80..=0xd7ff => false,
        // The underscore, and combining accents.
        0x5f | 0x300..=0x36f | 0x1ab0..=0x1aff | 0x1dc0..=0x1dff | 0x20d0..=0x20ff => true,
        _ => c.is_alphanumeric(),
    }
}

/// These neither end a word nor lengthen it. Mail programs put some around an address that is copied.
fn is_invisible(c: char) -> bool {
    matches!(u32::from(c), 0xad | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0xfe00..=0xfe0f | 0xfeff | 0xe0000..=0xe01ef)
}

/// Whether `value` stands whole between the texts `before` and `after`.
pub fn is_whole(before: &str, value: &str, after: &str) -> bool {
    let (before, after) = surroundings(before, value, after);
    let is_start_of_more = continues(after)
        || is_numeral(value) && after.strip_prefix(',').is_some_and(|rest| rest.starts_with(is_digit))
        || value.ends_with(is_unspaced_letter) && after.starts_with(char::is_alphanumeric);
    !is_end_of_more(before, value) && !is_start_of_more
}

/// What stands on each side of a value, less what cannot be part of it.
fn surroundings<'a>(before: &'a str, value: &str, after: &'a str) -> (&'a str, &'a str) {
    let before = before.trim_end_matches(is_invisible);
    let after = after.trim_start_matches(is_invisible);
    if !is_address(value) {
        return (before, after);
    }
    // Underscores on both sides are Markdown's emphasis, and no part of the address.
    let is_emphasized = before.ends_with('_') && after.starts_with('_');
    let (before, after) =
        if is_emphasized { (before.trim_end_matches('_'), after.trim_start_matches('_')) } else { (before, after) };
    // No host or mail address has dots in a row, so these are an ellipsis. A path may have them.
    let ends_at_ellipsis = after.starts_with("...") && !value.contains('/');
    let before = if before.ends_with("...") { "" } else { before };
    let after = if ends_at_ellipsis { "" } else { after };
    (before, after)
}

/// Whether what comes before `value` makes it the end of something longer.
fn is_end_of_more(before: &str, value: &str) -> bool {
    before.ends_with(|c| is_word_character(c) || JOINS_BEFORE.contains(&c))
        || ends_with_mark(before, &JOINS_WORDS, is_word_character)
        || value.contains('@') && ends_with_mark(before, &['!', '#', '$', '^'], is_word_character)
        || is_numeral(value) && ends_with_mark(before, &[','], is_digit)
        || value.starts_with(is_digit) && !value.contains('@') && ends_with_mark(before, &[':'], is_digit)
        || value.starts_with(is_unspaced_letter) && before.ends_with(char::is_alphanumeric)
}

/// Whether `text` ends with one of the `marks`, directly after a character of this `kind`.
fn ends_with_mark(text: &str, marks: &[char], kind: fn(char) -> bool) -> bool {
    text.strip_suffix(marks).is_some_and(|rest| rest.ends_with(kind))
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

/// Whether the text after a value carries on the same word or address.
fn continues(after: &str) -> bool {
    let rest = after.trim_start_matches(|c| JOINS_AFTER.contains(&c) || is_invisible(c));
    // As in the domain `a.example.中国`.
    rest.starts_with(is_word_character) || after.strip_prefix('.').is_some_and(|it| it.starts_with(is_unspaced_letter))
}

/// Whether it has only the characters that the name of a host may have.
pub fn is_name(value: &str) -> bool {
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
pub fn is_address(value: &str) -> bool {
    !domain_in(value, Spelling::Typed).is_empty() && !is_numeral(value)
}

/// The part of a value in which case does not matter.
pub fn domain_in(value: &str, spelling: Spelling) -> Range<usize> {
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
pub fn is_in_url(before: &str) -> bool {
    last_token(before).is_none_or(|token| {
        token.contains("://") || token.split_once('/').is_some_and(|(_, path)| path.contains(['?', '#', '@']))
    })
}

/// Whether `host` is the host of a URL or of a mail address, and not its login or a part of its path.
pub fn is_host_of_address(before: &str, host: &str, after: &str, spelling: Spelling) -> bool {
    let Some(token) = last_token(before) else { return false };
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

/// Whether it is the `name@` that may stand before a host.
fn is_login(text: &str) -> bool {
    text.ends_with('@') && !text.contains(['/', '\\', '?', '#'])
}

/// The number whose first digit is at `start`, if it stands whole. Commas may group its thousands.
pub fn numeral_at(text: &str, start: usize) -> Option<Number> {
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
    if !is_whole(&text[..place.start], numeral, &text[place.end..]) {
        return None;
    }
    numeral.replace(',', "").parse().ok()
}
