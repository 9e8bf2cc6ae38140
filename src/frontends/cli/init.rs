//! `progent init`: starter files in the person's config folder, and one question about package indexes. What is
//! there already stays.

use std::fs::OpenOptions;
use std::io::{ErrorKind, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Result;
use rustix::fs::FileType;

use crate::common::state::{about, make_private_dir};
use crate::frontends::setup::flags::Locations;
use crate::frontends::setup::settings::user_config_dir;
use crate::frontends::terminal::{Screen, Tone};

/// With no copy of the built-in rules, it gains each release's.
const POLICY: &str = r#"{
  "$schema": "schemas/policy.schema.json",
  "$extends": "default"
}
"#;

pub async fn main() -> Result<u8> {
    let folder = user_config_dir()?;
    let screen = Screen::stdout();
    // The checkout's own workspace means nothing here.
    let config = include_str!("../../../config.yaml").replace("default_path: workspace", "default_path: null");
    let files = [
        ("config.yaml", &*config),
        ("policies.json", POLICY),
        ("schemas/policy.schema.json", include_str!("../../../schemas/policy.schema.json")),
        (".env", include_str!("../../../env.template").split_once('\n').map_or("", |(_, keys)| keys)),
    ];
    make_private_dir(&folder.join("schemas"))?;
    for (name, text) in files {
        let path = folder.join(name);
        let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        let done = match created {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => "kept ",
            file => {
                file.and_then(|mut file| file.write_all(text.as_bytes())).map(|()| "wrote").map_err(about(&path))?
            }
        };
        screen.say(Tone::Plain, &format!("{done} {}", path.display()));
    }
    if has_nobody_to_ask() {
        screen.say(Tone::Dim, "Run this in a terminal to allow downloads from your package indexes.");
    } else if let Err(cause) = super::indexes::offer(&Locations::default()).await {
        screen.say(Tone::Warn, &format!("warning: {cause:#}"));
    }
    screen.say(Tone::Dim, "Now run `progent` in your project. If it has no model yet, it asks for one.");
    Ok(0)
}

/// Whether standard input is closed, or is a device such as `/dev/null`.
fn has_nobody_to_ask() -> bool {
    let input = std::io::stdin();
    let is_device = |status: rustix::fs::Stat| FileType::from_raw_mode(status.st_mode) == FileType::CharacterDevice;
    !input.is_terminal() && rustix::fs::fstat(&input).map_or(true, is_device)
}
