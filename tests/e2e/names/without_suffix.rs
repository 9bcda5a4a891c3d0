//! A global name passes to another namespace only when no earlier certificate for it works.

use chrono::TimeDelta;
use testbed::World;
use testbed::teleport::{Fault, Method};
use testbed::world::{Builder, Cluster, Names};
use tonic::Code;

use crate::backup::vanish;
use crate::enrolment::{assert_opens, is_dead, join_as_itself, ready_in, stop_agent};
use crate::teams::granted;

async fn with_global_names() -> World {
    let world = crate::world().defaults().names(Names::Global).start().await;
    world.open_levels(&world.tenant, &["default"]).await;
    world
}

fn refuse_locks(world: &World) {
    let refusal = Fault::Refuse(Code::Internal);
    world
        .teleport
        .inject(Method::UpsertLock, refusal, usize::MAX);
}

/// Creates the next team's `prod`.
async fn successor(world: &World) -> Cluster<'_> {
    stop_agent(world, "mc-prod");
    let namespace = world.create_namespace("next").await;
    world.cluster_in(&namespace, "prod").create().await
}

async fn assert_has_no_values(world: &World, cluster: &Cluster<'_>) {
    cluster.access().exists().await;
    world.repaired_sentinel().await;
    for values in [cluster.agent_config(), cluster.agent_token()] {
        assert_eq!(values.get().await, None, "{values}");
    }
}

#[tokio::test]
async fn the_next_team_gets_no_agent_values_until_the_earlier_kubeconfigs_are_locked() {
    let world = with_global_names().await;
    let _berth = world.start_berth().await;
    let first = world.ready_cluster("prod").await;
    let (_, of_grant) = granted(&world, "ci", "prod").await;
    let kept = [first.kubeconfig().await, of_grant];
    refuse_locks(&world);
    first.delete().await;
    first.gone().await;

    let next = successor(&world).await;
    assert_has_no_values(&world, &next).await;
    next.reason("Ready", "NameReserved").await;

    world.teleport.clear_faults();
    next.agent_config().exists().await;
    assert!(kept.iter().all(|kubeconfig| is_dead(&world, kubeconfig)));
    join_as_itself(&world, &next).await;
    assert_opens(&world, &next.kubeconfig().await).await;
}

#[tokio::test]
async fn the_clusters_own_kubeconfig_holds_the_name_after_it_lost_its_finalizer() {
    let world = with_global_names().await;
    let berth = world.start_berth().await;
    let first = world.ready_cluster("prod").await;
    berth.stop().await;
    vanish(&first).await;
    refuse_locks(&world);
    let _berth = world.start_berth().await;
    first.secret().gone().await;

    let next = successor(&world).await;

    assert_has_no_values(&world, &next).await;
}

#[tokio::test]
async fn the_clusters_own_kubeconfig_holds_the_name_after_it_was_ignored() {
    let world = with_global_names().await;
    let _berth = world.start_berth().await;
    let first = world.ready_cluster("prod").await;
    refuse_locks(&world);
    first.label("berth.dev/ignore", Some("true")).await;
    first.secret().gone().await;
    vanish(&first).await;

    let next = successor(&world).await;

    assert_has_no_values(&world, &next).await;
}

async fn the_name_is_free_once_the_kubeconfig_has_expired(builder: Builder) {
    let world = builder.start().await;
    let brief = TimeDelta::seconds(8);
    world
        .teleport
        .configure(|settings| settings.max_ttl = brief)
        .unwrap();
    refuse_locks(&world);
    let _berth = world.start_berth().await;
    let first = ready_in(&world, &world.tenant, "prod").await;
    let kept = first.kubeconfig().await;
    first.delete().await;
    first.gone().await;

    let next = successor(&world).await;

    next.agent_config().exists().await;
    assert!(is_dead(&world, &kept));
}

#[tokio::test]
async fn a_kubeconfig_that_teleport_does_not_lock_holds_the_name_until_it_expires() {
    let builder = crate::world().defaults().names(Names::Global);
    the_name_is_free_once_the_kubeconfig_has_expired(builder).await;
}

#[tokio::test]
async fn a_kubeconfig_from_tbots_identity_holds_the_name_until_it_expires() {
    the_name_is_free_once_the_kubeconfig_has_expired(crate::world()).await;
}

#[tokio::test]
async fn the_same_namespace_has_its_name_back_at_once() {
    let world = with_global_names().await;
    let _berth = world.start_berth().await;
    let first = ready_in(&world, &world.tenant, "prod").await;
    let (_, kept) = granted(&world, "ci", "prod").await;
    refuse_locks(&world);
    first.delete().await;
    first.gone().await;
    stop_agent(&world, "mc-prod");

    ready_in(&world, &world.tenant, "prod").await;

    assert!(!is_dead(&world, &kept));
}
