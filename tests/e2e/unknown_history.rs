//! `Revoked` is true only when no kubeconfig from before works. Without a record of what it issued,
//! berth says that it does not know.

use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::json;
use testbed::teleport::Teleport;
use testbed::world::{Cluster, Grant, Object, Snapshot};
use testbed::{World, eventually};

use crate::availability::lease;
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
    let later = renew(&cluster).await;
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

/// Returns the kubeconfig that `berth.dev/renew` brings.
async fn renew(cluster: &Cluster<'_>) -> String {
    let earlier = cluster.kubeconfig().await;
    cluster.annotate("berth.dev/renew", Some("1")).await;
    let is_renewed = |now: &Snapshot| now["status"]["observedRenew"] == "1";
    cluster.access().until("is renewed", is_renewed).await;
    next_kubeconfig(cluster, &earlier).await
}

#[tokio::test]
async fn a_berth_that_lives_through_a_restore_of_etcd_confirms_nothing() {
    let world = crate::world().private().defaults().start().await;
    let launch = || {
        world
            .berth()
            .args(["--leader-elect", "--lease-duration=6s"])
    };
    let berth = launch().start().await;
    let cluster = world.ready_cluster("prod").await;
    world.plane.back_up_etcd().await.unwrap();
    renew(&cluster).await;
    let lease = lease(&world, "berth");
    // The second renewal shows that berth had the answer to the first, which the restore could cut off.
    for _ in 0..2 {
        let before = lease.exists().await;
        lease.until("is renewed", |now| *now != before).await;
    }

    world.plane.restore_etcd().await.unwrap();
    let is_marked = |now: &Snapshot| now.annotation("berth.dev/restore-noticed-at").is_some();
    lease.until("records the restore", is_marked).await;
    // The doubt must outlast the process that saw the restore.
    berth.stop().await;
    let _berth = launch().start().await;
    cluster.annotate(REVOKE, Some("1")).await;

    assert_history_is_unknown(&cluster.access()).await;
}

#[tokio::test]
async fn nor_does_one_that_starts_after_it_and_finds_an_old_lease() {
    let world = crate::world().defaults().start().await;
    let launch = || {
        world
            .berth()
            .args(["--leader-elect", "--lease-duration=6s"])
    };
    let berth = launch().start().await;
    let earlier = world.ready_cluster("prod").await;
    berth.kill().await;
    // This is all that tells a snapshot from an hour ago from the present.
    let an_hour_ago = Utc::now() - TimeDelta::hours(1);
    let renewed = an_hour_ago.to_rfc3339_opts(SecondsFormat::Micros, true);
    lease(&world, "berth")
        .patch(json!({"spec": {"renewTime": renewed}}))
        .await;

    let _berth = launch().start().await;
    earlier.annotate(REVOKE, Some("1")).await;
    assert_history_is_unknown(&earlier.access()).await;

    let later = world.ready_cluster("new").await;
    later.annotate(REVOKE, Some("1")).await;
    later.condition("Revoked").await;
}

#[tokio::test]
async fn revoke_does_not_vouch_for_a_restored_ledger_whose_cluster_is_not_back() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let backed_up = cluster.kubeconfig().await;
    let ledger = Saved::take([cluster.ledger().await]).await;
    renew(&cluster).await;
    berth.stop().await;
    Lost::take(&cluster).await;
    ledger.restore().await;
    let _berth = world.start_berth().await;

    let revoke = ["revoke", "--all", "--yes", "-n", &world.tenant];
    let output = world.cli().output(&revoke).await;

    assert!(!output.status.success(), "{output:?}");
    assert!(output.stderr.contains("HistoryUnknown"), "{output:?}");
    gets_locked(&world, &backed_up).await;
}

#[tokio::test]
async fn a_token_that_a_move_left_behind_ends_with_a_revocation_on_the_target() {
    let source = crate::world().defaults().start().await;
    let target = crate::world().twin_of(&source).start().await;
    let _source_berth = source.start_berth().await;
    let _target_berth = target.berth().args(["--resync=1s"]).start().await;
    let old = source.ready_cluster("prod").await;
    let superseded = agent_token(&old).await;
    renew(&old).await;
    let new = move_to(&old, &source, &target).await;
    new.kubeconfig().await;
    let lists_it = |now: &Snapshot| now.data("ledger.json").unwrap().contains(&superseded);
    new.ledger().await.until("lists the token", lists_it).await;
    assert!(target.teleport.token(&superseded).is_some());
    assert!(agent_token(&new).await != superseded);

    new.annotate(REVOKE, Some("1")).await;

    let is_deleted = |teleport: &Teleport| teleport.token(&superseded).is_none();
    let deleted = target.teleport.until("the token to go", is_deleted);
    deleted.await.unwrap();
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
