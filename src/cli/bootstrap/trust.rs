//! How Teleport is to verify the tokens of the management cluster's ServiceAccounts.

use serde::Deserialize;
use serde_json::Value;

use crate::cli::{connection::Connection, error::Error};

const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const KEYS_PATH: &str = "/openid/v1/jwks";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum JoinType {
    /// With a copy of this cluster's public signing keys
    #[default]
    StaticJwks,
    /// By asking this cluster's public OIDC issuer, for providers that rotate keys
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

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
}

pub async fn choose(join_type: JoinType, connection: &Connection) -> Result<Trust, Error> {
    match join_type {
        JoinType::InCluster => Ok(Trust::InCluster),
        JoinType::StaticJwks => {
            let keys: Value = connection.open().await?.get_path(KEYS_PATH).await?;
            Ok(Trust::StaticJwks(keys.to_string()))
        }
        JoinType::Oidc => {
            let Discovery { issuer } = connection.open().await?.get_path(DISCOVERY_PATH).await?;
            Ok(Trust::Oidc { issuer })
        }
    }
}
