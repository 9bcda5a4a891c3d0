//! What an installer, or Cluster API, says of its own work, relayed in `AgentConfigured`.

use std::fmt::Display;

use chrono::TimeDelta;

use super::presence;
use crate::{
    api::{Condition, ConditionType, Problem, Reason},
    model::{Cluster, ReleaseState, Time},
    plan::{Input, Part, Progress},
};

/// How long an installer may take to answer a change, or to fetch what it needs for it.
const GRACE: TimeDelta = TimeDelta::minutes(1);

/// Cluster API never takes a failure back, so it counts only until the agent shows the cluster alive.
pub fn of_cluster(input: &Input, cluster: &Cluster) -> Progress {
    match &cluster.failure {
        Some(cause) if !presence::has_agent(input) => Reason::ClusterFailed
            .because(format_args!("Cluster API has failed the Cluster: {cause}"))
            .into(),
        _ => Progress::Done,
    }
}

/// For an object that berth made, which its installer must also answer in time.
pub fn of_own(input: &Input, object: impl Display, state: &ReleaseState) -> Part {
    let ReleaseState::Unreported { since } = state else {
        return of_release(input, object, state);
    };
    let problem = Reason::InstallerSilent.because(format_args!(
        "Nobody has answered {object} for over a minute. Check that its controller runs, watches \
         this namespace, and has no filter that leaves it out."
    ));
    after_grace(input, *since, problem)
}

/// `object` names the release, as in `HelmRelease org/prod-agent`.
pub fn of_release(input: &Input, object: impl Display, state: &ReleaseState) -> Part {
    let not_ready = |cause: &str| {
        Reason::AgentReleaseFailed.because(format_args!("{object} is not ready: {cause}"))
    };
    match state {
        ReleaseState::Unreported { .. } | ReleaseState::Deployed => Part::done(),
        ReleaseState::Progressing => under_way(input),
        ReleaseState::Waiting { cause, since } => after_grace(input, *since, not_ready(cause)),
        ReleaseState::Failed(cause) => not_ready(cause).into(),
        ReleaseState::Stalled(cause) => Reason::AgentReleaseStalled
            .because(format_args!(
                "{object} has stalled, and is not tried again until it changes: {cause}"
            ))
            .into(),
        ReleaseState::Suspended => Reason::AgentReleaseSuspended
            .because(format_args!(
                "{object} is suspended, so the agent is neither installed nor updated. Resume it."
            ))
            .into(),
    }
}

fn after_grace(input: &Input, since: Time, problem: Problem) -> Part {
    let deadline = since + GRACE;
    if input.now < deadline {
        under_way(input).with_deadlines([deadline])
    } else {
        problem.into()
    }
}

/// Each retry looks like work under way, so a failure is kept, or the condition would flap.
fn under_way(input: &Input) -> Part {
    let before = input.status().condition(ConditionType::AgentConfigured);
    if before.and_then(Condition::problem) == Some(Reason::AgentReleaseFailed) {
        Part::pending()
    } else {
        Part::done()
    }
}
