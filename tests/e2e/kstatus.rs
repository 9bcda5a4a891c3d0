//! Flux and Helm judge both kinds by the rules of kstatus.

use serde_json::json;
use testbed::world::Snapshot;

use crate::teams::open_to_grants;

/// The first rule that applies decides, and an object that says nothing counts as ready.
fn kstatus(object: &Snapshot) -> &'static str {
    let observed = &object["status"]["observedGeneration"];
    let ready = &object.condition("Ready")["status"];
    if !observed.is_null() && *observed != object["metadata"]["generation"] {
        "InProgress"
    } else if object.condition("Stalled")["status"] == "True" {
        "Failed"
    } else if ready.is_null() || ready == "True" {
        "Current"
    } else {
        "InProgress"
    }
}

#[tokio::test]
async fn a_grant_is_current_only_with_a_kubeconfig_and_fails_when_waiting_will_not_help() {
    let world = open_to_grants(crate::world()).await;
    let grant = world.grant("ci").ask("prod", "viewer").await;
    assert_eq!(kstatus(&grant.exists().await), "InProgress");

    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("prod").await;
    assert_eq!(kstatus(&cluster.access().exists().await), "InProgress");
    assert_eq!(
        kstatus(&grant.reason("Ready", "LevelClosed").await),
        "Failed"
    );

    world.open_levels(&world.tenant, &["viewer"]).await;
    cluster.join().await;
    assert_eq!(kstatus(&grant.reason("Ready", "Ready").await), "Current");
    assert_eq!(kstatus(&cluster.condition("Ready").await), "Current");
    let listed = world.kubectl(&["get", "berth", "-n", &world.tenant]).await;
    assert!(listed.success().contains("kubeconfiggrant.berth.dev/ci"));

    grant.patch(json!({"spec": {"level": "admin"}})).await;
    let refused = grant.reason("Ready", "LevelUnavailable").await;
    let message = refused.condition("Ready")["message"].as_str().unwrap();
    assert!(
        message.contains("only: default, viewer") && message.contains("accessLevels"),
        "{message}"
    );
}

#[tokio::test]
async fn a_ttl_in_days_is_refused_with_the_units_that_are_allowed() {
    let world = open_to_grants(crate::world()).await;
    let grant = json!({
        "apiVersion": "berth.dev/v1alpha1", "kind": "KubeconfigGrant",
        "metadata": {"name": "ci", "namespace": world.tenant},
        "spec": {"clusterName": "prod", "ttl": "1d"},
    });
    let file = world.files.write("grant.json", grant.to_string()).unwrap();
    let refused = world
        .kubectl(&["create", "-f", file.to_str().unwrap()])
        .await;
    assert!(
        refused.stderr.contains("in the units h, m and s"),
        "{}",
        refused.stderr
    );
    assert!(!refused.stderr.contains("protobuf"), "{}", refused.stderr);
}
