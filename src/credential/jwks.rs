//! The public keys that a cluster signs ServiceAccount tokens with, as a JSON Web Key Set.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use x509_parser::{
    oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521},
    prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate},
    public_key::PublicKey,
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
        "a key in it is damaged, or is neither RSA of 2048 bits or more nor ECDSA on P-256, P-384 or P-521"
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
        let keys = blocks.iter().filter_map(|block| match block.tag() {
            "PUBLIC KEY" => Some(
                SubjectPublicKeyInfo::from_der(block.contents())
                    .ok()
                    .and_then(|(_, key)| jwk(&key)),
            ),
            "CERTIFICATE" => Some(
                X509Certificate::from_der(block.contents())
                    .ok()
                    .and_then(|(_, it)| jwk(it.public_key())),
            ),
            _ => None,
        });
        match keys
            .collect::<Option<Vec<_>>>()
            .ok_or(JwksError::Unsupported)?
        {
            keys if keys.is_empty() => Err(JwksError::NoKey),
            keys => Ok(Self(json!({"keys": keys}).to_string().into())),
        }
    }
}

fn jwk(key: &SubjectPublicKeyInfo) -> Option<Value> {
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let mut jwk = match key.parsed().ok()? {
        PublicKey::RSA(rsa) => {
            // DER puts a zero before a number whose first bit is set.
            let [n, e] = [rsa.modulus, rsa.exponent].map(|it| it.strip_prefix(&[0]).unwrap_or(it));
            (n.len() >= MIN_RSA_BYTES)
                .then(|| json!({"kty": "RSA", "alg": "RS256", "n": encode(n), "e": encode(e)}))?
        }
        PublicKey::EC(point) => {
            let curve = key.algorithm.parameters.as_ref()?.as_oid().ok()?;
            let (_, name, algorithm, size) = [
                (OID_EC_P256, "P-256", "ES256", 32),
                (OID_NIST_EC_P384, "P-384", "ES384", 48),
                (OID_NIST_EC_P521, "P-521", "ES512", 66),
            ]
            .into_iter()
            .find(|it| it.0 == curve)?;
            let uncompressed = point
                .data()
                .strip_prefix(&[4])
                .filter(|it| it.len() == 2 * size)?;
            let (x, y) = uncompressed.split_at(size);
            json!({"kty": "EC", "alg": algorithm, "crv": name, "x": encode(x), "y": encode(y)})
        }
        _ => return None,
    };
    jwk["use"] = "sig".into();
    // Teleport picks the key by this, so it must be what Kubernetes puts in its tokens.
    jwk["kid"] = encode(digest(&SHA256, key.raw).as_ref()).into();
    Some(jwk)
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
