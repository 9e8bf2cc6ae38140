//! Makes the plan for one command's sandbox, and starts it.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::Backend;
use super::coverage::Coverage;
use super::covers::{Cover, Covers};
use super::errand::Errand;
use super::guard::{PolicyGuard, pinned};
use super::masks::{GIT_FOLDER, late_stand_in};
use super::mounting::{Mounting, copies_in};
use super::protection::{Ground, WorkspaceScan};
use super::redact;
use super::runner::Runner;
use super::running::{Confinement, Running};
use super::sandbox::Sandbox;
use super::view::View;
use super::writes::Writes;
use crate::changes::{Author, CallFacts};
use crate::common::call::{CONNECT, Call, GIT_WRITE};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::gate::{Intent, Layers};
use crate::git::{Helper, Mounted};
use crate::host::Question;
use crate::network::{Lease, Router, mentions_loopback, trust};
use crate::sandbox::system::{self, Environment};
use crate::sandbox::{Brokering, HOME, Meter, Mounts, Plan, Process, Watchers, piped_streams, scratch};

/// Past this many mounts, files with no copy are protected by their folders.
const MAX_UNSAVED: usize = 500;
/// Why background commands are ended when a store of git's objects that they can read has gained a secret.
pub const STORED_A_SECRET: &str = "a version of a hidden file has been stored in git";

impl Runner {
    /// Begins the record of a command's writes.
    pub(super) async fn begin_writes(&self, facts: CallFacts, context: &CallContext) -> io::Result<Arc<Writes>> {
        let backend = self.backend();
        let facts = CallFacts {
            author: if backend.is_some_and(|backend| backend.has_broker) {
                Author::Command
            } else {
                Author::ScannedCommand
            },
            is_confined: backend.is_some(),
            // A command that nothing confines runs in plan mode only on the person's yes.
            planning: backend.is_some() && context.gate.layers().is_planning(),
            ..facts
        };
        self.git.begin_command();
        let recorder = self.changes.record(facts, context).await?;
        self.find_aliases();
        Ok(Writes::new(recorder, backend.map_or(&self.state, |backend| backend.run_folder())))
    }

    /// The variables that every command starts from.
    fn environment(&self) -> Environment {
        system::environment(redact::variables().collect(), &self.settings.pass_env, self.workspace.root())
    }

    /// Without a sandbox the command runs unconfined, which the gate will have asked about.
    pub(super) async fn launch(
        &self,
        errand: Errand<'_>,
        writes: &Arc<Writes>,
        context: &CallContext,
    ) -> io::Result<Running> {
        let router = Arc::new(Router::new(context.clone()).for_command(errand.line(), self.late_answers.clone()));
        if let Some(backend) = self.backend() {
            return Launch { runner: self, backend, errand, writes, context }.start(router).await;
        }
        let mut environment = self.environment();
        // There is no proxy to swap a stand-in, and `pass_env` must not hand over the real value.
        for (binding, _) in &self.settings.credentials {
            environment.remove(OsStr::new(&binding.env));
        }
        let command = system::unconfined(&self.git.programs.find("bash")?, errand.words, environment, errand.folder)?;
        tracing::debug!(folder = ?errand.folder, "a command starts with no sandbox");
        let (process, output) = Process::spawn(command, Vec::new())?;
        Ok(Running { process, output, router, confinement: None })
    }
}

/// The start of one command in the sandbox.
struct Launch<'a> {
    runner: &'a Runner,
    backend: &'a Backend,
    errand: Errand<'a>,
    writes: &'a Arc<Writes>,
    context: &'a CallContext,
}

/// What is protected in the workspace as a command starts.
struct Protected {
    ground: Ground,
    scan: Arc<WorkspaceScan>,
    covers: Covers,
}

impl Launch<'_> {
    async fn start(&self, router: Arc<Router>) -> io::Result<Running> {
        let Self { runner, backend, errand, context, .. } = *self;
        let root = runner.workspace.root();
        let layers = context.gate.layers();
        let layout = runner.git.agreed_layout(context).await?;
        let user = runner.git.user_config();
        let Protected { ground, scan, mut covers } = self.protected(&user.hooks, &layers)?;
        if !backend.has_broker {
            covers.extend(self.unsaved_covers().await);
        }
        let view = runner.view(backend, layout, &scan, &mut covers, &layers);
        let masks = backend.masks_for(&covers, user)?;
        let mounting = Mounting { runner, backend, context, covers: &covers, view: &view, masks: &masks };
        let (mut plan, mounted) = mounting.plan(errand).await?;
        if mounted.hides_more {
            runner.jobs.stop_and_forget_all(STORED_A_SECRET).await;
        }
        let helper = self.git_helper(&router, &mounted)?;
        let lease = backend.lease(router.clone())?;
        let means_host = self.means_host();
        plan.environment = self.environment(&view, &lease, means_host)?;
        plan.environment.extend(helper.iter().flat_map(Helper::variables));

        let brokering = if backend.has_broker {
            Some(self.brokering(self.guard(ground, &layers, &covers, &view, &plan, &mounted), &mounted))
        } else {
            let closed = covers.closed_whole().into_iter().chain(copies_in(root, &mounted));
            self.writes.recorder.cannot_write(closed.collect());
            None
        };
        let meter = self.meter();
        tracing::debug!(
            folder = ?errand.folder,
            background = errand.is_background,
            hidden_files = view.hidden.len(),
            private_copies = mounted.folders.len(),
            "a command starts in the sandbox"
        );
        let coverage = Coverage::new(layers, view.folders, view.revealed, view.hidden);
        let (streams, output) = piped_streams()?;
        let watchers = Watchers { writes: brokering, sockets: lease.follow() };
        let process = backend.launcher.start(&plan, streams, Some(watchers)).await?;
        let sandbox =
            Sandbox { plan, masks, coverage, helper, means_host, notes: mounted.notes, notes_on_failure: view.notes };
        let confinement = Confinement { meter, sandbox: Arc::new(sandbox), _lease: lease };
        Ok(Running { process, output, router, confinement: Some(confinement) })
    }

    /// All of it is read under one lock, so that the covers belong to the scan.
    fn protected(&self, hooks: &[PathBuf], layers: &Arc<Layers>) -> io::Result<Protected> {
        let mut protection = lock(&self.backend.protection);
        protection.set_hooks(hooks);
        let scan = protection.scan(layers);
        let covers = protection.covers(&scan, self.errand.lifts_asks).map_err(io::Error::other)?;
        Ok(Protected { ground: protection.ground.clone(), scan, covers })
    }

    /// What signs and pushes for the command. Nothing if git is not installed.
    fn git_helper(&self, router: &Arc<Router>, mounted: &Mounted) -> io::Result<Option<Helper>> {
        let Some(stand_ins) = self.backend.stand_ins.clone() else { return Ok(None) };
        let git = self.runner.git.clone();
        let launcher = self.backend.launcher.clone();
        let helper = Helper::new(git, stand_ins, launcher, router.clone(), self.errand.needs, mounted, self.context)?;
        Ok(Some(helper))
    }

    /// What rules on each of the command's writes.
    fn guard(
        &self,
        ground: Ground,
        layers: &Arc<Layers>,
        covers: &Covers,
        view: &View,
        plan: &Plan,
        mounted: &Mounted,
    ) -> PolicyGuard {
        let Self { runner, backend, errand, writes, context } = *self;
        let outside = Mounts([plan.mounts.0.clone(), mounted.copies.0.clone()].concat());
        let script = Intent::plain(Call::with(GIT_WRITE, "subcommand", "script"));
        PolicyGuard {
            workspace: runner.workspace.clone(),
            layers: layers.clone(),
            git: runner.git.clone(),
            made_repositories: backend.made_repositories.clone(),
            lifts_asks: errand.lifts_asks,
            may_write_git: errand.needs.may_write || context.gate.would_allow(&script),
            covers: covers_by_path(runner.workspace.root(), covers, plan),
            pinned: pinned(&ground),
            is_writable_outside: Box::new(move |path| outside.lets_write(path)),
            ground,
            revealed: view.revealed.clone(),
            writes: writes.clone(),
            linked_files: None,
        }
    }

    fn brokering(&self, guard: PolicyGuard, mounted: &Mounted) -> Brokering {
        let stand_in = self.errand.is_background.then(late_stand_in);
        Brokering { stand_in, ..self.backend.brokering(mounted.folders.clone(), guard, self.writes.held.clone()) }
    }

    /// Begins to measure every folder that the command can write to.
    fn meter(&self) -> Meter {
        let settings = &self.runner.settings;
        let mut writable = vec![self.runner.workspace.root().to_owned()];
        for folder in self.backend.scratch_folders() {
            // An earlier command may have taken the rights to it away.
            scratch::unlock(&folder);
            writable.push(folder);
        }
        writable.extend(settings.writable.iter().cloned());
        Meter::new(settings.limits, writable)
    }

    /// Whether the command may mean a server on the machine's own loopback.
    fn means_host(&self) -> bool {
        let layers = self.context.gate.layers();
        let rules = layers.file.rules(CONNECT).iter().map(|rule| rule.scope());
        let mut texts = self.errand.words.iter().cloned().chain(rules).chain(self.backend.tools.texts());
        texts.any(|text| mentions_loopback(&text))
    }

    fn environment(&self, view: &View, lease: &Lease, means_host: bool) -> io::Result<Environment> {
        let backend = self.backend;
        let mut environment = self.runner.environment();
        environment.extend(lease.variables(means_host).into_iter().map(|(name, value)| (name.into(), value.into())));
        trust::point(&mut environment);
        backend.credentials.give_stand_ins(&mut environment);
        backend.tools.apply(&backend.home, &mut environment)?;
        environment.insert("HOME".into(), HOME.into());
        environment.insert("GIT_CONFIG_GLOBAL".into(), format!("{GIT_FOLDER}/config").into());
        if view.layout.top.is_some() {
            // The workspace is a mount of its own, at whose edge git would stop looking for the repository.
            environment.insert("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into());
        }
        Ok(environment)
    }

    /// With no broker to ask at the first write, what has no copy is read-only unless the person agrees beforehand.
    async fn unsaved_covers(&self) -> Vec<(PathBuf, Cover)> {
        let mut unsaved = BTreeSet::from_iter(self.runner.changes.unsaved(&self.context.gate.layers()));
        let question = Question {
            title: "Let commands change files that have no copy?".to_owned(),
            detail: unsaved.iter().take(10).map(|path| format!("{}\n", path.display())).collect(),
            reasons: vec!["neither a no nor /undo could bring them back; otherwise they are read-only".to_owned()],
            ..Question::default()
        };
        if unsaved.is_empty() || *self.backend.may_change_unsaved.get_or_init(|| self.context.confirm(question)).await {
            return Vec::new();
        }
        tracing::debug!(files = unsaved.len(), "files that have no copy are read-only for the command");
        // Each round puts the folders of the deepest paths in their place.
        while unsaved.len() > MAX_UNSAVED {
            let deepest = unsaved.iter().map(|path| path.iter().count()).max().unwrap_or(1);
            unsaved = unsaved.iter().map(|path| path.iter().take(deepest - 1).collect()).collect();
        }
        unsaved.into_iter().map(|path| (path, Cover::ReadOnly)).collect()
    }
}

/// The broker writes to the real files, so it must keep away from whatever the command sees in their place.
fn covers_by_path(root: &Path, covers: &Covers, plan: &Plan) -> HashMap<PathBuf, Cover> {
    let mounted = plan.covers.0.iter().map(|mount| mount.target.strip_prefix(root).unwrap_or(&mount.target));
    let mut all = HashMap::from_iter(mounted.map(|path| (path.to_owned(), Cover::ReadOnly)));
    all.extend(covers.mounts.iter().cloned());
    all
}
