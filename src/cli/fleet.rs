//! Wording and judgements about Clusters that several commands share. No I/O.

use crate::{
    api::{Condition, ConditionType, Key, State, Status},
    credential::Kubeconfig,
    kubernetes::Query,
    model::{Cluster, Stored},
};

/// What to do about a Cluster that has no status, and no [`Inactive`] to explain that.
pub const UNSEEN: &str = "berth has not reported on it; run `berth check`, and see that it is \
    within --watch-filter and --namespace-selector";

/// Why berth does not reconcile a Cluster. The Cluster itself tells, since its status may be stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inactive {
    Deleting,
    Ignored,
    Paused,
}

impl Inactive {
    pub fn of(cluster: &Cluster) -> Option<Self> {
        if cluster.deleted_at.is_some() {
            Some(Self::Deleting)
        } else if cluster.is_ignored {
            Some(Self::Ignored)
        } else {
            cluster.paused.then_some(Self::Paused)
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Deleting => "it is being deleted",
            Self::Ignored => "it has the label berth.dev/ignore",
            Self::Paused => "it is paused",
        }
    }
}

pub fn key_of(metadata: &kube::core::ObjectMeta) -> Key {
    let text = |part: &Option<String>| part.clone().unwrap_or_default();
    Key::new(text(&metadata.namespace), text(&metadata.name))
}

pub fn no_cluster(query: Query) -> String {
    let name = query.name.map(|name| format!(" {name}"));
    let namespace = query
        .namespace
        .map(|namespace| format!(" in namespace {namespace}"));
    let labels = query.labels.map(|labels| format!(" that matches {labels}"));
    format!(
        "there is no Cluster{}{}{}",
        name.unwrap_or_default(),
        namespace.unwrap_or_default(),
        labels.unwrap_or_default()
    )
}

pub fn no_grant(query: Query) -> String {
    let name = query.name.unwrap_or_default();
    let namespace = query.namespace.unwrap_or_default();
    format!("there is no KubeconfigGrant {name} in namespace {namespace}")
}

/// The condition, if it is false for a reason that only a person can remove.
pub fn fatal(status: &Status, kind: ConditionType) -> Option<&Condition> {
    let condition = status.condition(kind)?;
    condition.problem()?.is_fatal().then_some(condition)
}

pub fn explain(condition: &Condition) -> String {
    format!("{}: {}", condition.reason, condition.message)
}

pub fn ready_kubeconfig(secret: &Stored) -> Option<&Kubeconfig> {
    if secret.is_in_state(State::Ready) {
        secret.kubeconfig()
    } else {
        None
    }
}
