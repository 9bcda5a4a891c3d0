//! `POST /webapi/host/credentials`, the older route by which a bot joins.

use std::time::Instant;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::{
    HttpsJoin, JoinRoute, Method, Shared,
    join::{Applicant, invalid, ssh_key_type},
    pki,
    router::{Body, respond},
};

const JOINS_PER_SECOND: f64 = 2.0;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    role: String,
    token: String,
    id_token: String,
    public_tls_key: String,
    public_ssh_key: String,
    expires: Option<DateTime<Utc>>,
}

/// A token bucket, for the one address that clients have here.
#[derive(Default)]
pub(super) struct Limiter {
    used: f64,
    last: Option<Instant>,
}

impl Limiter {
    fn admits(&mut self, burst: u32) -> bool {
        let last = self.last.replace(Instant::now());
        let idle = last.map(|last| last.elapsed()).unwrap_or_default();
        self.used = (self.used - idle.as_secs_f64() * JOINS_PER_SECOND).max(0.0);
        let has_room = self.used + 1.0 <= f64::from(burst);
        if has_room {
            self.used += 1.0;
        }
        has_room
    }
}

pub(super) async fn answer(shared: &Shared, request: Request<Incoming>) -> Response<Body> {
    match serve(shared, request).await {
        Ok(certificates) => respond(StatusCode::OK, Some(certificates)),
        Err(refusal) => {
            let status = match refusal.code() {
                Code::InvalidArgument => StatusCode::BAD_REQUEST,
                Code::PermissionDenied => StatusCode::FORBIDDEN,
                Code::NotFound => StatusCode::NOT_FOUND,
                Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
                Code::Unavailable => StatusCode::GATEWAY_TIMEOUT,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            let body = json!({"error": {"message": refusal.message()}});
            respond(status, Some(body))
        }
    }
}

async fn serve(shared: &Shared, request: Request<Incoming>) -> Result<Value, Status> {
    let setup = shared.setup();
    match setup.settings.https_join {
        HttpsJoin::Served => {}
        HttpsJoin::SwitchedOff => {
            return Err(Status::permission_denied("legacy joining is disabled"));
        }
        HttpsJoin::Removed => return Err(Status::not_found("path not found")),
    }
    let burst = setup.settings.join_burst;
    if !shared.state().join_limiter.admits(burst) {
        return Err(Status::resource_exhausted("rate limit exceeded"));
    }
    let content_type = request.headers().get(header::CONTENT_TYPE);
    if content_type.is_none_or(|value| value != "application/json") {
        return Err(invalid("invalid request"));
    }
    let body = request.into_body().collect().await.map_err(invalid)?;
    let asked: Asked = serde_json::from_slice(&body.to_bytes()).map_err(invalid)?;
    shared
        .call(Method::Join, &asked.token, || join(shared, &asked))
        .await
}

fn join(shared: &Shared, asked: &Asked) -> Result<Value, Status> {
    let pem = BASE64_STANDARD.decode(&asked.public_tls_key);
    let public_key = pki::public_key(&pem.map_err(invalid)?).map_err(invalid)?;
    if !asked.public_ssh_key.is_empty() && !is_authorized_key(&asked.public_ssh_key) {
        return Err(invalid("ssh: no key found"));
    }
    let admitted = shared.admit_bot(&Applicant {
        route: JoinRoute::Https,
        token: &asked.token,
        role: &asked.role,
        jwt: &asked.id_token,
        public_key: &public_key,
        expires: asked.expires,
    })?;
    Ok(json!({
        "tls": BASE64_STANDARD.encode(admitted.leaf),
        "tls_ca_certs": admitted.cas.map(|pem| BASE64_STANDARD.encode(pem)),
    }))
}

/// The type at the start of the line must also be the first field of its key.
fn is_authorized_key(base64: &str) -> bool {
    let parse = || {
        let line = String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok()?;
        let (key_type, key) = line.trim_end().split_once(' ')?;
        let key = BASE64_STANDARD.decode(key).ok()?;
        Some(ssh_key_type(&key)? == key_type.as_bytes())
    };
    parse() == Some(true)
}
