//! Certificates in Teleport's shape. They are encoded by hand, because Teleport keeps its facts in
//! the subject, with all roles in one multi-valued RDN, which `rcgen` cannot write.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate};
use yasna::{DERWriter, DERWriterSeq, Tag, models::ObjectIdentifier};

type Oid = &'static [u64];

const COMMON_NAME: Oid = &[2, 5, 4, 3];
const SERIAL_NUMBER: Oid = &[2, 5, 4, 5];
const LOGINS: Oid = &[2, 5, 4, 7];
const ROUTE: Oid = &[2, 5, 4, 9];
const ORGANIZATION: Oid = &[2, 5, 4, 10];
const USAGE: Oid = &[2, 5, 4, 11];
const TRAITS: Oid = &[2, 5, 4, 17];
const KUBE_CLUSTER: Oid = &[1, 3, 9999, 1, 3];
const IMPERSONATOR: Oid = &[1, 3, 9999, 2, 7];
const DISALLOW_REISSUE: Oid = &[1, 3, 9999, 2, 9];

const BOT_INSTANCE: Oid = &[1, 3, 9999, 2, 20];
const JOIN_TOKEN: Oid = &[1, 3, 9999, 2, 23];
const ECDSA_WITH_SHA256: Oid = &[1, 2, 840, 10045, 4, 3, 2];
const RSA_ENCRYPTION: Oid = &[1, 2, 840, 113549, 1, 1, 1];
const KEY_USAGE: Oid = &[2, 5, 29, 15];
const ALTERNATIVE_NAMES: Oid = &[2, 5, 29, 17];
const BASIC_CONSTRAINTS: Oid = &[2, 5, 29, 19];
const EXTENDED_KEY_USAGE: Oid = &[2, 5, 29, 37];
const SERVER_AUTH: Oid = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
const CLIENT_AUTH: Oid = &[1, 3, 6, 1, 5, 5, 7, 3, 2];

const USAGE_KUBE: &str = "usage:kube";
const SERVER_LIFETIME: TimeDelta = TimeDelta::days(365);

/// What a user certificate says of its holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claims {
    pub user: String,
    pub roles: Vec<String>,
    /// The Teleport cluster that the certificate is routed to.
    pub route: String,
    /// The one Kubernetes cluster that it opens.
    pub pin: Option<String>,
    /// Auth refuses a certificate that is for Kubernetes only.
    pub kubernetes_only: bool,
    pub may_reissue: bool,
    /// False only for the identity that a join gives.
    pub is_impersonated: bool,
    pub instance: String,
    pub join_token: String,
    pub expires: DateTime<Utc>,
}

impl Claims {
    pub fn parse(der: &[u8]) -> Result<Self> {
        let (_, certificate) = X509Certificate::from_der(der)?;
        let all = |oid: Oid| -> Vec<String> {
            let attributes = certificate.subject().iter_attributes();
            attributes
                .filter(|attribute| {
                    attribute
                        .attr_type()
                        .iter()
                        .is_some_and(|arcs| arcs.eq(oid.iter().copied()))
                })
                .filter_map(|attribute| attribute.as_str().ok().map(String::from))
                .collect()
        };
        let expires = certificate.validity().not_after.timestamp();
        Ok(Self {
            user: all(COMMON_NAME).pop().context("no common name")?,
            roles: all(ORGANIZATION),
            route: all(ROUTE).pop().unwrap_or_default(),
            pin: all(KUBE_CLUSTER).pop(),
            kubernetes_only: all(USAGE).iter().any(|usage| usage == USAGE_KUBE),
            may_reissue: all(DISALLOW_REISSUE).is_empty(),
            is_impersonated: !all(IMPERSONATOR).is_empty(),
            instance: all(BOT_INSTANCE).pop().unwrap_or_default(),
            join_token: all(JOIN_TOKEN).pop().unwrap_or_default(),
            expires: DateTime::from_timestamp(expires, 0).context("expiry out of range")?,
        })
    }

    fn subject(&self) -> Vec<u8> {
        name(&[
            (LOGINS, vec!["-teleport-internal-join"]),
            (ROUTE, vec![&self.route]),
            (TRAITS, vec!["null"]),
            (
                ORGANIZATION,
                self.roles.iter().map(String::as_str).collect(),
            ),
            (
                USAGE,
                Vec::from_iter(self.kubernetes_only.then_some(USAGE_KUBE)),
            ),
            (COMMON_NAME, vec![&self.user]),
            (KUBE_CLUSTER, Vec::from_iter(self.pin.as_deref())),
            (
                IMPERSONATOR,
                Vec::from_iter(self.is_impersonated.then_some(&*self.user)),
            ),
            (BOT_INSTANCE, vec![&self.instance]),
            (JOIN_TOKEN, vec![&self.join_token]),
            (
                DISALLOW_REISSUE,
                Vec::from_iter((!self.may_reissue).then_some("true")),
            ),
        ])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// P-256, written as PKCS#8.
    Ecdsa,
    /// 2048 bits, written as PKCS#1, as on Teleport's legacy signature suite.
    Rsa,
}

pub(super) struct Key {
    pub pem: String,
    pub public: Vec<u8>,
}

impl Key {
    pub fn generate(kind: KeyKind) -> Result<Self> {
        let (pair, pem) = match kind {
            KeyKind::Ecdsa => {
                let pair = p256()?;
                let pem = pair.serialize_pem();
                (pair, pem)
            }
            KeyKind::Rsa => {
                let pair =
                    KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)?;
                let pkcs1 = yasna::parse_der(pair.serialized_der(), |pkcs8| {
                    pkcs8.read_sequence(|fields| {
                        let _version = fields.next().read_u8()?;
                        let _algorithm = fields.next().read_der()?;
                        fields.next().read_bytes()
                    })
                })?;
                (pair, pem("RSA PRIVATE KEY", &pkcs1))
            }
        };
        Ok(Self {
            pem,
            public: pair.subject_public_key_info(),
        })
    }
}

/// Reads the PEM of a certificate request's public key, as a SubjectPublicKeyInfo.
pub(super) fn public_key(text: &[u8]) -> Result<Vec<u8>> {
    let (_, block) = x509_parser::pem::parse_x509_pem(text)?;
    let der = match block.label.as_str() {
        "PUBLIC KEY" => block.contents,
        "RSA PUBLIC KEY" => sequence(|info| {
            info.next().write_sequence(|algorithm| {
                write_oid(algorithm.next(), RSA_ENCRYPTION);
                algorithm.next().write_null();
            });
            write_bits(info.next(), &block.contents);
        }),
        other => bail!("unsupported public key type {other:?}"),
    };
    SubjectPublicKeyInfo::from_der(&der)?;
    Ok(der)
}

pub(super) struct Authority {
    key: KeyPair,
    subject: Vec<u8>,
    pub certificate: CertificateDer<'static>,
}

impl Authority {
    pub fn new(organization: &str) -> Result<Self> {
        let key = p256()?;
        let serial = fastrand::u128(..).to_string();
        let subject = name(&[
            (ORGANIZATION, vec![organization]),
            (COMMON_NAME, vec![organization]),
            (SERIAL_NUMBER, vec![&serial]),
        ]);
        let extensions = [
            critical(
                KEY_USAGE,
                yasna::construct_der(|bits| bits.write_bitvec_bytes(&[0xa6], 7)),
            ),
            critical(
                BASIC_CONSTRAINTS,
                sequence(|is_ca| is_ca.next().write_bool(true)),
            ),
        ];
        let mut authority = Self {
            key,
            subject,
            certificate: Vec::new().into(),
        };
        let public = authority.key.subject_public_key_info();
        authority.certificate = authority.sign(
            &authority.subject,
            &public,
            Utc::now() + SERVER_LIFETIME,
            &extensions,
        )?;
        Ok(authority)
    }

    pub fn pem(&self) -> String {
        pem("CERTIFICATE", &self.certificate)
    }

    /// A user certificate, in PEM.
    pub fn issue(&self, claims: &Claims, public_key: &[u8]) -> Result<String> {
        let der = self.sign(
            &claims.subject(),
            public_key,
            claims.expires,
            &leaf_extensions(),
        )?;
        Ok(pem("CERTIFICATE", &der))
    }

    pub fn issue_server(
        &self,
        hosts: &[&str],
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let key = p256()?;
        let names = sequence(|names| {
            for host in hosts {
                let (tag, bytes) = match host.parse() {
                    Ok(IpAddr::V4(ip)) => (7, ip.octets().to_vec()),
                    Ok(IpAddr::V6(ip)) => (7, ip.octets().to_vec()),
                    Err(_) => (2, host.as_bytes().to_vec()),
                };
                names
                    .next()
                    .write_tagged_implicit(Tag::context(tag), |name| name.write_bytes(&bytes));
            }
        });
        let mut extensions = leaf_extensions();
        extensions.push(optional(ALTERNATIVE_NAMES, names));
        let subject = name(&[(COMMON_NAME, vec!["server"])]);
        let expires = Utc::now() + SERVER_LIFETIME;
        let certificate = self.sign(
            &subject,
            &key.subject_public_key_info(),
            expires,
            &extensions,
        )?;
        Ok((
            certificate,
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        ))
    }

    fn sign(
        &self,
        subject: &[u8],
        public_key: &[u8],
        expires: DateTime<Utc>,
        extensions: &[Vec<u8>],
    ) -> Result<CertificateDer<'static>> {
        let algorithm = sequence(|fields| write_oid(fields.next(), ECDSA_WITH_SHA256));
        let starts = expires.min(Utc::now()) - TimeDelta::minutes(1);
        let body = sequence(|body| {
            body.next()
                .write_tagged(Tag::context(0), |version| version.write_u8(2));
            body.next().write_u64(fastrand::u64(1..));
            body.next().write_der(&algorithm);
            body.next().write_der(&self.subject);
            body.next().write_sequence(|validity| {
                write_time(validity.next(), starts);
                write_time(validity.next(), expires);
            });
            body.next().write_der(subject);
            body.next().write_der(public_key);
            body.next().write_tagged(Tag::context(3), |tagged| {
                tagged.write_sequence(|list| {
                    extensions
                        .iter()
                        .for_each(|extension| list.next().write_der(extension))
                });
            });
        });
        let signature = self.key.sign(&body)?;
        let certificate = sequence(|certificate| {
            certificate.next().write_der(&body);
            certificate.next().write_der(&algorithm);
            write_bits(certificate.next(), &signature);
        });
        Ok(certificate.into())
    }
}

/// When a certificate issued now for `lifetime` expires: X.509 counts whole seconds.
pub(super) fn expiry(lifetime: TimeDelta) -> DateTime<Utc> {
    (Utc::now() + lifetime).trunc_subsecs(0)
}

fn p256() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn leaf_extensions() -> Vec<Vec<u8>> {
    let purposes = sequence(|purposes| {
        write_oid(purposes.next(), SERVER_AUTH);
        write_oid(purposes.next(), CLIENT_AUTH);
    });
    vec![
        critical(
            KEY_USAGE,
            yasna::construct_der(|bits| bits.write_bitvec_bytes(&[0xa0], 3)),
        ),
        optional(EXTENDED_KEY_USAGE, purposes),
        critical(BASIC_CONSTRAINTS, sequence(|_| {})),
    ]
}

fn critical(oid: Oid, value: Vec<u8>) -> Vec<u8> {
    sequence(|extension| {
        write_oid(extension.next(), oid);
        extension.next().write_bool(true);
        extension.next().write_bytes(&value);
    })
}

fn optional(oid: Oid, value: Vec<u8>) -> Vec<u8> {
    sequence(|extension| {
        write_oid(extension.next(), oid);
        extension.next().write_bytes(&value);
    })
}

/// One RDN for each attribute type that has values, as Go writes names.
fn name(attributes: &[(Oid, Vec<&str>)]) -> Vec<u8> {
    sequence(|name| {
        for (oid, values) in attributes.iter().filter(|(_, values)| !values.is_empty()) {
            name.next().write_set_of(|rdn| {
                for value in values {
                    rdn.next().write_sequence(|attribute| {
                        write_oid(attribute.next(), oid);
                        write_text(attribute.next(), value);
                    });
                }
            });
        }
    })
}

fn sequence(fields: impl FnOnce(&mut DERWriterSeq)) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_sequence(fields))
}

fn write_oid(writer: DERWriter, oid: Oid) {
    writer.write_oid(&ObjectIdentifier::from_slice(oid));
}

fn write_bits(writer: DERWriter, bytes: &[u8]) {
    writer.write_bitvec_bytes(bytes, bytes.len() * 8);
}

fn write_text(writer: DERWriter, text: &str) {
    if text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c))
    {
        writer.write_printable_string(text);
    } else {
        writer.write_utf8_string(text);
    }
}

fn write_time(writer: DERWriter, time: DateTime<Utc>) {
    let text = time.format("%y%m%d%H%M%SZ").to_string();
    writer.write_tagged_implicit(yasna::tags::TAG_UTCTIME, |tagged| {
        tagged.write_bytes(text.as_bytes())
    });
}

pub(super) fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
