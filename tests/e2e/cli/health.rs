//! What the commands make of the condition `Healthy`.

use serde_json::json;
use testbed::World;
use testbed::process::Output;
use testbed::world::{Cluster, WORLD_LABEL};

use super::{assert_mentions, failure, json_of, row};

async fn berth(world: &World, line: &[&str]) -> Output {
    world.cli().args(["-n", &world.tenant]).output(line).await
}

async fn health(cluster: &Cluster<'_>, reason: &str) -> String {
    let access = cluster.reason("Healthy", reason).await;
    access.condition("Healthy")["message"]
        .as_str()
        .unwrap()
        .into()
}

async fn assert_shown(world: &World, shown: &str, healthy: bool) {
    let table = berth(world, &["status"]).await.success();
    assert_eq!(row(&table, "a")[1..3], ["True", "Ready"]);
    assert_eq!(row(&table, "a").last(), Some(&shown));
    let detail = berth(world, &["status", "a"]).await.success();
    assert_eq!(row(&detail, "Health:")[1], shown);
    let report = json_of(&berth(world, &["status", "a", "-ojson"]).await.success());
    assert_eq!(report["healthy"], healthy);
    assert_eq!(report["healthReason"], shown);
}

#[tokio::test]
async fn a_lost_agent_is_shown_and_can_be_waited_out() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    let agent = cluster.join().await;
    berth(&world, &["wait", "a", "--healthy"]).await.success();
    assert_shown(&world, "Healthy", true).await;

    agent.leave(&world.teleport);
    let advice = health(&cluster, "AgentLost").await;
    assert_shown(&world, "AgentLost", false).await;
    let detail = berth(&world, &["status", "a"]).await.success();
    assert!(detail.ends_with(&format!("Next: {advice}\n")), "{detail}");
    berth(&world, &["wait", "a"]).await.success();

    let waiting = world
        .cli()
        .spawn(&["wait", "a", "--healthy", "-n", &world.tenant]);
    waiting.logged(&["waiting for Healthy: AgentLost"]).await;
    cluster.join().await;
    waiting.output().await.success();
}

#[tokio::test]
async fn a_status_that_is_stale_does_not_pass_for_healthy() {
    let world = crate::world().start().await;
    let operator = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    health(&cluster, "Healthy").await;
    operator.stop().await;

    let expired = json!({"kubeconfigExpiresAt": "2020-01-01T00:00:00Z"});
    cluster.access().patch_status(expired).await;
    assert_shown(&world, "KubeconfigExpired", false).await;
}

#[tokio::test]
async fn a_renewal_that_times_out_says_that_teleport_is_down() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    world.teleport.go_down();
    let renew = || berth(&world, &["renew", "a", "--timeout=0"]);
    failure(&renew().await, 3);
    health(&cluster, "TeleportUnreachable").await;

    assert_mentions(
        failure(&renew().await, 3),
        &["not renewed yet: TeleportUnreachable"],
    );
}

#[tokio::test]
async fn nothing_waits_for_a_cluster_out_of_scope_and_its_kubeconfig_is_still_printed() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    world
        .namespace(&world.tenant)
        .label(WORLD_LABEL, None)
        .await;
    health(&cluster, "OutOfScope").await;

    assert_shown(&world, "OutOfScope", false).await;
    for (line, code) in [(&["wait", "a", "--healthy"][..], 4), (&["renew", "a"], 1)] {
        assert_mentions(
            failure(&berth(&world, line).await, code),
            &["--namespace-selector"],
        );
    }
    let printed = berth(&world, &["kubeconfig", "a"]).await.success();
    assert_eq!(printed, cluster.kubeconfig().await);
}
