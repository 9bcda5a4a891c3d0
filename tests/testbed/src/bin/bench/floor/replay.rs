//! The writes that take one Cluster to Ready: recorded from `berth`, and sent again without it.

use anyhow::{Context, Result};
use http::Method;
use serde_json::Value;
use testbed::World;
use testbed::proxy::{Match, Request, Verb};

use crate::api::Api;
use crate::load;
use crate::operator::{Operator, launch};

/// Clusters in flight: enough to keep the API server busy.
const WIDTH: usize = 32;
/// Stands for the version of the ClusterAccess, without which its status cannot be replaced.
const VERSION: &str = "<version>";

pub struct Recording {
    world: String,
    cluster: String,
    uid: String,
    writes: Vec<Write>,
}

struct Write {
    method: Method,
    path: String,
    body: String,
}

impl Recording {
    /// This `berth` is not timed, and is the only one that goes through a proxy.
    pub async fn make(world: &World) -> Result<Self> {
        let operator = Operator::start(world, launch(world).endpoint(world.api.endpoint())).await?;
        let mut names = load::names(1);
        load::prepare_agents(world, &names).await?;
        load::enrol(world, &names).await?;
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

    pub async fn replay(&self, world: &World, names: &[String]) -> Result<()> {
        let (api, id) = (Api::of(world), format!("{}-", world.id));
        let replay = async |name: &String| {
            load::send(world, name).await?;
            let uid = format!("{name:0>width$}", width = self.uid.len());
            let mut version = String::new();
            for Write { method, path, body } in &self.writes {
                let [path, body] = [path, body].map(|text| {
                    text.replace(&self.cluster, name)
                        .replace(&self.uid, &uid)
                        .replace(&self.world, &id)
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
            path: request.path.clone(),
            body: body.to_string(),
        }
    }
}
