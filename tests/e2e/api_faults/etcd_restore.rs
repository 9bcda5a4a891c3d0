//! etcd is restored from a backup, and resourceVersion goes back.

use serde_json::json;
use testbed::World;
use testbed::process::Signal;
use testbed::proxy::{Match, Verb};

use super::watch_is_up;

/// Returns the resourceVersion reached.
async fn count_on(world: &World, revisions: u64) -> u64 {
    let namespace = world.namespace(&world.tenant);
    let mut version = 0;
    for _ in 0..revisions {
        let touched = json!({"metadata": {"annotations": {"touched": version.to_string()}}});
        version = namespace.patch(touched).await.version().parse().unwrap();
    }
    version
}

#[tokio::test]
async fn a_restore_that_berth_slept_through_is_found_by_the_version() {
    let world = crate::world().private().start().await;
    let berth = world.start_berth().await;
    let kept = world.ready_cluster("kept").await;
    world.plane.back_up_etcd().await.unwrap();
    count_on(&world, 500).await;
    world.ready_cluster("lost").await;

    berth.signal(Signal::Stop);
    world.plane.restore_etcd().await.unwrap();
    kept.node_token().delete().await;
    let created = world.create_cluster("created").await;
    berth.signal(Signal::Cont);

    created.join().await;
    created.condition("Ready").await;
    kept.node_token().exists().await;
    berth
        .logged(&["resourceVersion went back", "clusters"])
        .await;
    berth
        .metric("berth_clusters", &[], |count| count == 2.0)
        .await;
    watch_is_up(&berth, "clusters", true).await;
}

#[tokio::test]
async fn a_restore_is_found_although_the_version_has_caught_up() {
    let world = crate::world().private().start().await;
    let berth = world.start_berth().await;
    world.plane.back_up_etcd().await.unwrap();
    count_on(&world, 100).await;
    world.ready_cluster("lost").await;
    let reached = count_on(&world, 1).await;

    let away = world.api.inject(Match::any().fail(503));
    world.plane.restore_etcd().await.unwrap();
    let created = world.create_cluster("created").await;
    let snapshot = created.exists().await;
    assert!(snapshot.version().parse::<u64>().unwrap() + 50 < reached);
    while count_on(&world, 50).await < reached + 50 {}
    drop(away);

    created.condition("TokensReady").await;
    berth
        .metric("berth_clusters", &[], |count| count == 1.0)
        .await;
}

#[tokio::test]
async fn a_quiet_watch_costs_one_object_and_no_full_list() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    world.sentinel().await;
    let mark = world.api.mark();

    // No other test writes to this one, so its watch has no news to prove itself by.
    let identity = || Match::any().resource("secrets").namespace(&world.operator);
    world.api.cut_watches(identity());
    let lists = || world.api.requests_since(mark, Match::verb(Verb::List));
    testbed::eventually("the check", async || !lists().is_empty()).await;
    world.sentinel().await;

    for list in lists() {
        assert!(
            list.query.split('&').any(|pair| pair == "limit=1"),
            "{list:?}"
        );
    }
}
