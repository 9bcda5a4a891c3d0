//! The KubeconfigGrant custom resource. Doc comments here become the CRD's descriptions.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    access::{Condition, ConditionType, known_conditions, with_stalled},
    field::Field,
    level::Level,
};

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// Which kubeconfig is wanted, and where.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "berth.dev",
    version = "v1alpha1",
    kind = "KubeconfigGrant",
    plural = "kubeconfiggrants",
    doc = "Asks for a kubeconfig of a Cluster in this namespace, kept fresh in a Secret beside it.",
    shortname = "kcg",
    category = "berth",
    namespaced,
    // These make `clusterctl move` take grants along, but not their Secrets.
    label("clusterctl.cluster.x-k8s.io", ""),
    label("clusterctl.cluster.x-k8s.io/move", ""),
    status = "GrantStatus",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterName"}"#,
    printcolumn = r#"{"name":"Level","type":"string","jsonPath":".spec.level"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.kubeconfigExpiresAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Secret","type":"string","priority":1,"jsonPath":".status.secretName"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Healthy\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct KubeconfigGrantSpec {
    /// The Cluster, in this namespace. It need not exist yet.
    #[schemars(length(max = 63), pattern(DNS_NAME))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "clusterName cannot be changed; create another grant"},
    ]))]
    pub cluster_name: String,
    /// The access level. The namespace needs the label `level.berth.dev/<level>: "true"`.
    #[serde(default)]
    #[schemars(with = "String", length(max = 63), pattern(DNS_LABEL))]
    pub level: Level,
    /// The lifetime of each kubeconfig, such as `1h`: from 10m to berth's --kubeconfig-ttl, which is the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self) >= duration('10m')",
            "message": "ttl must be 10m or more, in the units h, m and s, such as 24h or 1h30m",
        },
    ]))]
    pub ttl: Option<String>,
    #[serde(default)]
    pub secret: SecretTemplate,
}

/// The Secret that holds the kubeconfig. The grant owns it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name == oldSelf.name) && self.key == oldSelf.key && self.format == oldSelf.format",
    "message": "the Secret's name, key and format cannot be changed; create another grant",
}, {
    "rule": "self.format != 'files' || !(self.key in ['ca.crt', 'tls.crt', 'tls.key'])",
    "message": "with the format files, the keys ca.crt, tls.crt and tls.key are taken",
}]))]
pub struct SecretTemplate {
    /// The grant's own name by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub name: Option<String>,
    /// The key that holds the kubeconfig.
    #[schemars(length(max = 253), pattern(r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"))]
    pub key: String,
    /// With `files`, the kubeconfig names the keys ca.crt, tls.crt and tls.key, which a running client reads again.
    pub format: SecretFormat,
    /// Labels for the Secret. Those of berth, Teleport and Argo CD are refused.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 32,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": "^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$"},
        "x-kubernetes-validations" = [{
            "rule": r"self.all(key, !key.matches('^([^/]*[.])?(berth[.]dev|teleport[.](dev|internal)|argocd[.]argoproj[.]io)/'))",
            "message": "labels under berth.dev/, teleport.dev/, teleport.internal/ and argocd.argoproj.io/ are not allowed",
        }],
    ))]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SecretFormat {
    Embedded,
    Files,
}

/// What berth last observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct GrantStatus {
    /// The generation of this object that the status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The last value of the annotation `berth.dev/revoke` whose locks exist in Teleport.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_revoke: Option<String>,
    /// The Secret, in this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// When the published kubeconfig expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_expires_at: Option<DateTime<Utc>>,
    /// `Ready`; `Healthy`, while the kubeconfig is being renewed; `Revoked`, once that was asked for; and `Stalled`, while waiting will not help.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "known_conditions", serialize_with = "with_stalled")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Default for SecretTemplate {
    fn default() -> Self {
        Self {
            name: None,
            key: Field::Kubeconfig.key().into(),
            format: SecretFormat::Embedded,
            labels: BTreeMap::new(),
        }
    }
}

impl GrantStatus {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }
}
