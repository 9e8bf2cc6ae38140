//! Settles one command: first what it changed in the private copies of repositories, and then its files.
//!
//! Git comes first, because a file's old content is safe only once the commit or the stash that holds it has arrived.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::AsyncReadExt;

use super::backend::Backend;
use super::runner::Runner;
use super::sandbox::Sandbox;
use super::writes::Writes;
use crate::changes::{GitOutcome, Settled};
use crate::common::state::lock;
use crate::common::text::one_line;
use crate::executor::CallContext;
use crate::git::{Carried, Helper, OBEYED_LATER, Occasion, Witness};
use crate::host::{Event, Question};
use crate::network::Router;
use crate::sandbox::{Mounts, Plan, Watchers, piped_streams, system};

/// For a remote to list its refs.
const LISTING_TIME: Duration = Duration::from_secs(120);
const MAX_LISTING_BYTES: u64 = 256 << 20;

/// A command that has ended, or a background command at a pause.
pub struct Settling<'a> {
    pub writes: &'a Writes,
    /// Nothing if it ran unconfined, or if the copies are in use by another command.
    pub sandbox: Option<&'a Sandbox>,
    pub router: &'a Arc<Router>,
    pub switches: Switches,
}

/// Whether all that a line does is to move between the person's own versions, in which the task policy has no say.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Switches {
    #[default]
    No,
    /// It only stashes, brings a stash back, or switches branches.
    Yes,
    /// It has a `git checkout`, which may also take single files from anywhere.
    IfHeadMoves,
}

impl Runner {
    /// Gives what to tell the model of git and of the files, and the files that were refused.
    pub(super) async fn settle(&self, settling: Settling<'_>, context: &CallContext) -> Settled {
        let writes = settling.writes;
        let mut carried = self.carry_back(&settling, context).await;
        let mut notes = std::mem::take(&mut carried.notes);
        notes.extend(self.adopt_made_repositories(writes));

        let switched = || self.git.has_switched_to_persons(&carried.steps);
        let free_of_task = match settling.switches {
            Switches::No => false,
            Switches::Yes => settling.sandbox.is_some() && switched() != Some(false),
            Switches::IfHeadMoves => switched() == Some(true),
        };
        let question = carried.question(&self.git);
        let outcome = GitOutcome {
            free_of_task,
            new_objects: std::mem::take(&mut carried.new_objects),
            was_declined: carried.was_declined,
            displaced: std::mem::take(&mut carried.displaced),
            question: question.clone(),
        };
        let Settled { notes: of_files, put_back, answer } =
            self.changes.settle(&writes.recorder, writes.take_held(), outcome, context).await;
        notes.extend(of_files);

        let is_agreed = match (answer, question) {
            (None, Some(detail)) => context.confirm(settings_question(detail)).await,
            (answer, _) => answer == Some(true),
        };
        let unstaged = carried
            .follow_files(&self.git, &put_back)
            .err()
            .map(|error| format!("git's records could not be put back with the files: {error}"));
        for text in carried.answer(&self.git, is_agreed).into_iter().chain(unstaged) {
            context.event(Event::Warning { text: text.clone() });
            notes.push(text);
        }
        self.changes.record_steps(carried.steps);
        Settled { notes, put_back, answer }
    }

    async fn carry_back(&self, settling: &Settling<'_>, context: &CallContext) -> Carried {
        let Some((backend, sandbox)) = self.backend().zip(settling.sandbox) else { return Carried::default() };
        let helper = sandbox.helper.as_ref();
        let witness = CommandWitness { runner: self, backend, sandbox, settling, context };
        let occasion = Occasion {
            context,
            witness: &witness,
            unjudged: helper.map_or(Some("script"), Helper::unjudged),
            names_ref_work: helper.is_some_and(Helper::names_ref_work),
            has_reached_remote: helper.is_some_and(Helper::has_reached_remote),
            has_pushed: helper.is_some_and(Helper::has_pushed),
            runs_on: !settling.writes.recorder.gone.is_cancelled(),
        };
        backend.copies.carry_back(&occasion).await
    }

    /// For the repositories that the command wrote with no copy. Gives what to tell the model.
    fn adopt_made_repositories(&self, writes: &Writes) -> Vec<String> {
        let Some(backend) = self.backend() else { return Vec::new() };
        let mut notes = Vec::new();
        for file in std::mem::take(&mut *lock(&writes.alternates)) {
            let name = one_line(&file.to_string_lossy());
            match self.git.mend_alternates(&file) {
                Ok(false) => {}
                Ok(true) => notes.push(format!(
                    "the clone shares the objects of its source through {name}, as after `git clone --shared`"
                )),
                Err(error) => {
                    notes.push(format!("the clone works only for commands, since {name} could not be mended: {error}"));
                }
            }
        }
        for folder in std::mem::take(&mut *lock(&writes.repositories)) {
            let path = self.workspace.root().join(&folder);
            if path.join("HEAD").is_file() && !self.changes.is_tools_repository(&folder) {
                let noted = self.changes.note_repository(&folder).and_then(|()| self.git.note_as_made(&path));
                if let Err(error) = noted {
                    notes.push(format!("git cannot read {}: {error}", one_line(&folder.to_string_lossy())));
                }
            }
            backend.made_repositories.settle(folder, &path);
        }
        notes
    }
}

fn settings_question(detail: String) -> Question {
    Question {
        title: "Keep the command's changes to git's settings and hooks?".to_owned(),
        detail,
        is_diff: true,
        reasons: vec![OBEYED_LATER.to_owned()],
        ..Question::default()
    }
}

/// Tells git's carrying back what the command did to files, and runs git for it in a sandbox.
struct CommandWitness<'a> {
    runner: &'a Runner,
    backend: &'a Backend,
    sandbox: &'a Sandbox,
    settling: &'a Settling<'a>,
    context: &'a CallContext,
}

impl CommandWitness<'_> {
    fn relative(&self, file: &Path) -> Option<PathBuf> {
        file.strip_prefix(self.runner.workspace.root()).ok().map(Path::to_owned)
    }

    /// Runs `git ls-remote` with the command's mounts and allowances, but with no repository and so no setting of its.
    async fn list_refs(&self, helper: &Helper, url: &str, folder: &Path) -> io::Result<Option<String>> {
        let git = self.runner.git.git().program()?;
        let words = [&git.path().to_string_lossy(), "ls-remote", "--", url].map(String::from).into();
        let mut plan = Plan { words, folder: folder.to_owned(), ..self.sandbox.plan.clone() };
        let lease = self.backend.lease(self.settling.router.clone())?;
        plan.environment.extend(
            lease.variables(self.sandbox.means_host).into_iter().map(|(name, value)| (name.into(), value.into())),
        );
        plan.environment
            .extend(system::bare_environment(self.runner.workspace.root()).remove_entry(std::ffi::OsStr::new("PATH")));
        plan.environment.insert("GIT_DIR".into(), "/nonexistent".into());
        let ([input, output, _], listing) = piped_streams()?;
        let streams = [input, output, std::fs::File::create("/dev/null")?.into()];
        let watchers = Watchers { writes: None, sockets: lease.follow() };
        let mut process = self.backend.launcher.start(&plan, streams, Some(watchers)).await?;
        let listed = async {
            let mut text = Vec::new();
            listing.take(MAX_LISTING_BYTES).read_to_end(&mut text).await?;
            Ok((process.wait().await? == 0).then(|| String::from_utf8_lossy(&text).into_owned()))
        };
        let listed =
            helper.serve(self.context.cancel.run_until_cancelled(tokio::time::timeout(LISTING_TIME, listed))).await;
        process.end().await;
        listed.ok_or(io::ErrorKind::Interrupted)??
    }
}

impl Witness for CommandWitness<'_> {
    fn file_before(&self, file: &Path) -> io::Result<Option<Vec<u8>>> {
        let path = self.relative(file).ok_or(io::ErrorKind::NotFound)?;
        self.runner.changes.content_before(&self.settling.writes.recorder, &path)
    }

    fn has_changed(&self, file: &Path) -> bool {
        self.relative(file).is_some_and(|path| self.settling.writes.recorder.has_changed(&path))
    }

    fn is_approved(&self, file: &Path) -> bool {
        self.relative(file).is_some_and(|path| self.settling.writes.recorder.is_approved(&path))
    }

    fn own_commits(&self) -> Vec<String> {
        self.runner.changes.own_commits()
    }

    fn before_index_changes(&self) {
        self.runner.changes.remember_what_is_tracked();
    }

    fn refs_at<'a>(&'a self, url: &'a str, folder: &'a Path) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            // The helper of a command that still runs is busy with that.
            let helper = self.sandbox.helper.as_ref().filter(|_| self.settling.writes.recorder.gone.is_cancelled())?;
            let url = helper.reached(url, folder)?;
            // A remote that cannot be asked confirms nothing.
            let listed = self.list_refs(helper, &url, folder).await;
            listed.inspect_err(|error| tracing::debug!(%error, "a remote's refs could not be listed")).ok()?
        })
    }

    fn confined_git(&self, extra: Mounts) -> io::Result<Command> {
        let git = self.runner.git.git().program()?;
        let mut mounts = self.backend.mounts_for(git.path());
        mounts.append(extra);
        let words = vec![git.path().to_string_lossy().into_owned()];
        let environment = system::bare_environment(self.runner.workspace.root());
        self.backend.launcher.offline(&Plan { mounts, environment, words, ..Plan::default() })
    }
}
