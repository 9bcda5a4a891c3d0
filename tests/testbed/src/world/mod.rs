//! All that one end-to-end test needs. Methods panic on failure, as assertions do.
//!
//! ```text
//! berth ─► world.api (records, injects faults) ─► API server ◄─ the test, the stand-ins
//!       └► world.link (refuses, cuts) ──────────► world.teleport
//! ```

mod access;
mod berth;
mod boot;
mod builder;
mod cluster;
mod conventions;
pub mod fixture;
mod metrics;
mod object;
mod snapshot;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::json;

pub use self::access::{Grant, JOIN_TOKEN, kubeconfig_grant, viewer_binding};
pub use self::berth::{Berth, Launch, build_berth};
pub(crate) use self::boot::control_plane_resource;
pub use self::builder::Builder;
pub use self::cluster::{Cluster, secret_name, teleport_name};
use self::conventions::Conventions;
pub use self::conventions::Names;
pub use self::metrics::Metrics;
pub use self::object::{Object, Revisions};
pub use self::snapshot::Snapshot;
use crate::installers::{Controllers, Installer};
use crate::process::{Output, Scratch, run, tail};
use crate::proxy::{ApiProxy, Match, Request, TcpProxy};
use crate::tbot::{self, Tbot};
use crate::teleport::{Identity, IdentitySpec, Teleport};
use crate::{ControlPlane, Crd, Tool, lock, within};

pub const MANAGEMENT_CLUSTER: &str = "mc";
/// The namespace label whose value, [`World::id`], keeps the worlds on one API server apart.
pub const WORLD_LABEL: &str = "testbed/world";
const AGENT_APP: &str = "teleport-kube-agent";

pub fn cluster_access() -> ApiResource {
    let kind = GroupVersionKind::gvk("berth.dev", "v1alpha1", "ClusterAccess");
    ApiResource::from_gvk_with_plural(&kind, "clusteraccesses")
}

pub struct World {
    pub id: String,
    /// `--namespace`.
    pub operator: String,
    /// `--output-namespace`.
    pub output: String,
    /// The namespace of Clusters, unless a test makes others.
    pub tenant: String,
    /// An administrator's client that bypasses `api`.
    pub client: Client,
    /// What `berth` takes for the API server.
    pub api: ApiProxy,
    pub teleport: Teleport,
    /// What `berth` and its kubeconfigs take for Teleport's proxy.
    pub link: Arc<TcpProxy>,
    pub plane: Arc<ControlPlane>,
    pub files: Scratch,
    binary: PathBuf,
    credentials: &'static str,
    conventions: Conventions,
    /// `None` leaves the choice to berth.
    names: Option<Names>,
    /// The UID of the Cluster that was last created under each namespace and name.
    uids: Mutex<HashMap<(String, String), String>>,
    /// The names and UIDs of sentinel Clusters.
    sentinels: Mutex<Vec<String>>,
    /// The workload clusters that have a control plane of their own.
    workload_planes: Mutex<Vec<ControlPlane>>,
}

impl World {
    pub fn builder(berth: impl AsRef<Path>) -> Builder {
        Builder::new(berth.as_ref())
    }

    /// Starts `berth run` with this world's settings and waits until it is ready.
    pub async fn start_berth(&self) -> Berth {
        self.berth().start().await
    }

    /// `berth` with this world's settings, to add flags to.
    pub fn berth(&self) -> Launch {
        let mut launch = self
            .cli()
            .env("BERTH_NAMESPACE", &self.operator)
            .env("BERTH_OUTPUT_NAMESPACE", &self.output)
            .env(
                "BERTH_NAMESPACE_SELECTOR",
                format!("{WORLD_LABEL}={}", self.id),
            )
            .env("BERTH_MANAGEMENT_CLUSTER", MANAGEMENT_CLUSTER)
            .env("BERTH_PROXY_ADDR", self.link.address().to_string())
            .env("SSL_CERT_FILE", self.teleport.web_ca_file())
            .env("BERTH_CREDENTIALS", self.credentials)
            // So long that a missing watch fails the test.
            .env("BERTH_RESYNC", "1h")
            .env("BERTH_METRICS_BIND_ADDRESS", "127.0.0.1:0")
            .env("BERTH_HEALTH_PROBE_BIND_ADDRESS", "127.0.0.1:0");
        if let Some(names) = self.names {
            launch = launch.env("BERTH_CLUSTER_NAMES", names.flag_value());
        }
        match self.conventions {
            Conventions::Explicit => launch
                .env("BERTH_NODE_TOKEN", "true")
                .env("BERTH_AGENT_ROLES", "kube,app")
                .env("BERTH_AGENT_JOIN", "token"),
            Conventions::Defaults => launch
                .env("BERTH_JOIN_TOKEN", JOIN_TOKEN)
                .env("BERTH_JOIN_JWT_FILE", self.jwt_file())
                .env("BERTH_ACCESS_LEVEL", format!("viewer={JOIN_TOKEN}-viewer")),
        }
    }

    /// The names that new Clusters get, unless a test passes `--cluster-names` itself.
    pub fn names(&self) -> Names {
        self.names.unwrap_or(Names::Namespaced)
    }

    /// `berth` with a kubeconfig and no other setting, as in a user's terminal.
    pub fn cli(&self) -> Launch {
        Launch::new(&self.binary, self.api.endpoint())
    }

    /// The Secret with `berth`'s Teleport identity. A world starts with a good one, unless
    /// it has [`Builder::defaults`].
    pub fn identity_secret(&self) -> Object {
        self.secret(&self.operator, "identity-output")
    }

    /// Writes a new identity to [`World::identity_secret`].
    pub async fn issue_identity(&self, spec: &IdentitySpec) -> Identity {
        let identity = self.teleport.identity(spec).expect("an identity is issued");
        let (secret, body) = (
            self.identity_secret(),
            json!({"stringData": {"identity": identity.file()}}),
        );
        match secret.get().await {
            Some(_) => secret.patch(body).await,
            None => secret.create(body).await,
        };
        identity
    }

    /// Starts the tbot stand-in, with quick retries.
    pub async fn start_tbot(&self) -> Tbot {
        self.start_tbot_with(tbot::Options::quick()).await
    }

    /// Creates tbot's Deployment and, unless it has one or an App, its HelmRelease.
    pub async fn start_tbot_with(&self, options: tbot::Options) -> Tbot {
        let (release, deployment) = (self.tbot_helm_release(), self.tbot_deployment());
        if release.get().await.is_none() && self.tbot_app().get().await.is_none() {
            release.create(fixture::helm_release("1.0.0")).await;
        }
        if deployment.get().await.is_none() {
            deployment.create(tbot::deployment()).await;
        }
        Tbot::start(&self.client, &self.teleport, &self.output, options)
    }

    /// Starts the stand-in for an installer of agents, in the tenant's namespace.
    pub async fn start_installer(&self, installer: Installer) -> Controllers {
        let started = Controllers::start_in(self, installer);
        started.await.expect("the installer starts")
    }

    pub fn tbot_helm_release(&self) -> Object {
        self.helm_release(&self.output, tbot::NAME)
    }

    pub fn tbot_app(&self) -> Object {
        self.app(&self.output, tbot::NAME)
    }

    pub fn tbot_deployment(&self) -> Object {
        self.object(
            ApiResource::erase::<Deployment>(&()),
            &self.output,
            tbot::NAME,
        )
    }

    /// Runs the real kubectl as the administrator.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_as(&self.plane.admin().kubeconfig(), args)
            .await
    }

    /// Runs the real kubectl with the text of a kubeconfig.
    pub async fn kubectl_as(&self, kubeconfig: &str, args: &[&str]) -> Output {
        let running = async {
            let home = Scratch::new()?;
            let mut kubectl = Tool::Kubectl.command().await?;
            kubectl
                .env("KUBECONFIG", home.write("kubeconfig", kubeconfig)?)
                .env("HOME", home.path())
                .env("NO_PROXY", "*")
                .args(args);
            within("kubectl to end", run(&mut kubectl)).await
        };
        running.await.expect("kubectl runs")
    }

    /// Creates the namespace `<id>-<suffix>`, in `berth`'s scope, and returns its name.
    pub async fn create_namespace(&self, suffix: &str) -> String {
        let namespace = self.namespace(&format!("{}-{suffix}", self.id));
        let body = json!({"metadata": {"labels": {WORLD_LABEL: self.id}}});
        namespace.create(body).await;
        namespace.name
    }

    /// Creates a Cluster in the tenant's namespace.
    pub async fn create_cluster(&self, name: &str) -> Cluster<'_> {
        self.cluster(name).create().await
    }

    /// Creates a Cluster, has its agent join, and waits until it is Ready and Reachable.
    pub async fn ready_cluster(&self, name: &str) -> Cluster<'_> {
        let cluster = self.create_cluster(name).await;
        cluster.join().await;
        cluster.condition("Ready").await;
        cluster.condition("Reachable").await;
        cluster
    }

    pub fn cluster(&self, name: &str) -> Cluster<'_> {
        self.cluster_in(&self.tenant, name)
    }

    pub fn cluster_in(&self, namespace: &str, name: &str) -> Cluster<'_> {
        Cluster::new(self, Crd::Cluster, namespace, name)
    }

    pub fn object(&self, kind: ApiResource, namespace: &str, name: &str) -> Object {
        Object::new(self.client.clone(), kind, namespace, name)
    }

    pub fn namespace(&self, name: &str) -> Object {
        self.object(ApiResource::erase::<Namespace>(&()), "", name)
    }

    pub fn secret(&self, namespace: &str, name: &str) -> Object {
        self.object(ApiResource::erase::<Secret>(&()), namespace, name)
    }

    pub fn config_map(&self, namespace: &str, name: &str) -> Object {
        self.object(ApiResource::erase::<ConfigMap>(&()), namespace, name)
    }

    pub fn helm_release(&self, namespace: &str, name: &str) -> Object {
        self.object(Crd::HelmRelease.resource(), namespace, name)
    }

    pub fn app(&self, namespace: &str, name: &str) -> Object {
        self.object(Crd::App.resource(), namespace, name)
    }

    pub async fn list(&self, kind: ApiResource, namespace: &str) -> Vec<Snapshot> {
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &kind);
        let list = api
            .list(&Default::default())
            .await
            .expect("the kind is listed");
        list.into_iter().map(Snapshot::of).collect()
    }

    /// Has `berth` take a new Cluster as far as its agent's values. By then it has seen every
    /// earlier change to a Cluster, and has had the time to act on it.
    pub async fn sentinel(&self) -> Cluster<'_> {
        let name = format!("sentinel-{}", lock(&self.sentinels).len());
        let sentinel = self.create_cluster(&name).await;
        let uid = sentinel.exists().await.uid().to_owned();
        lock(&self.sentinels).extend([name, uid]);
        sentinel.agent_config().exists().await;
        sentinel.condition("TokensReady").await;
        sentinel
    }

    /// Has `berth` repair a sentinel. By then it has also seen every earlier change to its Secrets
    /// and ConfigMaps, which come by watches of their own.
    pub async fn repaired_sentinel(&self) {
        let sentinel = self.sentinel().await;
        let secret = match self.conventions {
            Conventions::Explicit => sentinel.node_token(),
            Conventions::Defaults => sentinel.agent_token(),
        };
        for object in [secret, sentinel.agent_config()] {
            object.exists().await;
            object.delete().await;
            object.exists().await;
        }
    }

    /// What `berth` wrote, or tried to, since [`ApiProxy::mark`], apart from Leases and sentinels.
    pub fn writes_since(&self, mark: usize) -> Vec<Request> {
        let sentinels = lock(&self.sentinels);
        let mut writes = self.api.requests_since(mark, Match::writes());
        writes.retain(|write| {
            let subject = format!("{} {}", write.name, write.json()["regarding"]);
            write.resource != "leases" && !sentinels.iter().any(|word| subject.contains(word))
        });
        writes
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let requests = self.api.requests(Match::any());
            let lines: String = requests.iter().map(|one| format!("{one:?}\n")).collect();
            eprintln!("---- last requests of berth ----\n{}", tail(&lines, 40));
        }
    }
}
