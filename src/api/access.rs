//! The ClusterAccess custom resource. Doc comments here become the CRD's descriptions.

use std::borrow::Cow;

use chrono::{DateTime, Utc};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    names::Key,
    reason::{Problem, READY, Reason},
};

/// Empty: berth makes one ClusterAccess for each Cluster, and one made by anyone else grants nothing.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1alpha1",
    kind = "ClusterAccess",
    plural = "clusteraccesses",
    doc = "How far the Cluster of the same name has got towards a Teleport kubeconfig.",
    shortname = "cacc",
    category = "berth",
    namespaced,
    status = "Status",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.kubeconfigExpiresAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Health","type":"string","jsonPath":".status.conditions[?(@.type==\"Healthy\")].reason"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Healthy\")].message"}"#
)]
pub struct ClusterAccessSpec {}

/// What berth last observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct Status {
    /// The generation of this object that the status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The last value of the Cluster's annotation `berth.dev/renew` that was carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_renew: Option<String>,
    /// The last value of the Cluster's annotation `berth.dev/revoke` whose locks exist in Teleport.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_revoke: Option<String>,
    /// The UID of the Cluster that the status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<String>,
    /// The cluster's name in Teleport.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub teleport_name: Option<String>,
    /// The Secret that holds the key `kubeconfig.yaml` once it is usable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_secret_ref: Option<SecretRef>,
    /// The Secret that holds the key `joinToken` for the cluster's machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_token_secret_ref: Option<SecretRef>,
    /// The Secret that holds the agent's token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_token_secret_ref: Option<SecretRef>,
    /// When the published kubeconfig expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_expires_at: Option<DateTime<Utc>>,
    /// When the first of the published join tokens expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_expire_at: Option<DateTime<Utc>>,
    /// The cluster's Teleport agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentStatus>,
    /// When each stage was first reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageTime>,
    /// `Ready`; one condition for each part of the work; `Healthy`, while the kubeconfig works and is being renewed; `Revoked`, once that was asked for; and `Stalled`, while waiting will not help.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "known_conditions", serialize_with = "with_stalled")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    /// The version that the agent reports to Teleport. Of several replicas, it is the lowest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// How the agent is told to join Teleport.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_method: Option<JoinMethod>,
    /// Set while a fleet-wide change has yet to reach the agent, or the agent has yet to come back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JoinMethod {
    Token,
    Kubernetes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutState {
    Waiting,
    Updating,
    Stuck,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageTime {
    pub name: Stage,
    pub reached_at: DateTime<Utc>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Placeholder,
    Tokens,
    AgentJoined,
    Bot,
    Kubeconfig,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub kind: ConditionType,
    pub status: Truth,
    /// `Ready` or `Healthy` when true; otherwise why not, as one CamelCase word.
    pub reason: Cow<'static, str>,
    /// What is being waited for, and what to do about it.
    #[serde(default)]
    pub message: String,
    pub last_transition_time: DateTime<Utc>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// `Ready` first, then in the order in which a cluster meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ConditionType {
    Ready,
    TokensReady,
    AgentConfigured,
    AgentJoined,
    BotReady,
    KubeconfigReady,
    Reachable,
    /// Only with `--export`.
    Exported,
    Healthy,
    /// Only once `berth.dev/revoke` has been set.
    Revoked,
    /// It repeats a fatal reason of `Ready` for Flux and Helm, so it is written and never read.
    Stalled,
    /// A type that another release of berth, or someone else, has added.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

/// Leaves out the types that this release does not know, so that a later one can add some.
pub(super) fn known_conditions<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Condition>, D::Error> {
    let mut conditions = Vec::<Condition>::deserialize(deserializer)?;
    conditions.retain(|condition| {
        !matches!(
            condition.kind,
            ConditionType::Unknown | ConditionType::Stalled
        )
    });
    Ok(conditions)
}

/// By the rules of kstatus, `Stalled` makes Flux and Helm fail at once instead of waiting.
pub(super) fn with_stalled<S: Serializer>(
    conditions: &[Condition],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let ready = conditions
        .iter()
        .find(|condition| condition.kind == ConditionType::Ready);
    let stalled = ready
        .filter(|ready| ready.problem().is_some_and(Reason::is_fatal))
        .map(|ready| Condition {
            kind: ConditionType::Stalled,
            status: Truth::True,
            ..ready.clone()
        });
    serializer.collect_seq(conditions.iter().chain(&stalled))
}

impl Status {
    /// Whether this is more than the default that the API server gives a new object.
    pub fn is_written(&self) -> bool {
        self.observed_generation != Some(-1)
    }
    pub fn compacted(mut self) -> Self {
        self.stages.shrink_to_fit();
        self.conditions.shrink_to_fit();
        for condition in &mut self.conditions {
            if condition.reason == READY {
                condition.reason = READY.into();
            }
        }
        self
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }

    pub fn is(&self, kind: ConditionType) -> bool {
        self.condition(kind)
            .is_some_and(|condition| condition.status == Truth::True)
    }
}

impl Condition {
    /// `None` when the condition is true.
    pub fn problem(&self) -> Option<Reason> {
        if self.status == Truth::True {
            return None;
        }
        Reason::parse(&self.reason)
    }

    /// The same, with its message.
    pub fn as_problem(&self) -> Option<Problem> {
        Some(self.problem()?.because(&self.message))
    }
}

impl Stage {
    /// The metrics' stages of a grant, which has no list of them in its status.
    pub const GRANT_PLACEHOLDER: &str = "grant_placeholder";
    pub const GRANT_KUBECONFIG: &str = "grant_kubeconfig";

    pub const ALL: [Self; 5] = [
        Self::Placeholder,
        Self::Tokens,
        Self::AgentJoined,
        Self::Bot,
        Self::Kubeconfig,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Placeholder => "placeholder",
            Self::Tokens => "tokens",
            Self::AgentJoined => "agent_joined",
            Self::Bot => "bot",
            Self::Kubeconfig => "kubeconfig",
        }
    }
}

impl From<Key> for SecretRef {
    fn from(key: Key) -> Self {
        Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_condition_of_an_unknown_type_is_ignored() {
        let condition = |kind| {
            json!({
                "type": kind, "status": "True", "reason": "Ready",
                "lastTransitionTime": "2027-01-01T00:00:00Z",
            })
        };
        let stored = json!({"conditions": [condition("FromTheFuture"), condition("Ready")]});
        let status: Status = from_value(stored).unwrap();
        assert_eq!(status.conditions.len(), 1);
        assert!(status.is(ConditionType::Ready));
    }
}
