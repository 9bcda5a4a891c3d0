//! Teleport's checks of a ServiceAccount token against a static JWKS.

use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, ECDSA_P521_SHA512_FIXED,
    RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents, UnparsedPublicKey,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::Utc;
use serde_json::Value;
use tonic::Status;

use super::CLUSTER_NAME;

const LEEWAY_SECONDS: i64 = 10;
const MAX_LIFETIME_SECONDS: i64 = 30 * 60;

/// Returns the account, as `namespace:name`. `Unknown` is an untyped error, which HTTP makes a 500.
pub(super) fn verify(jwt: &str, jwks: &str) -> Result<String, Status> {
    if jwt.is_empty() {
        return Err(Status::invalid_argument(
            "IDToken not provided for Kubernetes join request",
        ));
    }
    let claims = signed_claims(jwt, jwks)
        .map_err(|cause| Status::unknown(format!("validating jwt signature: {cause}")))?;
    let (Some(issued), Some(expires)) = (claims["iat"].as_i64(), claims["exp"].as_i64()) else {
        return Err(Status::invalid_argument("the JWT has no iat or no exp"));
    };
    let mut audiences = claims["aud"].as_array().into_iter().flatten();
    if !audiences.any(|audience| audience == CLUSTER_NAME) {
        Err(Status::unknown(
            "validating jwt claims: invalid audience claim (aud)",
        ))
    } else if expires + LEEWAY_SECONDS < Utc::now().timestamp() {
        Err(Status::unknown(
            "validating jwt claims: token is expired (exp)",
        ))
    } else if !claims["kubernetes.io"]["pod"]["name"].is_string() {
        Err(Status::invalid_argument(
            "static_jwks joining requires the use of projected pod bound service \
             account token",
        ))
    } else if expires - issued > MAX_LIFETIME_SECONDS {
        Err(Status::invalid_argument(
            "static_jwks joining requires the use of a service account token with \
             a TTL of less than 30m",
        ))
    } else {
        let subject = claims["sub"].as_str().unwrap_or_default();
        Ok(subject.trim_start_matches("system:serviceaccount:").into())
    }
}

fn signed_claims(jwt: &str, jwks: &str) -> anyhow::Result<Value> {
    use anyhow::{Context, bail};
    let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text);
    let (signed, signature) = jwt.rsplit_once('.').context("no JWT")?;
    let (header, claims) = signed.split_once('.').context("no JWT")?;
    let header: Value = serde_json::from_slice(&decode(header)?)?;
    let jwks: Value = serde_json::from_str(jwks)?;
    let mut keys = jwks["keys"].as_array().into_iter().flatten();
    let key = keys
        .find(|key| key["kid"] == header["kid"])
        .context("no key has this kid")?;
    let part = |name: &str| decode(key[name].as_str().unwrap_or_default());
    let signed = signed.as_bytes();
    let signature = decode(signature)?;
    let verified = match (header["alg"].as_str(), key["kty"].as_str()) {
        (Some(algorithm), Some("EC")) => {
            let curve = match (algorithm, key["crv"].as_str()) {
                ("ES256", Some("P-256")) => &ECDSA_P256_SHA256_FIXED,
                ("ES384", Some("P-384")) => &ECDSA_P384_SHA384_FIXED,
                ("ES512", Some("P-521")) => &ECDSA_P521_SHA512_FIXED,
                other => bail!("unsupported algorithm {other:?}"),
            };
            let point = [vec![4], part("x")?, part("y")?].concat();
            UnparsedPublicKey::new(curve, point).verify(signed, &signature)
        }
        (Some("RS256"), Some("RSA")) => {
            let key = RsaPublicKeyComponents {
                n: part("n")?,
                e: part("e")?,
            };
            key.verify(&RSA_PKCS1_2048_8192_SHA256, signed, &signature)
        }
        other => bail!("unsupported algorithm {other:?}"),
    };
    verified.ok().context("error in cryptographic primitive")?;
    Ok(serde_json::from_slice(&decode(claims)?)?)
}
