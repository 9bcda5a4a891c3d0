//! What a tenant writes in its own namespace has no say over another cluster.

use serde_json::{Value, json};
use testbed::World;
use testbed::teleport::Token;
use testbed::world::{Cluster, Snapshot};

use super::{NESTED, agent_token, assert_one_token_per_purpose, node_token, published_tokens};
use crate::world;

/// Everything that a cluster has, in Kubernetes and in Teleport.
async fn belongings(world: &World, cluster: &Cluster<'_>) -> (Vec<Snapshot>, Vec<Token>) {
    let mut objects = Vec::new();
    for object in [
        cluster.secret(),
        cluster.ledger().await,
        cluster.node_token(),
        cluster.agent_token(),
        cluster.agent_config(),
        cluster.agent_helm_release(),
    ] {
        objects.push(object.get().await.unwrap());
    }
    (objects, world.teleport.tokens_of(&cluster.teleport_name()))
}

fn labels(role: &str, cluster: &Cluster<'_>) -> Value {
    json!({
        "berth.dev/role": role,
        "berth.dev/cluster-name": cluster.name,
        "berth.dev/cluster-namespace": cluster.namespace,
    })
}

#[tokio::test]
async fn tokens_written_into_a_tenants_secrets_are_neither_kept_nor_created_nor_revoked() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let neighbour = world.ready_cluster("neighbour").await;
    let before = belongings(&world, &neighbour).await;
    let theirs = node_token(&neighbour).await;
    let chosen = "0123456789abcdef0123456789abcdef";

    // As after a restore, the Secrets are there before their Cluster.
    let cluster = world.cluster_in(&world.create_namespace("other").await, "a");
    let values = json!({NESTED: {"authToken": chosen}}).to_string();
    for (secret, role, data) in [
        (
            cluster.node_token(),
            "node-token",
            json!({"joinToken": theirs}),
        ),
        (
            cluster.agent_token(),
            "agent-token",
            json!({"values": values}),
        ),
    ] {
        secret
            .create(json!({"metadata": {"labels": labels(role, &cluster)}, "stringData": data}))
            .await;
    }
    let cluster = cluster.create().await;
    assert_one_token_per_purpose(&world, &cluster).await;
    assert_ne!(agent_token(&cluster).await, chosen);
    assert_eq!(world.teleport.token(chosen), None);

    let own = node_token(&cluster).await;
    let overwrite = json!({"stringData": {"joinToken": theirs}});
    cluster.node_token().patch(overwrite.clone()).await;
    cluster
        .node_token()
        .until("is repaired", |now| {
            now.data("joinToken").as_ref() == Some(&own)
        })
        .await;

    cluster.node_token().patch(overwrite).await;
    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(world.teleport.tokens_of("mc-a"), []);
    assert_eq!(belongings(&world, &neighbour).await, before);
}

#[tokio::test]
async fn labels_that_name_another_cluster_get_nothing_of_it() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let neighbour = world.ready_cluster("neighbour").await;
    let before = belongings(&world, &neighbour).await;
    let namespace = world.create_namespace("other").await;

    let mut lookalikes = Vec::new();
    for (original, role) in [
        (neighbour.secret(), "kubeconfig"),
        (neighbour.ledger().await, "ledger"),
        (neighbour.node_token(), "node-token"),
        (neighbour.agent_token(), "agent-token"),
    ] {
        let secret = world.secret(&namespace, &original.name);
        let created = secret
            .create(json!({"metadata": {"labels": labels(role, &neighbour)}}))
            .await;
        lookalikes.push((secret, created));
    }
    let cluster = world.cluster_in(&namespace, "a").create().await;
    cluster.join().await;
    cluster.condition("Ready").await;
    let revisions = cluster.node_token().record().await;
    cluster
        .node_token()
        .patch(json!({"metadata": {"labels": labels("node-token", &neighbour)}}))
        .await;
    world.repaired_sentinel().await;
    cluster.delete().await;
    cluster.gone().await;

    let theirs = published_tokens(&neighbour).await;
    for secret in revisions.all().await.iter().flatten() {
        assert!(!theirs.contains(&secret.data("joinToken").unwrap()));
    }
    for (secret, created) in lookalikes {
        assert_eq!(secret.get().await, Some(created));
    }
    assert_eq!(belongings(&world, &neighbour).await, before);
}
