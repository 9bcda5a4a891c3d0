//! The status of a grant.

use std::sync::Arc;

use crate::{
    api::{ConditionType, GrantStatus, Reason},
    model::{Grant, Time},
    plan::{
        core::{Planner, Progress, Request, Task},
        revocation,
        status::{condition, settle},
    },
};

pub struct Outcome {
    pub ready: Progress,
    /// Whether the kubeconfig is being renewed.
    pub renewal: Progress,
    pub expires_at: Option<Time>,
}

impl Outcome {
    pub fn without_kubeconfig(progress: Progress) -> Self {
        let ready = progress.or_blocked(|| Reason::InProgress.because("Under way."));
        Self {
            renewal: ready.clone(),
            ready,
            expires_at: None,
        }
    }
}

pub fn plan(planner: &mut Planner, grant: &Arc<Grant>, outcome: Outcome) {
    let (before, now) = (&grant.status, planner.now);
    let revoked = revocation::grants_progress(planner, grant);
    let observed_revoke = match revoked {
        Some(Progress::Done) => &grant.revoke,
        _ => &before.observed_revoke,
    };
    // A renewal that is merely under way is as healthy as none.
    let healthy = outcome.renewal.problem().cloned().into();
    let conditions = [
        (ConditionType::Ready, outcome.ready),
        (ConditionType::Healthy, healthy),
    ];
    let conditions = (conditions
        .into_iter()
        .chain(revoked.map(|it| (ConditionType::Revoked, it))))
    .map(|(kind, it)| condition(kind, it, before.condition(kind), grant.generation, now));
    let status = GrantStatus {
        observed_generation: Some(grant.generation),
        observed_revoke: observed_revoke.clone(),
        secret_name: Some(grant.secret.name.to_string()),
        kubeconfig_expires_at: outcome.expires_at,
        conditions: conditions.collect(),
    };
    if status == *before {
        return;
    }
    match settle(planner).is_done() {
        true => drop(planner.attempt(Request::SetGrantStatus(grant.clone(), Box::new(status)))),
        false => planner.retained.wanted.push(Task::GrantStatus(grant.id)),
    }
}
