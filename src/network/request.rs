//! The method, path and address of a request, as a policy sees them. Pure.
//!
//! Servers differ in how they read a request, so it is judged in each way that a common server could take it.
//!
//! Invariant: the path that is sent has no dot segments, and so is the path that was judged.

use http::HeaderMap;
use http::header::{CONTENT_TYPE, UPGRADE};
use percent_encoding::percent_decode_str;

use crate::common::call::{Call, TCP};
use crate::gate::{Intent, Scope, is_download};

/// Headers by which frameworks let a request stand for another.
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];

#[derive(Debug, Clone)]
pub struct Request {
    /// The path and query to send.
    pub target: String,
    /// The first is the request as it is written.
    readings: Vec<Reading>,
    /// The audit that npm sends during an install. It uploads the list of packages, and npm carries on without it.
    pub is_incidental_audit: bool,
    pub is_tls: bool,
    /// Progent writes all of it but the address, so it carries nothing that the model chose.
    pub is_bare: bool,
}

/// One way in which a server could take a request.
#[derive(Debug, Clone, PartialEq)]
struct Reading {
    method: String,
    path: String,
    scope: Scope,
    why: &'static str,
}

impl Request {
    /// Whatever is not HTTP.
    pub fn tcp() -> Self {
        Self::new(TCP, "")
    }

    /// A request whose headers and body are no cause for doubt. `target` is its path and query.
    pub fn new(method: &str, target: &str) -> Self {
        let (written, query) = target.split_at(target.find(['?', '#']).unwrap_or(target.len()));
        let method = method.to_uppercase();
        let decoded = decode_unreserved(written);
        let path = without_dot_segments(&decoded);
        // A signature may cover the spelling, so that is kept where it makes no difference.
        let target = format!("{}{query}", if path == decoded { written } else { &path });
        let mut request =
            Self { target, readings: Vec::new(), is_incidental_audit: false, is_tls: true, is_bare: false };
        request.add(&method, &path, Scope::All, "");

        let loose = loosely_read(&path);
        let resolved = without_dot_segments(&loose);
        // `%2F` is honest in a scoped npm name, so there only a rule that refuses by path has a say.
        let scope = if resolved == loose { Scope::WholeLine("path".to_owned()) } else { Scope::All };
        request.add(&method, &resolved, scope, "some servers read its path that way");
        request
    }

    /// A command's request, with each further reading that its headers and body allow.
    pub fn read(method: &str, target: &str, headers: &HeaderMap, has_body: bool) -> Self {
        let mut request = Self::new(method, target);
        let Reading { method, path, .. } = request.readings[0].clone();
        if has_body && ["GET", "HEAD"].contains(&&*method) {
            request.add("POST", &path, Scope::All, "it has a body");
        }
        if let Some(folder) = path.strip_suffix("git-upload-pack").filter(|_| method == "POST") {
            let is_git = header_values(headers, &[CONTENT_TYPE.as_str()]) == ["application/x-git-upload-pack-request"];
            if !is_git || target.contains('?') || loosely_read(&path).contains(['?', '#']) || path.contains(';') {
                request.add("POST", folder, Scope::All, "it is not the request that git sends to fetch");
            }
        }
        for other in header_values(headers, &METHOD_OVERRIDES) {
            request.add(&other.to_uppercase(), &path, Scope::All, "a header overrides its method");
        }
        for other in header_values(headers, &PATH_OVERRIDES).iter().flat_map(|other| Self::new(&method, other).readings)
        {
            request.add(&method, &other.path, other.scope, "a header overrides its path");
        }
        if headers.contains_key(UPGRADE) {
            request.add(TCP, "", Scope::All, "it switches to another protocol");
        }
        request.is_incidental_audit =
            path.contains("/-/npm/v1/security/") && header_values(headers, &["npm-command"]) != ["audit"];
        request
    }

    fn add(&mut self, method: &str, path: &str, scope: Scope, why: &'static str) {
        let is_known = |known: &Reading| known.method == method && known.path == path && known.scope == Scope::All;
        if !self.readings.iter().any(is_known) {
            self.readings.push(Reading { method: method.to_owned(), path: path.to_owned(), scope, why });
        }
    }

    pub fn path(&self) -> &str {
        &self.readings[0].path
    }

    /// Its whole address on `connection`, with the target as it is sent.
    pub fn url(&self, connection: &Call) -> String {
        self.url_with(connection, &self.target)
    }

    fn url_with(&self, connection: &Call, target: &str) -> String {
        let (scheme, usual_port) = if self.is_tls { ("https", 443) } else { ("http", 80) };
        let host = connection.text("host").unwrap_or_default();
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let port = connection.args.get("port").filter(|port| **port != usual_port);
        format!("{scheme}://{host}{}{target}", port.map(|port| format!(":{port}")).unwrap_or_default())
    }

    /// The request on `connection`. It goes by a reading that is no download if it has one, so that no answer or grant
    /// for downloads covers it.
    pub fn intent(&self, connection: &Call) -> Intent {
        let query = &self.target[self.target.find('?').unwrap_or(self.target.len())..];
        let as_read = |reading: &Reading| self.url_with(connection, &format!("{}{query}", reading.path));
        let call = |reading: &Reading| {
            let url = match &*reading.path {
                "" => String::new(),
                path if path == self.path() => self.url(connection),
                _ => as_read(reading),
            };
            connection.clone().arg("method", &*reading.method).arg("path", &*reading.path).arg("url", url)
        };
        let upload = self.readings.iter().find(|reading| reading.scope == Scope::All && !is_download(&call(reading)));
        let mut intent = Intent::indirect(call(upload.unwrap_or(&self.readings[0])));
        for reading in &self.readings {
            intent = intent.check(call(reading), reading.scope.clone());
            // Another spelling must not get past a rule that refuses by address.
            if !reading.path.is_empty() && as_read(reading) != self.url(connection) {
                intent = intent.check(call(reading).arg("url", as_read(reading)), Scope::WholeLine("url".to_owned()));
            }
        }
        intent
    }

    pub fn is_download(&self) -> bool {
        is_download(&self.intent(&Call::new("", Default::default())).call)
    }

    /// The request as it is written, and the other ways in which it is judged.
    pub fn describe(&self) -> String {
        let Reading { method, path, .. } = &self.readings[0];
        let first =
            if path.is_empty() { "data that is not HTTP".to_owned() } else { format!("{method} {}", self.target) };
        let others = self.readings[1..].iter().filter(|reading| reading.scope == Scope::All);
        others.fold(first, |text, Reading { method, path, why, .. }| {
            format!("{text}, which also counts as {} because {why}", format!("{method} {path}").trim_end())
        })
    }
}

/// The values of the headers with these `names`. CGI and its heirs do not tell `_` from `-` in a header's name.
fn header_values(headers: &HeaderMap, names: &[&str]) -> Vec<String> {
    let named = headers.iter().filter(|(name, _)| names.contains(&&*name.as_str().replace('_', "-")));
    named.map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).trim().to_owned()).collect()
}

/// Decodes the characters that mean the same either way (RFC 3986, section 6.2.2.2), of which the dot is one.
fn decode_unreserved(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let hex = piece.get(..2).filter(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match hex.and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                decoded.push(char::from(byte));
                decoded.push_str(&piece[2..]);
            }
            _ => {
                decoded.push('%');
                decoded.push_str(piece);
            }
        }
    }
    decoded
}

/// As the most lenient server reads it: decoded twice, `\` as `/`, and with no parameters or empty segments.
fn loosely_read(path: &str) -> String {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let decoded = decode(&decode(path));
    let segments = decoded.split(['/', '\\']).filter_map(|segment| segment.split(';').next());
    let mut characters = Vec::from_iter(Vec::from_iter(segments).join("/").chars());
    characters.dedup_by(|next, last| (*last, *next) == ('/', '/'));
    characters.into_iter().collect()
}

/// RFC 3986, section 5.2.4.
fn without_dot_segments(path: &str) -> String {
    let Some(rest) = path.strip_prefix('/') else { return path.to_owned() };
    let mut kept = Vec::new();
    for segment in rest.split('/') {
        match segment {
            "." => {}
            ".." => {
                kept.pop();
            }
            name => kept.push(name),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading that every layer judges, and after `?` each that only a refusal by path does.
    fn readings(request: &Request) -> String {
        let show = |it: &Reading| format!("{}{} {}", if it.scope == Scope::All { "" } else { "?" }, it.method, it.path);
        Vec::from_iter(request.readings.iter().map(show)).join(", ")
    }

    #[test]
    fn a_path_is_judged_as_it_is_sent_and_as_a_lenient_server_reads_it() {
        for (given, sent, judged) in [
            ("/a/b?c=/../d", "/a/b?c=/../d", "GET /a/b"),
            ("/a/../b/./c/..?q", "/b/?q", "GET /b/"),
            ("/a/%2e%2E/../../b", "/b", "GET /b"),
            ("/%61dmin", "/%61dmin", "GET /admin"),
            ("/@scope%2fname", "/@scope%2fname", "GET /@scope%2fname, ?GET /@scope/name"),
            ("//admin", "//admin", "GET //admin, ?GET /admin"),
            ("/a/..%2Fb", "/a/..%2Fb", "GET /a/..%2Fb, GET /b"),
            ("/a/..;x/b", "/a/..;x/b", "GET /a/..;x/b, GET /b"),
            ("/a/%252e%252e%5Cb", "/a/%252e%252e%5Cb", "GET /a/%252e%252e%5Cb, GET /b"),
            ("/100%", "/100%", "GET /100%"),
        ] {
            let request = Request::new("get", given);
            assert_eq!((&*request.target, &*readings(&request)), (sent, judged));
        }
    }

    #[test]
    fn what_could_upload_is_no_download() {
        let git = ("content-type", "application/x-git-upload-pack-request");
        for (method, target, header, has_body, expected) in [
            ("GET", "/a", ("accept", "*/*"), false, true),
            ("GET", "/a", ("accept", "*/*"), true, false),
            ("GET", "/a", ("x-http-method-override", "delete"), false, false),
            ("GET", "/a", ("x_http_method", "PUT"), false, false),
            ("GET", "/a", ("upgrade", "websocket"), false, false),
            ("POST", "/a/git-upload-pack", git, true, true),
            ("POST", "/a/git-upload-pack", ("content-type", "text/plain"), true, false),
            ("POST", "/a/git-upload-pack?action=upload", git, true, false),
            ("POST", "/upload;/git-upload-pack", git, true, false),
            ("POST", "/a/git-receive-pack", git, true, false),
        ] {
            let headers = HeaderMap::from_iter([(header.0.parse().unwrap(), header.1.parse().unwrap())]);
            let request = Request::read(method, target, &headers, has_body);
            assert_eq!(request.is_download(), expected, "{}", request.describe());
        }
    }
}
