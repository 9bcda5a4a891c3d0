//! The ClusterAccess, which shows users the state of their Cluster.

mod conditions;
mod health;
mod report;
mod summary;
mod transition;

pub use self::{conditions::condition, report::*, summary::*, transition::*};
use super::{
    Desired, Input, Part, Policy, Verdict, agent::presence, ledger::Ledgers, revocation, want,
};
use crate::{
    api::{Condition, ConditionType, Problem, Role, Stage, State, Status},
    model::Cluster,
};

pub(super) struct StatusPlan {
    pub part: Part,
    pub verdict: Verdict,
}

/// `unhealthy` is the first problem of any feature that lets a credential go stale.
pub(super) fn plan(
    input: &Input,
    cluster: &Cluster,
    report: &Report,
    ledgers: &Ledgers,
    unhealthy: Option<&Problem>,
) -> StatusPlan {
    let before = input.status();
    let placeholder_is_next = report.blocker.is_none() && report.secrets.kubeconfig.is_none();
    let may_create = input.policy(Role::Access) == Policy::Maintain
        && !cluster.paused
        && cluster.deleted_at.is_none();
    let mut part = if may_create && !placeholder_is_next {
        want::present(input, Role::Access, input.base_fields(Role::Access))
    } else {
        Part::done()
    };

    let revoked = revocation::of_cluster(input, cluster, ledgers);
    let unhealthy = unhealthy.or(part.unhealthy.as_ref());
    let status = conditions::next(input, cluster, report, revoked, unhealthy);
    let verdict = Verdict {
        summary: summary(input, cluster, report, &status),
        problem: status
            .condition(ConditionType::Ready)
            .and_then(Condition::as_problem),
        stages: Stage::ALL.map(|stage| (stage, report.stage(stage))),
    };

    // Whoever revokes waits for the answer, also while the Cluster is paused.
    let has_new_answer = status.observed_revoke != before.observed_revoke
        || status.condition(ConditionType::Revoked) != before.condition(ConditionType::Revoked);
    if (!cluster.paused || has_new_answer) && !placeholder_is_next && status != *before {
        part.desired.push(Desired::Status(Box::new(status)));
    }
    StatusPlan { part, verdict }
}

fn summary(input: &Input, cluster: &Cluster, report: &Report, status: &Status) -> Summary {
    let unhealthy = status.condition(ConditionType::Healthy).and_then(|health| {
        // With no ClusterAccess there is no transition time, so count from the Cluster's creation.
        let since = input
            .owned(Role::Access)
            .map_or(cluster.created_at, |_| health.last_transition_time);
        Some(Unhealthy {
            reason: health.problem()?,
            since,
        })
    });
    let kubeconfig_expired_at = match status.condition(ConditionType::KubeconfigReady) {
        Some(condition) if report.state == State::Expired => Some(condition.last_transition_time),
        _ => None,
    };
    Summary {
        state: report.state,
        reason: status
            .condition(ConditionType::Ready)
            .and_then(Condition::problem),
        since: cluster.created_at,
        unhealthy,
        kubeconfig_expired_at,
        kubeconfig_expires_at: status.kubeconfig_expires_at,
        tokens_expire_at: status.tokens_expire_at,
        agent_version: presence::version(input),
        rollout: report.rollout,
    }
}
