//! The value that each feature returns, and the ways to combine two of them.

use super::{Call, Desired, Progress};
use crate::{api::Problem, model::Time};

/// One feature's share of a plan. The default asks for nothing, and is done.
#[must_use]
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// How far the world already is as this part wants it.
    pub progress: Progress,
    pub desired: Vec<Desired>,
    pub calls: Vec<Call>,
    /// The times at which this part would come out differently. Past ones are ignored.
    pub deadlines: Vec<Time>,
    /// The first problem that lets a credential go stale, or that keeps undoing a write.
    pub unhealthy: Option<Problem>,
}

impl Part {
    pub fn done() -> Self {
        Self::default()
    }

    pub fn pending() -> Self {
        Progress::Pending.into()
    }

    pub fn is_done(&self) -> bool {
        self.progress.is_done()
    }

    /// Asks for both at once, so that one which waits does not hold back the other.
    pub fn and(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.progress = self.progress.and(other.progress);
        self.desired.extend(other.desired);
        self.calls.extend(other.calls);
        self.deadlines.extend(other.deadlines);
        self.unhealthy = self.unhealthy.or(other.unhealthy);
        self
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::done(), Self::and)
    }

    /// Asks for `next` only once this part is done.
    pub fn then(self, next: impl FnOnce() -> Self) -> Self {
        if self.is_done() {
            self.and(next())
        } else {
            self
        }
    }

    /// Also asks for `other`, whose progress does not count.
    pub fn alongside(self, other: Self) -> Self {
        self.and(other.with_progress(Progress::Done))
    }

    pub fn with_progress(self, progress: impl Into<Progress>) -> Self {
        Self {
            progress: progress.into(),
            ..self
        }
    }

    /// See [`Progress::or_blocked`].
    pub fn or_blocked(self, otherwise: impl FnOnce() -> Problem) -> Self {
        Self {
            progress: self.progress.or_blocked(otherwise),
            ..self
        }
    }

    pub fn with_deadlines(mut self, deadlines: impl IntoIterator<Item = Time>) -> Self {
        self.deadlines.extend(deadlines);
        self
    }

    pub fn with_unhealthy(self, problem: Option<Problem>) -> Self {
        Self {
            unhealthy: self.unhealthy.or(problem),
            ..self
        }
    }
}

impl From<Progress> for Part {
    fn from(progress: Progress) -> Self {
        Self {
            progress,
            ..Self::default()
        }
    }
}

impl From<Problem> for Part {
    fn from(problem: Problem) -> Self {
        Progress::Blocked(problem).into()
    }
}
