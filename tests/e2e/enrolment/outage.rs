//! Teleport being down or slow holds back only what needs Teleport.

use std::time::Duration;

use testbed::World;
use testbed::teleport::Teleport;

use super::{assert_one_token_per_purpose, joined, node_token};
use crate::world;

async fn ride_out(world: &World, begin: impl Fn(&Teleport), end: impl Fn(&Teleport)) {
    let start = async || {
        world
            .berth()
            .args(["--teleport-timeout", "2s"])
            .start()
            .await
    };
    let berth = start().await;
    let old = world.ready_cluster("old").await;
    let (statuses, secret) = (old.access().record().await, old.secret().exists().await);

    begin(&world.teleport);
    let new = joined(world, "new").await;
    new.state("pending").await;
    let first_token = node_token(&new).await;
    new.reason("Ready", "TeleportUnreachable").await;

    berth.stop().await;
    let _berth = start().await;
    world
        .create_cluster("newer")
        .await
        .reason("Ready", "TeleportUnreachable")
        .await;

    end(&world.teleport);
    new.condition("Ready").await;
    assert_one_token_per_purpose(world, &new).await;
    assert_eq!(
        node_token(&new).await,
        first_token,
        "machines have booted with it"
    );
    for access in statuses.all().await {
        assert_eq!(access.unwrap().condition("Ready")["status"], "True");
    }
    assert_eq!(old.secret().exists().await, secret);
}

fn delay(seconds: u64) -> impl Fn(&Teleport) {
    move |teleport| {
        teleport
            .configure(|settings| settings.delay = Duration::from_secs(seconds))
            .unwrap()
    }
}

#[tokio::test]
async fn ready_clusters_stay_ready_while_teleport_is_down() {
    ride_out(&world().start().await, Teleport::go_down, Teleport::come_up).await;
}

#[tokio::test]
async fn ready_clusters_stay_ready_while_each_call_takes_30_seconds() {
    ride_out(&world().start().await, delay(30), delay(0)).await;
}

#[tokio::test]
async fn calls_that_hang_hold_back_no_placeholder_and_no_first_token() {
    let world = world().start().await;
    // Calls outlast the test's patience, so whatever waits behind one fails it.
    let _berth = world
        .berth()
        .args(["--teleport-timeout", "10m"])
        .start()
        .await;
    world.ready_cluster("old").await;
    delay(600)(&world.teleport);

    let mut clusters = Vec::new();
    // More than berth has workers and permits for tokens together.
    for index in 0..26 {
        clusters.push(world.create_cluster(&format!("new-{index}")).await);
    }
    for cluster in clusters {
        cluster.state("pending").await;
        cluster.node_token().exists().await;
    }
}
