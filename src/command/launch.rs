//! Makes the plan for one command's sandbox, and starts it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::Backend;
use super::coverage::Coverage;
use super::covers::{Cover, Covers};
use super::guard::{PolicyGuard, pinned};
use super::masks::{GIT_FOLDER, Masks, late_stand_in};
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
use crate::gate::Intent;
use crate::git::{Content, GitNeeds, Helper, Mounted, Wanted, as_judged, stat_of};
use crate::host::Question;
use crate::network::{Lease, Router, mentions_loopback, trust};
use crate::sandbox::system::{self, Environment};
use crate::sandbox::{Brokering, HOME, Meter, Mounts, Plan, Process, Watchers, WorkspaceMount, piped_streams, scratch};
use crate::workspace::credentials::without_logins;

/// Past this many mounts, files with no copy are protected by their folders.
const MAX_UNSAVED: usize = 500;
pub const STORED_A_SECRET: &str = "a version of a hidden file has been stored in git";

/// What is to run, and what the gate has allowed it.
#[derive(Clone, Copy)]
pub struct Errand<'a> {
    pub words: &'a [String],
    /// Where it starts.
    pub folder: &'a Path,
    pub needs: &'a GitNeeds,
    /// It may write where the person's layers would ask.
    pub lifts_asks: bool,
    /// It runs on while the person works, so the broker opens the files that it reads too.
    pub is_background: bool,
}

impl Errand<'_> {
    /// As the person would type it.
    pub fn line(&self) -> String {
        match self.words {
            [_, _, option, line] if option == "-c" => line.clone(),
            words => words.join(" "),
        }
    }

    pub fn spells_git(&self) -> bool {
        self.words.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric())).any(|word| word == "git")
    }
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
        let (process, output) = Process::spawn(command, Vec::new())?;
        Ok(Running { process, output, router, confinement: None })
    }
}

struct Launch<'a> {
    runner: &'a Runner,
    backend: &'a Backend,
    errand: Errand<'a>,
    writes: &'a Arc<Writes>,
    context: &'a CallContext,
}

impl Launch<'_> {
    async fn start(&self, router: Arc<Router>) -> io::Result<Running> {
        let Self { runner, backend, errand, context, .. } = *self;
        let root = runner.workspace.root();
        let layers = context.gate.layers();
        let layout = runner.git.agreed_layout(context).await?;
        let user = runner.git.user_config();
        let (ground, scan, mut covers) = {
            let mut protection = lock(&backend.protection);
            protection.set_hooks(&user.hooks);
            let scan = protection.scan(&layers);
            let covers = protection.covers(&scan, errand.lifts_asks).map_err(io::Error::other)?;
            (protection.ground.clone(), scan, covers)
        };
        if !backend.has_broker {
            covers.extend(self.unsaved_covers().await);
        }
        let view = runner.view(backend, layout, &scan, &mut covers, &layers);
        let masks = backend.masks_for(&covers, user)?;
        let (mut plan, mounted) = self.mounts(&covers, &view, &masks).await?;
        if mounted.hides_more {
            runner.jobs.stop_and_forget_all(STORED_A_SECRET).await;
        }
        let help = |stand_ins| {
            Helper::new(
                runner.git.clone(),
                stand_ins,
                backend.launcher.clone(),
                router.clone(),
                errand.needs,
                &mounted,
                context,
            )
        };
        let helper = backend.stand_ins.clone().map(help).transpose()?;
        let lease = backend.lease(router.clone())?;
        let means_host = self.means_host();
        plan.environment = self.environment(&view, &lease, means_host)?;
        plan.environment.extend(helper.iter().flat_map(Helper::variables));

        let brokering = backend.has_broker.then(|| {
            let outside = Mounts([plan.mounts.0.clone(), mounted.copies.0.clone()].concat());
            let script = Intent::plain(Call::with(GIT_WRITE, "subcommand", "script"));
            let guard = PolicyGuard {
                workspace: runner.workspace.clone(),
                layers: layers.clone(),
                git: runner.git.clone(),
                made_repositories: backend.made_repositories.clone(),
                lifts_asks: errand.lifts_asks,
                may_write_git: errand.needs.may_write || context.gate.would_allow(&script),
                covers: covers_by_path(root, &covers, &plan),
                pinned: pinned(&ground),
                is_writable_outside: Box::new(move |path| outside.lets_write(path)),
                ground,
                revealed: view.revealed.clone(),
                writes: self.writes.clone(),
                linked_files: None,
            };
            let stand_in = errand.is_background.then(late_stand_in);
            Brokering { stand_in, ..backend.brokering(mounted.folders.clone(), guard, self.writes.held.clone()) }
        });
        if !backend.has_broker {
            let copied = mounted.folders.iter().filter_map(|folder| Some(folder.strip_prefix(root).ok()?.to_owned()));
            self.writes.recorder.cannot_write(covers.closed_whole().into_iter().chain(copied).collect());
        }
        let scratch = backend.scratch_folders();
        scratch.iter().for_each(|folder| scratch::unlock(folder));
        let writable = [root.to_owned()].into_iter().chain(scratch).chain(runner.settings.writable.iter().cloned());
        let meter = Meter::new(runner.settings.limits, writable);
        let coverage = Coverage::new(layers, view.folders, view.revealed, view.hidden);
        let (streams, output) = piped_streams()?;
        let process = backend
            .launcher
            .start(&plan, streams, Some(Watchers { writes: brokering, sockets: lease.follow() }))
            .await?;
        let sandbox =
            Sandbox { plan, masks, coverage, helper, means_host, notes: mounted.notes, notes_on_failure: view.notes };
        let confinement = Confinement { meter, sandbox: Arc::new(sandbox), _lease: lease };
        Ok(Running { process, output, router, confinement: Some(confinement) })
    }

    /// A plan with all but its variables, and the private copies that it has.
    async fn mounts(&self, covers: &Covers, view: &View, masks: &Masks) -> io::Result<(Plan, Mounted)> {
        let Self { runner, backend, errand, context, .. } = *self;
        let root = runner.workspace.root();
        let (mut over, seen) = self.covering(covers, view, masks)?;
        let hidden = seen.into_iter().filter_map(|(file, shown)| Some((file, stat_of(&shown.metadata().ok()?))));
        let wanted = Wanted {
            locations: view.repositories.clone(),
            layers: &context.gate.layers(),
            hidden: &hidden.collect(),
            alternates: &view.layout.stores,
            uses_git: errand.spells_git(),
        };
        let mounted = backend.copies.prepare(wanted, context).await;
        over.append(mounted.copies.clone());
        over.append(self.without_logins(covers, view)?);

        let mut mounts = backend.base.clone();
        mounts.append(view.below.clone());
        mounts.append(backend.shown.clone());
        let holds_nothing_of_ours =
            |folder: &&PathBuf| runner.workspace.protected().iter().all(|own| !own.starts_with(folder));
        runner
            .git
            .user_config()
            .global_hooks
            .iter()
            .filter(holds_nothing_of_ours)
            .for_each(|folder| mounts.show(folder));
        mounts.show_as(&masks.git_folder(), Path::new(GIT_FOLDER));
        mounts.append(mounted.stores.clone());
        mounts.append(backend.stand_ins.as_ref().map(|stand_ins| stand_ins.mounts()).unwrap_or_default());

        let mut pinned = covers.clone();
        pinned.extend(
            mounted
                .folders
                .iter()
                .filter_map(|folder| Some((folder.strip_prefix(root).ok()?.to_owned(), Cover::ReadOnly))),
        );
        let pins = pinned.pins().into_iter().filter(|_| !backend.has_broker).map(|pin| root.join(pin)).collect();
        let workspace = Some(WorkspaceMount { root: root.to_owned(), is_writable: !backend.has_broker, pins });
        let plan = Plan {
            mounts,
            workspace,
            covers: over,
            folder: errand.folder.to_owned(),
            words: errand.words.to_vec(),
            ..Plan::default()
        };
        Ok((plan, mounted))
    }

    /// The mounts for the covers, and for each hidden file the one that commands see in its place.
    fn covering(
        &self,
        covers: &Covers,
        view: &View,
        masks: &Masks,
    ) -> io::Result<(Mounts, BTreeMap<PathBuf, PathBuf>)> {
        let root = self.runner.workspace.root();
        let mut over = Mounts::default();
        let mut seen = BTreeMap::new();
        for (relative, cover) in &covers.mounts {
            let path: PathBuf = root.join(relative).components().collect();
            match cover {
                Cover::Hidden => {
                    let stand_in = masks.file(&path, relative)?;
                    over.show_as(&stand_in, &path);
                    seen.insert(path, stand_in);
                }
                Cover::AllHidden(files) => {
                    over.show_as(&masks.folder(relative), &path);
                    seen.extend(files.iter().map(|file| (root.join(file), masks.folder(file))));
                }
                Cover::Empty => over.blank(&path),
                // The broker keeps to these by itself.
                _ if self.backend.has_broker => {}
                Cover::Writable => over.share(&path),
                Cover::ReadOnly => over.show(&path),
            }
        }
        for file in covers.hidden_files().map(|file| root.join(file)).filter(|file| view.revealed.contains(file)) {
            over.show(&file);
            seen.insert(file.clone(), file);
        }
        Ok((over, seen))
    }

    /// Covers those of git's files with a login that no private copy stands for.
    fn without_logins(&self, covers: &Covers, view: &View) -> io::Result<Mounts> {
        let root = self.runner.workspace.root();
        let user = self.runner.git.user_config();
        // A file elsewhere must not come into view because a repository includes it.
        let included =
            user.hooks.iter().filter(|file| file.starts_with(root) && !self.runner.git.is_copied(file)).cloned();
        let of_tools = view
            .tools_repositories
            .iter()
            .flat_map(|git| ["config", "FETCH_HEAD", "logs/HEAD"].map(|name| git.join(name)));
        let layers = self.context.gate.layers();
        let secrets = self.runner.secrets();
        let mut over = Mounts::default();
        for file in included.chain(of_tools).filter(|file| file.canonicalize().is_ok_and(|real| real == *file)) {
            let Some(struck) = Content::at(&file).ok().flatten().and_then(|it| without_logins(it.bytes())) else {
                continue;
            };
            let name = as_judged(root, &file);
            // Git needs the other settings of a file that only its logins hide.
            let stays_hidden = covers.hidden_files().any(|hidden| root.join(hidden) == file)
                && (layers.hides(&name) || secrets.in_content(&file, &struck).is_hidden(&layers, &name));
            if !stays_hidden {
                over.show_as(&self.backend.file_with(&struck)?, &file);
            }
        }
        Ok(over)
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
