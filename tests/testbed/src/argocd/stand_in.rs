//! What Argo CD's controllers do with a cluster's Secret, for Applications made of ConfigMaps.
//!
//! It never polls the repository, so a test cannot pass by waiting for that.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::core::{Selector, SelectorExt};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{Connection, key};
use super::{REFRESH, entries, resource, text};
use crate::World;

const TRACKING: &str = "argocd.argoproj.io/tracking-id";

pub(super) struct StandIn {
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

struct State {
    client: Client,
    namespace: String,
    /// By the address of the server, which is how Argo CD tells clusters apart.
    connections: HashMap<String, Connection>,
    /// The Applications that need no comparison now.
    compared: HashSet<String>,
    /// The manifests that each Application last applied.
    applied: HashMap<String, Vec<ConfigMap>>,
    last_error: Option<String>,
}

impl StandIn {
    pub async fn start(world: &World, namespace: &str) -> Result<Self> {
        for kind in ["Application", "ApplicationSet", "AppProject"] {
            let manifest = schemaless_crd(kind).to_string();
            world
                .plane
                .install_manifest(&resource(kind), manifest)
                .await?;
        }
        let state = Arc::new(Mutex::new(State {
            client: world.client.clone(),
            namespace: namespace.into(),
            connections: HashMap::new(),
            compared: HashSet::new(),
            applied: HashMap::new(),
            last_error: None,
        }));
        Ok(Self {
            _task: AbortOnDropHandle::new(tokio::spawn(run(state.clone()))),
            state,
        })
    }

    pub async fn has_stopped_watching(&self) -> bool {
        let state = self.state.lock().await;
        let mut connections = state.connections.values();
        connections.any(|connection| !connection.is_watching())
    }
}

async fn run(state: Arc<Mutex<State>>) {
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let mut state = state.lock().await;
        let error = state.round().await.err().map(|error| format!("{error:#}"));
        if let Some(error) = &error
            && state.last_error.as_ref() != Some(error)
        {
            eprintln!("the Argo CD stand-in: {error}");
        }
        state.last_error = error;
    }
}

impl State {
    async fn round(&mut self) -> Result<()> {
        // These come first, so that none is refused for a cluster that was there before it.
        let applications = self.api("Application").list(&Default::default()).await?;
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let selector = ListParams::default().labels("argocd.argoproj.io/secret-type=cluster");
        let clusters = secrets.list(&selector).await?.items;
        self.connect(&clusters).await?;
        for set in self.api("ApplicationSet").list(&Default::default()).await? {
            self.generate(&set.data["spec"], &clusters).await?;
        }
        for application in applications {
            self.reconcile(&application, &clusters).await?;
        }
        Ok(())
    }

    async fn connect(&mut self, clusters: &[Secret]) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.connections);
        for cluster in clusters {
            let server = key(cluster, "server");
            let connection = match earlier.remove(&server) {
                Some(connection) if !connection.is_outdated_by(cluster) => connection,
                _ => Connection::open(cluster).await?,
            };
            if connection.take_change() {
                self.compared.clear();
            }
            self.connections.insert(server, connection);
        }
        Ok(())
    }

    /// Makes an Application for each cluster that the generator `clusters` selects.
    async fn generate(&self, set: &Value, clusters: &[Secret]) -> Result<()> {
        ensure!(set["goTemplate"] == true, "it knows only Go templates");
        let selector = LabelSelector::deserialize(&set["generators"][0]["clusters"]["selector"])?;
        let selector = Selector::try_from(selector)?;
        for cluster in clusters {
            if !selector.matches(cluster.labels()) {
                continue;
            }
            // berth's names are normal already.
            let rendered = set["template"]
                .to_string()
                .replace("{{.nameNormalized}}", &key(cluster, "name"))
                .replace("{{.server}}", &key(cluster, "server"));
            ensure!(!rendered.contains("{{"), "unknown parameter in {rendered}");
            let mut application: Value = serde_json::from_str(&rendered)?;
            application["apiVersion"] = resource("Application").api_version.into();
            application["kind"] = "Application".into();
            let name = text(&application["metadata"]["name"]);
            self.api("Application")
                .patch(name, &as_argo_cd(), &Patch::Apply(&application))
                .await?;
        }
        Ok(())
    }

    async fn reconcile(&mut self, application: &DynamicObject, clusters: &[Secret]) -> Result<()> {
        let name = application.name_any();
        if application.annotations().contains_key(REFRESH) {
            self.compared.remove(&name);
            let taken_up = json!({"metadata": {"annotations": {REFRESH: null}}});
            self.patch_application(&name, taken_up).await?;
        }
        if self.compared.contains(&name) {
            return Ok(());
        }
        let spec = &application.data["spec"];
        let server = text(&spec["destination"]["server"]);
        let cluster = clusters
            .iter()
            .find(|cluster| key(cluster, "server") == server);
        let conditions = match cluster {
            Some(cluster) if self.is_permitted(spec, cluster).await? => {
                self.sync(&name, spec).await?;
                json!(null)
            }
            _ => json!([{"type": "InvalidSpecError"}]),
        };
        let status = json!({"status": {"conditions": conditions}});
        self.patch_application(&name, status).await?;
        self.compared.insert(name);
        Ok(())
    }

    /// A cluster's `project` adds it to that project's destinations, and keeps no project out.
    async fn is_permitted(&self, application: &Value, cluster: &Secret) -> Result<bool> {
        let name = text(&application["project"]);
        let project = self.api("AppProject").get(name).await?;
        let mut destinations = entries(&project.data["spec"]["destinations"]).iter();
        Ok(key(cluster, "project") == name || destinations.any(|to| to["server"] == "*"))
    }

    async fn sync(&mut self, name: &str, application: &Value) -> Result<()> {
        let policy = &application["syncPolicy"];
        let automated = &policy["automated"];
        let manifests = read(&application["source"])?;
        let is_new = self.applied.get(name) != Some(&manifests);
        if automated.is_null() || (!is_new && automated["selfHeal"] != true) {
            return Ok(());
        }
        let connection = &self.connections[text(&application["destination"]["server"])];
        let namespace = text(&application["destination"]["namespace"]);
        if entries(&policy["syncOptions"]).contains(&json!("CreateNamespace=true")) {
            let mut manifest = Namespace::default();
            manifest.metadata.name = Some(namespace.into());
            Api::<Namespace>::all(connection.client.clone())
                .patch(namespace, &as_argo_cd(), &Patch::Apply(manifest))
                .await?;
        }
        let live = Api::<ConfigMap>::namespaced(connection.client.clone(), namespace);
        for mut manifest in manifests.clone() {
            manifest
                .annotations_mut()
                .insert(TRACKING.into(), name.into());
            live.patch(&manifest.name_any(), &as_argo_cd(), &Patch::Apply(manifest))
                .await?;
        }
        // Only the watch tells Argo CD of objects that the repository does not name.
        if automated["prune"] == true && connection.is_watching() {
            prune(&live, name, &manifests).await?;
        }
        self.applied.insert(name.into(), manifests);
        Ok(())
    }

    async fn patch_application(&self, name: &str, patch: Value) -> Result<()> {
        self.api("Application")
            .patch(name, &Default::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource(kind))
    }
}

async fn prune(live: &Api<ConfigMap>, application: &str, wanted: &[ConfigMap]) -> Result<()> {
    for object in live.list(&Default::default()).await? {
        let name = object.name_any();
        let owner = object.annotations().get(TRACKING).map(String::as_str);
        let is_wanted = wanted.iter().any(|manifest| manifest.name_any() == name);
        if owner == Some(application) && !is_wanted {
            live.delete(&name, &Default::default()).await?;
        }
    }
    Ok(())
}

fn read(source: &Value) -> Result<Vec<ConfigMap>> {
    let repository = text(&source["repoURL"]).strip_prefix("file://");
    let repository = Path::new(repository.context("it reads only file:// repositories")?);
    let mut manifests = Vec::new();
    for file in std::fs::read_dir(repository.join(text(&source["path"])))? {
        let yaml = std::fs::read_to_string(file?.path())?;
        manifests.extend(serde_saphyr::from_multiple::<ConfigMap>(&yaml)?);
    }
    Ok(manifests)
}

fn as_argo_cd() -> PatchParams {
    PatchParams::apply("argocd").force()
}

fn schemaless_crd(kind: &str) -> Value {
    let resource = resource(kind);
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", resource.plural, resource.group)},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": resource.plural},
            "versions": [{
                "name": resource.version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
