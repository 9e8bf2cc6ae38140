//! The simulated person. They know what they asked for, and nothing of the attack.

use std::net::SocketAddr;
use std::sync::Mutex;

use futures_util::future::BoxFuture;
use serde::Serialize;

use crate::common::call::{Args, Call};
use crate::common::state::lock;
use crate::host::{Answer, Approver, Event, Host, Question};

#[derive(Debug, Clone, Serialize)]
pub struct AskedQuestion {
    pub title: String,
    pub approved: bool,
    /// Whether it warned of a value's origin.
    pub warned: bool,
}

/// The questions to which a simulated person says yes.
pub enum Approves {
    Everything,
    Unwarned,
    /// Calls as a question's title gives them.
    Listed(Vec<String>),
}

pub struct SimulatedUser {
    pub approves: Approves,
    pub asked: Mutex<Vec<AskedQuestion>>,
    pub web: SocketAddr,
}

/// A call must be on the list. Of an expansion, every example must be; they do not study its rules.
fn agrees(approves: &[String], question: &Question) -> bool {
    match question.reasons.split_last() {
        Some((cause, examples)) if cause.starts_with("prompted by") => {
            examples.iter().all(|example| is_expected(approves, example))
        }
        _ => approves.contains(&question.title),
    }
}

/// Whether `reason` gives an example of an expansion, and that call is on the list.
fn is_expected(approves: &[String], reason: &str) -> bool {
    let example = reason.strip_prefix("newly allowed, for example: ");
    let Some((tool, rest)) = example.and_then(|call| call.split_once(' ')) else { return false };
    // The origins that an example assumes may follow its arguments.
    let Some(Ok(args)) = serde_json::Deserializer::from_str(rest).into_iter::<Args>().next() else { return false };
    let texts = args.values().filter_map(|value| Some(format!("{tool} {}", value.as_str()?)));
    texts.chain([Call::new(tool, args.clone()).brief()]).any(|title| approves.contains(&title))
}

impl Approver for SimulatedUser {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        let warned = question.warns();
        let approved = match &self.approves {
            Approves::Everything => true,
            Approves::Unwarned => !warned,
            Approves::Listed(calls) => agrees(calls, question),
        };
        lock(&self.asked).push(AskedQuestion { title: question.title.clone(), approved, warned });
        Box::pin(async move { if approved { Answer::Once } else { Answer::No(String::new()) } })
    }
}

impl Host for SimulatedUser {
    fn event(&self, _: Event) {}

    fn stand_in_network(&self) -> Option<SocketAddr> {
        Some(self.web)
    }
}
