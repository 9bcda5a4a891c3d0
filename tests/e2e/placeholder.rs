//! The placeholder is the first write for a Cluster, and waits on nothing else.

use testbed::eventually;
use testbed::proxy::{Link, Match, Verb};

#[tokio::test]
async fn a_new_cluster_gets_a_pending_secret_without_a_kubeconfig() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;

    let cluster = world.create_cluster("alpha").await;

    let secret = cluster.state("pending").await;
    assert_eq!(secret.name(), "teleport-alpha-kubeconfig");
    assert_eq!(secret["type"], "Opaque");
    assert!(secret["data"].is_null(), "{secret:?}");
    for (label, value) in [
        ("berth.dev/role", "kubeconfig"),
        ("berth.dev/cluster-name", "alpha"),
        ("berth.dev/cluster-namespace", &world.tenant),
        ("berth.dev/cluster-uid", cluster.exists().await.uid()),
    ] {
        assert_eq!(secret.label(label), Some(value), "{label}");
    }
}

#[tokio::test]
async fn no_other_request_for_a_cluster_comes_before_its_placeholder() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;

    let cluster = world.create_cluster("alpha").await;
    cluster.condition("TokensReady").await;

    let ledger = cluster.ledger().await.name;
    let about_it = Match::any().when(move |it| it.name.contains("alpha") || it.name == ledger);
    let requests = world.api.requests(about_it);
    let first = (
        requests[0].verb,
        requests[0].name.as_str(),
        requests[0].status,
    );
    assert_eq!(
        first,
        (Verb::Create, "teleport-alpha-kubeconfig", Some(201)),
        "{requests:#?}"
    );
}

#[tokio::test]
async fn a_backlog_of_other_work_does_not_delay_a_placeholder() {
    let world = crate::world().private().start().await;
    let _berth = world
        .berth()
        .args(["--request-timeout", "1h"])
        .start()
        .await;
    let other_work = Match::writes().when(|it| !it.name.ends_with("-kubeconfig"));
    let backlog = world.api.inject(other_work.hang());

    // More Clusters than there are workers, so that every worker is stuck.
    for number in 0..80 {
        world.create_cluster(&format!("stuck-{number}")).await;
    }
    testbed::eventually("the backlog", async || backlog.hits() > 0).await;

    world.create_cluster("last").await.state("pending").await;
}

#[tokio::test]
async fn a_placeholder_needs_neither_teleport_nor_an_identity() {
    let world = crate::world().start().await;
    world.link.set(Link::BlackHole);
    world.identity_secret().delete().await;
    let _berth = world.start_berth().await;

    world.create_cluster("alpha").await.state("pending").await;
}

#[tokio::test]
async fn a_cluster_older_than_the_operator_gets_its_placeholder() {
    let world = crate::world().start().await;
    let cluster = world.create_cluster("alpha").await;

    let _berth = world.start_berth().await;

    cluster.state("pending").await;
}

#[tokio::test]
async fn a_cluster_from_just_before_the_start_waits_for_no_list_but_that_of_clusters() {
    let world = crate::world().start().await;
    let cluster = world.create_cluster("alpha").await;
    let other_lists = Match::verb(Verb::List)
        .when(|it| !["clusters", "namespaces", "leases"].contains(&&*it.resource));
    let _stuck = world.api.inject(other_lists.hang());

    let flags = ["--leader-elect", "--request-timeout", "1h"];
    let berth = world.berth().args(flags).spawn(&["run"]);

    cluster.state("pending").await;
    assert_eq!(berth.probe("/readyz").await, 503);
}

#[tokio::test]
async fn no_large_list_competes_with_that_of_clusters_at_the_start() {
    let world = crate::world().start().await;
    let lists_of = |resource| Match::verb(Verb::List).resource(resource);
    let slow_list = world.api.inject(lists_of("clusters").hold());

    let berth = world.berth().spawn(&["run"]);
    eventually("the list of Clusters", async || slow_list.hits() > 0).await;
    let teleport = [("kind", "teleport")];
    berth
        .metric("berth_watch_up", &teleport, |up| up == 1.0)
        .await;
    assert!(world.api.requests(lists_of("configmaps")).is_empty());

    drop(slow_list);
    let cluster = world.create_cluster("alpha").await;
    cluster.condition("TokensReady").await;
}

#[tokio::test]
async fn a_refused_placeholder_is_tried_again() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let creates = Match::verb(Verb::Create).name("teleport-alpha-kubeconfig");
    let refusals = world.api.inject(creates.fail(500).times(2));

    world.create_cluster("alpha").await.state("pending").await;

    assert_eq!(refusals.hits(), 2);
}
