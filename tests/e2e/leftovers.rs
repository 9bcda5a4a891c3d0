//! Nothing that lets a deleted cluster in stays in Teleport, however it got there.

use testbed::World;
use testbed::agent::REPLICAS;
use testbed::teleport::{Fault, Method, Teleport};
use testbed::world::Snapshot;
use tonic::Code;

use crate::backup::Lost;
use crate::enrolment::stop_agent;
use crate::teams::gets_locked;

async fn loses_its_tokens(world: &World, name: &str) {
    let has_none = |teleport: &Teleport| teleport.tokens_of(name).is_empty();
    let revoked = world.teleport.until("the tokens to go", has_none);
    revoked.await.unwrap();
}

async fn is_evicted(world: &World, name: &str) {
    let has_left = |teleport: &Teleport| !teleport.has_agent(name);
    let evicted = world.teleport.until("the agent to be evicted", has_left);
    evicted.await.unwrap();
}

#[tokio::test]
async fn a_restored_cluster_takes_along_the_tokens_that_only_its_former_ledger_knows() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let name = cluster.teleport_name();
    cluster.annotate("berth.dev/renew", Some("1")).await;
    let is_renewed = |now: &Snapshot| now["status"]["observedRenew"] == "1";
    cluster.access().until("is renewed", is_renewed).await;
    assert_eq!(world.teleport.tokens_of(&name).len(), 2);
    let former = cluster.kubeconfig().await;
    berth.stop().await;
    let lost = Lost::take(&cluster).await;
    lost.ledger.restore().await;
    lost.tokens.restore().await;
    lost.restore_cluster().await;
    let _berth = world.start_berth().await;
    cluster.condition("Ready").await;

    cluster.delete().await;

    gets_locked(&world, &former).await;
    loses_its_tokens(&world, &name).await;
}

#[tokio::test]
async fn the_agent_of_a_restored_cluster_is_evicted_although_it_has_the_former_uid() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let name = cluster.teleport_name();
    berth.stop().await;
    let lost = Lost::take(&cluster).await;
    lost.tokens.restore().await;
    lost.restore_cluster().await;
    let _berth = world.start_berth().await;
    cluster.condition("Ready").await;

    cluster.delete().await;

    is_evicted(&world, &name).await;
}

#[tokio::test]
async fn an_agent_that_comes_back_after_berth_has_reconnected_is_evicted() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let name = cluster.teleport_name();
    let kubeconfig = cluster.kubeconfig().await;
    let record = world.teleport.records(&name).remove(0);

    world.teleport.go_down();
    // The records expire during a long outage.
    stop_agent(&world, &name);
    cluster.delete().await;
    cluster.gone().await;
    berth.kill().await;
    let _berth = world.start_berth().await;
    world.teleport.come_up();
    gets_locked(&world, &kubeconfig).await;
    loses_its_tokens(&world, &name).await;
    world.ready_cluster("later").await;

    world.teleport.register(&name, REPLICAS[0], record);

    is_evicted(&world, &name).await;
}

#[tokio::test]
async fn an_agent_that_was_away_at_the_deletion_is_evicted_also_after_gc() {
    let world = crate::world().defaults().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("was-away").await;
    let name = cluster.teleport_name();
    let kubeconfig = cluster.kubeconfig().await;
    let record = world.teleport.records(&name).remove(0);
    stop_agent(&world, &name);
    cluster.delete().await;
    gets_locked(&world, &kubeconfig).await;
    world.ready_cluster("later").await;
    world.berth().output(&["gc", "--yes"]).await.success();

    world.teleport.register(&name, REPLICAS[0], record);

    is_evicted(&world, &name).await;
}

#[tokio::test]
async fn gc_keeps_a_ledger_whose_eviction_is_still_due() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("to-evict").await;
    let name = cluster.teleport_name();
    let kubeconfig = cluster.kubeconfig().await;
    let ledger = cluster.ledger().await;
    let refusal = Fault::Refuse(Code::Internal);
    world
        .teleport
        .inject(Method::DeleteKubernetesServer, refusal, usize::MAX);
    cluster.delete().await;
    gets_locked(&world, &kubeconfig).await;
    loses_its_tokens(&world, &name).await;
    world.ready_cluster("later").await;
    berth.stop().await;

    world.berth().output(&["gc", "--yes"]).await.success();

    assert!(ledger.get().await.is_some(), "the ledger was deleted");
    world.teleport.clear_faults();
    let _berth = world.start_berth().await;
    is_evicted(&world, &name).await;
}
