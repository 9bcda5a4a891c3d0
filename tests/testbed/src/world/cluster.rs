//! A Cluster and the objects that belong to it, under the names that users rely on.

use std::ops::Deref;

use serde_json::{Value, json};

use super::{
    AGENT_APP, MANAGEMENT_CLUSTER, Names, Object, Snapshot, World, cluster_access, fixture,
};
use crate::agent::{Agent, REPLICAS};
use crate::teleport::Record;
use crate::{Crd, eventually, lock};

/// The name of a Cluster's kubeconfig Secret, from its [`Cluster::stem`].
pub fn secret_name(cluster: &str) -> String {
    format!("teleport-{cluster}-kubeconfig")
}

/// A Cluster's name in Teleport, with global names.
pub fn teleport_name(cluster: &str) -> String {
    format!("{MANAGEMENT_CLUSTER}-{cluster}")
}

/// Dereferences to the Cluster's own [`Object`].
#[derive(Clone)]
pub struct Cluster<'w> {
    pub(super) world: &'w World,
    object: Object,
}

impl Deref for Cluster<'_> {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

impl<'w> Cluster<'w> {
    pub(super) fn new(world: &'w World, crd: Crd, namespace: &str, name: &str) -> Self {
        let object = world.object(crd.resource(), namespace, name);
        Self { world, object }
    }

    /// The same Cluster, read and written as `v1beta1`.
    pub fn v1beta1(self) -> Self {
        Self::new(self.world, Crd::ClusterV1beta1, &self.namespace, &self.name)
    }

    pub async fn create(self) -> Self {
        self.create_with(json!({})).await
    }

    /// Creates it with the metadata or spec in `body`.
    pub async fn create_with(self, mut body: Value) -> Self {
        if body["spec"].is_null() {
            body["spec"] = json!({"paused": false});
        }
        let created = self.object.create(body).await;
        lock(&self.world.uids).insert(self.key(), created.uid().to_owned());
        self
    }

    pub async fn set_paused(&self, paused: bool) {
        self.patch(json!({"spec": {"paused": paused}})).await;
    }

    /// What stands for the Cluster in the names of objects outside its namespace.
    pub fn stem(&self) -> String {
        match self.world.names() {
            Names::Global => self.name.clone(),
            Names::Namespaced => format!("{}.{}", self.namespace, self.name),
        }
    }

    /// The name that it gets when it is enrolled anew. A namespaced name ends in a part of the UID,
    /// so the Cluster must have come from [`Cluster::create`]. See also [`Cluster::enrolled_name`].
    pub fn teleport_name(&self) -> String {
        match self.world.names() {
            Names::Global => teleport_name(&self.name),
            Names::Namespaced => {
                let uid = lock(&self.world.uids).get(&self.key()).cloned();
                let uid = uid.expect("the Cluster came from `create`; else use `enrolled_name`");
                format!("{MANAGEMENT_CLUSTER}.{}-{}", self.stem(), &uid[..8])
            }
        }
    }

    /// The name in Teleport that berth reports for the present Cluster, once it reports one.
    pub async fn enrolled_name(&self) -> String {
        let cluster = self.exists().await;
        let has_name = |now: &Snapshot| {
            now["status"]["clusterUid"] == cluster.uid()
                && now["status"]["teleportName"].is_string()
        };
        let access = self.access().until("has a name", has_name).await;
        let name = access["status"]["teleportName"].as_str();
        name.expect("it is a string").to_owned()
    }

    /// Has the agent join Teleport with the values that `berth` wrote, once there are any.
    pub async fn join(&self) -> Agent {
        self.install_agent().await;
        eventually("the agent to join", async || self.try_join().await).await
    }

    /// Puts one replica into Teleport with this Cluster's UID, without values or a token.
    pub async fn force_join(&self) {
        let cluster = self.exists().await;
        let record = Record::default().labelled("berth.dev/cluster-uid", cluster.uid());
        let teleport = &self.world.teleport;
        teleport.register(&self.teleport_name(), REPLICAS[0], record);
    }

    /// Creates the agent's HelmRelease, unless it has one or an App.
    pub async fn install_agent(&self) {
        let release = self.agent_helm_release();
        if release.get().await.is_none() && self.agent_app().get().await.is_none() {
            release.create(fixture::helm_release("0.11.0")).await;
        }
    }

    /// One attempt of the installed agent to join.
    pub async fn try_join(&self) -> anyhow::Result<Agent> {
        let agent = Agent::install(&self.world.client, &self.namespace, &self.agent("")).await?;
        agent.join(&self.world.teleport)?;
        Ok(agent)
    }

    /// Watches the kubeconfig Secret until its `berth.dev/state` is `state`.
    pub async fn state(&self, state: &str) -> Snapshot {
        let (secret, what) = (self.secret(), format!("is {state}"));
        secret.until(&what, |now| now.state() == Some(state)).await
    }

    /// Watches the kubeconfig Secret until it is ready, and returns the kubeconfig.
    pub async fn kubeconfig(&self) -> String {
        let ready = self.state("ready").await;
        ready.kubeconfig().expect("a ready Secret has a kubeconfig")
    }

    /// Watches the ClusterAccess until the condition `kind` is True.
    pub async fn condition(&self, kind: &str) -> Snapshot {
        let holds = |now: &Snapshot| now.condition(kind)["status"] == "True";
        self.access().until(&format!("is {kind}"), holds).await
    }

    /// Watches the ClusterAccess until the condition `kind` has `reason`.
    pub async fn reason(&self, kind: &str, reason: &str) -> Snapshot {
        let holds = |now: &Snapshot| now.condition(kind)["reason"] == reason;
        let what = format!("has {kind} with the reason {reason}");
        self.access().until(&what, holds).await
    }

    /// The kubeconfig Secret.
    pub fn secret(&self) -> Object {
        self.world
            .secret(&self.world.output, &secret_name(&self.stem()))
    }

    pub fn access(&self) -> Object {
        self.world
            .object(cluster_access(), &self.namespace, &self.name)
    }

    /// Named after the Cluster's UID, so the Cluster must exist.
    pub async fn ledger(&self) -> Object {
        let cluster = self.get().await.expect("the Cluster exists");
        let name = format!("berth-tokens-{}", cluster.uid());
        self.world.secret(&self.world.operator, &name)
    }

    pub fn node_token(&self) -> Object {
        let name = format!("{}-teleport-join-token", self.name);
        self.world.secret(&self.namespace, &name)
    }

    pub fn agent_config(&self) -> Object {
        self.world
            .config_map(&self.namespace, &self.agent("-config"))
    }

    pub fn agent_token(&self) -> Object {
        self.world.secret(&self.namespace, &self.agent("-token"))
    }

    pub fn user_values(&self) -> Object {
        self.world
            .config_map(&self.namespace, &self.agent("-user-values"))
    }

    pub fn agent_helm_release(&self) -> Object {
        self.world.helm_release(&self.namespace, &self.agent(""))
    }

    pub fn agent_app(&self) -> Object {
        self.world.app(&self.namespace, &self.agent(""))
    }

    /// The fleet's values, with `--install-agent=flux`.
    pub fn agent_defaults(&self) -> Object {
        self.world
            .config_map(&self.namespace, &self.agent("-defaults"))
    }

    pub fn agent_helm_repository(&self) -> Object {
        let kind = Crd::HelmRepository.resource();
        self.world.object(kind, &self.namespace, &self.agent(""))
    }

    pub fn agent_chart_proxy(&self) -> Object {
        let kind = Crd::HelmChartProxy.resource();
        self.world.object(kind, &self.namespace, &self.agent(""))
    }

    /// It sends the agent's token to the workload cluster, with `--install-agent=caaph`.
    pub fn join_resource_set(&self) -> Object {
        let kind = Crd::ClusterResourceSet.resource();
        (self.world).object(kind, &self.namespace, &self.join_manifests().name)
    }

    /// The Secret of [`Cluster::join_resource_set`].
    pub fn join_manifests(&self) -> Object {
        let name = format!("{}-teleport-join", self.name);
        self.world.secret(&self.namespace, &name)
    }

    pub fn tbot_config(&self) -> Object {
        let name = format!("teleport-tbot-{}-config", self.stem());
        self.world.config_map(&self.world.output, &name)
    }

    /// The Secret that tbot writes.
    pub fn staging(&self) -> Object {
        let name = format!("teleport-{}.tbot-kubeconfig", self.stem());
        self.world.secret(&self.world.output, &name)
    }

    /// The Events about the Cluster or its ClusterAccess.
    pub async fn events(&self) -> Vec<Snapshot> {
        let kind = kube::api::ApiResource::erase::<k8s_openapi::api::events::v1::Event>(&());
        let mut events = self.world.list(kind, &self.namespace).await;
        events.retain(|event| event["regarding"]["name"] == self.name);
        events
    }

    fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone())
    }

    fn agent(&self, suffix: &str) -> String {
        format!("{}-{AGENT_APP}{suffix}", self.name)
    }
}
