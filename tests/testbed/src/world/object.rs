//! One Kubernetes object by name: change it, wait for it, record it. Everything here panics on failure.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions,
};
use kube::runtime::watcher::watch_object;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::Snapshot;
use crate::{PATIENCE, eventually, lock, within};

/// A handle to an object that may or may not exist. It talks to the API server past the proxy.
#[derive(Clone)]
pub struct Object {
    api: Api<DynamicObject>,
    resource: ApiResource,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.resource.kind, self.namespace, self.name)
    }
}

impl Object {
    /// `namespace` is empty for a kind that has none.
    pub fn new(client: Client, resource: ApiResource, namespace: &str, name: &str) -> Self {
        Self {
            api: match namespace {
                "" => Api::all_with(client, &resource),
                _ => Api::namespaced_with(client, namespace, &resource),
            },
            resource,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn kind(&self) -> &ApiResource {
        &self.resource
    }

    fn checked<T>(&self, verb: &str, result: kube::Result<T>) -> T {
        result.unwrap_or_else(|error| panic!("cannot {verb} {self}: {error}"))
    }

    pub async fn get(&self) -> Option<Snapshot> {
        let object = self.checked("get", self.api.get_opt(&self.name).await);
        object.map(Snapshot::of)
    }

    /// Creates it from `body`, to which the kind and the name are added.
    pub async fn create(&self, mut body: Value) -> Snapshot {
        body["apiVersion"] = json!(self.resource.api_version);
        body["kind"] = json!(self.resource.kind);
        body["metadata"]["name"] = json!(self.name);
        let object = serde_json::from_value(body).expect("the body is an object");
        let created = self.api.create(&PostParams::default(), &object).await;
        Snapshot::of(self.checked("create", created))
    }

    /// Sends a JSON merge patch: `null` removes a key, and a list is replaced whole.
    pub async fn patch(&self, patch: Value) -> Snapshot {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let patched = self.api.patch(&self.name, &params, &patch).await;
        Snapshot::of(self.checked("patch", patched))
    }

    pub async fn patch_status(&self, status: Value) -> Snapshot {
        let (params, patch) = (
            PatchParams::default(),
            Patch::Merge(json!({"status": status})),
        );
        let patched = self.api.patch_status(&self.name, &params, &patch).await;
        Snapshot::of(self.checked("patch the status of", patched))
    }

    /// Sets a label, or with `None` removes it.
    pub async fn label(&self, key: &str, value: Option<&str>) -> Snapshot {
        self.patch(json!({"metadata": {"labels": {key: value}}}))
            .await
    }

    /// Sets an annotation, or with `None` removes it.
    pub async fn annotate(&self, key: &str, value: Option<&str>) -> Snapshot {
        self.patch(json!({"metadata": {"annotations": {key: value}}}))
            .await
    }

    /// Asks for deletion; see [`Object::gone`].
    /// Makes its last change seem an hour old, since no test can wait for time to pass.
    pub async fn backdate(&self) {
        let mut writes = self.exists().await["metadata"]["managedFields"].clone();
        let earlier = chrono::Utc::now() - chrono::TimeDelta::hours(1);
        for write in writes.as_array_mut().into_iter().flatten() {
            write["time"] = earlier.to_rfc3339().into();
            // The API server ignores a write that changes nothing but these times.
            write["manager"] =
                format!("{}-earlier", write["manager"].as_str().unwrap_or_default()).into();
        }
        self.patch(json!({"metadata": {"managedFields": writes}}))
            .await;
    }

    pub async fn delete(&self) {
        let deleted = self.api.delete(&self.name, &DeleteParams::default()).await;
        self.checked("delete", deleted);
    }

    /// Deletes it and strips its finalizers.
    pub async fn force_delete(&self) {
        self.delete().await;
        self.patch_if_present(json!({"metadata": {"finalizers": null}}))
            .await;
    }

    pub async fn patch_if_present(&self, patch: Value) -> Option<Snapshot> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let patched = self.api.patch(&self.name, &params, &patch).await;
        self.unless_absent("patch", patched).map(Snapshot::of)
    }

    /// Returns the revision that was deleted. It names that revision, because the API server
    /// otherwise overlooks a finalizer that is added while it handles the deletion.
    pub async fn delete_if_present(&self) -> Option<Snapshot> {
        loop {
            let current = self.get().await?;
            let params = DeleteParams::default().preconditions(Preconditions {
                resource_version: Some(current.version().into()),
                uid: None,
            });
            match self.api.delete(&self.name, &params).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                deleted => return self.unless_absent("delete", deleted).map(|_| current),
            }
        }
    }

    fn unless_absent<T>(&self, verb: &str, result: kube::Result<T>) -> Option<T> {
        match result {
            Err(kube::Error::Api(status)) if status.is_not_found() => None,
            result => Some(self.checked(verb, result)),
        }
    }

    /// Watches until it exists and `holds`.
    pub async fn until(&self, what: &str, holds: impl Fn(&Snapshot) -> bool) -> Snapshot {
        let found = self.watch_for(what, |now| now.is_some_and(&holds)).await;
        found.expect("it exists")
    }

    pub async fn exists(&self) -> Snapshot {
        self.until("exists", |_| true).await
    }

    pub async fn gone(&self) {
        self.watch_for("is gone", |now| now.is_none()).await;
    }

    async fn watch_for(
        &self,
        what: &str,
        holds: impl Fn(Option<&Snapshot>) -> bool,
    ) -> Option<Snapshot> {
        let mut last = None;
        let mut revisions = self.revisions();
        let watching = async {
            while let Some(revision) = revisions.next().await {
                last = revision;
                if holds(last.as_ref()) {
                    return true;
                }
            }
            false
        };
        let held = tokio::time::timeout(PATIENCE, watching).await == Ok(true);
        assert!(
            held,
            "gave up waiting until {self} {what}; last saw {last:?}"
        );
        last
    }

    /// Records every revision from now on, beginning with the present one.
    pub async fn record(&self) -> Revisions {
        let mut revisions = self.revisions();
        let first = within(&format!("a watch on {self}"), revisions.next()).await;
        let seen = Arc::new(Mutex::new(Vec::from_iter(first)));
        let record = seen.clone();
        let recording = async move {
            while let Some(revision) = revisions.next().await {
                lock(&record).push(revision);
            }
        };
        Revisions {
            object: self.clone(),
            seen,
            _task: AbortOnDropHandle::new(tokio::spawn(recording)),
        }
    }

    /// The present revision, then each later one. Outlasts a restart of the API server.
    pub fn revisions(&self) -> BoxStream<'static, Option<Snapshot>> {
        let revisions = watch_object(self.api.clone(), &self.name).filter_map(async |event| {
            if event.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Some(event.ok()?.map(Snapshot::of))
        });
        revisions.boxed()
    }
}

pub struct Revisions {
    object: Object,
    seen: Arc<Mutex<Vec<Option<Snapshot>>>>,
    _task: AbortOnDropHandle<()>,
}

impl Revisions {
    /// Every revision up to the present one. `None` stands for a time when there was no object.
    pub async fn all(&self) -> Vec<Option<Snapshot>> {
        eventually("the record to catch up", async || {
            let now = self.object.get().await;
            let seen = lock(&self.seen).clone();
            let last = seen.last()?.as_ref().map(Snapshot::version);
            (last == now.as_ref().map(Snapshot::version)).then_some(seen)
        })
        .await
    }
}
