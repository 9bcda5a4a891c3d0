//! A Cluster changes its shard.

use testbed::eventually;
use testbed::proxy::{Match, Verb};
use testbed::teleport::Record;
use testbed::world::Snapshot;

use super::{FILTER, create, enrol, ignored_by, is_with, shard};
use crate::enrolment::{assert_opens, live_tokens, published_tokens};
use crate::teams::{REVOKE, bootstrapped, gets_locked};

#[tokio::test]
async fn relabelling_hands_a_cluster_over_with_no_gap_and_no_new_token() {
    let world = bootstrapped(crate::world()).await;
    let flags = world.join_flags();
    let (red, blue) = (
        shard(&world, "red", &flags).await,
        shard(&world, "blue", &flags).await,
    );
    let cluster = enrol(world.cluster("a"), "red").await;
    let grant = world.grant("ci").ask("a", "default").await;
    let (granted, tokens) = (grant.kubeconfig().await, published_tokens(&cluster).await);
    let held = [
        cluster.secret(),
        grant.secret.clone(),
        cluster.node_token(),
        cluster.agent_token(),
    ];
    let mut records = Vec::new();
    for object in &held {
        records.push(object.record().await);
    }
    let access = cluster.access().record().await;
    // A ledger that cannot be read yet must not pass for one that does not exist.
    let reads = Match::verb(Verb::Get).name(&cluster.ledger().await.name);
    let _busy = blue.api.inject(reads.fail(500).times(1));

    for (to, is_paused) in [("blue", false), ("red", true), ("blue", false)] {
        cluster.set_paused(is_paused).await;
        cluster.label(FILTER, Some(to)).await;
        for object in held
            .iter()
            .chain([&cluster.ledger().await, &cluster.access()])
        {
            object.until("is handed over", is_with(to)).await;
        }
    }
    for record in records {
        let revisions = Vec::from_iter(
            record
                .all()
                .await
                .into_iter()
                .map(|it| it.expect("it is never deleted")),
        );
        assert!(
            revisions
                .iter()
                .all(|it| it["data"] == revisions[0]["data"] && it.state() == revisions[0].state())
        );
    }
    assert!(
        access
            .all()
            .await
            .iter()
            .all(|it| it.as_ref().unwrap().condition("Ready")["status"] == "True")
    );
    assert_eq!(
        (live_tokens(&world, &cluster), world.teleport.locks().len()),
        (tokens, 0)
    );

    red.berth.stop().await;
    grant.annotate(REVOKE, Some("1")).await;
    gets_locked(&world, &granted).await;
    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(live_tokens(&world, &cluster).len(), 0);
    drop(blue);
}

#[tokio::test]
async fn a_cluster_whose_new_shard_is_down_keeps_everything_and_a_closed_level_still_locks() {
    let world = bootstrapped(crate::world()).await;
    let red = shard(&world, "red", &world.join_flags()).await;
    let cluster = enrol(world.cluster("a"), "red").await;
    let grant = world.grant("ci").ask("a", "default").await;
    let granted = grant.kubeconfig().await;
    cluster.label(FILTER, Some("blue")).await;
    enrol(world.cluster("later"), "red").await;
    red.berth.stop().await;
    let _red = shard(&world, "red", &world.join_flags()).await;
    enrol(world.cluster("last"), "red").await;

    assert_opens(
        &world,
        &cluster.secret().exists().await.kubeconfig().unwrap(),
    )
    .await;
    assert!(grant.secret.exists().await.kubeconfig() == Some(granted.clone()));
    assert_eq!(
        published_tokens(&cluster).await,
        live_tokens(&world, &cluster)
    );
    world
        .namespace(&world.tenant)
        .label("level.berth.dev/default", None)
        .await;
    gets_locked(&world, &granted).await;
}

#[tokio::test]
async fn a_cluster_that_is_moved_back_during_a_hand_over_loses_nothing() {
    let world = crate::world().start().await;
    let (_red, blue) = (
        shard(&world, "red", &[]).await,
        shard(&world, "blue", &[]).await,
    );
    let cluster = enrol(world.cluster("a"), "red").await;
    let ledger = cluster.ledger().await;
    let revisions = ledger.record().await;

    let held = blue.api.inject(Match::writes().name(&ledger.name).hold());
    cluster.label(FILTER, Some("blue")).await;
    eventually("blue to take the ledger", async || held.hits() > 0).await;
    cluster.label(FILTER, Some("red")).await;
    create(world.cluster("later"), "blue")
        .await
        .state("pending")
        .await;
    drop(held);

    let was_blues = async || revisions.all().await.iter().flatten().any(is_with("blue"));
    eventually("the write to arrive", was_blues).await;
    ledger.until("is back", is_with("red")).await;
    enrol(world.cluster("last"), "blue").await;
    assert_eq!(blue.api.requests(Match::verb(Verb::Delete)).len(), 0);
}

#[tokio::test]
async fn a_paused_cluster_gets_back_what_a_broken_off_hand_over_took() {
    let world = crate::world().start().await;
    let red = shard(&world, "red", &[]).await;
    let cluster = enrol(world.cluster("a"), "red").await;
    red.berth.stop().await;
    cluster.set_paused(true).await;
    let taken = [cluster.ledger().await, cluster.node_token()];
    for object in &taken {
        object.label("berth.dev/shard", Some("blue")).await;
    }

    let _red = shard(&world, "red", &[]).await;

    for object in &taken {
        object.until("is back", is_with("red")).await;
    }
}

#[tokio::test]
async fn a_cluster_that_is_moved_and_ignored_in_one_edit_is_let_go() {
    let world = crate::world().start().await;
    let _shards = (
        shard(&world, "red", &[]).await,
        shard(&world, "blue", &[]).await,
    );
    let cluster = enrol(world.cluster("a"), "red").await;

    cluster.patch(ignored_by("blue")).await;

    cluster.secret().gone().await;
    cluster.delete().await;
    cluster.gone().await;
}

#[tokio::test]
async fn a_shard_takes_nothing_from_another_installation_with_the_same_shard_names() {
    let (world, other) = (crate::world().start().await, crate::world().start().await);
    let _red = shard(&world, "red", &[]).await;
    let cluster = enrol(world.cluster("a"), "red").await;
    let blue = shard(&other, "blue", &[]).await;

    cluster.label(FILTER, Some("blue")).await;
    enrol(other.cluster("later"), "blue").await;

    let touched = blue.api.requests(Match::writes().namespace(&world.tenant));
    assert!(touched.is_empty(), "{touched:#?}");
}

#[tokio::test]
async fn a_cluster_restored_into_another_shard_can_revoke_its_earlier_kubeconfig() {
    for naming in ["--cluster-names=global", "--cluster-names=namespaced"] {
        let world = bootstrapped(crate::world()).await;
        let flags = Vec::from_iter(world.join_flags().into_iter().chain([naming.into()]));
        let red = shard(&world, "red", &flags).await;
        let cluster = create(world.cluster("a"), "red").await;
        let status = &cluster.condition("TokensReady").await["status"];
        let text = |it: &serde_json::Value| it.as_str().unwrap().to_owned();
        world
            .teleport
            .register(&text(&status["teleportName"]), "host", Record::default());
        let secret = world.secret(&world.output, &text(&status["kubeconfigSecretRef"]["name"]));
        let is_ready = |now: &Snapshot| now.state() == Some("ready");
        let earlier = secret
            .until("is ready", is_ready)
            .await
            .kubeconfig()
            .unwrap();
        red.berth.stop().await;
        cluster.force_delete().await;
        cluster.gone().await;

        let _blue = shard(&world, "blue", &flags).await;
        let cluster = create(world.cluster("a"), "blue").await;
        cluster.ledger().await.exists().await;
        cluster.annotate(REVOKE, Some("1")).await;

        gets_locked(&world, &earlier).await;
    }
}
