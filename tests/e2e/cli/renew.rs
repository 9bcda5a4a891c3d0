//! `berth renew`.

use testbed::proxy::Match;
use testbed::world::Cluster;
use testbed::{World, process::Output};

use super::{assert_mentions, failure};

async fn renew(world: &World, args: &[&str]) -> Output {
    world
        .cli()
        .args(args)
        .output(&["renew", "-n", &world.tenant])
        .await
}

/// As they are at this moment, with no waiting.
async fn credentials(cluster: &Cluster<'_>) -> [String; 3] {
    let read =
        async |object: testbed::world::Object, key| object.get().await.unwrap().data(key).unwrap();
    [
        read(cluster.secret(), "kubeconfig.yaml").await,
        read(cluster.node_token(), "joinToken").await,
        read(cluster.agent_token(), "values").await,
    ]
}

async fn assert_renewed(cluster: &Cluster<'_>, before: &[String; 3]) {
    for (now, before) in credentials(cluster).await.iter().zip(before) {
        assert_ne!(now, before, "of {}", cluster.name);
    }
}

#[tokio::test]
async fn it_returns_once_the_tokens_and_the_kubeconfig_are_new() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let (a, b) = (
        world.ready_cluster("a").await,
        world.ready_cluster("b").await,
    );
    let (of_a, of_b) = (credentials(&a).await, credentials(&b).await);

    assert_eq!(
        renew(&world, &["a"]).await.success(),
        format!("{}/a renewed\n", world.tenant)
    );
    assert_renewed(&a, &of_a).await;
    assert_eq!(credentials(&b).await, of_b);

    let of_a = credentials(&a).await;
    assert_eq!(renew(&world, &["--all"]).await.success().lines().count(), 2);
    assert_renewed(&a, &of_a).await;
    assert_renewed(&b, &of_b).await;
}

#[tokio::test]
async fn it_waits_for_tbot_too() {
    let world = crate::world().tbot_source().start().await;
    let (_tbot, _berth) = (world.start_tbot().await, world.start_berth().await);
    let cluster = world.ready_cluster("a").await;
    let before = credentials(&cluster).await;

    renew(&world, &["a"]).await.success();
    assert_renewed(&cluster, &before).await;
}

#[tokio::test]
async fn what_is_not_renewed_is_named_and_the_request_stands() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let (a, paused) = (
        world.ready_cluster("a").await,
        world.ready_cluster("paused").await,
    );
    paused.set_paused(true).await;

    let output = renew(&world, &["--all"]).await;
    assert_mentions(failure(&output, 4), &["paused cannot be renewed", "1 of 2"]);
    assert_mentions(&output.stdout, &["/a renewed"]);
    assert_eq!(paused.exists().await.annotation("berth.dev/renew"), None);

    berth.stop().await;
    let output = renew(&world, &["a", "--timeout=100ms"]).await;
    assert_mentions(failure(&output, 3), &["/a is not renewed yet"]);
    let _berth = world.start_berth().await;
    let request = a.exists().await;
    let request = request.annotation("berth.dev/renew").unwrap();
    a.access()
        .until("is renewed", |now| {
            now["status"]["observedRenew"] == request
        })
        .await;

    assert_mentions(
        failure(&renew(&world, &["absent"]).await, 1),
        &["no Cluster absent"],
    );
    failure(&renew(&world, &[]).await, 2);
}

#[tokio::test]
async fn a_request_that_is_refused_holds_back_no_other() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    world.ready_cluster("a").await;
    world
        .create_cluster("b")
        .await
        .condition("TokensReady")
        .await;
    let _denial = world
        .api
        .inject(Match::writes().resource("clusters").name("a").fail(403));

    let output = renew(&world, &["--all"]).await;

    assert_mentions(
        failure(&output, 1),
        &["/a: 403", "/b has new tokens, and no kubeconfig"],
    );
    assert_eq!(output.stdout, format!("{}/b renewed\n", world.tenant));
}

#[tokio::test]
async fn a_conflict_hides_no_other_refusal() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let mut refusals = Vec::new();
    for (name, status) in [("a", 403), ("b", 409)] {
        world.ready_cluster(name).await;
        let request = Match::writes().resource("clusters").name(name);
        refusals.push(world.api.inject(request.fail(status)));
    }

    let output = renew(&world, &["--all"]).await;

    assert_mentions(failure(&output, 1), &["/a: 403", "/b: 409"]);
}

#[tokio::test]
async fn a_list_that_fails_ends_it() {
    let world = crate::world().start().await;
    world.create_cluster("a").await;
    let _fault = world
        .api
        .inject(Match::any().resource("clusteraccesses").fail(500));

    assert_mentions(
        failure(&renew(&world, &["a"]).await, 1),
        &["clusteraccesses", "500"],
    );
}
