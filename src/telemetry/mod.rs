//! What the process tells the outside about itself: logs, metrics and health.

pub mod http;
pub mod logging;
mod metrics;

pub use http::Readiness;
pub use metrics::{Agents, DroppedEvent, Fleet, Metrics, UnhealthyCluster};
