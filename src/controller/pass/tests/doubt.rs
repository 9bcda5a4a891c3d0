//! The kubeconfigs that a ledger may lack open every later cluster of its global name.

use super::*;

/// A Ready Cluster, after a restore of etcd that berth noticed at this moment.
fn restored() -> Scene {
    let mut scene = Scene::ready();
    scene.seen.etcd_restored_at = Some(scene.now);
    scene.settle();
    scene.seen.etcd_restored_at = None;
    scene
}

#[test]
fn another_namespace_waits_until_they_have_expired() {
    let mut scene = restored();
    let until = scene.ledger().history_unknown_until.unwrap();
    scene.replace(Subject::Gone);
    scene.settle();

    let mut newcomer = scene.namesake();
    // The kubeconfig that the ledger lists has expired by now.
    newcomer.now += HOUR * 2;
    newcomer.settle();
    assert_eq!(newcomer.reason(), Some(Reason::NameReserved));

    newcomer.now = until;
    newcomer.settle();
    assert_eq!(newcomer.registered.len(), 2);
}

#[test]
fn a_cluster_that_the_snapshot_lacked_is_in_doubt_when_it_is_made_again() {
    let mut scene = Scene::new(Source::Direct);
    scene.seen.etcd_restored_at = Some(scene.now - HOUR);
    scene.settle();
    assert_eq!(
        scene.ledger().history_unknown_until,
        Some(scene.now + HOUR * 23)
    );
}

#[test]
fn a_successor_without_the_tokens_inherits_the_doubt() {
    let mut scene = restored();
    let until = scene.ledger().history_unknown_until;
    scene.now += HOUR;
    scene.recreate("uid-2");
    scene.seen.objects.clear();
    scene.memory = Memory::default();
    scene.settle();
    assert_eq!(scene.ledger().history_unknown_until, until);
}
