//! How the join token reaches the agent, and where it never stands.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use testbed::Crd;
use testbed::installers::{Installer, Pod};
use testbed::proxy::Match;

use super::{CAAPH_LABEL, Stack, set_user_values};
use crate::enrolment::agent_token;

with_each_installer!(
    each_new_token_reaches_the_agent_and_none_stands_in_a_custom_resource,
    a_token_that_is_kept_in_the_config_map_stands_in_no_custom_resource,
);

/// Neither in what berth ever wrote to one, nor in what the installer made of that, nor in the log.
async fn assert_confined(stack: &Stack, log: String, tokens: &[&str]) {
    let (world, mut texts) = (&stack.world, vec![log]);
    let is_custom = |resource: &str| !["secrets", "configmaps"].contains(&resource);
    let writes = Match::writes().when(move |found| is_custom(&found.resource));
    let writes = world.api.requests(writes);
    texts.extend(writes.iter().map(|found| found.json().to_string()));
    for crd in stack.installer.crds() {
        let objects = world.list(crd.resource(), &world.tenant).await;
        let is_unused = (stack.installer, *crd) == (Installer::Flux, Crd::ClusterResourceSet);
        assert_eq!(objects.is_empty(), is_unused, "{crd:?}");
        texts.extend(objects.iter().map(|found| found.to_string()));
    }
    for token in tokens {
        let encoded = BASE64_STANDARD.encode(&token[..30]);
        let holds_it = |text: &String| text.contains(token) || text.contains(&encoded);
        assert!(!texts.iter().any(holds_it));
    }
}

async fn each_new_token_reaches_the_agent_and_none_stands_in_a_custom_resource(
    installer: Installer,
) {
    let stack = Stack::start(installer).await;
    let berth = stack.berth().start().await;
    let (cluster, workload) = stack.ready("a").await;
    let first = workload.joined().await.agent.auth_token;

    cluster.annotate("berth.dev/renew", Some("1")).await;
    let is_new = |pod: &Pod| pod.agent.auth_token != first;
    let pod = workload.until("has a new token", is_new).await;
    let second = pod.agent.auth_token;
    assert!(second == agent_token(&cluster).await);

    // A new role needs a new join, which no earlier token allows.
    let apps = json!({"apps": [{"name": "grafana", "uri": "http://grafana"}]});
    set_user_values(&cluster, apps).await;
    let serves_apps = |pod: &Pod| pod.agent.roles == "kube,app";
    let pod = workload.until("serves apps", serves_apps).await;
    let third = pod.agent.auth_token;
    assert!(third != second);

    stack.controllers.settle().await;
    cluster.condition("AgentConfigured").await;
    assert_confined(&stack, berth.logs(), &[&first, &second, &third]).await;
}

async fn a_token_that_is_kept_in_the_config_map_stands_in_no_custom_resource(installer: Installer) {
    let stack = Stack::start(installer).await;
    let launch = stack.berth().args(["--agent-token-in=configmap"]);
    let berth = launch.start().await;

    let (cluster, workload) = stack.ready("a").await;

    assert_eq!(cluster.agent_token().get().await, None);
    let token = workload.joined().await.agent.auth_token;
    assert_confined(&stack, berth.logs(), &[&token]).await;
}

#[tokio::test]
async fn a_label_copied_from_another_cluster_is_corrected_before_it_draws_that_ones_token() {
    let stack = Stack::start(Installer::Caaph).await;
    let _berth = stack.berth().start().await;
    let (original, _) = stack.ready("original").await;
    let labels = &original.exists().await["metadata"]["labels"];
    assert_eq!(labels[CAAPH_LABEL], "original");

    let body = json!({"metadata": {"labels": labels}});
    let copy = stack.world.cluster("copy").create_with(body).await;
    copy.until("has its own label", |now| {
        now.label(CAAPH_LABEL) == Some("copy")
    })
    .await;
    copy.boot().await;

    copy.condition("Ready").await;
    let agent = stack.controllers.workload(&copy).await.joined().await.agent;
    assert_eq!(agent.kube_cluster_name, "mc-copy");
    assert!(agent.auth_token == agent_token(&copy).await);
}
