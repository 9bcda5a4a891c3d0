//! One watch on Teleport tells of every agent.

use testbed::agent::REPLICAS;
use testbed::proxy::Link;
use testbed::teleport::Method;

use super::{joined, passes};
use crate::world;

#[tokio::test]
async fn heartbeats_wake_nobody() {
    const BEATS: u64 = 40;
    let world = world().start().await;
    let berth = world.start_berth().await;
    // Names that no other test has, because a namesake's changes wake a Cluster too.
    for name in ["beat-a", "beat-b", "beat-c"] {
        world.ready_cluster(name).await;
    }
    let last = world.create_cluster("last").await;
    last.condition("TokensReady").await;

    let before = passes(&berth, "ready").await;
    for _ in 0..BEATS {
        world.teleport.heartbeat();
        // Keeps the beats apart, so that the queue could not merge the wake-ups.
        berth.metrics().await;
    }
    // Its event follows the heartbeats on the same stream.
    world
        .teleport
        .force_join(&last.teleport_name(), REPLICAS[0]);
    last.kubeconfig().await;
    let woken = passes(&berth, "ready").await - before;
    assert!(woken < BEATS / 2, "{woken} passes");
    assert_eq!(world.teleport.watchers(), 1);
    assert_eq!(world.teleport.calls_of(Method::WatchEvents).len(), 1);
}

#[tokio::test]
async fn the_cluster_leaves_only_with_its_last_replica() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    let kubeconfig = cluster.kubeconfig().await;
    let revisions = cluster.access().record().await;

    world.teleport.leave("mc-a", REPLICAS[0]);
    world.teleport.leave("mc-a", REPLICAS[1]);
    joined(&world, "later").await.condition("Ready").await;
    for access in revisions.all().await.iter().flatten() {
        assert_eq!(access.condition("AgentJoined")["status"], "True");
    }

    world.teleport.leave("mc-a", REPLICAS[2]);
    cluster.reason("AgentJoined", "AgentNotJoined").await;
    assert_eq!(
        cluster.secret().exists().await.kubeconfig(),
        Some(kubeconfig)
    );
}

#[tokio::test]
async fn what_changed_while_the_watch_was_down_is_found_by_a_paged_list() {
    let world = world().start().await;
    world
        .teleport
        .configure(|settings| settings.page_size = 2)
        .unwrap();
    let _berth = world.start_berth().await;
    let leaving = joined(&world, "leaving").await;
    leaving.condition("AgentJoined").await;
    let joining = world.create_cluster("joining").await;
    joining.condition("TokensReady").await;

    world.link.set(Link::Refuse);
    world.teleport.cut_streams();
    for name in ["early-1", "early-2", "early-3", "early-4", "mc-joining"] {
        world.teleport.force_join(name, REPLICAS[0]);
    }
    world.teleport.leave("mc-leaving", REPLICAS[0]);
    world.link.set(Link::Up);

    joining.kubeconfig().await;
    leaving.reason("AgentJoined", "AgentNotJoined").await;
}
