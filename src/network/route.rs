//! Judges each connection or request of one call, and settles the very addresses that it may use.
//!
//! The host is judged by name, then looked up, and judged again if it turns out to be on a private network.
//!
//! Invariant: a direct connection goes only to the addresses that were judged, so a second DNS answer cannot divert it.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::address::{is_inward, literal, normal_host};
use super::host_ports;
use super::request::Request;
use super::typed::{Followed, NOT_BARE};
use crate::common::call::{CONNECT, Call, LISTEN, ToolError};
use crate::common::state::lock;
use crate::common::text::clip;
use crate::executor::CallContext;
use crate::gate::{Grant, Intent, Prepared, Preview, Scope};
use crate::host::{Event, Output, Question};
use crate::policy::Verdict;

/// The proxy's. It lies below the range of ephemeral ports, and is not one that development servers use.
pub const PORT: u16 = 29_128;
/// A made-up host, whose requests go to the call's [`Relay`].
pub const RELAY_HOST: &str = "git.progent.invalid";

const LOOKUP_TIME: Duration = Duration::from_secs(10);
/// Behind a proxy, names often do not resolve here at all.
const LOOKUP_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);

/// How long a question about a loopback port waits for a server of the command to take that port.
const OWN_SERVER_TIME: Duration = Duration::from_secs(1);
/// Of each kind, for one call. A test suite may start hundreds of servers.
const MAX_NOTES: usize = 10;

/// What an answer holds for, until the call ends.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Asked {
    host: String,
    /// 443 also stands for 80.
    port: u16,
    /// The question warned of a private address.
    warned: bool,
    /// Nothing if it was about the whole connection. Otherwise which requests, and the rules that asked about them.
    requests: Option<(Requests, Vec<String>)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Requests {
    Downloads,
    Method(String),
    /// A push takes several methods, and with Git LFS several paths.
    All,
}

impl Asked {
    fn about_connection(host: &str, port: u16, warned: bool) -> Self {
        Self { host: host.to_owned(), port: if port == 80 { 443 } else { port }, warned, requests: None }
    }
}

type Answers = HashMap<Asked, Result<(), RouteError>>;

/// Each yes that came after its command had given up. The first command that needs one uses it up.
#[derive(Default)]
pub struct LateAnswers(Mutex<HashSet<Asked>>);

impl LateAnswers {
    pub fn forget(&self) {
        lock(&self.0).clear();
    }
}

/// Whether the person was asked, and the gate's ruling.
type Ruling = (bool, Result<(), String>);

/// What the person has said, and what they are being asked.
#[derive(Default)]
struct Dialogue {
    answers: Answers,
    /// It runs on its own, so that it outlasts the connection that raised it.
    open: Option<OpenQuestion>,
}

struct OpenQuestion {
    about: Asked,
    subject: String,
    ruling: AbortOnDropHandle<Ruling>,
}

#[derive(Clone)]
pub enum Route {
    Direct(Vec<SocketAddr>),
    /// Through the person's own proxy.
    Upstream(Box<Intercept>),
}

impl Route {
    /// An HTTP client that reaches `host` this way alone, and so follows no redirect.
    pub fn client(self, host: &str) -> reqwest::Result<reqwest::ClientBuilder> {
        crate::model::install_tls();
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        Ok(match self {
            Self::Direct(addresses) => builder.resolve_to_addrs(host, &addresses),
            Self::Upstream(upstream) => {
                let proxy = reqwest::Proxy::all(upstream.uri().to_string())?;
                builder.proxy(upstream.basic_auth().cloned().into_iter().fold(proxy, reqwest::Proxy::custom_http_auth))
            }
        })
    }
}

/// Why a connection is not made.
#[derive(Debug, Clone, thiserror::Error)]
pub enum RouteError {
    #[error("`{0}` is no host name")]
    InvalidHost(String),
    #[error("{0} is out of reach")]
    Unreachable(String),
    #[error("the name {0} does not resolve")]
    Unresolved(String),
    #[error("Denied: connect {subject}: {reason}")]
    Denied { subject: String, reason: String },
    #[error("npm's audit was skipped, since it uploads the list of packages; `npm audit` asks the user")]
    AuditSkipped,
    /// No tunnel can be allowed or refused as a whole.
    #[error("each request to this host has to be judged")]
    DependsOnRequest,
}

/// Sends a command's requests on with something that the command must not have, such as the person's git login.
pub trait Relay: Send + Sync {
    /// An error is the reason for a refusal.
    fn send<'a>(
        &'a self,
        request: http::Request<Incoming>,
        router: &'a Router,
    ) -> BoxFuture<'a, Result<http::Response<reqwest::Body>, String>>;
}

/// A host that the person has approved in the question about a push, with the requests that the push makes there.
pub struct ApprovedRemote {
    pub host: String,
    pub port: u16,
    pub requests: Vec<Request>,
    /// The person set the remote up themselves, so they know where its name leads.
    pub is_configured: bool,
}

/// Who asks the person about a request of Progent's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    Now,
    /// Another question covers it, so only a denial counts here.
    Elsewhere,
}

pub struct Router {
    context: CallContext,
    /// The command line, for a question to name.
    command: Option<String>,
    late_answers: Arc<LateAnswers>,
    /// The answers hold for the whole call. It is locked while a connection is being judged.
    dialogue: tokio::sync::Mutex<Dialogue>,
    refusals: Mutex<Vec<String>>,
    announcements: Mutex<Vec<String>>,
    /// The same about ports that have been published, which matter only while the command runs.
    published: Mutex<Vec<String>>,
    /// Cloned by each wait that is Progent's doing and not the command's.
    pauses: Arc<()>,
    /// By port. Each is waited for only once, or a command that keeps trying would keep its clock still.
    own_server_deadlines: Mutex<HashMap<u16, Instant>>,
    pub(super) relay: OnceLock<Arc<dyn Relay>>,
    pub followed: Followed,
    /// The command has tried to reach the network without the proxy.
    is_bypassed: AtomicBool,
}

impl Router {
    pub fn new(context: CallContext) -> Self {
        Self {
            context,
            command: None,
            late_answers: Arc::default(),
            dialogue: Default::default(),
            refusals: Mutex::default(),
            announcements: Mutex::default(),
            published: Mutex::default(),
            pauses: Arc::default(),
            own_server_deadlines: Mutex::default(),
            relay: OnceLock::new(),
            followed: Followed::default(),
            is_bypassed: AtomicBool::new(false),
        }
    }

    pub fn for_command(self, line: String, late_answers: Arc<LateAnswers>) -> Self {
        Self { command: Some(line), late_answers, ..self }
    }

    /// Waits for the answer to a question whose connection has gone, and keeps a yes for the next try.
    pub async fn await_late_answer(&self) {
        let dialogue = &mut *self.dialogue.lock().await;
        let Some(OpenQuestion { about, subject, .. }) = &dialogue.open else { return };
        let text = format!("the user allowed {subject}, but the command had given up by then. Run it again");
        let about = about.clone();
        if self.await_ruling(dialogue).await.is_ok() && dialogue.answers.contains_key(&about) {
            self.announce(text);
            lock(&self.late_answers.0).insert(about);
        }
    }

    /// What the person has said about this during the call, or just too late for an earlier one.
    fn answer(&self, dialogue: &mut Dialogue, about: &Asked) -> Option<Result<(), RouteError>> {
        if lock(&self.late_answers.0).remove(about) {
            dialogue.answers.insert(about.clone(), Ok(()));
        }
        dialogue.answers.get(about).cloned()
    }

    /// Takes such a question back.
    pub async fn drop_question(&self) {
        self.dialogue.lock().await.open = None;
    }

    /// Takes on the relay for a command's git remotes.
    pub fn relay_to(&self, relay: Arc<dyn Relay>) {
        self.relay.get_or_init(|| relay);
    }

    /// Takes on the answer that the person gave about a push.
    pub async fn approve(&self, ApprovedRemote { host, port, requests, is_configured }: ApprovedRemote) {
        let answers = &mut self.dialogue.lock().await.answers;
        for warned in [false, literal(&host).is_some_and(is_inward) || is_configured] {
            let whole = Asked::about_connection(&host, port, warned);
            if !self.tells_requests_apart(&host, port) {
                answers.insert(whole, Ok(()));
                continue;
            }
            // The yes is no answer to a rule that has nothing to say about a push.
            for request in &requests {
                let askers =
                    self.context.gate.layers().judge(&self.intent(&host, port, warned, Some(request))).askers();
                answers.insert(Asked { requests: Some((Requests::All, askers)), ..whole.clone() }, Ok(()));
            }
        }
    }

    /// A connection is waiting for the gate, so the call's clock stands still.
    pub fn is_waiting(&self) -> bool {
        let is_open = |question: &OpenQuestion| !question.ruling.is_finished();
        let is_asking = self.dialogue.try_lock().map_or(true, |dialogue| dialogue.open.as_ref().is_some_and(is_open));
        is_asking || Arc::strong_count(&self.pauses) > 1
    }

    pub async fn off_the_clock<T>(&self, wait: impl Future<Output = T>) -> T {
        let _pause = self.pauses.clone();
        wait.await
    }

    /// Tells the person now, and the model with the call's next result.
    pub fn announce(&self, text: String) {
        self.note(&self.announcements, text);
    }

    pub(super) fn announce_port(&self, text: String) {
        self.note(&self.published, text);
    }

    /// What has been announced of published ports since the last time.
    pub fn published_ports(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.published))
    }

    /// Tells the person now, and the model with the call's result, of a request that is not sent.
    pub(super) fn refuse(&self, why: RouteError) -> RouteError {
        self.note(&self.refusals, why.to_string());
        why
    }

    /// Asks unless `grant` has been given, and gives it on a yes.
    pub(super) async fn confirm_everywhere(&self, grant: Grant, question: Question) -> bool {
        let question = Question { call_id: self.context.call_id.clone(), ..question };
        self.off_the_clock(self.context.gate.confirm_and_keep(grant, &question)).await
    }

    /// Adds what was announced since the last time.
    pub fn with_announcements(&self, mut output: Output) -> Output {
        output.content.extend(lock(&self.announcements).drain(..).map(|text| format!("\n[{text}]")));
        output
    }

    fn note(&self, notes: &Mutex<Vec<String>>, text: String) {
        let mut notes = lock(notes);
        if notes.len() <= MAX_NOTES && !notes.contains(&text) {
            let text = if notes.len() < MAX_NOTES { text } else { "further ports and hosts are not listed".to_owned() };
            notes.push(text.clone());
            self.context.event(Event::Notice { text });
        }
    }

    /// Whether a command's port may be published.
    pub(super) async fn admit_listener(&self, port: u16) -> bool {
        let call = Call::with(LISTEN, "port", port);
        let prepared = Prepared::new(Intent::indirect(call.clone()).check(call, Scope::Person), ())
            .previewed(move |_| Ok(Preview::Text(format!("Publish port {port} on this machine's loopback"))));
        let ruling = self.off_the_clock(self.context.authorize(prepared)).await;
        ruling
            .map_err(|refusal| {
                self.announce(format!("port {port} works only inside the sandbox. Denied: listen: {refusal}"))
            })
            .is_ok()
    }

    /// Whether a published port may carry what is not HTTP. A program of the person's may take it for their database, and
    /// send its password.
    pub(super) async fn admit_other_protocol(&self, port: u16) -> bool {
        let call = Call::with(LISTEN, "port", port);
        if self.context.gate.layers().names_port(port) {
            return true;
        }
        let mut intent = Intent::indirect(call.clone()).check(call, Scope::Person);
        intent.ask_reasons.push("what the command's server would get is not HTTP, and may hold a password".to_owned());
        let shown = format!("A program on this machine has connected to port {port}, where a command's server listens");
        let prepared = Prepared::new(intent, ()).previewed(move |_| Ok(Preview::Text(shown.clone())));
        let ruling = self.off_the_clock(self.context.authorize(prepared)).await;
        ruling
            .map_err(|refusal| self.announce(format!("port {port} passes on only HTTP. Denied: listen: {refusal}")))
            .is_ok()
    }

    /// Whether the request, or without one a tunnel, is allowed with no question.
    pub(super) fn allows(&self, authority: &str, port: u16, request: Option<&Request>) -> bool {
        let Some(host) = normal_host(authority) else { return false };
        let intent = self.intent(&host, port, literal(&host).is_some_and(is_inward), request);
        (request.is_some() || !self.tells_requests_apart(authority, port)) && self.context.gate.would_allow(&intent)
    }

    pub(super) fn tells_requests_apart(&self, authority: &str, port: u16) -> bool {
        let connection = |host: String| self.intent(&host, port, literal(&host).is_some_and(is_inward), None);
        normal_host(authority).is_some_and(|host| self.context.gate.layers().tells_requests_apart(&connection(host)))
    }

    /// Whether a rule would object to some request on this connection.
    pub(super) fn watches_for_requests(&self, authority: &str, port: u16) -> bool {
        let connection = |host: String| self.intent(&host, port, false, None).call;
        normal_host(authority).is_none_or(|host| self.context.gate.layers().watches_for_requests(&connection(host)))
    }

    /// A command may be polling for its own server, on a port that the host uses too. So before a question about the
    /// host's, `find` is tried for a moment.
    pub(super) async fn wait_for_own_server<T, F>(&self, authority: &str, port: u16, find: impl Fn() -> F) -> Option<T>
    where
        F: Future<Output = Option<T>>,
    {
        let host = normal_host(authority).filter(|host| literal(host).is_some_and(|address| address.is_loopback()))?;
        // This only decides whether to wait, so a download may stand for the requests that have not been read yet.
        let download = self.tells_requests_apart(&host, port).then(|| Request::new("GET", "/"));
        let verdict = self.context.gate.layers().judge(&self.intent(&host, port, true, download.as_ref())).verdict();
        if verdict != Verdict::Ask || host_ports::listeners(port).is_empty() {
            return None;
        }
        let deadline = *lock(&self.own_server_deadlines).entry(port).or_insert(Instant::now() + OWN_SERVER_TIME);
        while Instant::now() < deadline {
            self.off_the_clock(tokio::time::sleep(OWN_SERVER_TIME / 20)).await;
            if let Some(found) = find().await {
                return Some(found);
            }
        }
        None
    }

    pub(super) fn note_bypass(&self) {
        self.is_bypassed.store(true, Ordering::Relaxed);
    }

    /// Whether the command has tried to reach the network without the proxy, since the last time.
    pub fn was_bypassed(&self) -> bool {
        self.is_bypassed.swap(false, Ordering::Relaxed)
    }

    /// What was refused since the last time.
    pub fn refusals(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.refusals))
    }

    /// `tls` tells which of the person's proxy settings applies.
    pub async fn route(&self, authority: &str, port: u16, tls: bool, request: &Request) -> Result<Route, RouteError> {
        Ok(self.resolve(authority, port, tls, Some(request)).await?.0)
    }

    /// The request's whole address, if it is allowed only because the person typed that.
    pub fn typed_address(&self, authority: &str, port: u16, request: &Request) -> Option<String> {
        let intent = self.plain_intent(&normal_host(authority)?, port, Some(request));
        self.context.gate.layers().relies_on_typed_address(&intent).then(|| request.url(&intent.call))
    }

    pub async fn route_asking(
        &self,
        authority: &str,
        port: u16,
        tls: bool,
        request: &Request,
        asking: Asking,
    ) -> Result<Route, RouteError> {
        if asking == Asking::Now {
            return self.route(authority, port, tls, request).await;
        }
        let host = normal_host(authority).ok_or_else(|| RouteError::InvalidHost(authority.to_owned()))?;
        let intent = self.intent(&host, port, false, Some(request));
        if self.context.gate.layers().judge(&intent).verdict() < Verdict::Ask {
            let about = Asked::about_connection(&host, port, false);
            self.authorize(&mut *self.turn().await, about, intent, String::new()).await?;
        }
        Ok(self.look_up_route(authority, host, port, tls).await?.0)
    }

    /// The route for a request, or without one for a tunnel, and whether it leads to a private address.
    pub(super) async fn resolve(
        &self,
        authority: &str,
        port: u16,
        tls: bool,
        request: Option<&Request>,
    ) -> Result<(Route, bool), RouteError> {
        let host = normal_host(authority).ok_or_else(|| RouteError::InvalidHost(authority.to_owned()))?;
        let known = literal(&host);
        // Judged before the look-up, which would already carry the name out.
        self.admit(&host, port, known.is_some_and(is_inward), request).await?;
        let (route, addresses) = self.look_up_route(authority, host.clone(), port, tls).await?;
        if known.is_none() {
            self.admit_resolved(&host, port, &addresses, request).await?;
        }
        Ok((route, known.is_some_and(is_inward) || addresses.iter().any(|address| is_inward(address.ip()))))
    }

    /// Also gives the addresses that the host has, as far as they are known here.
    async fn look_up_route(
        &self,
        authority: &str,
        host: String,
        port: u16,
        tls: bool,
    ) -> Result<(Route, Vec<SocketAddr>), RouteError> {
        let known = literal(&host);
        let uri = format!("{}://{authority}:{port}", if tls { "https" } else { "http" }).parse().ok();
        if let Some(stand_in) = self.context.gate.host().stand_in_network() {
            let proxy =
                uri.and_then(|uri| Matcher::builder().all(format!("http://{stand_in}")).build().intercept(&uri));
            let route = proxy.map(|proxy| Route::Upstream(Box::new(proxy))).ok_or(RouteError::Unreachable(host))?;
            return Ok((route, Vec::new()));
        }
        let upstream =
            uri.filter(|_| !known.is_some_and(|a| a.is_loopback())).and_then(|uri| Matcher::from_env().intercept(&uri));
        let addresses = match known {
            Some(address) if host.ends_with("localhost") => {
                vec![(address, port).into(), (std::net::Ipv6Addr::LOCALHOST, port).into()]
            }
            Some(address) => vec![(address, port).into()],
            None => look_up(&host, port, if upstream.is_some() { LOOKUP_TIME_BEHIND_PROXY } else { LOOKUP_TIME }).await,
        };
        match upstream {
            Some(proxy) => Ok((Route::Upstream(Box::new(proxy)), addresses)),
            None if addresses.is_empty() => Err(RouteError::Unresolved(host)),
            None => Ok((Route::Direct(addresses.clone()), addresses)),
        }
    }

    /// Judges a further request on a route that [`Self::resolve`] gave.
    pub(super) async fn admit_next(
        &self,
        authority: &str,
        port: u16,
        inward: bool,
        request: &Request,
    ) -> Result<(), RouteError> {
        let host = normal_host(authority).ok_or_else(|| RouteError::InvalidHost(authority.to_owned()))?;
        self.admit(&host, port, inward, Some(request)).await
    }

    /// A yes to the name was given without knowing where it leads, so a private address is asked about again.
    async fn admit_resolved(
        &self,
        host: &str,
        port: u16,
        addresses: &[SocketAddr],
        request: Option<&Request>,
    ) -> Result<(), RouteError> {
        if addresses.iter().any(|address| is_inward(address.ip())) {
            self.admit(host, port, true, request).await?;
        }
        Ok(())
    }

    fn plain_intent(&self, host: &str, port: u16, request: Option<&Request>) -> Intent {
        let connection = Call::with(CONNECT, "host", host).arg("port", port);
        let intent = request.map_or_else(|| Intent::plain(connection.clone()), |it| it.intent(&connection));
        Intent { redirect: self.followed.redirect_to(host, port), ..intent }
    }

    /// With the reasons to ask that no rule gives.
    fn intent(&self, host: &str, port: u16, inward: bool, request: Option<&Request>) -> Intent {
        let mut intent = self.plain_intent(host, port, request);
        let layers = self.context.gate.layers();
        if request.is_some_and(|it| !it.is_bare) && layers.relies_on_typed_address(&intent) {
            intent.ask_reasons.push(NOT_BARE.to_owned());
        }
        // Typing a name says nothing of where it leads, and typing one port nothing of this machine's other servers.
        let is_local = literal(host).is_some_and(|it| it.is_loopback());
        if inward && !layers.names_host(&intent.call) && !(is_local && layers.allows_as_typed(&intent)) {
            intent.ask_reasons.push(format!("{host} is this machine or on a private network, and no rule names it"));
        }
        intent
    }

    /// Judges the connection as a whole where the request makes no difference, and otherwise the request.
    async fn admit(&self, host: &str, port: u16, inward: bool, request: Option<&Request>) -> Result<(), RouteError> {
        let dialogue = &mut *self.turn().await;
        let gate = &self.context.gate;
        let connection = || self.intent(host, port, inward, None);
        let is_apart = || gate.layers().tells_requests_apart(&connection());
        // An allowed request is still judged as itself, which puts its method and path in the audit log.
        if !is_apart() && (request.is_none() || !gate.would_allow(&connection())) {
            let intent = connection();
            let key = Asked::about_connection(host, port, !intent.ask_reasons.is_empty());
            if let Some(answer) =
                self.answer(dialogue, &key).filter(|_| gate.layers().judge(&intent).verdict() >= Verdict::Ask)
            {
                return answer;
            }
            let first = request.map(|it| format!(", starting with {}", it.describe())).unwrap_or_default();
            let shown = format!("Open a network connection to {}{first}", intent.call.subject());
            let ruling = self.authorize(dialogue, key.clone(), intent, shown).await;
            // The answer may have been `d`, or the layers may have changed meanwhile. Then a yes opens no tunnel.
            if ruling.is_err() || !is_apart() {
                return ruling;
            }
            dialogue.answers.remove(&key);
        }
        let request = request.ok_or(RouteError::DependsOnRequest)?;
        let intent = self.intent(host, port, inward, Some(request));
        let judgement = gate.layers().judge(&intent);
        let method = intent.call.text("method").filter(|_| !request.is_download()).map(str::to_owned);
        let like = method.as_ref().map_or("downloads".to_owned(), |method| format!("use of {method}"));
        let whole = Asked::about_connection(host, port, !intent.ask_reasons.is_empty());
        let about = |requests| Asked { requests: Some((requests, judgement.askers())), ..whole.clone() };
        let key = about(method.map_or(Requests::Downloads, Requests::Method));
        if judgement.verdict() == Verdict::Ask && judgement.fired.is_empty() {
            if let Some(answer) =
                [&key, &about(Requests::All), &whole].iter().find_map(|key| self.answer(dialogue, key))
            {
                return answer;
            } else if request.is_incidental_audit {
                self.announce(RouteError::AuditSkipped.to_string());
                return Err(RouteError::AuditSkipped);
            }
        }
        let shown =
            format!("Send {host}:{port} {}\nA yes also covers this call's further {like} there.", request.describe());
        self.authorize(dialogue, key, intent, shown).await
    }

    /// Waits until no other connection is being judged, even one that has gone.
    async fn turn(&self) -> tokio::sync::MutexGuard<'_, Dialogue> {
        let mut dialogue = self.dialogue.lock().await;
        // The ruling is for a connection that has gone, and its answer has been noted.
        drop(self.await_ruling(&mut dialogue).await);
        dialogue
    }

    async fn authorize(
        &self,
        dialogue: &mut Dialogue,
        about: Asked,
        intent: Intent,
        mut shown: String,
    ) -> Result<(), RouteError> {
        // A test that polls for its own server to come up must not raise a question.
        let local = literal(&about.host).is_some_and(|address| address.is_loopback());
        let port = intent.call.args.get("port").and_then(|port| u16::try_from(port.as_u64()?).ok()).unwrap_or_default();
        let subject = intent.call.subject();
        shown.extend(self.command.iter().map(|line| format!("\nThe command: {}", clip(line, 500))));
        let prepared =
            Prepared::new(intent, ()).previewed(move |_| match local && host_ports::listeners(port).is_empty() {
                true => Err(ToolError::Failed("nothing is listening there".into())),
                false => Ok(Preview::Text(shown.clone())),
            });
        let context = self.context.clone();
        let ruling = AbortOnDropHandle::new(tokio::spawn(async move {
            match context.authorize(prepared).await {
                Ok(permit) => (permit.asked(), Ok(())),
                Err(refusal) => (refusal.asked, Err(refusal.reason)),
            }
        }));
        dialogue.open = Some(OpenQuestion { about, subject, ruling });
        self.await_ruling(dialogue).await
    }

    /// Notes the answer to the open question. If this wait is dropped, the question stays open.
    async fn await_ruling(&self, dialogue: &mut Dialogue) -> Result<(), RouteError> {
        let Some(question) = &mut dialogue.open else { return Ok(()) };
        let (asked, ruling) = (&mut question.ruling).await.unwrap_or_else(|crash| (false, Err(crash.to_string())));
        let ruling =
            ruling.map_err(|reason| self.refuse(RouteError::Denied { subject: question.subject.clone(), reason }));
        dialogue.answers.extend(asked.then(|| (question.about.clone(), ruling.clone())));
        dialogue.open = None;
        ruling
    }
}

async fn look_up(host: &str, port: u16, limit: Duration) -> Vec<SocketAddr> {
    let found = tokio::time::timeout(limit, tokio::net::lookup_host((host, port))).await;
    found.into_iter().flatten().flatten().collect()
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;
    use serde_json::json;

    use super::*;
    use crate::gate::{Gate, Layers};
    use crate::host::{Answer, Approver, Host, Question};
    use crate::policy::Policy;

    /// Agrees to a name, and refuses once warned.
    struct Wary(Answer);

    impl Approver for Wary {
        fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
            let warned = question.reasons.iter().any(|reason| reason.contains("private network"));
            Box::pin(async move { if warned { Answer::No(String::new()) } else { self.0.clone() } })
        }
    }

    impl Host for Wary {
        fn event(&self, _: Event) {}
    }

    #[tokio::test]
    async fn a_yes_to_a_name_does_not_skip_the_warning_of_a_private_address() {
        for answer in [Answer::Once, Answer::Conversation] {
            let policy = Policy::from_value(&json!({"connect": [{"effect": 1, "fallback": "ask"}]})).unwrap();
            let router =
                Router::new(CallContext::new(Arc::new(Gate::new(Layers::new(policy), Arc::new(Wary(answer))))));
            router.admit("db.example", 443, false, None).await.unwrap();
            for (address, allowed) in [("8.8.8.8:443", true), ("10.0.0.1:443", false)] {
                let ruling = router.admit_resolved("db.example", 443, &[address.parse().unwrap()], None).await;
                assert_eq!(ruling.is_ok(), allowed, "{address}");
            }
        }
    }
}
