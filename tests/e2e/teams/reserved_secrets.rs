//! A grant never holds a Secret that a Cluster of its namespace needs.

use serde_json::json;
use testbed::World;
use testbed::world::Grant;

use super::open_to_grants;
use crate::enrolment::message;

/// A grant of the Cluster `prod` that asks for this Secret.
async fn asking_for(world: &World, secret: &str) -> Grant {
    let mut grant = world.grant(&format!("wants-{secret}"));
    let spec = json!({"clusterName": "prod", "secret": {"name": secret}});
    grant.create(json!({"spec": spec})).await;
    grant.secret = world.secret(&world.tenant, secret);
    grant
}

#[tokio::test]
async fn a_grant_is_refused_the_secrets_of_every_cluster_beside_it() {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.start_berth().await;
    world.ready_cluster("prod").await;
    world.create_cluster("staging").await.state("pending").await;

    for name in [
        "staging-kubeconfig",
        "staging-sa",
        "staging-ca",
        "staging-user-kubeconfig",
        "staging-teleport-join-token",
        "prod-user-kubeconfig",
    ] {
        let revisions = world.secret(&world.tenant, name).record().await;
        let grant = asking_for(&world, name).await;
        let refusal = grant.reason("Ready", "GrantInvalid").await;
        assert!(message(&refusal, "Ready").contains(name));
        assert_eq!(revisions.all().await, [None], "{name}");
    }

    // A grant's own name is the default for its Secret.
    let named = world
        .grant("staging-kubeconfig")
        .ask("prod", "default")
        .await;
    named.reason("Ready", "GrantInvalid").await;
    assert_eq!(named.secret.get().await, None);
}

#[tokio::test]
async fn a_cluster_in_another_namespace_reserves_nothing() {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.start_berth().await;
    let elsewhere = world.create_namespace("other").await;
    let stranger = world.cluster_in(&elsewhere, "staging").create().await;
    stranger.state("pending").await;
    world.ready_cluster("prod").await;

    let grant = asking_for(&world, "staging-kubeconfig").await;

    grant.kubeconfig().await;
}

#[tokio::test]
async fn a_grant_yields_its_secret_to_a_cluster_that_comes_later() {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.start_berth().await;
    world.ready_cluster("prod").await;
    let grant = asking_for(&world, "staging-kubeconfig").await;
    grant.kubeconfig().await;

    let staging = world.create_cluster("staging").await;

    grant.secret.gone().await;
    grant.reason("Ready", "GrantInvalid").await;
    staging.provision().await;
    let of_cluster_api = staging.admin_kubeconfig().exists().await;
    assert_eq!(of_cluster_api["type"], "cluster.x-k8s.io/secret");
    world.repaired_sentinel().await;
    assert_eq!(grant.secret.get().await, Some(of_cluster_api));
}
