//! The metadata of any object, as the API server sends it. Other fields are skipped unread.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::intern;
use crate::api::{Key, Uid};

/// `creationTimestamp` is truncated to seconds, so an object seen this soon after it is brand new.
const FIRST_SIGHT: TimeDelta = TimeDelta::milliseconds(1250);
const MAX_REQUEST_LENGTH: usize = 256;

pub type Time = DateTime<Utc>;
pub(super) type Strings = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub(super) name: Arc<str>,
    #[serde(default, deserialize_with = "intern::shared")]
    pub(super) namespace: Arc<str>,
    pub uid: Uid,
    #[serde(deserialize_with = "version")]
    pub resource_version: u64,
    pub(super) generation: Option<i64>,
    pub(super) creation_timestamp: Time,
    pub(super) deletion_timestamp: Option<Time>,
    #[serde(default)]
    pub(super) labels: Strings,
    #[serde(default)]
    pub(super) annotations: Strings,
    #[serde(default)]
    pub(super) finalizers: Box<[String]>,
    #[serde(default)]
    pub(super) owner_references: Vec<OwnerReference>,
    #[serde(default)]
    managed_fields: Vec<Write>,
}

/// The last write of one client.
#[derive(Deserialize)]
struct Write {
    #[serde(default)]
    manager: String,
    time: Option<Time>,
    subresource: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OwnerReference {
    pub(super) kind: String,
    #[serde(deserialize_with = "intern::shared")]
    pub(super) api_version: Arc<str>,
    #[serde(deserialize_with = "intern::shared")]
    pub(super) uid: Uid,
}

#[derive(Deserialize)]
pub struct Head {
    pub metadata: Metadata,
}

/// The preconditions of a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub uid: Uid,
    pub version: u64,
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

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// The value of an annotation that asks for something, cut to the length that a status echoes.
    pub(super) fn request(&self, key: &str) -> Option<String> {
        let value = self.annotation(key)?;
        Some(value[..value.floor_char_boundary(MAX_REQUEST_LENGTH)].to_owned())
    }

    /// When berth first saw the object if it is brand new, else when it was created.
    pub(super) fn started_at(&self, now: Time) -> Time {
        if now - self.creation_timestamp < FIRST_SIGHT {
            now
        } else {
            self.creation_timestamp
        }
    }

    /// The field manager of each entry in `managedFields`.
    pub(super) fn managers(&self) -> impl Iterator<Item = &str> {
        self.managed_fields
            .iter()
            .map(|write| write.manager.as_str())
    }

    /// When anything but the object's status was last changed.
    pub(super) fn written_at(&self) -> Time {
        self.managed_fields
            .iter()
            .filter(|write| write.subresource.is_none())
            .filter_map(|write| write.time)
            .max()
            .unwrap_or(self.creation_timestamp)
    }

    pub(super) fn revision(&self) -> Revision {
        Revision {
            uid: self.uid.clone(),
            version: self.resource_version,
        }
    }
}
