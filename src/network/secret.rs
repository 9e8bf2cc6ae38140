//! A credential's real value, and the stand-in that commands get in its place.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;

use crate::common::state::hex_digest;

/// A shorter stand-in could stand in a header by chance.
const MIN_STAND_IN_BYTES: usize = 8;

/// A real value, with what commands get in its place.
#[derive(Clone)]
pub struct Secret {
    pub(super) real: String,
    pub stand_in: String,
}

/// Shows only the stand-in, so that the real value gets into no log.
impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.stand_in)
    }
}

impl Secret {
    /// The stand-in has the same length, punctuation and kinds of character, and keeps a prefix such as `ghp_`, since
    /// programs check the shape of a token.
    pub fn new(real: String) -> Self {
        Self::drawn_from(real, &mut fastrand::Rng::new())
    }

    /// Its stand-in is the same in every run, since caches and lock files keep the addresses that hold it.
    pub fn lasting(real: &str) -> Self {
        let seed = u64::from_str_radix(&hex_digest(real.as_bytes())[..8], 16).unwrap_or_default();
        Self::drawn_from(real.to_owned(), &mut fastrand::Rng::with_seed(seed))
    }

    pub fn real(&self) -> &str {
        &self.real
    }

    fn drawn_from(real: String, random: &mut fastrand::Rng) -> Self {
        let (prefix, rest) = real.split_at(prefix_length(&real));
        let is_hex = rest.chars().all(|c| c.is_ascii_hexdigit() || c.is_ascii_punctuation());
        let mut stand_in = prefix.to_owned();
        stand_in.extend(rest.chars().map(|c| lookalike(c, is_hex, random)));
        while stand_in.len() < MIN_STAND_IN_BYTES || stand_in == real {
            stand_in.push(random.lowercase());
        }
        Self { real, stand_in }
    }

    /// The header with the real value for the stand-in, if it holds that.
    pub(super) fn swap(&self, header: &HeaderValue) -> Option<String> {
        let swap = |text: &str| text.contains(&self.stand_in).then(|| text.replace(&self.stand_in, &self.real));
        let text = header.to_str().ok()?;
        swap(text).or_else(|| {
            let (scheme, login) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let login = String::from_utf8(BASE64_STANDARD.decode(login.trim()).ok()?).ok()?;
            Some(format!("{scheme} {}", BASE64_STANDARD.encode(swap(&login)?)))
        })
    }
}

/// How long the token's prefix is, such as `ghp_` or `sk-ant-`. It is never more than a third of the token.
fn prefix_length(token: &str) -> usize {
    let most = 11.min(token.len() / 3);
    let opening = token.bytes().take(most).take_while(|c| c.is_ascii_lowercase() || b"_-".contains(c)).count();
    token[..opening].rfind(['_', '-']).map_or(0, |at| at + 1)
}

/// A random character of the same kind as `c`. Punctuation stays as it is.
fn lookalike(c: char, is_hex: bool, random: &mut fastrand::Rng) -> char {
    match c {
        '0'..='9' => random.digit(10),
        'A'..='Z' => random.char('A'..=if is_hex { 'F' } else { 'Z' }),
        _ if c.is_ascii_punctuation() || c == ' ' => c,
        _ => random.char('a'..=if is_hex { 'f' } else { 'z' }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_has_the_shape_of_its_token_and_no_more_of_it() {
        for (real, shape) in [
            ("ghp_A1b2C3d4E5f6G7h8", "^ghp_([A-Z][0-9][a-z][0-9]){4}$"),
            ("0af3-99bc-0af3-99bc", "^[0-9a-f]{4}(-[0-9a-f]{4}){3}$"),
            ("correct-horse", "^(?!correct)[a-z]{7}-[a-z]{5}$"),
            ("é!", "^[a-z]![a-z]{6}$"),
        ] {
            let stand_in = Secret::new(real.to_owned()).stand_in;
            assert!(
                stand_in != real && fancy_regex::Regex::new(shape).unwrap().is_match(&stand_in).unwrap(),
                "{stand_in}"
            );
        }
    }
}
