//! The state of one piece of work. Each condition of the status is made from one of these.

use crate::api::Problem;

#[must_use]
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Done,
    /// The result is not known yet, so the condition keeps its last value.
    Pending,
    Blocked(Problem),
}

impl Progress {
    pub fn is_done(&self) -> bool {
        *self == Self::Done
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Blocked(problem) => Some(problem),
            Self::Done | Self::Pending => None,
        }
    }

    /// Gives the first problem, and is done only if both are.
    pub fn and(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Blocked(_), _) | (Self::Pending, Self::Done) => self,
            _ => other,
        }
    }

    pub fn all(each: impl IntoIterator<Item = Self>) -> Self {
        each.into_iter().fold(Self::Done, Self::and)
    }

    /// For work that is known to be unfinished. `Pending` would keep an earlier `True` condition.
    pub fn or_blocked(self, otherwise: impl FnOnce() -> Problem) -> Self {
        match self {
            Self::Blocked(_) => self,
            Self::Done | Self::Pending => Self::Blocked(otherwise()),
        }
    }
}

impl From<Problem> for Progress {
    fn from(problem: Problem) -> Self {
        Self::Blocked(problem)
    }
}

impl From<Option<Problem>> for Progress {
    fn from(problem: Option<Problem>) -> Self {
        problem.map_or(Self::Done, Self::Blocked)
    }
}
