//! What a deleted Cluster leaves in Kubernetes: nothing.

use serde_json::json;
use testbed::World;
use testbed::proxy::{Match, Verb};
use testbed::world::Cluster;

use crate::deletion::{is_retired, its_kubeconfigs_and_status_go, nothing_is_left};

#[tokio::test]
async fn the_kubeconfig_is_withdrawn_first_and_the_placeholder_goes_last() {
    let world = crate::world().tbot_source().start().await;
    let _tbot = world.start_tbot().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    let ledger = cluster.ledger().await;
    world.sentinel().await;
    let mark = world.api.mark();

    cluster.delete().await;
    cluster.gone().await;
    cluster.secret().gone().await;

    for object in [
        cluster.access(),
        cluster.node_token(),
        cluster.agent_config(),
        cluster.agent_token(),
        cluster.tbot_config(),
        cluster.staging(),
    ] {
        assert_eq!(object.get().await, None);
    }
    let placeholder = cluster.secret().name;
    let mut writes = world.writes_since(mark);
    // The ledger is marked for revocation side by side with the withdrawal.
    writes.retain(|write| write.verb != Verb::Update || write.namespace != world.operator);
    assert_eq!(
        (writes[0].verb, &writes[0].name),
        (Verb::Update, &placeholder),
        "{writes:#?}"
    );
    is_retired(&ledger).await;
    let mut deletes = world.api.requests_since(mark, Match::verb(Verb::Delete));
    deletes.retain(|it| it.name != ledger.name);
    assert_eq!(deletes.last().unwrap().name, placeholder, "{deletes:#?}");
}

/// Enrols a Cluster, kills berth, and takes berth's label off two of the Cluster's objects.
async fn unlabelled_unseen(world: &World) -> Cluster<'_> {
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    berth.kill().await;
    for object in [cluster.secret(), cluster.agent_config()] {
        object.label("berth.dev/role", None).await;
    }
    cluster
}

#[tokio::test]
async fn a_deleted_cluster_takes_along_what_lost_our_label() {
    let world = crate::world().start().await;
    let cluster = unlabelled_unseen(&world).await;
    let ledger = cluster.ledger().await;
    cluster.delete().await;

    let _berth = world.start_berth().await;

    nothing_is_left(&cluster, &ledger).await;
}

#[tokio::test]
async fn a_vanished_cluster_takes_along_a_kubeconfig_that_lost_our_label() {
    let world = crate::world().start().await;
    let cluster = unlabelled_unseen(&world).await;
    cluster.force_delete().await;

    let _berth = world.start_berth().await;

    its_kubeconfigs_and_status_go(&cluster).await;
}

#[tokio::test]
async fn the_claim_is_held_while_another_finalizer_keeps_the_cluster() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let theirs = json!({"metadata": {"finalizers": ["example.com/machines"]}});
    let cluster = world.cluster("alpha").create_with(theirs).await;
    cluster.join().await;
    cluster.state("ready").await;

    cluster.delete().await;

    let left = cluster
        .until("loses our finalizer", |it| {
            !it.has_finalizer("berth.dev/cleanup")
        })
        .await;
    assert!(left.has_finalizer("example.com/machines"));
    world.sentinel().await;
    let secret = cluster.secret().get().await.expect("the claim is held");
    assert_eq!(secret.state(), Some("failed"));
    assert_eq!(secret.annotation("berth.dev/reason"), Some("Deleting"));
    assert_eq!(secret.kubeconfig(), None);

    cluster
        .patch(json!({"metadata": {"finalizers": null}}))
        .await;
    cluster.secret().gone().await;
}
