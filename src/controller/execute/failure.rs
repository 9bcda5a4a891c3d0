//! How a step's failure is classified and logged.

use crate::{
    api::{Key, Reason},
    controller::{
        memory::{Failure, Memory, Outcome},
        pass::Step,
    },
    kubernetes::{Error, ErrorKind},
};

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_timeout() {
            Self::Timeout(Reason::KubernetesError.because(error))
        } else if error.kind() == ErrorKind::NamespaceTerminating {
            Self::Other(Reason::NamespaceTerminating.because(error))
        } else {
            Self::Other(Reason::KubernetesError.because(error))
        }
    }
}

/// The first failure in a row is a warning. Conflicts and repeats are routine.
pub fn log(cluster: &Key, step: &Step, outcome: &Outcome, memory: &Memory) {
    match &outcome.failure {
        None => tracing::debug!(%cluster, %step, "done"),
        Some(Failure::Other(problem) | Failure::Timeout(problem))
            if !memory.retries.has_failed(step.task()) =>
        {
            tracing::warn!(%cluster, %step, reason = %problem.reason, "{}", problem.message);
        }
        Some(Failure::Other(problem) | Failure::Timeout(problem) | Failure::Conflict(problem)) => {
            tracing::debug!(%cluster, %step, reason = %problem.reason, "{}", problem.message);
        }
    }
}
