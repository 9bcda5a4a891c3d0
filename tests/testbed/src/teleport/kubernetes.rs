//! The Kubernetes proxy. Every cluster that has an agent leads to the same real API server.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::Utc;
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tonic::{Code, Status};

use super::{
    CLUSTER_NAME, Claims, Defect, Method, Record, Right, Shared,
    router::{Body, respond},
};

pub(super) async fn answer(
    shared: Arc<Shared>,
    caller: Option<Claims>,
    request: Request<Incoming>,
) -> Response<Body> {
    forward(&shared, caller, request)
        .await
        .unwrap_or_else(|refusal| {
            let (status, reason) = match refusal.code() {
                Code::PermissionDenied => (StatusCode::FORBIDDEN, "Forbidden"),
                Code::NotFound => (StatusCode::NOT_FOUND, "NotFound"),
                Code::InvalidArgument => (StatusCode::BAD_REQUEST, "BadRequest"),
                _ => (StatusCode::BAD_GATEWAY, "InternalError"),
            };
            let failure = json!({
                "apiVersion": "v1", "kind": "Status", "status": "Failure",
                "code": status.as_u16(), "reason": reason, "message": refusal.message(),
            });
            respond(status, Some(failure))
        })
}

async fn forward(
    shared: &Shared,
    caller: Option<Claims>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Status> {
    // Only the TLS handshake looks at the expiry, so an open connection outlives its certificate.
    let caller = caller
        .ok_or_else(|| Status::permission_denied("a valid client certificate is required"))?;
    let (parts, body) = request.into_parts();
    let is_pinned = !shared.has(Defect::IgnoresPin);
    let (cluster, path) = destination(
        &caller,
        is_pinned,
        parts.uri.path_and_query().map_or("/", |path| path.as_str()),
    )?;
    let (api_server, groups) = shared
        .call(Method::Kubernetes, &cluster, || {
            admit(shared, &caller, &cluster)
        })
        .await?;

    let mut outgoing = Request::builder().method(&parts.method).uri(path);
    // A client may only pick among what its roles give it, and berth's kubeconfigs pick nothing.
    if parts
        .headers
        .keys()
        .any(|name| name.as_str().starts_with("impersonate-"))
    {
        return Err(Status::permission_denied(
            "impersonation request has been denied",
        ));
    }
    outgoing = outgoing.header("Impersonate-User", &caller.user);
    for group in groups {
        outgoing = outgoing.header("Impersonate-Group", group);
    }
    for name in [header::ACCEPT, header::CONTENT_TYPE, header::USER_AGENT] {
        if let Some(value) = parts.headers.get(&name) {
            outgoing = outgoing.header(name, value);
        }
    }
    let body = body.collect().await.map_err(unreachable)?.to_bytes();
    let outgoing = outgoing.body(body.into()).map_err(unreachable)?;
    let response = api_server.send(outgoing).await.map_err(unreachable)?;
    Ok(response.map(BodyExt::boxed_unsync))
}

/// The cluster that a request is for, and its path there.
fn destination<'a>(
    caller: &Claims,
    is_pinned: bool,
    path: &'a str,
) -> Result<(String, &'a str), Status> {
    let Some(routed) = path.strip_prefix("/v1/teleport/") else {
        let pin = caller
            .pin
            .clone()
            .ok_or_else(|| Status::not_found("no Kubernetes cluster is named"))?;
        return Ok((pin, path));
    };
    let decode = |name: &str| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(name).ok()?).ok();
    let parse = || {
        let (teleport, rest) = routed.split_once('/')?;
        let (cluster, path) = rest.split_at(rest.find('/')?);
        Some((decode(teleport)?, decode(cluster)?, path))
    };
    let (teleport, cluster, path) =
        parse().ok_or_else(|| Status::invalid_argument("malformed route"))?;
    if teleport != CLUSTER_NAME
        || caller
            .pin
            .as_ref()
            .is_some_and(|pin| is_pinned && *pin != cluster)
    {
        return Err(Status::permission_denied(
            "the certificate is routed to another cluster",
        ));
    }
    Ok((cluster, path))
}

/// The API server, and the groups that the caller has there. Roles are judged as they are now.
fn admit(
    shared: &Shared,
    caller: &Claims,
    cluster: &str,
) -> Result<(kube::Client, Vec<String>), Status> {
    shared.authorize(caller)?;
    let settings = &shared.setup().settings;
    // Teleport hides a cluster that the caller may not enter, whatever the cause.
    if settings.requires_session_mfa {
        return Err(Status::permission_denied(format!(
            "kubernetes cluster {cluster:?} not found"
        )));
    }
    let state = shared.state();
    let labels = state
        .store
        .records(cluster)
        .next()
        .map(|record| &record.labels);
    let roles = settings.covering(&caller.roles, labels.unwrap_or(&Default::default()));
    let rights = [Right::SeeClusters, Right::EnterClusters];
    let allowed = rights
        .into_iter()
        .all(|right| settings.allows(&roles, right));
    if !allowed || !state.store.has_agent(cluster) {
        return Err(Status::not_found(format!(
            "Kubernetes cluster {cluster:?} not found"
        )));
    }
    let is_live = |record: &Record| record.expires.is_none_or(|at| at > Utc::now());
    if !state.store.records(cluster).any(is_live) {
        return Err(unreachable("no agent of the cluster can be dialled"));
    }
    let groups = |role: &String| match settings.access.get(role) {
        Some(access) => access.groups.clone(),
        None => vec!["system:masters".into()],
    };
    let groups: Vec<String> = roles.iter().flat_map(groups).collect();
    if settings.is_autopilot && groups.iter().any(|group| group == "system:masters") {
        return Err(Status::permission_denied(
            "GKE Autopilot denied the request because it impersonates the \
             \"system:masters\" group.",
        ));
    }
    let api_server = state.api_server.clone();
    let api_server = api_server.ok_or_else(|| unreachable("the agent has no API server"))?;
    Ok((api_server, groups))
}

fn unreachable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}
