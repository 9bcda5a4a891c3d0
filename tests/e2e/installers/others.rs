//! A release that berth did not make for this installer is never overwritten.

use serde_json::json;
use testbed::installers::{Installer, TELEPORT_REPOSITORY};
use testbed::proxy::Match;

use super::verdicts::wait_fails;
use super::{CAAPH_LABEL, CHART, Stack, complaint, reset};

with_each_installer!(a_users_helm_release_gets_only_references_and_its_verdict_is_relayed);

async fn a_users_helm_release_gets_only_references_and_its_verdict_is_relayed(
    installer: Installer,
) {
    let stack = Stack::start(Installer::Flux).await;
    let launch = stack.world.berth().args([installer.flag()]);
    let _berth = launch.start().await;
    let cluster = stack.world.create_cluster("a").await;
    cluster.provision().await;
    let workload = stack.controllers.workload(&cluster).await;
    workload.refuse(Some("quota exceeded")).await;
    let (repository, release) = (
        cluster.agent_helm_repository(),
        cluster.agent_helm_release(),
    );
    let spec = json!({"url": TELEPORT_REPOSITORY});
    let source = repository.create(json!({"spec": spec})).await;
    let reference = json!({"kind": "HelmRepository", "name": repository.name});
    let spec = json!({
        "interval": "1h",
        "chart": {"spec": {"chart": CHART, "version": "17.5.4", "sourceRef": reference}},
        "kubeConfig": {"secretRef": {"name": cluster.admin_kubeconfig().name}},
        "releaseName": "mine",
        "targetNamespace": "kube-system",
        "storageNamespace": "kube-system",
    });
    let created = release.create(json!({"spec": spec})).await;
    cluster.boot().await;

    // With Flux's default, one failure uses the retries up.
    let said = wait_fails(&stack, &cluster).await;
    assert!(said.contains("RetriesExceeded") && said.contains("quota exceeded"));
    workload.refuse(None).await;
    reset(&release).await;
    cluster.condition("Ready").await;
    cluster.condition("AgentConfigured").await;

    let now = release.exists().await;
    let mut spec = now["spec"].clone();
    spec.as_object_mut().unwrap().remove("valuesFrom").unwrap();
    assert_eq!(spec, created["spec"]);
    assert!(now["metadata"]["ownerReferences"].is_null());
    let unchanged = repository.exists().await;
    assert_eq!(unchanged["spec"], source["spec"]);
    assert_eq!(unchanged.label("berth.dev/role"), None);
    for object in [cluster.agent_defaults(), cluster.agent_chart_proxy()] {
        assert_eq!(object.get().await, None, "{object}");
    }
}

#[tokio::test]
async fn a_users_chart_proxy_is_left_alone_until_it_is_deleted() {
    let stack = Stack::start(Installer::Caaph).await;
    let _berth = stack.berth().start().await;
    let proxy = stack.world.cluster("a").agent_chart_proxy();
    let spec = json!({
        "clusterSelector": {"matchLabels": {"agent": "mine"}},
        "repoURL": TELEPORT_REPOSITORY,
        "chartName": CHART,
    });
    proxy.create(json!({"spec": spec})).await;

    let (cluster, _) = stack.boot("a").await;

    complaint(&cluster, "AgentReleaseMissing", "is not berth's").await;
    let writes = Match::writes().resource("helmchartproxies");
    assert_eq!(stack.world.api.requests(writes).len(), 0);
    assert_eq!(cluster.join_manifests().get().await, None);
    assert_eq!(cluster.exists().await.label(CAAPH_LABEL), None);

    proxy.delete().await;
    cluster.condition("Ready").await;
}

#[tokio::test]
async fn flux_is_not_set_on_an_agent_that_caaph_installed() {
    let stack = Stack::start(Installer::Caaph).await;
    let berth = stack.berth().start().await;
    let (cluster, workload) = stack.ready("a").await;
    berth.stop().await;

    let launch = stack.world.berth().args([Installer::Flux.flag()]);
    let _berth = launch.start().await;

    complaint(&cluster, "AgentReleaseMissing", "CAAPH installed").await;
    assert_eq!(cluster.agent_helm_release().get().await, None);
    stack.controllers.settle().await;
    assert_eq!(workload.actions(), stack.install_and(&[]));

    // What the status says is all that it takes.
    cluster.agent_chart_proxy().delete().await;
    cluster.label(CAAPH_LABEL, None).await;
    cluster.agent_helm_release().exists().await;
}
