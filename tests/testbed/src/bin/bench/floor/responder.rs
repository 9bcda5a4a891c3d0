//! A bare operator. It answers a Cluster or a grant with a placeholder, an agent with a join, a
//! certificate and its two writes, and a request to revoke with a lock.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{TimeDelta, Utc};
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use http::Method;
use serde::Deserialize;
use serde_json::json;
use testbed::teleport::client::{self, Applicant, Client};
use testbed::teleport::wire::proto::{Event, UserCertsRequest, Watch, event::Resource};
use testbed::teleport::wire::types::{LockSpecV2, LockTarget, LockV2, Metadata, WatchKind};
use testbed::teleport::{Identity, IdentitySpec};
use testbed::world::{JOIN_TOKEN, secret_name, teleport_name};
use testbed::{Endpoint, World};
use tokio::sync::oneshot;

use super::Recording;
use crate::api::{Api, CLUSTERS, GRANTS, METADATA, SECRETS, WHOLE};

const WARM_CONNECTIONS: usize = 32;
const LEDGER: &str = "ledger";

/// Runs on a thread of its own, so that it never waits behind the load. Dropping it stops it.
pub struct Responder {
    _stop: oneshot::Sender<()>,
}

/// What it does besides that.
pub enum Duties {
    None,
    /// Installs the agent, fills the Secrets and serves grants.
    Teams(Recording, Box<Bot>),
}

/// The bot of the level `default`. Each kubeconfig costs a join, or it could not be revoked alone.
pub struct Bot {
    applicant: Applicant,
    roles: Vec<String>,
}

impl Bot {
    pub fn of(world: &World) -> Result<Self> {
        let token = format!("{JOIN_TOKEN}-default");
        let mut roles = None;
        world
            .teleport
            .configure(|settings| roles = settings.bots.get(&token).cloned())?;
        let applicant = Applicant {
            proxy: world.teleport.proxy_addr(),
            web_ca: std::fs::read_to_string(world.teleport.web_ca_file())?,
            host_cas: world.teleport.identity(&IdentitySpec::default())?.host_cas,
            jwt: std::fs::read_to_string(world.jwt_file())?,
            token,
        };
        let roles = roles.context("Teleport lacks the level's bot")?;
        Ok(Self { applicant, roles })
    }
}

struct Setup {
    duties: Duties,
    world: String,
    ledgers: String,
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
struct Change {
    r#type: String,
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
    pub async fn start(world: &World, duties: Duties) -> Result<Self> {
        let sample = world.teleport.kubeconfig("floor", TimeDelta::hours(1))?;
        let (head, _) = sample
            .split_once("client-certificate-data")
            .context("a kubeconfig has a certificate")?;
        let setup = Setup {
            duties,
            world: world.id.clone(),
            ledgers: SECRETS.within(&world.operator),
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
        let mut grants = api.watch(&GRANTS.within(&self.tenant), METADATA).await?;
        let warm = |_| api.drain(Method::GET, "/version", WHOLE);
        try_join_all((0..WARM_CONNECTIONS).map(warm)).await?;
        let mut auth = client::connect(self.teleport, &self.identity).await?;
        let kind = "kube_server".into();
        let watch = Watch {
            kinds: vec![WatchKind { kind }],
            allow_partial_success: false,
        };
        let mut agents = auth.watch_events(watch).await?.into_inner();
        api.create(
            &self.ledgers,
            json!({"metadata": {"name": LEDGER}}).to_string(),
        )
        .await?;
        let _ = ready.send(());

        let (api, beside) = (&api, &SECRETS.within(&self.tenant));
        let (mut known, mut work) = (HashMap::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                biased;
                Some(done) = work.next() => done?,
                line = clusters.next() => {
                    let change: Change = serde_json::from_slice(&line?)?;
                    let cluster = &change.object.metadata;
                    known.insert(teleport_name(&cluster.name), cluster.clone());
                    work.push(self.on_cluster(api, change).boxed_local());
                }
                line = grants.next() => {
                    let change = serde_json::from_slice(&line?)?;
                    work.push(self.on_grant(api, auth.clone(), beside, change).boxed_local());
                }
                event = agents.message() => {
                    let joined = joined(event?.context("Teleport's watch has ended")?);
                    if let Some(cluster) = joined.and_then(|name| known.remove(&name)) {
                        work.push(self.fill(api, &self.secrets, cluster).boxed_local());
                    }
                }
            }
        }
    }

    /// The only change that the load makes to a Cluster is to initialise its control plane.
    async fn on_cluster(&self, api: &Api, change: Change) -> Result<()> {
        let (cluster, is_new) = (change.object.metadata, change.r#type == "ADDED");
        if is_new {
            api.create(&self.secrets, self.secret(&cluster, "pending", ""))
                .await?;
        }
        let (Duties::Teams(recording, _), false) = (&self.duties, is_new) else {
            return Ok(());
        };
        let rounds: &[&[&str]] = &[&["agent-defaults", "agent-source"], &["agent-release"]];
        recording
            .create(api, &self.world, [&cluster.name, &cluster.uid], rounds)
            .await
    }

    /// A grant has its Cluster's name, and its only change is a request to revoke.
    async fn on_grant(
        &self,
        api: &Api,
        mut auth: Client,
        secrets: &str,
        change: Change,
    ) -> Result<()> {
        let grant = change.object.metadata;
        if change.r#type == "ADDED" {
            api.create(secrets, self.secret(&grant, "pending", ""))
                .await?;
            return self.fill(api, secrets, grant).await;
        }
        let target = Some(LockTarget {
            bot_instance_id: grant.uid.clone(),
            ..Default::default()
        });
        let spec = Some(LockSpecV2 {
            target,
            ..Default::default()
        });
        let metadata = Some(Metadata {
            name: grant.uid,
            ..Default::default()
        });
        auth.upsert_lock(LockV2 {
            metadata,
            spec,
            ..Default::default()
        })
        .await?;
        Ok(())
    }

    async fn fill(&self, api: &Api, secrets: &str, cluster: Cluster) -> Result<()> {
        let Duties::Teams(_, bot) = &self.duties else {
            return Ok(());
        };
        let mut auth = client::join(&bot.applicant).await?;
        let key = rcgen::KeyPair::generate()?;
        let request = UserCertsRequest {
            username: format!("bot-{}", bot.applicant.token),
            role_requests: bot.roles.clone(),
            use_role_requests: true,
            ..client::reissue_request(
                &teleport_name(&cluster.name),
                &key.public_key_pem(),
                Utc::now() + TimeDelta::days(1),
            )
        };
        let certificate = auth.generate_user_certs(request).await?.into_inner().tls;
        let kubeconfig = format!(
            "{}client-certificate-data: {}\n    client-key-data: {}\n",
            self.kubeconfig_head,
            BASE64_STANDARD.encode(certificate),
            BASE64_STANDARD.encode(key.serialize_pem()),
        );
        let data = BASE64_STANDARD.encode(kubeconfig);
        let secret = self.secret(&cluster, "ready", &format!(r#""kubeconfig.yaml":"{data}""#));
        // A ledger with two tokens and a certificate is about this long.
        let ledger = json!({"metadata": {"name": LEDGER}, "stringData": {"ledger.json": &data[data.len() - 800..]}});
        let path = format!("{}/{LEDGER}", self.ledgers);
        api.write(Method::PUT, &path, ledger.to_string()).await?;
        let path = format!("{secrets}/{}", secret_name(&cluster.name));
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
