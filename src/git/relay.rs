//! Git over HTTP with the person's login. Git in the sandbox sends its requests to a made-up host, through the proxy,
//! and they are sent on from here. The login is fetched, and judged, only once the server has asked for one.
//!
//! Invariant: a login goes only to git's own endpoints at the remote that was judged, and never into the sandbox.

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::BodyDataStream;
use hyper::body::Incoming;
use url::Url;

use super::error::HelperError;
use super::person::{as_variables, expand_home, output_of};
use super::remote::{Address, Remote};
use super::transport::{Login, Remotes};
use crate::common::state::lock;
use crate::network::{RELAY_HOST, Relay, Router};

const REQUEST_HEADERS: [&str; 6] =
    ["accept", "content-type", "content-encoding", "content-length", "git-protocol", "user-agent"];

impl Relay for Remotes {
    fn send<'a>(
        &'a self,
        request: Request<Incoming>,
        router: &'a Router,
    ) -> BoxFuture<'a, Result<Response<reqwest::Body>, String>> {
        Box::pin(async move { self.relay(request, router).await.map_err(|why| why.to_string()) })
    }
}

impl Remotes {
    /// The address that git is to use for `remote`, if its server wants a login and the person may have one.
    /// Otherwise git goes through the proxy like any program, and reports any failure itself.
    pub async fn relay_url(&self, address: Address, router: &Router) -> Option<String> {
        let remote = Some(self.find(address)).filter(|remote| remote.has_login(&self.person))?;
        let Address::Http(base) = &remote.address else { return None };
        let service = if self.has("push") { "git-receive-pack" } else { "git-upload-pack" };
        let url = format!("{}/info/refs?service={service}", base.as_str().trim_end_matches('/'));
        let probe = self
            .client(base, "GET", "info/refs", router)
            .await
            .ok()?
            .get(url)
            .header("git-protocol", "version=2")
            .send()
            .await;
        let failed = |error: &reqwest::Error| router.announce(format!("the user's git login is not used: {error:?}"));
        probe.inspect_err(failed).ok().filter(|reply| reply.status() == StatusCode::UNAUTHORIZED)?;
        let mut relayed = lock(&self.relayed);
        relayed.push((remote, None));
        Some(format!("http://{RELAY_HOST}/{}", relayed.len() - 1))
    }

    async fn relay(&self, request: Request<Incoming>, router: &Router) -> Result<Response<reqwest::Body>, HelperError> {
        let (head, body) = request.into_parts();
        let target = head.uri.path_and_query().and_then(|target| target.as_str().strip_prefix('/')?.split_once('/'));
        let (index, endpoint) =
            target.and_then(|(at, rest)| Some((at.parse::<usize>().ok()?, rest))).ok_or(HelperError::NotGit)?;
        let (remote, mut login) = lock(&self.relayed).get(index).cloned().ok_or(HelperError::NotGit)?;
        let service = endpoint.strip_prefix("info/refs?service=");
        let (Address::Http(base), name @ ("git-upload-pack" | "git-receive-pack")) =
            (&remote.address, service.unwrap_or(endpoint))
        else {
            return Err(HelperError::NotGit);
        };
        let push = name == "git-receive-pack";
        let client = self.client(base, if service.is_some() { "GET" } else { "POST" }, endpoint, router).await?;
        let url = format!("{}/{endpoint}", base.as_str().trim_end_matches('/'));
        let mut body = service.is_none().then(|| reqwest::Body::wrap_stream(BodyDataStream::new(body).into_stream()));
        loop {
            let mut request = match body.take() {
                Some(body) => client.post(&url).body(body),
                None => client.get(&url),
            };
            for (name, value) in head.headers.iter().filter(|(name, _)| REQUEST_HEADERS.contains(&name.as_str())) {
                request = request.header(name, value);
            }
            if let Some((user, password)) = &login {
                self.admit(&remote, push, router).await?;
                request = request.basic_auth(user, Some(password));
            }
            let mut reply = Response::from(request.send().await?);
            if reply.status() != StatusCode::UNAUTHORIZED {
                // A cookie can be as good as the login.
                reply.headers_mut().remove(http::header::SET_COOKIE);
                return Ok(reply);
            } else if login.is_some() || service.is_none() {
                return Err(HelperError::NoLogin(remote.url));
            }
            self.admit(&remote, push, router).await?;
            login = Some(self.login(&remote).await?);
            lock(&self.relayed)[index].1.clone_from(&login);
        }
    }

    /// A client for one request to an `endpoint` of the repository at `url`.
    async fn client(
        &self,
        url: &Url,
        method: &str,
        endpoint: &str,
        router: &Router,
    ) -> Result<reqwest::Client, HelperError> {
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        let request = crate::network::Request::new(method, &format!("{}/{endpoint}", url.path().trim_end_matches('/')));
        let route = router.route(host, port, url.scheme() == "https", &request).await;
        let mut builder = route.map_err(|error| HelperError::Denied(error.to_string()))?.client(host)?;
        let setting = |name| {
            let is_for_url =
                |site: &str| site.is_empty() || Url::parse(site).is_ok_and(|site| site.origin() == url.origin());
            self.person.each("http", name).filter(|(site, _)| is_for_url(site)).last().map(|(_, it)| it.value.clone())
        };
        let is_unverified =
            std::env::var_os("GIT_SSL_NO_VERIFY").is_some() || setting("sslverify").is_some_and(|it| it == "false");
        builder = builder.tls_danger_accept_invalid_certs(is_unverified);
        let file = std::env::var("GIT_SSL_CAINFO").ok().or(setting("sslcainfo"));
        if let Some(file) = file {
            builder =
                builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&std::fs::read(expand_home(&file))?)?);
        }
        Ok(builder.build()?)
    }

    /// What the person's own git would log in with.
    async fn login(&self, remote: &Remote) -> Result<Login, HelperError> {
        self.person.each("credential", "helper").try_for_each(|(_, helper)| self.person.vet(&helper.value))?;
        let settings = self.person.settings.iter().filter(|setting| setting.key.starts_with("credential."));
        // The empty helper clears git's list, so that none is asked twice.
        let settings = [("credential.helper", "")].into_iter().chain(settings.map(|it| (&*it.key, &*it.value)));
        let mut git = self.person.command("git credential fill")?;
        git.envs(as_variables(settings));
        let url = remote.with_login.as_ref().map_or(&*remote.url, Url::as_str);
        let filled = output_of(git, format!("url={url}\n\n").as_bytes()).await?;
        let filled = String::from_utf8_lossy(&filled.stdout);
        let field = |name| filled.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
        // A token may stand in an address as the user's name.
        let token = remote.with_login.as_ref().map(|url| (url.username().to_owned(), String::new()));
        field("username=").zip(field("password=")).or(token).ok_or_else(|| HelperError::NoLogin(remote.url.clone()))
    }
}
