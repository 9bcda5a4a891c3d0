//! Which Clusters are ours: `berth.dev/ignore`, `--watch-filter` and `--namespace-selector`.

use serde_json::json;
use testbed::World;
use testbed::world::{Cluster, WORLD_LABEL};

const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";

/// `cluster` exists out of scope; `set_in_scope` moves it in and out.
async fn is_followed_only_while_in_scope(
    world: &World,
    cluster: &Cluster<'_>,
    set_in_scope: impl AsyncFn(bool),
) {
    let writes = world.writes_since(0);
    assert!(
        !writes.iter().any(|it| it.name.contains(&cluster.name)),
        "{writes:#?}"
    );

    set_in_scope(true).await;
    cluster.join().await;
    cluster.condition("Ready").await;
    assert!(cluster.exists().await.has_finalizer("berth.dev/cleanup"));

    set_in_scope(false).await;
    cluster.secret().gone().await;
    cluster
        .until("loses our finalizer", |it| {
            !it.has_finalizer("berth.dev/cleanup")
        })
        .await;
    assert_eq!(world.teleport.deletions().len(), 0, "the cluster lives on");
}

#[tokio::test]
async fn a_cluster_labelled_ignore_is_left_alone() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let labels = json!({"metadata": {"labels": {"berth.dev/ignore": ""}}});
    let cluster = world.cluster("alpha").create_with(labels).await;
    world.sentinel().await;

    is_followed_only_while_in_scope(&world, &cluster, async |wanted| {
        cluster
            .label("berth.dev/ignore", (!wanted).then_some("true"))
            .await;
    })
    .await;
}

#[tokio::test]
async fn a_watch_filter_admits_only_its_value() {
    let world = crate::world().start().await;
    let _berth = world.berth().args(["--watch-filter", "blue"]).start().await;
    let labelled = |value| json!({"metadata": {"labels": {WATCH_FILTER: value}}});
    let unlabelled = world.create_cluster("unlabelled").await;
    let cluster = world.cluster("alpha").create_with(labelled("green")).await;
    let admitted = world
        .cluster("admitted")
        .create_with(labelled("blue"))
        .await;
    admitted.condition("TokensReady").await;

    is_followed_only_while_in_scope(&world, &cluster, async |wanted| {
        cluster
            .label(WATCH_FILTER, Some(if wanted { "blue" } else { "green" }))
            .await;
    })
    .await;
    assert_eq!(unlabelled.secret().get().await, None);
}

#[tokio::test]
async fn a_namespace_selector_follows_the_namespaces_labels() {
    let world = crate::world().start().await;
    let namespace = world.namespace(&format!("{}-unselected", world.id));
    namespace.create(json!({})).await;
    let _berth = world.start_berth().await;
    let cluster = world.cluster_in(&namespace.name, "alpha").create().await;
    world.sentinel().await;

    is_followed_only_while_in_scope(&world, &cluster, async |wanted| {
        namespace
            .label(WORLD_LABEL, wanted.then_some(&world.id))
            .await;
    })
    .await;
}
