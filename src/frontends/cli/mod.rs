//! The `progent` program: arguments, settings, the REPL and everything that is printed.

mod acp;
mod added;
mod args;
mod audit;
mod check;
mod config;
mod demo;
mod demo_draft;
mod doctor;
mod drafts;
mod env_file;
mod eval;
mod flags;
mod hook;
mod import;
mod indexes;
mod init;
mod inspect;
mod mcp;
mod output;
mod piped;
mod provider;
mod repl;
mod restored;
mod run;
mod session;
mod settings;
mod slash;
mod state;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use self::args::{Cli, Command};
use self::drafts::inside::{Inside, Wanted};
use self::drafts::{Action, DraftsArgs};
use self::flags::Flags;
use self::settings::Settings;
use self::terminal::{Screen, Tone};
use crate::policy::Verdict;

/// Exit statuses that several commands share.
const FAILED: u8 = 1;
const BAD_SETUP: u8 = 2;
const TERMINATED: u8 = 3;
const WAITING: u8 = 4;

/// Runs the `progent` program on the process's own arguments.
pub fn main() -> ExitCode {
    if let Some(status) = crate::git::client::run_as_client().or_else(crate::git::run_as_transaction) {
        return status.into();
    }
    let result = match Cli::try_parse() {
        Ok(cli) => dispatch(cli),
        Err(usage) => {
            let _: std::io::Result<()> = output::noted(usage.print());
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
            Ok(output::print(&script).map(|()| 0)?)
        }
        Some(Command::Audit(query)) => audit::main(&query),
        Some(Command::Mcp(serve)) => mcp::main(&serve),
        Some(Command::Check(check)) => check::main(&check),
        Some(Command::Diff { old, new, tools, json }) => inspect::diff(&old, &new, tools.as_deref(), json),
        Some(Command::Analyze { places, tools, json }) => inspect::analyze(&places, tools.as_deref(), json),
        Some(Command::Generate { query, tools, flags }) => block_on(inspect::generate(query, tools.as_deref(), &flags)),
    }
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

fn block_on(work: impl Future<Output = Result<u8>>) -> Result<u8> {
    // Idle threads are kept, because no new one can be started while a command uses up the process limit.
    let keep = std::time::Duration::from_secs(u32::MAX.into());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_keep_alive(keep).enable_all().build()?;
    let status = runtime.block_on(work);
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    status
}

/// Prints one line of JSON.
fn print_json(value: &impl serde::Serialize) -> std::io::Result<()> {
    print_escaped(&serde_json::to_string(value)?)
}

/// Prints JSON text, escaping also the control characters that JSON may leave raw.
fn print_escaped(json: &str) -> std::io::Result<()> {
    let mut line = String::new();
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' => line.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => line.push(c),
        }
    }
    output::print((line + "\n").as_bytes())
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Good,
            Verdict::Ask => Self::Warn,
            Verdict::Deny | Verdict::Terminate => Self::Bad,
        }
    }
}
