//! Uses a kubeconfig the way its reader will.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::{Value, json};

use super::{
    Environment, ErrorKind, NetError,
    net::{
        tcp,
        tls::{Mutual, Tls},
        web, within,
    },
};
use crate::credential::{Kubeconfig, KubeconfigError, split_server, x509};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error(transparent)]
    Unreachable(#[from] NetError),
    #[error("GET /api through Teleport gave {0}; {advice}", advice = .1.advice())]
    Refused(StatusCode, Cause),
}

/// What the status and the words of a refusal point to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// GKE Autopilot lets nobody impersonate `system:masters`.
    Autopilot,
    /// Teleport says "not found" of a cluster that the caller may not enter.
    ClusterHidden,
    /// Teleport does not accept the certificate, and does not say why.
    CertificateDenied,
    /// Teleport knows no such cluster, or the caller has no groups in it.
    ClusterUnknown,
    Other,
}

impl Cause {
    fn of(response: &Response<Bytes>) -> Self {
        let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let message = body["message"].as_str().unwrap_or_default();
        // Older agents pass GKE's own words on, and newer ones rewrite them.
        let is_autopilot = message.contains("GKE Autopilot")
            || message.contains("impersonating system identities");
        match response.status().as_u16() {
            403 if is_autopilot => Self::Autopilot,
            403 if message.contains("not found") => Self::ClusterHidden,
            401 | 403 => Self::CertificateDenied,
            404 => Self::ClusterUnknown,
            _ => Self::Other,
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Autopilot => {
                "GKE Autopilot refuses the group system:masters: replace it in the level's role, \
                 as `berth bootstrap --kubernetes-groups cluster-admin` does"
            }
            Self::ClusterHidden => {
                "either the bot's `kubernetes_labels` do not match this cluster, or Teleport has \
                 a cluster-wide `require_session_mfa`, which no bot can meet: require MFA in \
                 people's roles instead"
            }
            Self::CertificateDenied => {
                "check for a lock on this kubeconfig or its roles, for cluster-wide Device Trust, \
                 and that the cluster lets the bot's `kubernetes_groups` in"
            }
            Self::ClusterUnknown => {
                "check that the agent has joined, and the bot's `kubernetes_labels` and \
                 `kubernetes_groups`"
            }
            Self::Other => "check the agent and the cluster's API server",
        }
    }
}

impl ProbeError {
    /// What a locked certificate gets.
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused(StatusCode::FORBIDDEN, _))
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Unreachable(_) => ErrorKind::Unreachable,
            // Teleport answers a user without groups with 404.
            Self::Refused(status, _) if matches!(status.as_u16(), 401 | 403 | 404) => {
                ErrorKind::Denied
            }
            Self::Refused(..) | Self::Kubeconfig(_) => ErrorKind::Rejected,
        }
    }
}

/// Makes one authenticated request through Teleport to the cluster's API server.
pub async fn probe(
    kubeconfig: &Kubeconfig,
    environment: &Environment,
    timeout: Duration,
) -> Result<(), ProbeError> {
    send(kubeconfig, environment, timeout, "/api", None)
        .await
        .map(drop)
}

/// The same to a cluster that the request names, which a pinned certificate should not allow.
pub async fn probe_cluster(
    kubeconfig: &Kubeconfig,
    environment: &Environment,
    timeout: Duration,
    teleport_cluster: &str,
    cluster: &str,
) -> Result<(), ProbeError> {
    let [teleport_cluster, cluster] =
        [teleport_cluster, cluster].map(|name| BASE64_URL_SAFE_NO_PAD.encode(name));
    let path = format!("/v1/teleport/{teleport_cluster}/{cluster}/api");
    send(kubeconfig, environment, timeout, &path, None)
        .await
        .map(drop)
}

/// Asks the cluster whether the holder may do this to pods, and does not do it.
pub async fn may_on_pods(
    verb: &str,
    kubeconfig: &Kubeconfig,
    environment: &Environment,
    timeout: Duration,
) -> Result<bool, ProbeError> {
    const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": {"verb": verb, "resource": "pods"}},
    });
    let answer = send(kubeconfig, environment, timeout, REVIEWS, Some(&review)).await?;
    let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
    Ok(answer["status"]["allowed"] != false)
}

async fn send(
    kubeconfig: &Kubeconfig,
    environment: &Environment,
    timeout: Duration,
    path: &str,
    body: Option<&Value>,
) -> Result<Bytes, ProbeError> {
    let connection = kubeconfig.connection()?;
    let (address, prefix) = split_server(&connection.server)?;
    let key = x509::certificates(&connection.certificate_pem)
        .and_then(|mut chain| x509::certified_key(chain.remove(0), &connection.key_pem))
        .map_err(KubeconfigError::from)?;
    let name = connection
        .tls_server_name
        .as_deref()
        .unwrap_or(address.host());
    let tls = Tls::mutual(Mutual {
        key,
        host_cas_pem: &connection.ca_pem,
        sni: name,
        verified_name: name,
        alpn: &["http/1.1"],
    })?;
    let request = async {
        let stream = tcp::connect(&address, environment).await?;
        let stream = Box::new(tls.connect(stream, &address).await?);
        let path = format!("{prefix}{path}");
        match body {
            Some(body) => web::post(stream, &address, &path, body).await,
            None => web::get(stream, &address, &path).await,
        }
    };
    let response = within(timeout, format!("reaching {address}"), request).await?;
    match response.status() {
        status if status.is_success() => Ok(response.into_body()),
        status => Err(ProbeError::Refused(status, Cause::of(&response))),
    }
}
