//! How one watch is doing: its metrics, its backoff, and a log line when that changes.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tracing::{info, warn};

use crate::{api::retry, kubernetes::Error, random, telemetry::Metrics};

const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Restart {
    Silent,
    Expired,
    Error,
}

pub struct Health {
    kind: &'static str,
    metrics: Arc<Metrics>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    standing: Standing,
    is_listed: bool,
    is_watching: bool,
    failures: u32,
    last_setback: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Standing {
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

    /// Returns whether this is news.
    pub fn absent(&self) -> bool {
        let mut state = self.state();
        let is_news = state.standing != Standing::Absent;
        *state = State {
            standing: Standing::Absent,
            ..State::default()
        };
        if is_news {
            info!(kind = self.kind, "the CRD is not installed");
            self.metrics.watch_up(self.kind, None);
        }
        is_news
    }

    pub fn listing(&self) {
        let mut state = self.state();
        (state.is_listed, state.is_watching) = (false, false);
        if state.standing == Standing::Absent {
            info!(kind = self.kind, "the CRD is installed");
            state.standing = Standing::Starting;
        }
        if state.standing == Standing::Starting {
            self.metrics.watch_up(self.kind, Some(false));
        }
    }

    pub fn listed(&self) {
        self.advance(|state| state.is_listed = true);
    }

    pub fn watching(&self) {
        self.advance(|state| state.is_watching = true);
    }

    /// The watch has proved itself, by an event or by lasting its time. Opening is no proof, and
    /// nothing is while the list may still fail.
    pub fn delivered(&self) {
        self.advance(|state| {
            if state.is_listed {
                (state.failures, state.last_setback) = (0, None);
            }
        });
    }

    pub fn restarted(&self, cause: Restart) {
        let cause = match cause {
            Restart::Silent => "silent",
            Restart::Expired => "expired",
            Restart::Error => "error",
        };
        self.metrics.watch_restarted(self.kind, cause);
    }

    /// Lets a setback pass without a report or a pause, unless the last one was just now.
    pub fn excuse(&self) -> bool {
        let last = self.state().last_setback.replace(Instant::now());
        last.is_none_or(|last| last.elapsed() > MAX_BACKOFF * 2)
    }

    /// Returns how long to wait.
    pub fn failed(&self, error: &Error) -> Duration {
        let mut state = self.state();
        if state.standing != Standing::Down {
            warn!(kind = self.kind, %error, "the watch is down");
            self.metrics.watch_up(self.kind, Some(false));
        }
        state.standing = Standing::Down;
        state.is_watching = false;
        state.failures = state.failures.saturating_add(1);
        retry::backoff(state.failures, MAX_BACKOFF, random::fraction())
    }

    fn advance(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        self.metrics.watch_contact(self.kind);
        if state.is_listed && state.is_watching && state.standing != Standing::Up {
            if state.standing == Standing::Down {
                info!(kind = self.kind, "the watch is up again");
            }
            state.standing = Standing::Up;
            self.metrics.watch_up(self.kind, Some(true));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
