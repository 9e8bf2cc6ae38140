//! `progent init`: starter files in the person's config folder. What is there already stays.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Result;

use super::settings::user_config_dir;
use super::terminal::{Screen, Tone};
use crate::common::state::{about, make_private_dir};

/// With no copy of the built-in rules, it gains each release's.
const POLICY: &str = r#"{
  "$schema": "schemas/policy.schema.json",
  "$extends": "default"
}
"#;

pub fn main() -> Result<u8> {
    let (folder, screen) = (user_config_dir()?, Screen::stdout());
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
    screen.say(Tone::Dim, "Put a key in .env, then run `progent` in your project.");
    Ok(0)
}
