//! A ledger's record of a join token.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::credential::{Roles, Token};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub token: Token,
    pub roles: Roles,
    /// The cluster's name in Teleport.
    pub cluster: String,
    pub state: EntryState,
    pub issued_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
    /// A digest of the `berth.dev/renew` value that this token was issued for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EntryState {
    /// Not in Teleport yet, but published, so that an outage does not stop machines from booting.
    First,
    /// Not in Teleport yet, and not published until it is.
    Successor,
    Registered,
}

/// The agent's token with the join method `kubernetes`. It keeps its name, so it is replaced in place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KubernetesToken {
    #[serde(flatten)]
    pub entry: Entry,
    /// The Teleport cluster's name, which the agent's ServiceAccount token must be issued for.
    pub audience: String,
    /// A digest of the key and the ServiceAccount that it trusts.
    pub trust: String,
}

/// Who joins with a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Node,
    Agent,
}

impl From<Roles> for TokenKind {
    fn from(roles: Roles) -> Self {
        match roles {
            Roles::Node => Self::Node,
            Roles::Agent(_) => Self::Agent,
        }
    }
}

impl Entry {
    pub fn is_registered(&self) -> bool {
        self.state == EntryState::Registered
    }
}
