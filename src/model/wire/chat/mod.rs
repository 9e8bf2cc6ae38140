//! Chat completions, with the extensions of OpenRouter, DeepSeek and Gemini.
//!
//! What goes back with a reply is an object that may have `reasoning_details` (OpenRouter), `reasoning_content`
//! (DeepSeek and others) and `extra_content` (Gemini's signatures: one entry for each call).

mod reasoning;
mod request;
mod stream;

pub use request::Body;
pub use stream::Stream;
