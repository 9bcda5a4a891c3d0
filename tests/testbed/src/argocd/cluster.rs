//! The stand-in's connection to one cluster, which it loses and makes anew as Argo CD does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::REFRESH;

pub(super) struct Connection {
    pub client: Client,
    config: String,
    looked_at: DateTime<Utc>,
    has_changed: Arc<AtomicBool>,
    watch: AbortOnDropHandle<()>,
}

impl Connection {
    pub async fn open(secret: &Secret) -> Result<Self> {
        let client = client(secret).await?;
        let has_changed = Arc::<AtomicBool>::default();
        let watching = watch(client.clone(), has_changed.clone());
        Ok(Self {
            client,
            config: key(secret, "config"),
            looked_at: Utc::now(),
            has_changed,
            watch: AbortOnDropHandle::new(tokio::spawn(watching)),
        })
    }

    /// Nothing else brings a watch back that was given up.
    pub fn is_outdated_by(&self, secret: &Secret) -> bool {
        let request = secret.annotations().get(REFRESH);
        let requested_at = request.and_then(|time| DateTime::parse_from_rfc3339(time).ok());
        self.config != key(secret, "config") || requested_at.is_some_and(|at| at > self.looked_at)
    }

    pub fn is_watching(&self) -> bool {
        !self.watch.is_finished()
    }

    /// Whether the watch has seen a change since the last call. A fresh list is no change.
    pub fn take_change(&self) -> bool {
        self.has_changed.swap(false, Ordering::Relaxed)
    }
}

/// Empty if the Secret lacks it.
pub(super) fn key(secret: &Secret, name: &str) -> String {
    let value = secret.data.as_ref().and_then(|data| data.get(name));
    value.map_or_else(String::new, |value| {
        String::from_utf8_lossy(&value.0).into_owned()
    })
}

async fn client(secret: &Secret) -> Result<Client> {
    let config: Value = serde_json::from_str(&key(secret, "config")).context("bad config")?;
    let tls = &config["tlsClientConfig"];
    let cluster = json!({
        "server": key(secret, "server"),
        "tls-server-name": tls["serverName"],
        "certificate-authority-data": tls["caData"],
    });
    let user =
        json!({"client-certificate-data": tls["certData"], "client-key-data": tls["keyData"]});
    let kubeconfig = serde_json::from_value(json!({
        "current-context": "argo",
        "contexts": [{"name": "argo", "context": {"cluster": "argo", "user": "argo"}}],
        "clusters": [{"name": "argo", "cluster": cluster}],
        "users": [{"name": "argo", "user": user}],
    }))?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    // The environment's proxy could not reach loopback.
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// Argo CD takes a 404 to mean that the kind has gone. It retries after any other error.
async fn watch(client: Client, has_changed: Arc<AtomicBool>) {
    let mut events = watcher::watcher(Api::<ConfigMap>::all(client), Default::default()).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(_) | Event::Delete(_)) => has_changed.store(true, Ordering::Relaxed),
            Ok(_) => {}
            Err(
                watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchFailed(kube::Error::Api(status)),
            ) if status.code == 404 => return,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
