//! A client for Teleport's Auth service. Protobuf types do not leave this module.

mod agents;
mod client;
mod endpoint;
mod error;
mod issue;
mod join;
pub mod jwt;
mod locks;
pub mod net;
mod probe;
#[cfg(test)]
mod tests;
mod tokens;
mod version;

pub use agents::{Agent, Change, Watch};
pub use client::{Client, Observer};
pub use endpoint::{Description, describe};
pub use error::{Error, ErrorKind};
pub use issue::KubeconfigOrder;
pub use join::{Bot, JoinRequest, Route};
pub use locks::{HostLock, LOCKS_PER_MINUTE};
pub use net::{
    NetError,
    settings::{Environment, Settings},
};
pub use probe::{ProbeError, may_on_pods, probe, probe_cluster};
pub use version::can_lock_instances;

mod proto {
    tonic::include_proto!("proto");
}

mod types {
    tonic::include_proto!("types");
}

/// The only namespace that Teleport has.
const NAMESPACE: &str = "default";

fn timestamp(time: chrono::DateTime<chrono::Utc>) -> prost_types::Timestamp {
    std::time::SystemTime::from(time).into()
}

/// `None` for a resource that never expires.
fn expiry(metadata: &types::Metadata) -> Option<chrono::DateTime<chrono::Utc>> {
    /// Go's zero time, which stands for "never".
    const YEAR_ONE: i64 = -62_135_596_800;
    let time = metadata.expires.filter(|time| time.seconds > YEAR_ONE)?;
    chrono::DateTime::from_timestamp(time.seconds, time.nanos.try_into().unwrap_or(0))
}
