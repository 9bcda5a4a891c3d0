//! Enrolling clusters in Teleport, and the credentials that follow.

mod agent_identity;
mod agent_joining;
mod agent_references;
mod agent_values;
mod agent_verdicts;
mod dialing;
mod direct_source;
mod identity;
mod interruptions;
mod outage;
mod reachable;
mod secrecy;
mod tbot_source;
mod tenants;
mod tokens;

use std::collections::BTreeSet;

use chrono::Utc;
use serde_json::Value;
use testbed::agent::Agent;
use testbed::teleport::Claims;
use testbed::world::{Berth, Cluster, Snapshot};
use testbed::{World, eventually};

/// A version of the agent's chart that reads its values under its own name.
const CHART: &str = "0.11.0";
const NESTED: &str = "teleport-kube-agent";
const RENEW: &str = "berth.dev/renew";

/// Creates a Cluster whose agent joins at once, without waiting for its values.
pub async fn joined<'w>(world: &'w World, name: &str) -> Cluster<'w> {
    let cluster = world.create_cluster(name).await;
    cluster.force_join().await;
    cluster
}

fn values(object: &Snapshot) -> Value {
    object.yaml("values")
}

pub async fn node_token(cluster: &Cluster<'_>) -> String {
    cluster
        .node_token()
        .exists()
        .await
        .data("joinToken")
        .unwrap()
}

pub async fn agent_token(cluster: &Cluster<'_>) -> String {
    let values = values(&cluster.agent_token().exists().await);
    let token = values[NESTED]["authToken"]
        .as_str()
        .or(values["authToken"].as_str());
    token.unwrap().into()
}

pub async fn published_tokens(cluster: &Cluster<'_>) -> BTreeSet<String> {
    [node_token(cluster).await, agent_token(cluster).await].into()
}

pub fn live_tokens(world: &World, cluster: &Cluster<'_>) -> BTreeSet<String> {
    let tokens = world.teleport.tokens_of(&cluster.teleport_name());
    tokens.into_iter().map(|token| token.name).collect()
}

/// Teleport holds the two tokens that are published, and no other.
pub async fn assert_one_token_per_purpose(world: &World, cluster: &Cluster<'_>) {
    cluster.condition("TokensReady").await;
    let published = published_tokens(cluster).await;
    assert_eq!(published.len(), 2);
    assert_eq!(live_tokens(world, cluster), published);
}

/// Waits for a kubeconfig other than `old`.
pub async fn next_kubeconfig(cluster: &Cluster<'_>, old: &str) -> String {
    let differs = |now: &Snapshot| now.kubeconfig().is_some_and(|new| new != old);
    let secret = cluster
        .secret()
        .until("has a new kubeconfig", differs)
        .await;
    secret.kubeconfig().unwrap()
}

/// Counts passes with one result, which leaves out those over other worlds' objects.
async fn passes(berth: &Berth, result: &str) -> u64 {
    berth
        .metrics()
        .await
        .count("berth_reconcile_duration_seconds", &[("result", result)])
}

pub fn claims(kubeconfig: &str) -> Claims {
    Claims::of_kubeconfig(kubeconfig).unwrap()
}

pub fn message(access: &Snapshot, condition: &str) -> String {
    access.condition(condition)["message"]
        .as_str()
        .unwrap()
        .into()
}

/// Real kubectl gets through Teleport to the API server.
pub async fn assert_opens(world: &World, kubeconfig: &str) {
    let path = format!("/api/v1/namespaces/{}", world.tenant);
    let reply = world.kubectl_as(kubeconfig, &["get", "--raw", &path]).await;
    assert!(reply.success().contains(&world.tenant));
}

/// Whether real kubectl gets through Teleport to the API server.
pub async fn opens(world: &World, kubeconfig: &str) -> bool {
    let reply = world
        .kubectl_as(kubeconfig, &["get", "--raw", "/api"])
        .await;
    reply.status.success()
}

/// Whether Teleport would refuse it at any cluster, because it is locked or has expired.
pub fn is_dead(world: &World, kubeconfig: &str) -> bool {
    let claims = claims(kubeconfig);
    world.teleport.is_locked(&claims) || claims.expires <= Utc::now()
}

/// Stops every replica of the agent with this name in Teleport.
pub fn stop_agent(world: &World, name: &str) {
    for host in world.teleport.hosts(name) {
        world.teleport.leave(name, &host);
    }
}

/// Creates a Cluster in this namespace, has its agent join, and waits until it is Ready.
pub async fn ready_in<'w>(world: &'w World, namespace: &str, name: &str) -> Cluster<'w> {
    let cluster = world.cluster_in(namespace, name).create().await;
    cluster.condition("TokensReady").await;
    join_as_itself(world, &cluster).await;
    cluster.condition("Ready").await;
    cluster
}

/// Has the agent join once its values are this Cluster's, from a host that no other Cluster has.
pub async fn join_as_itself(world: &World, cluster: &Cluster<'_>) -> Agent {
    let uid = cluster.exists().await.uid().to_owned();
    cluster.install_agent().await;
    let release = cluster.agent_helm_release();
    eventually("the agent to join", async || {
        let agent = Agent::install(&world.client, &release.namespace, &release.name).await;
        let agent = agent.map_err(|error| format!("{error:#}"))?;
        if agent.labels.get("berth.dev/cluster-uid") != Some(&uid) {
            return Err("the values are those of an earlier Cluster".to_owned());
        }
        let joined = agent.join_as(&world.teleport, std::slice::from_ref(&uid));
        joined.map_err(|error| format!("{error:#}"))?;
        Ok(agent)
    })
    .await
}
