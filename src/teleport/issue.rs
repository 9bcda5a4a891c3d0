//! Kubeconfigs: a new key, and a certificate for it that is pinned to one cluster.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use tonic::Code;

use super::{
    Client, Error,
    error::{Failure, Method},
    proto::{UserCertsRequest, user_certs_request::Usage},
    timestamp,
};
use crate::credential::{Identity, KubeEndpoint, Kubeconfig};

const METHOD: Method = Method::GenerateUserCerts;
/// More than Teleport grants, and too little to overflow a date.
const A_CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Clone, Copy)]
pub struct KubeconfigOrder<'a> {
    /// The cluster's name in Teleport.
    pub cluster: &'a str,
    pub endpoint: &'a KubeEndpoint,
    pub host_cas_pem: &'a str,
    /// Teleport may grant less, so read the expiry from the result.
    pub ttl: Duration,
}

impl Client {
    /// Reissues the client's own identity, which the certificate cannot outlive.
    pub async fn issue_kubeconfig(
        &self,
        cluster: &str,
        endpoint: &KubeEndpoint,
        ttl: Duration,
    ) -> Result<Kubeconfig, Error> {
        let identity = self.identity();
        let order = KubeconfigOrder {
            cluster,
            endpoint,
            host_cas_pem: identity.host_cas_pem(),
            ttl,
        };
        match self.mint(order, |request| request).await {
            Err(error) if error.is_answer(Code::PermissionDenied) && !identity.may_reissue() => {
                Err(Failure::MayNotReissue.of(METHOD))
            }
            result => result,
        }
    }

    pub(super) async fn mint(
        &self,
        order: KubeconfigOrder<'_>,
        complete: impl FnOnce(UserCertsRequest) -> UserCertsRequest,
    ) -> Result<Kubeconfig, Error> {
        let identity = self.identity();
        let key = new_key()?;
        let request = request(identity, key.public_key_pem(), expiry(order.ttl));
        let request = complete(pinned(request, order.cluster));
        let certificates = match self
            .call(METHOD, self.auth().generate_user_certs(request))
            .await
        {
            Err(error) if error.is_answer(Code::InvalidArgument) => {
                return Err(Failure::AgentUnknown.of(METHOD));
            }
            answer => answer?,
        };
        Kubeconfig::assemble(
            order.endpoint,
            identity.teleport_cluster(),
            order.cluster,
            order.host_cas_pem,
            &String::from_utf8_lossy(&certificates.tls),
            &key.serialize_pem(),
        )
        .map_err(|error| Failure::Unusable(error).of(METHOD))
    }
}

pub(super) fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
        .map_err(|_| Failure::Unexpected("no key could be generated").of(METHOD))
}

pub(super) fn expiry(ttl: Duration) -> DateTime<Utc> {
    Utc::now() + TimeDelta::from_std(ttl.min(A_CENTURY)).unwrap_or_default()
}

pub(super) fn request(
    identity: &Identity,
    public_key_pem: String,
    expires: DateTime<Utc>,
) -> UserCertsRequest {
    UserCertsRequest {
        username: identity.user().into(),
        expires: Some(timestamp(expires)),
        route_to_cluster: identity.teleport_cluster().into(),
        tls_public_key: public_key_pem.into(),
        ..UserCertsRequest::default()
    }
}

pub(super) fn pinned(request: UserCertsRequest, cluster: &str) -> UserCertsRequest {
    UserCertsRequest {
        kubernetes_cluster: cluster.into(),
        // With any other usage the certificate could call Auth with all of the bot's rights.
        usage: Usage::Kubernetes.into(),
        ..request
    }
}
