//! A ledger's record of the agents that its deleted Cluster left in Teleport.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// One replica. It is written here before its record is deleted, so that a return is noticed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub host: Arc<str>,
    pub state: EvictionState,
    /// Of the record that was deleted. A record with another expiry was announced since.
    pub record_expires_at: Option<DateTime<Utc>>,
    /// Until when a return is watched for. `None` until the record is first deleted.
    pub watched_until: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EvictionState {
    /// The record is to be deleted.
    Listed,
    Deleted,
    /// The agent still runs, so its host is to be locked.
    Returned,
    /// The host serves another cluster too.
    Spared,
}

impl Eviction {
    pub fn is_due(&self) -> bool {
        matches!(self.state, EvictionState::Listed | EvictionState::Returned)
    }
}
