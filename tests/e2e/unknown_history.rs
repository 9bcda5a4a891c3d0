//! `Revoked` is true only when no kubeconfig from before works. Without a record of what it issued,
//! berth says that it does not know.

use serde_json::json;
use testbed::teleport::Teleport;
use testbed::world::{Cluster, Grant, Object, Snapshot};
use testbed::{World, eventually};

use crate::backup::{Lost, Saved, move_to};
use crate::enrolment::{agent_token, is_dead, next_kubeconfig, published_tokens};
use crate::teams::{REVOKE, gets_locked, granted, open_to_grants};

/// Waits until berth has confirmed the revocation, or has said that it cannot know.
async fn answer(status: &Object) -> Snapshot {
    let is_answered = |now: &Snapshot| {
        let revoked = now.condition("Revoked");
        revoked["status"] == "True" || revoked["reason"] == "HistoryUnknown"
    };
    status.until("answers the request", is_answered).await
}

async fn assert_history_is_unknown(status: &Object) {
    let answer = answer(status).await;
    let revoked = answer.condition("Revoked");
    assert_eq!(revoked["status"], "False", "{status} has {revoked}");
    assert_eq!(answer["status"]["observedRevoke"], json!(null));
}

/// Either answer will do, if it is true.
async fn assert_answer_is_true(world: &World, status: &Object, earlier: &str) {
    let answer = answer(status).await;
    let is_confirmed = answer.condition("Revoked")["status"] == "True";
    assert!(!is_confirmed || is_dead(world, earlier), "{answer:?}");
}

async fn assert_neither_can_be_confirmed(cluster: &Cluster<'_>, grant: &Grant) {
    grant.annotate(REVOKE, Some("1")).await;
    assert_history_is_unknown(grant).await;
    cluster.annotate(REVOKE, Some("1")).await;
    assert_history_is_unknown(&cluster.access()).await;
}

#[tokio::test]
async fn the_grant_of_a_paused_cluster_whose_ledger_was_deleted_is_not_confirmed() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let (grant, _) = granted(&world, "ci", "prod").await;
    cluster.set_paused(true).await;
    berth.stop().await;
    cluster.ledger().await.delete().await;
    let _berth = world.start_berth().await;

    grant.annotate(REVOKE, Some("1")).await;

    assert_history_is_unknown(&grant).await;
}

#[tokio::test]
async fn a_ledger_that_is_deleted_under_a_running_berth_confirms_nothing_untrue() {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let (grant, kubeconfig) = granted(&world, "ci", "prod").await;
    cluster.set_paused(true).await;
    world.sentinel().await;
    cluster.ledger().await.delete().await;
    world.repaired_sentinel().await;

    grant.annotate(REVOKE, Some("1")).await;

    assert_answer_is_true(&world, &grant, &kubeconfig).await;
}

#[tokio::test]
async fn nothing_is_confirmed_after_berths_namespace_was_lost() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let (grant, _) = granted(&world, "ci", "prod").await;
    berth.stop().await;
    cluster.ledger().await.delete().await;
    cluster.secret().delete().await;

    let berth = world.start_berth().await;
    let reissued = cluster.kubeconfig().await;
    // The doubt must be stored, since this berth finds a ledger that looks complete.
    berth.stop().await;
    let _berth = world.start_berth().await;

    assert_neither_can_be_confirmed(&cluster, &grant).await;
    gets_locked(&world, &reissued).await;
}

#[tokio::test]
async fn nothing_is_confirmed_after_the_ledger_was_damaged() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let (grant, _) = granted(&world, "ci", "prod").await;
    berth.stop().await;
    let junk = json!({"stringData": {"ledger.json": "junk"}});
    cluster.ledger().await.patch(junk).await;

    let _berth = world.start_berth().await;

    assert_neither_can_be_confirmed(&cluster, &grant).await;
}

#[tokio::test]
async fn a_grant_whose_cluster_and_ledger_are_both_gone_is_not_confirmed() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let (grant, kubeconfig) = granted(&world, "ci", "prod").await;
    grant.reason("Ready", "Ready").await;
    berth.stop().await;
    Lost::take(&cluster).await;
    let _berth = world.start_berth().await;
    grant.reason("Ready", "ClusterMissing").await;

    grant.annotate(REVOKE, Some("1")).await;

    assert_answer_is_true(&world, &grant, &kubeconfig).await;
}

#[tokio::test]
async fn nothing_is_confirmed_after_a_restore_without_the_ledger() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let (grant, _) = granted(&world, "ci", "prod").await;
    berth.stop().await;
    let saved_grant = Saved::take([Object::clone(&grant)]).await;
    grant.delete().await;
    grant.secret.delete().await;
    let lost = Lost::take(&cluster).await;

    lost.tokens.restore().await;
    lost.restore_cluster().await;
    saved_grant.restore().await;
    let _berth = world.start_berth().await;
    cluster.kubeconfig().await;
    grant.kubeconfig().await;

    assert_neither_can_be_confirmed(&cluster, &grant).await;
}

#[tokio::test]
async fn a_restored_ledger_locks_what_it_knows_and_does_not_vouch_for_what_came_later() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let backed_up = cluster.kubeconfig().await;
    let ledger = Saved::take([cluster.ledger().await]).await;
    cluster.annotate("berth.dev/renew", Some("1")).await;
    let later = next_kubeconfig(&cluster, &backed_up).await;
    let is_renewed = |now: &Snapshot| now["status"]["observedRenew"] == "1";
    cluster.access().until("is renewed", is_renewed).await;
    berth.stop().await;
    let lost = Lost::take(&cluster).await;

    ledger.restore().await;
    lost.tokens.restore().await;
    lost.restore_cluster().await;
    let _berth = world.start_berth().await;
    cluster.kubeconfig().await;
    cluster.annotate(REVOKE, Some("1")).await;

    gets_locked(&world, &backed_up).await;
    assert_answer_is_true(&world, &cluster.access(), &later).await;
}

#[tokio::test]
async fn nothing_is_confirmed_after_a_move() {
    let source = crate::world().defaults().start().await;
    let target = crate::world().twin_of(&source).start().await;
    let _source_berth = source.start_berth().await;
    let _target_berth = target.start_berth().await;
    let old = source.ready_cluster("prod").await;
    let new = move_to(&old, &source, &target).await;
    let issued_here = new.kubeconfig().await;

    new.annotate(REVOKE, Some("1")).await;

    assert_history_is_unknown(&new.access()).await;
    gets_locked(&target, &issued_here).await;
}

#[tokio::test]
async fn the_revocation_is_confirmed_once_all_that_is_unknown_has_expired() {
    let world = crate::world().defaults().start().await;
    let launch = || world.berth().args(["--kubeconfig-ttl=8s"]);
    let berth = launch().start().await;
    let cluster = world.create_cluster("prod").await;
    cluster.join().await;
    let forgotten = cluster.kubeconfig().await;
    berth.stop().await;
    cluster.ledger().await.delete().await;
    cluster.secret().delete().await;
    let _berth = launch().start().await;
    cluster.kubeconfig().await;

    cluster.annotate(REVOKE, Some("1")).await;

    cluster.condition("Revoked").await;
    assert!(is_dead(&world, &forgotten));
}

async fn a_request_made_while_restored_and_paused_replaces_the_tokens(ledger: Ledger) {
    let world = crate::world().defaults().start().await;
    let launch = || world.berth().args(["--node-token"]);
    let berth = launch().start().await;
    let cluster = world.ready_cluster("prod").await;
    let leaked = published_tokens(&cluster).await;
    berth.stop().await;
    let lost = Lost::take(&cluster).await;
    if let Ledger::Restored = ledger {
        lost.ledger.restore().await;
    }
    lost.tokens.restore().await;
    lost.restore_cluster_paused().await;
    let _berth = launch().start().await;

    cluster.annotate(REVOKE, Some("1")).await;
    world.sentinel().await;
    cluster.set_paused(false).await;

    answer(&cluster.access()).await;
    for token in &leaked {
        let is_deleted = |teleport: &Teleport| teleport.token(token).is_none();
        let deleted = world.teleport.until("a leaked token to go", is_deleted);
        deleted.await.unwrap();
    }
    eventually("new tokens", async || {
        let is_live = world.teleport.token(&agent_token(&cluster).await).is_some();
        is_live && published_tokens(&cluster).await.is_disjoint(&leaked)
    })
    .await;
}

enum Ledger {
    Lost,
    Restored,
}

#[tokio::test]
async fn a_cluster_that_is_restored_paused_revoked_and_unpaused_loses_its_old_tokens() {
    a_request_made_while_restored_and_paused_replaces_the_tokens(Ledger::Lost).await;
}

#[tokio::test]
async fn it_loses_them_also_when_its_ledger_was_restored() {
    a_request_made_while_restored_and_paused_replaces_the_tokens(Ledger::Restored).await;
}
