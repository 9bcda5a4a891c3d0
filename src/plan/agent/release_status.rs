//! What an installer, or Cluster API, says of its own work, relayed in `AgentConfigured`.

use std::fmt::Display;

use crate::{
    api::{Condition, ConditionType, Reason},
    model::{Cluster, ReleaseState},
    plan::{Input, Progress},
};

pub fn of_cluster(cluster: &Cluster) -> Progress {
    let Some(cause) = &cluster.failure else {
        return Progress::Done;
    };
    Reason::ClusterFailed
        .because(format_args!("Cluster API has failed the Cluster: {cause}"))
        .into()
}

/// `object` names the release, as in `HelmRelease org/prod-agent`.
pub fn of_release(input: &Input, object: impl Display, state: &ReleaseState) -> Progress {
    let before = input.status().condition(ConditionType::AgentConfigured);
    let had_failed = before.and_then(Condition::problem) == Some(Reason::AgentReleaseFailed);
    let problem = match state {
        // Each retry passes through `Progressing`, so keep the failure or the condition would flap.
        ReleaseState::Progressing if had_failed => return Progress::Pending,
        ReleaseState::Unreported | ReleaseState::Progressing | ReleaseState::Deployed => {
            return Progress::Done;
        }
        ReleaseState::Failed(cause) => {
            Reason::AgentReleaseFailed.because(format_args!("{object} is not ready: {cause}"))
        }
        ReleaseState::Stalled(cause) => Reason::AgentReleaseStalled.because(format_args!(
            "{object} has stalled, and is not tried again until it changes: {cause}"
        )),
        ReleaseState::Suspended => Reason::AgentReleaseSuspended.because(format_args!(
            "{object} is suspended, so the agent is neither installed nor updated. Resume it."
        )),
    };
    problem.into()
}
