//! The SSH parts of an identity file. Nothing here speaks SSH, but Teleport's own client parses
//! them, and checks that the certificate is for the file's key.

use anyhow::{Result, anyhow, bail};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use x509_parser::{
    prelude::{FromDer, SubjectPublicKeyInfo},
    public_key::PublicKey,
};

use super::CLUSTER_NAME;

const CA_TYPE: &str = "ssh-ed25519";
const USER_CERTIFICATE: u32 = 1;

/// The certificate's line, and the `known_hosts` line of the CA that signed it.
pub(super) fn lines(public_key: &[u8], user: &str, expires: DateTime<Utc>) -> Result<[String; 2]> {
    let ca = Ed25519KeyPair::generate().map_err(|_| anyhow!("no key could be generated"))?;
    let ca_key = strings(&[CA_TYPE.as_bytes(), ca.public_key().as_ref()]);
    let (_, info) = SubjectPublicKeyInfo::from_der(public_key)?;
    let (kind, key) = match info.parsed()? {
        PublicKey::RSA(rsa) => ("ssh-rsa".into(), strings(&[rsa.exponent, rsa.modulus])),
        PublicKey::EC(point) => {
            let curve = format!("nistp{}", point.key_size());
            (
                format!("ecdsa-sha2-{curve}"),
                strings(&[curve.as_bytes(), point.data()]),
            )
        }
        _ => bail!("the key is neither RSA nor ECDSA"),
    };
    let kind = format!("{kind}-cert-v01@openssh.com");
    let serial = 0u64;
    let from = 0u64;
    let signed = [
        &strings(&[kind.as_bytes(), &fastrand::u128(..).to_be_bytes()])[..],
        &key,
        &serial.to_be_bytes(),
        &USER_CERTIFICATE.to_be_bytes(),
        &strings(&[user.as_bytes(), &strings(&[b"-teleport-nologin"])]),
        &from.to_be_bytes(),
        &expires.timestamp().to_be_bytes(),
        // No critical option, no extension, and a reserved field.
        &strings(&[b"", b"", b"", &ca_key]),
    ]
    .concat();
    let signature = strings(&[CA_TYPE.as_bytes(), ca.sign(&signed).as_ref()]);
    let certificate = BASE64_STANDARD.encode([signed, strings(&[&signature])].concat());
    let ca_key = BASE64_STANDARD.encode(ca_key);
    Ok([
        format!("{kind} {certificate}\n"),
        format!("@cert-authority {CLUSTER_NAME},*.{CLUSTER_NAME} {CA_TYPE} {ca_key} type=host\n"),
    ])
}

/// Each after its length.
pub(super) fn strings(fields: &[&[u8]]) -> Vec<u8> {
    let field = |bytes: &&[u8]| [&(bytes.len() as u32).to_be_bytes(), *bytes].concat();
    fields.iter().flat_map(field).collect()
}
