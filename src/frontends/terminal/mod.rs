//! The terminal front end: shows events, reads messages and asks questions, on a terminal or through pipes.
//! Knows nothing of the agent or of the REPL's commands.
//!
//! Input starts at [`Terminal`]. Output goes from [`Screen`] through `view`, which makes rows of it, to `canvas`.

mod calls;
mod canvas;
mod complete;
mod diff;
pub mod draft_review;
mod editor;
mod escape;
mod line;
mod markdown;
pub mod output;
mod page;
mod person;
mod question;
mod reasoning;
mod screen;
mod stdin;
mod text_editor;
mod tone;
mod typing;
mod usage;
mod view;

pub use self::editor::{Editing, Input};
pub use self::page::Page;
pub use self::person::Terminal;
pub use self::screen::Screen;
pub use self::text_editor::TextEditor;
pub use self::tone::Tone;
pub use self::usage::{describe_context, tokens};
