//! Teleport already has somebody else's cluster under a name like the new Cluster's.

use chrono::{TimeDelta, Utc};
use testbed::teleport::{Method, Record};
use testbed::world::{Builder, Names};

use super::pin;
use crate::enrolment::{assert_opens, join_as_itself};

const MANAGEMENT_CLUSTER: &str = "berth.dev/management-cluster";

#[tokio::test]
async fn on_the_defaults_a_cluster_waits_for_its_own_agent() {
    let world = crate::world().defaults().start().await;
    let theirs = Record::default().labelled(MANAGEMENT_CLUSTER, "mc");
    for name in ["mc-prod".to_owned(), format!("mc.{}.prod", world.tenant)] {
        world.teleport.register(&name, "theirs", theirs.clone());
    }
    let _berth = world.start_berth().await;
    let cluster = world.cluster("prod");
    let revisions = cluster.secret().record().await;

    let cluster = cluster.create().await;
    cluster.install_agent().await;
    cluster.reason("Ready", "AgentNotJoined").await;
    cluster.join().await;

    assert_opens(&world, &cluster.kubeconfig().await).await;
    for secret in revisions.all().await.iter().flatten() {
        if let Some(kubeconfig) = secret.kubeconfig() {
            assert_eq!(pin(&kubeconfig), cluster.teleport_name());
        }
    }
}

async fn no_kubeconfig_while_the_name_is_held(builder: Builder, theirs: Record) {
    let world = builder.start().await;
    world.teleport.register("mc-prod", "theirs", theirs);
    let _berth = world.start_berth().await;

    let cluster = world.create_cluster("prod").await;
    cluster.install_agent().await;
    cluster.access().exists().await;
    world.ready_cluster("later").await;

    assert_eq!(cluster.secret().exists().await.kubeconfig(), None);
    let minted = world.teleport.calls_of(Method::GenerateUserCerts);
    assert!(minted.iter().all(|call| call.name != "mc-prod"));

    world.teleport.leave("mc-prod", "theirs");
    join_as_itself(&world, &cluster).await;
    assert_opens(&world, &cluster.kubeconfig().await).await;
}

fn with_global_names() -> Builder {
    crate::world().defaults().names(Names::Global)
}

#[tokio::test]
async fn a_global_name_that_another_management_cluster_holds_gives_no_kubeconfig() {
    let theirs = Record::default().labelled(MANAGEMENT_CLUSTER, "another");
    no_kubeconfig_while_the_name_is_held(with_global_names(), theirs).await;
}

#[tokio::test]
async fn a_global_name_that_another_clusters_agent_holds_gives_no_kubeconfig() {
    let theirs = Record::default()
        .labelled(MANAGEMENT_CLUSTER, "mc")
        .labelled("berth.dev/cluster-uid", "another");
    no_kubeconfig_while_the_name_is_held(with_global_names(), theirs).await;
}

#[tokio::test]
async fn a_global_name_that_was_enrolled_by_hand_gives_no_kubeconfig() {
    no_kubeconfig_while_the_name_is_held(with_global_names(), Record::default()).await;
}

#[tokio::test]
async fn a_global_name_that_is_shared_with_a_running_stranger_gives_no_kubeconfig() {
    let world = with_global_names().start().await;
    let _berth = world.start_berth().await;
    let theirs = Record::default()
        .labelled(MANAGEMENT_CLUSTER, "mc")
        .labelled("berth.dev/cluster-uid", "another");
    let cluster = world.create_cluster("prod").await;
    cluster.condition("TokensReady").await;

    // A heartbeat in this Cluster's time shows that the other agent still runs.
    let beyond_any_old_record = Utc::now() + TimeDelta::minutes(20);
    let theirs = theirs.expiring(beyond_any_old_record);
    world.teleport.register("mc-prod", "theirs", theirs);
    cluster.join().await;
    world.ready_cluster("later").await;
    assert_eq!(cluster.secret().exists().await.kubeconfig(), None);

    world.teleport.leave("mc-prod", "theirs");
    assert_opens(&world, &cluster.kubeconfig().await).await;
}
