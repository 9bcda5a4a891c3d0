//! Cluster API's controller and webhook for ClusterResourceSets.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::charts::manifests;
use super::conditions::Status;
use super::management::{data, is_deleting, is_paused, name, namespace, owner_reference};
use super::selector::select;
use super::{Shared, Workload, entries, text};
use crate::{Crd, eventually, lock};

const FINALIZER: &str = "addons.cluster.x-k8s.io";
const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";
const EMPTY_SELECTOR: &str = "selector must not be empty";
const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";

/// What Cluster API's manager holds until it is restarted.
#[derive(Default)]
pub(super) struct Manager {
    watch_filter: Option<String>,
    /// By the Cluster's namespace and name, and not by its UID.
    connections: BTreeMap<(String, String), Workload>,
}

impl Manager {
    pub fn filtering(watch_filter: Option<&str>) -> Self {
        Self {
            watch_filter: watch_filter.map(String::from),
            connections: BTreeMap::new(),
        }
    }

    fn sees(&self, object: &Value) -> bool {
        let label = object["metadata"]["labels"][WATCH_FILTER_LABEL].as_str();
        self.watch_filter.is_none() || self.watch_filter.as_deref() == label
    }
}

fn key_of(cluster: &Value) -> (String, String) {
    (namespace(cluster).into(), name(cluster).into())
}

/// A connection is dropped only when a pass finds no Cluster of its name.
async fn keep_connections(shared: &Shared, clusters: &[Value]) -> Result<()> {
    let present = Vec::from_iter(clusters.iter().map(key_of));
    lock(&shared.cluster_api)
        .connections
        .retain(|key, _| present.contains(key));
    for cluster in clusters {
        let is_due = {
            let manager = lock(&shared.cluster_api);
            manager.sees(cluster) && !manager.connections.contains_key(&key_of(cluster))
        };
        if is_due && let Ok(workload) = connect(shared, cluster).await? {
            let connections = &mut lock(&shared.cluster_api).connections;
            connections.insert(key_of(cluster), workload);
        }
    }
    Ok(())
}

/// Says whether a set is failing.
pub(super) async fn reconcile(shared: &Shared, clusters: &[Value]) -> Result<bool> {
    keep_connections(shared, clusters).await?;
    let (management, mut failing) = (&shared.management, false);
    for mut set in management.list(Crd::ClusterResourceSet).await? {
        if is_paused(&set) || !lock(&shared.cluster_api).sees(&set) {
            continue;
        }
        let lives = !is_deleting(&set);
        management.set_finalizer(&mut set, FINALIZER, lives).await?;
        if !lives {
            continue;
        }
        // With no Cluster to apply to, there is no condition.
        let mut status = Status::of(&set);
        for cluster in select(&set, clusters)? {
            if is_deleting(cluster) {
                continue;
            }
            match apply(shared, &set, cluster).await? {
                Ok(()) => status.set("ResourcesApplied", "True", "Applied", ""),
                Err((reason, message)) => {
                    status.set("ResourcesApplied", "False", reason, &message);
                    failing = true;
                }
            }
        }
        status.observe_generation();
        management.set_status(&mut set, &status.fields).await?;
    }
    Ok(failing)
}

/// The inner error is a condition's reason and message.
async fn apply(
    shared: &Shared,
    set: &Value,
    cluster: &Value,
) -> Result<Result<(), (&'static str, String)>> {
    let mut resources = Vec::new();
    for reference in entries(&set["spec"]["resources"]) {
        let (kind, name) = (text(&reference["kind"]), text(&reference["name"]));
        // A missing resource is passed over, and the condition ends up true.
        let Some(mut resource) = shared.management.get(kind, namespace(set), name).await? else {
            continue;
        };
        if kind == "Secret" && resource["type"] != SECRET_TYPE {
            let message = format!("Secret type of resource {name} is not supported");
            return Ok(Err(("WrongSecretType", message)));
        }
        let mut owners = entries(&resource["metadata"]["ownerReferences"]).to_vec();
        if !owners.contains(&owner_reference(set)) {
            owners.retain(|owner| {
                owner["kind"] != set["kind"] || owner["name"] != set["metadata"]["name"]
            });
            owners.push(owner_reference(set));
            let patch = json!({"metadata": {"ownerReferences": owners}});
            shared.management.patch(&mut resource, patch).await?;
        }
        resources.push(resource);
    }
    let connection = lock(&shared.cluster_api)
        .connections
        .get(&key_of(cluster))
        .cloned();
    let Some(workload) = connection else {
        return Ok(Err((
            "InternalError",
            "Please check controller logs for errors".into(),
        )));
    };
    let applied = resources.iter().try_for_each(|resource| {
        let mut all = Vec::new();
        for yaml in data(resource)?.values() {
            all.extend(manifests(yaml)?);
        }
        let id = format!(
            "{}/{}/{}",
            set["metadata"]["uid"],
            resource["kind"],
            name(resource)
        );
        workload.apply(&id, all, set["spec"]["strategy"] == "Reconcile")
    });
    // Only Cluster API's log has the cause.
    let message = "Failed to apply ClusterResourceSet resources to Cluster";
    Ok(applied.map_err(|_| ("NotApplied", message.into())))
}

/// Connects through the Cluster's present kubeconfig. The inner error says why that fails.
pub(super) async fn connect(shared: &Shared, cluster: &Value) -> Result<Result<Workload>> {
    let secret = format!("{}-kubeconfig", name(cluster));
    let found = shared.management.get("Secret", namespace(cluster), &secret);
    let found = (found.await?).with_context(|| format!("Secret {secret:?} not found"));
    Ok(found.and_then(|found| shared.workloads.of_secret(&found, Some("value"))))
}

/// Has the API server refuse what Cluster API's webhook refuses.
pub(super) async fn enforce_webhook(client: &Client) -> Result<()> {
    let sets = Crd::ClusterResourceSet.resource();
    let rule = |expression, message| json!({"expression": expression, "message": message});
    let policy = json!({
        "matchConstraints": {"resourceRules": [{
            "apiGroups": [sets.group],
            "apiVersions": ["*"],
            "resources": [sets.plural],
            "operations": ["CREATE", "UPDATE"],
        }]},
        "validations": [
            rule(
                "size(object.spec.clusterSelector.?matchLabels.orValue({})) \
                 + size(object.spec.clusterSelector.?matchExpressions.orValue([])) > 0",
                EMPTY_SELECTOR,
            ),
            rule(
                "oldObject == null || object.spec.clusterSelector == oldObject.spec.clusterSelector",
                "spec.clusterSelector: field is immutable",
            ),
            rule(
                "oldObject == null || object.spec.?strategy.orValue('ApplyOnce') \
                 == oldObject.spec.?strategy.orValue('ApplyOnce')",
                "spec.strategy: field is immutable",
            ),
        ],
    });
    let binding = json!({"policyName": sets.plural, "validationActions": ["Deny"]});
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", policy),
        ("ValidatingAdmissionPolicyBinding", binding),
    ] {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind);
        let kind = ApiResource::from_gvk(&kind);
        let object = DynamicObject::new(&sets.plural, &kind).data(json!({"spec": spec}));
        let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
        let params = PatchParams::apply("testbed");
        api.patch(&sets.plural, &params, &Patch::Apply(object))
            .await?;
    }

    let resources = json!([{"kind": "Secret", "name": "probe"}]);
    let spec = json!({"spec": {"clusterSelector": {"matchLabels": {}}, "resources": resources}});
    let probe = DynamicObject::new("probe", &sets).data(spec);
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), "default", &sets);
    let dry_run = PostParams {
        dry_run: true,
        ..Default::default()
    };
    eventually("the policy to take effect", async || {
        let error = api.create(&dry_run, &probe).await.err();
        let error = error.context("an empty selector is accepted")?;
        ensure!(error.to_string().contains(EMPTY_SELECTOR), error);
        Ok(())
    })
    .await;
    Ok(())
}
