//! The Teleport labels that tie an agent to its Cluster, and the Cluster labels copied to it.

use std::collections::HashMap;

use super::{field::Field, version::TeleportVersion};

pub const MANAGEMENT_CLUSTER_LABEL: &str = "berth.dev/management-cluster";

/// The number of the last fleet-wide change that an agent has had.
pub const CHANGE_LABEL: &str = "berth.dev/change";

/// On join tokens, so that `berth gc` revokes only those of its own installation.
pub const INSTALLATION_LABEL: &str = "berth.dev/installation";

/// berth, Teleport and Argo CD act on labels under these prefixes, so a tenant's are never copied.
const RESERVED_PREFIXES: [&str; 4] = [
    "berth.dev",
    "teleport.dev",
    "teleport.internal",
    "argocd.argoproj.io",
];

/// By these labels Argo CD, Flux, Helm and kubectl decide that they own an object, and may prune it.
const OWNERSHIP_LABELS: [&str; 5] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/",
];

/// What an agent tells Teleport about itself. Older and self-managed agents have none of the labels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AgentLabels {
    pub management_cluster: Option<Box<str>>,
    pub namespace: Option<Box<str>>,
    pub uid: Option<Box<str>>,
    pub change: Option<u32>,
    pub version: Option<TeleportVersion>,
}

/// One `--copy-label`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LabelPattern {
    Key(String),
    /// Includes the trailing slash.
    Prefix(String),
}

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("expected a label's key, such as env or example.com/team, or a prefix and /*")]
    Malformed,
    #[error("labels under {0}/ are never copied, because tenants could steer access with them")]
    Reserved(String),
    #[error("{0} is never copied, because a deployment tool would take the copy for its own")]
    Ownership(String),
}

impl AgentLabels {
    pub fn of(mut labels: HashMap<String, String>, version: &str) -> Self {
        let change = labels
            .get(CHANGE_LABEL)
            .and_then(|number| number.parse().ok());
        let mut take = |key| labels.remove(key).map(Into::into);
        Self {
            management_cluster: take(MANAGEMENT_CLUSTER_LABEL),
            namespace: take(Field::ClusterNamespace.key()),
            uid: take(Field::ClusterUid.key()),
            change,
            version: TeleportVersion::parse(version),
        }
    }
}

impl LabelPattern {
    /// Parses a `--copy-label`, and refuses one that could match nothing.
    pub fn to_copy(text: &str) -> Result<Self, PatternError> {
        let pattern = text.parse()?;
        match &pattern {
            Self::Key(start) | Self::Prefix(start) if is_ownership_label(start) => {
                Err(PatternError::Ownership(text.into()))
            }
            _ => Ok(pattern),
        }
    }

    pub fn matches(&self, key: &str) -> bool {
        let is_named = match self {
            Self::Key(wanted) => key == wanted,
            Self::Prefix(prefix) => key.starts_with(prefix),
        };
        is_named && !is_ownership_label(key)
    }
}

fn is_ownership_label(key: &str) -> bool {
    OWNERSHIP_LABELS
        .iter()
        .any(|label| key == *label || (label.ends_with('/') && key.starts_with(label)))
}

/// Whether a tenant may have this label put on a Secret of berth's.
pub fn is_tenants_label(key: &str, value: &str) -> bool {
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    let is_below = |reserved| {
        prefix
            .strip_suffix(reserved)
            .is_some_and(|host| host.ends_with('.'))
    };
    matches!(key.parse(), Ok(LabelPattern::Key(parsed)) if parsed == key)
        && !RESERVED_PREFIXES.into_iter().any(is_below)
        && (value.is_empty() || super::names::is_label_value(value))
}

impl std::str::FromStr for LabelPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        use super::names::{is_dns_name, is_label_value};
        let text = text.trim();
        match text.split_once('/') {
            Some((prefix, _)) if RESERVED_PREFIXES.contains(&prefix) => {
                Err(PatternError::Reserved(prefix.into()))
            }
            Some((prefix, "*")) if is_dns_name(prefix) => Ok(Self::Prefix(format!("{prefix}/"))),
            Some((prefix, name)) if is_dns_name(prefix) && is_label_value(name) => {
                Ok(Self::Key(text.into()))
            }
            None if is_label_value(text) => Ok(Self::Key(text.into())),
            _ => Err(PatternError::Malformed),
        }
    }
}
