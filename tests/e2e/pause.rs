//! A paused Cluster, and what is in its namespace, is not changed.

use serde_json::json;

#[tokio::test]
async fn a_cluster_born_paused_gets_its_placeholder_and_nothing_else() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let by_spec = json!({"spec": {"paused": true}});
    // Any value pauses, even this one.
    let by_annotation = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": "false"}}});

    let first = world.cluster("first").create_with(by_spec).await;
    first.state("pending").await;
    let second = world.cluster("second").create_with(by_annotation).await;
    second.state("pending").await;
    world.sentinel().await;

    let written: Vec<_> = world
        .writes_since(0)
        .into_iter()
        .map(|it| it.name)
        .collect();
    assert_eq!(written, [first.secret().name, second.secret().name]);

    first.set_paused(false).await;
    second.annotate("cluster.x-k8s.io/paused", None).await;
    first.condition("TokensReady").await;
    second.condition("TokensReady").await;
}

#[tokio::test]
async fn repairs_and_deletion_wait_for_the_unpause() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    cluster.set_paused(true).await;
    world.sentinel().await;
    let mark = world.api.mark();

    cluster.node_token().delete().await;
    cluster.delete().await;
    world.repaired_sentinel().await;

    let writes = world.writes_since(mark);
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(world.teleport.tokens_of("mc-alpha").len(), 2);

    cluster.set_paused(false).await;
    cluster.gone().await;
    cluster.secret().gone().await;
}
