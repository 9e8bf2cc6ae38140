//! One command from start to end: its output, its clock and its connections.
//!
//! A command is launched after its baseline is taken, supervised until it ends, and then swept up after. Its clock
//! stands still while one of its connections waits for the gate.
//!
//! Invariant: only one command is in the foreground at a time, and all of its processes are gone before the sweep.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;

use super::broker::{Attachment, Broker, GitNeeds};
use super::capture::Capture;
use super::layout::Layout;
use super::limits::Meter;
use super::masks::Masks;
use super::network::{Lease, Router, mentions_loopback};
use super::process::Process;
use super::sweep::Baseline;
use super::view::{Part, View};
use super::{Sandbox, WritePermissions, scratch, system};
use crate::common::call::CONNECT;
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::gate::Layers;
use crate::host::{Event, Output};
use crate::workspace::checkpoint::CommandFacts;

const TICK: Duration = Duration::from_millis(50);

/// What programs print when they run into the sandbox.
const DENIAL_MESSAGES: [&str; 10] = [
    "Read-only file system",
    "Device or resource busy",
    "Network is unreachable",
    "Could not resolve",
    "EAI_AGAIN",
    "ENETUNREACH",
    "UnknownHostException",
    "failure in name resolution",
    "no new privileges",
    "hidden by Progent",
];

pub struct Running {
    process: Process,
    pipe: Receiver,
    pub router: Arc<Router>,
    /// Nothing if the command is not confined.
    meter: Option<Meter>,
    _held: Option<(Lease, Arc<Masks>)>,
    /// Comes after the process, so that it is dropped once that has been killed.
    view: View,
}

impl Running {
    /// The process, and what must be kept for as long as it runs.
    pub fn split(self) -> (Process, impl Send) {
        (self.process, self._held)
    }

    pub fn masks(&self) -> Option<Arc<Masks>> {
        self._held.as_ref().map(|(_, masks)| masks.clone())
    }
}

/// How a command ended.
#[derive(Debug, Clone)]
pub enum Ending {
    Exited(i32),
    /// With the cause.
    Stopped(String),
    /// With the limit, and how to raise it.
    OverLimit(String),
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exit status {status}"),
            Self::Stopped(cause) | Self::OverLimit(cause) => f.write_str(cause),
        }
    }
}

impl Sandbox {
    /// Runs `words` in the workspace, giving `live` the output as it comes.
    pub async fn run(
        &self,
        words: &[String],
        writes: WritePermissions,
        limit: Duration,
        context: &CallContext,
        live: impl Fn(String),
    ) -> io::Result<Output> {
        self.run_with_git(words, writes, (&GitNeeds::default(), &CommandFacts::default()), limit, context, live).await
    }

    /// As [`Self::run`], with a broker if the line's git commands need one, and with what is known of its changes.
    pub async fn run_with_git(
        &self,
        words: &[String],
        writes: WritePermissions,
        (needs, facts): (&GitNeeds, &CommandFacts),
        limit: Duration,
        context: &CallContext,
        live: impl Fn(String),
    ) -> io::Result<Output> {
        let _foreground = self.foreground.lock().await;
        let mut notes = self.settle(context).await?;
        let broker = Broker::start(self, needs, writes, context).await?;
        let attachment = broker.as_ref().map(Broker::attachment).transpose()?.unwrap_or_default();
        let began = self.before_command(facts, context).await;
        let running = self.launch(words, writes, context, attachment).await?;
        let (router, masks, kept) = (running.router.clone(), running.masks(), Mutex::default());
        let view_notes = running.view.notes.clone();
        let supervised = self.supervise(running, limit, context, &context.cancel, &kept, live);
        let ending = match &broker {
            Some(broker) => broker.serve(supervised).await,
            None => supervised.await,
        };
        notes.extend(router.refusals());
        // Git opens the stand-in of each file that it tracks, to see that it has not changed.
        let runs_git =
            words.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric())).any(|word| word == "git");
        let excused = |opened: &[&PathBuf]| match (writes.git_only, runs_git) {
            (true, _) => opened.iter().copied().cloned().collect(),
            (_, true) => self.checkpoints.tracked(opened),
            _ => Vec::new(),
        };
        let note = masks.and_then(|masks| lock(&masks.1).take_note(excused));
        notes.extend(note.inspect(|text| context.event(Event::Notice { text: text.clone() })));
        let text = lock(&kept).take();
        if ["fatal: ", "error: ", "No such file", "Read-only file"].iter().any(|complaint| text.contains(complaint)) {
            notes.extend(view_notes);
        }
        notes.extend(self.after_command(facts.clone(), began, &text, context).await?);
        notes.extend(self.settle(context).await?);
        Ok(router.with_announcements(self.report(
            &text,
            &ending.to_string(),
            matches!(ending, Ending::Exited(0)),
            notes,
        )))
    }

    /// Runs a shell line with no sandbox, in the person's own environment but for Progent's keys.
    pub async fn run_outside(
        &self,
        line: &str,
        limit: Duration,
        context: &CallContext,
        live: impl Fn(String),
    ) -> io::Result<Output> {
        let _foreground = self.foreground.lock().await;
        // Bash is not looked for in the workspace, and reads no start-up file.
        let bash = system::find_program("bash", self.workspace.root())
            .ok_or_else(|| io::Error::other("bash is not in PATH"))?;
        let words = [&bash.to_string_lossy(), "--norc", "-c", line].map(String::from);
        let environment = std::env::vars_os().filter(|(name, _)| !self.settings.withheld_variables.contains(name));
        let mut command = system::unconfined(&words, environment.collect(), self.workspace.root())?;
        self.settings.withheld_variables.iter().for_each(|name| _ = command.env_remove(name));
        self.revealed_files(&context.gate.layers());
        let ((process, pipe), kept) = (Process::spawn(command, Vec::new())?, Mutex::default());
        let running = Running {
            process,
            pipe,
            router: Arc::new(Router::new(context.clone())),
            meter: None,
            _held: None,
            view: View::default(),
        };
        let ending = self.supervise(running, limit, context, &context.cancel, &kept, live).await;
        let text = format!("{}\n[{ending}]", lock(&kept).take().trim_end());
        Ok(Output {
            ok: matches!(ending, Ending::Exited(0)),
            ..Output::done(text.trim_start_matches('\n'), ending.to_string())
        })
    }

    pub(super) fn report(&self, text: &str, ending: &str, ok: bool, mut notes: Vec<String>) -> Output {
        if self.confines() && (!notes.is_empty() || DENIAL_MESSAGES.iter().any(|message| text.contains(message))) {
            notes.push(self.explain().to_owned());
        }
        if let Some(Ok(backend)) = self.backend() {
            notes.extend(backend.tools.notes(text, ok));
        }
        let lines = [text.trim_end().to_owned()].into_iter().filter(|text| !text.is_empty());
        let lines: Vec<String> =
            lines.chain([ending.to_owned()].into_iter().chain(notes).map(|note| format!("[{note}]"))).collect();
        Output { ok, data: Some(text.to_owned()), ..Output::done(lines.join("\n"), ending) }
    }

    /// Takes the baseline that the next sweep compares with; one that is in use is kept unless `replace` is set.
    pub(super) fn begin_watch(
        &self,
        layers: &Arc<Layers>,
        writes: WritePermissions,
        replace: bool,
    ) -> io::Result<Option<super::plan::Plan>> {
        let Some(Ok(backend)) = self.backend() else { return Ok(None) };
        let mut watch = lock(&backend.watch);
        if watch.is_on() && !replace {
            return Ok(None);
        }
        let scan = watch.protection.scan(layers);
        let plan = watch.protection.plan(&scan, writes).map_err(io::Error::other)?;
        watch.begin(Baseline::new(self.workspace.root(), &scan, &plan, writes), layers)?;
        Ok(Some(plan))
    }

    /// Without a sandbox the command runs unconfined, which the gate will have asked about.
    pub(super) async fn launch(
        &self,
        words: &[String],
        writes: WritePermissions,
        context: &CallContext,
        attachment: Attachment,
    ) -> io::Result<Running> {
        let (root, layers) = (self.workspace.root(), context.gate.layers());
        let router = attachment.router.clone().unwrap_or_else(|| Arc::new(Router::new(context.clone())));
        let mut environment = system::environment(&self.settings.pass_env, root, writes.git_only);
        let mut layout = Layout::default();
        if let Some(Ok(backend)) = self.backend() {
            layout = self.agreed_layout(context).await?;
            lock(&backend.watch).protection.set_common(layout.common());
        }
        // A git command that runs apart is watched as part of its line.
        let watched = self.begin_watch(&layers, writes, attachment.client.is_none())?;
        let Some(Ok(backend)) = self.backend() else {
            // There is no proxy to swap a stand-in, and `pass_env` must not hand over the real value.
            self.settings
                .credentials
                .iter()
                .for_each(|(binding, _)| drop(environment.remove(OsStr::new(&binding.env))));
            let (process, pipe) = Process::spawn(system::unconfined(words, environment, root)?, Vec::new())?;
            return Ok(Running { process, pipe, router, meter: None, _held: None, view: View::default() });
        };
        let line_writes_git = writes.git;
        let writes = WritePermissions { git: writes.git && !attachment.without_git, ..writes };
        let mut plan = match watched.filter(|_| !attachment.without_git) {
            Some(plan) => plan,
            None => {
                let protection = &mut lock(&backend.watch).protection;
                let scan = protection.scan(&layers);
                protection.plan(&scan, writes).map_err(io::Error::other)?
            }
        };
        if let (Some(first), Some(path)) = (&attachment.path, environment.get_mut(OsStr::new("PATH"))) {
            *path = [first.as_os_str(), path].join(OsStr::new(":"));
        }
        plan.extend(self.unsaved_mounts(context));
        // Hooks run the project's code anyway, and need its linters. Last on PATH, these cannot pose as git.
        if writes.git_only
            && let (Some(path), Some(folder)) =
                (environment.get_mut(OsStr::new("PATH")), system::virtual_environment(root))
            && backend.has_hooks()
            // Git would take a program named so for a part of itself, such as a remote helper.
            && folder.join("bin").read_dir().is_ok_and(|mut all| all.all(|it| it.is_ok_and(|it| !it.file_name().as_encoded_bytes().starts_with(b"git-"))))
        {
            *path = std::env::join_paths(std::env::split_paths(path).chain([folder.join("bin")]))
                .map_err(io::Error::other)?;
        }
        let lease = backend.lease(router.clone())?;
        let rules = layers.file.rules(CONNECT).iter().map(|rule| rule.scope());
        let indexes = backend.tools.texts();
        let outside = words.iter().cloned().chain(rules).chain(indexes).any(|text| mentions_loopback(&text));
        environment.extend(lease.variables(outside).into_iter().map(|(name, value)| (name.into(), value.into())));
        let part = match attachment.client {
            Some(_) => Part::GitCommand,
            None if attachment.without_git && line_writes_git => Part::Line,
            None => Part::Whole,
        };
        let view = self.view(backend, layout, &mut plan, writes, &layers, part).await?;
        let scratch = backend.scratch_folders();
        scratch.iter().for_each(|folder| scratch::unlock(folder));
        let writable = [root.to_owned()].into_iter().chain(scratch).chain(self.settings.writable.iter().cloned());
        let meter = Some(Meter::new(self.settings.limits, writable));
        let (process, pipe, masks) = backend.spawn(words, environment, &plan, &lease, &view, attachment).await?;
        Ok(Running { process, pipe, router, meter, _held: Some((lease, masks)), view })
    }

    /// Returns when nothing of the command is left.
    pub(super) async fn supervise(
        &self,
        running: Running,
        limit: Duration,
        context: &CallContext,
        stop: &CancellationToken,
        kept: &Mutex<Capture>,
        live: impl Fn(String),
    ) -> Ending {
        let Running { mut process, mut pipe, router, mut meter, _held, mut view } = running;
        let (mut unseen, mut buffer) = (Capture::default(), vec![0; 1 << 16]);
        let (mut ticks, mut last_tick, mut spent) = (tokio::time::interval(TICK), Instant::now(), Duration::ZERO);
        let keep =
            |unseen: &mut Capture, bytes: &[u8]| [&mut *lock(kept), unseen].into_iter().for_each(|to| to.push(bytes));
        let show =
            |unseen: &mut Capture| (!unseen.is_empty()).then(|| live(self.without_revealed_values(&unseen.take())));
        let mut ending = loop {
            tokio::select! {
                status = process.wait() => break status.map_or_else(|error| Ending::Stopped(error.to_string()), Ending::Exited),
                () = stop.cancelled() => break Ending::Stopped("interrupted by the user".to_owned()),
                Ok(read @ 1..) = pipe.read(&mut buffer) => keep(&mut unseen, &buffer[..read]),
                _ = ticks.tick() => {
                    let passed = std::mem::replace(&mut last_tick, Instant::now()).elapsed();
                    spent += if router.is_waiting() { Duration::ZERO } else { passed };
                    if spent >= limit {
                        break Ending::Stopped(format!("timed out after {} s", limit.as_secs_f64()));
                    } else if context.gate.ended().is_some() {
                        break Ending::Stopped("ended by the policy".to_owned());
                    } else if let Some(Ok(backend)) = self.backend() {
                        lock(&backend.watch).beat();
                    }
                    self.checkpoints.beat();
                    // Most commands are over before the second tick, and are not worth measuring.
                    if let (Some(meter), Some(root), true) = (&mut meter, &process.root, spent >= TICK / 2)
                        && let Err(exceeded) = meter.check(root)
                    {
                        break Ending::OverLimit(exceeded.to_string());
                    }
                    show(&mut unseen);
                }
            }
        };
        process.end().await;
        // Bounded, since without a sandbox a process may have got away and still be writing.
        for _ in 0..32 {
            let Ok(read @ 1..) = rustix::io::read(&pipe, &mut buffer[..]) else { break };
            keep(&mut unseen, &buffer[..read]);
        }
        show(&mut unseen);
        if let (Some(meter), Some(Ok(backend))) = (&mut meter, self.backend()) {
            if let (Ending::Exited(_), Err(exceeded)) = (&ending, meter.check_disks(&[])) {
                ending = Ending::OverLimit(exceeded.to_string());
            }
            // This comes first, because putting things back and sweeping need room.
            for (name, folder) in ["/tmp", "$HOME"].into_iter().zip(backend.scratch_folders()) {
                scratch::unlock(&folder);
                if (meter.has_filled(&folder) || scratch::is_disk_full(&folder))
                    && scratch::empty(&folder, name == "/tmp")
                {
                    let text = format!("the sandbox's {name} was emptied to make room on the disk");
                    lock(kept).push(format!("\n[{text}]").as_bytes());
                    context.event(Event::Warning { text });
                }
            }
        }
        let failed = |why| Some(format!("the repository could not be put back as it was: {why}"));
        if let Some(text) = view.close().map_or_else(failed, |note| note.map(str::to_owned)) {
            lock(kept).push(format!("\n[{text}]").as_bytes());
            context.event(Event::Warning { text });
        }
        ending
    }
}
