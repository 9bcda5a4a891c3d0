//! A new leader visits every Cluster at once, with no resync.

use serde_json::json;
use testbed::eventually;
use testbed::proxy::Match;

use super::{LONG, Replica, lease};

#[tokio::test]
async fn taking_over_a_healthy_fleet_costs_no_write() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, LONG).await;
    let standby = Replica::standby(&world, LONG).await;
    for name in ["alpha", "beta"] {
        world.ready_cluster(name).await;
    }
    world
        .create_cluster("waiting")
        .await
        .condition("TokensReady")
        .await;
    world.sentinel().await;

    leader.berth.stop().await;

    eventually("a visit to each", async || {
        standby.berth.passes().await >= 4
    })
    .await;
    world.ready_cluster("later").await;
    let mut work = standby.work_since(0);
    work.retain(|write| !format!("{} {}", write.name, write.json()).contains("later"));
    // A ledger is named after its Cluster's UID.
    let ledger = world.cluster("later").ledger().await;
    work.retain(|write| write.name != ledger.name);
    assert!(work.is_empty(), "{work:#?}");
}

#[tokio::test]
async fn what_went_missing_between_leaders_is_made_again() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, LONG).await;
    let standby = Replica::standby(&world, LONG).await;
    let old = world.ready_cluster("old").await;
    let deleted = world.ready_cluster("deleted").await;
    let token = old.node_token().exists().await.data("joinToken");

    leader.berth.kill().await;
    old.node_token().delete().await;
    old.agent_config().delete().await;
    deleted.delete().await;
    let new = world.create_cluster("new").await;
    // The placeholder needs no other write to succeed first.
    let placeholder = new.secret().name;
    let others = Match::writes().when(move |it| it.resource != "leases" && it.name != placeholder);
    let stuck = standby.api.inject(others.hold());
    let vacant = json!({"spec": {"holderIdentity": null}});
    lease(&world, "berth").patch(vacant).await;

    new.state("pending").await;
    drop(stuck);
    assert_eq!(old.node_token().exists().await.data("joinToken"), token);
    old.agent_config().exists().await;
    deleted.gone().await;
    new.condition("TokensReady").await;
}

#[tokio::test]
async fn a_kind_that_is_forbidden_holds_back_no_other() {
    let world = crate::world().start().await;
    let cluster = world.create_cluster("alpha").await;
    cluster.install_agent().await;
    cluster.force_join().await;
    let forbidden = world
        .api
        .inject(Match::any().resource("helmreleases").fail(403));

    let flags = ["--leader-elect", "--lease-duration", "8s"];
    let berth = world.berth().args(flags).start().await;

    cluster.state("ready").await;
    cluster.node_token().exists().await;
    berth.logged(&["WARN", "helmreleases", "403", "RBAC"]).await;
    berth
        .metric("berth_watch_up", &[("kind", "helmreleases")], |up| {
            up == 0.0
        })
        .await;

    drop(forbidden);
    let release = cluster.agent_helm_release();
    release
        .until("refers to our values", |it| {
            it["spec"]["valuesFrom"][0].is_object()
        })
        .await;
}
