//! A workload cluster: the manifests that were applied to it, held in memory. If it has a real API
//! server, they are applied there too, and the agent runs in the pods that Kubernetes makes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::charts::Request;
use super::issuer::Issuer;
use super::management::{data, name, namespace};
use super::pod::{Pod, Process};
use super::server::{self, Server};
use super::{text, text_or};
use crate::teleport::Teleport;
use crate::world::Object;
use crate::{eventually, lock};

/// By the address in their kubeconfig. So a restored Cluster finds its workload cluster again,
/// and a new Cluster of the same name does not.
#[derive(Default)]
pub(super) struct Workloads(Mutex<BTreeMap<String, Workload>>);

impl Workloads {
    pub fn at(&self, server: &str) -> Workload {
        let mut all = lock(&self.0);
        all.entry(server.into()).or_default().clone()
    }

    /// Without `key`, the kubeconfig is under `value` or `value.yaml`.
    pub fn of_secret(&self, secret: &Value, key: Option<&str>) -> Result<Workload> {
        let data = data(secret)?;
        let kubeconfig = match key {
            Some(key) => data.get(key),
            None => data.get("value").or(data.get("value.yaml")),
        };
        let kubeconfig = kubeconfig.context("the Secret does not contain a kubeconfig")?;
        let kubeconfig: Value = serde_saphyr::from_str(kubeconfig)?;
        let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str();
        let workload = self.at(server.context("the kubeconfig has no server")?);
        let mut state = lock(&workload.0);
        if state.real.is_none() {
            state.real = server::connect(&kubeconfig)?.map(|client| Real {
                server: Arc::new(tokio::sync::Mutex::new(Server::new(client.clone()))),
                client,
            });
        }
        drop(state);
        Ok(workload)
    }

    /// Nothing tells of a change in a real cluster, so it must be looked at again and again.
    pub fn has_real_one(&self) -> bool {
        lock(&self.0)
            .values()
            .any(|workload| lock(&workload.0).real.is_some())
    }

    /// Starts, restarts and stops agents. Says whether one is failing.
    pub async fn run_agents(&self, teleport: &Teleport) -> bool {
        let mut failing = false;
        let all = lock(&self.0).clone();
        for (address, workload) in &all {
            let outcome = workload.run_agent(teleport, address).await;
            failing |= outcome.is_err() || lock(&workload.0).agent.failure.is_some();
        }
        failing
    }
}

/// The kind, the namespace and the name.
pub(super) type Key = (String, String, String);

#[derive(Clone, Default)]
pub struct Workload(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    objects: BTreeMap<Key, Value>,
    namespaces: BTreeSet<String>,
    /// By the namespace of Helm's storage, and name.
    releases: BTreeMap<(String, String), Release>,
    /// What each resource of a ClusterResourceSet held when it was applied.
    applied: BTreeMap<String, String>,
    actions: Vec<Action>,
    refusal: Option<String>,
    agent: Process,
    issuer: Option<&'static Issuer>,
    real: Option<Real>,
    /// The Namespaces that a ClusterResourceSet has yet to overwrite in the real cluster.
    overwritten: Vec<Value>,
    /// Whether everything is to be applied to the real cluster again.
    corrects_drift: bool,
}

#[derive(Clone)]
struct Real {
    client: Client,
    server: Arc<tokio::sync::Mutex<Server>>,
}

struct Release {
    request: Request,
    revision: u64,
    objects: Vec<Key>,
    /// Whether an upgrade has failed since, and was not rolled back.
    has_failed: bool,
}

/// What Helm did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Install,
    Upgrade,
    Uninstall,
}

/// A Helm release.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    pub name: String,
    pub namespace: String,
    pub repository: String,
    pub version: String,
}

pub(super) struct Options<'a> {
    pub storage_namespace: &'a str,
    pub create_namespace: bool,
    pub take_ownership: bool,
    /// Whether a failed upgrade is undone.
    pub rolls_back: bool,
}

pub(super) enum Failure {
    /// Helm stopped before it stored a release.
    Early(String),
    /// Helm stored a failed release, which counts against Flux's retries.
    Stored(String),
}

/// For tests.
impl Workload {
    pub fn releases(&self) -> Vec<Installed> {
        let state = lock(&self.0);
        let requests = state
            .releases
            .values()
            .map(|release| release.request.clone());
        let installed = requests.map(|request| Installed {
            name: request.name,
            namespace: request.namespace,
            repository: request.repository,
            version: request.version,
        });
        installed.collect()
    }

    /// Gives it an API server, which signs its pods' tokens.
    pub fn run_on(&self, issuer: &'static Issuer) {
        lock(&self.0).issuer = Some(issuer);
    }

    /// Joins as a replica that has no identity yet would, under a host ID of its own.
    pub async fn add_replica(&self, teleport: &Teleport) -> Result<Pod> {
        let pod = self
            .pod_to_start()
            .await?
            .1
            .context("no agent is installed")?;
        let pod = self.with_account_token(pod).await?;
        let host = format!("new-{:x}", fastrand::u64(..));
        pod.agent.join_as(teleport, std::slice::from_ref(&host))?;
        teleport.leave(&pod.agent.kube_cluster_name, &host);
        Ok(pod)
    }

    /// What was applied under this name. `kind` is as in `apps/v1/StatefulSet`.
    pub async fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        if lock(&self.0).real.is_some() {
            let found = self.object(kind, namespace, name).get().await?;
            return Some(Value::clone(&found));
        }
        let (_, kind) = kind.rsplit_once('/').expect("the kind has a version");
        let key = (kind.into(), namespace.into(), name.into());
        lock(&self.0).objects.get(&key).cloned()
    }

    /// An object in a cluster that has a real API server. `kind` is as in `apps/v1/StatefulSet`.
    pub fn object(&self, kind: &str, namespace: &str, name: &str) -> Object {
        let real = lock(&self.0)
            .real
            .clone()
            .expect("release has an API server");
        let (api_version, kind) = kind.rsplit_once('/').expect("the kind has a version");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Object::new(real.client, resource, namespace, name)
    }

    /// Teleport loses the agent's records, although its pod runs on.
    pub fn drop_out_of(&self, teleport: &Teleport) {
        let agent = &lock(&self.0).agent;
        for (name, host) in &agent.records {
            teleport.leave(name, host);
        }
    }

    /// Oldest first.
    pub fn actions(&self) -> Vec<Action> {
        lock(&self.0).actions.clone()
    }

    /// Has its API server refuse what Helm applies, as an admission webhook would.
    pub async fn refuse(&self, message: Option<&str>) {
        let real = lock(&self.0).real.clone();
        match real {
            Some(real) if super::are_real() => {
                let refused = real.server.lock().await.refuse(message).await;
                refused.expect("the API server takes the policy");
            }
            _ => lock(&self.0).refusal = message.map(String::from),
        }
    }

    /// The agent's pod if it runs and has joined Teleport, or why not.
    pub fn pod(&self) -> Result<Pod, String> {
        let agent = &lock(&self.0).agent;
        match (&agent.failure, &agent.pod) {
            (Some(failure), _) => Err(failure.clone()),
            (None, pod) => pod.clone().ok_or_else(|| "no agent is installed".into()),
        }
    }

    /// Waits until the agent runs, has joined Teleport, and `holds`.
    pub async fn until(&self, what: &str, holds: impl Fn(&Pod) -> bool) -> Pod {
        eventually(&format!("an agent that {what}"), async || {
            let pod = self.pod()?;
            holds(&pod).then(|| pod.clone()).ok_or(format!("{pod:?}"))
        })
        .await
    }

    pub async fn joined(&self) -> Pod {
        self.until("has joined", |_| true).await
    }
}

/// For controllers.
impl Workload {
    async fn run_agent(&self, teleport: &Teleport, address: &str) -> Result<()> {
        self.update_real_cluster().await?;
        let (pods, agent) = self.pod_to_start().await?;
        let agent = match agent {
            Some(pod) => Some(self.with_account_token(pod).await),
            None => None,
        };
        lock(&self.0).agent.run(agent, teleport, address);
        let real = lock(&self.0).real.clone();
        match real {
            Some(real) => {
                real.server
                    .lock()
                    .await
                    .report(&pods, self.pod().is_ok())
                    .await
            }
            None => Ok(()),
        }
    }

    async fn update_real_cluster(&self) -> Result<()> {
        let Some(real) = lock(&self.0).real.clone() else {
            return Ok(());
        };
        let mut server = real.server.lock().await;
        if std::mem::take(&mut lock(&self.0).corrects_drift) {
            server.forget_applied();
        }
        let objects = lock(&self.0).objects_with_namespaces();
        server.mirror(objects).await?;
        let overwritten = std::mem::take(&mut lock(&self.0).overwritten);
        for namespace in overwritten {
            server.overwrite(&namespace).await?;
        }
        if super::are_real() {
            let actions = server.helm_actions().await?;
            lock(&self.0).actions.extend(actions);
        }
        Ok(())
    }

    /// The real cluster's Pods, if any, and the agent that is to run.
    async fn pod_to_start(&self) -> Result<(Vec<Value>, Option<Result<Pod>>)> {
        let real = lock(&self.0).real.clone();
        match real {
            Some(real) => real.server.lock().await.pods().await,
            None => Ok((Vec::new(), Pod::find(&lock(&self.0).objects))),
        }
    }

    async fn with_account_token(&self, pod: Result<Pod>) -> Result<Pod> {
        let mut pod = pod?;
        if let Some(projection) = &pod.projection {
            let issuer = lock(&self.0)
                .issuer
                .context("the cluster has no API server")?;
            pod.agent.jwt = Some(issuer.token(projection).await?);
        }
        Ok(pod)
    }

    pub(super) fn correct_drift(&self) {
        lock(&self.0).corrects_drift = true;
    }

    /// Whether an uninstall has to wait for the chart's hook, which runs only where a pod can.
    pub(super) fn is_held_by_hook(&self) -> bool {
        let state = lock(&self.0);
        !state.releases.is_empty() && state.agent.failure.is_some()
    }

    /// The release's revision, and whether it is the one that `request` asks for.
    pub(super) fn revision(&self, storage: &str, request: &Request) -> Option<(u64, bool)> {
        let state = lock(&self.0);
        let release = state
            .releases
            .get(&(storage.into(), request.name.clone()))?;
        Some((
            release.revision,
            release.request == *request && !release.has_failed,
        ))
    }

    /// `helm upgrade --install`. Returns the revision.
    pub(super) fn install(
        &self,
        request: &Request,
        manifests: Vec<Value>,
        options: &Options,
    ) -> Result<u64, Failure> {
        let state = &mut *lock(&self.0);
        let id = (options.storage_namespace.to_owned(), request.name.clone());
        let old = state.releases.get(&id);
        let (revision, owned) = old.map_or((0, vec![]), |release| {
            (release.revision, release.objects.clone())
        });
        let keys: Vec<Key> = (manifests.iter())
            .map(|manifest| key(manifest, &request.namespace))
            .collect();

        let is_foreign = |key: &&Key| state.objects.contains_key(*key) && !owned.contains(key);
        if let Some((kind, namespace, name)) = keys.iter().find(is_foreign)
            && !options.take_ownership
        {
            return Err(Failure::Early(format!(
                "{kind} {name:?} in namespace {namespace:?} exists and cannot be imported into \
                 the current release: invalid ownership metadata"
            )));
        }
        if options.create_namespace && revision == 0 {
            state.namespaces.insert(request.namespace.clone());
        }
        let stored = state.require_namespace(options.storage_namespace);
        stored.map_err(|error| Failure::Early(format!("create: failed to create: {error}")))?;
        let applied = state.require_namespace(&request.namespace);
        applied.map_err(|error| Failure::Stored(error.to_string()))?;
        if let Some(refusal) = &state.refusal {
            // Helm has applied the Secrets by the time that the StatefulSet is refused.
            if let Some(release) = state.releases.get_mut(&id)
                && !options.rolls_back
            {
                release.has_failed = true;
                let applied = keys.into_iter().zip(manifests);
                state
                    .objects
                    .extend(applied.filter(|(_, manifest)| manifest["kind"] == "Secret"));
            }
            return Err(Failure::Stored(refusal.clone()));
        }

        state.objects.retain(|key, _| !owned.contains(key));
        state.objects.extend(keys.iter().cloned().zip(manifests));
        state.actions.push(match revision {
            0 => Action::Install,
            _ => Action::Upgrade,
        });
        let release = Release {
            request: request.clone(),
            revision: revision + 1,
            objects: keys,
            has_failed: false,
        };
        state.releases.insert(id, release);
        Ok(revision + 1)
    }

    pub(super) fn uninstall(&self, storage: &str, name: &str) {
        let state = &mut *lock(&self.0);
        if let Some(release) = state.releases.remove(&(storage.into(), name.into())) {
            let objects = &mut state.objects;
            objects.retain(|key, _| !release.objects.contains(key));
            state.actions.push(Action::Uninstall);
        }
    }

    /// Applies one resource of a ClusterResourceSet: once, or with `again` whenever it changes.
    /// It repairs nothing, and deletes nothing.
    pub(super) fn apply(
        &self,
        resource: &str,
        mut manifests: Vec<Value>,
        again: bool,
    ) -> Result<()> {
        let state = &mut *lock(&self.0);
        let content = serde_json::to_string(&manifests)?;
        let before = state.applied.get(resource);
        if before.is_some_and(|before| !again || *before == content) {
            return Ok(());
        }
        manifests.sort_by_key(|manifest| manifest["kind"] != "Namespace");
        for mut manifest in manifests {
            let is_typed = manifest["apiVersion"].is_string() && manifest["kind"].is_string();
            ensure!(is_typed, "a manifest has no apiVersion or kind");
            if manifest["kind"] == "Namespace" {
                state.namespaces.insert(name(&manifest).into());
                state.overwritten.extend(again.then_some(manifest));
                continue;
            }
            if manifest["kind"] != "ClusterRoleBinding" {
                state.require_namespace(namespace(&manifest))?;
            }
            data(&manifest).context("the data cannot be decoded")?;
            let key = key(&manifest, "");
            // Cluster API replaces the version in an object that it changes, and in no other.
            let metadata = manifest["metadata"].as_object_mut();
            let version = metadata.and_then(|metadata| metadata.remove("resourceVersion"));
            ensure!(
                version.is_none() || (again && state.objects.contains_key(&key)),
                "resourceVersion should not be set on objects to be created"
            );
            if again || !state.objects.contains_key(&key) {
                state.objects.insert(key, manifest);
            }
        }
        state.applied.insert(resource.into(), content);
        Ok(())
    }
}

impl State {
    fn objects_with_namespaces(&self) -> BTreeMap<Key, Value> {
        let namespaces = self.namespaces.iter().map(|name| {
            let object =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            (key(&object, ""), object)
        });
        namespaces.chain(self.objects.clone()).collect()
    }

    fn require_namespace(&self, name: &str) -> Result<()> {
        let exists = ["default", "kube-system"].contains(&name) || self.namespaces.contains(name);
        ensure!(exists, "namespaces {name:?} not found");
        Ok(())
    }
}

fn key(manifest: &Value, default_namespace: &str) -> Key {
    let namespace = text_or(&manifest["metadata"]["namespace"], default_namespace);
    let kind = text(&manifest["kind"]);
    (kind.into(), namespace.into(), name(manifest).into())
}
