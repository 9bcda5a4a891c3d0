//! `berth status`.

use serde_json::{Value, json};

use super::{assert_mentions, failure, json_of, row};

#[tokio::test]
async fn it_shows_the_fleet_and_each_clusters_next_step() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    world.ready_cluster("done").await;
    let stuck = world.create_cluster("stuck").await;
    stuck.install_agent().await;
    stuck.condition("TokensReady").await;
    let access = stuck.reason("Ready", "AgentNotJoined").await;
    let ignored = json!({"metadata": {"labels": {"berth.dev/ignore": "true"}}});
    world.cluster("ignored").create_with(ignored).await;
    world
        .cluster("paused")
        .create_with(json!({"spec": {"paused": true}}))
        .await;
    let status = async |args: &[&str]| {
        world
            .cli()
            .args(args)
            .output(&["status", "-n", &world.tenant])
            .await
    };

    let table = status(&[]).await.success();
    assert_eq!(
        row(&table, "NAME")[1..],
        ["READY", "REASON", "KUBECONFIG", "TOKENS", "AGE"]
    );
    assert_eq!(
        row(&table, "done")[1..5],
        ["True", "Ready", "23h59m", "left"]
    );
    assert_eq!(row(&table, "stuck")[1..4], ["False", "AgentNotJoined", "-"]);
    assert_eq!(row(&table, "ignored")[1..3], ["False", "NoStatus"]);
    assert_eq!(row(&table, "paused")[1..3], ["False", "Paused"]);
    let everywhere = status(&["-A"]).await.success();
    assert_eq!(row(&everywhere, &world.tenant)[1], "done");

    let timeline = status(&["stuck"]).await.success();
    assert_eq!(row(&timeline, "tokens").len(), 4);
    assert_eq!(row(&timeline, "agent_joined")[1..], ["not", "yet"]);
    let advice = access.condition("Ready")["message"].as_str().unwrap();
    assert!(
        timeline.ends_with(&format!("Next: {advice}\n")),
        "{timeline}"
    );

    let json = json_of(&status(&["done", "-o", "json"]).await.success());
    let yaml: Value = serde_saphyr::from_str(&status(&["-o", "yaml"]).await.success()).unwrap();
    assert_eq!(json["ready"], true);
    assert_eq!(json["status"]["teleportName"], "mc-done");
    assert_eq!(yaml[0], json);

    assert_mentions(
        failure(&status(&["absent"]).await, 1),
        &["no Cluster absent", &world.tenant],
    );
}
