//! The agent's HelmRelease or App is pointed at our values.

use serde_json::{Value, json};
use testbed::proxy::Match;
use testbed::world::{Object, fixture};

use super::CHART;
use crate::world;

async fn list_becomes(release: &Object, field: &str, entries: &[Value]) {
    let what = format!("has {field} {}", json!(entries));
    release
        .until(&what, |now| now["spec"][field] == json!(entries))
        .await;
}

fn flux_entry(kind: &str, name: &str) -> Value {
    json!({"kind": kind, "name": name, "valuesKey": "values"})
}

#[tokio::test]
async fn a_late_helm_release_gains_our_entries_and_keeps_its_own() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    cluster
        .reason("AgentConfigured", "AgentReleaseMissing")
        .await;

    let theirs =
        ["z", "b"].map(|name| json!({"kind": "ConfigMap", "name": name, "optional": true}));
    let (release, mut body) = (cluster.agent_helm_release(), fixture::helm_release(CHART));
    body["spec"]["valuesFrom"] = json!(theirs);
    release.create(body).await;
    let ours = [
        flux_entry("ConfigMap", &cluster.agent_config().name),
        flux_entry("Secret", &cluster.agent_token().name),
    ];
    let all = [theirs.clone(), ours].concat();
    list_becomes(&release, "valuesFrom", &all).await;
    cluster.condition("AgentConfigured").await;
    for object in [cluster.agent_config(), cluster.agent_token()] {
        assert_eq!(
            object.exists().await.label("reconcile.fluxcd.io/watch"),
            Some("Enabled")
        );
    }

    release.patch(json!({"spec": {"valuesFrom": theirs}})).await;
    list_becomes(&release, "valuesFrom", &all).await;

    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(release.exists().await["spec"]["valuesFrom"], json!(theirs));
}

#[tokio::test]
async fn a_late_app_gains_our_entries_and_keeps_its_own() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    cluster
        .reason("AgentConfigured", "AgentReleaseMissing")
        .await;

    let entry = |kind: &str, name: &str| json!({"kind": kind, "name": name, "namespace": world.tenant, "priority": 25});
    let theirs = entry("configMap", "theirs");
    world
        .config_map(&world.tenant, "theirs")
        .create(json!({"data": {"values": "replicas: 3"}}))
        .await;
    let (app, mut body) = (cluster.agent_app(), fixture::app("0.9.0"));
    body["spec"]["extraConfigs"] = json!([theirs]);
    app.create(body).await;
    let (config, token) = (cluster.agent_config().name, cluster.agent_token().name);
    list_becomes(
        &app,
        "extraConfigs",
        &[
            theirs.clone(),
            entry("configMap", &config),
            entry("secret", &token),
        ],
    )
    .await;
    cluster.join().await;
    cluster.condition("Ready").await;

    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(app.exists().await["spec"]["extraConfigs"], json!([theirs]));
}

#[tokio::test]
async fn an_app_is_left_alone_where_there_is_a_helm_release() {
    let world = world().start().await;
    let cluster = world.cluster("a");
    let app = cluster.agent_app().create(fixture::app(CHART)).await;
    cluster
        .agent_helm_release()
        .create(fixture::helm_release(CHART))
        .await;
    let _berth = world.start_berth().await;
    let cluster = cluster.create().await;
    cluster.join().await;
    cluster.condition("Ready").await;
    assert_eq!(cluster.agent_app().exists().await.version(), app.version());
}

#[tokio::test]
async fn lists_that_gitops_owns_are_never_written() {
    let world = world().start().await;
    let cluster = world.cluster("a");
    let release = cluster.agent_helm_release();
    release.create(fixture::helm_release(CHART)).await;
    let _berth = world
        .berth()
        .args(["--manage-references=false"])
        .start()
        .await;
    let cluster = cluster.create().await;
    cluster.condition("TokensReady").await;

    let entries = [
        flux_entry("ConfigMap", &cluster.agent_config().name),
        flux_entry("Secret", &cluster.agent_token().name),
    ];
    release
        .patch(json!({"spec": {"valuesFrom": entries}}))
        .await;
    cluster.join().await;
    cluster.condition("Ready").await;
    cluster.delete().await;
    cluster.gone().await;
    assert!(
        world
            .api
            .requests(Match::writes().resource("helmreleases"))
            .is_empty()
    );
}
