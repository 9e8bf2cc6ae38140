//! Starts this program in a draft, and fits its agent to that.

use std::io::IsTerminal;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::agent::Agent;
use crate::agent::conversation::Store;
use crate::changes::Resolution;
use crate::command::Runner;
use crate::common::state::lock;
use crate::drafts::{Draft, Ending, Entered, Entrance, Held, Progress, Review};
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::session::refuse_home;
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Screen, Tone};
use crate::host::{Answer, Approver, Event, Host, Nobody, Question};
use crate::sandbox::OwnMounts;

/// How often a copy that the person has to wait for tells how far it is.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub enum Wanted<'a> {
    /// With its request, if it is for just one.
    New(Option<&'a str>),
    Existing(&'a str),
}

/// The draft that this program works in.
pub struct Inside {
    pub draft: Draft,
    /// The files that conflict with what the person has done since.
    pub conflicts: Vec<Resolution>,
    /// The flags that lead to its workspace, as the person would type them.
    places: String,
    entered: Mutex<Option<Entered>>,
    progress: Arc<Progress>,
    _held: Held,
    /// It keeps the real workspace's state from being pruned.
    _outer: Arc<Runner>,
}

/// The host for work that asks nothing.
pub struct Warnings(pub Screen);

impl Approver for Warnings {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        Nobody.ask(question)
    }
}

impl Host for Warnings {
    fn event(&self, event: Event) {
        self.0.event(event);
    }
}

/// From here on the workspace's path leads to the draft's copy. The program must not have started a thread yet.
///
/// `flags` are changed to pick up the draft's conversation, if it has one.
pub fn enter(settings: &Settings, flags: &mut Flags, wanted: Wanted<'_>) -> Result<Inside> {
    let tools = settings.toolbox()?;
    let runner = tools.runner.clone();
    let root = tools.workspace.root();
    refuse_home(root)?;
    let mounts = OwnMounts::enter(&runner.git.programs)
        .context("a draft needs a mount namespace, which this system refuses; `progent doctor` checks the sandbox")?;
    // The policy's warnings come when the agent loads it again.
    let policy = (settings.policy(&tools)?.0, Vec::new());
    let layers = settings.executor(&tools, policy, Arc::new(Warnings(Screen::stderr())))?.gate.layers();

    let drafts = settings.drafts(root);
    let forked = forked_conversation(&Store::of(&settings.state, root, settings.secrets()), flags, &wanted)?;
    let (draft, held, conflicts) = match wanted {
        Wanted::New(request) => {
            let (draft, held) =
                drafts.create(request.map(|words| settings.secrets().without_keys(words.to_owned())))?;
            (draft, held, Vec::new())
        }
        Wanted::Existing(id) => {
            let draft = drafts.find(id)?;
            let held = draft.hold()?;
            let conflicts = Review::of(&draft, &runner, &layers)?.proposal.resolutions()?;
            (draft, held, conflicts)
        }
    };
    let conversations = draft.conversations(settings.secrets());
    if let Some(id) = forked {
        Store::of(&settings.state, root, settings.secrets()).copy(&id, &conversations)?;
    }
    flags.latest = flags.resume.is_none() && !conversations.list().is_empty();

    let progress = Arc::<Progress>::default();
    let entrance = Entrance { runner: runner.clone(), layers, progress: progress.clone() };
    let entered = showing(&progress, || entrance.enter(&draft, mounts));
    if entered.is_err() && matches!(wanted, Wanted::New(_)) {
        draft.remove(&held).and_then(|()| drafts.sweep())?;
    }
    let entered = Mutex::new(Some(entered.context("cannot start the draft")?));
    Ok(Inside {
        draft,
        conflicts,
        places: settings.places().as_typed(),
        entered,
        progress,
        _held: held,
        _outer: runner,
    })
}

/// The workspace's conversation that a new draft is to go on with.
fn forked_conversation(store: &Store, flags: &mut Flags, wanted: &Wanted<'_>) -> Result<Option<String>> {
    if matches!(wanted, Wanted::Existing(_)) {
        return Ok(None);
    } else if flags.latest {
        let latest = store.list().into_iter().next();
        return Ok(Some(latest.context("this workspace has no conversation to continue")?.id));
    }
    let Some(id) = flags.resume.take() else { return Ok(None) };
    ensure!(!id.is_empty(), "a draft cannot offer a list; give --resume an ID, or use --continue");
    Ok(Some(store.find(&id)?))
}

fn describe(progress: &Progress) -> String {
    let [done, total] = [&progress.done, &progress.total].map(|number| number.load(Ordering::Relaxed));
    format!("Copying the workspace: {done} of {total} files")
}

fn showing<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    let (finished, finish) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let interval = if std::io::stderr().is_terminal() { PROGRESS_INTERVAL } else { PROGRESS_INTERVAL * 5 };
            while finish.recv_timeout(interval) == Err(mpsc::RecvTimeoutError::Timeout) {
                Screen::stderr().say(Tone::Dim, &describe(progress));
            }
        });
        let result = work();
        drop(finished);
        result
    })
}

impl Inside {
    /// Has the gate mark changes, and the tools wait for the copy.
    pub fn fit(&self, agent: &mut Agent) {
        agent.gate.keep_marks_in(self.draft.marks());
        let Some(Entered { mut copied }) = lock(&self.entered).take() else { return };
        let host = agent.gate.host();
        let progress = self.progress.clone();
        let wait = async move {
            loop {
                match tokio::time::timeout(PROGRESS_INTERVAL, &mut copied).await {
                    Ok(Ok(Ok(()))) => return Ok(()),
                    Ok(Ok(Err(error))) => return Err(format!("the workspace could not be copied: {error}")),
                    Ok(Err(_)) => return Err("the copy of the workspace was cut short".to_owned()),
                    Err(_) => host.event(Event::Notice { text: describe(&progress) }),
                }
            }
        };
        agent.readiness = Some(wait.boxed().shared());
    }

    /// Lets the copy finish, so that the draft holds the workspace as it stood at the start.
    pub async fn leave(&self, agent: &Agent, ending: Ending, cancel: &CancellationToken) -> Result<()> {
        let ready = agent.workspace_ready(cancel).await;
        let ending = if ready.is_ok() { ending } else { Ending::Failed };
        self.draft.update(|record| record.ending = Some(ending))?;
        ready.or_else(|cause| if cancel.is_cancelled() { Ok(()) } else { Err(anyhow::anyhow!(cause)) })
    }

    /// What the person can do next.
    pub fn advice(&self) -> String {
        format!(
            "Nothing of yours has changed. To review the draft: progent drafts show {}{}",
            self.draft.id, self.places
        )
    }
}
