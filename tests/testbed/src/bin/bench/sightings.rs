//! When a watch first showed each object in some state.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use testbed::World;
use testbed::world::secret_name;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{ACCESSES, Api, Lines, METADATA, SECRETS, WHOLE};
use crate::load::STALL;

/// A task of its own reads the clock.
pub struct Sightings {
    seen: HashMap<String, Instant>,
    news: mpsc::UnboundedReceiver<Result<(String, Instant)>>,
    _watcher: AbortOnDropHandle<()>,
}

#[derive(Deserialize)]
struct Event {
    object: Seen,
}

#[derive(Deserialize)]
struct Seen {
    #[serde(default)]
    kind: String,
    metadata: Metadata,
    #[serde(default)]
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
    labels: HashMap<String, String>,
}

impl Sightings {
    /// Of kubeconfig Secrets whose state is `state`.
    pub async fn of_secrets(world: &World, state: &'static str) -> Result<Self> {
        Self::of_secrets_in(world, &world.output, state).await
    }

    pub async fn of_secrets_in(
        world: &World,
        namespace: &str,
        state: &'static str,
    ) -> Result<Self> {
        let secrets = SECRETS.within(namespace);
        let lines = Api::of(world).watch(&secrets, METADATA).await?;
        Ok(Self::start(lines, move |secret| {
            let label = secret.metadata.labels.get("berth.dev/state");
            let holds = label.is_some_and(|label| label == state);
            holds.then_some(secret.metadata.name)
        }))
    }

    /// Of all objects in a collection, whatever their state.
    pub async fn of_any(world: &World, collection: &str) -> Result<Self> {
        Ok(Self::start(
            Api::of(world).watch(collection, METADATA).await?,
            |object| Some(object.metadata.name),
        ))
    }

    /// Of ClusterAccesses whose condition `kind` is true, each as `namespace/name`.
    pub async fn of_condition(world: &World, kind: &'static str) -> Result<Self> {
        let accesses = ACCESSES.everywhere();
        let lines = Api::of(world).watch(&accesses, WHOLE).await?;
        Ok(Self::start(lines, move |access| {
            let mut conditions = access.status["conditions"].as_array().into_iter().flatten();
            let holds = conditions
                .any(|condition| condition["type"] == kind && condition["status"] == "True");
            let Metadata {
                namespace, name, ..
            } = &access.metadata;
            holds.then(|| format!("{namespace}/{name}"))
        }))
    }

    /// `sighted` names an object if it is in the state.
    fn start(mut lines: Lines, sighted: impl Fn(Seen) -> Option<String> + Send + 'static) -> Self {
        let (sender, news) = mpsc::unbounded_channel();
        let watcher = tokio::spawn(async move {
            let error = loop {
                match next_object(&mut lines).await {
                    Ok((object, at)) => {
                        if let Some(name) = sighted(object) {
                            let _ = sender.send(Ok((name, at)));
                        }
                    }
                    Err(error) => break error,
                }
            };
            let _ = sender.send(Err(error));
        });
        Self {
            seen: HashMap::new(),
            news,
            _watcher: AbortOnDropHandle::new(watcher),
        }
    }

    pub async fn of(&mut self, name: &str) -> Result<Instant> {
        loop {
            if let Some(at) = self.seen.get(name) {
                return Ok(*at);
            }
            self.hear()
                .await
                .with_context(|| format!("waiting for {name}"))?;
        }
    }

    pub async fn of_as_many_as(&mut self, count: usize) -> Result<()> {
        while self.seen.len() < count {
            self.hear().await?;
        }
        Ok(())
    }

    async fn hear(&mut self) -> Result<()> {
        let news = tokio::time::timeout(STALL, self.news.recv()).await;
        let (seen, at) = news.ok().flatten().context("nothing more was seen")??;
        self.seen.entry(seen).or_insert(at);
        Ok(())
    }

    /// The milliseconds from `start` until a Cluster's Secret was seen.
    pub async fn since(&mut self, start: Instant, cluster: &str) -> Result<f64> {
        self.until(start, &secret_name(cluster)).await
    }

    /// The same for any object.
    pub async fn until(&mut self, start: Instant, name: &str) -> Result<f64> {
        let seen = self.of(name).await?;
        ensure!(seen > start, "{name} was seen before its time began");
        Ok((seen - start).as_secs_f64() * 1e3)
    }

    pub async fn since_each(&mut self, sent: Vec<(Instant, String)>) -> Result<Vec<f64>> {
        let mut waits = Vec::new();
        for (start, cluster) in sent {
            waits.push(self.since(start, &cluster).await?);
        }
        Ok(waits)
    }
}

async fn next_object(lines: &mut Lines) -> Result<(Seen, Instant)> {
    let line = lines.next().await?;
    let at = Instant::now();
    let Event { object } = serde_json::from_slice(&line)?;
    ensure!(
        object.kind != "Status",
        "a watch failed: {}",
        String::from_utf8_lossy(&line)
    );
    Ok((object, at))
}
