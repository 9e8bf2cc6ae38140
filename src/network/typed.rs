//! Requests that are allowed only because the person typed their address.
//!
//! The page that they asked about may be an attacker's, so Progent writes such a request itself. A command's request that
//! cannot be written anew without losing something is left as it is, and asks.
//!
//! Invariant: what is sent holds no byte that the model chose, beyond a choice among what the server itself has named.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};
use url::Url;

use super::address::{is_inward, literal, normal_host};
use crate::common::state::lock;

pub const AGENT: &str = concat!("progent/", env!("CARGO_PKG_VERSION"));
/// Some servers speak git's protocol only to an agent of this name.
const GIT_AGENT: &str = concat!("git/progent-", env!("CARGO_PKG_VERSION"));
pub const NOT_BARE: &str =
    "you typed only the address, and the command sends headers, a body or a great many requests of its own choosing";
/// Of a list of refs, and of a fetch's request.
pub const MAX_GIT_BYTES: usize = 64 << 20;
/// For one call. Each request is a choice, and many of them would add up to a message.
const MAX_REQUESTS: usize = 30;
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
    /// By the repository's address.
    advertised: Mutex<HashMap<String, Advertised>>,
    sent: AtomicUsize,
}

/// The objects that a repository's refs name.
#[derive(Default)]
struct Advertised {
    head: Option<String>,
    branches: BTreeSet<String>,
    tags: BTreeSet<String>,
    others: BTreeSet<String>,
}

impl Advertised {
    /// Whether a clone could want just these. Any other choice among many objects could spell out data.
    fn is_wanted_by_clone(&self, wanted: &BTreeSet<&str>) -> bool {
        let is_not_head = |id: &&str| Some(*id) != self.head.as_deref();
        let wanted = BTreeSet::from_iter(wanted.iter().copied().filter(is_not_head));
        let mut offered = BTreeSet::new();
        [&self.branches, &self.tags, &self.others].into_iter().any(|more| {
            offered.extend(more.iter().map(String::as_str).filter(is_not_head));
            wanted == offered || wanted.len() <= 1 && wanted.is_subset(&offered)
        })
    }
}

fn is_local(url: &Url) -> bool {
    url.host_str().and_then(normal_host).and_then(|host| literal(&host)).is_some_and(is_inward)
}

impl Followed {
    /// Takes note of the reply to a request for the typed address `url`.
    pub fn note_reply(&self, url: &str, status: StatusCode, headers: &HeaderMap) {
        let Ok(from) = Url::parse(url) else { return };
        let location = headers.get(LOCATION).filter(|_| status.is_redirection());
        let Some(mut to) = location.and_then(|location| from.join(location.to_str().ok()?).ok()) else { return };
        to.set_fragment(None);
        // Typing one address says nothing of this machine's other servers. And a server on this machine may be the
        // model's own, whose redirect could carry anything.
        if to.origin() == from.origin() || !is_local(&from) && !is_local(&to) {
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

    /// Counts a request for `url`, and says whether the call may send it unasked.
    pub fn admits_another(&self, url: &str) -> bool {
        // Nothing leaves this machine when a command waits for a server on it.
        Url::parse(url).is_ok_and(|url| is_local(&url)) || self.sent.fetch_add(1, Ordering::Relaxed) < MAX_REQUESTS
    }

    /// Takes note of the objects in the list of refs that came from `url`.
    pub fn note_advertisement(&self, url: &str, body: &[u8]) {
        let mut advertised = Advertised::default();
        for line in packets(body).unwrap_or_default().into_iter().flatten() {
            let line = String::from_utf8_lossy(line);
            let Some((id, name)) = line.split(['\0', '\n']).next().and_then(|it| it.split_once(' ')) else { continue };
            let id = id.to_owned();
            match name {
                _ if !id.bytes().all(|digit| digit.is_ascii_hexdigit()) || name.ends_with("^{}") => {}
                "HEAD" => advertised.head = Some(id),
                _ if name.starts_with("refs/heads/") => {
                    advertised.branches.insert(id);
                }
                _ if name.starts_with("refs/tags/") => {
                    advertised.tags.insert(id);
                }
                _ => {
                    advertised.others.insert(id);
                }
            }
        }
        lock(&self.advertised).insert(url.trim_end_matches(ADVERTISEMENT).to_owned(), advertised);
    }

    /// A fetch's request to `url` written anew, if it is a clone's of what that server has advertised.
    pub fn fetch_request(&self, url: &str, headers: &HeaderMap, body: &[u8]) -> Option<Vec<u8>> {
        let body = match headers.get(CONTENT_ENCODING) {
            None => body.to_vec(),
            Some(encoding) if encoding == "gzip" => inflate(body).ok()?,
            Some(_) => return None,
        };
        let mut wanted = BTreeSet::new();
        let mut capabilities = HashSet::new();
        let mut options = BTreeSet::new();
        let mut is_done = false;
        for line in packets(&body)?.into_iter().flatten() {
            let line = str::from_utf8(line).ok()?.trim_end();
            match Vec::from_iter(line.split(' '))[..] {
                ["want", id, ref rest @ ..] => {
                    wanted.insert(id);
                    capabilities.extend(rest.iter().copied());
                }
                ["done"] => is_done = true,
                _ if OPTIONS.contains(&line) => {
                    options.insert(line);
                }
                _ => return None,
            }
        }
        lock(&self.advertised)
            .get(url.strip_suffix("/git-upload-pack")?)
            .filter(|it| it.is_wanted_by_clone(&wanted))?;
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
        let refs = [
            "# service=git-upload-pack",
            "",
            "aa HEAD\0thin-pack",
            "bb refs/tags/1",
            "b1 refs/tags/2",
            "b2 refs/tags/3",
        ];
        followed.note_advertisement(&format!("https://a.example/x{ADVERTISEMENT}"), &request(&refs));
        let sent_to = |url: &str, lines: &[&str]| followed.fetch_request(url, &HeaderMap::new(), &request(lines));
        let rewritten = |lines: &[&str]| sent_to("https://a.example/x/git-upload-pack", lines);
        assert_eq!(sent_to("https://b.example/x/git-upload-pack", &["want aa", ""]), None);
        assert_eq!(rewritten(&["want bb", "want b2", ""]), None);
        assert!(rewritten(&["want bb", "want b1", "want b2", ""]).is_some());
        let sent = rewritten(&["want bb agent=data ofs-delta thin-pack", "want aa", "want bb", "deepen 1", "", "done"]);
        assert_eq!(sent, Some(request(&["want aa thin-pack ofs-delta", "want bb", "deepen 1", "", "done"])));
        for data in
            ["want cc", "have cc", "deepen 1234", "deepen-not data", "filter sparse:oid=data", "command=ls-refs"]
        {
            assert_eq!(rewritten(&["want aa", data, "", "done"]), None, "{data}");
        }
    }

    #[test]
    fn only_the_latest_redirect_counts_and_none_to_or_from_a_local_server() {
        let followed = Followed::default();
        for location in ["https://b.example/1", "https://c.example/2#part", "http://127.0.0.1:9/"] {
            let headers = HeaderMap::from_iter([(LOCATION, location.parse().unwrap())]);
            followed.note_reply("https://a.example/", StatusCode::FOUND, &headers);
        }
        let headers = HeaderMap::from_iter([(LOCATION, "https://b.example/?data".parse().unwrap())]);
        followed.note_reply("http://localhost:3000/", StatusCode::FOUND, &headers);
        let found = [("b.example", 443), ("c.example", 443), ("127.0.0.1", 9)]
            .map(|(host, port)| followed.redirect_to(host, port));
        assert_eq!(found, [None, Some("https://c.example/2".to_owned()), None]);
    }
}
