//! What Teleport says of itself, and each way to reach its Auth service.

use std::sync::Arc;

use semver::Version;

use super::{Doubt, Trial, Tried};
use crate::teleport::{self, Client, Settings};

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
    let settings = &trial.installation.options.settings;
    let seen = format!(
        "berth {} with the source {}, Teleport {version}",
        env!("CARGO_PKG_VERSION"),
        settings.source.label()
    );
    if !settings.levels.is_empty() && !teleport::can_lock_instances(&version) {
        let needs = "to lock a kubeconfig, berth needs 17.7.5, 18.1.0 or later";
        return Err(Doubt::Broken(format!("{seen}; {needs}")));
    }
    if !Version::parse(&version).is_ok_and(|version| version >= OLDEST) {
        return Err(Doubt::Broken(format!(
            "{seen}; berth needs {OLDEST} or later"
        )));
    }
    Ok(seen)
}

async fn find(trial: &Trial<'_>) -> Tried {
    let found = teleport::describe(trial.settings()).await?;
    let edition = found.edition.as_deref().unwrap_or("not given");
    Ok(format!(
        "the proxy says where it serves Kubernetes; its edition is {edition}"
    ))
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
        .map_err(|error| Doubt::Harmless {
            seen: error.to_string(),
            fix: "none, while another way of dialing works",
        })
}
