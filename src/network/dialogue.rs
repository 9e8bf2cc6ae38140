//! What the person has said about one call's connections, and what they are being asked.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use tokio_util::task::AbortOnDropHandle;

use super::route::RouteError;
use crate::common::state::lock;

/// What an answer holds for, until the call ends.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Asked {
    pub host: String,
    /// 443 also stands for 80.
    port: u16,
    /// The question warned of a private address.
    warned: bool,
    /// Nothing if it was about the whole connection. Otherwise which requests, and the rules that asked about them.
    requests: Option<(Requests, Vec<String>)>,
}

/// The requests on a connection that one answer covers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Requests {
    Downloads,
    Method(String),
    /// A push takes several methods, and with Git LFS several paths.
    All,
}

impl Asked {
    pub fn about_connection(host: &str, port: u16, warned: bool) -> Self {
        Self { host: host.to_owned(), port: if port == 80 { 443 } else { port }, warned, requests: None }
    }

    /// The same connection, but only these `requests` on it, as the rules in `askers` asked about them.
    pub fn narrowed_to(&self, requests: Requests, askers: Vec<String>) -> Self {
        Self { requests: Some((requests, askers)), ..self.clone() }
    }
}

/// Each yes that came after its command had given up. The first command that needs one uses it up.
#[derive(Default)]
pub struct LateAnswers(Mutex<HashSet<Asked>>);

impl LateAnswers {
    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    pub(super) fn keep(&self, about: Asked) {
        lock(&self.0).insert(about);
    }

    /// Says whether there was such a yes.
    pub(super) fn use_up(&self, about: &Asked) -> bool {
        lock(&self.0).remove(about)
    }
}

#[derive(Default)]
pub struct Dialogue {
    pub answers: HashMap<Asked, Result<(), RouteError>>,
    /// It runs on its own, so that it outlasts the connection that raised it.
    pub open: Option<OpenQuestion>,
}

impl Dialogue {
    pub fn is_asking(&self) -> bool {
        self.open.as_ref().is_some_and(|question| !question.ruling.is_finished())
    }
}

/// A connection or request that is before the gate, which may be asking the person.
pub struct OpenQuestion {
    pub about: Asked,
    /// How messages name it.
    pub subject: String,
    pub ruling: AbortOnDropHandle<Ruling>,
}

/// What the gate has decided.
pub struct Ruling {
    /// The person was asked, and no rule decided alone.
    pub asked: bool,
    /// An error is the reason for a refusal.
    pub outcome: Result<(), String>,
}
