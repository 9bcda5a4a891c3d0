//! What Teleport says of itself, and each way to reach its Auth service.

use std::sync::Arc;

use semver::Version;

use super::{Doubt, Trial, Tried};
use crate::teleport::{Client, Settings};

const OLDEST: Version = Version::new(17, 2, 8);

pub async fn run(trial: &Trial<'_>) -> Vec<(&'static str, Tried)> {
    vec![
        ("versions", versions(trial).await),
        ("find", find(trial).await),
        (
            "dial-alpn",
            dial(trial, false, "the proxy routes to Auth by ALPN").await,
        ),
        (
            "dial-websocket",
            dial(trial, true, "the proxy reaches Auth through a WebSocket").await,
        ),
    ]
}

async fn versions(trial: &Trial<'_>) -> Tried {
    let version = trial.teleport.ping().await?.server_version;
    let source = trial.installation.options.settings.source.label();
    let seen = format!(
        "berth {} with the source {source}, Teleport {version}",
        env!("CARGO_PKG_VERSION")
    );
    match Version::parse(&version).is_ok_and(|it| it >= OLDEST) {
        true => Ok(seen),
        false => Err(Doubt::Broken(format!(
            "{seen}; berth needs {OLDEST} or later"
        ))),
    }
}

async fn find(trial: &Trial<'_>) -> Tried {
    let found = trial.teleport.describe(None).await?;
    let edition = found.edition.as_deref().unwrap_or("not given");
    match found.guessed_because {
        None => Ok(format!(
            "the proxy says where it serves Kubernetes; its edition is {edition}"
        )),
        Some(cause) => Err(Doubt::Broken(cause.to_string())),
    }
}

async fn dial(trial: &Trial<'_>, upgrades: bool, assumption: &str) -> Tried {
    let settings = Settings {
        auth_addr: None,
        environment: trial.settings().environment.clone().with_upgrade(upgrades),
        ..trial.settings().clone()
    };
    let client = Client::new(
        &settings,
        trial.teleport.identity().clone(),
        Arc::new(|_, _, _| ()),
    )?;
    let pong = client.ping().await;
    pong.map(|_| assumption.into())
        .map_err(|error| Doubt::Unneeded(error.to_string()))
}
