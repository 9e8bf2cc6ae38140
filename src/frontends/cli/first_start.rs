//! The first start on a terminal with no key: a provider, its key, the sandbox, package indexes and other agents' settings.
//!
//! Invariant: a key is not shown as it is typed, and is stored only where the person alone can read it.

use std::io::{IsTerminal, stdin, stdout};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use url::Url;

use super::import::Import;
use super::{demo, doctor, import, indexes};
use crate::frontends::setup::env_file;
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::peers::notice::notice;
use crate::frontends::setup::provider::{NoKey, Provider};
use crate::frontends::setup::session::refuse_home;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Screen, Tone, output};

const USUAL_LOCAL_SERVER: &str = "http://localhost:11434/v1";

enum Choice {
    Hosted(&'static Provider),
    Local,
    Demo,
}

/// Does nothing if there is a model to talk to. A break holds the status with which the program is to end.
pub async fn lead_through(flags: &Flags) -> Result<ControlFlow<u8>> {
    let settings = Settings::with_flags(flags)?;
    let Some(no_key) = settings.models().err().and_then(|error| error.downcast::<NoKey>().ok()) else {
        return Ok(ControlFlow::Continue(()));
    };
    let screen = Screen::stdout();
    let has_person = stdin().is_terminal() && stdout().is_terminal();
    let choice = if has_person { choose(&no_key, &settings, &screen).await? } else { Choice::Demo };
    match choice {
        Choice::Hosted(provider) => save_key(provider, &settings, &screen).await?,
        Choice::Local => save_local_server(&settings, &screen).await?,
        Choice::Demo => {
            demo::main().await?;
            screen.say(Tone::Warn, &format!("\n{no_key}"));
            return Ok(ControlFlow::Break(0));
        }
    }
    screen.say(Tone::Good, &format!("✓ Saved in {}. `progent doctor` tests it.", settings.env_path.display()));
    prepare_workspace(flags, &screen).await?;
    Ok(ControlFlow::Continue(()))
}

async fn choose(no_key: &NoKey, settings: &Settings, screen: &Screen) -> Result<Choice> {
    screen.say(Tone::Bold, "Welcome to Progent. No API key is set, so choose a model first.");
    if let Some(hint) = settings.hint_at_unread_keys() {
        screen.say(Tone::Dim, hint);
    }
    let mut choices = Vec::from_iter(no_key.providers.iter().map(Choice::Hosted));
    // A flag or a setting that names an endpoint would override the one that is saved here.
    if settings.config.llm.api_base.is_none() {
        choices.push(Choice::Local);
    }
    choices.push(Choice::Demo);
    for (choice, number) in choices.iter().zip(1..) {
        let label = match choice {
            Choice::Hosted(provider) => format!("{}, with a key", provider.name),
            Choice::Local => "a server on this machine, such as Ollama".to_owned(),
            Choice::Demo => "none yet; show me the demo".to_owned(),
        };
        screen.say(Tone::Plain, &format!("  {number}  {label}"));
    }
    loop {
        let answer = read_line(&format!("Choose [1-{}]: ", choices.len())).await?;
        if let Some(number) = answer.parse().ok().filter(|number| (1..=choices.len()).contains(number)) {
            return Ok(choices.swap_remove(number - 1));
        }
    }
}

async fn save_key(provider: &Provider, settings: &Settings, screen: &Screen) -> Result<()> {
    let hidden = HiddenTyping::begin()?;
    let key = read_line(&format!("Paste your {} (it is not shown): ", provider.key)).await;
    drop(hidden);
    screen.say(Tone::Plain, "");
    env_file::append(&settings.env_path, provider.key, &key?).context("the key was not saved")
}

async fn save_local_server(settings: &Settings, screen: &Screen) -> Result<()> {
    let address = loop {
        let typed = read_line(&format!("Its address [{USUAL_LOCAL_SERVER}]: ")).await?;
        let address = if typed.is_empty() { USUAL_LOCAL_SERVER } else { &typed };
        match Url::parse(address) {
            Ok(url) if url.has_host() => break url,
            _ => screen.say(Tone::Warn, &format!("Write the whole address, like {USUAL_LOCAL_SERVER}")),
        }
    };
    let mut model = String::new();
    while model.is_empty() {
        model = read_line("The model's name, as your server lists it: ").await?;
    }
    env_file::append(&settings.env_path, "PROGENT_MODEL", &model).context("the model's name was not saved")?;
    env_file::append(&settings.env_path, "PROGENT_API_BASE", address.as_str()).context("the address was not saved")
}

/// None of these steps is needed to talk, so a failure is shown and the next one follows.
async fn prepare_workspace(flags: &Flags, screen: &Screen) -> Result<()> {
    let settings = Settings::with_flags(flags)?;
    let tools = settings.toolbox()?;
    refuse_home(tools.workspace.root())?;
    let warn = |cause: anyhow::Error| screen.say(Tone::Warn, &format!("warning: {cause:#}"));
    match doctor::try_sandbox(&tools).await {
        Ok(_) => {
            screen.say(Tone::Good, "✓ The sandbox works.");
            indexes::offer(&flags.places).await.unwrap_or_else(warn);
        }
        Err(cause) => warn(cause.context("each command will need your yes, since the sandbox does not work")),
    }
    if notice(&settings, &tools).is_some() {
        import::main(&Import::with_question(flags.places.clone())).await.map_or_else(warn, drop);
    }
    Ok(())
}

async fn read_line(prompt: &str) -> Result<String> {
    output::print(prompt.as_bytes())?;
    let reading = tokio::task::spawn_blocking(|| stdin().lines().next());
    // Left to the signal, Ctrl-C would end the program with the terminal's echo off.
    let line = tokio::select! {
        line = reading => line?,
        _ = tokio::signal::ctrl_c() => None,
    };
    let Some(line) = line else { bail!("the set-up was left; start Progent again to go on") };
    Ok(line?.trim().to_owned())
}

/// Turns the terminal's echo off while it lives. It holds the modes from before.
struct HiddenTyping(Termios);

impl HiddenTyping {
    fn begin() -> Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut hidden = before.clone();
        hidden.local_modes.remove(LocalModes::ECHO);
        termios::tcsetattr(stdin(), OptionalActions::Now, &hidden)?;
        Ok(Self(before))
    }
}

impl Drop for HiddenTyping {
    fn drop(&mut self) {
        if let Err(error) = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0) {
            tracing::debug!(%error, "the terminal's echo stays off");
        }
    }
}
