//! How far a Cluster has got, judged from it, its status and its kubeconfig Secret. No I/O.

use chrono::{DateTime, Utc};

use crate::{
    api::{Condition, ConditionType, Key, Reason, Status, Truth, names::IGNORE_LABEL},
    cli::fleet::{Inactive, UNSEEN, explain, fatal, ready_kubeconfig},
    credential::Kubeconfig,
    model::{Cluster, Stored},
};

pub const REVOCATION: &str = "berth.dev/revoke to be carried out";

#[derive(Debug, PartialEq)]
pub enum Progress {
    Waiting(String),
    /// With the reason why waiting will not help.
    Failed(String),
    Done {
        secret: Key,
        kubeconfig: Kubeconfig,
    },
}

/// Each field comes from its own watch, so any of them may lag behind the others.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub cluster: Option<&'a Cluster>,
    /// `None` if the status describes an earlier Cluster of this name.
    pub status: Option<&'a Status>,
    pub secret: Option<&'a Stored>,
}

pub fn judge(seen: Seen, goals: &[ConditionType], now: DateTime<Utc>) -> Progress {
    let Some(cluster) = seen.cluster else {
        return Progress::Waiting("the Cluster to be created".into());
    };
    let inactive = Inactive::of(cluster);
    if inactive == Some(Inactive::Deleting) {
        return Progress::Failed(format!(
            "{}: the Cluster is being deleted",
            Reason::Deleting
        ));
    }
    match (by_status(seen, cluster, goals, now), inactive) {
        (Progress::Waiting(_), Some(Inactive::Paused)) => Progress::Waiting(format!(
            "the Cluster to be unpaused: {}: berth does nothing for it until then",
            Reason::Paused
        )),
        (Progress::Waiting(_), Some(Inactive::Ignored)) => {
            Progress::Waiting(format!("the Cluster's label {IGNORE_LABEL} to be removed"))
        }
        (progress, _) => progress,
    }
}

fn by_status(
    seen: Seen,
    cluster: &Cluster,
    goals: &[ConditionType],
    now: DateTime<Utc>,
) -> Progress {
    let Some(status) = seen.status else {
        return Progress::Waiting(format!("a status. If none comes: {UNSEEN}"));
    };
    if let Some(condition) = goals.iter().find_map(|&goal| fatal(status, goal)) {
        return Progress::Failed(explain(condition));
    }
    if let Some(&goal) = goals.iter().find(|&&goal| !status.is(goal)) {
        return Progress::Waiting(blocker(status, goal));
    }
    let revoked = status.condition(ConditionType::Revoked);
    if is_being_revoked(&cluster.revoke, &status.observed_revoke, revoked) {
        return Progress::Waiting(REVOCATION.into());
    }
    match seen
        .secret
        .and_then(|secret| Some((secret.at.clone(), kubeconfig(secret, cluster)?)))
    {
        Some((secret, kubeconfig)) if kubeconfig.not_after() > now => {
            Progress::Done { secret, kubeconfig }
        }
        Some(_) => {
            Progress::Waiting("the expired kubeconfig to be renewed; is berth running?".into())
        }
        None => Progress::Waiting("the kubeconfig Secret to be filled; is berth running?".into()),
    }
}

/// A request that berth has given up on, as with a kubeconfig from tbot, is not waited for.
pub fn is_being_revoked(
    request: &Option<String>,
    carried_out: &Option<String>,
    revoked: Option<&Condition>,
) -> bool {
    let is_given_up = revoked
        .and_then(Condition::problem)
        .is_some_and(Reason::is_fatal);
    request.is_some() && request != carried_out && !is_given_up
}

/// `Ready` copies the reason of the stuck condition, so the reason identifies that condition.
fn blocker(status: &Status, goal: ConditionType) -> String {
    let Some(unmet) = status.condition(goal) else {
        return format!("{goal:?}");
    };
    let stage = status.conditions.iter().find(|stage| {
        goal == ConditionType::Ready
            && stage.kind != goal
            && stage.status != Truth::True
            && stage.reason == unmet.reason
    });
    format!("{:?}: {}", stage.unwrap_or(unmet).kind, explain(unmet))
}

/// A tenant can point the status at any Secret, so only the Secret's own labels say whose it is.
pub fn kubeconfig(secret: &Stored, cluster: &Cluster) -> Option<Kubeconfig> {
    if secret.belongs_to(cluster) {
        ready_kubeconfig(secret).cloned()
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use chrono::TimeDelta;
    use serde_json::{from_value, json};

    use super::*;
    use crate::{
        api::Kind,
        credential::fixtures::{self, EXPIRY},
        model::{ClusterObject, OwnObject},
    };

    fn judged(secret_uid: &str, now: DateTime<Utc>) -> Progress {
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "Ready", "lastTransitionTime": now,
        });
        let kubeconfig = BASE64_STANDARD.encode(fixtures::kubeconfig("mc-a", EXPIRY).bytes());
        let metadata = json!({
            "name": "a", "uid": "living", "resourceVersion": "1", "creationTimestamp": now,
            "labels": {"berth.dev/state": "ready", "berth.dev/cluster-uid": secret_uid},
        });
        let object = json!({"metadata": metadata, "data": {"kubeconfig.yaml": kubeconfig}});
        let cluster: ClusterObject = from_value(object.clone()).unwrap();
        let secret: OwnObject = from_value(object).unwrap();
        let seen = Seen {
            cluster: Some(&cluster.summary(&[], now)),
            status: Some(&from_value(json!({"conditions": [ready]})).unwrap()),
            secret: Some(&secret.summary(Kind::Secret)),
        };
        judge(seen, &[ConditionType::Ready], now)
    }

    #[test]
    fn a_ready_status_does_not_vouch_for_a_stale_secret() {
        let in_time = EXPIRY - TimeDelta::minutes(1);
        assert!(matches!(judged("living", in_time), Progress::Done { .. }));
        assert!(matches!(judged("earlier", in_time), Progress::Waiting(_)));
        assert!(matches!(judged("living", EXPIRY), Progress::Waiting(_)));
    }
}
