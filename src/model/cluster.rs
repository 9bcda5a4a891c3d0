//! A Cluster API `Cluster`, reduced to what berth decides by.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use clap::ValueEnum;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    conditions,
    metadata::{Metadata, Revision, Time},
};
use crate::api::{AgentJoin, Field, Key, LabelPattern, names};
use crate::credential::digest;

/// The kinds of control plane that sign ServiceAccount tokens with the key in `<cluster>-sa`.
const KNOWN_SIGNERS: [&str; 3] = [
    "KubeadmControlPlane",
    "K0sControlPlane",
    "K0smotronControlPlane",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub key: Key,
    pub revision: Revision,
    pub created_at: Time,
    /// The time from which its stages are timed.
    pub started_at: Time,
    pub deleted_at: Option<Time>,
    pub finalizers: Vec<String>,
    pub paused: bool,
    /// `clusterctl move` is about to delete it.
    pub moving: bool,
    pub is_ignored: bool,
    pub watch_filter: Option<Box<str>>,
    pub shard: Option<Box<str>>,
    pub renew: Option<String>,
    pub revoke: Option<String>,
    /// Those of its labels that `--copy-label` names.
    pub copied_labels: BTreeMap<String, String>,
    pub caaph_label: Option<Box<str>>,
    pub has_viewer_label: bool,
    /// Whether an installer can reach the cluster, as far as Cluster API tells.
    pub is_initialized: bool,
    /// Its annotation `berth.dev/agent-join`, or else the text there that names no method.
    pub agent_join: Option<Result<AgentJoin, String>>,
    /// Its annotation `berth.dev/agent-version`.
    pub agent_version: Option<String>,
    /// Whether its kind of control plane is known to sign tokens with the key in `<cluster>-sa`.
    pub signs_with_known_key: bool,
    /// Cluster API's failure reason and message, if it has failed the Cluster.
    pub failure: Option<Box<str>>,
}

impl Cluster {
    /// Cluster API updates a Cluster constantly, mostly in fields that berth ignores.
    pub fn differs_only_in_version(&self, other: &Self) -> bool {
        let revision = Revision {
            version: other.revision.version,
            ..self.revision.clone()
        };
        Self {
            revision,
            ..self.clone()
        } == *other
    }

    /// Whether `--watch-filter` lets it through.
    pub fn passes(&self, filter: Option<&str>) -> bool {
        filter.is_none() || filter == self.watch_filter.as_deref()
    }

    /// Whether an instance that is known by this shard or watch filter may be the one that serves it.
    pub fn may_be_served_by(&self, share: Option<&str>) -> bool {
        self.passes(share) || share == self.shard.as_deref()
    }

    /// A digest of `berth.dev/renew`, which is stored with each credential that is issued for it.
    pub fn renew_digest(&self) -> Option<String> {
        self.renew.as_ref().map(|value| digest([value]))
    }

    pub fn revoke_digest(&self) -> Option<String> {
        self.revoke.as_ref().map(|value| digest([value]))
    }

    /// Whether it is recent, and no operator has touched it.
    pub fn is_newcomer(&self, now: Time) -> bool {
        /// Longer than a restart. An older Cluster without our finalizer is most likely paused or
        /// refused.
        const MAX_AGE: TimeDelta = TimeDelta::minutes(1);
        now - self.created_at < MAX_AGE && !self.is_enrolled()
    }

    pub fn is_enrolled(&self) -> bool {
        self.has_finalizer(names::FINALIZER)
    }

    pub fn finalizers_without(&self, name: &str) -> Vec<String> {
        let others = self
            .finalizers
            .iter()
            .filter(|finalizer| *finalizer != name);
        others.cloned().collect()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}

#[derive(Deserialize)]
pub struct ClusterObject {
    pub metadata: Metadata,
    spec: Option<ClusterSpec>,
    status: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClusterSpec {
    paused: Option<bool>,
    control_plane_ref: Option<ControlPlaneRef>,
    infrastructure_ref: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ControlPlaneRef {
    #[serde(default)]
    kind: String,
}

impl ClusterObject {
    pub fn summary(self, copy_labels: &[LabelPattern], now: Time) -> Cluster {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let status = conditions::parse(status.as_deref());
        let labels = &metadata.labels;
        let annotations = &metadata.annotations;
        let control_plane = spec
            .as_ref()
            .and_then(|spec| spec.control_plane_ref.as_ref());
        // Cluster API never reports the control plane of a Cluster that has only infrastructure.
        let is_only_infrastructure = control_plane.is_none()
            && spec
                .as_ref()
                .is_some_and(|spec| spec.infrastructure_ref.is_some());

        Cluster {
            key: metadata.key(),
            revision: metadata.revision(),
            created_at: metadata.creation_timestamp,
            started_at: metadata.started_at(now),
            deleted_at: metadata.deletion_timestamp,
            agent_join: metadata
                .request(names::AGENT_JOIN_ANNOTATION)
                .map(|text| AgentJoin::from_str(text.trim(), true).map_err(|_| text)),
            agent_version: metadata.request(names::AGENT_VERSION_ANNOTATION),
            signs_with_known_key: control_plane
                .is_some_and(|reference| KNOWN_SIGNERS.contains(&reference.kind.as_str())),
            paused: spec.is_some_and(|spec| spec.paused == Some(true))
                || annotations.contains_key(names::PAUSED_ANNOTATION),
            moving: annotations.contains_key(names::MOVE_ANNOTATION),
            is_ignored: labels.contains_key(names::IGNORE_LABEL),
            watch_filter: metadata.label(names::WATCH_FILTER_LABEL).map(Into::into),
            shard: metadata.label(Field::Shard.key()).map(Into::into),
            renew: metadata.request(names::RENEW_ANNOTATION),
            revoke: metadata.request(names::REVOKE_ANNOTATION),
            copied_labels: labels
                .iter()
                .filter(|(key, _)| copy_labels.iter().any(|pattern| pattern.matches(key)))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            caaph_label: metadata.label(names::CAAPH_LABEL).map(Into::into),
            has_viewer_label: metadata.label(names::VIEWER_LABEL) == Some(&metadata.name),
            is_initialized: conditions::is_initialized(&status)
                || (is_only_infrastructure && conditions::has_infrastructure(&status)),
            failure: conditions::cluster_failure(&status),
            finalizers: metadata.finalizers.into(),
        }
    }
}
