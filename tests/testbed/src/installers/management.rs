//! The management cluster, as the installers' controllers read and write it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, TypeMeta};
use kube::runtime::watcher;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{RETRY, entries, text};
use crate::Crd;
use crate::world::control_plane_resource;

pub(super) struct Management {
    client: Client,
    /// Empty for all.
    namespace: String,
    writes: AtomicUsize,
}

impl Management {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
            writes: AtomicUsize::new(0),
        }
    }

    pub fn writes(&self) -> usize {
        self.writes.load(Ordering::Relaxed)
    }

    fn api(&self, kind: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.client.clone(), kind),
            _ => Api::namespaced_with(self.client.clone(), namespace, kind),
        }
    }

    /// The API through which `object` is about to be written.
    fn writer(&self, object: &Value) -> Api<DynamicObject> {
        self.writes.fetch_add(1, Ordering::Relaxed);
        let api_version = text(&object["apiVersion"]);
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, text(&object["kind"]));
        self.api(&ApiResource::from_gvk(&kind), namespace(object))
    }

    /// Outlasts a CRD that is absent and an API server that restarts.
    pub fn changes(&self, kind: &ApiResource) -> BoxStream<'static, ()> {
        let events = watcher(self.api(kind, &self.namespace), Default::default());
        let changes = events.filter_map(async |event| {
            if event.is_err() {
                tokio::time::sleep(RETRY).await;
            }
            event.ok().map(drop)
        });
        changes.boxed()
    }

    pub async fn list(&self, crd: Crd) -> Result<Vec<Value>> {
        let kind = crd.resource();
        let api = self.api(&kind, &self.namespace);
        let list = api.list(&Default::default()).await?;
        Ok(list.into_iter().map(|item| typed(item, &kind)).collect())
    }

    /// A ConfigMap or a Secret.
    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Value>> {
        let kind = match kind {
            "ConfigMap" => ApiResource::erase::<ConfigMap>(&()),
            "Secret" => ApiResource::erase::<Secret>(&()),
            _ => bail!("unsupported kind {kind:?}"),
        };
        let found = self.api(&kind, namespace).get_opt(name).await?;
        Ok(found.map(|object| typed(object, &kind)))
    }

    /// The control plane object that a Cluster refers to, if it exists.
    pub async fn control_plane(&self, cluster: &Value) -> Result<Option<Value>> {
        let reference = &cluster["spec"]["controlPlaneRef"];
        let kind = control_plane_resource(reference);
        let api = self.api(&kind, namespace(cluster));
        let found = api.get_opt(text(&reference["name"])).await?;
        Ok(found.map(|object| typed(object, &kind)))
    }

    pub async fn create(&self, object: &Value) -> Result<()> {
        let body = serde_json::from_value(object.clone())?;
        let api = self.writer(object);
        api.create(&Default::default(), &body).await?;
        Ok(())
    }

    /// A merge patch that fails if the object has changed since it was read.
    pub async fn patch(&self, object: &mut Value, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        let (api, params) = (self.writer(object), Default::default());
        let patch = Patch::Merge(patch);
        *object = json!(api.patch(name(object), &params, &patch).await?);
        Ok(())
    }

    /// Writes `status` if it differs from the object's. A null removes a field.
    pub async fn set_status(&self, object: &mut Value, status: &Value) -> Result<()> {
        let mut fields = status.as_object().into_iter().flatten();
        if fields.any(|(key, value)| object["status"][key] != *value) {
            let version = &object["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
            let (api, params) = (self.writer(object), Default::default());
            let patch = Patch::Merge(patch);
            *object = json!(api.patch_status(name(object), &params, &patch).await?);
        }
        Ok(())
    }

    pub async fn set_finalizer(&self, object: &mut Value, finalizer: &str, on: bool) -> Result<()> {
        let mut all = entries(&object["metadata"]["finalizers"]).to_vec();
        if all.contains(&finalizer.into()) == on {
            return Ok(());
        }
        all.retain(|other| other != finalizer);
        all.extend(on.then(|| finalizer.into()));
        let patch = json!({"metadata": {"finalizers": all}});
        self.patch(object, patch).await
    }

    pub async fn delete(&self, object: &Value) -> Result<()> {
        if !is_deleting(object) {
            let api = self.writer(object);
            api.delete(name(object), &Default::default()).await?;
        }
        Ok(())
    }
}

fn typed(mut object: DynamicObject, kind: &ApiResource) -> Value {
    object.types = Some(TypeMeta {
        api_version: kind.api_version.clone(),
        kind: kind.kind.clone(),
    });
    json!(object)
}

pub(super) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(super) fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub(super) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// As Cluster API's controllers see it.
pub(super) fn is_paused(object: &Value) -> bool {
    object["spec"]["paused"] == true
        || !object["metadata"]["annotations"]["cluster.x-k8s.io/paused"].is_null()
}

pub(super) fn owner_reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name(owner),
        "uid": owner["metadata"]["uid"],
    })
}

/// The keys of a ConfigMap, or the decoded keys of a Secret.
pub(super) fn data(object: &Value) -> Result<BTreeMap<String, String>> {
    let mut data = BTreeMap::new();
    for (key, value) in object["data"].as_object().into_iter().flatten() {
        let value = match text(&object["kind"]) {
            "Secret" => String::from_utf8(BASE64_STANDARD.decode(text(value))?)?,
            _ => text(value).into(),
        };
        data.insert(key.clone(), value);
    }
    for (key, value) in object["stringData"].as_object().into_iter().flatten() {
        data.insert(key.clone(), text(value).into());
    }
    Ok(data)
}
