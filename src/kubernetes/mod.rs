//! The API server: requests, watches and the Lease. Nothing here knows what a Cluster is.

mod client;
pub mod config;
mod denial;
mod error;
mod leadership;
pub mod lease;
mod query;
mod throttle;
mod transport;
pub mod watch;

pub use client::Client;
pub use error::{Error, ErrorKind};
pub use leadership::Leadership;
pub use query::Query;
pub use transport::SetupError;
