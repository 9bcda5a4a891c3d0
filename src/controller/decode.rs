//! From the API server's JSON to compact summaries. What no struct here names is skipped unread.

use std::{collections::BTreeMap, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::TimeDelta;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use super::pool;
use crate::{
    api::{
        access::Status,
        document::Document,
        field::{Field, Section},
        names::{self, Key, Kind, Uid},
    },
    plan::{
        Settings, Time,
        observed::{Cluster, Content, Reference, Release, ReleaseKind, Revision, Stored},
    },
};

/// A creation time is cut to the second. The rest allows for the event's way to us.
const FIRST_SIGHT: TimeDelta = TimeDelta::milliseconds(1250);
const MAX_RENEW_LENGTH: usize = 256;

type Strings = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    name: Arc<str>,
    #[serde(default, deserialize_with = "pool::shared")]
    namespace: Arc<str>,
    uid: Uid,
    #[serde(deserialize_with = "version")]
    pub resource_version: u64,
    generation: Option<i64>,
    creation_timestamp: Time,
    deletion_timestamp: Option<Time>,
    #[serde(default)]
    labels: Strings,
    #[serde(default)]
    annotations: Strings,
    #[serde(default)]
    finalizers: Box<[String]>,
    #[serde(default)]
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
    #[serde(deserialize_with = "pool::shared")]
    uid: Uid,
}

#[derive(Deserialize)]
pub struct Head {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
pub struct ClusterObject {
    pub metadata: Metadata,
    spec: Option<ClusterSpec>,
}

#[derive(Deserialize)]
struct ClusterSpec {
    paused: Option<bool>,
}

/// A Secret, a ConfigMap or a ClusterAccess.
#[derive(Deserialize)]
pub struct OwnObject {
    pub metadata: Metadata,
    #[serde(default)]
    data: Strings,
    immutable: Option<bool>,
    r#type: Option<String>,
    status: Option<Box<RawValue>>,
}

/// A HelmRelease or an App.
#[derive(Deserialize)]
pub struct ReleaseObject {
    pub metadata: Metadata,
    #[serde(default)]
    spec: ReleaseSpec,
    #[serde(default)]
    status: ReleaseStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReleaseSpec {
    chart: Value,
    version: Value,
    values_from: Option<Box<[Value]>>,
    extra_configs: Option<Box<[Value]>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReleaseStatus {
    history: Value,
}

fn version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(serde::de::Error::custom)
}

impl Metadata {
    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }

    fn revision(&self) -> Revision {
        Revision {
            uid: self.uid.clone(),
            version: self.resource_version,
        }
    }
}

impl ClusterObject {
    pub fn summary(self, settings: &Settings, now: Time) -> Cluster {
        let Self { metadata, spec } = self;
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
        let passes_filter = |filter| labels.get(names::WATCH_FILTER_LABEL) == Some(filter);
        Cluster {
            key: metadata.key(),
            revision: metadata.revision(),
            created_at,
            started_at: first_sight,
            deleted_at: metadata.deletion_timestamp,
            paused: spec.is_some_and(|spec| spec.paused == Some(true))
                || annotations.contains_key(names::PAUSED_ANNOTATION),
            moving: annotations.contains_key(names::MOVE_ANNOTATION),
            selected: !labels.contains_key(names::IGNORE_LABEL)
                && settings.watch_filter.as_ref().is_none_or(passes_filter),
            renew: annotations
                .get(names::RENEW_ANNOTATION)
                .map(|value| value[..value.floor_char_boundary(MAX_RENEW_LENGTH)].to_owned()),
            finalizers: metadata.finalizers.into(),
        }
    }
}

impl OwnObject {
    pub fn text(&self, field: Field) -> Option<&str> {
        self.data.get(field.key()).map(String::as_str)
    }

    pub fn summary(self, kind: Kind) -> Stored {
        let Self {
            metadata,
            data,
            immutable,
            r#type,
            status,
        } = self;
        let (at, revision) = (metadata.key(), metadata.revision());
        let entry_count = metadata.labels.len() + metadata.annotations.len() + data.len();
        let is_plain_secret = r#type.as_deref() == Some("Opaque")
            && metadata.finalizers.is_empty()
            && metadata.owner_references.is_empty();
        let mut fields = Vec::new();
        for (section, entries) in [
            (Section::Labels, metadata.labels),
            (Section::Annotations, metadata.annotations),
            (Section::Data, data),
        ] {
            fields.extend(entries.into_iter().filter_map(|(key, text)| {
                let field = Field::find(section, &key)?;
                let value = match (kind, section) {
                    _ if field.is_tbot_extra() => Vec::new(),
                    (Kind::Secret, Section::Data) => {
                        BASE64_STANDARD.decode(text).unwrap_or_default()
                    }
                    _ => text.into_bytes(),
                };
                Some((field, value))
            }));
        }
        let whole = fields.iter().filter(|(field, _)| !field.is_tbot_extra());
        let is_all_ours = is_plain_secret && whole.count() == entry_count;
        let mut owners = metadata.owner_references.into_iter();
        let owner = owners.find(|owner| owner.kind == "Cluster");
        let document = Document::new(fields, owner.map(|owner| owner.uid));
        let content = match kind {
            // A status that does not parse is as good as none, and is written anew.
            Kind::ClusterAccess => Content::Access {
                generation: metadata.generation.unwrap_or(1),
                status: status
                    .and_then(|status| serde_json::from_str(status.get()).ok())
                    .map(Status::compacted)
                    .map(Box::new),
            },
            Kind::Secret | Kind::ConfigMap => Content::of(&document),
        };
        Stored {
            at,
            revision,
            created_at: metadata.creation_timestamp,
            terminating: metadata.deletion_timestamp.is_some(),
            immutable: immutable == Some(true),
            is_all_ours,
            document,
            content,
        }
    }
}

impl ReleaseObject {
    pub fn summary(self, kind: ReleaseKind) -> Release {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let (version, entries) = match kind {
            ReleaseKind::HelmRelease => (
                status.history[0]["chartVersion"]
                    .as_str()
                    .or(spec.chart["spec"]["version"].as_str()),
                spec.values_from,
            ),
            ReleaseKind::App => (spec.version.as_str(), spec.extra_configs),
        };
        let reference = |entry: Value| {
            let kind = match entry["kind"].as_str() {
                Some("Secret" | "secret") => Kind::Secret,
                Some("ConfigMap" | "configMap") | None => Kind::ConfigMap,
                Some(_) => return None,
            };
            let is_local = entry["namespace"]
                .as_str()
                .is_none_or(|namespace| *namespace == *metadata.namespace);
            Some(Reference {
                kind,
                name: entry["name"].as_str().filter(|_| is_local)?.into(),
            })
        };
        Release {
            kind,
            at: metadata.key(),
            revision: metadata.revision(),
            chart_version: version.map(str::to_owned),
            references: entries.map(|entries| entries.into_iter().map(reference).collect()),
        }
    }
}
