//! Recognises a credential by the name that it is kept under, such as `_authToken=…` or `"password": "…"`. Pure.
//!
//! In a file of settings or data, most of what follows such a name is the real thing. In prose and code most is not, so
//! there only a quoted value counts that looks like no example.

use std::ops::Range;

/// Each name that counts has one of these in it.
pub const KEYWORDS: [&str; 6] = ["pass", "pwd", "secret", "token", "auth", "key"];
/// How those names end, in lower case and without `_`, `-` and `.`.
const PASSWORDS: [&str; 4] = ["password", "passwd", "passphrase", "pwd"];
const TOKENS: &str = "secret token authorization apikey accesskey secretkey secretkeybase privatekey clientkeydata accountkey \
    masterkey encryptionkey signingkey appkey";
/// Tokens that open nothing.
const NOT_SECRET: [&str; 6] =
    ["publickeytoken", "pagetoken", "nexttoken", "continuationtoken", "csrftoken", "idempotencytoken"];
const PLACEHOLDER_PARTS: &str =
    "example xxxx **** ... changeme change-me change_me your placeholder dummy redacted replace insecure";
const PLACEHOLDER_WORDS: &str = "password passwd pass secret token test postgres root admin guest user username required optional undefined x-oauth-basic";
/// In prose and code, these mark an example too.
const EXAMPLE_PARTS: &str = "test fake mock sample pass secret token key 1234 abcd";
const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 8192;

/// The credential that is kept under the name which has a keyword at this place in `text`, if there is one.
pub fn value(text: &[u8], keyword: Range<usize>, is_prose_or_code: bool) -> Option<&[u8]> {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let end = keyword.end + text[keyword.end..].iter().take(MAX_NAME_BYTES).take_while(is_in_name).count();
    let given = Given::after_name(&text[end..])?;
    let start = keyword.start - text[..keyword.start].iter().rev().take(MAX_NAME_BYTES).take_while(is_in_name).count();
    let name = &text[start..end];
    let shortest = shortest_value(name)?;
    let value = given.value;
    if value.len() < shortest || is_placeholder(value) || is_path_or_version(value) || !value.is_ascii() {
        return None;
    }
    let is_real = if is_prose_or_code {
        given.is_quoted && value.len() >= 12 && has_letters_and_digits(value) && !has_any(value, EXAMPLE_PARTS)
    } else if given.separator == b' ' {
        // As in `.netrc`. Anywhere but at the start of a line, this is a sentence.
        let opens_line = text[..start].iter().rfind(|byte| !b" \t".contains(byte)).is_none_or(|byte| *byte == b'\n');
        opens_line && has_letters_and_digits(value)
    } else {
        let is_variable =
            given.separator == b'=' && (name.starts_with(b"_") || !name.iter().any(u8::is_ascii_lowercase));
        let is_dotted_name = value.contains(&b'.') && value.len() < 32 && !value.iter().any(u8::is_ascii_uppercase);
        is_variable || !is_dotted_name && (has_letters_and_digits(value) || value.len() >= 24)
    };
    is_real.then_some(value)
}

/// How long a value under this name must be to count. Nothing if the name is not that of a credential.
fn shortest_value(name: &[u8]) -> Option<usize> {
    let name = String::from_utf8_lossy(name).to_lowercase();
    let last_word = name.rsplit(['_', '-']).next()?;
    let joined = name.replace(['_', '-'], "");
    if last_word == "pass" || PASSWORDS.iter().any(|end| joined.ends_with(end)) {
        return Some(8);
    }
    let is_token = joined == "auth" || TOKENS.split(' ').any(|end| joined.ends_with(end));
    (is_token && !NOT_SECRET.iter().any(|end| joined.ends_with(end))).then_some(12)
}

/// What is written after a name.
struct Given<'a> {
    separator: u8,
    value: &'a [u8],
    is_quoted: bool,
}

impl<'a> Given<'a> {
    fn after_name(rest: &'a [u8]) -> Option<Self> {
        let rest = &rest[..rest.len().min(MAX_VALUE_BYTES)];
        let (is_name_quoted, rest) = match rest {
            [b'\\', b'"', rest @ ..] | [b'"' | b'\'', rest @ ..] => (true, rest),
            _ => (false, rest),
        };
        let (separator, rest) = match without_blanks(rest) {
            [b'=', b'=', ..] | [b':', b':', ..] => return None,
            [b'=', b'>', rest @ ..] | [b':', b'=', rest @ ..] | [b'=', rest @ ..] => (b'=', rest),
            [separator @ (b':' | b'>'), rest @ ..] => (*separator, rest),
            // As in `define('PASSWORD', '…')`, and in XML's `key="Password" value="…"`.
            [b',', rest @ ..] if is_name_quoted => (b',', rest),
            after if is_name_quoted => (b':', after.strip_prefix(b"value=")?),
            after if after.len() < rest.len() => (b' ', after),
            _ => return None,
        };
        let (is_quoted, rest) = match without_blanks(rest) {
            [b'\\', b'"', rest @ ..] | [b'"' | b'\'', rest @ ..] => (true, rest),
            rest => (false, rest),
        };
        let schemes: [&[u8]; 3] = [b"Bearer ", b"Basic ", b"token "];
        let rest = schemes.iter().find_map(|scheme| rest.strip_prefix(*scheme)).unwrap_or(rest);
        let ends_value =
            |byte: &u8| byte.is_ascii_whitespace() || b"\"'\\".contains(byte) || !is_quoted && b"<;,&`".contains(byte);
        let value = rest.split(ends_value).next()?;
        let is_whole = match without_blanks(&rest[value.len()..]) {
            // Words that follow make it a sentence.
            [next, ..] if is_quoted || separator == b' ' => !next.is_ascii_alphanumeric(),
            _ => true,
        };
        let is_expression = !is_quoted && value.iter().any(|byte| b"([".contains(byte));
        // In a list of names, the next name is no value.
        let is_list =
            separator == b',' && !rest[value.len()..].get(1..).is_some_and(|it| without_blanks(it).starts_with(b")"));
        (is_whole && !is_expression && !is_list).then_some(Self { separator, value, is_quoted })
    }
}

fn without_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| b" \t".contains(byte)).count()..]
}

pub fn has_letters_and_digits(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_alphabetic) && value.iter().any(u8::is_ascii_digit)
}

fn has_any(value: &[u8], parts: &str) -> bool {
    let value = String::from_utf8_lossy(value).to_lowercase();
    parts.split(' ').any(|part| value.contains(part))
}

/// Whether the value stands for one that is filled in later, by a person or by a program.
pub fn is_placeholder(value: &[u8]) -> bool {
    value.first().is_some_and(|first| b"$%<{[(!@#*".contains(first))
        || has_any(value, "${ {{ $( #{")
        || has_any(value, PLACEHOLDER_PARTS)
        || PLACEHOLDER_WORDS.split(' ').any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

fn is_path_or_version(value: &[u8]) -> bool {
    match value {
        [b'.' | b'~' | b'^', ..] | [b'0'..=b'9', b'.', ..] | [b'0'..=b'9', b'0'..=b'9', b'.', ..] => true,
        // Base64 may start with a slash too.
        [b'/', ..] => !value.iter().any(u8::is_ascii_uppercase) || value.contains(&b'.'),
        _ => has_any(value, "://"),
    }
}
