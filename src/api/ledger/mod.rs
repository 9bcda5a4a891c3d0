//! The record of a Cluster's join tokens and certificates. Each is written here before Teleport or
//! a tenant gets it, so that nothing is out that berth does not know of.

mod agent;
mod argocd;
mod certificate;
mod eviction;
mod format;
mod token;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use self::{agent::*, argocd::*, certificate::*, eviction::*, format::LedgerError, token::*};
use super::names::{Names, Uid};
use crate::credential::Token;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// The names that the Cluster was enrolled with.
    #[serde(flatten)]
    pub names: Names,
    /// The UID of the Secret that holds this ledger. A copy restored from a backup has another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_uid: Option<Uid>,
    /// The Cluster's UID before a move or a restore. Its agent is still labelled with that UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_uid: Option<Uid>,
    /// The agents that had the cluster's name in Teleport before this Cluster had a token.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_hosts: Vec<Arc<str>>,

    /// Set while berth installs the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Box<AgentRelease>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argocd: Option<Box<ArgoAdditions>>,

    /// The secret tokens, oldest first, and any token that is named after a former UID.
    pub tokens: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_token: Option<Box<KubernetesToken>>,
    /// The tokens that are to be deleted in Teleport.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revoked_tokens: Vec<Entry>,

    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<Certificate>,
    /// When the last of the Cluster's own kubeconfigs that came from tbot expires. They cannot be
    /// locked, so one time stands for all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlockable_until: Option<DateTime<Utc>>,
    /// Until this time a kubeconfig may work that this ledger has no record of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history_unknown_until: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revocation: Option<Revocation>,

    /// The one record of a deletion. It is set only if berth saw the deletion, because a Cluster
    /// that moved or vanished may live on elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evictions: Vec<Eviction>,
    /// Until when berth looks out for the deleted Cluster's agents. It is unset until the Cluster
    /// has gone and Teleport can be asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agents_watched_until: Option<DateTime<Utc>>,
}

impl Ledger {
    pub fn is_deleted(&self) -> bool {
        self.deleted_at.is_some()
    }

    /// The secret tokens of one kind, oldest first.
    pub fn secret_tokens(&self, kind: TokenKind) -> impl DoubleEndedIterator<Item = &Entry> {
        self.tokens
            .iter()
            .filter(move |entry| entry.token.is_secret() && TokenKind::from(entry.roles) == kind)
    }

    /// The secret token that belongs in the Cluster's Secrets.
    pub fn published(&self, kind: TokenKind) -> Option<&Entry> {
        self.secret_tokens(kind)
            .rfind(|entry| entry.state != EntryState::Successor)
    }

    /// The tokens of either join method that have not been revoked.
    pub fn all_tokens(&self) -> impl Iterator<Item = &Entry> {
        let by_key = self.kubernetes_token.as_ref().map(|token| &token.entry);
        self.tokens.iter().chain(by_key)
    }

    pub fn holds(&self, token: &Token) -> bool {
        self.all_tokens().any(|entry| entry.token == *token)
    }

    /// When the last recorded kubeconfig that Teleport still accepts expires.
    pub fn kubeconfigs_work_until(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.certificates
            .iter()
            .filter(|certificate| certificate.works(now))
            .map(|certificate| certificate.expires_at)
            .chain(self.unlockable_until.filter(|until| *until > now))
            .max()
    }

    /// When the last working kubeconfig that cannot be locked expires.
    pub fn unlockables_work_until(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.certificates
            .iter()
            .filter(|certificate| certificate.is_unlockable(now))
            .map(|certificate| certificate.expires_at)
            .chain(self.unlockable_until.filter(|until| *until > now))
            .max()
    }

    /// Whether it records a certificate to lock or a revoked token to delete.
    pub fn can_still_revoke(&self, now: DateTime<Utc>) -> bool {
        self.certificates
            .iter()
            .any(|certificate| certificate.is_lockable(now))
            || self
                .revoked_tokens
                .iter()
                .any(|entry| entry.expires_at > now)
    }

    /// Until when a kubeconfig may work that this ledger does not list. `None` if none can by now.
    pub fn unlisted_work_until(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.history_unknown_until.filter(|until| *until > now)
    }

    pub fn has_issued(&self) -> bool {
        !self.certificates.is_empty() || self.unlockable_until.is_some()
    }

    /// Whether it has a record of every certificate in `other` that still works.
    pub fn covers(&self, other: &Self, now: DateTime<Utc>) -> bool {
        let is_recorded =
            |theirs: &Certificate| self.certificates.iter().any(|ours| ours.is_same(theirs));
        let mut working = other.certificates.iter().filter(|theirs| theirs.works(now));
        let unlockable = other.unlockable_until.filter(|until| *until > now);
        working.all(is_recorded) && self.unlockable_until >= unlockable
    }
}
