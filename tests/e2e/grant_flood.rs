//! Only the first hundred grants past a namespace's limit get a status. Later ones cost nothing.

use futures::future::join_all;
use testbed::World;
use testbed::world::{Berth, Grant};

use crate::teams::{granted, open_to_grants};

/// `--max-grants`, and a hundred more.
const WITH_STATUS: usize = 102;
const FLOOD: usize = 30;

/// Grants of one second rank by name, so these names sort in the order of their creation.
async fn ask(world: &World, namespace: &str, number: usize) -> Grant {
    let grant = world.grant_in(namespace, &format!("grant-{number:03}"));
    grant.ask("wanted", "default").await
}

/// A new grant that berth takes up begins with a turn in this lane.
async fn placeholder_turns(berth: &Berth) -> u64 {
    let metrics = berth.metrics().await;
    metrics.count("berth_queue_wait_seconds", &[("lane", "placeholder")])
}

#[tokio::test]
async fn grants_past_the_cut_off_cost_no_work_until_they_move_up() {
    // On a shared API server, the objects of other tests could cost turns too.
    let world = open_to_grants(crate::world().private()).await;
    let flooded = world.create_namespace("flooded").await;
    world.open_levels(&flooded, &["default"]).await;
    world.cluster_in(&flooded, "wanted").create().await;
    let mut first = Vec::new();
    for number in 0..WITH_STATUS {
        first.push(ask(&world, &flooded, number).await);
    }
    let berth = world.berth().args(["--max-grants=2"]).start().await;
    world.ready_cluster("prod").await;
    for grant in &first[2..] {
        grant.reason("Ready", "TooManyGrants").await;
    }
    let turns_before = placeholder_turns(&berth).await;

    let mut flood = Vec::new();
    for number in WITH_STATUS..WITH_STATUS + FLOOD {
        flood.push(ask(&world, &flooded, number).await);
    }
    // This grant comes by the same watch, so berth has seen the flood once it is filled.
    granted(&world, "ci", "prod").await;

    let turns = placeholder_turns(&berth).await - turns_before;
    assert_eq!(turns, 1, "only the neighbour's grant may cost a turn");
    for grant in join_all(flood.iter().map(|grant| grant.exists())).await {
        assert!(grant.condition("Ready").is_null(), "{grant:?}");
    }

    first[WITH_STATUS - 1].delete().await;
    flood[0].reason("Ready", "TooManyGrants").await;
}
