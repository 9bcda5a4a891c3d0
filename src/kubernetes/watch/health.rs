//! How one watch is doing: its metrics, its backoff, and a log line when that changes.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tracing::{info, warn};

use crate::{
    api::retry,
    kubernetes::{Error, error::Refusal},
    random,
    telemetry::Metrics,
};

const MAX_BACKOFF: Duration = Duration::from_secs(5);

pub struct Health {
    kind: &'static str,
    metrics: Arc<Metrics>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    failures: u32,
    last_tolerated: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Starting,
    Absent,
    Up,
    Down,
}

impl Health {
    pub fn new(kind: &'static str, metrics: Arc<Metrics>) -> Self {
        Self {
            kind,
            metrics,
            state: Mutex::default(),
        }
    }

    /// Returns whether the state changed.
    pub fn absent(&self) -> bool {
        let mut state = self.state();
        let is_changed = state.phase != Phase::Absent;
        *state = State {
            phase: Phase::Absent,
            ..State::default()
        };
        if is_changed {
            info!(kind = self.kind, "the CRD is not installed");
            self.metrics.watch_up(self.kind, None);
        }
        is_changed
    }

    pub fn listing(&self) {
        let mut state = self.state();
        if state.phase == Phase::Absent {
            info!(kind = self.kind, "the CRD is installed");
            state.phase = Phase::Starting;
        }
        if state.phase == Phase::Starting {
            self.metrics.watch_up(self.kind, Some(false));
        }
    }

    /// A watch has opened, which it does only after a whole list.
    pub fn watching(&self) {
        self.heard();
        let mut state = self.state();
        if state.phase == Phase::Down {
            info!(kind = self.kind, "the watch is up again");
        }
        state.phase = Phase::Up;
        self.metrics.watch_up(self.kind, Some(true));
    }

    /// The server has sent something on the watch, if only a bookmark or an error.
    pub fn heard(&self) {
        self.metrics.watch_contact(self.kind);
    }

    /// Resets the backoff, once the watch has delivered an object or run to its timeout. Merely
    /// opening does not count.
    pub fn delivered(&self) {
        self.heard();
        let mut state = self.state();
        state.failures = 0;
        state.last_tolerated = None;
    }

    /// Counts a watch that `error` has ended.
    pub fn restarted(&self, error: &Error) {
        let cause = if error.refusal() == Some(Refusal::Expired) {
            "expired"
        } else if error.is_timeout() {
            "silent"
        } else {
            "error"
        };
        self.metrics.watch_restarted(self.kind, cause);
    }

    /// Whether to skip the report and the backoff for this error. False if errors come in a row.
    pub fn tolerate(&self) -> bool {
        let last = self.state().last_tolerated.replace(Instant::now());
        last.is_none_or(|last| last.elapsed() > MAX_BACKOFF * 2)
    }

    /// Returns how long to wait.
    pub fn failed(&self, error: &Error) -> Duration {
        let mut state = self.state();
        if state.phase != Phase::Down {
            warn!(kind = self.kind, %error, "the watch is down");
            self.metrics.watch_up(self.kind, Some(false));
        }
        state.phase = Phase::Down;
        state.failures = state.failures.saturating_add(1);
        retry::backoff(state.failures, MAX_BACKOFF, random::fraction())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
