//! Teleport's certificates and their keys.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use chrono::{DateTime, Utc};
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use x509_parser::{
    asn1_rs::{Oid, oid},
    nom::Parser,
    oid_registry::{OID_X509_COMMON_NAME, OID_X509_ORGANIZATION_NAME},
    prelude::{ASN1Time, X509Certificate, X509CertificateParser, X509Name},
};

// Teleport keeps these among the attributes of the subject, not in extensions.
const KUBE_CLUSTER: Oid = oid!(1.3.9999.1.3);
const DISALLOW_REISSUE: Oid = oid!(1.3.9999.2.9);
const BOT_INSTANCE: Oid = oid!(1.3.9999.2.20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum X509Error {
    #[error("a PEM block is cut short or damaged")]
    Pem,
    #[error("there is no private key in PKCS#1, PKCS#8 or SEC1 form")]
    NoKey,
    #[error("the private key is damaged, or is not an RSA or ECDSA key of a usual size")]
    Key,
    #[error("there is no certificate")]
    NoCertificate,
    #[error("a certificate is not valid X.509")]
    Certificate,
    #[error("the private key does not match the certificate")]
    KeyMismatch,
}

/// Identifies a Teleport CA by a hash of its name, which includes a unique serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Issuer(u64);

/// The ID of one join of a bot. Every certificate that comes from that join carries it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BotInstance(pub Arc<str>);

#[derive(Debug, PartialEq, Eq)]
pub struct Claims {
    pub user: Option<String>,
    pub teleport_cluster: Option<String>,
    pub issuer: Issuer,
    /// The names of its Teleport roles, sorted.
    pub roles: Vec<String>,
    pub kube_cluster: Option<String>,
    pub may_reissue: bool,
    pub bot_instance: Option<BotInstance>,
    pub not_before: DateTime<Utc>,
    pub not_after: DateTime<Utc>,
}

impl Claims {
    pub fn of(leaf: &CertificateDer) -> Result<Self, X509Error> {
        let leaf = decode(leaf)?;
        let subject = |oid| attributes(leaf.subject(), oid);
        let time = |time: ASN1Time| {
            DateTime::from_timestamp(time.timestamp(), 0).ok_or(X509Error::Certificate)
        };
        let mut roles: Vec<_> = subject(OID_X509_ORGANIZATION_NAME).collect();
        roles.sort();
        Ok(Self {
            user: subject(OID_X509_COMMON_NAME).next(),
            teleport_cluster: attributes(leaf.issuer(), OID_X509_ORGANIZATION_NAME).next(),
            issuer: Issuer(
                BuildHasherDefault::<DefaultHasher>::new().hash_one(leaf.issuer().as_raw()),
            ),
            roles,
            // If there are several, Teleport uses the last.
            kube_cluster: subject(KUBE_CLUSTER).last().filter(|name| !name.is_empty()),
            may_reissue: !subject(DISALLOW_REISSUE).any(|value| value == "true"),
            bot_instance: subject(BOT_INSTANCE)
                .find(|id| !id.is_empty())
                .map(|id| BotInstance(id.into())),
            not_before: time(leaf.validity().not_before)?,
            not_after: time(leaf.validity().not_after)?,
        })
    }
}

fn attributes(name: &X509Name, oid: Oid<'static>) -> impl Iterator<Item = String> {
    name.iter_attributes()
        .filter(move |attribute| *attribute.attr_type() == oid)
        .filter_map(|attribute| attribute.as_str().ok().map(str::to_owned))
}

fn decode<'a>(der: &'a [u8]) -> Result<X509Certificate<'a>, X509Error> {
    X509CertificateParser::new()
        .with_deep_parse_extensions(false)
        .parse(der)
        .map(|(_, certificate)| certificate)
        .map_err(|_| X509Error::Certificate)
}

/// Every certificate in the text, of which there is at least one.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, X509Error> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| X509Error::Pem)?;
    if found.is_empty() {
        return Err(X509Error::NoCertificate);
    }
    for der in &found {
        decode(der)?;
    }
    Ok(found)
}

/// Pairs a certificate with the first key in the text. Teleport refuses a longer chain.
pub fn certified_key(
    leaf: CertificateDer<'static>,
    key_pem: &str,
) -> Result<Arc<CertifiedKey>, X509Error> {
    let key = PrivateKeyDer::pem_slice_iter(key_pem.as_bytes())
        .next()
        .ok_or(X509Error::NoKey)?
        .map_err(|_| X509Error::Pem)?;
    let key = any_supported_type(&key).map_err(|_| X509Error::Key)?;
    if key.public_key().as_deref() != Some(decode(&leaf)?.public_key().raw) {
        return Err(X509Error::KeyMismatch);
    }
    Ok(Arc::new(CertifiedKey::new(vec![leaf], key)))
}

pub fn to_pem(certificate: &CertificateDer) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", &certificate[..]), config)
}
