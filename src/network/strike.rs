//! Takes real credentials out of a server's reply, as it streams past.
//!
//! Each is overwritten with as many bytes of its stand-in, so the reply's length stays true.
//!
//! Invariant: bytes that could be the start of a credential are held back until the next ones have come.

use std::io;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Anything shorter turns up by chance, and striking it would damage downloads.
pub const MIN_SECRET_BYTES: usize = 8;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default)]
pub struct Striker {
    /// Each spelling of a secret, with what replaces it.
    spellings: Vec<(Vec<u8>, Vec<u8>)>,
    held: Vec<u8>,
}

/// How a server might repeat a value: as it is, in a URL, in JSON, or somewhere in Base64, as in Basic authentication.
fn spellings(value: &str) -> Vec<String> {
    let json = serde_json::Value::from(value).to_string();
    let json = &json[1..json.len() - 1];
    let mut all = vec![
        value.to_owned(),
        utf8_percent_encode(value, RESERVED).to_string(),
        json.to_owned(),
        json.replace('/', "\\/"),
    ];
    for offset in 0..3_usize {
        let shifted = [&[0; 2][..offset], value.as_bytes()].concat();
        // The characters at either end depend on the neighbouring bytes too.
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        let encoded = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].map(|engine| engine.encode(&shifted));
        all.extend(encoded.map(|text| text.get(own.clone()).unwrap_or_default().to_owned()));
    }
    all
}

/// Whether a body in this coding has its bytes as they are.
fn is_plain_coding(coding: &HeaderValue) -> bool {
    coding.as_bytes().eq_ignore_ascii_case(b"identity") || coding.as_bytes().eq_ignore_ascii_case(b"chunked")
}

impl Striker {
    pub fn add(&mut self, secret: &str, stand_in: &str) {
        for (real, fake) in spellings(secret).into_iter().zip(spellings(stand_in)) {
            if secret.len() >= MIN_SECRET_BYTES && self.spellings.iter().all(|(known, _)| known != real.as_bytes()) {
                let fake = fake.bytes().cycle().take(real.len()).collect();
                self.spellings.push((real.into_bytes(), fake));
            }
        }
    }

    fn strike(&self, bytes: &mut [u8]) {
        for (real, fake) in &self.spellings {
            for at in Vec::from_iter(memmem::find_iter(bytes, real)) {
                bytes[at..at + fake.len()].copy_from_slice(fake);
            }
        }
    }

    /// What can be passed on, now that `chunk` has come.
    fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.held, chunk].concat();
        self.strike(&mut bytes);
        let begun = |real: &[u8]| (1..real.len()).rfind(|length| bytes.ends_with(&real[..*length]));
        let held = self.spellings.iter().filter_map(|(real, _)| begun(real)).max().unwrap_or(0);
        self.held = bytes.split_off(bytes.len() - held);
        bytes
    }

    /// The reply with nothing but its status, headers and body: a reason phrase or a trailer could hold a secret too.
    pub fn reply(self, reply: Response<Incoming>) -> io::Result<Response<reqwest::Body>> {
        let (head, body) = reply.into_parts();
        let mut codings = [CONTENT_ENCODING, TRANSFER_ENCODING].into_iter().flat_map(|name| head.headers.get_all(name));
        if !body.is_end_stream() && !codings.all(is_plain_coding) {
            let why = "it was compressed though that was not accepted, so credentials cannot be struck from it";
            return Err(io::Error::other(why));
        }
        let mut headers = self.headers(&head.headers)?;
        // `Range` is dropped from a request that carries a credential, so a client must not count on it.
        headers.remove(ACCEPT_RANGES);
        let chunks = futures_util::stream::unfold(Some((self, body)), async |state| {
            let (mut striker, mut body) = state?;
            Some(match body.frame().await {
                Some(Ok(frame)) => (Ok(striker.push(&frame.into_data().unwrap_or_default())), Some((striker, body))),
                Some(Err(error)) => (Err(error), None),
                None => (Ok(striker.held), None),
            })
        });
        let mut struck = Response::new(reqwest::Body::wrap_stream(chunks));
        *struck.status_mut() = head.status;
        *struck.headers_mut() = headers;
        Ok(struck)
    }

    fn headers(&self, headers: &HeaderMap) -> io::Result<HeaderMap> {
        let holds_secret = |name: &[u8]| {
            self.spellings.iter().any(|(real, _)| memmem::find(name, &real.to_ascii_lowercase()).is_some())
        };
        let mut struck = HeaderMap::new();
        for (name, value) in headers.iter().filter(|(name, _)| !holds_secret(name.as_ref())) {
            let mut value = value.as_bytes().to_vec();
            self.strike(&mut value);
            struck.append(name, HeaderValue::from_bytes(&value).map_err(io::Error::other)?);
        }
        Ok(struck)
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn a_secret_is_struck_in_each_spelling_wherever_the_chunks_end() {
        let page = |token: &str| format!("a {token} b {} real", token.replace('/', "%2F"));
        let secret = "real/secret-0123";
        let stand_in = "fake/filler-9876";
        for size in 1..20 {
            let mut striker = Striker::default();
            striker.add(secret, stand_in);
            let passed: Vec<u8> = page(secret).as_bytes().chunks(size).flat_map(|chunk| striker.push(chunk)).collect();
            assert_eq!(String::from_utf8([passed, striker.held].concat()).unwrap(), page(stand_in));
        }
        for user in ["a", "ab", "abc"] {
            let mut striker = Striker::default();
            let mut basic = BASE64_STANDARD.encode(format!("{user}:{secret}")).into_bytes();
            striker.add(secret, stand_in);
            striker.strike(&mut basic);
            assert!(String::from_utf8_lossy(&BASE64_STANDARD.decode(basic).unwrap()).contains("ake/filler-987"));
        }
    }
}
