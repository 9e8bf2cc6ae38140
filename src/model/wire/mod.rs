//! The three wire protocols. Each turns a request into a body, and the events of a stream into an
//! [`Assembly`](super::assembly::Assembly).
//!
//! All of it is pure. To add a wire, give it a `body` function and a [`Decoder`], and name both in [`Wire`].

mod chat;
mod messages;
mod responses;
mod schema;
mod shared;

use serde_json::value::{RawValue, to_raw_value};

pub use self::shared::{Decoder, Outgoing};
pub use super::endpoint::Wire;

impl Wire {
    /// Where requests go, below the base URL.
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }

    pub(super) fn body(self, request: &Outgoing<'_>) -> serde_json::Result<Box<RawValue>> {
        match self {
            Self::Chat => to_raw_value(&chat::Body::new(request)),
            Self::Responses => to_raw_value(&responses::body(request)),
            Self::Messages => to_raw_value(&messages::body(request)),
        }
    }

    pub(super) fn decoder(self) -> Box<dyn Decoder> {
        match self {
            Self::Chat => Box::<chat::Stream>::default(),
            Self::Responses => Box::<responses::Stream>::default(),
            Self::Messages => Box::<messages::Stream>::default(),
        }
    }
}
