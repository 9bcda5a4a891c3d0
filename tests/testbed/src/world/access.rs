//! Grants, levels, and all that berth needs to join Teleport by itself.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::{MANAGEMENT_CLUSTER, Object, Snapshot, World};
use crate::teleport::CLUSTER_NAME;

/// The `--join-token` that `berth bootstrap` prints for [`MANAGEMENT_CLUSTER`].
pub const JOIN_TOKEN: &str = "berth-mc";
/// The ServiceAccount, and its pod.
const ACCOUNT: &str = "berth";

pub fn kubeconfig_grant() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        "berth.dev",
        "v1alpha1",
        "KubeconfigGrant",
    ))
}

/// Dereferences to the grant's own [`Object`]. Its Secret has the same name and the usual key.
#[derive(Clone)]
pub struct Grant {
    object: Object,
    pub secret: Object,
}

impl std::ops::Deref for Grant {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

impl Grant {
    pub async fn ask(self, cluster: &str, level: &str) -> Self {
        self.object
            .create(json!({"spec": {"clusterName": cluster, "level": level}}))
            .await;
        self
    }

    /// Watches the grant until the condition `kind` has `reason`.
    pub async fn reason(&self, kind: &str, reason: &str) -> Snapshot {
        let holds = |now: &Snapshot| now.condition(kind)["reason"] == reason;
        self.until(&format!("has {kind} with the reason {reason}"), holds)
            .await
    }

    pub async fn state(&self, state: &str) -> Snapshot {
        let holds = |now: &Snapshot| now.state() == Some(state);
        self.secret.until(&format!("is {state}"), holds).await
    }

    pub async fn kubeconfig(&self) -> String {
        self.state("ready")
            .await
            .kubeconfig()
            .expect("a ready Secret has a kubeconfig")
    }
}

impl World {
    pub fn grant(&self, name: &str) -> Grant {
        self.grant_in(&self.tenant, name)
    }

    pub fn grant_in(&self, namespace: &str, name: &str) -> Grant {
        Grant {
            object: self.object(kubeconfig_grant(), namespace, name),
            secret: self.secret(namespace, name),
        }
    }

    pub async fn open_levels(&self, namespace: &str, levels: &[&str]) {
        let labels = levels
            .iter()
            .map(|level| (format!("level.berth.dev/{level}"), "true"));
        self.namespace(namespace)
            .patch(json!({"metadata": {"labels": Value::from_iter(labels)}}))
            .await;
    }

    /// Gives Teleport what `berth bootstrap` prints, and berth a pod whose token the API server signs.
    pub async fn bootstrap(&self) {
        let flags = [
            "--management-cluster",
            MANAGEMENT_CLUSTER,
            "--namespace",
            &self.operator,
        ];
        let printed = self
            .cli()
            .endpoint(self.plane.admin())
            .args(flags)
            .output(&["bootstrap"])
            .await;
        self.teleport
            .create(&printed.success())
            .expect("Teleport takes what berth prints");

        let account = self.object(
            ApiResource::erase::<ServiceAccount>(&()),
            &self.operator,
            ACCOUNT,
        );
        if account.get().await.is_none() {
            account.create(json!({})).await;
        }
        let spec = json!({
            "serviceAccountName": ACCOUNT,
            "containers": [{"name": "berth", "image": "berth"}],
        });
        self.object(ApiResource::erase::<Pod>(&()), &self.operator, ACCOUNT)
            .create(json!({"spec": spec}))
            .await;
        self.project_token(json!({})).await;
    }

    /// Writes [`World::jwt_file`] as a kubelet would, with `changes` to the TokenRequest's spec.
    pub async fn project_token(&self, changes: Value) -> String {
        let mut spec = json!({
            "audiences": [CLUSTER_NAME],
            "expirationSeconds": 1800,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": ACCOUNT},
        });
        for (key, value) in changes.as_object().into_iter().flatten() {
            spec[key] = value.clone();
        }
        let jwt = self
            .plane
            .request_token(&self.operator, ACCOUNT, spec)
            .await
            .expect("the API server issues a token");
        let written = self
            .files
            .write("next-jwt", &jwt)
            .expect("the token is written");
        std::fs::rename(written, self.jwt_file()).expect("the token is moved into place");
        jwt
    }

    pub fn jwt_file(&self) -> PathBuf {
        self.files.path().join("jwt")
    }

    /// The flags that make `berth` join, with the levels `default` and `viewer`.
    pub fn join_flags(&self) -> [String; 3] {
        [
            format!("--join-token={JOIN_TOKEN}"),
            format!("--join-jwt-file={}", self.jwt_file().display()),
            format!("--access-level=viewer={JOIN_TOKEN}-viewer"),
        ]
    }

    /// Applies a binding to the API server that stands for every workload cluster.
    pub async fn bind_viewers(&self, mut binding: Value) {
        // No controller here fills the aggregated role.
        let role = |name| self.object(ApiResource::erase::<ClusterRole>(&()), "", name);
        let rules = &role("system:aggregate-to-view").exists().await["rules"];
        role("view").patch(json!({"rules": rules})).await;
        binding["metadata"] = json!({});
        let name = format!("{}-viewers", self.id);
        self.object(ApiResource::erase::<ClusterRoleBinding>(&()), "", &name)
            .create(binding)
            .await;
    }
}

/// The binding that the manual shows.
pub fn viewer_binding() -> Value {
    let rbac = "rbac.authorization.k8s.io";
    json!({
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "view"},
        "subjects": [{"apiGroup": rbac, "kind": "Group", "name": "berth:viewers"}],
    })
}
