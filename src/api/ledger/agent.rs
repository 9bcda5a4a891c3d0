//! What berth's own release of an agent is made from.
//!
//! It is in the ledger because a tenant must not be able to choose a chart's repository.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::api::AgentJoin;

/// The flags that concern every agent, so that a change of any of them is rolled out in turns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentSetup {
    pub chart_repo: String,
    pub chart_version: String,
    pub namespace: String,
    pub join: AgentJoin,
    pub proxy_addr: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teleport_version: Option<String>,
    /// The mapping in `--agent-values`, as JSON.
    pub values: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentRelease {
    pub setup: AgentSetup,
    /// This rises with each fleet-wide change that the agent is sent. It reports the number as a label.
    pub change: u32,
    /// When the last change was sent, until the agent has come back with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changing_since: Option<DateTime<Utc>>,
    /// Whether the agent did not work before that change either, so that nobody waits long for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_down: bool,
    /// A digest of the agent's ConfigMap as it was when `change` was last raised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
}
