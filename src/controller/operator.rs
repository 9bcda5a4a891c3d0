//! What all of the controller's tasks share.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::{sync::Notify, task::JoinSet};
use tokio_util::task::TaskTracker;

use super::{
    cache::{LevelState, Wakes, routine},
    options::Options,
    queue::{EventQueue, JoinQueue, PacedQueue, Permits, Queue, TbotQueue},
    state::OperatorState,
};
use crate::{
    api::{Key, Level},
    controller::memory::Feedback,
    kubernetes::{self, Client, Leadership},
    plan::Settings,
    telemetry::Metrics,
    teleport::LOCKS_PER_MINUTE,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Setup(#[from] kubernetes::SetupError),
    #[error("{0} (is --namespace-selector a valid label selector?)")]
    Watch(kubernetes::Error),
    #[error("{0}")]
    Unlisted(String),
    #[error("a background task died")]
    TaskDied,
}

/// These tasks end only with an error, which then ends the process.
pub type Tasks = JoinSet<Error>;

pub struct Operator {
    pub options: Options,
    state: Mutex<OperatorState>,
    pub queue: Queue,
    pub client: Client,
    pub placeholder_client: Client,
    pub leadership: Leadership,
    pub metrics: Arc<Metrics>,
    pub limits: Limits,
    pub tbot: TbotQueue,
    pub events: EventQueue,
    pub joins: JoinQueue,
    pub locks: PacedQueue,
    /// The levels whose kubeconfigs come from joins.
    pub levels: BTreeMap<Level, LevelState>,
    /// Passes and calls under way. Closed when the process is stopping.
    pub work: TaskTracker,
    /// Notified when a kind, or Teleport, becomes available or unavailable.
    pub availability: Notify,
    pub term_began: Notify,
    /// Notified when an enrolled Cluster leaves our scope, or comes back.
    pub scope_changed: Notify,
    /// Notified when a Cluster's standing in a rollout changes.
    pub rollout_changed: Notify,
}

/// Background calls queue here before their timeout starts. Each type has its own limit, so that
/// none waits behind another.
pub struct Limits {
    pub tokens: Permits,
    pub certificates: Permits,
    pub probes: Permits,
    pub revocations: Permits,
    /// Each Event under way takes a connection, and a fleet may have thousands of namespaces.
    pub events: Permits,
    /// User values can be a megabyte each, and many times that while they are parsed.
    pub user_values: Permits,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            tokens: Permits::new(12, 24),
            certificates: Permits::new(32, 64),
            // A tenant can make its cluster's probes hang, so several namespaces must fit.
            probes: Permits::new(16, 64),
            revocations: Permits::new(8, 16),
            events: Permits::new(1, 32),
            user_values: Permits::new(1, 2),
        }
    }
}

impl Operator {
    pub fn new(
        options: Options,
        config: &kube::Config,
        metrics: Arc<Metrics>,
        leadership: Leadership,
    ) -> Result<Arc<Self>, Error> {
        let client = || {
            Client::new(config, options.request_timeout, metrics.clone())
                .map(|client| client.fenced(leadership.clone()))
        };
        let instances = options.settings.instances();
        let levels = options.settings.levels.keys();
        Ok(Arc::new(Self {
            client: client()?,
            placeholder_client: client()?,
            levels: levels
                .map(|level| (level.clone(), LevelState::default()))
                .collect(),
            joins: JoinQueue::new(options.join_rate, instances),
            locks: PacedQueue::new(LOCKS_PER_MINUTE / instances),
            options,
            leadership,
            metrics,
            state: Mutex::default(),
            queue: Queue::default(),
            limits: Limits::default(),
            tbot: TbotQueue::default(),
            events: EventQueue::default(),
            work: TaskTracker::new(),
            availability: Notify::new(),
            term_began: Notify::new(),
            scope_changed: Notify::new(),
            rollout_changed: Notify::new(),
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.options.settings
    }

    /// Never held across an `await`. A panic ends the process, so poisoning cannot be seen.
    pub fn state(&self) -> MutexGuard<'_, OperatorState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn may_work(&self) -> bool {
        self.leadership.is_leader() && !self.work.is_closed()
    }

    pub async fn until(&self, holds: impl Fn(&OperatorState) -> bool) {
        loop {
            let availability = self.availability.notified();
            if holds(&self.state()) {
                return;
            }
            availability.await;
        }
    }

    pub fn wake(&self, state: &OperatorState, wakes: Wakes) {
        for (key, lane) in wakes {
            if let Some(lane) = state.lane(self.settings(), &key, lane) {
                self.queue.push(key, lane);
            }
        }
    }

    pub fn wake_everyone(&self, state: &OperatorState) {
        if self.queue.is_open() {
            self.wake(state, routine(state.cache.everyone()));
        }
    }

    pub fn availability_changed(&self, state: &OperatorState) {
        self.availability.notify_waiters();
        self.wake_everyone(state);
    }

    pub fn learn(&self, key: &Key, feedback: Feedback) {
        self.state().learn(key, feedback);
    }
}

pub fn forever(tasks: &mut Tasks, task: impl Future<Output = Infallible> + Send + 'static) {
    tasks.spawn(async { match task.await {} });
}
