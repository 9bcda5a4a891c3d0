//! A workload cluster: the manifests that were applied to it, held in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::charts::Request;
use super::issuer::Issuer;
use super::management::{data, name, namespace};
use super::pod::{Pod, Process};
use super::{text, text_or};
use crate::teleport::Teleport;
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
        Ok(self.at(server.context("the kubeconfig has no server")?))
    }

    /// Starts, restarts and stops agents. Says whether one is failing.
    pub async fn run_agents(&self, teleport: &Teleport) -> bool {
        let (mut failing, all) = (false, lock(&self.0).clone());
        for (server, workload) in &all {
            let pod = workload.start_pod().await;
            let state = &mut *lock(&workload.0);
            state.agent.run(pod, teleport, server);
            failing |= state.agent.failure.is_some();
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
}

struct Release {
    request: Request,
    revision: u64,
    objects: Vec<Key>,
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
        let requests = state.releases.values().map(|it| it.request.clone());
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
        let pod = self.start_pod().await.context("no agent is installed")??;
        let host = format!("new-{:x}", fastrand::u64(..));
        pod.agent.join_as(teleport, std::slice::from_ref(&host))?;
        teleport.leave(&pod.agent.kube_cluster_name, &host);
        Ok(pod)
    }

    /// What was applied under this name, in no namespace.
    pub fn cluster_wide(&self, kind: &str, name: &str) -> Option<Value> {
        let key = (kind.into(), String::new(), name.into());
        lock(&self.0).objects.get(&key).cloned()
    }

    /// Oldest first.
    pub fn actions(&self) -> Vec<Action> {
        lock(&self.0).actions.clone()
    }

    /// Has its API server refuse what Helm applies, as an admission webhook would.
    pub fn refuse(&self, message: Option<&str>) {
        lock(&self.0).refusal = message.map(String::from);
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
    async fn start_pod(&self) -> Option<Result<Pod>> {
        let (pod, issuer) = {
            let state = lock(&self.0);
            (Pod::find(&state.objects)?, state.issuer)
        };
        let mount = async {
            let mut pod = pod?;
            if let Some(projection) = &pod.projection {
                pod.agent.jwt = Some(
                    issuer
                        .context("the cluster has no API server")?
                        .token(projection)
                        .await?,
                );
            }
            Ok(pod)
        };
        Some(mount.await)
    }

    /// The release's revision, and whether it is the one that `request` asks for.
    pub(super) fn revision(&self, storage: &str, request: &Request) -> Option<(u64, bool)> {
        let state = lock(&self.0);
        let release = state
            .releases
            .get(&(storage.into(), request.name.clone()))?;
        Some((release.revision, release.request == *request))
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
        let (revision, owned) = old.map_or((0, vec![]), |it| (it.revision, it.objects.clone()));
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
        for manifest in manifests {
            let is_typed = manifest["apiVersion"].is_string() && manifest["kind"].is_string();
            ensure!(is_typed, "a manifest has no apiVersion or kind");
            if manifest["kind"] == "Namespace" {
                state.namespaces.insert(name(&manifest).into());
                continue;
            }
            if manifest["kind"] != "ClusterRoleBinding" {
                state.require_namespace(namespace(&manifest))?;
            }
            data(&manifest).context("the data cannot be decoded")?;
            let key = key(&manifest, "");
            if again || !state.objects.contains_key(&key) {
                state.objects.insert(key, manifest);
            }
        }
        state.applied.insert(resource.into(), content);
        Ok(())
    }
}

impl State {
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
