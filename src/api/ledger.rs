//! The record of a Cluster's join tokens and certificates. A token is written here before it is
//! created in Teleport.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    certificate::{Certificate, Revocation},
    eviction::Eviction,
    names::{Names, Uid},
};
use crate::credential::{Roles, Token};

const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LedgerError {
    #[error("it is not a ledger")]
    Damaged,
    #[error("it has format version {0}, and this release reads version {FORMAT_VERSION}")]
    Newer(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    version: u32,
    pub state: LedgerState,
    /// Oldest first.
    pub tokens: Vec<Entry>,
    /// When the last kubeconfig that was exported expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exported_until: Option<DateTime<Utc>>,
    /// The UID of the Secret that holds this ledger. A copy restored from a backup has another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_uid: Option<Uid>,
    /// The Cluster's UID before a move or a restore. Its agent is still labelled with that UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_uid: Option<Uid>,
    /// The names that the Cluster was enrolled with.
    #[serde(flatten)]
    pub names: Names,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<Certificate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revocation: Option<Revocation>,
    /// Tokens that `berth.dev/revoke` has replaced, until they are deleted in Teleport.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revoked_tokens: Vec<Entry>,
    /// Set only if berth saw the deletion. A Cluster that moved or vanished may live on elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<DateTime<Utc>>,
    /// Not among `tokens`, where berth 0.1 would take its name for a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_token: Option<Box<KubernetesToken>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evictions: Vec<Eviction>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LedgerState {
    Active,
    /// Its Cluster was deleted: every token is to be revoked.
    Revoking,
    /// No tokens are left. The ledger stays until its deleted Cluster has gone, while it has a
    /// certificate to lock, and while it keeps other namespaces from taking the cluster's name.
    Reserving,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Node,
    Agent,
}

impl From<Roles> for Purpose {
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

impl Ledger {
    pub fn new(tokens: Vec<Entry>) -> Self {
        Self {
            version: FORMAT_VERSION,
            state: LedgerState::Active,
            tokens,
            exported_until: None,
            secret_uid: None,
            former_uid: None,
            names: Names::default(),
            certificates: Vec::new(),
            revocation: None,
            revoked_tokens: Vec::new(),
            deleted_at: None,
            kubernetes_token: None,
            evictions: Vec::new(),
        }
    }

    /// The parser's own errors are dropped, since they quote the text, which holds tokens.
    pub fn parse(json: &[u8]) -> Result<Self, LedgerError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        match serde_json::from_slice(json) {
            Ok(Header {
                version: 1..=FORMAT_VERSION,
            }) => {
                let mut ledger: Self =
                    serde_json::from_slice(json).map_err(|_| LedgerError::Damaged)?;
                ledger.version = FORMAT_VERSION;
                ledger.tokens.shrink_to_fit();
                ledger.certificates.shrink_to_fit();
                Ok(ledger)
            }
            Ok(Header { version }) if version > FORMAT_VERSION => Err(LedgerError::Newer(version)),
            _ => Err(LedgerError::Damaged),
        }
    }

    pub fn in_state(self, state: LedgerState) -> Self {
        Self { state, ..self }
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Oldest first.
    pub fn of(&self, purpose: Purpose) -> impl DoubleEndedIterator<Item = &Entry> {
        self.tokens
            .iter()
            .filter(move |entry| Purpose::from(entry.roles) == purpose)
    }

    /// The token that belongs in the Cluster's Secrets.
    pub fn published(&self, purpose: Purpose) -> Option<&Entry> {
        self.of(purpose)
            .rfind(|entry| entry.state != EntryState::Successor)
    }

    /// Until when a grant's kubeconfig could open any cluster of this name.
    pub fn granted_until(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let granted = self.certificates.iter().filter(|it| it.grant.is_some());
        (granted.filter(|it| it.works(now)).map(|it| it.expires_at)).max()
    }

    /// Whether it records a certificate or a revoked token that someone may yet have to stop.
    pub fn has_outstanding(&self, now: DateTime<Utc>) -> bool {
        self.certificates.iter().any(|it| it.needs_ledger(now))
            || self.revoked_tokens.iter().any(|it| it.expires_at > now)
    }

    /// Of either join method.
    pub fn all_tokens(&self) -> impl Iterator<Item = &Entry> {
        (self.tokens.iter()).chain(self.kubernetes_token.as_ref().map(|it| &it.entry))
    }

    pub fn holds(&self, token: &Token) -> bool {
        self.all_tokens().any(|entry| entry.token == *token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have this stored. It must open in every later release.
    const VERSION_1: &str = r#"{"version":1,"state":"active","secretUid":"5e1f","exportedUntil":"2027-01-01T12:00:00Z","tokens":[
        {"token":"aa","roles":"node","cluster":"mc-prod","state":"registered","issuedAt":"2027-01-01T00:00:00Z","expiresAt":"2027-01-31T00:00:00Z"},
        {"token":"bb","roles":"kube,app","cluster":"mc-prod","state":"first","issuedAt":"2027-01-01T00:00:00Z","expiresAt":"2027-01-31T00:00:00Z"},
        {"token":"cc","roles":"node","cluster":"mc-prod","state":"successor","issuedAt":"2027-01-21T00:00:00Z","expiresAt":"2027-02-20T00:00:00Z","renewal":"0f"}]}"#;

    #[test]
    fn version_1_opens_whole() {
        let ledger = Ledger::parse(VERSION_1.as_bytes()).unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        let migrated = VERSION_1.replace(r#""version":1"#, r#""version":2,"names":"global""#);
        assert_eq!(json(&ledger.to_json()), json(&migrated));
        assert_eq!(
            ledger.published(Purpose::Node).unwrap().token.expose(),
            "aa"
        );
        assert_eq!(
            ledger.published(Purpose::Agent).unwrap().token.expose(),
            "bb"
        );
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        assert_eq!(
            Ledger::parse(br#"{"version":3,"tokens":{}}"#),
            Err(LedgerError::Newer(3))
        );
        assert_eq!(
            Ledger::parse(br#"{"version":1,"tokens":{}}"#),
            Err(LedgerError::Damaged)
        );
        assert_eq!(Ledger::parse(b"junk"), Err(LedgerError::Damaged));
    }
}
