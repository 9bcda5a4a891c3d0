//! A join by one POST to the proxy's web server.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Response, StatusCode};
use rcgen::KeyPair;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Code;

use super::{BOT_ROLE, Certificates, JoinRequest, SSH_KEY_TYPE, Setback, refusal, ssh_public_key};
use crate::teleport::{
    Settings,
    error::Failure,
    issue,
    net::{tls, web, within},
};

const PATH: &str = "/webapi/host/credentials";

/// Each value is PEM in base64.
#[derive(Deserialize)]
struct Joined {
    tls: String,
    tls_ca_certs: Vec<String>,
}

pub async fn join(
    settings: &Settings,
    request: JoinRequest<'_>,
    key: &KeyPair,
) -> Result<Certificates, Setback> {
    let proxy = &settings.proxy_addr;
    let ssh_key = BASE64_STANDARD.encode(ssh_public_key(key));
    let body = json!({
        "role": BOT_ROLE,
        "token": request.token,
        "id_token": request.jwt,
        "public_tls_key": BASE64_STANDARD.encode(key.public_key_pem()),
        "public_ssh_key": BASE64_STANDARD.encode(format!("{SSH_KEY_TYPE} {ssh_key}\n")),
        "expires": issue::expiry(request.lifetime),
    });
    let exchange = async {
        let stream = tls::to_proxy(settings, &["http/1.1"]).await?;
        web::post(stream, proxy, PATH, &body).await
    };
    let response = within(settings.timeout, PATH, exchange)
        .await
        .map_err(|cause| Setback::Final(Failure::Transport(cause)))?;
    if response.status() != StatusCode::OK {
        return Err(setback(request, &response));
    }
    let joined: Joined = serde_json::from_slice(response.body())
        .map_err(|_| Setback::Final(Failure::Unexpected("the answer is not Teleport's")))?;
    let encoded = [joined.tls].into_iter().chain(joined.tls_ca_certs);
    Ok(encoded
        .map(|text| BASE64_STANDARD.decode(text).unwrap_or_default())
        .collect())
}

fn setback(request: JoinRequest<'_>, response: &Response<Bytes>) -> Setback {
    let status = response.status();
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let message = if status.is_redirection() {
        web::REDIRECT_ADVICE
    } else {
        body["error"]["message"].as_str().unwrap_or_default()
    };
    let code = match status.as_u16() {
        400 => Code::InvalidArgument,
        403 => Code::PermissionDenied,
        404 => Code::NotFound,
        429 => Code::ResourceExhausted,
        501 => Code::Unimplemented,
        502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    };
    let failure = refusal(request, code, &status.to_string(), message);
    match status.as_u16() {
        // A route that was switched off or removed answers as one does that refuses the token.
        300..=399 | 403..=405 | 501 => Setback::RouteDoubtful(failure),
        _ => Setback::Final(failure),
    }
}
