//! How Teleport is to verify the tokens of the management cluster's ServiceAccounts.

use serde_json::Value;

use super::issuer::{self, DISCOVERY_PATH, Discovery, Reach};
use crate::{
    cli::{connection::Connection, error::Error, output::note},
    kubernetes::Client,
};

const KEYS_PATH: &str = "/openid/v1/jwks";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum JoinType {
    /// `oidc` if this cluster's OIDC issuer is public, and otherwise `static-jwks`
    #[default]
    Auto,
    /// With a copy of this cluster's public signing keys
    StaticJwks,
    /// By asking this cluster's public OIDC issuer for its current keys
    Oidc,
    /// By asking the API server, when Teleport runs in this cluster
    InCluster,
}

pub enum Trust {
    /// Holds the key set as JSON text.
    StaticJwks(String),
    Oidc {
        issuer: String,
    },
    InCluster,
}

pub async fn choose(join_type: JoinType, connection: &Connection) -> Result<Trust, Error> {
    match join_type {
        JoinType::Auto => detect(&connection.open().await?).await,
        JoinType::StaticJwks => copy_keys(&connection.open().await?).await,
        JoinType::Oidc => ask_issuer(&connection.open().await?).await,
        JoinType::InCluster => Ok(Trust::InCluster),
    }
}

async fn detect(client: &Client) -> Result<Trust, Error> {
    let Discovery { issuer } = client.get_path(DISCOVERY_PATH).await?;
    match issuer::reach(&issuer).await {
        Reach::Public => {
            note(format_args!(
                "Teleport will fetch this cluster's signing keys from {issuer}"
            ));
            Ok(Trust::Oidc { issuer })
        }
        Reach::Private(why) => {
            note(format_args!(
                "the join tokens hold a copy of this cluster's signing keys, since its issuer \
                 {issuer} is not public: {why}"
            ));
            copy_keys(client).await
        }
        // A provider with a public issuer rotates its keys, so a copy would work only for a while.
        Reach::Unknown(error) => Err(Error::Failed(format!(
            "cannot tell whether this cluster's issuer {issuer} is public: {error}. Give \
             --join-type oidc if Teleport can reach it, and otherwise --join-type static-jwks"
        ))),
    }
}

/// An issuer that cannot be reached from here is accepted, since Teleport may well reach it.
async fn ask_issuer(client: &Client) -> Result<Trust, Error> {
    let Discovery { issuer } = client.get_path(DISCOVERY_PATH).await?;
    match issuer::reach(&issuer).await {
        Reach::Public | Reach::Unknown(_) => Ok(Trust::Oidc { issuer }),
        Reach::Private(why) => Err(Error::Failed(format!(
            "no join could work with --join-type oidc, since this cluster's issuer {issuer} is \
             not public: {why}. Leave the flag out"
        ))),
    }
}

async fn copy_keys(client: &Client) -> Result<Trust, Error> {
    let keys: Value = client.get_path(KEYS_PATH).await?;
    Ok(Trust::StaticJwks(keys.to_string()))
}
