//! Requests that are allowed only because the person typed their address.
//!
//! The page that they asked about may be an attacker's, so Progent writes such a request itself. A command's request that
//! cannot be written anew without losing something is left as it is, and asks.
//!
//! Invariant: what is sent holds no byte that the model chose, beyond a choice among what the server itself has named.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Read};
use std::sync::Mutex;

use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};
use url::Url;

use super::address::{literal, normal_host};
use crate::common::state::lock;

pub const AGENT: &str = concat!("progent/", env!("CARGO_PKG_VERSION"));
/// Some servers speak git's protocol only to an agent of this name.
const GIT_AGENT: &str = concat!("git/progent-", env!("CARGO_PKG_VERSION"));
pub const NOT_BARE: &str =
    "you typed only the address, and the request has headers or a body of the command's choosing";
/// Of a list of refs, and of a fetch's request.
pub const MAX_GIT_BYTES: usize = 64 << 20;
const ADVERTISEMENT: &str = "/info/refs?service=git-upload-pack";
const FETCH_REQUEST: &str = "application/x-git-upload-pack-request";
const FETCH_RESULT: &str = "application/x-git-upload-pack-result";
/// Clients send these by themselves, and get the same page without them. Without `git-protocol`, git speaks version 0, in
/// which the server names its refs unasked.
const ROUTINE_HEADERS: &str = "host user-agent accept-encoding accept-language connection proxy-connection keep-alive \
    cache-control pragma sec-fetch-mode git-protocol content-type content-length content-encoding transfer-encoding";
/// What a fetch may ask of the server, in the order in which it is sent.
const CAPABILITIES: &str = "multi_ack multi_ack_detailed no-done side-band side-band-64k thin-pack no-progress include-tag \
    ofs-delta shallow deepen-since deepen-not filter object-format=sha1 object-format=sha256";
const OPTIONS: [&str; 3] = ["deepen 1", "filter blob:none", "filter tree:0"];

/// What the servers of typed addresses have told one call.
#[derive(Default)]
pub struct Followed {
    /// Only the latest counts. With several to choose from, the choice would carry data.
    redirect: Mutex<Option<Url>>,
    advertised: Mutex<HashSet<String>>,
}

impl Followed {
    /// Takes note of the reply to a request for the typed address `url`.
    pub fn note_reply(&self, url: &str, status: StatusCode, headers: &HeaderMap) {
        let Ok(from) = Url::parse(url) else { return };
        let location = headers.get(LOCATION).filter(|_| status.is_redirection());
        let Some(mut to) = location.and_then(|location| from.join(location.to_str().ok()?).ok()) else { return };
        to.set_fragment(None);
        // Typing one address says nothing of this machine's other servers.
        let is_local = to.host_str().and_then(normal_host).and_then(|host| literal(&host)).is_some();
        if !is_local || to.origin() == from.origin() {
            *lock(&self.redirect) = Some(to);
        }
    }

    /// The latest redirect, if it leads to this host and port.
    pub fn redirect_to(&self, host: &str, port: u16) -> Option<String> {
        let is_there = |to: &&Url| {
            to.host_str().and_then(normal_host).as_deref() == Some(host) && to.port_or_known_default() == Some(port)
        };
        lock(&self.redirect).as_ref().filter(is_there).map(Url::to_string)
    }

    /// Takes note of the objects that a server's list of refs names.
    pub fn note_advertisement(&self, body: &[u8]) {
        let lines = packets(body).unwrap_or_default().into_iter().flatten();
        let ids =
            lines.filter_map(|line| Some(str::from_utf8(line.split(|byte| *byte == b' ').next()?).ok()?.to_owned()));
        lock(&self.advertised).extend(ids);
    }

    /// A fetch's request written anew, if it names only objects that a server has advertised.
    pub fn fetch_request(&self, headers: &HeaderMap, body: &[u8]) -> Option<Vec<u8>> {
        let body = match headers.get(CONTENT_ENCODING) {
            None => body.to_vec(),
            Some(encoding) if encoding == "gzip" => inflate(body).ok()?,
            Some(_) => return None,
        };
        let advertised = lock(&self.advertised);
        let mut wanted = BTreeSet::new();
        let mut capabilities = HashSet::new();
        let mut options = BTreeSet::new();
        let mut is_done = false;
        for line in packets(&body)?.into_iter().flatten() {
            let line = str::from_utf8(line).ok()?.trim_end();
            match Vec::from_iter(line.split(' '))[..] {
                ["want", id, ref rest @ ..] if advertised.contains(id) => {
                    wanted.insert(id);
                    capabilities.extend(rest.iter().copied());
                }
                ["done"] => is_done = true,
                _ if OPTIONS.contains(&line) => drop(options.insert(line)),
                _ => return None,
            }
        }
        let capabilities = CAPABILITIES.split(' ').filter(|it| capabilities.contains(it)).map(|it| format!(" {it}"));
        let mut lines = Vec::from_iter(wanted.into_iter().map(|id| format!("want {id}")));
        if let Some(first) = lines.first_mut() {
            first.extend(capabilities);
        }
        lines.extend(options.into_iter().map(str::to_owned));
        let request = String::from_iter(lines.iter().map(|line| packet(line))) + "0000";
        Some(if is_done { request + &packet("done") } else { request }.into_bytes())
    }
}

pub fn is_advertisement(url: &str) -> bool {
    url.ends_with(ADVERTISEMENT)
}

/// Whether the client would get the same without its headers.
pub fn has_only_routine(headers: &HeaderMap) -> bool {
    headers.iter().all(|(name, value)| match value.to_str() {
        Ok(value) if name == ACCEPT => value.contains("*/*") || value == FETCH_RESULT,
        _ => ROUTINE_HEADERS.split(' ').any(|routine| name == routine),
    })
}

/// Replaces all that the client wrote but the address. `fetch` is the body of git's POST, if it is one.
pub fn make_bare(head: &mut Parts, url: &str, fetch: Option<&[u8]>) {
    let is_head = head.method.as_str().eq_ignore_ascii_case("HEAD");
    head.method = if is_head { Method::HEAD } else { Method::GET };
    head.version = Version::HTTP_11;
    // These keep the case in which each header's name was written.
    head.extensions.clear();
    head.headers.clear();
    let is_git = fetch.is_some() || is_advertisement(url);
    head.headers.insert(USER_AGENT, HeaderValue::from_static(if is_git { GIT_AGENT } else { AGENT }));
    head.headers.insert(ACCEPT, HeaderValue::from_static(if fetch.is_some() { FETCH_RESULT } else { "*/*" }));
    if let Some(body) = fetch {
        head.method = Method::POST;
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(FETCH_REQUEST));
        head.headers.insert(CONTENT_LENGTH, body.len().into());
    }
}

fn inflate(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut inflated = Vec::new();
    flate2::read::GzDecoder::new(body).take(MAX_GIT_BYTES as u64).read_to_end(&mut inflated)?;
    Ok(inflated)
}

fn packet(line: &str) -> String {
    format!("{:04x}{line}\n", line.len() + 5)
}

/// The packets of git's protocol, each of which starts with its length. A flush has no content.
fn packets(mut rest: &[u8]) -> Option<Vec<Option<&[u8]>>> {
    let mut packets = Vec::new();
    while !rest.is_empty() {
        let length = usize::from_str_radix(str::from_utf8(rest.get(..4)?).ok()?, 16).ok()?;
        packets.push(if length == 0 { None } else { Some(rest.get(4..length)?) });
        rest = &rest[length.max(4)..];
    }
    Some(packets)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(lines: &[&str]) -> Vec<u8> {
        String::from_iter(lines.iter().map(|line| if line.is_empty() { "0000".to_owned() } else { packet(line) }))
            .into()
    }

    #[test]
    fn a_fetch_keeps_only_what_the_server_named() {
        let followed = Followed::default();
        followed.note_advertisement(&request(&[
            "# service=git-upload-pack",
            "",
            "aa HEAD\0thin-pack",
            "bb refs/tags/v1",
            "",
        ]));
        let rewritten = |lines: &[&str]| followed.fetch_request(&HeaderMap::new(), &request(lines));
        let sent = rewritten(&["want bb agent=data ofs-delta thin-pack", "want aa", "want bb", "deepen 1", "", "done"]);
        assert_eq!(sent, Some(request(&["want aa thin-pack ofs-delta", "want bb", "deepen 1", "", "done"])));
        for data in
            ["want cc", "have cc", "deepen 1234", "deepen-not data", "filter sparse:oid=data", "command=ls-refs"]
        {
            assert_eq!(rewritten(&["want aa", data, "", "done"]), None, "{data}");
        }
    }

    #[test]
    fn only_the_latest_redirect_counts_and_none_to_another_local_server() {
        let followed = Followed::default();
        for location in ["https://b.example/1", "https://c.example/2#part", "http://127.0.0.1:9/"] {
            let headers = HeaderMap::from_iter([(LOCATION, location.parse().unwrap())]);
            followed.note_reply("https://a.example/", StatusCode::FOUND, &headers);
        }
        let found = [("b.example", 443), ("c.example", 443), ("127.0.0.1", 9)]
            .map(|(host, port)| followed.redirect_to(host, port));
        assert_eq!(found, [None, Some("https://c.example/2".to_owned()), None]);
    }
}
