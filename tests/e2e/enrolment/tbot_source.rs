//! The tbot source starts tbot on a cluster at the moment when it can succeed.

use testbed::proxy::Link;
use testbed::tbot::Tbot;
use testbed::{World, eventually};

use super::{assert_opens, joined, passes};
use crate::world;

async fn start(world: &World) -> Tbot {
    let tbot = world.start_tbot().await;
    tbot.until("has started", |activity| activity.starts == 1)
        .await;
    tbot
}

#[tokio::test]
async fn tbot_restarts_once_after_the_agent_has_joined_and_succeeds() {
    let world = world().tbot_source().start().await;
    let tbot = start(&world).await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    cluster.install_agent().await;
    cluster.tbot_config().exists().await;
    cluster.reason("Ready", "AgentNotJoined").await;
    let release = world.tbot_helm_release().exists().await;
    assert!(release["spec"]["valuesFrom"].is_null());

    cluster.join().await;
    assert_opens(&world, &cluster.kubeconfig().await).await;
    cluster.condition("Reachable").await;
    let activity = tbot.activity();
    assert_eq!(
        (activity.starts, activity.given_up, activity.crashes),
        (2, vec![], vec![])
    );
}

#[tokio::test]
async fn the_secret_fills_while_berth_cannot_reach_teleport() {
    let world = world().tbot_source().start().await;
    let _tbot = start(&world).await;
    world.link.set(Link::Refuse);
    let _berth = world.start_berth().await;
    let cluster = joined(&world, "a").await;
    cluster.kubeconfig().await;
    cluster.condition("KubeconfigReady").await;
    assert!(world.teleport.calls().is_empty());
}

#[tokio::test]
async fn a_tbot_that_gave_up_is_restarted_when_the_agent_has_joined() {
    let world = world().tbot_source().start().await;
    let tbot = start(&world).await;
    world.link.set(Link::Refuse);
    let _berth = world
        .berth()
        .args(["--tbot-restart-after", "1s"])
        .start()
        .await;
    let cluster = world.create_cluster("a").await;
    let asleep = tbot
        .until("gives up", |activity| !activity.given_up.is_empty())
        .await;
    assert!(asleep.given_up[0].contains("not found"), "{asleep:?}");

    cluster.force_join().await;
    world.link.set(Link::Up);
    cluster.kubeconfig().await;
    assert!(tbot.activity().starts > asleep.starts);
}

#[tokio::test]
async fn a_tbot_that_never_writes_is_restarted_three_times_and_no_more() {
    let world = world().tbot_source().start().await;
    drop(world.start_tbot().await);
    let deployment = world.tbot_deployment();
    let berth = world
        .berth()
        .args(["--tbot-restart-after", "200ms", "--resync", "1s"])
        .start()
        .await;
    let cluster = joined(&world, "never-written").await;
    deployment
        .until("was restarted thrice", |now| {
            now["metadata"]["generation"] == 4
        })
        .await;

    // A fourth restart would be due after 1.6 s.
    let enough = passes(&berth, "waiting").await + 5;
    eventually("five resyncs", async || {
        passes(&berth, "waiting").await >= enough
    })
    .await;
    assert_eq!(deployment.exists().await["metadata"]["generation"], 4);
    cluster.reason("BotReady", "BotOutputPending").await;
}
