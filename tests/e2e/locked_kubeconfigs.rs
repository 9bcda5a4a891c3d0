//! A kubeconfig that Teleport has locked is never served as if it worked.

use serde_json::json;
use testbed::World;
use testbed::proxy::Match;
use testbed::world::{Grant, Object, Revisions, Snapshot};

use crate::enrolment::assert_opens;
use crate::teams::{REVOKE, echoes, gets_locked, granted, is_locked, open_to_grants, replacement};

async fn close_the_level(world: &World) {
    let namespace = world.namespace(&world.tenant);
    namespace.label("level.berth.dev/default", None).await;
}

async fn assert_never_returns(revisions: &Revisions, locked: &str) {
    let holds_it = |revision: &Option<Snapshot>| {
        revision.as_ref().and_then(Snapshot::kubeconfig).as_deref() == Some(locked)
    };
    let revisions = revisions.all().await;
    let mut since_it_went = revisions.iter().skip_while(|revision| holds_it(revision));
    assert!(!since_it_went.any(holds_it), "it was published again");
}

async fn assert_is_replaced(world: &World, grant: &Grant, locked: &str) {
    assert!(is_locked(world, locked));
    assert_opens(world, &replacement(&grant.secret, locked).await).await;
}

#[tokio::test]
async fn a_level_that_is_closed_and_reopened_while_ledger_writes_fail_gets_a_new_kubeconfig() {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.start_berth().await;
    let ledger = world.ready_cluster("prod").await.ledger().await;
    let (grant, locked) = granted(&world, "ci", "prod").await;
    let revisions = grant.secret.record().await;
    let failing = world
        .api
        .inject(Match::writes().name(&ledger.name).fail(500));

    close_the_level(&world).await;
    gets_locked(&world, &locked).await;
    grant.reason("Ready", "LevelClosed").await;
    world.open_levels(&world.tenant, &["default"]).await;
    let has_seen_it = |now: &Snapshot| now.condition("Ready")["reason"] != "LevelClosed";
    grant.until("has seen the label", has_seen_it).await;
    drop(failing);

    assert_is_replaced(&world, &grant, &locked).await;
    assert_never_returns(&revisions, &locked).await;
}

#[tokio::test]
async fn a_lock_that_no_object_records_is_found_after_a_restart() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    world.ready_cluster("prod").await;
    let (grant, locked) = granted(&world, "ci", "prod").await;
    let failing = world.api.inject(Match::writes().fail(500));

    close_the_level(&world).await;
    gets_locked(&world, &locked).await;
    berth.kill().await;
    world.open_levels(&world.tenant, &["default"]).await;
    drop(failing);
    let _berth = world.start_berth().await;

    assert_is_replaced(&world, &grant, &locked).await;
}

#[tokio::test]
async fn a_request_that_is_taken_back_while_ledger_writes_fail_gets_a_new_kubeconfig() {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.start_berth().await;
    let ledger = world.ready_cluster("prod").await.ledger().await;
    let (grant, locked) = granted(&world, "ci", "prod").await;
    let revisions = grant.secret.record().await;
    let failing = world
        .api
        .inject(Match::writes().name(&ledger.name).fail(500));

    grant.annotate(REVOKE, Some("1")).await;
    gets_locked(&world, &locked).await;
    let is_empty = |now: &Snapshot| now.kubeconfig().is_none();
    grant.secret.until("is empty", is_empty).await;
    let taken_back = grant.annotate(REVOKE, None).await;
    let has_seen_it = |now: &Snapshot| *now != taken_back && now.condition("Revoked").is_null();
    grant.until("has seen that", has_seen_it).await;
    drop(failing);

    assert_is_replaced(&world, &grant, &locked).await;
    assert_never_returns(&revisions, &locked).await;
}

/// Gives a Secret the content that it had, under the same UID.
async fn roll_back(secret: &Object, to: &Snapshot) {
    let metadata = json!({"annotations": to["metadata"]["annotations"]});
    secret
        .patch(json!({"metadata": metadata, "data": to["data"]}))
        .await;
}

#[tokio::test]
async fn a_ledger_and_a_secret_that_went_back_in_time_are_compared_with_the_locks() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    let ledger = world.ready_cluster("prod").await.ledger().await;
    let (grant, locked) = granted(&world, "ci", "prod").await;
    let earlier_ledger = ledger.exists().await;
    let earlier_secret = grant.secret.exists().await;
    grant.annotate(REVOKE, Some("1")).await;
    echoes(&grant, "1").await;
    berth.stop().await;

    grant.annotate(REVOKE, None).await;
    roll_back(&ledger, &earlier_ledger).await;
    roll_back(&grant.secret, &earlier_secret).await;
    let _berth = world.start_berth().await;

    assert_is_replaced(&world, &grant, &locked).await;
}

#[tokio::test]
async fn etcd_is_restored_to_before_a_revocation() {
    let world = open_to_grants(crate::world().private()).await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let own = cluster.kubeconfig().await;
    let (grant, of_grant) = granted(&world, "ci", "prod").await;
    world.plane.back_up_etcd().await.unwrap();
    cluster.annotate(REVOKE, Some("1")).await;
    echoes(&cluster.access(), "1").await;

    berth.kill().await;
    world.plane.restore_etcd().await.unwrap();
    assert_eq!(cluster.exists().await.annotation(REVOKE), None);
    let _berth = world.start_berth().await;

    assert_is_replaced(&world, &grant, &of_grant).await;
    assert_opens(&world, &replacement(&cluster.secret(), &own).await).await;
}
