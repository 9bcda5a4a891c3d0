//! What a bot can do once it has joined: mint certificates that have its roles.

use std::time::Duration;

use chrono::Utc;
use tonic::Code;

use super::{Route, assemble};
use crate::{
    credential::{BotInstance, Identity, Kubeconfig},
    teleport::{
        Client, Error, KubeconfigOrder,
        error::{Failure, Method},
        issue,
        proto::{GetRoleRequest, UserCertsRequest},
    },
};

/// One bot instance. A lock on it stops every certificate that it has minted.
pub struct Bot {
    pub(super) client: Client,
    pub(super) instance: BotInstance,
    pub(super) route: Route,
}

impl Bot {
    pub fn instance(&self) -> &BotInstance {
        &self.instance
    }

    /// The route by which it joined.
    pub fn route(&self) -> Route {
        self.route
    }

    /// How long it can still mint.
    pub fn time_left(&self) -> Duration {
        let left = self.client.identity().not_after() - Utc::now();
        left.to_std().unwrap_or_default()
    }

    /// Mints an identity for calls to Auth.
    pub async fn identity(&self, ttl: Duration) -> Result<Identity, Error> {
        let client = &self.client;
        let roles = self.roles().await?;
        let key = issue::new_key()?;
        let request = issue::request(client.identity(), key.public_key_pem(), issue::expiry(ttl));
        let request = with_roles(request, &roles);
        let minted = client
            .call(
                Method::GenerateUserCerts,
                client.auth().generate_user_certs(request),
            )
            .await
            .map_err(|error| blame_roles(error, roles))?;
        // The list that came with the join has the user CAs too, which no kubeconfig should trust.
        let host_cas = client
            .call(
                Method::GetClusterCaCert,
                client.auth().get_cluster_ca_cert(()),
            )
            .await?;
        assemble(&key, vec![minted.tls, host_cas.tls_ca])
    }

    /// Drop the bot once this has succeeded, so that a lock on its instance stops this kubeconfig
    /// and no other. After a failure it may try again, because the key of that try is gone.
    pub async fn kubeconfig(&self, order: KubeconfigOrder<'_>) -> Result<Kubeconfig, Error> {
        let roles = self.roles().await?;
        let minted = self
            .client
            .mint(order, |request| with_roles(request, &roles))
            .await;
        minted.map_err(|error| blame_roles(error, roles))
    }

    /// The roles that the bot may take on now. Its own role, which is named after its user, lists
    /// them.
    async fn roles(&self) -> Result<Vec<String>, Error> {
        let client = &self.client;
        let name = client.identity().user().to_owned();
        let own_role = client
            .call(
                Method::GetRole,
                client.auth().get_role(GetRoleRequest { name }),
            )
            .await?;
        match own_role.spec.and_then(|spec| spec.allow?.impersonate) {
            Some(allowed) if !allowed.roles.is_empty() => Ok(allowed.roles),
            _ => {
                let cause = "the bot has no roles; see what `berth bootstrap` prints";
                Err(Failure::Unexpected(cause).of(Method::GetRole))
            }
        }
    }
}

/// Asks for all of the bot's roles, since Teleport is to stop accepting a subset.
fn with_roles(request: UserCertsRequest, roles: &[String]) -> UserCertsRequest {
    UserCertsRequest {
        role_requests: roles.to_vec(),
        use_role_requests: true,
        ..request
    }
}

/// Auth has just let the bot read its own role, so it refuses the roles that were asked for, and
/// not the bot.
fn blame_roles(error: Error, roles: Vec<String>) -> Error {
    if error.is_answer(Code::NotFound) {
        Failure::RoleMissing(roles).of(Method::GenerateUserCerts)
    } else if error.is_answer(Code::PermissionDenied) {
        Failure::RoleDenied(roles).of(Method::GenerateUserCerts)
    } else {
        error
    }
}
