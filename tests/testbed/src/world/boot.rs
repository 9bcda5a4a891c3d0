//! What Cluster API's controllers do to a Cluster.

use chrono::{SecondsFormat, Utc};
use serde_json::json;

use super::{Cluster, Object};
use crate::{ControlPlane, installers, lock};

impl Cluster<'_> {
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

    async fn report_control_plane(&self, initialized: bool) {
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
