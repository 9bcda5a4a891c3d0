//! `berth wait` does not end on a status that is older than what it depends on.

use testbed::World;
use testbed::proxy::Match;
use testbed::world::{Berth, Launch};

use super::{assert_mentions, failure};
use crate::teams::REVOKE;

const LEVEL: &str = "level.berth.dev/default";

fn wait(world: &World, subject: &str) -> Launch {
    world.cli().args([subject, "--print", "-n", &world.tenant])
}

async fn start_berth(world: &World) -> Berth {
    world.berth().endpoint(world.plane.admin()).start().await
}

#[tokio::test]
async fn a_level_that_was_just_opened_or_closed_is_waited_for() {
    let world = crate::world().defaults().start().await;
    let namespace = world.namespace(&world.tenant);
    let berth = start_berth(&world).await;
    world.ready_cluster("prod").await;
    let grant = world.grant("ci").ask("prod", "default").await;
    grant.reason("Ready", "LevelClosed").await;
    berth.stop().await;

    namespace.label(LEVEL, Some("true")).await;
    let waiting = wait(&world, "--grant=ci").spawn(&["wait"]);
    waiting.logged(&["labels have changed"]).await;
    let berth = start_berth(&world).await;
    assert_eq!(waiting.output().await.success(), grant.kubeconfig().await);
    berth.stop().await;

    namespace.label(LEVEL, None).await;
    let waiting = wait(&world, "--grant=ci").spawn(&["wait"]);
    waiting.logged(&["labels have changed"]).await;
    let _berth = start_berth(&world).await;
    assert_mentions(failure(&waiting.output().await, 4), &["LevelClosed"]);
}

#[tokio::test]
async fn a_job_that_cannot_read_the_namespace_gives_berth_time_to_take_a_failure_back() {
    let world = crate::world().defaults().start().await;
    let _berth = start_berth(&world).await;
    world.ready_cluster("prod").await;
    let grant = world.grant("ci").ask("prod", "default").await;
    grant.reason("Ready", "LevelClosed").await;
    let denied = world
        .api
        .inject(Match::any().resource("namespaces").fail(403));

    let waiting = wait(&world, "--grant=ci").spawn(&["wait"]);
    waiting.logged(&["to be confirmed: LevelClosed"]).await;
    world.open_levels(&world.tenant, &["default"]).await;

    assert_eq!(waiting.output().await.success(), grant.kubeconfig().await);
    assert!(denied.hits() > 0);
}

#[tokio::test]
async fn a_kubeconfig_that_is_to_be_revoked_is_not_handed_out() {
    let world = crate::world().defaults().start().await;
    let berth = start_berth(&world).await;
    let prod = world.ready_cluster("prod").await;
    let old = prod.kubeconfig().await;
    berth.stop().await;

    prod.annotate(REVOKE, Some("1")).await;
    let waiting = wait(&world, "prod").spawn(&["wait"]);
    waiting.logged(&["revoke to be carried out"]).await;
    let _berth = start_berth(&world).await;

    assert_ne!(waiting.output().await.success(), old);
}
