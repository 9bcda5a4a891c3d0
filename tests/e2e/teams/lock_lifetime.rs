//! How long a lock lasts. Teleport does not check expiry on a connection that stays open.

use chrono::TimeDelta;
use testbed::World;

use super::{REVOKE, gets_locked, granted, open_to_grants};
use crate::enrolment::claims;

/// Waits for the lock on this kubeconfig, and says by how much it outlasts the certificate.
async fn outlasts_by(world: &World, kubeconfig: &str) -> TimeDelta {
    gets_locked(world, kubeconfig).await;
    let claims = claims(kubeconfig);
    let locks = world.teleport.locks();
    let lock = locks.iter().find(|lock| lock.matches(&claims)).unwrap();
    assert_eq!(lock.removed, lock.expires);
    lock.expires.unwrap() - claims.expires
}

async fn a_request_and_a_closed_level_lock_for(flags: &[&str], beyond: TimeDelta) {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.berth().args(flags).start().await;
    let leaked = world.ready_cluster("leaked").await;
    let of_cluster = leaked.kubeconfig().await;
    world.ready_cluster("prod").await;
    let (revoked, of_revoked) = granted(&world, "revoked", "prod").await;
    let (_, of_closed) = granted(&world, "closed", "prod").await;

    leaked.annotate(REVOKE, Some("1")).await;
    assert_eq!(outlasts_by(&world, &of_cluster).await, beyond);

    revoked.annotate(REVOKE, Some("1")).await;
    assert_eq!(outlasts_by(&world, &of_revoked).await, beyond);

    let namespace = world.namespace(&world.tenant);
    namespace.label("level.berth.dev/default", None).await;
    assert_eq!(outlasts_by(&world, &of_closed).await, beyond);
}

#[tokio::test]
async fn a_lock_that_was_asked_for_outlasts_its_certificate_by_30_days() {
    a_request_and_a_closed_level_lock_for(&[], TimeDelta::days(30)).await;
}

#[tokio::test]
async fn the_flag_says_by_how_much() {
    a_request_and_a_closed_level_lock_for(&["--lock-ttl=2h"], TimeDelta::hours(2)).await;
}

#[tokio::test]
async fn the_lock_after_a_deletion_ends_with_its_certificate() {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let of_cluster = cluster.kubeconfig().await;
    let (grant, of_grant) = granted(&world, "ci", "prod").await;

    grant.delete().await;
    assert_eq!(outlasts_by(&world, &of_grant).await, TimeDelta::zero());

    cluster.delete().await;
    assert_eq!(outlasts_by(&world, &of_cluster).await, TimeDelta::zero());
}

#[tokio::test]
async fn a_lock_that_was_asked_for_is_as_long_after_an_outage_and_a_restart() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    world.ready_cluster("prod").await;
    let (grant, kubeconfig) = granted(&world, "ci", "prod").await;

    world.teleport.go_down();
    grant.annotate(REVOKE, Some("1")).await;
    grant.reason("Revoked", "TeleportUnreachable").await;
    berth.stop().await;
    // The deletion alone would give a short lock.
    grant.delete().await;
    world.teleport.come_up();
    let _berth = world.start_berth().await;

    assert_eq!(outlasts_by(&world, &kubeconfig).await, TimeDelta::days(30));
}
