//! Decides which of the history's images go to a model. The history keeps them all, since the next model may see them.

use std::borrow::Cow;
use std::collections::HashSet;

use super::message::Message;
use super::reasoning::fingerprint;
use crate::common::image::Image;

/// Why a message goes without its images.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Withheld {
    NoVision,
    Refused,
}

impl Withheld {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoVision => "this model cannot see images",
            Self::Refused => "the service refused a request that held it",
        }
    }
}

/// What is sent of a message.
pub struct Shown<'a> {
    pub text: Cow<'a, str>,
    pub images: &'a [Image],
    pub withheld: Option<Withheld>,
}

/// What one model takes.
pub struct Filter<'a> {
    pub model: &'a str,
    pub vision: bool,
    /// Holds the [`key`] of each message whose images the service would not take.
    pub refused: &'a HashSet<u64>,
}

/// The position counts, so that an image which is read again gets another try.
pub fn key(model: &str, position: usize, images: &[Image]) -> u64 {
    fingerprint(&(model, position, images))
}

impl Filter<'_> {
    pub fn show<'a>(&self, position: usize, message: &'a Message) -> Shown<'a> {
        let text = message.content();
        let images = message.images();
        let is_refused = || !self.refused.is_empty() && self.refused.contains(&key(self.model, position, images));
        let withheld = match self.vision {
            _ if images.is_empty() => None,
            false => Some(Withheld::NoVision),
            true => is_refused().then_some(Withheld::Refused),
        };
        let Some(why) = withheld else { return Shown { text: text.into(), images, withheld } };
        let text = format!("{text}\n[The image is not shown: {}. Do not guess at its content.]", why.reason());
        Shown { text: text.into(), images: &[], withheld }
    }
}
