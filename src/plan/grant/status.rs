//! The status of a grant.

use std::sync::Arc;

use crate::{
    api::{ConditionType, GrantStatus, Reason},
    model::{Grant, Time},
    plan::{Desired, Input, Part, Progress, ledger::Ledgers, revocation, status::condition},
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

pub fn plan(input: &Input, grant: &Arc<Grant>, outcome: Outcome, ledgers: &Ledgers) -> Part {
    let before = &grant.status;
    let revoked = revocation::of_grant(input, grant, ledgers);
    let observed_revoke = match revoked {
        Some(Progress::Done) => &grant.revoke,
        _ => &before.observed_revoke,
    };
    // A renewal that is merely under way is as healthy as none.
    let healthy = outcome.renewal.problem().cloned().into();
    let mut progresses = vec![
        (ConditionType::Ready, outcome.ready),
        (ConditionType::Healthy, healthy),
    ];
    progresses.extend(revoked.map(|progress| (ConditionType::Revoked, progress)));

    let status = GrantStatus {
        observed_generation: Some(grant.generation),
        observed_revoke: observed_revoke.clone(),
        secret_name: Some(grant.secret.name.to_string()),
        kubeconfig_expires_at: outcome.expires_at,
        conditions: progresses
            .into_iter()
            .map(|(kind, progress)| {
                condition(
                    kind,
                    progress,
                    before.condition(kind),
                    grant.generation,
                    input.now,
                )
            })
            .collect(),
    };
    let mut part = Part::done();
    if status.observed_revoke != grant.revoke {
        part = part.with_deadlines(revocation::grants_history_unknown_until(
            input, grant, ledgers,
        ));
    }
    if status != *before {
        part.desired
            .push(Desired::GrantStatus(grant.clone(), Box::new(status)));
    }
    part
}
