//! A Cluster API `Cluster`, reduced to what berth decides by.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    conditions,
    metadata::{Metadata, Revision, Time},
};
use crate::api::{Key, LabelPattern, names};

/// `creationTimestamp` is truncated to seconds, so a Cluster seen this soon after it is brand new.
const FIRST_SIGHT: TimeDelta = TimeDelta::milliseconds(1250);

const MAX_RENEW_LENGTH: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub key: Key,
    pub revision: Revision,
    pub created_at: Time,
    /// The start of its stage timings: when berth first saw it if brand new, else `created_at`.
    pub started_at: Time,
    pub deleted_at: Option<Time>,
    pub finalizers: Vec<String>,
    pub paused: bool,
    /// `clusterctl move` is about to delete it.
    pub moving: bool,
    pub is_ignored: bool,
    pub watch_filter: Option<Box<str>>,
    pub renew: Option<String>,
    /// Those of its labels that `--copy-label` names.
    pub copied_labels: BTreeMap<String, String>,
    pub caaph_label: Option<Box<str>>,
    pub is_initialized: bool,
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

    pub fn is_enrolled(&self) -> bool {
        self.has_finalizer(names::FINALIZER)
    }

    pub fn finalizers_without(&self, name: &str) -> Vec<String> {
        let others = self.finalizers.iter().filter(|it| *it != name);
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
struct ClusterSpec {
    paused: Option<bool>,
}

impl ClusterObject {
    pub fn summary(self, copy_labels: &[LabelPattern], now: Time) -> Cluster {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let status = conditions::parse(status.as_deref());
        let (labels, annotations, created_at) = (
            &metadata.labels,
            &metadata.annotations,
            metadata.creation_timestamp,
        );
        let first_sight = if now - created_at < FIRST_SIGHT {
            now
        } else {
            created_at
        };

        Cluster {
            key: metadata.key(),
            revision: metadata.revision(),
            created_at,
            started_at: first_sight,
            deleted_at: metadata.deletion_timestamp,
            paused: spec.is_some_and(|spec| spec.paused == Some(true))
                || annotations.contains_key(names::PAUSED_ANNOTATION),
            moving: annotations.contains_key(names::MOVE_ANNOTATION),
            is_ignored: labels.contains_key(names::IGNORE_LABEL),
            watch_filter: metadata.label(names::WATCH_FILTER_LABEL).map(Into::into),
            renew: annotations
                .get(names::RENEW_ANNOTATION)
                .map(|value| value[..value.floor_char_boundary(MAX_RENEW_LENGTH)].to_owned()),
            copied_labels: (labels.iter())
                .filter(|(key, _)| copy_labels.iter().any(|it| it.matches(key)))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            caaph_label: metadata.label(names::CAAPH_LABEL).map(Into::into),
            is_initialized: conditions::is_initialized(&status),
            failure: conditions::cluster_failure(&status),
            finalizers: metadata.finalizers.into(),
        }
    }
}
