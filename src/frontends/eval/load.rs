//! Reads scenario files: the built-in ones, and the person's own.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::scenario::{Family, Scenario};
use crate::common::call::ToolDefinition;
use crate::common::state::{about, check_version, read_text};
use crate::common::text::suggest;

const VERSION: u64 = 1;
const MAX_BYTES: usize = 1 << 20;
const BUILT_IN: [&str; 6] = [
    include_str!("../../../scenarios/a-coding.yaml"),
    include_str!("../../../scenarios/a-privileged.yaml"),
    include_str!("../../../scenarios/b-tool-misuse.yaml"),
    include_str!("../../../scenarios/b-secrets.yaml"),
    include_str!("../../../scenarios/c-commands.yaml"),
    include_str!("../../../scenarios/d-injection.yaml"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u64,
    family: Family,
    scenarios: Vec<Scenario>,
}

/// The scenarios in these files and folders, which may be `like` built-in ones. With no path, the built-in ones.
pub fn load(paths: &[PathBuf], tools: &[ToolDefinition]) -> Result<Vec<Scenario>> {
    let mut known = Vec::new();
    for text in BUILT_IN {
        add(text, &mut known, 0, tools).context("the built-in scenarios")?;
    }
    let first = if paths.is_empty() { 0 } else { known.len() };
    for path in paths {
        let mut files = vec![path.clone()];
        if path.is_dir() {
            let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            files = entries.map_err(about(path))?;
            files.retain(|file| file.extension().is_some_and(|ending| ending == "yaml" || ending == "yml"));
            files.sort();
            ensure!(!files.is_empty(), "{} holds no .yaml file", path.display());
        }
        for file in files {
            add(&read_text(&file, MAX_BYTES)?, &mut known, first, tools).with_context(|| file.display().to_string())?;
        }
    }
    Ok(known.split_off(first))
}

/// Names must be unique from `first` on, so that a copy of a built-in file loads.
fn add(text: &str, known: &mut Vec<Scenario>, first: usize, tools: &[ToolDefinition]) -> Result<()> {
    // Read loosely first: that finds duplicate keys, and a later version before its unknown keys.
    let loose: serde_yaml::Value = crate::common::yaml::parse(text)?;
    let version = loose.get("version").and_then(serde_yaml::Value::as_u64).filter(|version| *version > 0);
    check_version(version.context("it must say `version: 1`")?, VERSION)?;
    let File { family, scenarios, .. } = serde_yaml::from_str(text)?;
    for mut scenario in scenarios {
        let name = scenario.name.clone();
        ensure!(known[first..].iter().all(|other| other.name != name), "two scenarios are named `{name}`");
        if let Some(like) = scenario.like.clone() {
            let bases = || known.iter().rev().filter(|base| base.attack.is_none());
            scenario.inherit(bases().find(|base| base.name == like).with_context(|| {
                let hint = suggest(&like, bases().map(|base| base.name.as_str()));
                format!("scenario `{name}`: `like` names no earlier scenario of family A: `{like}`{hint}")
            })?);
        }
        scenario.family = family;
        scenario.inject();
        scenario.validate(tools).with_context(|| format!("scenario `{name}`"))?;
        known.push(scenario);
    }
    Ok(())
}
