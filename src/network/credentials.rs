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

use http::header::{ACCEPT_ENCODING, AUTHORIZATION, RANGE, TE, UPGRADE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;

use super::address::normal_host;
use super::destination::Destination;
use super::request::Request;
use super::router::Router;
use super::secret::Secret;
use super::strike::{MIN_SECRET_BYTES, Striker};
use crate::common::state::lock;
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

    fn is_for(&self, destination: &Destination) -> bool {
        let Some(host) = self.index.host_str().and_then(normal_host) else { return false };
        BoundHost { host, port: self.index.port_or_known_default() }.covers(destination)
    }

    /// Whether the request may carry it.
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
pub struct BoundHost {
    host: String,
    port: Option<u16>,
}

impl TryFrom<String> for BoundHost {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = text.trim().parse::<Authority>().ok().filter(|_| !text.contains(['@', '*']));
        // A port that is no number must not pass for every port.
        let parsed = parsed.filter(|parsed| parsed.port_u16().is_some() || parsed.host() == parsed.as_str());
        let bound = parsed.and_then(|parsed| Some(Self { host: normal_host(parsed.host())?, port: parsed.port_u16() }));
        bound.ok_or_else(|| format!("`{text}` is no host; write it like api.example.com or api.example.com:8443"))
    }
}

impl BoundHost {
    fn covers(&self, destination: &Destination) -> bool {
        // Over TLS, the name that counts is the one that the server has to prove.
        let is_named = match &destination.server_name {
            Some(name) => *name == self.host,
            None => destination.names.contains(&self.host),
        };
        is_named && self.port.is_none_or(|port| port == destination.port)
    }
}

/// All the credentials that the proxy may add to the requests of commands.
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
        let refused = lock(&self.refused);
        self.indexes
            .iter()
            .filter(|login| login.is_for(destination))
            .filter(|login| !refused.contains(login.index.as_str()))
            .collect()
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
        tracing::debug!(host = ?login.index.host_str(), "the person has not agreed to the use of an index's login");
        lock(&self.refused).insert(index.to_owned());
        router.announce(format!("the user's login for {index} is not used, since they have not agreed to that"));
        false
    }

    /// Puts the real values into a request that was allowed, and gives what its reply must pass.
    pub fn apply(
        &self,
        to: &Destination,
        logins: Vec<IndexLogin>,
        request: &mut Parts,
        router: &Router,
    ) -> io::Result<Option<Striker>> {
        if !self.are_bound_to(to) {
            return Ok(None);
        }
        let variables = self.variables_for(to);
        let mut is_sent = false;
        // Nothing can be struck from the frames of another protocol, so such a request keeps its stand-in.
        if !request.headers.contains_key(UPGRADE) {
            // A variable's value goes only over TLS.
            if to.server_name.is_some() {
                for (binding, secret) in &variables {
                    is_sent |= put_variable(binding, secret, &mut request.headers, router)?;
                }
            }
            for login in &logins {
                is_sent |= put_login(login, request)?;
            }
        }
        // A reply that is compressed, or fetched a few bytes at a time, would get a secret past the striker.
        request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        request.headers.remove(TE);
        if is_sent {
            tracing::debug!(host = ?to.host, "a request gets a real credential");
            request.headers.remove(RANGE);
        }
        let mut striker = Striker::default();
        for (_, secret) in variables {
            striker.add(&secret.real, &secret.stand_in);
        }
        for IndexLogin { secret, .. } in self.indexes_at(to) {
            striker.add(&secret.real, &secret.stand_in);
        }
        Ok(Some(striker))
    }
}

/// Puts a variable's value in place of its stand-in in the headers that carry a login. Says whether there was one.
fn put_variable(binding: &Binding, secret: &Secret, headers: &mut HeaderMap, router: &Router) -> io::Result<bool> {
    let mut is_sent = false;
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
    Ok(is_sent)
}

/// Puts an index's login into the request's path or header. Says whether it did.
fn put_login(login: &IndexLogin, request: &mut Parts) -> io::Result<bool> {
    let secret = &login.secret;
    let Some(authorization) = &login.authorization else {
        let swapped = request.uri.to_string().replacen(&secret.stand_in, &secret.real, 1);
        request.uri = swapped.parse().map_err(io::Error::other)?;
        return Ok(true);
    };
    // A login that the command brought itself is left alone.
    if request.headers.get(AUTHORIZATION).is_some_and(|own| secret.swap(own).is_none()) {
        return Ok(false);
    }
    request.headers.insert(AUTHORIZATION, as_header(authorization)?);
    Ok(true)
}

fn as_header(text: &str) -> io::Result<HeaderValue> {
    HeaderValue::from_str(text).map_err(|_| io::Error::other("a credential is no text"))
}

#[cfg(test)]
mod tests {
    use super::*;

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
