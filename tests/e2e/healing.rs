//! Damage to our objects is repaired by watch, and a healthy fleet costs no write.

use serde_json::json;
use testbed::World;
use testbed::world::{Cluster, Object, Snapshot, fixture};

/// Every object of a Cluster's that holds data, with one key of it.
fn objects(cluster: &Cluster) -> [(Object, &'static str); 5] {
    [
        (cluster.secret(), "kubeconfig.yaml"),
        (cluster.node_token(), "joinToken"),
        (cluster.agent_config(), "values"),
        (cluster.agent_token(), "values"),
        (cluster.tbot_config(), "values"),
    ]
}

async fn is_undone(damage: impl AsyncFn(&Object, &str)) {
    let world = crate::world().tbot_source().start().await;
    let _tbot = world.start_tbot().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;

    for (object, key) in objects(&cluster) {
        let before = object.exists().await;
        damage(&object, key).await;
        let repaired = |now: &Snapshot| {
            now["data"] == before["data"]
                && now["metadata"]["labels"] == before["metadata"]["labels"]
        };
        object.until("is as before", repaired).await;
    }
}

#[tokio::test]
async fn a_deleted_object_is_made_again() {
    is_undone(async |object, _| object.delete().await).await;
}

#[tokio::test]
async fn overwritten_data_is_put_back() {
    is_undone(async |object, key| drop(object.patch(json!({"data": {key: "anVuaw=="}})).await))
        .await;
}

#[tokio::test]
async fn the_label_that_we_select_on_is_put_back() {
    is_undone(async |object, _| drop(object.label("berth.dev/role", None).await)).await;
}

#[tokio::test]
async fn a_staging_secret_a_status_a_reference_and_a_finalizer_are_put_back() {
    let world = crate::world().tbot_source().start().await;
    let release = world.tbot_helm_release();
    release.create(fixture::helm_release("1.0.0")).await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("alpha").await;
    cluster.join().await;
    let refers = |it: &Snapshot| it["spec"]["valuesFrom"][0].is_object();
    release.until("refers to us", refers).await;

    cluster.staging().delete().await;
    cluster.staging().exists().await;

    cluster.access().delete().await;
    cluster.condition("AgentJoined").await;
    cluster
        .access()
        .patch_status(json!({"conditions": []}))
        .await;
    cluster.condition("AgentJoined").await;

    release.patch(json!({"spec": {"valuesFrom": null}})).await;
    release.until("refers to us again", refers).await;

    cluster
        .patch(json!({"metadata": {"finalizers": null}}))
        .await;
    cluster
        .until("has our finalizer", |it| {
            it.has_finalizer("berth.dev/cleanup")
        })
        .await;
}

#[tokio::test]
async fn the_direct_source_fills_a_deleted_secret_afresh() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;

    cluster.secret().delete().await;

    let kubeconfig = cluster.kubeconfig().await;
    world
        .kubectl_as(&kubeconfig, &["get", "--raw", "/version"])
        .await
        .success();
}

async fn resyncs_and_a_restart_write_nothing(world: &World) {
    let start = || world.berth().args(["--resync", "1s"]).start();
    let berth = start().await;
    world.ready_cluster("alpha").await;
    berth.more_passes(2).await;
    let mark = world.api.mark();

    berth.more_passes(2).await;
    berth.stop().await;
    start().await.more_passes(3).await;

    let writes = world.writes_since(mark);
    assert!(writes.is_empty(), "{writes:#?}");
}

#[tokio::test]
async fn with_the_direct_source_a_healthy_cluster_costs_no_write() {
    resyncs_and_a_restart_write_nothing(&crate::world().start().await).await;
}

#[tokio::test]
async fn with_the_tbot_source_a_healthy_cluster_costs_no_write() {
    let world = crate::world().tbot_source().start().await;
    let _tbot = world.start_tbot().await;
    resyncs_and_a_restart_write_nothing(&world).await;
}
