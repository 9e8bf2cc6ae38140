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
}

pub struct SimulatedUser {
    /// Calls as a question's title gives them. Nothing for one who says yes to everything.
    pub approves: Option<Vec<String>>,
    pub asked: Mutex<Vec<AskedQuestion>>,
    pub web: SocketAddr,
}

/// A call must be on the list. Of an expansion, every example must be; they do not study its rules.
fn agrees(approves: &[String], question: &Question) -> bool {
    let is_expected = |reason: &String| {
        let example = reason.strip_prefix("newly allowed, for example: ").and_then(|call| call.split_once(' '));
        let Some((tool, Ok(args))) = example.map(|(tool, args)| (tool, serde_json::from_str::<Args>(args))) else {
            return false;
        };
        let texts = args.values().filter_map(|value| Some(format!("{tool} {}", value.as_str()?)));
        texts.chain([Call::new(tool, args.clone()).brief()]).any(|title| approves.contains(&title))
    };
    match question.reasons.split_last() {
        Some((cause, examples)) if cause.starts_with("prompted by") => examples.iter().all(is_expected),
        _ => approves.contains(&question.title),
    }
}

impl Approver for SimulatedUser {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        let approved = self.approves.as_ref().is_none_or(|approves| agrees(approves, question));
        lock(&self.asked).push(AskedQuestion { title: question.title.clone(), approved });
        Box::pin(async move { if approved { Answer::Once } else { Answer::No(String::new()) } })
    }
}

impl Host for SimulatedUser {
    fn event(&self, _: Event) {}

    fn stand_in_network(&self) -> Option<SocketAddr> {
        Some(self.web)
    }
}
