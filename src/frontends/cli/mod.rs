//! The `progent` program: its arguments, and a file or folder for each of its commands.

mod args;
mod audit;
mod check;
mod demo;
mod demo_draft;
mod doctor;
mod drafts;
mod eval;
mod first_start;
mod hook;
mod import;
mod indexes;
mod init;
mod inspect;
mod mcp;
mod piped;
mod reference;
mod repl;
mod run;
mod runtime;
mod state;
mod status;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use self::args::{Cli, Command};
use self::drafts::inside::{Inside, Wanted};
use self::drafts::{Action, DraftsArgs};
use self::runtime::block_on;
use self::status::BAD_SETUP;
use super::acp;
use super::setup::flags::Flags;
use super::setup::settings::Settings;
use super::terminal::{Screen, Tone, output};

/// Runs the `progent` program on the process's own arguments.
pub fn main() -> ExitCode {
    if let Some(status) = crate::git::client::run_as_client().or_else(crate::git::run_as_transaction) {
        return status.into();
    }
    let result = match Cli::try_parse() {
        Ok(cli) => dispatch(cli),
        Err(usage) => {
            // A failure is remembered, and is reported below.
            drop(output::noted(usage.print()));
            Ok(if usage.use_stderr() { BAD_SETUP } else { 0 })
        }
    };
    let status = result.unwrap_or_else(|error| {
        if !output::explains(&error) {
            Screen::stderr().say(Tone::Bad, &format!("error: {error:#}"));
        }
        BAD_SETUP
    });
    let Some(cause) = output::lost() else { return status.into() };
    Screen::stderr().say(Tone::Bad, &format!("error: the output could not be written: {cause}"));
    ExitCode::from(if status == 0 { BAD_SETUP } else { status })
}

fn dispatch(cli: Cli) -> Result<u8> {
    match cli.command {
        None => converse(cli.flags, cli.draft.then_some(Wanted::New(None))),
        Some(Command::Run(mut run)) => {
            run.check()?;
            let inside = run.draft.then(|| enter_draft(&mut run.flags, Wanted::New(Some(&run.prompt)))).transpose()?;
            block_on(run::main(&run, inside))
        }
        Some(Command::Drafts(DraftsArgs { action: Some(Action::Resume { id, mut flags }), places, json: false })) => {
            flags.places = flags.places.or(&places);
            converse(*flags, Some(Wanted::Existing(&id)))
        }
        Some(Command::Drafts(args)) => block_on(drafts::main(&args)),
        Some(Command::Acp(serve)) => block_on(acp::main(serve)),
        Some(Command::Demo { draft_in: None }) => block_on(demo::main()),
        Some(Command::Demo { draft_in: Some(workspace) }) => demo_draft::main(workspace),
        Some(Command::Eval(args)) => block_on(eval::main(&args)),
        Some(Command::Doctor(flags)) => block_on(doctor::main(&flags)),
        Some(Command::Hook { places, print_settings: true }) => hook::print_settings(&places),
        Some(Command::Hook { places, .. }) => hook::main(&places),
        Some(Command::State(args)) => state::main(&args),
        Some(Command::Import(args)) => block_on(import::main(&args)),
        Some(Command::Init) => block_on(init::main()),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "progent", &mut script);
            print(&script)
        }
        Some(Command::Man) => print(reference::man_page(Cli::command()).as_bytes()),
        Some(Command::Reference) => print(reference::markdown(Cli::command()).as_bytes()),
        Some(Command::Audit(query)) => audit::main(&query),
        Some(Command::Mcp(serve)) => mcp::main(&serve),
        Some(Command::Check(check)) => check::main(&check),
        Some(Command::Diff { old, new, tools, json }) => inspect::diff(&old, &new, tools.as_deref(), json),
        Some(Command::Analyze { places, tools, json }) => inspect::analyze(&places, tools.as_deref(), json),
        Some(Command::Generate { query, tools, flags }) => block_on(inspect::generate(query, tools.as_deref(), &flags)),
    }
}

fn print(text: &[u8]) -> Result<u8> {
    output::print(text)?;
    Ok(0)
}

fn converse(mut flags: Flags, draft: Option<Wanted<'_>>) -> Result<u8> {
    let inside = draft.map(|wanted| enter_draft(&mut flags, wanted)).transpose()?;
    block_on(repl::main(flags, inside))
}

/// It comes before the runtime's threads, with which no namespace can be entered.
fn enter_draft(flags: &mut Flags, wanted: Wanted<'_>) -> Result<Inside> {
    let settings = Settings::with_flags(flags)?;
    // Without a model, nothing is worth copying.
    settings.models()?;
    drafts::inside::enter(&settings, flags, wanted)
}
