//! The ledger as JSON. Every earlier format version is migrated as it is read.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Ledger;

const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LedgerError {
    #[error("it is not a ledger")]
    Damaged,
    #[error("it has format version {0}, and this release reads version {FORMAT_VERSION}")]
    Newer(u32),
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

#[derive(Serialize)]
struct Current<'a> {
    version: u32,
    #[serde(flatten)]
    ledger: &'a Ledger,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version1 {
    state: Version1State,
    exported_until: Option<DateTime<Utc>>,
    #[serde(flatten)]
    unchanged: Ledger,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Version1State {
    Active,
    /// The Cluster was deleted.
    Revoking,
    /// The Cluster has gone, by a deletion or not. Only `deletedAt` tells which.
    Reserving,
}

impl Ledger {
    pub fn parse(json: &[u8]) -> Result<Self, LedgerError> {
        let mut ledger = match read::<Header>(json)?.version {
            1 => read::<Version1>(json)?.migrated(),
            FORMAT_VERSION => read(json)?,
            newer if newer > FORMAT_VERSION => return Err(LedgerError::Newer(newer)),
            _ => return Err(LedgerError::Damaged),
        };
        ledger.tokens.shrink_to_fit();
        ledger.certificates.shrink_to_fit();
        Ok(ledger)
    }

    pub fn to_json(&self) -> String {
        let current = Current {
            version: FORMAT_VERSION,
            ledger: self,
        };
        serde_json::to_string(&current).expect("a ledger has a JSON form")
    }
}

/// The parser's own errors are dropped, since they quote the text, which holds tokens.
fn read<T: DeserializeOwned>(json: &[u8]) -> Result<T, LedgerError> {
    serde_json::from_slice(json).map_err(|_| LedgerError::Damaged)
}

impl Version1 {
    fn migrated(self) -> Ledger {
        let mut ledger = self.unchanged;
        if self.state == Version1State::Revoking {
            // Release 0.1 did not record the time of a deletion.
            ledger.deleted_at.get_or_insert(DateTime::UNIX_EPOCH);
        }
        // An exported kubeconfig that is among the certificates needs no second record.
        let recorded_until = ledger
            .certificates
            .iter()
            .filter(|certificate| certificate.grant.is_none())
            .map(|certificate| certificate.expires_at)
            .max();
        if self.exported_until > recorded_until {
            ledger.unlockable_until = self.exported_until;
        }
        ledger
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::TokenKind;

    /// Users have this stored. It must open in every later release.
    const VERSION_1: &str = r#"{"version":1,"state":"active","secretUid":"5e1f","exportedUntil":"2027-01-01T12:00:00Z","tokens":[
        {"token":"aa","roles":"node","cluster":"mc-prod","state":"registered","issuedAt":"2027-01-01T00:00:00Z","expiresAt":"2027-01-31T00:00:00Z"},
        {"token":"bb","roles":"kube,app","cluster":"mc-prod","state":"first","issuedAt":"2027-01-01T00:00:00Z","expiresAt":"2027-01-31T00:00:00Z"},
        {"token":"cc","roles":"node","cluster":"mc-prod","state":"successor","issuedAt":"2027-01-21T00:00:00Z","expiresAt":"2027-02-20T00:00:00Z","renewal":"0f"}]}"#;

    fn version_1_with(changes: Value) -> Ledger {
        let mut stored: Value = serde_json::from_str(VERSION_1).unwrap();
        crate::input::helm::merge(&mut stored, changes);
        Ledger::parse(stored.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn version_1_opens_whole_and_is_written_as_version_2() {
        let ledger = Ledger::parse(VERSION_1.as_bytes()).unwrap();
        let stored: Value = serde_json::from_str(VERSION_1).unwrap();
        let expected = json!({
            "version": 2, "names": "global", "secretUid": "5e1f",
            "unlockableUntil": stored["exportedUntil"], "tokens": stored["tokens"],
        });
        assert_eq!(
            serde_json::from_str::<Value>(&ledger.to_json()).unwrap(),
            expected
        );
        assert_eq!(Ledger::parse(ledger.to_json().as_bytes()).unwrap(), ledger);

        let published = |kind| ledger.published(kind).unwrap().token.expose();
        assert_eq!(
            [TokenKind::Node, TokenKind::Agent].map(published),
            ["aa", "bb"]
        );
    }

    #[test]
    fn only_a_deletion_that_version_1_saw_is_migrated_as_one() {
        let seen = json!({"state": "reserving", "deletedAt": "2027-01-01T00:00:00Z"});
        assert!(version_1_with(seen).is_deleted());
        assert!(version_1_with(json!({"state": "revoking"})).is_deleted());
        assert!(!version_1_with(json!({"state": "reserving"})).is_deleted());
    }

    #[test]
    fn an_exported_kubeconfig_that_can_be_locked_stays_lockable() {
        let certificate = json!({
            "instance": "i", "level": "default", "state": "valid",
            "expiresAt": "2027-01-01T12:00:00Z",
        });
        let ledger = version_1_with(json!({"certificates": [certificate]}));
        assert_eq!(
            (ledger.certificates.len(), ledger.unlockable_until),
            (1, None)
        );
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let parsed = |text: &str| Ledger::parse(text.as_bytes());
        assert_eq!(
            parsed(r#"{"version":3,"tokens":{}}"#),
            Err(LedgerError::Newer(3))
        );
        assert_eq!(
            parsed(r#"{"version":2,"tokens":{}}"#),
            Err(LedgerError::Damaged)
        );
        assert_eq!(parsed("junk"), Err(LedgerError::Damaged));
    }
}
