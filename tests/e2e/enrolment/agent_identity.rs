//! An agent's name proves nothing: only this Cluster's agent leads to a kubeconfig.

use chrono::{TimeDelta, Utc};
use testbed::{
    World,
    teleport::{Method, Record},
    world::Cluster,
};

use super::{join_as_itself, joined, message};
use crate::world;

/// Once a later Cluster is Ready, berth has heard all that Teleport told before.
async fn assert_not_filled(world: &World, cluster: &Cluster<'_>, later: &str) {
    joined(world, later).await.condition("Ready").await;
    assert_eq!(cluster.secret().exists().await.kubeconfig(), None);
    assert_eq!(
        cluster.access().exists().await.condition("Ready")["status"],
        "False"
    );
}

#[tokio::test]
async fn a_cluster_that_reuses_a_name_waits_for_its_own_agent() {
    let world = world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    cluster.delete().await;
    cluster.gone().await;
    cluster.secret().gone().await;
    // An agent that berth cannot evict, such as that of a Cluster which moved away.
    let earlier = Record::default()
        .labelled("berth.dev/management-cluster", "mc")
        .labelled("berth.dev/cluster-uid", "earlier");
    world.teleport.register("mc-a", "earlier", earlier);

    let cluster = world.create_cluster("a").await;

    let access = cluster.reason("Ready", "AgentNotJoined").await;
    assert!(message(&access, "Ready").contains("another Cluster of this name"));
    assert_not_filled(&world, &cluster, "before").await;
    berth.stop().await;
    let _berth = world.start_berth().await;
    assert_not_filled(&world, &cluster, "after").await;

    world.teleport.leave("mc-a", "earlier");
    join_as_itself(&world, &cluster).await;
    cluster.condition("Ready").await;
}

#[tokio::test]
async fn another_management_clusters_agent_gives_no_kubeconfig() {
    let world = world().start().await;
    let theirs = Record::default()
        .labelled("berth.dev/management-cluster", "hub")
        .labelled("berth.dev/cluster-uid", "theirs");
    world.teleport.register("hub-eu-prod", "their-host", theirs);
    let cluster = world.create_cluster("prod").await;

    for later in ["before", "after"] {
        let launch = world.berth().args(["--management-cluster=hub-eu"]);
        let berth = launch.start().await;
        let later = world.create_cluster(later).await;
        later.join().await;
        later.condition("Ready").await;

        let access = cluster.reason("Ready", "TeleportNameConflict").await;
        assert!(message(&access, "Ready").contains("management cluster hub (host their-host)"));
        assert_eq!(cluster.state("failed").await.kubeconfig(), None);
        berth.stop().await;
    }
    assert_eq!(world.teleport.calls_of(Method::GenerateUserCerts).len(), 2);
}

#[tokio::test]
async fn a_record_counts_only_until_it_expires() {
    let world = world().start().await;
    let expiring = |seconds| Record::default().expiring(Utc::now() + TimeDelta::seconds(seconds));
    world
        .teleport
        .register("mc-listed", "host", expiring(-3600));
    let _berth = world.start_berth().await;
    let listed = world.create_cluster("listed").await;
    listed.reason("AgentJoined", "AgentNotJoined").await;
    assert_not_filled(&world, &listed, "later").await;

    let dying = joined(&world, "dying").await;
    dying.condition("Ready").await;
    world.teleport.register("mc-dying", "agent-0", expiring(2));

    dying.reason("AgentJoined", "AgentNotJoined").await;
}
