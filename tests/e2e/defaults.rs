//! What berth gives out, and what it takes back, when nobody has set anything.

use serde_json::json;
use testbed::World;
use testbed::world::{Cluster, Launch};

use crate::backup::vanish;
use crate::enrolment::{agent_token, assert_opens, message, opens, ready_in, stop_agent};
use crate::teams::{REVOKE, echoes, gets_locked, granted, open_to_grants, replacement};

#[tokio::test]
async fn a_cluster_and_nothing_else_gives_a_kubeconfig_that_can_be_revoked() {
    let world = crate::world().defaults().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let leaked = cluster.kubeconfig().await;
    assert_opens(&world, &leaked).await;

    cluster.annotate(REVOKE, Some("1")).await;

    let access = cluster.condition("Revoked").await;
    assert!(!opens(&world, &leaked).await);
    assert_eq!(access["status"]["revocation"], json!(null));
    assert_opens(&world, &replacement(&cluster.secret(), &leaked).await).await;
    echoes(&cluster.access(), "1").await;
    let access = cluster.condition("Healthy").await;
    assert_eq!(access["status"]["health"], json!(null));
}

#[tokio::test]
async fn deleting_a_grant_and_closing_a_level_lock_their_kubeconfigs() {
    let world = open_to_grants(crate::world()).await;
    let _berth = world.start_berth().await;
    let own = world.ready_cluster("prod").await.kubeconfig().await;
    let (deleted, of_deleted) = granted(&world, "deleted", "prod").await;
    let (_, of_closed) = granted(&world, "closed", "prod").await;

    deleted.delete().await;
    gets_locked(&world, &of_deleted).await;
    assert!(!opens(&world, &of_deleted).await);
    assert_opens(&world, &of_closed).await;

    let namespace = world.namespace(&world.tenant);
    namespace.label("level.berth.dev/default", None).await;
    gets_locked(&world, &of_closed).await;
    assert!(!opens(&world, &of_closed).await);
    assert_opens(&world, &own).await;
}

/// The roles of all of the Cluster's tokens in Teleport, sorted.
fn roles_of(world: &World, cluster: &Cluster) -> Vec<String> {
    let tokens = world.teleport.tokens_of(&cluster.teleport_name());
    let mut roles: Vec<String> = tokens.into_iter().flat_map(|token| token.roles).collect();
    roles.sort();
    roles
}

async fn asking_for_applications<'w>(world: &'w World, name: &str) -> Cluster<'w> {
    let cluster = world.cluster(name);
    cluster.install_agent().await;
    let values = json!({"data": {"values": "teleport-kube-agent: {roles: 'kube,app'}"}});
    cluster.user_values().create(values).await;
    cluster.create().await
}

#[tokio::test]
async fn only_the_administrator_gives_out_tokens_for_nodes_and_applications() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;

    let plain = world.ready_cluster("plain").await;
    assert_eq!(roles_of(&world, &plain), ["Kube"]);
    assert_eq!(plain.node_token().get().await, None);
    let status = &plain.access().exists().await["status"];
    assert_eq!(status["nodeTokenSecretRef"], json!(null));

    let refused = asking_for_applications(&world, "refused").await;
    let access = refused.reason("AgentConfigured", "AgentRoleRefused").await;
    assert!(message(&access, "AgentConfigured").contains("--agent-roles"));
    refused.condition("TokensReady").await;
    assert_eq!(roles_of(&world, &refused), ["Kube"]);

    berth.stop().await;
    let flags = ["--node-token", "--agent-roles=kube,app"];
    let _berth = world.berth().args(flags).start().await;
    let allowed = asking_for_applications(&world, "allowed").await;
    allowed.condition("TokensReady").await;
    assert_eq!(roles_of(&world, &allowed), ["App", "Kube", "Node"]);
}

/// Leaves a token in Teleport that nothing in Kubernetes knows of, and returns it.
async fn orphan(world: &World, name: &str) -> String {
    let berth = world.start_berth().await;
    let cluster = ready_in(world, &world.tenant, name).await;
    let token = agent_token(&cluster).await;
    let ledger = cluster.ledger().await;
    berth.stop().await;
    vanish(&cluster).await;
    ledger.delete().await;
    stop_agent(world, &cluster.teleport_name());
    token
}

async fn assert_only_its_own_gc_revokes(world: &World, other: Launch, name: &str) {
    let token = orphan(world, name).await;

    other.output(&["gc", "--yes"]).await.success();
    assert!(world.teleport.token(&token).is_some());

    world.berth().output(&["gc", "--yes"]).await.success();
    assert_eq!(world.teleport.token(&token), None);
}

#[tokio::test]
async fn gc_leaves_the_tokens_of_another_management_cluster_with_the_same_name() {
    let world = crate::world().defaults().start().await;
    let twin = crate::world().twin_of(&world).start().await;
    assert_only_its_own_gc_revokes(&world, twin.berth(), "beside-a-twin").await;
}

#[tokio::test]
async fn gc_leaves_the_tokens_of_a_berth_in_another_namespace() {
    let world = crate::world().defaults().start().await;
    let namespace = world.create_namespace("second-berth").await;
    let second = world
        .berth()
        .env("BERTH_NAMESPACE", &namespace)
        .env("BERTH_OUTPUT_NAMESPACE", &namespace);
    assert_only_its_own_gc_revokes(&world, second, "beside-a-second").await;
}
