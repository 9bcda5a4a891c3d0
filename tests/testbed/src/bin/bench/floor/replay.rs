//! The writes that `berth` makes for one Cluster: recorded from it, and sent again without it.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use http::Method;
use serde_json::Value;
use testbed::World;
use testbed::proxy::{Match, Request, Verb};
use testbed::world::Launch;

use crate::api::Api;
use crate::load;
use crate::operator::Operator;

/// Clusters in flight: enough to keep the API server busy.
const WIDTH: usize = 32;
/// Stands for the version of the ClusterAccess, without which its status cannot be replaced.
const VERSION: &str = "<version>";

#[derive(Clone)]
pub struct Recording {
    world: String,
    cluster: String,
    uid: String,
    writes: Vec<Write>,
}

#[derive(Clone)]
struct Write {
    /// The `berth.dev/role` of the object that it creates.
    role: Option<String>,
    method: Method,
    path: String,
    body: String,
}

impl Recording {
    /// Of what `berth` writes while `prepare` takes a Cluster as far as it should go. This `berth` is
    /// not timed, and is the only one that goes through a proxy.
    pub async fn make(
        world: &World,
        launch: Launch,
        prepare: impl AsyncFnOnce(&[String]) -> Result<()>,
    ) -> Result<Self> {
        let operator = Operator::start(world, launch.endpoint(world.api.endpoint())).await?;
        let mut names = load::names(1);
        prepare(&names).await?;
        operator.settled(world).await?;
        let cluster = names.remove(0);
        let requests = world.api.requests(Match::writes());
        let succeeded = |request: &&Request| request.status.is_some_and(|status| status < 300);
        Ok(Self {
            world: format!("{}-", world.id),
            uid: world.cluster(&cluster).exists().await.uid().into(),
            cluster,
            writes: requests.iter().filter(succeeded).map(Write::of).collect(),
        })
    }

    fn reword(&self, text: &str, world: &str, name: &str, uid: &str) -> String {
        (text.replace(&self.cluster, name).replace(&self.uid, uid)).replace(&self.world, world)
    }

    /// Creates the objects of each round's roles side by side, one round after another.
    pub async fn create(
        &self,
        api: &Api,
        world: &str,
        [name, uid]: [&str; 2],
        rounds: &[&[&str]],
    ) -> Result<()> {
        for roles in rounds {
            let create = async |role: &&str| {
                let write = self
                    .writes
                    .iter()
                    .find(|write| write.role.as_deref() == Some(role));
                let Write { path, body, .. } =
                    write.with_context(|| format!("berth made no {role}"))?;
                let [path, body] =
                    [path, body].map(|text| self.reword(text, &format!("{world}-"), name, uid));
                api.create(&path, body).await
            };
            try_join_all(roles.iter().map(create)).await?;
        }
        Ok(())
    }

    pub async fn replay(&self, world: &World, names: &[String]) -> Result<()> {
        let (api, id) = (Api::of(world), format!("{}-", world.id));
        let replay = async |name: &String| {
            load::send(world, name).await?;
            let uid = format!("{name:0>width$}", width = self.uid.len());
            let mut version = String::new();
            for Write {
                method, path, body, ..
            } in &self.writes
            {
                let [path, body] = [path, body].map(|text| {
                    self.reword(text, &id, name, &uid)
                        .replace(VERSION, &version)
                });
                let reply = api.write(method.clone(), &path, body).await?;
                if path.contains("/clusteraccesses") {
                    let reply: Value = serde_json::from_slice(&reply)?;
                    let latest = reply["metadata"]["resourceVersion"].as_str();
                    version = latest.context("a reply has a version")?.into();
                }
            }
            Ok(())
        };
        load::each(names, WIDTH, replay).await.map(drop)
    }
}

impl Write {
    /// Without the preconditions, which name versions that only the recorded Cluster had.
    fn of(request: &Request) -> Self {
        let mut body = request.json();
        if let Some(operations) = body.as_array_mut() {
            operations.retain(|operation| operation["path"] != "/metadata/resourceVersion");
        } else if let Some(metadata) = body["metadata"].as_object_mut() {
            metadata.remove("resourceVersion");
            if request.resource == "clusteraccesses/status" {
                metadata.insert("resourceVersion".into(), VERSION.into());
            } else if request.resource == "events" {
                metadata.remove("name");
                metadata.insert("generateName".into(), request.name.as_str().into());
            }
        }
        Self {
            method: match request.verb {
                Verb::Create => Method::POST,
                Verb::Update => Method::PUT,
                Verb::Delete => Method::DELETE,
                _ => Method::PATCH,
            },
            role: (body["metadata"]["labels"]["berth.dev/role"].as_str())
                .filter(|_| request.verb == Verb::Create)
                .map(String::from),
            path: request.path.clone(),
            body: body.to_string(),
        }
    }
}
