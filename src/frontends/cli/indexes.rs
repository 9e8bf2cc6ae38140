//! Finds the hosts that the person's package managers download from, and offers them in one question.
//!
//! Progent ships no list of hosts. Each manager installs one tiny package in an empty sandbox, under the person's own
//! settings and policy, and the hosts are those that it would have been asked about.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::command::Order;
use crate::common::state::{List, lock};
use crate::common::text::count;
use crate::executor::CallContext;
use crate::frontends::setup::flags::Locations;
use crate::frontends::setup::session::interruptible;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Terminal, Tone};
use crate::gate::{Gate, Grant, GrantStores, Layers};
use crate::host::{Answer, Approver, Event, Host, Question};
use crate::sandbox::system::find_program;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Each program, with a line that downloads a package and runs none of its code.
const TRIALS: [(&str, &str); 11] = [
    ("python3", "python3 -m pip download --no-deps --only-binary :all: --retries 0 six"),
    ("uv", "uv pip install --no-python-downloads --only-binary :all: --target . six"),
    ("npm", "echo {} >package.json; npm install --ignore-scripts --no-audit --fetch-retries 0 ms"),
    ("pnpm", "echo {} >package.json; pnpm add --ignore-scripts ms"),
    ("yarn", "echo {} >package.json; touch yarn.lock; yarn add ms"),
    ("cargo", "cargo init --lib --name trial --vcs none; echo 'itoa = \"1\"' >>Cargo.toml; cargo fetch"),
    ("go", "go mod init trial; go get github.com/google/uuid@v1.6.0"),
    ("conda", "conda create --yes --download-only --no-deps --prefix ./trial tzdata"),
    ("micromamba", "micromamba create --yes --download-only --no-deps --prefix ./trial tzdata"),
    ("gem", "gem fetch rake"),
    (
        "mvn",
        "echo '<project><modelVersion>4.0.0</modelVersion><artifactId>trial</artifactId><parent><groupId>org.apache\
        </groupId><artifactId>apache</artifactId><version>33</version></parent></project>' >pom.xml; mvn -B validate",
    ),
];

/// Allows the trials' downloads, and refuses everything else.
#[derive(Default)]
struct Trial {
    /// What the person would have been warned of.
    warnings: Mutex<Vec<String>>,
}

impl Approver for Trial {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        if question.downloads.is_none() {
            return Box::pin(async { Answer::Unavailable });
        }
        let warnings = question.reasons.iter().filter(|reason| reason.contains("private network"));
        lock(&self.warnings).extend(warnings.cloned());
        Box::pin(async { Answer::Downloads })
    }
}

impl Host for Trial {
    fn event(&self, _: Event) {}
}

pub async fn offer(places: &Locations) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let project = folder.path().join("project");
    std::fs::create_dir(&project)?;
    let terminal = Terminal::for_questions()?;
    let screen = terminal.screen();
    let mut settings = Settings::load(&Locations { workspace: Some(project), ..places.clone() })?;
    let stored = List::<Grant>::at(settings.state.join("grants.json"));
    let known = stored.read().context("cannot read the stored grants")?;
    settings.state = folder.path().join("state");

    screen.say(Tone::Dim, "Looking for your package indexes, with one tiny download for each package manager.");
    let trial = Arc::new(Trial::default());
    let found = interruptible(async |cancel| try_managers(&settings, trial.clone(), &known, cancel).await).await;
    // Go makes its cache read-only, which the folder's own removal would stop at.
    if let Err(error) = crate::sandbox::scratch::remove_folder(folder.path()) {
        tracing::debug!(%error, folder = ?folder.path(), "the trials' folder stays");
    }
    let new = Vec::from_iter(found?.into_iter().filter(|grant| !known.contains(grant)));
    let mut hosts = Vec::from_iter(new.iter().filter_map(Grant::address));
    hosts.sort();
    hosts.dedup();
    if hosts.is_empty() {
        screen
            .say(Tone::Dim, "No new index was found, so there is nothing to allow. A command that needs one will ask.");
        return Ok(());
    }
    let about =
        "commands could download from them in every workspace, and upload nothing. An address can still carry data";
    let question = Question {
        title: "Downloads from the hosts that your package managers use".to_owned(),
        detail: hosts.join("\n"),
        reasons: [about.to_owned()].into_iter().chain(std::mem::take(&mut *lock(&trial.warnings))).collect(),
        ..Question::default()
    };
    if terminal.ask(&question).await.is_yes() {
        stored.update(|grants| grants.extend(new))?;
        screen.say(Tone::Plain, &format!("Allowed downloads from {}. /grants lists them.", count(hosts.len(), "host")));
    }
    Ok(())
}

/// Gives the grants that the trials needed, with the `known` ones.
async fn try_managers(
    settings: &Settings,
    trial: Arc<Trial>,
    known: &[Grant],
    cancel: &CancellationToken,
) -> Result<Vec<Grant>> {
    let tools = settings.toolbox()?;
    anyhow::ensure!(
        tools.runner.confines(),
        "no package index was looked for, since the sandbox is {}",
        tools.runner.status()
    );
    let list = |name: &str| List::<Grant>::at(settings.state.join(name));
    list("everywhere.json").update(|grants| grants.extend_from_slice(known))?;
    let gate = Gate::new(Layers::new(settings.raw_policy()?), trial);
    gate.keep_grants_in(GrantStores { workspace: list("workspace.json"), everywhere: list("everywhere.json") })?;

    let installed = TRIALS.iter().filter(|(program, _)| find_program(program, tools.workspace.root()).is_some());
    let lines = installed
        .map(|(program, line)| format!("(mkdir ~/{program}-trial && cd ~/{program}-trial && {{ {line}; }}) &\n"));
    let words = ["bash", "--norc", "-c", &format!("{}wait", lines.collect::<String>())].map(String::from).into();
    let context = CallContext { cancel: cancel.clone(), ..CallContext::new(Arc::new(gate)) };
    // A private index may lack the package. The attempt has shown its host all the same.
    tools.runner.run(Order { words, limit: TIME_LIMIT, ..Order::default() }, &context, drop).await?;
    anyhow::ensure!(!cancel.is_cancelled(), "interrupted");
    Ok(list("everywhere.json").read()?)
}
