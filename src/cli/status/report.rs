//! What `berth status` reports for one Cluster. No I/O.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::{
    api::{ConditionType, Reason, RolloutState, Status, Truth, names::IGNORE_LABEL},
    cli::fleet::{Inactive, UNSEEN},
    model::{Cluster, Stored},
};

/// Stands in for the reason of a Cluster that no operator reports on.
const NO_STATUS: &str = "NoStatus";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub namespace: String,
    pub name: String,
    pub created_at: DateTime<Utc>,
    pub ready: bool,
    pub reason: String,
    /// `None`, like `health_reason`, for a Cluster that berth does not report on.
    pub healthy: Option<bool>,
    pub health_reason: Option<String>,
    pub next_step: Option<String>,
    pub status: Status,
}

/// Which Clusters a list shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    All,
    /// This includes the Clusters whose health is unknown.
    Unhealthy,
}

impl Filter {
    pub fn admits(self, report: &Report) -> bool {
        self == Self::All || report.healthy != Some(true)
    }
}

impl Report {
    pub fn new(cluster: &Cluster, access: Option<&Stored>, now: DateTime<Utc>) -> Self {
        let status = access.and_then(|access| access.status_for(cluster));
        let status = status.cloned().unwrap_or_default();
        let inactive = Inactive::of(cluster);
        let (reason, next_step) = match (inactive, status.condition(ConditionType::Ready)) {
            (Some(Inactive::Deleting), _) => {
                (Reason::Deleting.to_string(), Some(teardown(cluster)))
            }
            (Some(Inactive::Ignored), _) => (
                NO_STATUS.into(),
                Some(format!("remove the label {IGNORE_LABEL}")),
            ),
            (Some(Inactive::Paused), _) => (
                Reason::Paused.to_string(),
                Some("unpause the Cluster".into()),
            ),
            (None, Some(ready)) => (ready.reason.to_string(), advice(&status, now)),
            (None, None) => (NO_STATUS.into(), Some(UNSEEN.to_owned())),
        };
        let is_withdrawn = matches!(inactive, Some(Inactive::Deleting | Inactive::Ignored));
        let health = health(&status, inactive, now);

        Self {
            namespace: cluster.key.namespace.to_string(),
            name: cluster.key.name.to_string(),
            created_at: cluster.created_at,
            ready: status.is(ConditionType::Ready) && !is_withdrawn,
            reason,
            healthy: health.as_ref().map(|(is_healthy, _)| *is_healthy),
            health_reason: health.map(|(_, reason)| reason),
            next_step,
            status,
        }
    }

    pub fn rollout(&self) -> Option<RolloutState> {
        self.status.agent.as_ref()?.rollout
    }
}

/// The status goes stale when the operator stops, so the Cluster and the clock override it.
fn health(
    status: &Status,
    inactive: Option<Inactive>,
    now: DateTime<Utc>,
) -> Option<(bool, String)> {
    let health = status.condition(ConditionType::Healthy)?;
    Some(match (inactive, health.status) {
        (Some(Inactive::Ignored), _) => return None,
        (Some(Inactive::Deleting), _) => (false, Reason::Deleting.to_string()),
        (_, Truth::True) if has_expired(status, now) => {
            (false, Reason::KubeconfigExpired.to_string())
        }
        (_, truth) => (truth == Truth::True, health.reason.to_string()),
    })
}

/// A ready Cluster may still be unhealthy, or its export may be stuck.
fn advice(status: &Status, now: DateTime<Utc>) -> Option<String> {
    let most_telling = [
        ConditionType::Revoked,
        ConditionType::Ready,
        ConditionType::Healthy,
    ];
    let unmet = most_telling
        .into_iter()
        .filter_map(|kind| status.condition(kind))
        .chain(&status.conditions)
        .find(|condition| condition.status != Truth::True);
    if let Some(unmet) = unmet {
        return Some(unmet.message.clone());
    }
    has_expired(status, now)
        .then(|| "the kubeconfig has expired, and berth has not said so; run `berth check`".into())
}

fn has_expired(status: &Status, now: DateTime<Utc>) -> bool {
    status.kubeconfig_expires_at.is_some_and(|at| at <= now)
}

fn teardown(cluster: &Cluster) -> String {
    let step = if cluster.paused {
        "unpause the Cluster"
    } else {
        "wait"
    };
    let finalizers = cluster.finalizers.join(", ");
    format!("{step}; it is being deleted, and goes once these finalizers are done: {finalizers}")
}
