//! With CAAPH, Cluster API itself delivers the token, and CAAPH reads what the providers make.

use serde_json::json;
use testbed::eventually;
use testbed::installers::{Installer, Workload};
use testbed::world::{Cluster, Snapshot};

use super::{CHART, Stack, complaint, with_control_plane};
use crate::enrolment::agent_token;

const NAMESPACE: &str = "teleport-agent";

async fn token_in(workload: &Workload) -> Option<String> {
    let secret = workload.object("v1/Secret", NAMESPACE, "teleport-kube-agent-join-token");
    secret.get().await?.data("auth-token")
}

async fn boot(stack: &Stack, cluster: &Cluster<'_>) -> Workload {
    cluster.provision_with_control_plane().await;
    cluster.boot().await;
    stack.controllers.workload(cluster).await
}

/// Deletes the Cluster and makes it again before Cluster API has seen it gone.
async fn replace<'a>(stack: &'a Stack, old: &Cluster<'_>) -> Cluster<'a> {
    const HOLD: &str = "example.com/hold";
    let mut finalizers = old.exists().await["metadata"]["finalizers"].clone();
    finalizers.as_array_mut().unwrap().push(HOLD.into());
    let held = json!({"metadata": {"finalizers": finalizers}});
    old.patch(held).await;
    old.admin_kubeconfig().delete().await;
    old.delete().await;
    let is_only_held = |now: &Snapshot| now["metadata"]["finalizers"] == json!([HOLD]);
    old.until("is only held", is_only_held).await;

    let replacing = async {
        old.patch(json!({"metadata": {"finalizers": null}})).await;
        stack.world.create_cluster(&old.name).await
    };
    stack.controllers.unnoticed(replacing).await
}

#[tokio::test]
async fn a_successors_token_never_goes_over_a_connection_to_its_predecessor() {
    let stack = Stack::on(crate::world().defaults(), Installer::Caaph).await;
    let _berth = stack.berth().start().await;
    let old = stack.world.create_cluster("a").await;
    let old_workload = boot(&stack, &old).await;
    let old_token = old_workload.joined().await.agent.auth_token;
    stack.installed(&old_workload).await;

    let new = replace(&stack, &old).await;
    let workload = boot(&stack, &new).await;
    let uid = new.exists().await.uid().to_owned();
    let set = new.join_resource_set();
    let has_tried = |now: &Snapshot| {
        now.label("berth.dev/cluster-uid") == Some(&uid)
            && !now.condition("ResourcesApplied").is_null()
    };
    set.until("has been tried", has_tried).await;
    stack.controllers.settle().await;
    assert!(token_in(&old_workload).await == Some(old_token.clone()));
    set.backdate().await;
    complaint(&new, "AgentReleaseFailed", "Restart Cluster API").await;

    let controllers = &stack.controllers;
    controllers.restart_cluster_api(&stack.world, None).await;
    new.condition("Ready").await;
    stack.installed(&workload).await;
    new.condition("AgentConfigured").await;
    assert!(token_in(&workload).await == Some(agent_token(&new).await));
    assert!(token_in(&old_workload).await == Some(old_token));
    let role = |name| workload.object("rbac.authorization.k8s.io/v1/Role", NAMESPACE, name);
    role(CHART).exists().await;
    role(&format!("{CHART}-{uid}")).gone().await;
}

#[tokio::test]
async fn a_filtered_cluster_api_delivers_the_tokens_of_a_cluster_in_a_shard() {
    let stack = Stack::on(crate::world().defaults(), Installer::Caaph).await;
    let world = &stack.world;
    let controllers = &stack.controllers;
    controllers.restart_cluster_api(world, Some("capi")).await;
    let flags = ["--shard=a", "--shards=a,b", "--watch-filter=capi"];
    let _berth = stack.berth().args(flags).start().await;
    let labels = json!({"cluster.x-k8s.io/watch-filter": "capi", "berth.dev/shard": "a"});
    let body = json!({"metadata": {"labels": labels}});

    let cluster = world.cluster("prod").create_with(body).await;
    cluster.boot().await;

    cluster.condition("Ready").await;
    let workload = controllers.workload(&cluster).await;
    let first = workload.joined().await.agent.auth_token;
    cluster.annotate("berth.dev/renew", Some("1")).await;
    let renewed = workload.until("has a new token", |pod| pod.agent.auth_token != first);
    renewed.await;
    eventually("the viewers' binding", async || {
        let kind = "rbac.authorization.k8s.io/v1/ClusterRoleBinding";
        workload.find(kind, "", "berth-viewers").await
    })
    .await;

    cluster.admin_kubeconfig().delete().await;
    cluster.delete().await;
    cluster.join_resource_set().gone().await;
}

#[tokio::test]
async fn a_control_plane_that_caaph_cannot_read_for_a_while_fails_no_wait() {
    let stack = Stack::start(Installer::Caaph).await;
    let body = with_control_plane("RKE2ControlPlane");
    let cluster = stack.world.cluster("a").create_with(body).await;
    cluster.boot().await;
    cluster.control_plane().await.unwrap().delete().await;
    let states = cluster.secret().record().await;
    let _berth = stack.berth().start().await;

    complaint(&cluster, "AgentReleaseFailed", "ValueParsingFailed").await;
    cluster.boot().await;

    cluster.state("ready").await;
    for secret in states.all().await.into_iter().flatten() {
        assert_ne!(secret.state(), Some("failed"));
    }
}
