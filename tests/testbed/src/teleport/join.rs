//! `POST /webapi/host/credentials`, by which a bot joins.

use std::time::Instant;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, TimeDelta, Utc};
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::{
    CLUSTER_NAME, Claims, Defect, Method, Shared, pki,
    router::{Body, respond},
};

const JOINS_PER_SECOND: f64 = 2.0;
/// A bot's `max_session_ttl`.
const MAX_LIFETIME: TimeDelta = TimeDelta::hours(12);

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
        let since = self.last.replace(Instant::now()).map(|it| it.elapsed());
        self.used =
            (self.used - since.unwrap_or_default().as_secs_f64() * JOINS_PER_SECOND).max(0.0);
        let has_room = self.used + 1.0 <= f64::from(burst);
        self.used += f64::from(has_room);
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
            respond(
                status,
                Some(json!({"error": {"message": refusal.message()}})),
            )
        }
    }
}

async fn serve(shared: &Shared, request: Request<Incoming>) -> Result<Value, Status> {
    let burst = shared.setup().settings.join_burst;
    if !shared.state().join_limiter.admits(burst) {
        return Err(Status::resource_exhausted("rate limit exceeded"));
    }
    if (request.headers().get(header::CONTENT_TYPE)).is_none_or(|it| it != "application/json") {
        return Err(Status::invalid_argument("invalid request"));
    }
    let body = request.into_body().collect().await.map_err(invalid)?;
    let asked: Asked = serde_json::from_slice(&body.to_bytes()).map_err(invalid)?;
    shared
        .call(Method::Join, &asked.token, || join(shared, &asked))
        .await
}

fn join(shared: &Shared, asked: &Asked) -> Result<Value, Status> {
    let setup = shared.setup();
    let key = pki::public_key(
        &BASE64_STANDARD
            .decode(&asked.public_tls_key)
            .map_err(invalid)?,
    )
    .map_err(invalid)?;
    if !asked.public_ssh_key.is_empty() && !is_authorized_key(&asked.public_ssh_key) {
        return Err(invalid("ssh: no key found"));
    }
    let any = setup
        .settings
        .bot_tokens
        .values()
        .next()
        .filter(|_| shared.has(Defect::AnyTokenJoins));
    let token = (setup.settings.bot_tokens.get(&asked.token).or(any))
        .ok_or_else(|| Status::permission_denied("token expired or not found"))?;
    if asked.role != "Bot" {
        return Err(invalid(format!(
            "the token does not allow role {:?}",
            asked.role
        )));
    }
    token.trust.admit(&asked.id_token)?;
    if !setup.settings.bots.contains_key(&token.bot) {
        return Err(Status::not_found(format!("bot {:?} not found", token.bot)));
    }
    let user = format!("bot-{}", token.bot);
    let claims = Claims {
        roles: vec![user.clone()],
        user,
        route: CLUSTER_NAME.into(),
        pin: None,
        kubernetes_only: false,
        may_reissue: true,
        is_impersonated: false,
        instance: if shared.has(Defect::OneInstance) {
            "one".into()
        } else {
            instance_id()
        },
        join_token: asked.token.clone(),
        expires: (asked.expires.unwrap_or(pki::expiry(TimeDelta::hours(1))))
            .min(pki::expiry(MAX_LIFETIME)),
    };
    if let Some(lock) = shared.lock_on(&claims) {
        return Err(Status::permission_denied(format!(
            "lock targeting {:?} is in force: {}",
            lock.target, lock.message
        )));
    }
    let leaf = (setup.authorities.user().issue(&claims, &key))
        .map_err(|error| Status::unknown(error.to_string()))?;
    let cas = [
        setup.authorities.user().pem(),
        setup.authorities.host_pems(),
    ];
    Ok(
        json!({"tls": BASE64_STANDARD.encode(leaf), "tls_ca_certs": cas.map(|it| BASE64_STANDARD.encode(it))}),
    )
}

/// The line's type must be the first field of its key, and the fields must fill the key exactly.
fn is_authorized_key(base64: &str) -> bool {
    let parse = || {
        let line = String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok()?;
        let (kind, key) = line.trim_end().split_once(' ')?;
        let key = BASE64_STANDARD.decode(key).ok()?;
        let (mut rest, mut fields) = (&key[..], Vec::new());
        while let Some((length, tail)) = rest.split_first_chunk() {
            let (field, tail) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            fields.push(field);
            rest = tail;
        }
        Some(rest.is_empty() && fields.len() > 1 && fields[0] == kind.as_bytes())
    };
    parse() == Some(true)
}

fn instance_id() -> String {
    let id = format!("{:032x}", fastrand::u128(..));
    [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-")
}

fn invalid(cause: impl ToString) -> Status {
    Status::invalid_argument(cause.to_string())
}
