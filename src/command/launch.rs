//! Makes the plan for one command's sandbox, and starts it.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::Backend;
use super::covers::{Cover, Covers};
use super::guard::{PolicyGuard, pinned};
use super::masks::{GIT_FOLDER, Masks, Sizes, recorded_sizes};
use super::redact;
use super::runner::Runner;
use super::running::{Confinement, Running};
use super::settings::WritePermissions;
use super::view::{Part, View};
use super::writes::Writes;
use crate::changes::{Author, CallFacts};
use crate::common::call::CONNECT;
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::host::Question;
use crate::network::{Lease, Router, mentions_loopback, trust};
use crate::sandbox::system::{self, Environment};
use crate::sandbox::{HOME, Meter, Mounts, Plan, Process, Streams, Watchers, WorkspaceMount, piped_streams, scratch};

/// Past this many mounts, files with no copy are protected by their folders.
const MAX_UNSAVED: usize = 500;

/// What one sandbox gets because of the git helper.
#[derive(Default)]
pub struct Attachment {
    pub mounts: Mounts,
    pub variables: Environment,
    /// A folder to put first on `PATH`.
    pub path: Option<PathBuf>,
    pub router: Option<Arc<Router>>,
    /// It is a line whose git commands run apart, so it may not write to `.git` itself.
    pub without_git: bool,
    /// It is such a git command, with the folder and the streams of its client.
    pub client: Option<(PathBuf, Streams)>,
}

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
        let recorder = self.changes.record(facts, context).await?;
        Ok(Writes::new(recorder, backend.map_or(&self.state, |backend| backend.run_folder())))
    }

    /// The variables that every command starts from.
    pub(super) fn environment(&self, only_trusted_programs: bool) -> Environment {
        system::environment(
            redact::variables().collect(),
            &self.settings.pass_env,
            self.workspace.root(),
            only_trusted_programs,
        )
    }

    /// Without a sandbox the command runs unconfined, which the gate will have asked about.
    pub(super) async fn launch(
        &self,
        words: &[String],
        permissions: WritePermissions,
        writes: &Arc<Writes>,
        context: &CallContext,
        attachment: Attachment,
    ) -> io::Result<Running> {
        let router = attachment.router.clone().unwrap_or_else(|| Arc::new(Router::new(context.clone())));
        match self.backend() {
            Some(backend) => {
                Launch { runner: self, backend, writes, context }.start(words, permissions, router, attachment).await
            }
            None => {
                let mut environment = self.environment(permissions.git_only);
                // There is no proxy to swap a stand-in, and `pass_env` must not hand over the real value.
                for (binding, _) in &self.settings.credentials {
                    environment.remove(OsStr::new(&binding.env));
                }
                let (process, output) =
                    Process::spawn(system::unconfined(words, environment, self.workspace.root())?, Vec::new())?;
                Ok(Running { process, output, router, confinement: None })
            }
        }
    }
}

struct Launch<'a> {
    runner: &'a Runner,
    backend: &'a Backend,
    writes: &'a Arc<Writes>,
    context: &'a CallContext,
}

impl Launch<'_> {
    async fn start(
        &self,
        words: &[String],
        permissions: WritePermissions,
        router: Arc<Router>,
        attachment: Attachment,
    ) -> io::Result<Running> {
        let Self { runner, backend, context, .. } = *self;
        let root = runner.workspace.root();
        let layers = context.gate.layers();
        let part = match attachment.client {
            Some(_) => Part::GitCommand,
            None if attachment.without_git && permissions.git => Part::Line,
            None => Part::Whole,
        };
        let permissions = WritePermissions { git: permissions.git && !attachment.without_git, ..permissions };

        let layout = runner.git.agreed_layout(context).await?;
        let (ground, scan, mut covers) = {
            let mut protection = lock(&backend.protection);
            protection.set_common(layout.common());
            let scan = protection.scan(&layers);
            let covers = protection.covers(&scan, permissions).map_err(io::Error::other)?;
            (protection.ground.clone(), scan, covers)
        };
        if !backend.has_broker {
            covers.extend(self.unsaved_covers().await);
        }
        let view = runner.view(backend, layout, &mut covers, permissions, &layers, part).await?;
        let masks = backend.masks_for(&covers, &view.layout)?;
        let lease = backend.lease(router.clone())?;
        let (streams, output) = piped_streams()?;
        let mut plan = Plan { words: words.to_vec(), ..self.mounts(&covers, &view, &masks).await? };
        plan.environment = self.environment(words, &view, &lease, &attachment)?;
        plan.covers.append(attachment.mounts);
        let (folder, streams) = attachment.client.unwrap_or((root.to_owned(), streams));
        plan.folder = folder;

        let brokering = backend.has_broker.then(|| {
            let outside = plan.mounts.clone();
            let guard = PolicyGuard {
                workspace: runner.workspace.clone(),
                layers: layers.clone(),
                permissions,
                covers: covers_by_path(root, &covers, &plan),
                pinned: pinned(&ground, &scan),
                is_writable_outside: Box::new(move |path| outside.lets_write(path)),
                ground,
                scan: scan.clone(),
                writes: self.writes.clone(),
                linked_files: None,
            };
            let roots = [root].into_iter().chain(view.layout.common()).map(Path::to_owned).collect();
            backend.brokering(roots, guard, self.writes.held.clone())
        });
        if !backend.has_broker && part == Part::Whole {
            self.writes.recorder.cannot_write(covers.closed_whole());
        }
        let scratch = backend.scratch_folders();
        scratch.iter().for_each(|folder| scratch::unlock(folder));
        let writable = [root.to_owned()].into_iter().chain(scratch).chain(runner.settings.writable.iter().cloned());
        let meter = Meter::new(runner.settings.limits, writable);
        let watchers = Watchers { writes: brokering, sockets: lease.follow() };
        let process = backend.launcher.start(&plan, streams, Some(watchers)).await?;
        Ok(Running {
            process,
            output,
            router,
            confinement: Some(Confinement { meter, masks, scan, view, _lease: lease }),
        })
    }

    /// A plan with its mounts filled in.
    async fn mounts(&self, covers: &Covers, view: &View, masks: &Masks) -> io::Result<Plan> {
        let backend = self.backend;
        let root = self.runner.workspace.root();
        let mut mounts = backend.base.clone();
        mounts.append(view.below.clone());
        mounts.append(backend.shown.clone());
        mounts.show_as(&masks.git_folder(), Path::new(GIT_FOLDER));
        let pins =
            if backend.has_broker { Vec::new() } else { covers.pins().into_iter().map(|pin| root.join(pin)).collect() };
        let workspace = WorkspaceMount { root: root.to_owned(), is_writable: !backend.has_broker, pins };

        let sizes = if view.writes.git { recorded_sizes(root, covers, &view.layout).await } else { Sizes::new() };
        let mut over = Mounts::default();
        for (relative, cover) in &covers.mounts {
            let path: PathBuf = root.join(relative).components().collect();
            match cover {
                Cover::Hidden => over.show_as(&masks.file(&path, relative, sizes.get(relative).copied())?, &path),
                Cover::AllHidden(_) => over.show_as(&masks.folder(relative), &path),
                Cover::Empty => over.blank(&path),
                // The broker keeps to these by itself. Only a git folder outside the workspace must still be shown.
                _ if backend.has_broker && view.layout.common() != Some(&path) => {}
                Cover::Writable if !backend.has_broker => over.share(&path),
                Cover::ReadOnly | Cover::Writable => over.show(&path),
            }
        }
        for (file, content) in masks.overrides(root, &view.layout, view.writes.git)? {
            over.show_as(&backend.file_with(&content)?, &file);
        }
        over.append(view.above.clone());
        // Git would commit what it can read, so a command that may write to a repository gets the stand-ins.
        for file in covers.hidden_files().filter(|file| !view.writes.git && view.revealed.contains(file)) {
            over.show(&root.join(file));
        }
        Ok(Plan { mounts, workspace: Some(workspace), covers: over, ..Plan::default() })
    }

    fn environment(
        &self,
        words: &[String],
        view: &View,
        lease: &Lease,
        attachment: &Attachment,
    ) -> io::Result<Environment> {
        let backend = self.backend;
        let mut environment = self.runner.environment(view.writes.git_only);
        if let Some(path) = environment.get_mut(OsStr::new("PATH")) {
            let last = self.linters().filter(|_| view.writes.git_only);
            let folders = attachment.path.iter().cloned().chain(std::env::split_paths(path)).chain(last);
            *path = std::env::join_paths(folders).map_err(io::Error::other)?;
        }
        let layers = self.context.gate.layers();
        let rules = layers.file.rules(CONNECT).iter().map(|rule| rule.scope());
        let means_host =
            words.iter().cloned().chain(rules).chain(backend.tools.texts()).any(|text| mentions_loopback(&text));
        environment.extend(lease.variables(means_host).into_iter().map(|(name, value)| (name.into(), value.into())));
        trust::point(&mut environment);
        backend.credentials.give_stand_ins(&mut environment);
        backend.tools.apply(&mut environment)?;
        environment.insert("HOME".into(), HOME.into());
        environment.insert("GIT_CONFIG_GLOBAL".into(), view.git_mode.config().into());
        if view.layout.top.is_some() {
            // The workspace is a mount of its own, at whose edge git would stop looking for the repository.
            environment.insert("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into());
        }
        environment.extend(attachment.variables.clone());
        Ok(environment)
    }

    /// Hooks run the project's code anyway, and need its linters. Last on `PATH`, these cannot pose as git.
    fn linters(&self) -> Option<PathBuf> {
        let folder = system::virtual_environment(self.runner.workspace.root())?.join("bin");
        // Git would take a program named so for a part of itself, such as a remote helper.
        let is_plain = |entry: io::Result<std::fs::DirEntry>| {
            entry.is_ok_and(|it| !it.file_name().as_encoded_bytes().starts_with(b"git-"))
        };
        (self.backend.has_hooks() && folder.read_dir().ok()?.all(is_plain)).then_some(folder)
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
    for (path, cover) in &covers.mounts {
        // A file that is open to git may still have a copy without its logins over it.
        if *cover != Cover::Writable || path.is_absolute() || !all.contains_key(path) {
            all.insert(path.clone(), cover.clone());
        }
    }
    all
}
