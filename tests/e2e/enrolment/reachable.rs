//! `Reachable` reports a real request through Teleport.

use std::time::Instant;

use serde_json::json;
use testbed::teleport::{Fault, Method, Teleport};
use tonic::Code;

use super::joined;
use crate::world;

fn probes(teleport: &Teleport, cluster: &str) -> Vec<Instant> {
    let calls = teleport.calls_of(Method::Kubernetes);
    calls
        .iter()
        .filter(|call| call.name == cluster)
        .map(|call| call.at)
        .collect()
}

fn break_tunnels(teleport: &Teleport) {
    teleport.inject(
        Method::Kubernetes,
        Fault::Refuse(Code::Unavailable),
        usize::MAX,
    );
}

#[tokio::test]
async fn a_failing_probe_is_repeated_ever_more_slowly_and_does_not_gate_ready() {
    let world = world().start().await;
    break_tunnels(&world.teleport);
    let _berth = world.start_berth().await;
    let cluster = joined(&world, "a").await;
    cluster.reason("Reachable", "ProbeFailed").await;
    cluster.condition("Ready").await;

    world
        .teleport
        .until("three probes", |it| probes(it, "mc-a").len() >= 3)
        .await
        .unwrap();
    world.teleport.clear_faults();
    cluster.condition("Reachable").await;
    let times = probes(&world.teleport, "mc-a");
    assert!(times[1] - times[0] >= std::time::Duration::from_millis(500));
    assert!(times[3] - times[2] >= std::time::Duration::from_secs(2));
}

#[tokio::test]
async fn a_cluster_that_is_being_deleted_is_not_probed() {
    let world = world().start().await;
    break_tunnels(&world.teleport);
    let _berth = world.start_berth().await;
    let held = json!({"metadata": {"finalizers": ["example.com/slow"]}});
    let cluster = world.cluster("a").create_with(held).await;
    cluster.force_join().await;
    cluster.reason("Reachable", "ProbeFailed").await;
    cluster.delete().await;
    cluster.reason("Ready", "Deleting").await;
    let before = probes(&world.teleport, "mc-a");

    // Another cluster's probes show that the time for more has passed.
    joined(&world, "clock").await;
    world
        .teleport
        .until("three probes", |it| probes(it, "mc-clock").len() >= 3)
        .await
        .unwrap();
    assert_eq!(probes(&world.teleport, "mc-a"), before);
}
