//! Requests that hang, fail or are denied.

use futures::future::join_all;
use testbed::eventually;
use testbed::proxy::{Match, Verb};
use testbed::world::Snapshot;

use crate::deletion::is_retired;

#[tokio::test]
async fn a_request_that_hangs_is_given_up_and_tried_again() {
    let world = crate::world().start().await;
    let _list = world
        .api
        .inject(Match::verb(Verb::List).resource("clusters").hang().times(1));
    let berth = world
        .berth()
        .args(["--request-timeout", "2s"])
        .start()
        .await;
    let cluster = world.cluster("alpha");
    let placeholder = Match::writes().name(&cluster.secret().name);
    let _write = world.api.inject(placeholder.hang().times(1));

    cluster.create().await.condition("TokensReady").await;

    for method in ["GET", "POST"] {
        let labels = [("method", method), ("code", "timeout")];
        let name = "berth_kube_request_duration_seconds_count";
        berth.metric(name, &labels, |count| count >= 1.0).await;
    }
}

#[tokio::test]
async fn a_request_that_hangs_holds_back_no_other_cluster() {
    let world = crate::world().start().await;
    let _berth = world
        .berth()
        .args(["--request-timeout", "1h"])
        .start()
        .await;
    let stuck = world.api.inject(
        Match::writes()
            .when(|request| request.name.contains("stuck"))
            .hang(),
    );
    world.create_cluster("stuck").await;
    eventually("a write to hang", async || stuck.hits() > 0).await;

    world.ready_cluster("alpha").await;
}

#[tokio::test]
async fn clusters_come_and_go_while_a_share_of_writes_fails() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let faults =
        [429, 409, 500].map(|code| world.api.inject(Match::writes().fail(code).share(0.1)));

    let names = ["a", "b", "c", "d", "e", "f"];
    let clusters = join_all(names.map(|name| world.ready_cluster(name))).await;
    assert_eq!(world.teleport.tokens().len(), 2 * names.len());
    join_all(clusters.iter().map(async |cluster| {
        let ledger = cluster.ledger().await;
        // A finalizer that is refused holds back no stage, so Ready does not prove it is on.
        let is_guarded = |object: &Snapshot| object.has_finalizer("berth.dev/cleanup");
        cluster.until("has our finalizer", is_guarded).await;
        cluster.delete().await;
        cluster.gone().await;
        cluster.secret().gone().await;
        is_retired(&ledger).await;
    }))
    .await;

    assert!(world.teleport.tokens().is_empty());
    assert!(faults.iter().all(|fault| fault.hits() > 0));
}

#[tokio::test]
async fn a_denied_verb_is_named_in_the_status_and_holds_back_no_other_stage() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let denied = world
        .api
        .inject(Match::verb(Verb::Create).resource("configmaps").fail(403));

    let cluster = world.create_cluster("alpha").await;
    cluster.force_join().await;

    cluster.state("ready").await;
    cluster.node_token().exists().await;
    let access = cluster.access();
    access
        .until("names the denial", |object| {
            let message = object.condition("AgentConfigured")["message"].to_string();
            message.contains("create configmaps") && message.contains("403")
        })
        .await;

    drop(denied);
    cluster.agent_config().exists().await;
}
