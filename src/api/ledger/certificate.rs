//! A ledger's record of the certificates that were handed out.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{
    api::{level::Level, names::Uid},
    credential::BotInstance,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// The kubeconfig's checksum. `None` if it was issued for an earlier Cluster of this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// What a lock targets. `None` for a certificate from tbot, whose instance the fleet shares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<BotInstance>,
    pub level: Level,
    /// `None` for the Cluster's own kubeconfig Secret and its exports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Holder>,
    pub state: CertificateState,
    pub expires_at: DateTime<Utc>,
}

/// The grant that a certificate was issued for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub name: String,
    /// `None` after a restore, until a grant of this name is back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uid>,
    /// A digest of the grant's `berth.dev/revoke` at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoke: Option<String>,
}

/// A certificate only ever moves down this list, even if the cause goes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CertificateState {
    Valid,
    /// To be locked until it expires, because its grant or its Cluster has ended.
    Ending,
    /// To be locked for `--lock-ttl` beyond its expiry, because someone has taken it away.
    Revoking,
    Locked,
}

/// The last `berth.dev/revoke` of the Cluster that was taken up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    /// A digest of the value.
    pub request: String,
    pub state: RevocationState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RevocationState {
    Pending,
    /// All was done that can be, and a certificate from tbot still works.
    Unsupported,
    /// All was done that can be, and a certificate that the ledger lacks may still work.
    HistoryUnknown,
    Complete,
}

impl Certificate {
    /// Whether Teleport still accepts it.
    pub fn works(&self, now: DateTime<Utc>) -> bool {
        self.state != CertificateState::Locked && self.expires_at > now
    }

    pub fn awaits_lock(&self, now: DateTime<Utc>) -> bool {
        self.state != CertificateState::Valid && self.works(now)
    }

    pub fn is_lockable(&self, now: DateTime<Utc>) -> bool {
        self.instance.is_some() && self.works(now)
    }

    pub fn is_unlockable(&self, now: DateTime<Utc>) -> bool {
        self.instance.is_none() && self.works(now)
    }

    pub fn grant_name(&self) -> Option<&str> {
        Some(&self.grant.as_ref()?.name)
    }

    /// Whether both are records of one certificate, in two ledgers.
    pub fn is_same(&self, other: &Self) -> bool {
        self.instance == other.instance
            && self.grant_name() == other.grant_name()
            && self.expires_at == other.expires_at
    }
}
