//! `GenerateUserCerts`: who may have which certificate, and for how long.

use chrono::Utc;
use tonic::Status;

use super::{
    CLUSTER_NAME, Claims, Defect, Settings, Shared, pki,
    wire::{
        self,
        proto::{self, user_certs_request::Usage},
    },
};

impl Shared {
    pub(super) fn mint(
        &self,
        caller: &Claims,
        request: &proto::UserCertsRequest,
    ) -> Result<proto::Certs, Status> {
        let cluster = &request.kubernetes_cluster;
        let kubernetes_only = request.usage() == Usage::Kubernetes;
        if kubernetes_only && cluster.is_empty() {
            return Err(Status::invalid_argument("missing KubernetesCluster field"));
        }
        if request.username != caller.user {
            return Err(Status::permission_denied(
                "access denied: cannot impersonate",
            ));
        }
        if !caller.may_reissue {
            return Err(Status::permission_denied(
                "identity is not allowed to reissue certificates",
            ));
        }
        let setup = self.setup();
        let roles = roles(&setup.settings, caller, request)?;
        // Only a certificate with roles of its own may outlive its caller.
        let takes_roles = roles != caller.roles;
        let limit = pki::expiry(setup.settings.max_ttl);
        let limit = if takes_roles {
            limit
        } else {
            limit.min(caller.expires)
        };
        let expires = wire::time(request.expires)
            .map(|asked| {
                if self.has(Defect::IgnoresLifetime) {
                    limit
                } else {
                    asked.min(limit)
                }
            })
            .filter(|&expires| expires > Utc::now())
            .ok_or_else(|| Status::permission_denied("client credentials have expired"))?;
        if !["", CLUSTER_NAME].contains(&request.route_to_cluster.as_str()) {
            return Err(Status::not_found("no such remote cluster"));
        }
        let key = pki::public_key(&request.tls_public_key).map_err(|error| {
            Status::invalid_argument(format!("parsing the TLS public key: {error}"))
        })?;
        if !cluster.is_empty()
            && !self.has(Defect::MintsForAnyName)
            && !self.state().store.has_agent(cluster)
        {
            return Err(Status::invalid_argument(format!(
                "Kubernetes cluster {cluster:?} is not registered"
            )));
        }
        let pin = (!cluster.is_empty()).then(|| cluster.clone());
        let claims = Claims {
            pin,
            kubernetes_only,
            expires,
            roles,
            may_reissue: !takes_roles,
            is_impersonated: caller.is_impersonated || takes_roles,
            ..caller.clone()
        };
        self.authorize(&claims)?;
        let user_ca = setup.authorities.user();
        let leaf = user_ca
            .issue(&claims, &key)
            .map_err(|error| Status::unknown(error.to_string()))?;
        Ok(proto::Certs {
            tls: leaf.into(),
            tls_ca_certs: vec![user_ca.pem().into()],
        })
    }
}

/// The roles of the new certificate.
fn roles(
    settings: &Settings,
    caller: &Claims,
    request: &proto::UserCertsRequest,
) -> Result<Vec<String>, Status> {
    let asked = &request.role_requests;
    if !request.use_role_requests && asked.is_empty() {
        return Ok(caller.roles.clone());
    }
    let bot = caller.user.trim_start_matches("bot-");
    let allowed = settings.bots.get(bot).map_or(&[][..], Vec::as_slice);
    if caller.is_impersonated {
        Err(Status::permission_denied(
            "impersonated roles can not request other roles",
        ))
    } else if asked.is_empty() {
        Err(Status::invalid_argument(
            "at least one role request must be provided",
        ))
    } else if let Some(role) = asked
        .iter()
        .find(|role| !settings.roles.contains_key(*role))
    {
        Err(Status::not_found(format!("role {role} is not found")))
    } else if !asked.iter().all(|role| allowed.contains(role)) {
        Err(Status::permission_denied(
            "access denied: the bot may not impersonate this role",
        ))
    } else if !allowed.iter().all(|role| asked.contains(role)) {
        // As Teleport 20 is to.
        Err(Status::invalid_argument(
            "a subset of the bot's roles cannot be requested",
        ))
    } else {
        Ok(asked.clone())
    }
}
