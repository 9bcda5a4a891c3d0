//! The API server with as little as possible in between: bytes out, lines in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::Value;
use testbed::World;
use testbed::world::Metrics;

pub const WHOLE: &str = "application/json";
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// A kind's API path and its plural.
#[derive(Clone, Copy)]
pub struct Kind(&'static str, &'static str);

pub const SECRETS: Kind = Kind("/api/v1", "secrets");
pub const CONFIG_MAPS: Kind = Kind("/api/v1", "configmaps");
pub const CLUSTERS: Kind = Kind("/apis/cluster.x-k8s.io/v1beta2", "clusters");
pub const ACCESSES: Kind = Kind("/apis/berth.dev/v1alpha1", "clusteraccesses");
pub const RELEASES: Kind = Kind("/apis/helm.toolkit.fluxcd.io/v2", "helmreleases");
pub const GRANTS: Kind = Kind("/apis/berth.dev/v1alpha1", "kubeconfiggrants");
pub const APPS: Kind = Kind("/apis/application.giantswarm.io/v1alpha1", "apps");

impl Kind {
    pub fn within(self, namespace: &str) -> String {
        format!("{}/namespaces/{namespace}/{}", self.0, self.1)
    }

    pub fn everywhere(self) -> String {
        format!("{}/{}", self.0, self.1)
    }
}

/// A pool of connections that stay open, with `TCP_NODELAY`.
#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    pub fn of(world: &World) -> Self {
        Self(world.client.clone())
    }

    async fn open(&self, method: Method, path: &str, accept: &str, body: String) -> Result<Body> {
        let format = match method {
            Method::PATCH if body.starts_with('[') => "application/json-patch+json",
            Method::PATCH => "application/merge-patch+json",
            _ => WHOLE,
        };
        let request = Request::builder()
            .method(&method)
            .uri(path)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, format)
            .body(body.into_bytes().into())?;
        let (head, body) = self.0.send(request).await?.into_parts();
        ensure!(
            head.status.is_success(),
            "{method} {path}: {}",
            String::from_utf8_lossy(&body.collect_bytes().await?)
        );
        Ok(body)
    }

    /// Asks for no check of unknown fields, and only for the metadata in return.
    pub async fn write(&self, method: Method, path: &str, body: String) -> Result<Bytes> {
        let path = format!("{path}?fieldValidation=Ignore");
        let reply = self.open(method, &path, METADATA, body).await?;
        Ok(reply.collect_bytes().await?)
    }

    pub async fn create(&self, path: &str, body: String) -> Result<()> {
        self.write(Method::POST, path, body).await.map(drop)
    }

    /// Reads a reply to its end, and keeps none of it.
    pub async fn drain(&self, method: Method, path: &str, accept: &str) -> Result<()> {
        let mut body = self.open(method, path, accept, String::new()).await?;
        while body.frame().await.transpose()?.is_some() {}
        Ok(())
    }

    async fn get(&self, path: &str, accept: &str) -> Result<Bytes> {
        let reply = self.open(Method::GET, path, accept, String::new()).await?;
        Ok(reply.collect_bytes().await?)
    }

    async fn first_of(&self, collection: &str) -> Result<Value> {
        let path = format!("{collection}?limit=1");
        Ok(serde_json::from_slice(&self.get(&path, WHOLE).await?)?)
    }

    async fn version(&self, collection: &str) -> Result<String> {
        let list = self.first_of(collection).await?;
        let version = list["metadata"]["resourceVersion"].as_str();
        Ok(version.context("a list has a version")?.to_owned())
    }

    /// Watches from now on. The watch is open when this returns.
    pub async fn watch(&self, collection: &str, accept: &str) -> Result<Lines> {
        let version = self.version(collection).await?;
        let path = format!("{collection}?watch=1&timeoutSeconds=86400&resourceVersion={version}");
        let body = self.open(Method::GET, &path, accept, String::new()).await?;
        Ok(Lines {
            body,
            buffer: Vec::new(),
        })
    }

    /// Waits until nobody has written anything for `lull`.
    pub async fn quiet(&self, lull: Duration) -> Result<()> {
        // Events have no watch cache, so their list has etcd's own revision.
        const EVENTS: &str = "/api/v1/namespaces/kube-public/events";
        let mut revision = self.version(EVENTS).await?;
        loop {
            tokio::time::sleep(lull).await;
            let before = std::mem::replace(&mut revision, self.version(EVENTS).await?);
            if before == revision {
                return Ok(());
            }
        }
    }

    /// Has the API server collect its garbage. That takes it seconds under a large fleet, and would
    /// otherwise fall into some turns and not into others.
    pub async fn collect_garbage(&self) -> Result<()> {
        self.drain(Method::GET, "/debug/pprof/heap?gc=1", WHOLE)
            .await
    }

    /// Every write that the API server has been asked for, but those to Leases.
    pub async fn writes(&self) -> Result<f64> {
        let text = String::from_utf8(self.get("/metrics", "text/plain").await?.into())?;
        let metrics = Metrics { text };
        let count = |labels: &[_]| metrics.get("apiserver_request_total", labels);
        ensure!(count(&[]).is_some(), "the API server counts no requests");
        let writes = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| {
            count(&[("verb", verb)]).unwrap_or_default()
                - count(&[("verb", verb), ("resource", "leases")]).unwrap_or_default()
        });
        Ok(writes.iter().sum())
    }
}

/// The events of a watch, unparsed.
pub struct Lines {
    body: Body,
    buffer: Vec<u8>,
}

impl Lines {
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                return Ok(self.buffer.drain(..=end).collect());
            }
            let frame = self.body.frame().await.context("a watch has ended")??;
            self.buffer
                .extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}
