//! The public keys that a cluster signs ServiceAccount tokens with, as a JSON Web Key Set.

use std::sync::Arc;

use aws_lc_rs::{
    digest::{SHA256, digest},
    encoding::AsDer,
    rsa,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use x509_parser::{
    oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521},
    prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate},
    public_key::{ECPoint, PublicKey, RSAPublicKey},
};

/// Room for several of the largest RSA keys. A tenant writes them, and Teleport stores them.
const MAX_PEM_BYTES: usize = 16 << 10;
const MIN_RSA_BYTES: usize = 2048 / 8;

/// No variant quotes the text, which might be a private key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JwksError {
    #[error("it has more than {MAX_PEM_BYTES} bytes")]
    TooLarge,
    #[error("it has no whole PEM block of the type PUBLIC KEY or CERTIFICATE")]
    NoKey,
    #[error(
        "a key in it is damaged, or is neither RSA of 2048 bits or more nor ECDSA on \
         P-256, P-384 or P-521"
    )]
    Unsupported,
}

/// The JSON text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Jwks(pub Arc<str>);

impl Jwks {
    pub fn from_pem(text: &[u8]) -> Result<Self, JwksError> {
        if text.len() > MAX_PEM_BYTES {
            return Err(JwksError::TooLarge);
        }
        let blocks = pem::parse_many(text).map_err(|_| JwksError::NoKey)?;
        let mut keys = Vec::new();
        for block in &blocks {
            let key = match block.tag() {
                // kube-apiserver goes by the contents, whatever kind of public key the label names.
                tag if tag.ends_with("PUBLIC KEY") => jwk_of_public_key(block.contents())
                    .or_else(|| jwk_of_bare_rsa_key(block.contents())),
                "CERTIFICATE" => jwk_of_certificate(block.contents()),
                _ => continue,
            };
            keys.push(key.ok_or(JwksError::Unsupported)?);
        }
        if keys.is_empty() {
            return Err(JwksError::NoKey);
        }
        Ok(Self(json!({"keys": keys}).to_string().into()))
    }
}

fn jwk_of_public_key(der: &[u8]) -> Option<Value> {
    let (_, key) = SubjectPublicKeyInfo::from_der(der).ok()?;
    jwk(&key)
}

/// A key's ID is made from its usual encoding, so one in PKCS #1 is converted first.
fn jwk_of_bare_rsa_key(der: &[u8]) -> Option<Value> {
    let converted = rsa::PublicKey::from_der(der).ok()?.as_der().ok()?;
    jwk_of_public_key(converted.as_ref())
}

fn jwk_of_certificate(der: &[u8]) -> Option<Value> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    jwk(certificate.public_key())
}

fn jwk(key: &SubjectPublicKeyInfo) -> Option<Value> {
    let mut jwk = match key.parsed().ok()? {
        PublicKey::RSA(rsa) => rsa_jwk(&rsa)?,
        PublicKey::EC(point) => ecdsa_jwk(key, &point)?,
        _ => return None,
    };
    jwk["use"] = "sig".into();
    // Teleport picks the key by its ID, so the ID must be the one that Kubernetes puts in tokens.
    jwk["kid"] = encode(digest(&SHA256, key.raw).as_ref()).into();
    Some(jwk)
}

fn rsa_jwk(key: &RSAPublicKey) -> Option<Value> {
    // DER puts a zero before a number whose first bit is set.
    let modulus = key.modulus.strip_prefix(&[0]).unwrap_or(key.modulus);
    let exponent = key.exponent.strip_prefix(&[0]).unwrap_or(key.exponent);
    if modulus.len() < MIN_RSA_BYTES {
        return None;
    }
    Some(json!({"kty": "RSA", "alg": "RS256", "n": encode(modulus), "e": encode(exponent)}))
}

fn ecdsa_jwk(key: &SubjectPublicKeyInfo, point: &ECPoint) -> Option<Value> {
    let curve = key.algorithm.parameters.as_ref()?.as_oid().ok()?;
    let (name, algorithm, coordinate_bytes) = if curve == OID_EC_P256 {
        ("P-256", "ES256", 32)
    } else if curve == OID_NIST_EC_P384 {
        ("P-384", "ES384", 48)
    } else if curve == OID_NIST_EC_P521 {
        ("P-521", "ES512", 66)
    } else {
        return None;
    };
    // An uncompressed point is the byte 4, followed by both coordinates.
    let coordinates = point.data().strip_prefix(&[4])?;
    if coordinates.len() != 2 * coordinate_bytes {
        return None;
    }
    let (x, y) = coordinates.split_at(coordinate_bytes);
    Some(json!({"kty": "EC", "alg": algorithm, "crv": name, "x": encode(x), "y": encode(y)}))
}

fn encode(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

#[cfg(test)]
mod tests {
    use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ED25519};

    use super::*;

    #[test]
    fn a_key_reads_the_same_however_it_was_saved() {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
        let clean = key.public_key_pem();
        let certificate = rcgen::CertificateParams::default()
            .self_signed(&key)
            .unwrap();
        for saved in [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            format!("# the cluster's key\n{}", clean.trim_end()),
            format!("{}{clean}", key.serialize_pem()),
            certificate.pem(),
        ] {
            assert_eq!(
                Jwks::from_pem(saved.as_bytes()).unwrap(),
                Jwks::from_pem(clean.as_bytes()).unwrap()
            );
        }
    }

    #[test]
    fn an_rsa_public_key_is_read_in_either_encoding() {
        let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        let clean = key.public_key_pem();
        let relabelled = clean.replace("PUBLIC KEY", "RSA PUBLIC KEY");
        let bare = pem::encode(&pem::Pem::new("RSA PUBLIC KEY", key.public_key_raw()));
        for saved in [relabelled, bare] {
            assert_eq!(
                Jwks::from_pem(saved.as_bytes()).unwrap(),
                Jwks::from_pem(clean.as_bytes()).unwrap()
            );
        }
    }

    #[test]
    fn what_is_no_usable_public_key_is_refused() {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
        let public = key.public_key_pem();
        for (text, error) in [
            (String::new(), JwksError::NoKey),
            (key.serialize_pem(), JwksError::NoKey),
            (public[..public.len() - 40].into(), JwksError::NoKey),
            (public.replace("MFkw", "AAAA"), JwksError::Unsupported),
            (
                KeyPair::generate_for(&PKCS_ED25519)
                    .unwrap()
                    .public_key_pem(),
                JwksError::Unsupported,
            ),
            (public.repeat(100), JwksError::TooLarge),
        ] {
            assert_eq!(Jwks::from_pem(text.as_bytes()), Err(error));
        }
    }
}
