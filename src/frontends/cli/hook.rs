//! `progent hook`. The host lets a call through on any status but 2, so every failure must end in that one.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::status::BAD_SETUP;
use crate::frontends::hook::{self, EVENT, Input};
use crate::frontends::setup::flags::Locations;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::output::{print_escaped, print_json};
use crate::host::Nobody;

const MAX_INPUT_BYTES: usize = 64 << 20;
/// Well within the time-out in the settings, after which the host would carry on.
const TIME_LIMIT: Duration = Duration::from_secs(20);

fn block(cause: impl std::fmt::Display) -> ! {
    use std::io::Write;
    drop(writeln!(std::io::stderr(), "error: {cause}"));
    std::process::exit(BAD_SETUP.into())
}

pub fn main(places: &Locations) -> Result<u8> {
    std::panic::set_hook(Box::new(|panic| block(panic)));
    std::thread::spawn(|| {
        std::thread::sleep(TIME_LIMIT);
        block("no verdict within 20 s");
    });
    let mut text = String::new();
    std::io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_string(&mut text).context("cannot read the event")?;
    ensure!(text.len() <= MAX_INPUT_BYTES, "the event is too large: the limit is 64 MiB");
    let input: Input =
        crate::common::json::parse(&text).and_then(serde_json::from_value).context("the event is malformed")?;
    ensure!(input.hook_event_name.as_deref().is_none_or(|name| name == EVENT), "this hook is for {EVENT} only");

    let project = std::env::var_os("CLAUDE_PROJECT_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
    let workspace = places.workspace.clone().or(project).or(input.cwd.clone()).or(Some(".".into()));
    let workspace = workspace.map(|project| input.worktree_in(&project).unwrap_or(project));
    let mut settings = Settings::load(&Locations { workspace, ..places.clone() })?;
    settings.config.sandbox.mode = crate::command::Mode::Foreign;
    let tools = settings.toolbox()?;
    let executor = settings.bare_executor(&tools, settings.policy(&tools)?.0, Arc::new(Nobody));
    hook::answer(&input, &tools, &executor, &settings.state.join("hook"))?.iter().try_for_each(print_json)?;
    Ok(0)
}

pub fn print_settings(places: &Locations) -> Result<u8> {
    Settings::load(places)?.raw_policy()?;
    let mut words = vec![std::env::current_exe()?, "hook".into()];
    for (flag, path) in [("-p", &places.policies), ("-w", &places.workspace), ("-c", &places.config)] {
        words.extend(
            path.as_ref().map(std::path::absolute).transpose()?.into_iter().flat_map(|path| [flag.into(), path]),
        );
    }
    let words = words.iter().map(|word| word.to_str().context("a path is not UTF-8")).collect::<Result<Vec<_>>>()?;
    // Also a crash, or a program that has been moved, then blocks.
    let command = format!("{} || exit 2", shlex::try_join(words)?);
    let handler = json!({"type": "command", "command": command, "timeout": 30, "onFailure": "block"});
    let hooks = json!({EVENT: [{"matcher": hook::matcher(), "hooks": [handler]}]});
    // The host runs a skill's inline commands without asking any hook.
    print_escaped(&format!("{:#}", json!({"disableSkillShellExecution": true, "hooks": hooks})))?;
    Ok(0)
}
