//! A leader that may have lost the Lease stops writing.

use serde_json::json;
use testbed::process::Signal;
use testbed::proxy::Match;

use super::{LONG, Replica, SHORT, lease};

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_writing_and_can_lead_again() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, SHORT).await;
    let standby = Replica::standby(&world, SHORT).await;

    let cut_off = leader.api.inject(Match::any().resource("leases").fail(500));
    standby.leads().await;
    assert_eq!(
        leader.berth.metrics().await.get("berth_leader", &[]),
        Some(0.0)
    );
    let mark = leader.api.mark();
    world.ready_cluster("alpha").await;
    leader.did_no_work_since(mark);

    drop(cut_off);
    standby.berth.stop().await;
    world.ready_cluster("beta").await;
}

#[tokio::test]
async fn a_leader_frozen_past_its_lease_wakes_as_a_standby() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, SHORT).await;
    let standby = Replica::standby(&world, "30s").await;

    // It will wake to a Cluster that needs everything, and to no news of its successor.
    let _deaf = leader.api.inject(Match::any().resource("leases").hold());
    leader.berth.signal(Signal::Stop);
    standby.leads().await;
    let slow = standby
        .api
        .inject(Match::writes().resource("secrets").hold());
    let cluster = world.create_cluster("alpha").await;
    let mark = leader.api.mark();
    leader.berth.signal(Signal::Cont);

    leader.stands_by().await;
    drop(slow);
    cluster.condition("TokensReady").await;
    leader.did_no_work_since(mark);
}

#[tokio::test]
async fn a_leader_that_finds_another_name_in_the_lease_stops_at_once() {
    let world = crate::world().start().await;
    let leader = Replica::leader(&world, LONG).await;

    let usurped = json!({"spec": {"holderIdentity": "another"}});
    lease(&world, "berth").patch(usurped).await;

    leader.stands_by().await;
    assert_eq!(
        leader.berth.metrics().await.get("berth_clusters", &[]),
        None
    );
}
