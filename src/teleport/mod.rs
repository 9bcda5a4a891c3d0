//! A client for Teleport's Auth service. Protobuf types do not leave this module.

mod agents;
mod client;
mod endpoint;
mod error;
mod issue;
mod net;
mod probe;
mod settings;
#[cfg(test)]
mod tests;
mod tokens;

pub use agents::{Agent, Change, Watch};
pub use client::{Client, Observer};
pub use error::{Error, ErrorKind};
pub use net::NetError;
pub use probe::probe;
pub use settings::{Environment, Settings};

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
