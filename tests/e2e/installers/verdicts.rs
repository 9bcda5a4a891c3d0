//! What the installer, or Cluster API, says of its work stands in the status.

use serde_json::json;
use testbed::Crd;
use testbed::installers::Installer;
use testbed::world::Cluster;

use super::{Stack, complaint, set_user_values};

with_each_installer!(helms_error_is_relayed_and_takes_no_kubeconfig_away,);

/// `berth wait` ends with the code for a failure that lasts. Returns what it said.
pub(super) async fn wait_fails(stack: &Stack, cluster: &Cluster<'_>) -> String {
    let command = ["wait", &cluster.name, "-n", &cluster.namespace];
    let output = stack.world.cli().output(&command).await;
    assert_eq!(output.status.code(), Some(4), "{output:?}");
    output.stderr
}

async fn helms_error_is_relayed_and_takes_no_kubeconfig_away(installer: Installer) {
    const REFUSAL: &str = "admission webhook denied the request";
    let stack = Stack::start(installer).await;
    let _berth = stack.berth().start().await;
    let cluster = stack.world.create_cluster("a").await;
    cluster.provision().await;
    let workload = stack.controllers.workload(&cluster).await;
    workload.refuse(Some(REFUSAL)).await;
    cluster.boot().await;

    let relayed = complaint(&cluster, "AgentReleaseFailed", REFUSAL).await;
    let reason = match installer {
        Installer::Flux => "InstallFailed",
        Installer::Caaph => "HelmInstallOrUpgradeFailed",
    };
    assert!(relayed.contains(reason), "{relayed}");
    cluster.reason("Ready", "AgentReleaseFailed").await;

    // berth's release never runs out of retries.
    workload.refuse(None).await;
    cluster.condition("Ready").await;
    cluster.condition("AgentConfigured").await;

    let statuses = cluster.access().record().await;
    set_user_values(&cluster, json!({"apps": [{"name": "no-uri"}]})).await;
    complaint(&cluster, "AgentReleaseFailed", "'uri' is required").await;
    cluster.user_values().delete().await;
    cluster.condition("AgentConfigured").await;
    for status in statuses.all().await.into_iter().flatten() {
        let ready = status.condition("Ready");
        assert_eq!(ready["status"], "True", "{ready}");
    }
}

/// Only `v1beta1` has failures that last.
#[tokio::test]
async fn waiting_ends_when_cluster_api_fails_the_cluster() {
    let crds = [&[Crd::ClusterV1beta1], Installer::Flux.crds()].concat();
    let stack = Stack::on(crate::world().crds(&crds), Installer::Flux).await;
    let _berth = stack.berth().start().await;
    let cluster = stack.world.cluster("a").v1beta1().create().await;
    cluster.provision().await;
    cluster.reason("Ready", "ControlPlaneNotInitialized").await;

    let failing = cluster.fail("InvalidConfiguration", "no such region");
    let (said, ()) = tokio::join!(wait_fails(&stack, &cluster), failing);

    assert!(
        said.contains("InvalidConfiguration: no such region"),
        "{said}"
    );
}

#[tokio::test]
async fn waiting_ends_when_someone_suspends_the_release_and_berth_does_not_resume_it() {
    let stack = Stack::start(Installer::Flux).await;
    let _berth = stack.berth().start().await;
    let cluster = stack.world.create_cluster("a").await;
    cluster.provision().await;
    let workload = stack.controllers.workload(&cluster).await;
    workload.refuse(Some("not yet")).await;
    cluster.boot().await;
    cluster.reason("Ready", "AgentReleaseFailed").await;

    let release = cluster.agent_helm_release();
    release.patch(json!({"spec": {"suspend": true}})).await;
    assert!(wait_fails(&stack, &cluster).await.contains("is suspended"));

    workload.refuse(None).await;
    stack.ready("later").await;
    assert!(workload.pod().is_err());
    release.patch(json!({"spec": {"suspend": false}})).await;
    cluster.condition("Ready").await;
}
