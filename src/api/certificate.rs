//! A ledger's record of the certificates that were handed out. Each is written here before it is
//! published, so that none is out that berth could not revoke.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{level::Level, names::Uid};
use crate::credential::BotInstance;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// Of the kubeconfig. `None` if it was issued for an earlier Cluster of this name.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CertificateState {
    Valid,
    /// To be locked, even if the cause goes away.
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
    Complete,
}

impl Certificate {
    /// Whether Teleport still accepts it.
    pub fn works(&self, now: DateTime<Utc>) -> bool {
        self.state != CertificateState::Locked && self.expires_at > now
    }

    pub fn awaits_lock(&self, now: DateTime<Utc>) -> bool {
        self.state == CertificateState::Revoking && self.works(now)
    }

    pub fn is_unlockable(&self, now: DateTime<Utc>) -> bool {
        self.instance.is_none() && self.works(now)
    }

    /// Whether its ledger must stay: to lock it when asked, or to reserve the cluster's name.
    pub fn needs_ledger(&self, now: DateTime<Utc>) -> bool {
        self.works(now) && (self.instance.is_some() || self.grant.is_some())
    }

    pub fn grant_name(&self) -> Option<&str> {
        Some(&self.grant.as_ref()?.name)
    }

    /// Whether both are records of one certificate, in two ledgers.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.instance, self.grant_name(), self.expires_at)
            == (&other.instance, other.grant_name(), other.expires_at)
    }
}
