//! `progent drafts` and `/drafts`: listing, reviewing, applying and discarding drafts. `inside` is for working in one.

mod apply;
mod args;
mod desk;
pub mod inside;

use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::Result;

pub use self::args::{Action, DraftsArgs, TypedAction};
pub use self::desk::Desk;
use crate::frontends::setup::flags::Locations;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Screen, Terminal};
use crate::host::Host;

/// For every action but `resume`.
pub async fn main(args: &DraftsArgs) -> Result<u8> {
    let places = args.action.as_ref().map_or(&args.places, Action::places);
    let settings = Settings::load(&Locations::or(places, &args.places))?;
    let tools = settings.toolbox()?;
    let terminal = Arc::new(Terminal::for_questions()?);
    // Only an apply has questions. Whatever else is told must not end up in a listing.
    let is_apply = matches!(args.action, Some(Action::Apply { .. }));
    let host: Arc<dyn Host> = if is_apply { terminal.clone() } else { Arc::new(inside::Warnings(Screen::stderr())) };
    let executor = settings.executor(&tools, settings.policy(&tools)?, host)?;
    let desk = Desk {
        settings: &settings,
        runner: &tools.runner,
        gate: &executor.gate,
        screen: terminal.screen(),
        command: &format!("progent drafts{}", settings.places().as_typed()),
        has_pager: std::io::stdout().is_terminal(),
        is_in_conversation: false,
    };
    desk.act(args.action.as_ref(), args.json).await.map(|done| done.status)
}
