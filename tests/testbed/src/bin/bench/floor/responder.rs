//! A bare operator. A Cluster in, a placeholder out; an agent in, then a key, a call and a write.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{TimeDelta, Utc};
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use http::Method;
use serde::Deserialize;
use testbed::teleport::client::{self, Client};
use testbed::teleport::wire::proto::{Event, Watch, event::Resource};
use testbed::teleport::wire::types::WatchKind;
use testbed::teleport::{Identity, IdentitySpec};
use testbed::world::{secret_name, teleport_name};
use testbed::{Endpoint, World};
use tokio::sync::oneshot;

use crate::api::{Api, CLUSTERS, METADATA, SECRETS, WHOLE};

const WARM_CONNECTIONS: usize = 32;

/// Runs on a thread of its own, so that it never waits behind the load. Dropping it stops it.
pub struct Responder {
    _stop: oneshot::Sender<()>,
}

struct Setup {
    api_server: Endpoint,
    teleport: SocketAddr,
    identity: Identity,
    tenant: String,
    secrets: String,
    /// The annotation that names an installation.
    instance: String,
    /// A kubeconfig up to its user's credentials, which are all that differs in size.
    kubeconfig_head: String,
}

#[derive(Deserialize)]
struct ClusterEvent {
    object: Object,
}

#[derive(Deserialize)]
struct Object {
    metadata: Cluster,
}

#[derive(Clone, Deserialize)]
struct Cluster {
    name: String,
    uid: String,
}

impl Responder {
    pub async fn start(world: &World) -> Result<Self> {
        let sample = world.teleport.kubeconfig("floor", TimeDelta::hours(1))?;
        let (head, _) = sample
            .split_once("client-certificate-data")
            .context("a kubeconfig has a certificate")?;
        let setup = Setup {
            api_server: world.plane.admin(),
            teleport: world.teleport.proxy_addr(),
            identity: world.teleport.identity(&IdentitySpec::default())?,
            tenant: world.tenant.clone(),
            secrets: SECRETS.within(&world.output),
            instance: format!("{}/", world.operator),
            kubeconfig_head: head.into(),
        };
        let ((ready, is_ready), (_stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = stopped => {}
                    Err(error) = setup.respond(ready) => eprintln!("The floor failed: {error:#}"),
                }
            });
        });
        is_ready.await.context("the floor did not start")?;
        Ok(Self { _stop })
    }
}

impl Setup {
    async fn respond(&self, ready: oneshot::Sender<()>) -> Result<()> {
        let api = Api(self.api_server.client()?);
        let clusters = CLUSTERS.within(&self.tenant);
        let mut clusters = api.watch(&clusters, METADATA).await?;
        let warm = |_| api.drain(Method::GET, "/version", WHOLE);
        try_join_all((0..WARM_CONNECTIONS).map(warm)).await?;
        let mut auth = client::connect(self.teleport, &self.identity).await?;
        let kind = "kube_server".into();
        let watch = Watch {
            kinds: vec![WatchKind { kind }],
            allow_partial_success: false,
        };
        let mut agents = auth.watch_events(watch).await?.into_inner();
        let _ = ready.send(());

        let mut known = HashMap::new();
        let (mut reserving, mut filling) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                biased;
                Some(done) = reserving.next() => done?,
                Some(done) = filling.next() => done?,
                line = clusters.next() => {
                    let cluster = serde_json::from_slice::<ClusterEvent>(&line?)?.object.metadata;
                    known.insert(teleport_name(&cluster.name), cluster.clone());
                    reserving.push(api.create(&self.secrets, self.secret(&cluster, "pending", "")));
                }
                event = agents.message() => {
                    let joined = joined(event?.context("Teleport's watch has ended")?);
                    if let Some(cluster) = joined.and_then(|name| known.remove(&name)) {
                        filling.push(self.fill(&api, auth.clone(), cluster));
                    }
                }
            }
        }
    }

    async fn fill(&self, api: &Api, mut auth: Client, cluster: Cluster) -> Result<()> {
        let key = rcgen::KeyPair::generate()?;
        let request = client::reissue_request(
            &teleport_name(&cluster.name),
            &key.public_key_pem(),
            Utc::now() + TimeDelta::days(1),
        );
        let certificate = auth.generate_user_certs(request).await?.into_inner().tls;
        let kubeconfig = format!(
            "{}client-certificate-data: {}\n    client-key-data: {}\n",
            self.kubeconfig_head,
            BASE64_STANDARD.encode(certificate),
            BASE64_STANDARD.encode(key.serialize_pem()),
        );
        let data = BASE64_STANDARD.encode(kubeconfig);
        let secret = self.secret(&cluster, "ready", &format!(r#""kubeconfig.yaml":"{data}""#));
        let path = format!("{}/{}", self.secrets, secret_name(&cluster.name));
        api.write(Method::PUT, &path, secret).await.map(drop)
    }

    /// With the marks that `berth` gives a placeholder. The API server has checked these names,
    /// so none needs escaping.
    fn secret(&self, Cluster { name, uid }: &Cluster, state: &str, data: &str) -> String {
        let (secret, tenant, instance) = (secret_name(name), &self.tenant, &self.instance);
        format!(
            r#"{{"apiVersion":"v1","kind":"Secret","metadata":{{"name":"{secret}",
"labels":{{"berth.dev/role":"kubeconfig","berth.dev/state":"{state}","berth.dev/cluster-uid":"{uid}",
"berth.dev/cluster-name":"{name}","berth.dev/cluster-namespace":"{tenant}"}},
"annotations":{{"berth.dev/cluster":"{tenant}/{name}","berth.dev/instance":"{instance}"}}}},
"data":{{{data}}}}}"#
        )
    }
}

fn joined(event: Event) -> Option<String> {
    match event.resource? {
        Resource::KubernetesServer(server) => Some(server.metadata?.name),
        _ => None,
    }
}
