//! What Cluster API's controllers do to a Cluster.

use chrono::{SecondsFormat, Utc};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::{Cluster, Object};
use crate::{ControlPlane, installers, lock};

/// The version of Cluster API's contract with its providers, and of the providers' kinds here.
const CONTRACT: &str = "v1beta2";

/// The kind that a Cluster's `controlPlaneRef` names.
pub(crate) fn control_plane_resource(reference: &Value) -> ApiResource {
    let text = |key: &str| reference[key].as_str().unwrap_or_default();
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        text("apiGroup"),
        CONTRACT,
        text("kind"),
    ))
}

fn provider_crd(kind: &ApiResource) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", kind.plural, kind.group),
            "labels": {format!("cluster.x-k8s.io/{CONTRACT}"): CONTRACT},
        },
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.kind, "plural": kind.plural},
            "versions": [{
                "name": CONTRACT,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

impl Cluster<'_> {
    /// The object that its `controlPlaneRef` names, if it has one.
    pub async fn control_plane(&self) -> Option<Object> {
        let cluster = self.exists().await;
        let reference = cluster["spec"].get("controlPlaneRef")?;
        let kind = control_plane_resource(reference);
        let name = reference["name"].as_str()?;
        Some(self.world.object(kind, &self.namespace, name))
    }

    /// The Secret through which Cluster API and the installers reach the workload cluster.
    pub fn admin_kubeconfig(&self) -> Object {
        let name = format!("{}-kubeconfig", self.name);
        self.world.secret(&self.namespace, &name)
    }

    /// The Secret with the key that signs the workload cluster's ServiceAccount tokens.
    pub fn signing_key(&self) -> Object {
        self.world
            .secret(&self.namespace, &format!("{}-sa", self.name))
    }

    /// Brings up a new workload cluster, unless the Cluster has a kubeconfig that leads to one.
    pub async fn boot(&self) {
        self.provision().await;
        self.report_control_plane(true).await;
    }

    /// Only the first half of [`Cluster::boot`]: the kubeconfig exists before any machine does.
    pub async fn provision(&self) {
        if installers::are_real() {
            return self.provision_with_control_plane().await;
        }
        // The address only tells workload clusters apart. Nothing dials it.
        let server = format!("https://{}.invalid:6443", self.exists().await.uid());
        let clusters = json!([{"name": self.name, "cluster": {"server": server}}]);
        let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "clusters": clusters});
        self.provide(async || kubeconfig.to_string()).await;
    }

    /// The same, for a workload cluster with a real API server, StatefulSet controller and garbage
    /// collector. It costs seconds of CPU.
    pub async fn provision_with_control_plane(&self) {
        self.provide(async || {
            let plane = ControlPlane::start().await.expect("a control plane starts");
            let controllers = "statefulset-controller,garbage-collector-controller";
            plane
                .run_controllers(controllers)
                .await
                .expect("its controllers start");
            let kubeconfig = plane.admin().kubeconfig();
            lock(&self.world.workload_planes).push(plane);
            kubeconfig
        })
        .await;
    }

    async fn provide(&self, kubeconfig: impl AsyncFnOnce() -> String) {
        if self.admin_kubeconfig().get().await.is_none() {
            let secret = json!({
                "metadata": {"labels": {"cluster.x-k8s.io/cluster-name": self.name}},
                "type": "cluster.x-k8s.io/secret",
                "stringData": {"value": kubeconfig().await},
            });
            self.admin_kubeconfig().create(secret).await;
        }
        if self
            .exists()
            .await
            .condition("ControlPlaneInitialized")
            .is_null()
        {
            self.report_control_plane(false).await;
        }
    }

    /// Does for the control plane object what its provider would.
    async fn update_control_plane(&self, initialized: bool) {
        let Some(object) = self.control_plane().await else {
            return;
        };
        let crd = provider_crd(object.kind()).to_string();
        let installed = self.world.plane.install_manifest(object.kind(), crd).await;
        installed.expect("the provider's CRD is installed");
        let body = json!({"status": {"initialization": {"controlPlaneInitialized": initialized}}});
        if object.patch_if_present(body.clone()).await.is_none() {
            object.create(body).await;
        }
    }

    async fn report_control_plane(&self, initialized: bool) {
        self.update_control_plane(initialized).await;
        let (status, reason) = if initialized {
            ("True", "Initialized")
        } else {
            ("False", "NotInitialized")
        };
        let mut status = json!({"phase": "Provisioned", "conditions": [{
            "type": "ControlPlaneInitialized",
            "status": status,
            "reason": reason,
            "message": reason,
            "lastTransitionTime": Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true),
        }]});
        if self.is_v1beta1() {
            status["controlPlaneReady"] = initialized.into();
        } else {
            status["initialization"] = json!({"controlPlaneInitialized": initialized});
        }
        self.patch_status(status).await;
    }

    /// Reports a failure, which is terminal only with `v1beta1`.
    pub async fn fail(&self, reason: &str, message: &str) {
        let mut status = json!({"failureReason": reason, "failureMessage": message});
        if self.is_v1beta1() {
            status["phase"] = "Failed".into();
        } else {
            status = json!({"deprecated": {"v1beta1": status}});
        }
        self.patch_status(status).await;
    }

    fn is_v1beta1(&self) -> bool {
        self.kind().version == "v1beta1"
    }
}
