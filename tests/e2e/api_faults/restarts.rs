//! Faults that need a control plane of their own.

use testbed::Crd;
use testbed::eventually;
use testbed::proxy::{Match, Verb};

use super::{watch_is_up, watch_restarted};

#[tokio::test]
async fn the_api_server_may_be_down_at_the_start_and_restart_later() {
    let world = crate::world().private().start().await;
    let flags = ["--leader-elect", "--lease-duration", "3s"];
    let outage = world.api.inject(Match::any().fail(503));
    let berth = world.berth().args(flags).spawn(&["run"]);
    watch_is_up(&berth, "clusters", false).await;
    assert_eq!(berth.probe("/readyz").await, 503);
    drop(outage);
    let alpha = world.ready_cluster("alpha").await;
    let before = alpha.state("ready").await;

    world.plane.stop_api_server();
    watch_is_up(&berth, "clusters", false).await;
    berth.metric("berth_leader", &[], |is| is == 0.0).await;
    assert_eq!(berth.probe("/healthz").await, 200);
    world.plane.start_api_server().await.unwrap();

    world.ready_cluster("beta").await;
    watch_is_up(&berth, "clusters", true).await;
    assert_eq!(alpha.state("ready").await.version(), before.version());
}

#[tokio::test]
async fn creations_and_deletions_in_a_compacted_gap_are_found() {
    let world = crate::world().private().start().await;
    let berth = world.start_berth().await;
    let kept = world.ready_cluster("kept").await;
    let vanished = world.ready_cluster("vanished").await;
    let recreated = world.ready_cluster("recreated").await;

    let gap = world.api.inject(Match::verb(Verb::Watch).fail(500));
    world.api.cut_watches(Match::any());
    kept.node_token().delete().await;
    vanished.force_delete().await;
    recreated.force_delete().await;
    let recreated = recreated.create().await;
    let created = world.create_cluster("created").await;
    world.plane.compact().await.unwrap();
    drop(gap);

    watch_restarted(&berth, "clusters", "expired").await;
    created.condition("TokensReady").await;
    kept.node_token().exists().await;
    vanished.secret().gone().await;

    let cluster = recreated.exists().await;
    let is_new = |object: &testbed::world::Snapshot| {
        object.label("berth.dev/cluster-uid") == Some(cluster.uid())
    };
    recreated
        .secret()
        .until("is the new Cluster's", is_new)
        .await;
}

#[tokio::test]
async fn a_crd_may_be_removed_and_installed_again() {
    let world = crate::world().private().start().await;
    let berth = world.start_berth().await;
    let alpha = world.ready_cluster("alpha").await;
    let is_absent = async |kind| {
        let has_no_series = async || {
            berth
                .metrics()
                .await
                .get("berth_watch_up", &[("kind", kind)])
                .is_none()
        };
        eventually("the kind to be missed", has_no_series).await;
    };

    world.plane.uninstall(Crd::HelmRelease).await.unwrap();
    is_absent("helmreleases").await;
    assert_eq!(berth.probe("/readyz").await, 200);
    world.plane.install(Crd::HelmRelease).await.unwrap();
    alpha.install_agent().await;
    let release = alpha.agent_helm_release();
    release
        .until("refers to our values", |object| {
            object["spec"]["valuesFrom"][0].is_object()
        })
        .await;

    world.plane.uninstall(Crd::Cluster).await.unwrap();
    is_absent("clusters").await;
    alpha.secret().gone().await;
    world.plane.install(Crd::Cluster).await.unwrap();
    world.ready_cluster("beta").await;
}
