//! A standby is ready and idle, and takes over when the leader goes.

use std::time::Duration;

use testbed::eventually;
use testbed::proxy::{Match, Verb};

use super::{LONG, Replica, SHORT, lease};

#[tokio::test]
async fn a_standby_is_ready_but_writes_nothing_and_reports_no_fleet() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, LONG).await;
    let standby = Replica::standby(&world, LONG).await;

    world.ready_cluster("alpha").await;

    assert_eq!(standby.berth.probe("/readyz").await, 200);
    assert!(standby.api.requests(Match::writes()).is_empty());
    let metrics = standby.berth.metrics().await;
    assert_eq!(metrics.get("berth_leader", &[]), Some(0.0));
    assert_eq!(metrics.get("berth_clusters", &[]), None);
    leader
        .berth
        .metric("berth_clusters", &[], |count| count == 1.0)
        .await;
}

#[tokio::test]
async fn sigterm_hands_over_by_a_watch_to_a_standby_with_warm_caches() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, LONG).await;
    let standby = Replica::standby(&world, LONG).await;
    standby
        .berth
        .metric("berth_watch_up", &[("kind", "leases")], |up| up == 1.0)
        .await;
    let mark = standby.api.mark();

    assert!(leader.berth.stop().await.success());

    world.ready_cluster("alpha").await;
    let lists = standby.api.requests_since(mark, Match::verb(Verb::List));
    assert!(lists.is_empty(), "{lists:#?}");
}

#[tokio::test]
async fn a_standby_that_stops_leaves_the_lease_alone() {
    let world = crate::world().start().await;
    let _leader = Replica::leader(&world, LONG).await;
    let standby = Replica::standby(&world, LONG).await;

    assert!(standby.berth.stop().await.success());

    assert!(standby.api.requests(Match::writes()).is_empty());
}

#[tokio::test]
async fn after_a_crash_the_standby_waits_out_the_lease_and_takes_over() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, SHORT).await;
    let standby = Replica::standby(&world, SHORT).await;

    leader.berth.kill().await;

    world.ready_cluster("alpha").await;
    let writes = || {
        Match::writes()
            .resource("leases")
            .when(|it| it.status == Some(200))
    };
    let last_renewal = leader.api.requests(writes()).pop().unwrap();
    let claim = &standby.api.requests(writes())[0];
    assert!(claim.at - last_renewal.at >= Duration::from_secs(3));
}

#[tokio::test]
async fn of_two_that_start_together_one_makes_the_lease_and_works() {
    let world = crate::world().start().await;
    let (one, other) = tokio::join!(
        Replica::standby(&world, "8s"),
        Replica::standby(&world, "8s")
    );

    world.ready_cluster("alpha").await;

    assert_ne!(one.work_since(0).is_empty(), other.work_since(0).is_empty());
}

#[tokio::test]
async fn a_deleted_lease_is_put_back_by_its_holder_alone() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, LONG).await;
    let standby = Replica::standby(&world, LONG).await;
    let lease = lease(&world, "berth");
    let before = lease.exists().await;
    let saw_it_missing = async |replica: &Replica| {
        let missing = || {
            Match::verb(Verb::Get)
                .resource("leases")
                .when(|it| it.status == Some(404))
        };
        eventually("the Lease to be missed", async || {
            !replica.api.requests(missing()).is_empty()
        })
        .await;
    };

    // The standby would win a race, if it ran one.
    let slow = leader.api.inject(Match::writes().resource("leases").hold());
    lease.delete().await;
    saw_it_missing(&standby).await;
    saw_it_missing(&leader).await;
    world.sentinel().await;
    drop(slow);

    let after = lease.exists().await;
    assert_eq!(
        after["spec"]["holderIdentity"],
        before["spec"]["holderIdentity"]
    );
    assert!(standby.api.requests(Match::writes()).is_empty());
}
