//! What is locked, when, and what never is.

use serde_json::json;
use testbed::proxy::{Link, Match};
use testbed::teleport::{Fault, Method, Right};
use testbed::world::{JOIN_TOKEN, Snapshot};

use super::{REVOKE, echoes, gets_locked, granted, is_locked, joining, replacement, start};
use crate::backup::{Saved, delete_for_move, save, token_holders};
use crate::enrolment::{assert_opens, claims, live_tokens, message, published_tokens};

#[tokio::test]
async fn revoking_a_grant_locks_its_kubeconfig_alone() {
    let (world, _berth) = start().await;
    let own = world.ready_cluster("prod").await.kubeconfig().await;
    let (leaked, old) = granted(&world, "leaked", "prod").await;
    let (_, neighbour) = granted(&world, "neighbour", "prod").await;

    leaked.annotate(REVOKE, Some("1")).await;
    echoes(&leaked, "1").await;
    let refusal = world.kubectl_as(&old, &["get", "--raw", "/version"]).await;
    assert!(refusal.stderr.contains("access denied"), "{refusal:?}");
    for works in [replacement(&leaked.secret, &old).await, neighbour, own] {
        assert_opens(&world, &works).await;
    }
    let [lock] = &world.teleport.locks()[..] else {
        panic!("{:?}", world.teleport.locks());
    };
    assert!(lock.matches(&claims(&old)));
}

#[tokio::test]
async fn revoking_a_cluster_covers_its_grants_and_earlier_kubeconfigs_and_replaces_its_tokens() {
    let (world, _berth) = start().await;
    let other = world.ready_cluster("other").await.kubeconfig().await;
    let cluster = world.ready_cluster("prod").await;
    let first = cluster.kubeconfig().await;
    cluster.annotate("berth.dev/renew", Some("1")).await;
    let second = replacement(&cluster.secret(), &first).await;
    cluster
        .access()
        .until("is renewed", |now| now["status"]["observedRenew"] == "1")
        .await;
    let (grant, granted) = granted(&world, "ci", "prod").await;
    let tokens = live_tokens(&world, &cluster);

    cluster.annotate(REVOKE, Some("now")).await;
    echoes(&cluster.access(), "now").await;
    assert!(
        [&first, &second, &granted]
            .iter()
            .all(|it| is_locked(&world, it))
    );
    assert!(live_tokens(&world, &cluster).is_disjoint(&tokens));
    assert_opens(&world, &replacement(&cluster.secret(), &second).await).await;
    assert_opens(&world, &replacement(&grant.secret, &granted).await).await;
    assert!(!is_locked(&world, &other));
    testbed::eventually("new tokens", async || {
        published_tokens(&cluster).await == live_tokens(&world, &cluster)
    })
    .await;
}

#[tokio::test]
async fn a_clusters_second_lock_does_not_wait_for_the_answer_to_its_first() {
    let (world, _berth) = start().await;
    let cluster = world.ready_cluster("prod").await;
    let own = cluster.kubeconfig().await;
    let (_, of_grant) = granted(&world, "ci", "prod").await;

    world
        .teleport
        .inject(Method::UpsertLock, Fault::WithholdReply, usize::MAX);
    cluster.annotate(REVOKE, Some("1")).await;
    for kubeconfig in [own, of_grant] {
        gets_locked(&world, &kubeconfig).await;
    }
}

#[tokio::test]
async fn deletions_while_teleport_is_down_and_berth_is_dead_are_locked_later() {
    let (world, berth) = start().await;
    let kept = world.ready_cluster("kept").await.kubeconfig().await;
    let cluster = world.ready_cluster("gone").await;
    let (own, ledger) = (cluster.kubeconfig().await, cluster.ledger().await);
    let (orphan, of_cluster) = granted(&world, "orphan", "gone").await;
    let (deleted, of_grant) = granted(&world, "deleted", "kept").await;
    let (recreated, of_namesake) = granted(&world, "recreated", "kept").await;

    world.link.set(Link::Refuse);
    cluster.delete().await;
    cluster.gone().await;
    berth.kill().await;
    deleted.delete().await;
    recreated.delete().await;
    let recreated = recreated.ask("kept", "default").await;
    let berth = joining(&world).start().await;
    berth
        .metric("berth_pending_locks", &[], |count| count == 4.0)
        .await;
    berth.kill().await;

    world.link.set(Link::Up);
    world
        .teleport
        .inject(Method::UpsertLock, Fault::LoseReply, 2);
    let _berth = joining(&world).start().await;
    for kubeconfig in [&own, &of_cluster, &of_grant, &of_namesake] {
        gets_locked(&world, kubeconfig).await;
    }
    let is_done = |now: &Snapshot| {
        let ledger = now.yaml("ledger.json");
        let mut certificates = ledger["certificates"].as_array().into_iter().flatten();
        ledger["tokens"] == json!([]) && certificates.all(|it| it["state"] == "locked")
    };
    ledger.until("has nothing left to revoke", is_done).await;
    orphan.reason("Ready", "ClusterMissing").await;
    assert_eq!(orphan.secret.exists().await.kubeconfig(), None);
    assert_opens(&world, &replacement(&recreated.secret, &of_namesake).await).await;
    assert!(!is_locked(&world, &kept));
}

#[tokio::test]
async fn a_grant_works_while_its_cluster_is_being_deleted() {
    let (world, _berth) = start().await;
    let finalizers = json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}});
    let cluster = world.cluster("prod").create_with(finalizers).await;
    cluster.join().await;
    let (grant, kubeconfig) = granted(&world, "flux", "prod").await;
    cluster.delete().await;
    cluster
        .until("is let go", |now| !now.has_finalizer("berth.dev/cleanup"))
        .await;
    world.sentinel().await;
    assert_opens(&world, &grant.kubeconfig().await).await;

    cluster.force_delete().await;
    gets_locked(&world, &kubeconfig).await;
}

#[tokio::test]
async fn no_kubeconfig_is_published_before_its_ledger_knows_it() {
    let (world, berth) = start().await;
    let ledger = world.ready_cluster("prod").await.ledger().await;
    let failing = world
        .api
        .inject(Match::writes().name(&ledger.name).fail(500));
    let grant = world.grant("ci").ask("prod", "default").await;
    grant.reason("Ready", "KubernetesError").await;
    assert_eq!(grant.secret.exists().await.kubeconfig(), None);

    berth.kill().await;
    drop(failing);
    let _berth = joining(&world).start().await;
    let instance = claims(&grant.kubeconfig().await).instance;
    assert!(
        ledger
            .exists()
            .await
            .data("ledger.json")
            .unwrap()
            .contains(&instance)
    );
}

#[tokio::test]
async fn a_tenant_cannot_keep_its_kubeconfig_from_being_locked() {
    let (world, _berth) = start().await;
    let cluster = world.ready_cluster("prod").await;
    let (grant, kubeconfig) = granted(&world, "ci", "prod").await;
    let (held, of_held) = granted(&world, "held", "prod").await;
    let cling = json!({"metadata": {"finalizers": ["example.com/mine"]}});
    held.patch(cling.clone()).await;
    held.delete().await;
    gets_locked(&world, &of_held).await;

    grant.secret.patch(cling).await;
    grant.secret.patch(json!({"immutable": true})).await;
    cluster.set_paused(true).await;
    cluster.label("berth.dev/ignore", Some("true")).await;
    world.sentinel().await;
    world
        .namespace(&world.tenant)
        .label("level.berth.dev/default", None)
        .await;
    gets_locked(&world, &kubeconfig).await;
}

#[tokio::test]
async fn a_move_and_a_restore_lock_nothing_and_what_they_leave_can_be_revoked() {
    let (world, _berth) = start().await;
    let cluster = world.ready_cluster("prod").await;
    let own = cluster.kubeconfig().await;
    let (grant, granted) = granted(&world, "ci", "prod").await;
    let saved = save(&cluster).await;
    let tokens = Saved::take(token_holders(&cluster)).await;

    cluster.set_paused(true).await;
    delete_for_move(&grant).await;
    world.sentinel().await;
    for holder in token_holders(&cluster) {
        delete_for_move(&holder).await;
    }
    delete_for_move(&cluster).await;
    cluster.secret().gone().await;
    tokens.restore().await;
    world.repaired_sentinel().await;
    let cluster = cluster.create_with(saved).await;
    cluster.join().await;
    replacement(&cluster.secret(), &own).await;
    world.repaired_sentinel().await;
    assert_eq!(world.teleport.locks().len(), 0);

    cluster.annotate(REVOKE, Some("1")).await;
    gets_locked(&world, &own).await;
    gets_locked(&world, &granted).await;
}

#[tokio::test]
async fn an_older_teleport_and_a_missing_right_are_named_and_nothing_is_echoed() {
    let (world, _berth) = start().await;
    world.ready_cluster("prod").await;
    let (grant, kubeconfig) = granted(&world, "ci", "prod").await;
    let says = async |words: &str| {
        let holds = |now: &Snapshot| {
            !now.condition("Revoked").is_null() && message(now, "Revoked").contains(words)
        };
        let grant = grant.until(&format!("says {words:?}"), holds).await;
        assert_eq!(grant["status"]["observedRevoke"], json!(null));
    };
    world
        .teleport
        .configure(|it| it.locks_instances = false)
        .unwrap();
    grant.annotate(REVOKE, Some("1")).await;
    says("17.7.5").await;

    let set_right = |is_given: bool| {
        world
            .teleport
            .configure(|it| {
                it.locks_instances = true;
                let rights = it.roles.get_mut(JOIN_TOKEN).unwrap();
                rights.retain(|right| *right != Right::UpdateLocks);
                rights.extend(is_given.then_some(Right::UpdateLocks));
            })
            .unwrap()
    };
    set_right(false);
    says("on `lock`").await;

    set_right(true);
    echoes(&grant, "1").await;
    assert!(is_locked(&world, &kubeconfig));
}
