//! The placeholder is the claim on a name, and what is not ours is left alone.

use serde_json::json;
use testbed::agent::REPLICAS;
use testbed::proxy::Match;
use testbed::world::Snapshot;

use crate::enrolment::join_as_itself;

#[tokio::test]
async fn a_second_cluster_of_one_name_waits_until_the_first_is_gone() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let first = world.create_cluster("alpha").await;
    let claim = first.state("pending").await;
    first.condition("TokensReady").await;
    let tokens = world.teleport.tokens();

    let elsewhere = world.create_namespace("other").await;
    let second = world.cluster_in(&elsewhere, "alpha").create().await;
    second.reason("Ready", "NameConflict").await;

    assert_eq!(first.secret().exists().await, claim);
    assert_eq!(world.teleport.tokens(), tokens);
    for object in [
        second.ledger().await,
        second.node_token(),
        second.agent_config(),
    ] {
        assert_eq!(object.get().await, None);
    }

    first.delete().await;
    let theirs = |it: &Snapshot| it.label("berth.dev/cluster-namespace") == Some(&elsewhere);
    second.secret().until("passes to the second", theirs).await;
    second.condition("TokensReady").await;
}

#[tokio::test]
async fn deleting_the_loser_of_a_conflict_leaves_the_holder_alone() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let holder = world.ready_cluster("alpha").await;
    let (secret, tokens) = (
        holder.secret().exists().await,
        world.teleport.tokens_of("mc-alpha"),
    );
    let elsewhere = world.create_namespace("other").await;
    let loser = world.cluster_in(&elsewhere, "alpha").create().await;
    loser.reason("Ready", "NameConflict").await;

    loser.delete().await;
    loser.gone().await;
    world.sentinel().await;

    assert_eq!(holder.secret().exists().await, secret);
    assert_eq!(world.teleport.tokens_of("mc-alpha"), tokens);
}

#[tokio::test]
async fn a_strangers_secret_under_our_name_is_never_changed_or_deleted() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.cluster("alpha");
    let theirs = cluster
        .secret()
        .create(json!({"stringData": {"theirs": "kept"}}))
        .await;

    let cluster = cluster.create().await;
    cluster.reason("Ready", "ObjectConflict").await;
    cluster.delete().await;
    cluster.gone().await;
    world.sentinel().await;

    assert_eq!(cluster.secret().exists().await, theirs);
    let applied = Match::writes()
        .name(theirs.name())
        .when(|it| it.status != Some(409));
    assert!(world.api.requests(applied).is_empty());
}

#[tokio::test]
async fn the_name_is_taken_once_the_stranger_gives_it_up() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.cluster("alpha");
    cluster.secret().create(json!({})).await;
    let cluster = cluster.create().await;
    cluster.reason("Ready", "ObjectConflict").await;

    cluster.secret().delete().await;

    cluster.state("pending").await;
}

#[tokio::test]
async fn a_recreated_cluster_does_not_inherit_the_kubeconfig() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    let old = cluster.kubeconfig().await;
    berth.stop().await;
    cluster.force_delete().await;
    let cluster = cluster.create().await;
    let uid = cluster.exists().await.uid().to_owned();
    let record = cluster.secret().record().await;

    let _berth = world.start_berth().await;

    join_as_itself(&world, &cluster).await;
    for host in REPLICAS {
        world.teleport.leave("mc-alpha", host);
    }
    let is_new = |it: &Snapshot| it.label("berth.dev/cluster-uid") == Some(&uid);
    cluster
        .secret()
        .until("is filled afresh", |it| {
            is_new(it) && it.state() == Some("ready")
        })
        .await;
    let revisions: Vec<_> = record
        .all()
        .await
        .into_iter()
        .flatten()
        .filter(is_new)
        .collect();
    assert_eq!(revisions[0].state(), Some("pending"));
    assert!(
        revisions
            .iter()
            .all(|it| it.kubeconfig().as_ref() != Some(&old))
    );
}

#[tokio::test]
async fn a_claim_that_lost_its_label_and_its_cluster_unseen_is_released() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    // It has no kubeconfig, which would reserve the name.
    let first = world.create_cluster("alpha").await;
    first.condition("TokensReady").await;
    berth.stop().await;
    let unlabel = json!({"metadata": {"labels": {"berth.dev/role": null}}});
    first.secret().patch(unlabel).await;
    first.patch(json!({"metadata": {"finalizers": null}})).await;
    first.delete().await;
    let elsewhere = world.create_namespace("other").await;
    let second = world.cluster_in(&elsewhere, "alpha").create().await;

    let _berth = world.start_berth().await;

    second.condition("TokensReady").await;
}

#[tokio::test]
async fn a_staging_secret_that_tbot_made_again_without_its_write_test_is_ours() {
    let world = crate::world().tbot_source().start().await;
    let (_tbot, _berth) = (world.start_tbot().await, world.start_berth().await);
    let labels = json!({"app.kubernetes.io/managed-by": "teleport-tbot"});
    let straggler = json!({"metadata": {"labels": labels}});
    world.cluster("alpha").staging().create(straggler).await;

    world.ready_cluster("alpha").await;
}

#[tokio::test]
async fn a_wait_outlasts_the_teardown_of_the_names_holder() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let held = json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}});
    let first = world.cluster("alpha").create_with(held).await;
    first.condition("TokensReady").await;
    first.delete().await;
    first.reason("Ready", "Deleting").await;
    let elsewhere = world.create_namespace("other").await;
    let second = world.cluster_in(&elsewhere, "alpha").create().await;

    let wait = world.cli().spawn(&["wait", "alpha", "-n", &elsewhere]);
    wait.logged(&["NameReserved", "being deleted"]).await;
    first.patch(json!({"metadata": {"finalizers": null}})).await;
    second.join().await;

    wait.output().await.success();
}

#[tokio::test]
async fn the_secret_that_cluster_api_needs_for_another_cluster_is_not_taken() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let theirs = world
        .cluster_in(&world.output, "teleport-prod")
        .create()
        .await;
    theirs.condition("TokensReady").await;

    let prod = world.create_cluster("prod").await;
    prod.reason("Ready", "NameConflict").await;
    assert_eq!(prod.secret().get().await, None);

    theirs.delete().await;
    theirs.gone().await;
    prod.condition("TokensReady").await;
    let latecomer = theirs.create().await;
    latecomer.reason("Ready", "NameConflict").await;
    assert_eq!(prod.secret().exists().await.state(), Some("pending"));
}
