//! What the agent gets of the fleet's values, the Cluster's, and berth's own.

use serde_json::json;
use testbed::installers::{Action, Installer, Pod};

use super::{Stack, both, complaint, set_user_values};
use crate::enrolment::agent_token;

with_each_installer!(
    the_clusters_values_win_over_the_fleets_and_its_identity_over_both,
    no_value_becomes_a_template,
    unreadable_values_are_named_and_leave_the_agent_as_it_is,
);

fn label<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    pod.agent.labels.get(key).map(String::as_str)
}

async fn the_clusters_values_win_over_the_fleets_and_its_identity_over_both(installer: Installer) {
    let stack = Stack::start(installer).await;
    let fleet = stack.fleet_values(json!({
        "labels": {"tier": "fleet", "region": "eu", "berth.dev/management-cluster": "fleet"},
        "proxyAddr": "fleet.invalid:443",
    }));
    let flags = [&fleet, "--copy-label=env"];
    let _berth = stack.berth().args(flags).start().await;
    let (cluster, workload) = stack.ready("a").await;
    assert_eq!(label(&workload.joined().await, "tier"), Some("fleet"));

    cluster.label("env", Some("007")).await;
    let values = json!({
        "labels": {"tier": "own", "env": "own", "berth.dev/cluster-uid": "own"},
        "kubeClusterName": "own",
        "authToken": "own",
        "joinParams": {"method": "iam", "tokenName": "own"},
    });
    set_user_values(&cluster, values).await;
    let has_both =
        |found: &Pod| (label(found, "tier"), label(found, "env")) == (Some("own"), Some("007"));
    let pod = workload.until("has the Cluster's values", has_both).await;
    let uid = cluster.exists().await.uid().to_owned();
    assert_eq!(label(&pod, "region"), Some("eu"));
    assert_eq!(label(&pod, "berth.dev/management-cluster"), Some("mc"));
    assert_eq!(label(&pod, "berth.dev/cluster-uid"), Some(&*uid));
    assert_eq!(pod.agent.kube_cluster_name, "mc-a");
    assert!(pod.agent.auth_token == agent_token(&cluster).await);

    // Flux does not watch this ConfigMap, and its interval does not pass here.
    let tier = |tier| both(json!({"labels": {"tier": tier}}));
    for (data, expected) in [
        (json!({"values": tier("edited")}), "edited"),
        (json!({"values": null, "any": tier("only")}), "only"),
        (json!({"values.yaml": tier("habit")}), "habit"),
    ] {
        cluster.user_values().patch(json!({"data": data})).await;
        let has_it = |pod: &Pod| label(pod, "tier") == Some(expected);
        workload.until(expected, has_it).await;
    }
    cluster.user_values().delete().await;
    let is_fleets = |pod: &Pod| label(pod, "tier") == Some("fleet");
    workload.until("has the fleet's values", is_fleets).await;
}

async fn no_value_becomes_a_template(installer: Installer) {
    const FLEETS: &str = "{{ .Cluster.metadata.name }}";
    const TENANTS: &str = "{{{ fail \"x\" }}\n{{/*";
    let stack = Stack::start(installer).await;
    let fleet = stack.fleet_values(json!({"labels": {"fleet": FLEETS}}));
    let _berth = stack.berth().args([fleet]).start().await;
    let values = json!({"labels": {"tenant": TENANTS}, "{{ key": ["{{"]});
    set_user_values(&stack.world.cluster("a"), values).await;

    let (_, workload) = stack.ready("a").await;

    let pod = workload.until("has them", |found| label(found, "tenant").is_some());
    let pod = pod.await;
    assert_eq!(label(&pod, "fleet"), Some(FLEETS));
    assert_eq!(label(&pod, "tenant"), Some(TENANTS));
}

async fn unreadable_values_are_named_and_leave_the_agent_as_it_is(installer: Installer) {
    let stack = Stack::start(installer).await;
    let _berth = stack.berth().start().await;
    let (cluster, workload) = stack.ready("a").await;
    set_user_values(&cluster, json!({"labels": {"tier": "own"}})).await;
    let has_tier = |pod: &Pod| label(pod, "tier").is_some();
    let pod = workload.until("has a tier", has_tier).await;

    let broken = json!({"data": {"values": "labels: ["}});
    cluster.user_values().patch(broken).await;
    complaint(&cluster, "UserValuesInvalid", "the key `values`").await;
    if installer == Installer::Caaph {
        set_user_values(&cluster, json!({"large": "x".repeat(33 << 10)})).await;
        complaint(&cluster, "UserValuesInvalid", "65536 bytes").await;
    }

    stack.controllers.pass_interval().await;
    assert_eq!(workload.joined().await, pod);
    assert_eq!(workload.actions(), stack.install_and(&[Action::Upgrade]));
    cluster.condition("Ready").await;
}
