//! The ClusterAccess, which shows users the state of their Cluster.

mod conditions;
mod health;
mod report;
mod summary;
mod transition;

use std::time::Duration;

use super::core::{Planner, Progress, Request, Step, Task, schedule};
use crate::{
    api::{ConditionType, Role, State, Status},
    model::{Cluster, Content},
};

pub use self::{conditions::condition, report::*, summary::*, transition::*};

/// How long the status waits for a background call, to avoid writing intermediate states.
const SETTLE_TIME: Duration = Duration::from_millis(500);

/// Keeps the ClusterAccess, and writes its status once all else has settled.
pub fn plan(planner: &mut Planner, cluster: &Cluster, report: &Report, before: &Status) -> Summary {
    let placeholder_is_next = report.blocker.is_none() && report.secrets.kubeconfig.is_none();
    let is_served = planner.seen.subject.served().is_some() && !cluster.paused;
    if !placeholder_is_next && is_served && cluster.deleted_at.is_none() {
        planner.ensure(Role::Access, planner.base_fields(Role::Access));
    }
    let access = planner.owned(Role::Access);
    let generation = match access.map(|access| &access.content) {
        Some(Content::Access { generation, .. }) => *generation,
        _ => 1,
    };
    let status = conditions::next(planner, cluster, report, before, generation);
    let summary = Summary {
        state: report.state,
        reason: status
            .condition(ConditionType::Ready)
            .and_then(|ready| ready.problem()),
        since: cluster.created_at,
        unhealthy: status.condition(ConditionType::Healthy).and_then(|health| {
            Some(Unhealthy {
                reason: health.problem()?,
                // With no ClusterAccess there is no transition time, so count from creation.
                since: access.map_or(cluster.created_at, |_| health.last_transition_time),
            })
        }),
        kubeconfig_expired_at: (status.condition(ConditionType::KubeconfigReady))
            .filter(|_| report.state == State::Expired)
            .map(|condition| condition.last_transition_time),
        kubeconfig_expires_at: status.kubeconfig_expires_at,
        tokens_expire_at: status.tokens_expire_at,
    };
    // Whoever revokes waits for the answer, also while the Cluster is paused.
    let may_write = !cluster.paused
        || (
            status.condition(ConditionType::Revoked),
            &status.observed_revoke,
        ) != (
            before.condition(ConditionType::Revoked),
            &before.observed_revoke,
        );
    if let Some(current) = access.filter(|_| may_write && !placeholder_is_next && status != *before)
    {
        if settle(planner).is_done() {
            planner.attempt(Request::SetStatus(current.clone(), Box::new(status)));
        } else {
            planner.retained.wanted.push(Task::Status);
        }
    }
    summary
}

pub fn remove(planner: &mut Planner) -> Progress {
    planner.remove(Role::Access)
}

/// Done when no other step is left, and no call has started within `SETTLE_TIME`.
pub fn settle(planner: &mut Planner) -> Progress {
    let is_status = |step: &Step| matches!(step.task(), Task::Status | Task::GrantStatus(_));
    match planner.memory.latest_first_try() {
        _ if !planner.steps.iter().all(is_status) => Progress::Pending,
        Some(started) => planner.wait_until(schedule::after(started, SETTLE_TIME)),
        None => Progress::Done,
    }
}
