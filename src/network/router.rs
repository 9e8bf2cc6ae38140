//! What all connections of one call share: the answers that were given, the call's clock, and what to tell the model.
//!
//! The rest of [`Router`] is in `admission`, which judges, in `questions`, which asks, and in `own_ports`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use tokio::time::Instant;

use super::dialogue::{Dialogue, LateAnswers};
use super::route::RouteError;
use super::typed::Followed;
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::host::{Event, Output};

/// The proxy's port. It lies below the range of ephemeral ports, and is not one that development servers use.
pub const PORT: u16 = 29_128;
/// A made-up host, whose requests go to the call's [`Relay`].
pub const RELAY_HOST: &str = "git.progent.invalid";

/// How many notes of each kind one call gets. A test suite may start hundreds of servers.
const MAX_NOTES: usize = 10;

/// Sends a command's requests on with something that the command must not have, such as the person's git login.
pub trait Relay: Send + Sync {
    /// An error is the reason for a refusal.
    fn send<'a>(
        &'a self,
        request: http::Request<Incoming>,
        router: &'a Router,
    ) -> BoxFuture<'a, Result<http::Response<reqwest::Body>, String>>;
}

/// Decides where the connections of one call may lead.
pub struct Router {
    pub(super) context: CallContext,
    /// The command line, for a question to name.
    pub(super) command: Option<String>,
    pub(super) late_answers: Arc<LateAnswers>,
    /// The answers hold for the whole call. It is locked while a connection is being judged.
    pub(super) dialogue: tokio::sync::Mutex<Dialogue>,
    refusals: Mutex<Vec<String>>,
    announcements: Mutex<Vec<String>>,
    /// The same about ports that have been published, which matter only while the command runs.
    published: Mutex<Vec<String>>,
    /// Cloned by each wait that is Progent's doing and not the command's.
    pauses: Arc<()>,
    /// By port. Each is waited for only once, or a command that keeps trying would keep its clock still.
    pub(super) own_server_deadlines: Mutex<HashMap<u16, Instant>>,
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

    /// Takes on the relay for a command's git remotes.
    pub fn relay_to(&self, relay: Arc<dyn Relay>) {
        self.relay.get_or_init(|| relay);
    }

    /// Whether a connection is waiting for the gate, so that the call's clock stands still.
    pub fn is_waiting(&self) -> bool {
        // The dialogue is locked while a connection is being judged.
        let is_asking = self.dialogue.try_lock().map_or(true, |dialogue| dialogue.is_asking());
        is_asking || Arc::strong_count(&self.pauses) > 1
    }

    /// Keeps the call's clock still during `wait`.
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

    /// Adds what was announced since the last time.
    pub fn with_announcements(&self, mut output: Output) -> Output {
        for text in lock(&self.announcements).drain(..) {
            output.content += &format!("\n[{text}]");
        }
        output
    }

    /// Tells each text once. The note that would be one too many says instead that the list ends there.
    fn note(&self, notes: &Mutex<Vec<String>>, text: String) {
        let mut notes = lock(notes);
        if notes.len() <= MAX_NOTES && !notes.contains(&text) {
            let text = if notes.len() < MAX_NOTES { text } else { "further ports and hosts are not listed".to_owned() };
            notes.push(text.clone());
            self.context.event(Event::Notice { text });
        }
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
}
