//! The generated messages, server and client.

pub mod proto {
    tonic::include_proto!("proto");
}

pub mod types {
    tonic::include_proto!("types");
}

pub mod join {
    tonic::include_proto!("teleport.join.v1");
}

use chrono::{DateTime, Utc};
use prost_types::Timestamp;

pub fn timestamp(time: DateTime<Utc>) -> Timestamp {
    std::time::SystemTime::from(time).into()
}

/// Go's zero time, like no time at all, gives `None`.
pub(super) fn time(stamp: Option<Timestamp>) -> Option<DateTime<Utc>> {
    const GO_ZERO: i64 = -62_135_596_800;
    let stamp = stamp.filter(|stamp| stamp.seconds != GO_ZERO)?;
    DateTime::from_timestamp(stamp.seconds, stamp.nanos.try_into().ok()?)
}

pub(super) fn metadata(name: &str) -> types::Metadata {
    types::Metadata {
        name: name.into(),
        namespace: "default".into(),
        ..Default::default()
    }
}
