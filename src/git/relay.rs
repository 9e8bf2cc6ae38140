//! Git over HTTP, for a push or with the person's login. Git in the sandbox sends its requests to a made-up host,
//! through the proxy, and they are sent on from here. The login is fetched, and judged, only once the server has asked for one.
//!
//! Invariant: a login goes only to git's own endpoints at the remote that was judged, and never into the sandbox.

use futures_util::future::BoxFuture;
use futures_util::{Stream, TryStreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, SET_COOKIE};
use http::{Request, Response, StatusCode};
use http_body_util::BodyDataStream;
use hyper::body::Incoming;
use tokio_util::io::StreamReader;
use url::Url;

use super::error::HelperError;
use super::person::{as_variables, expand_home, output_of};
use super::push::{self, Push};
use super::remote::{Address, Remote};
use super::transport::{Login, Relayed, Remotes, Service};
use crate::common::state::lock;
use crate::network::{Asking, RELAY_HOST, Relay, Router};

const REQUEST_HEADERS: [&str; 6] =
    ["accept", "content-type", "content-encoding", "content-length", "git-protocol", "user-agent"];

impl Relay for Remotes {
    fn send<'a>(
        &'a self,
        request: Request<Incoming>,
        router: &'a Router,
    ) -> BoxFuture<'a, Result<Response<reqwest::Body>, String>> {
        Box::pin(async move {
            self.relay(request, router).await.map_err(|why| {
                // Git does not show the body of a reply that refuses its POST.
                router.announce(why.to_string());
                why.to_string()
            })
        })
    }
}

impl Remotes {
    /// The address that git is to use for a push, or for a fetch from a server that wants a login which the person may
    /// have. Otherwise git goes through the proxy like any program, and reports any failure itself.
    pub async fn relay_url(
        &self,
        address: Address,
        is_for_push: bool,
        router: &Router,
    ) -> Result<Option<String>, HelperError> {
        let remote = self.find(address)?;
        if is_for_push {
            self.admit(&remote, &Service::Push, router).await?;
        } else if !remote.has_login(&self.person) || !self.wants_login(&remote, router).await {
            self.note_anonymous(&remote);
            return Ok(None);
        }
        let mut relayed = lock(&self.relayed);
        relayed.push(Relayed { remote, login: None });
        Ok(Some(format!("http://{RELAY_HOST}/{}", relayed.len() - 1)))
    }

    /// Whether the server refuses to list its refs without a login.
    async fn wants_login(&self, remote: &Remote, router: &Router) -> bool {
        let Address::Http(base) = &remote.address else { return false };
        let Ok(client) = self.client(base, "GET", "info/refs", Asking::Now, router).await else { return false };
        let url = format!("{}/info/refs?service=git-upload-pack", base.as_str().trim_end_matches('/'));
        let probe = client.get(url).header("git-protocol", "version=2").send().await;
        match probe {
            Ok(reply) => reply.status() == StatusCode::UNAUTHORIZED,
            Err(error) => {
                router.announce(format!("the user's git login is not used: {error:?}"));
                false
            }
        }
    }

    /// Sends one of git's requests on to its remote, and once more with the login if the server asks for one.
    async fn relay(&self, request: Request<Incoming>, router: &Router) -> Result<Response<reqwest::Body>, HelperError> {
        let (head, body) = request.into_parts();
        let target = head.uri.path_and_query().and_then(|target| target.as_str().strip_prefix('/')?.split_once('/'));
        let (index, endpoint) =
            target.and_then(|(at, rest)| Some((at.parse::<usize>().ok()?, rest))).ok_or(HelperError::NotGit)?;
        let Relayed { remote, mut login } = lock(&self.relayed).get(index).cloned().ok_or(HelperError::NotGit)?;
        let listing = endpoint.strip_prefix("info/refs?service=");
        let (Address::Http(base), name @ ("git-upload-pack" | "git-receive-pack")) =
            (&remote.address, listing.unwrap_or(endpoint))
        else {
            return Err(HelperError::NotGit);
        };
        let service = if name == "git-receive-pack" { Service::Push } else { Service::Fetch };
        let mut headers = head.headers;
        let stream = BodyDataStream::new(body).into_stream();
        let mut body = match (&service, listing) {
            (Service::Push, Some(_)) => self.admit(&remote, &service, router).await.map(|()| None)?,
            (Service::Push, None) => Some(self.held_push(&remote, stream, &mut headers, router).await?),
            _ => listing.is_none().then(|| reqwest::Body::wrap_stream(stream)),
        };
        // The question about a push covers its `connect`.
        let asking = if service == Service::Push { Asking::Elsewhere } else { Asking::Now };
        let client =
            self.client(base, if listing.is_some() { "GET" } else { "POST" }, endpoint, asking, router).await?;
        let url = format!("{}/{endpoint}", base.as_str().trim_end_matches('/'));
        loop {
            let mut request = match body.take() {
                Some(body) => client.post(&url).body(body),
                None => client.get(&url),
            };
            for (name, value) in headers.iter().filter(|(name, _)| REQUEST_HEADERS.contains(&name.as_str())) {
                request = request.header(name, value);
            }
            if let Some(Login { user, password }) = &login {
                self.admit(&remote, &service, router).await?;
                request = request.basic_auth(user, Some(password));
            }
            let reply = request.send().await?;
            tracing::debug!(host = ?base.host_str(), service = name, with_login = login.is_some(), status = %reply.status(), "a git server has answered the relay");
            if reply.status() != StatusCode::UNAUTHORIZED {
                return passed_on(reply, service == Service::Push && listing.is_some()).await;
            } else if login.is_some() || listing.is_none() || !remote.has_login(&self.person) {
                return Err(HelperError::NoLogin(remote.url));
            }
            self.admit(&remote, &service, router).await?;
            login = Some(self.login(&remote).await?);
            lock(&self.relayed)[index].login.clone_from(&login);
        }
    }

    /// The body of a push, once it has arrived whole and the gate has allowed it.
    async fn held_push(
        &self,
        remote: &Remote,
        body: impl Stream<Item = hyper::Result<hyper::body::Bytes>> + Unpin,
        headers: &mut http::HeaderMap,
        router: &Router,
    ) -> Result<reqwest::Body, HelperError> {
        self.admit(remote, &Service::Push, router).await?;
        let push = Push::read(StreamReader::new(body.map_err(std::io::Error::other)), &self.run_folder).await?;
        self.admit_push(remote, &push, router).await?;
        let (length, pieces) = push.into_stream()?;
        // The server must read the same bytes as Progent did.
        headers.remove(CONTENT_ENCODING);
        headers.insert(CONTENT_LENGTH, length.into());
        Ok(reqwest::Body::wrap_stream(futures_util::stream::iter(pieces)))
    }

    /// A client for one request to an `endpoint` of the repository at `url`.
    async fn client(
        &self,
        url: &Url,
        method: &str,
        endpoint: &str,
        asking: Asking,
        router: &Router,
    ) -> Result<reqwest::Client, HelperError> {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        let mut request =
            crate::network::Request::new(method, &format!("{}/{endpoint}", url.path().trim_end_matches('/')));
        request.is_tls = url.scheme() == "https";
        let route = router.route_asking(host, port, url.scheme() == "https", &request, asking).await;
        let mut builder = route.map_err(|error| HelperError::Denied(error.to_string()))?.client(host)?;
        let is_unverified = std::env::var_os("GIT_SSL_NO_VERIFY").is_some()
            || self.http_setting(url, "sslverify").is_some_and(|it| it == "false");
        builder = builder.tls_danger_accept_invalid_certs(is_unverified);
        let file = std::env::var("GIT_SSL_CAINFO").ok().or(self.http_setting(url, "sslcainfo"));
        if let Some(file) = file {
            builder =
                builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&std::fs::read(expand_home(&file))?)?);
        }
        Ok(builder.build()?)
    }

    /// The person's last `http.NAME` setting that is for every site, or for that of `url`.
    fn http_setting(&self, url: &Url, name: &'static str) -> Option<String> {
        let for_url = self
            .person
            .each("http", name)
            .filter(|(site, _)| site.is_empty() || Url::parse(site).is_ok_and(|site| site.origin() == url.origin()));
        for_url.last().map(|(_, setting)| setting.value.clone())
    }

    /// What the person's own git would log in with.
    async fn login(&self, remote: &Remote) -> Result<Login, HelperError> {
        for (_, helper) in self.person.each("credential", "helper") {
            self.person.vet(&helper.value)?;
        }
        let settings = self.person.settings.iter().filter(|setting| setting.key.starts_with("credential."));
        // The empty helper clears git's list, so that none is asked twice.
        let settings = [("credential.helper", "")].into_iter().chain(settings.map(|it| (&*it.key, &*it.value)));
        let mut git = self.person.command("git credential fill")?;
        git.envs(as_variables(settings));
        let url = remote.with_login.as_ref().map_or(&*remote.url, Url::as_str);
        let filled = output_of(git, format!("url={url}\n\n").as_bytes()).await?;
        let filled = String::from_utf8_lossy(&filled.stdout);
        let field = |name| filled.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
        if let Some(user) = field("username=")
            && let Some(password) = field("password=")
        {
            return Ok(Login { user, password });
        }
        // A token may stand in an address as the user's name.
        let url = remote.with_login.as_ref().ok_or_else(|| HelperError::NoLogin(remote.url.clone()))?;
        Ok(Login { user: url.username().to_owned(), password: String::new() })
    }
}

/// The server's reply as git is to get it. `lists_for_push` says that it has the refs and capabilities for a push.
async fn passed_on(reply: reqwest::Response, lists_for_push: bool) -> Result<Response<reqwest::Body>, HelperError> {
    // Git would follow it past the relay, and push with no question that shows what is sent.
    if reply.status().is_redirection() && lists_for_push {
        let place = reply.headers().get(http::header::LOCATION).map(|place| String::from_utf8_lossy(place.as_bytes()));
        return Err(HelperError::Denied(format!("the remote has moved to {}; push there", place.unwrap_or_default())));
    }
    let is_listing = lists_for_push && reply.status().is_success();
    let (mut head, mut body) = Response::from(reply).into_parts();
    // A cookie can be as good as the login.
    head.headers.remove(SET_COOKIE);
    if is_listing {
        let mut listing = Vec::new();
        push::without_thin(&*http_body_util::BodyExt::collect(body).await?.to_bytes(), &mut listing).await?;
        head.headers.remove(CONTENT_LENGTH);
        body = listing.into();
    }
    Ok(Response::from_parts(head, body))
}
