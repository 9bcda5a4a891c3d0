//! However enrolment is interrupted, it ends with exactly one live token for each purpose.

use testbed::eventually;
use testbed::proxy::Match;
use testbed::teleport::{Fault, Method};
use testbed::world::fixture;

use super::{CHART, assert_one_token_per_purpose, joined};
use crate::deletion::is_retired;
use crate::world;

#[tokio::test]
async fn replies_that_teleport_loses_leak_no_token() {
    let world = world().start().await;
    world
        .teleport
        .inject(Method::CreateToken, Fault::LoseReply, 2);
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    assert_one_token_per_purpose(&world, &cluster).await;

    world
        .teleport
        .inject(Method::DeleteToken, Fault::LoseReply, 2);
    let ledger = cluster.ledger().await;
    cluster.delete().await;
    is_retired(&ledger).await;
    assert_eq!(world.teleport.tokens(), []);
}

#[tokio::test]
async fn a_crash_while_teleport_creates_a_token_leaks_none() {
    let world = world().start().await;
    world
        .teleport
        .inject(Method::CreateToken, Fault::WithholdReply, usize::MAX);
    let berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    world
        .teleport
        .until("a token", |it| !it.tokens().is_empty())
        .await
        .unwrap();
    berth.kill().await;

    world.teleport.clear_faults();
    let _berth = world.start_berth().await;
    assert_one_token_per_purpose(&world, &cluster).await;
}

#[tokio::test]
async fn a_crash_before_any_one_write_leaks_no_token() {
    let world = world().start().await;
    let mut berth = world.start_berth().await;
    for done in 0.. {
        let name = format!("crash-{done}");
        world
            .cluster(&name)
            .agent_helm_release()
            .create(fixture::helm_release(CHART))
            .await;
        let writes = Match::writes().when(|request| request.resource != "events");
        let stall = world.api.inject(writes.hang().after(done));
        let cluster = joined(&world, &name).await;
        tokio::select! {
            () = eventually("a write to stall", async || stall.hits() > 0) => {}
            _ = cluster.condition("Reachable") => {
                assert!(done >= 8, "enrolment takes more than {done} writes");
                break;
            }
        }
        berth.kill().await;
        drop(stall);
        berth = world.start_berth().await;
        cluster.condition("Reachable").await;
        cluster.condition("Ready").await;
        assert_one_token_per_purpose(&world, &cluster).await;
    }
}

#[tokio::test]
async fn replies_that_the_api_server_loses_leak_no_token() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let losses = world.api.inject(Match::writes().lose_reply().times(12));
    let cluster = joined(&world, "a").await;
    cluster.condition("Ready").await;
    assert!(losses.hits() >= 6);
    assert_one_token_per_purpose(&world, &cluster).await;
}

#[tokio::test]
async fn a_run_of_conflicts_on_any_one_object_leaks_no_token() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let in_namespace = |namespace: &str| Match::writes().resource("secrets").namespace(namespace);
    // A ledger's second write records that Teleport has the tokens.
    let rules = [
        in_namespace(&world.operator).fail(409),
        in_namespace(&world.operator).fail(409).after(1),
        in_namespace(&world.tenant).fail(409),
        Match::writes().resource("clusters").fail(409),
    ];
    for (index, rule) in rules.into_iter().enumerate() {
        let conflicts = world.api.inject(rule.times(5));
        let cluster = joined(&world, &format!("conflict-{index}")).await;
        eventually("every conflict", async || conflicts.hits() == 5).await;
        cluster.condition("Ready").await;
        assert_one_token_per_purpose(&world, &cluster).await;
    }
}
