//! Credentials that commands use and never see: the person's variables, and the logins of their package indexes.
//!
//! A command holds a stand-in. The proxy puts the real value where a login belongs, and strikes it from the reply.
//!
//! Invariant: a real value is sent only to a host that it is bound to, and only over TLS, unless it is a part of an
//! `http` address that the person has set up.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, RANGE, TE, UPGRADE};
use http::uri::Authority;
use serde::Deserialize;

use super::address::normal_host;
use super::destination::Destination;
use super::request::Request;
use super::router::Router;
use super::strike::{MIN_SECRET_BYTES, Striker};
use crate::common::state::{hex_digest, lock};
use crate::gate::Grant;
use crate::host::Question;
use crate::sandbox::system::Environment;

/// The login for a package index.
#[derive(Clone)]
pub struct IndexLogin {
    /// With no login.
    pub index: url::Url,
    /// The value of the header. Nothing if the token stands in the path, where `index` has its stand-in.
    pub authorization: Option<String>,
    /// The token or password in it.
    pub secret: Secret,
    /// The secret may be only a user's name, which is written in many files.
    pub may_be_name: bool,
    /// The file or variable that it is from.
    pub source: String,
    /// Where cargo looks for the token.
    pub cargo_variable: Option<String>,
}

impl IndexLogin {
    /// Whether the proxy would ever send it.
    pub fn is_usable(&self) -> bool {
        self.index.scheme() == "https" || self.authorization.is_none()
    }

    /// For a token in the path: the index's path up to the end of that token.
    fn path_to_token(&self) -> Option<&str> {
        let path = self.index.path();
        Some(&path[..path.find(&self.secret.stand_in)? + self.secret.stand_in.len()])
    }

    fn suits(&self, to: &Destination, request: &Request) -> bool {
        // Anywhere else in a path, the server might log the token for whoever owns that place.
        let is_in_place = || self.path_to_token().is_some_and(|start| Path::new(request.path()).starts_with(start));
        (to.server_name.is_some() || self.index.scheme() == "http") && (self.authorization.is_some() || is_in_place())
    }
}

/// The headers that carry a login. A server might log or show any other.
const LOGIN_HEADERS: [&str; 14] = [
    "authorization",
    "api-key",
    "apikey",
    "circle-token",
    "dd-api-key",
    "deploy-token",
    "job-token",
    "private-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-jfrog-art-api",
    "x-nuget-apikey",
    "x-vault-token",
];
/// A shorter stand-in could stand in a header by chance.
const MIN_STAND_IN_BYTES: usize = 8;

/// The config's `network`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkSettings {
    pub credentials: Vec<Binding>,
}

/// One of the person's variables, and the hosts that may get its value.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub env: String,
    pub hosts: Vec<BoundHost>,
    /// Further headers in which these hosts take it.
    #[serde(default)]
    pub headers: Vec<String>,
}

impl Binding {
    fn carries_login(&self, header: &str) -> bool {
        LOGIN_HEADERS.contains(&header) || self.headers.iter().any(|named| named.trim().eq_ignore_ascii_case(header))
    }
}

/// A host, on one port or on all.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct BoundHost(String, Option<u16>);

impl TryFrom<String> for BoundHost {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = text.trim().parse::<Authority>().ok().filter(|_| !text.contains(['@', '*']));
        // A port that is no number must not pass for every port.
        let parsed = parsed.filter(|parsed| parsed.port_u16().is_some() || parsed.host() == parsed.as_str());
        let bound = parsed.and_then(|parsed| Some(Self(normal_host(parsed.host())?, parsed.port_u16())));
        bound.ok_or_else(|| format!("`{text}` is no host; write it like api.example.com or api.example.com:8443"))
    }
}

impl BoundHost {
    fn covers(&self, destination: &Destination) -> bool {
        // Over TLS, the name that counts is the one that the server has to prove.
        let is_named = destination.server_name.as_ref().map_or(destination.names.contains(&self.0), |it| *it == self.0);
        is_named && self.1.is_none_or(|port| port == destination.port)
    }
}

/// A real value, with what commands get in its place.
#[derive(Clone)]
pub struct Secret {
    real: String,
    pub stand_in: String,
}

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
        let opening =
            real.bytes().take(11.min(real.len() / 3)).take_while(|c| c.is_ascii_lowercase() || b"_-".contains(c));
        let (prefix, rest) = real.split_at(real[..opening.count()].rfind(['_', '-']).map_or(0, |at| at + 1));
        let is_hex = rest.chars().all(|c| c.is_ascii_hexdigit() || c.is_ascii_punctuation());
        let other = |c: char| match c {
            '0'..='9' => random.digit(10),
            'A'..='Z' => random.char('A'..=if is_hex { 'F' } else { 'Z' }),
            _ if c.is_ascii_punctuation() || c == ' ' => c,
            _ => random.char('a'..=if is_hex { 'f' } else { 'z' }),
        };
        let mut stand_in = prefix.to_owned() + &String::from_iter(rest.chars().map(other));
        while stand_in.len() < MIN_STAND_IN_BYTES || stand_in == real {
            stand_in.push(random.lowercase());
        }
        Self { real, stand_in }
    }

    /// The header with the real value for the stand-in, if it holds that.
    fn swap(&self, header: &HeaderValue) -> Option<String> {
        let swap = |text: &str| text.contains(&self.stand_in).then(|| text.replace(&self.stand_in, &self.real));
        let text = header.to_str().ok()?;
        swap(text).or_else(|| {
            let (scheme, login) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let login = String::from_utf8(BASE64_STANDARD.decode(login.trim()).ok()?).ok()?;
            Some(format!("{scheme} {}", BASE64_STANDARD.encode(swap(&login)?)))
        })
    }
}

pub struct Credentials {
    variables: Vec<(Binding, Secret)>,
    indexes: Vec<IndexLogin>,
    /// The indexes whose login the person has refused in this run.
    refused: Mutex<HashSet<String>>,
    /// Held during a question, so that the parallel requests of one install raise only one.
    asking: tokio::sync::Mutex<()>,
}

impl Credentials {
    pub fn new(variables: Vec<(Binding, Secret)>, mut indexes: Vec<IndexLogin>) -> Self {
        indexes.retain(IndexLogin::is_usable);
        Self { variables, indexes, refused: Mutex::default(), asking: Default::default() }
    }

    /// Gives a command its stand-ins, also in any other variable into which a real value was copied.
    pub fn give_stand_ins(&self, environment: &mut Environment) {
        let bound = self.variables.iter().map(|(_, secret)| secret);
        let in_paths = self.indexes.iter().filter(|login| login.authorization.is_none()).map(|login| &login.secret);
        for Secret { real, stand_in } in bound.chain(in_paths).filter(|secret| secret.real.len() >= MIN_SECRET_BYTES) {
            for value in environment.values_mut() {
                if let Some(text) = value.to_str().filter(|text| text.contains(real)) {
                    *value = text.replace(real, stand_in).into();
                }
            }
        }
        for (binding, secret) in &self.variables {
            environment.insert((&binding.env).into(), (&secret.stand_in).into());
        }
        // Cargo does not ask an index that wants a login unless it has a token and a way to read it.
        for login in &self.indexes {
            if let Some(variable) = &login.cargo_variable {
                environment.entry(variable.into()).or_insert((&login.secret.stand_in).into());
                environment.insert("CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS".into(), "cargo:token".into());
            }
        }
    }

    fn variables_for(&self, destination: &Destination) -> Vec<&(Binding, Secret)> {
        self.variables.iter().filter(|(binding, _)| binding.hosts.iter().any(|it| it.covers(destination))).collect()
    }

    fn indexes_at(&self, destination: &Destination) -> Vec<&IndexLogin> {
        let is_here = |login: &&IndexLogin| {
            let host = login.index.host_str().and_then(normal_host);
            host.is_some_and(|host| BoundHost(host, login.index.port_or_known_default()).covers(destination))
        };
        let refused = lock(&self.refused);
        self.indexes.iter().filter(is_here).filter(|login| !refused.contains(login.index.as_str())).collect()
    }

    pub fn are_bound_to(&self, destination: &Destination) -> bool {
        !self.variables_for(destination).is_empty() || !self.indexes_at(destination).is_empty()
    }

    /// The logins for a download from one of the person's indexes, as far as they agree to their use.
    pub async fn index_logins(&self, to: &Destination, request: &Request, router: &Router) -> Vec<IndexLogin> {
        let suited = self.indexes_at(to).into_iter().filter(|login| request.is_download() && login.suits(to, request));
        let (for_header, for_path): (Vec<_>, Vec<_>) = suited.partition(|login| login.authorization.is_some());
        // An index may keep its files anywhere on its host. Of several there, the one with the nearest path is meant.
        let shared = |login: &&IndexLogin| {
            login.index.path().split('/').zip(request.path().split('/')).take_while(|(ours, its)| ours == its).count()
        };
        let nearest = for_header.into_iter().rev().max_by_key(shared);
        let mut agreed = Vec::new();
        for login in nearest.into_iter().chain(for_path) {
            // A second swap would put the token where the command has repeated its stand-in.
            let is_new = agreed.iter().all(|it: &IndexLogin| it.secret.stand_in != login.secret.stand_in);
            if is_new && self.is_agreed(login, router).await {
                agreed.push(login.clone());
            }
        }
        agreed
    }

    async fn is_agreed(&self, login: &IndexLogin, router: &Router) -> bool {
        let index = login.index.as_str();
        let _asking = self.asking.lock().await;
        if lock(&self.refused).contains(index) {
            return false;
        }
        let question = Question {
            title: format!("Use your login for downloads from {index}"),
            detail: format!(
                "Progent adds it to downloads from {}, and to nothing else. Commands never see it.\n\
                A yes holds in every workspace, until you revoke it with /grants.",
                login.index.authority()
            ),
            reasons: vec![format!("{} holds a login for this index", login.source)],
            ..Question::default()
        };
        if router.confirm_everywhere(Grant::login(index), question).await {
            return true;
        }
        lock(&self.refused).insert(index.to_owned());
        router.announce(format!("the user's login for {index} is not used, since they have not agreed to that"));
        false
    }

    /// Puts the real values into a request that was allowed, and gives what its reply must pass.
    pub fn apply(
        &self,
        to: &Destination,
        logins: Vec<IndexLogin>,
        request: &mut http::request::Parts,
        router: &Router,
    ) -> io::Result<Option<Striker>> {
        if !self.are_bound_to(to) {
            return Ok(None);
        }
        let headers = &mut request.headers;
        // Nothing can be struck from the frames of another protocol, so such a request keeps its stand-in.
        let may_carry = !headers.contains_key(UPGRADE);
        let variables = self.variables_for(to);
        let mut is_sent = false;
        for (binding, secret) in variables.iter().filter(|_| may_carry && to.server_name.is_some()) {
            for (name, value) in headers.iter_mut() {
                let Some(swapped) = secret.swap(value) else { continue };
                if binding.carries_login(name.as_str()) {
                    *value = as_header(&swapped)?;
                    is_sent = true;
                } else {
                    router.announce(format!(
                        "the header {name} kept the stand-in for {}, since it carries no login. If the server takes one \
                        there, the user can list it under `headers` in network.credentials",
                        binding.env
                    ));
                }
            }
        }
        for IndexLogin { authorization, secret, .. } in logins.iter().filter(|_| may_carry) {
            match authorization {
                None => {
                    let swapped = request.uri.to_string().replacen(&secret.stand_in, &secret.real, 1);
                    request.uri = swapped.parse().map_err(io::Error::other)?;
                }
                // A login that the command brought itself is left alone.
                Some(_) if headers.get(AUTHORIZATION).is_some_and(|own| secret.swap(own).is_none()) => continue,
                Some(authorization) => drop(headers.insert(AUTHORIZATION, as_header(authorization)?)),
            }
            is_sent = true;
        }
        // A reply that is compressed, or fetched a few bytes at a time, would get a secret past the striker.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(TE);
        if is_sent {
            headers.remove(RANGE);
        }
        let mut striker = Striker::default();
        for secret in variables
            .into_iter()
            .map(|(_, secret)| secret)
            .chain(self.indexes_at(to).into_iter().map(|login| &login.secret))
        {
            striker.add(&secret.real, &secret.stand_in);
        }
        Ok(Some(striker))
    }
}

fn as_header(text: &str) -> io::Result<HeaderValue> {
    HeaderValue::from_str(text).map_err(|_| io::Error::other("a credential is no text"))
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

    #[test]
    fn a_bound_host_is_one_host() {
        for text in ["https://a.example", "*.example", "a.example/x", "me@a.example", "a.example:https", ""] {
            assert!(BoundHost::try_from(text.to_owned()).is_err(), "{text}");
        }
        let bound = BoundHost::try_from("API.example:8443".to_owned()).unwrap();
        let places = [("api.example.", 8443), ("api.example", 443), ("a.api.example", 8443)];
        assert_eq!(places.map(|(host, port)| bound.covers(&Destination::new(host, port, true))), [true, false, false]);
    }
}
