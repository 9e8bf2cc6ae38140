//! The [`Gate`] itself: the layers in force, and what it remembers from call to call.

use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::watch;

use super::audit::Audit;
use super::grants::GrantStores;
use super::judgement::Judgement;
use super::layers::Layers;
use super::marks::Mark;
use super::refusal::Refusal;
use super::waiting;
use crate::common::call::Call;
use crate::common::state::{List, lock};
use crate::host::Host;
use crate::policy::Verdict;

/// Holds the layers of one agent or front end, and acts on their verdicts. Its methods are spread over this folder.
pub struct Gate {
    layers: Mutex<Arc<Layers>>,
    pub(super) host: Arc<dyn Host>,
    /// Has one receiver for each [`TaskHold`] that is alive.
    task_holds: watch::Sender<()>,
    /// See [`Self::last_judged`].
    pub(super) last: Mutex<Option<(Call, Judgement)>>,
    /// Held from judging an ask to recording its answer, so that a grant spares the questions queued behind it.
    pub(super) asking: tokio::sync::Mutex<()>,
    /// Where "always" is kept. Without it, "always" is not on offer.
    pub(super) stored_grants: OnceLock<GrantStores>,
    pub(super) audit: Option<Mutex<Audit>>,
    /// What the model has yet to hear, such as the words after a no that was about no call.
    pub(super) remarks: Mutex<Vec<String>>,
    /// Why a terminate rule ended the session.
    ended: OnceLock<String>,
    pub(super) unattended: Mutex<waiting::Unattended>,
    /// Set in a draft.
    pub(super) marks: OnceLock<List<Mark>>,
}

impl Gate {
    pub fn new(layers: Layers, host: Arc<dyn Host>) -> Self {
        Self {
            layers: Mutex::new(Arc::new(layers)),
            host,
            task_holds: watch::Sender::new(()),
            last: Mutex::default(),
            asking: Default::default(),
            stored_grants: OnceLock::new(),
            audit: None,
            remarks: Mutex::default(),
            ended: OnceLock::new(),
            unattended: Mutex::default(),
            marks: OnceLock::new(),
        }
    }

    /// Loads the grants that were given for always, and keeps new ones there.
    pub fn keep_grants_in(&self, store: GrantStores) -> std::io::Result<()> {
        let stored = [store.workspace.read()?, store.everywhere.read()?].concat();
        tracing::debug!(grants = stored.len(), "the stored grants are loaded");
        self.change(|layers| {
            for grant in stored {
                layers.grants.add(grant, true);
            }
        });
        self.stored_grants.get_or_init(|| store);
        Ok(())
    }

    pub fn host(&self) -> Arc<dyn Host> {
        self.host.clone()
    }

    /// The layers as they are now. Any change makes a new value, so identity tells whether one happened.
    pub fn layers(&self) -> Arc<Layers> {
        lock(&self.layers).clone()
    }

    /// Changes a copy of the layers and puts it in force. Whoever holds the old layers keeps them as they were.
    pub fn change<R>(&self, change: impl FnOnce(&mut Layers) -> R) -> R {
        let mut current = lock(&self.layers);
        let mut layers = Layers::clone(&current);
        let result = change(&mut layers);
        *current = Arc::new(layers);
        result
    }

    /// Why nothing further runs, once a terminate rule has decided a call.
    pub fn ended(&self) -> Option<String> {
        self.ended.get().cloned()
    }

    /// What every call gets once the session has ended.
    pub fn refusal_after_end(&self) -> Option<Refusal> {
        self.ended().map(|reason| Refusal { verdict: Verdict::Terminate, reason, asked: false })
    }

    /// Refuses everything from now on.
    pub fn end(&self, reason: String) {
        self.ended.get_or_init(|| reason);
    }

    /// Until the result is dropped, calls that the task layer binds wait, because it may be about to change.
    pub fn hold_task(&self) -> TaskHold {
        TaskHold(self.task_holds.subscribe())
    }

    /// Returns once no change to the task layer is under way.
    pub async fn task_settled(&self) {
        self.task_holds.closed().await;
    }

    /// The last call that was judged, and what each layer found.
    pub fn last_judged(&self) -> Option<(Call, Judgement)> {
        lock(&self.last).clone()
    }
}

/// See [`Gate::hold_task`].
pub struct TaskHold(#[expect(dead_code, reason = "only its being alive matters")] watch::Receiver<()>);
