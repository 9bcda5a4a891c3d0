//! The stand-ins are only of use while they refuse what the real controllers refuse. No `berth` runs here.

use serde_json::{Value, json};
use testbed::installers::{Action, Installer, TELEPORT_REPOSITORY};
use testbed::teleport::{SERVER_VERSION, Token};
use testbed::{Crd, World};

use super::{CHART, both, reset};

fn identity(world: &World, name: &str) -> Value {
    json!({"proxyAddr": world.link.address(), "kubeClusterName": name})
}

#[tokio::test]
async fn flux_needs_each_input_and_watches_only_labelled_values() {
    let world = crate::world().start().await;
    let flux = world.start_installer(Installer::Flux).await;
    world.teleport.insert_token(Token::new("secret", &["Kube"]));
    let cluster = world.create_cluster("a").await;
    let (release, config) = (cluster.agent_helm_release(), cluster.agent_config());
    let is = async |reason: &str, words: &str| {
        flux.settle().await;
        let now = release.exists().await;
        let ready = now.condition("Ready");
        assert_eq!(ready["reason"], reason, "{ready}");
        assert!(ready["message"].to_string().contains(words), "{ready}");
        now
    };
    let set_values = async |values: String| config.patch(json!({"data": {"values": values}})).await;

    let source = json!({"kind": "HelmRepository", "name": release.name});
    let spec = json!({
        "interval": "10m",
        "chart": {"spec": {"chart": CHART, "version": "1.2.3", "sourceRef": source}},
        "kubeConfig": {"secretRef": {"name": "a-kubeconfig"}},
        "targetNamespace": "agent",
        "storageNamespace": "agent",
        "install": {"createNamespace": true},
        "valuesFrom": [{"kind": "ConfigMap", "name": config.name}],
    });
    release.create(json!({"spec": spec})).await;
    is("SourceNotReady", "failed to get source").await;
    let repository = json!({"spec": {"url": TELEPORT_REPOSITORY}});
    cluster.agent_helm_repository().create(repository).await;
    is("SourceNotReady", "1.2.3").await;
    let version = json!({"spec": {"chart": {"spec": {"version": SERVER_VERSION}}}});
    release.patch(version).await;
    config.create(json!({"data": {"values": "a: ["}})).await;
    is("ValuesError", "'values.yaml'").await;
    let reference = json!({"kind": "ConfigMap", "name": config.name, "valuesKey": "values"});
    release
        .patch(json!({"spec": {"valuesFrom": [reference]}}))
        .await;
    is("ValuesError", "failed to parse").await;
    set_values("{}".into()).await;
    is("RESTClientError", "a-kubeconfig").await;
    cluster.boot().await;
    let failed = is("InstallFailed", "proxyAddr is required").await;
    assert!(failed.condition("Stalled").is_null());

    let workload = flux.workload(&cluster).await;
    workload.refuse(Some("a webhook denied it")).await;
    let mut values = identity(&world, "first");
    values["authToken"] = "secret".into();
    set_values(both(values.clone())).await;
    let stalled = is("InstallFailed", "a webhook denied it").await;
    assert_eq!(stalled.condition("Stalled")["reason"], "RetriesExceeded");
    workload.refuse(None).await;
    release
        .annotate("reconcile.fluxcd.io/requestedAt", Some("1"))
        .await;
    is("InstallFailed", "a webhook denied it").await;
    reset(&release).await;
    is("InstallSucceeded", SERVER_VERSION).await;
    assert!(world.teleport.has_agent("first"));

    values["kubeClusterName"] = "second".into();
    set_values(both(values)).await;
    is("InstallSucceeded", "").await;
    release.patch(json!({"spec": {"suspend": true}})).await;
    config
        .label("reconcile.fluxcd.io/watch", Some("Enabled"))
        .await;
    is("InstallSucceeded", "").await;
    release.patch(json!({"spec": {"suspend": false}})).await;
    is("UpgradeSucceeded", "").await;
    assert!(world.teleport.has_agent("second") && !world.teleport.has_agent("first"));

    release.delete().await;
    release.gone().await;
    let all = [Action::Install, Action::Upgrade, Action::Uninstall];
    assert_eq!(workload.actions(), all);
}

#[tokio::test]
async fn caaph_follows_its_selector_and_a_resource_set_needs_its_type() {
    let world = crate::world().start().await;
    let caaph = world.start_installer(Installer::Caaph).await;
    world.teleport.insert_token(Token::new("secret", &["Kube"]));
    let cluster = world.create_cluster("a").await;
    cluster.label("agent", Some("yes")).await;
    cluster.provision().await;
    let workload = caaph.workload(&cluster).await;
    let selector = json!({"matchLabels": {"agent": "yes"}});

    let mut values = identity(&world, "hub-{{ .Cluster.metadata.name }}");
    values["joinTokenSecret"] = json!({"create": false});
    let spec = json!({
        "clusterSelector": selector,
        "repoURL": TELEPORT_REPOSITORY,
        "chartName": CHART,
        "version": SERVER_VERSION,
        "releaseName": CHART,
        "namespace": "agent",
        "options": {"install": {"createNamespace": true}},
        "valuesTemplate": both(values),
    });
    cluster
        .agent_chart_proxy()
        .create(json!({"spec": spec}))
        .await;
    caaph.settle().await;
    let releases = world
        .list(Crd::HelmReleaseProxy.resource(), &world.tenant)
        .await;
    assert_eq!(releases[0].condition("ClusterAvailable")["status"], "False");
    assert_eq!(workload.actions(), []);
    cluster.boot().await;
    caaph.settle().await;
    assert!(workload.pod().unwrap_err().contains("cannot mount Secret"));

    let (set, manifests) = (cluster.join_resource_set(), cluster.join_manifests());
    let token = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "teleport-kube-agent-join-token", "namespace": "agent"},
        "stringData": {"auth-token": "secret"},
    });
    let mut secret = json!({"stringData": {"token": token.to_string()}});
    manifests.create(secret.clone()).await;
    let resources = json!([{"kind": "Secret", "name": manifests.name}]);
    set.create(json!({"spec": {"clusterSelector": selector, "resources": resources}}))
        .await;
    caaph.settle().await;
    let refused = set.exists().await;
    assert_eq!(
        refused.condition("ResourcesApplied")["reason"],
        "WrongSecretType"
    );
    manifests.delete().await;
    secret["type"] = "addons.cluster.x-k8s.io/resource-set".into();
    manifests.create(secret).await;
    assert_eq!(workload.joined().await.agent.kube_cluster_name, "hub-a");
    let owners = &manifests.exists().await["metadata"]["ownerReferences"];
    assert_eq!(owners[0]["uid"], refused.uid());

    let patch = r#"--patch={"spec": {"clusterSelector": {"matchLabels": {"agent": "no"}}}}"#;
    let command = [
        "patch",
        "clusterresourceset",
        &set.name,
        "-n",
        &set.namespace,
        "--type=merge",
        patch,
    ];
    assert!(world.kubectl(&command).await.stderr.contains("immutable"));

    cluster.label("agent", None).await;
    caaph.settle().await;
    assert_eq!(workload.actions(), [Action::Install, Action::Uninstall]);
    assert!(!world.teleport.has_agent("hub-a"));
}
