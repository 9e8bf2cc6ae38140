//! Names the person's settings that commands do not get, so that no program behaves otherwise without a word.
//!
//! Invariant: it tells only names, and only those that are made of letters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use super::redact::{Format, as_option};
use crate::common::state::lock;

/// The sandbox has its own of these on purpose, or they change nothing that a command makes.
const NOT_MISSED: &str = "auth token password secret credential username email key cert proxy cache prefix store \
    config init- color progress loglevel";
/// How each program's variables start.
const PREFIXES: [(&str, &str); 5] =
    [("pip-", PIP), ("uv-", "uv uvx"), ("npm-config-", NPM), ("pnpm-config-", PNPM), ("yarn-", "yarn")];
const GO_VARIABLES: &str = "GOWORK GOVCS GODEBUG GOMEMLIMIT GOGC GOMAXPROCS";
const PIP: &str = "pip pip3";
const NPM: &str = "npm npx pnpm pnpx yarn";
const PNPM: &str = "pnpm pnpx";

/// By the programs that would have read them.
#[derive(Clone, Default)]
pub struct Dropped(Arc<Mutex<BTreeMap<&'static str, BTreeSet<String>>>>);

impl Dropped {
    pub fn note_file(&self, format: Format, original: &str, copy: &str) {
        let programs = match format {
            Format::Pip => PIP,
            Format::Uv => "uv uvx",
            Format::Npm => NPM,
            Format::PnpmYaml => PNPM,
            Format::Yarn | Format::YarnYaml => "yarn",
            Format::Conda => "conda mamba micromamba",
            Format::Go => "go",
            Format::Cargo | Format::Maven | Format::Mise | Format::RustToolchain | Format::Versions => return,
        };
        let kept = Vec::from_iter(format.names(copy).iter().map(|name| as_option(name)));
        for name in format.names(original).into_iter().filter(|name| !kept.contains(&as_option(name))) {
            self.note(programs, name);
        }
    }

    pub fn note_variables(&self, is_passed: impl Fn(&str) -> bool) {
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| !is_passed(name))
        {
            let option = as_option(&name);
            let programs =
                PREFIXES.iter().find(|(prefix, _)| option.starts_with(prefix)).map(|(_, programs)| *programs);
            let of_go = GO_VARIABLES.split(' ').any(|known| known == name).then_some("go");
            if let Some(programs) = programs.or(of_go) {
                self.note(programs, name);
            }
        }
    }

    fn note(&self, programs: &'static str, name: String) {
        let option = as_option(&name);
        let option = PREFIXES.iter().find_map(|(prefix, _)| option.strip_prefix(prefix)).unwrap_or(&option);
        let is_name = name.len() <= 60 && name.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c));
        if is_name && !NOT_MISSED.split(' ').any(|word| option.contains(word)) {
            lock(&self.0).entry(programs).or_default().insert(name);
        }
    }

    /// What to say of the programs that a command line names. Each setting is told once.
    pub fn take_for(&self, line: &str) -> Option<String> {
        let words = line.split(|c: char| c.is_whitespace() || ";|&()'\"".contains(c));
        let words = BTreeSet::from_iter(words.filter_map(|word| word.rsplit('/').next()));
        let is_named = |programs: &&str, _: &mut _| programs.split(' ').any(|program| words.contains(program));
        let names = Vec::from_iter(lock(&self.0).extract_if(.., is_named).flat_map(|(_, names)| names));
        (!names.is_empty()).then(|| {
            format!(
                "commands do not get these settings of the user's: {}. One that matters can be given on the command \
                line, or as a variable that sandbox.pass_env names",
                names.join(", ")
            )
        })
    }
}
