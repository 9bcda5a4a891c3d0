//! The identity file that tbot writes: a key, its certificate, then Teleport's host CAs.

use std::{fmt, sync::Arc};

use chrono::{DateTime, Utc};
use rustls::sign::CertifiedKey;

use super::x509::{self, BotInstance, Claims, Issuer, X509Error};
use crate::input::text;

pub const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdentityError {
    #[error("the identity is larger than {MAX_BYTES} bytes")]
    TooLarge,
    #[error("the identity is not text")]
    Encoding,
    #[error("the identity is not a complete identity file: {0}")]
    Damaged(#[from] X509Error),
    #[error("the identity has no CA certificates; use the file `identity` that tbot writes")]
    NoHostCas,
    #[error("the identity's certificate names no user or no Teleport cluster")]
    NotFromTeleport,
}

pub struct Identity {
    key: Arc<CertifiedKey>,
    host_cas_pem: String,
    user: String,
    teleport_cluster: String,
    issuer: Issuer,
    roles: Vec<String>,
    not_after: DateTime<Utc>,
    may_reissue: bool,
    bot_instance: Option<BotInstance>,
}

impl Identity {
    /// Does not look at the clock: an expired identity parses.
    pub fn parse(bytes: &[u8]) -> Result<Self, IdentityError> {
        if bytes.len() > MAX_BYTES {
            return Err(IdentityError::TooLarge);
        }
        let text = text::decode(bytes).ok_or(IdentityError::Encoding)?;
        let pem: String = text
            .split(['\r', '\n'])
            .flat_map(|line| [line.trim(), "\n"])
            .collect();
        let mut host_cas = x509::certificates(&pem)?;
        let leaf = host_cas.remove(0);
        let claims = Claims::of(&leaf)?;
        let key = x509::certified_key(leaf, &pem)?;
        if host_cas.is_empty() {
            return Err(IdentityError::NoHostCas);
        }
        Ok(Self {
            key,
            host_cas_pem: host_cas.iter().map(x509::to_pem).collect(),
            user: claims.user.ok_or(IdentityError::NotFromTeleport)?,
            teleport_cluster: claims
                .teleport_cluster
                .ok_or(IdentityError::NotFromTeleport)?,
            issuer: claims.issuer,
            roles: claims.roles,
            not_after: claims.not_after,
            may_reissue: claims.may_reissue,
            bot_instance: claims.bot_instance,
        })
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn teleport_cluster(&self) -> &str {
        &self.teleport_cluster
    }

    /// The user CA that signed it.
    pub fn issuer(&self) -> Issuer {
        self.issuer
    }

    /// The names of its Teleport roles, sorted.
    pub fn roles(&self) -> &[String] {
        &self.roles
    }

    pub fn not_after(&self) -> DateTime<Utc> {
        self.not_after
    }

    /// Whether tbot's output has `allow_reissue`.
    pub fn may_reissue(&self) -> bool {
        self.may_reissue
    }

    pub fn bot_instance(&self) -> Option<&BotInstance> {
        self.bot_instance.as_ref()
    }

    pub fn host_cas_pem(&self) -> &str {
        &self.host_cas_pem
    }

    pub fn certified_key(&self) -> &Arc<CertifiedKey> {
        &self.key
    }
}

impl PartialEq for Identity {
    /// The certificate determines the key and the remaining fields.
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert && self.host_cas_pem == other.host_cas_pem
    }
}

impl Eq for Identity {}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("user", &self.user)
            .field("teleport_cluster", &self.teleport_cluster)
            .field("not_after", &self.not_after)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::credential::fixtures::{self, EXPIRY, Issued};

    #[test]
    fn reads_the_claims_of_the_leaf() {
        let issued = Issued::new(&[], EXPIRY);
        let identity = Identity::parse(issued.identity_file().as_bytes()).unwrap();
        assert_eq!(identity.user(), "bot-berth");
        assert_eq!(identity.teleport_cluster(), "teleport.example.com");
        assert_eq!(identity.roles(), ["access", "berth"]);
        assert_eq!(identity.not_after(), EXPIRY);
        assert_eq!(identity.host_cas_pem(), issued.ca);
        assert!(identity.may_reissue());
        assert!(!fixtures::identity_without_reissue(EXPIRY).may_reissue());
        assert_ne!(identity, fixtures::identity(EXPIRY));
    }

    #[test]
    fn reads_the_file_however_it_was_saved() {
        let file = Issued::new(&[], EXPIRY).identity_file();
        let clean = Identity::parse(file.as_bytes());
        assert!(clean.is_ok());
        for bytes in text::as_people_save_it(&file) {
            assert_eq!(Identity::parse(&bytes), clean);
        }
        let pasted = format!("# the bot\n{file}").replace('\n', "\n    ");
        assert_eq!(Identity::parse(pasted.as_bytes()), clean);
    }

    #[test]
    fn names_what_is_wrong() {
        let Issued {
            key,
            certificate,
            ca,
        } = Issued::new(&[], EXPIRY);
        let other_key = Issued::new(&[], EXPIRY).key;
        let ssh_key = key.replace("PRIVATE", "OPENSSH PRIVATE");
        let not_a_key = ca.replace("CERTIFICATE", "PRIVATE KEY");
        let not_a_ca = key.replace("PRIVATE KEY", "CERTIFICATE");
        let cases: [([&str; 3], IdentityError); 8] = [
            (["", "", ""], X509Error::NoCertificate.into()),
            ([&key, &certificate, ""], IdentityError::NoHostCas),
            ([&key, &certificate, &ca[..200]], X509Error::Pem.into()),
            (
                [&key, &certificate, &not_a_ca],
                X509Error::Certificate.into(),
            ),
            (
                [&other_key, &certificate, &ca],
                X509Error::KeyMismatch.into(),
            ),
            ([&ssh_key, &certificate, &ca], X509Error::NoKey.into()),
            ([&not_a_key, &certificate, &ca], X509Error::Key.into()),
            (
                [&key, &certificate, &"\n".repeat(MAX_BYTES)],
                IdentityError::TooLarge,
            ),
        ];
        for (parts, error) in cases {
            assert_eq!(Identity::parse(parts.concat().as_bytes()), Err(error));
        }
    }

    #[test]
    fn debug_output_holds_no_key() {
        assert_eq!(
            format!("{:?}", fixtures::identity(EXPIRY)),
            "Identity { user: \"bot-berth\", teleport_cluster: \"teleport.example.com\", \
             not_after: 2030-01-02T03:04:05Z, .. }"
        );
    }

    proptest! {
        #![proptest_config(crate::input::seeded())]

        #[test]
        fn a_file_cut_short_is_refused(end: prop::sample::Index) {
            let file = Issued::new(&[], EXPIRY).identity_file();
            let end = end.index(file.trim_end().len());
            prop_assert!(Identity::parse(&file.as_bytes()[..end]).is_err());
        }

        #[test]
        fn a_damaged_file_is_refused_or_still_consistent(
            at: prop::sample::Index,
            byte in b'+'..=b'z',
        ) {
            let mut file = Issued::new(&[], EXPIRY).identity_file().into_bytes();
            *at.get_mut(&mut file) = byte;
            if let Ok(identity) = Identity::parse(&file) {
                let mismatch = Err(rustls::InconsistentKeys::KeyMismatch.into());
                prop_assert_ne!(identity.certified_key().keys_match(), mismatch);
                prop_assert!(x509::certificates(identity.host_cas_pem()).is_ok());
            }
        }
    }
}
