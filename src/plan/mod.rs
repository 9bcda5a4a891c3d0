//! Decides what one Cluster should have. It does no I/O, reads no clock and draws no random numbers.
//!
//! [`plan`] takes an [`Input`], and each feature returns its [`Part`] of the desired state. The
//! [`Phase`] and the table in `policy` say which features run, and what becomes of each object.

pub mod adoption;
mod agent;
mod claim;
mod desired;
mod facts;
mod finalizer;
mod grant;
mod join;
mod kubeconfig;
pub mod ledger;
mod live;
pub mod naming;
mod phase;
mod policy;
pub mod reverts;
mod revocation;
pub mod rollout;
pub mod schedule;
mod scope;
mod settings;
pub mod shard;
pub mod status;
pub mod teardown;

use self::status::{Report, Summary};
pub use self::{
    agent::roles_to_read as installer_roles_to_read,
    desired::*,
    facts::*,
    join::needs_signing_key,
    kubeconfig::{is_recreated_tbot_output, is_vouched_for},
    phase::Phase,
    policy::{Policy, policy},
    settings::*,
};
use crate::{
    api::{Problem, Role, Stage},
    model::Time,
};

#[derive(Debug, Default)]
pub struct Plan {
    /// What Kubernetes should hold. Whatever is not named here is left as it is.
    pub desired: Vec<Desired>,
    /// Calls to Teleport, changes to the shared tbot, and probes.
    pub calls: Vec<Call>,
    /// The next deadline.
    pub requeue_at: Option<Time>,
    /// The kubeconfig that each Secret holds, to be put back if the Secret is damaged.
    pub published: Vec<(Role, Credential)>,
    /// The Secrets whose remembered kubeconfig is revoked, and so is never to be put back.
    pub revoked: Vec<Role>,
    /// `None` for a Cluster that is gone or not ours, and so has no status.
    pub verdict: Option<Verdict>,
}

/// How the Cluster stands, for the metrics and the dry run.
#[derive(Debug)]
pub struct Verdict {
    pub summary: Summary,
    /// Why it is not Ready.
    pub problem: Option<Problem>,
    pub stages: [(Stage, Progress); Stage::ALL.len()],
}

/// What the features other than grants want for the Cluster in its phase.
struct ClusterPlan {
    part: Part,
    ledgers: ledger::Ledgers,
    report: Option<Report>,
}

pub fn plan(input: &Input) -> Plan {
    if let Some(handover) = shard::handover(input) {
        return Plan::of(input, handover);
    }

    let grants = grant::plan(input);
    let ClusterPlan {
        part,
        ledgers,
        report,
    } = match input.phase {
        Phase::Live | Phase::Paused => live::plan(input, &grants.new_certificates),
        _ => teardown::plan(input, &grants.new_certificates),
    };

    let mut published = grants.published.clone();
    let mut part = part.and(grants.with_statuses(input, &ledgers));
    let mut verdict = None;
    if let Some((report, cluster)) = report.zip(input.cluster()) {
        let status = status::plan(input, cluster, &report, &ledgers, part.unhealthy.as_ref());
        published.extend(
            report
                .published
                .map(|credential| (Role::Kubeconfig, credential)),
        );
        part = part.and(status.part);
        verdict = Some(status.verdict);
    }
    Plan {
        published,
        revoked: kubeconfig::revoked_in_memory(input),
        verdict,
        ..Plan::of(input, part.and(ledgers.part))
    }
}

/// The placeholders among what [`plan`] desires. Someone is waiting for them, so the features that
/// never make one are not asked.
pub fn placeholders(input: &Input) -> Vec<Desired> {
    if shard::handover(input).is_some() {
        return Vec::new();
    }
    let own = match (&input.phase, input.cluster()) {
        (Phase::Claiming, Some(cluster)) => claim::plan(input, cluster),
        _ => Part::done(),
    };
    let mut desired = own.and(grant::plan(input).part).desired;
    desired.retain(|desired| matches!(desired, Desired::Placeholder(..)));
    desired
}

impl Plan {
    fn of(input: &Input, part: Part) -> Self {
        let future = part
            .deadlines
            .into_iter()
            .filter(|deadline| *deadline > input.now);
        Self {
            desired: part.desired,
            calls: part.calls,
            requeue_at: future.min(),
            ..Self::default()
        }
    }
}
