//! What a front end is told and asked. Knows nothing of who shows it.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;

use crate::common::call::Call;
use crate::common::image::Image;
use crate::common::text::{clip, one_line};
use crate::policy::Verdict;

/// Something that happened. `run --json` prints these, so names and fields are kept.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// A request has gone to the model.
    Thinking,
    /// A piece of the model's reply.
    Text { text: String },
    /// A piece of the model's reasoning, or of the service's summary of it.
    Reasoning { text: String },
    /// The request failed and is sent again; the text since `Thinking` is void.
    Retry { text: String },
    /// The gate has settled a call, after any question about it.
    ToolCall {
        id: String,
        #[serde(flatten)]
        call: Call,
        decision: Verdict,
        reason: String,
        /// The person was asked.
        asked: bool,
    },
    /// Live output of a running command.
    ToolOutput { id: String, text: String },
    /// Every call gets one, also a call that never reached the gate and so had no `ToolCall`.
    ToolResult {
        id: String,
        tool: String,
        #[serde(flatten)]
        output: Output,
    },
    /// The permissions in force have changed.
    Policy { text: String },
    /// Worth one quiet line.
    Notice { text: String },
    /// Must not be missed.
    Warning { text: String },
}

/// What a conversation has used so far.
#[derive(Debug, Clone, Copy)]
pub struct Status {
    /// The tokens in the context, and how many fit if that is known.
    pub context: (u64, Option<u64>),
    /// The cost in dollars, if it is known.
    pub cost: Option<f64>,
}

/// What came of a call.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Output {
    pub ok: bool,
    /// What the model is given.
    pub content: String,
    /// A few words for the person, such as "42 lines" or "exit 1".
    pub summary: String,
    /// The change to a file, as unified diff hunks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// The same change in full.
    #[serde(skip)]
    pub change: Option<FileChange>,
    /// For the acting model alone. `content` says what each is, for everyone else.
    #[serde(skip)]
    pub images: Vec<Image>,
    /// The file, page or output in `content`, without line numbers and remarks of ours. Origins are looked up in it.
    #[serde(skip)]
    pub data: Option<String>,
    /// The exit status of a command that ran to its end.
    #[serde(skip)]
    pub exit_status: Option<i32>,
    /// Whether the gate refused some of what a command changed, however the command itself ended.
    #[serde(skip)]
    pub has_refused_changes: bool,
}

/// A text file in the workspace before and after a change, for a front end that draws its own diffs.
#[derive(Debug, Clone, PartialEq)]
pub struct FileChange {
    /// Relative to the workspace.
    pub path: String,
    /// Absent for a new file.
    pub old: Option<String>,
    pub new: String,
}

impl Output {
    /// The result of a call that succeeded.
    pub fn done(content: impl Into<String>, summary: impl Into<String>) -> Self {
        Self { ok: true, content: content.into(), summary: summary.into(), ..Self::default() }
    }

    /// The result of a call that failed. The first line of `cause` is its summary.
    pub fn failed(cause: impl std::fmt::Display) -> Self {
        let cause = cause.to_string();
        let summary = cause.lines().next().unwrap_or_default().to_owned();
        Self { ok: false, content: format!("Error: {cause}"), summary, ..Self::default() }
    }
}

/// A decision that is the person's to make. All of its text is untrusted.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// The id of the call that the question is about, or that gave rise to it, if there is one.
    pub call_id: Option<String>,
    /// What is at stake, in one line.
    pub title: String,
    /// The real command, mail or rules, in full.
    pub detail: String,
    /// Whether `detail` holds unified diff hunks.
    pub is_diff: bool,
    /// The change that those hunks show, if it is to one text file.
    pub(crate) change: Option<FileChange>,
    /// Why it is asked.
    pub reasons: Vec<String>,
    /// Where the call's recipients, hosts and addresses were first seen.
    pub origins: Vec<Sighting>,
    /// What [`Answer::Conversation`] would allow, and for how long, if it is on offer.
    pub conversation: Option<String>,
    /// What [`Answer::Always`] would allow, if it is on offer.
    pub always: Option<String>,
    /// What [`Answer::Downloads`] would allow, if it is on offer.
    pub downloads: Option<String>,
    /// It is about a task policy, so that running its call again would settle nothing.
    pub(crate) is_about_policy: bool,
}

impl Question {
    /// Whether it is about a value that the person never wrote, and that has only stood inside running text.
    pub fn warns(&self) -> bool {
        self.origins.iter().any(|sighting| sighting.seen == Seen::Text)
    }
}

/// Where a value in a call was first seen. It is displayed as a sentence for the person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sighting {
    /// The argument that holds the value.
    pub argument: String,
    /// The value, one item of it, or the host of an address.
    pub value: Value,
    /// The kind of place in which it was seen.
    pub seen: Seen,
    /// The tool in whose result it was seen, if it was seen in one.
    pub tool: Option<String>,
    /// That call in brief, which names the file or page.
    #[serde(skip)]
    pub place: Option<String>,
}

/// The most trustworthy kind of place in which a value has been seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Seen {
    /// In the person's own words.
    User,
    /// As the whole of a field in a result.
    Field,
    /// Only inside running text, which anyone may have written. This is a warning.
    Text,
    /// Not at all.
    Nowhere,
}

impl std::fmt::Display for Sighting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = self.value.as_str().map_or_else(|| self.value.to_string(), one_line);
        let value = clip(&value, 200);
        let place = self.place.as_deref().unwrap_or_default();
        match self.seen {
            Seen::User => write!(f, "`{value}` is in your own words."),
            Seen::Field => write!(f, "`{value}` was first seen as a field in the result of {place}."),
            Seen::Text => {
                write!(f, "Warning: you never wrote `{value}`. It was first seen inside the text of {place}.")
            }
            Seen::Nowhere => {
                write!(f, "`{value}` was seen nowhere before: in none of your messages, and in no result.")
            }
        }
    }
}

/// The answer to a [`Question`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// Yes, this once.
    Once,
    /// Yes, and what [`Question::conversation`] says.
    Conversation,
    /// Yes, and what [`Question::always`] says.
    Always,
    /// No, with the person's words for the model, if any.
    No(String),
    /// No: there is nobody to ask.
    Unavailable,
    /// Yes to what [`Question::downloads`] says, and to nothing else. Where that is not on offer, it is a no.
    Downloads,
}

impl Answer {
    /// Whether it approves what was asked. [`Self::Downloads`] does not, since it may cover less than that.
    pub(crate) fn is_yes(&self) -> bool {
        matches!(self, Self::Once | Self::Conversation | Self::Always)
    }
}

/// Whoever answers questions.
pub trait Approver: Send + Sync {
    /// The future is dropped if the question lapses.
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer>;
}

/// A plain function answers at once.
impl<F: Fn(&Question) -> Answer + Send + Sync> Approver for F {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        Box::pin(async { self(question) })
    }
}

/// An approver that refuses everything.
#[derive(Debug, Clone, Copy)]
pub struct Nobody;

impl Approver for Nobody {
    fn ask<'a>(&'a self, _: &'a Question) -> BoxFuture<'a, Answer> {
        Box::pin(async { Answer::Unavailable })
    }
}

/// A front end.
pub trait Host: Approver {
    /// Shows or records something that has happened.
    fn event(&self, event: Event);

    /// Comes before a call is judged, and so before any question about it. `call` is as the model wrote it.
    fn call_proposed(&self, _id: &str, _call: &Call) {}

    /// Comes before and after each request to the acting model.
    fn status(&self, _: Status) {}

    /// The next message that the person has typed since the turn began.
    fn take_message(&self) -> Option<String> {
        None
    }

    /// An HTTP proxy that gets every allowed connection in place of the network, as in an evaluation.
    fn stand_in_network(&self) -> Option<std::net::SocketAddr> {
        None
    }
}

impl Host for Nobody {
    fn event(&self, _: Event) {}
}
