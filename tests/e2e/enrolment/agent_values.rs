//! The values written for the agent's chart.

use serde_json::{Value, json};
use testbed::world::{Cluster, fixture};

use super::{CHART, NESTED, agent_token, message, values};
use crate::world;

async fn config_until(cluster: &Cluster<'_>, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    values(
        &cluster
            .agent_config()
            .until(what, |now| holds(&values(now)))
            .await,
    )
}

#[tokio::test]
async fn the_same_values_serve_every_chart() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    for (name, version) in [
        ("a", "0.10.8"),
        ("b", CHART),
        ("c", "17.5.4"),
        ("d", "18.7.6"),
    ] {
        let cluster = world.create_cluster(name).await;
        let before = cluster.agent_config().exists().await;
        let release = cluster.agent_helm_release();
        release.create(fixture::helm_release(version)).await;

        assert_eq!(
            cluster.join().await.kube_cluster_name,
            cluster.teleport_name()
        );

        cluster.condition("Ready").await;
        assert_eq!(cluster.agent_config().exists().await, before);
        let mut top = values(&before);
        let nested = top.as_object_mut().unwrap().remove(NESTED);
        assert_eq!(nested, Some(top));
    }
}

#[tokio::test]
async fn the_nested_block_overrides_no_version_older_than_its_chart_ships() {
    let world = world().start().await;
    let cluster = world.create_cluster("a").await;
    for (version, is_nested) in [
        ("18.7.5", false),
        ("18.7.6", true),
        ("18.9", true),
        ("19.0.0", true),
    ] {
        let _berth = world
            .berth()
            .args(["--teleport-version", version])
            .start()
            .await;
        let values = config_until(&cluster, version, |now| {
            now["teleportVersionOverride"] == version
        })
        .await;
        assert_eq!(
            values[NESTED]["teleportVersionOverride"].as_str(),
            is_nested.then_some(version)
        );
    }
}

#[tokio::test]
async fn user_values_are_read_as_people_save_them() {
    let world = world().start().await;
    let cases = [
        ("crlf", "apps:\r\n  - name: a\r\n", "kube,app"),
        ("bom", "\u{feff}apps:\n- name: a\n", "kube,app"),
        (
            "comments",
            "# ours\n---\napps: # one\n  - name: a # the first\n",
            "kube,app",
        ),
        ("json", r#"{"apps": [{"name": "a"}]}"#, "kube,app"),
        (
            "commit",
            "labels: {commit: 7e30415}\napps: [{}]",
            "kube,app",
        ),
        ("repeated", "apps: []\napps: [{}]", "kube,app"),
        ("empty", "", "kube"),
        ("only-comments", "---\n# apps:\n# - name: a\n", "kube"),
        ("empty-list", "apps: []\n", "kube"),
        ("no-list", "apps:\n", "kube"),
        ("not-top-level", "other:\n  apps:\n  - name: a\n", "kube"),
    ];
    for (name, text, _) in cases {
        world
            .cluster(name)
            .user_values()
            .create(json!({"data": {"values": text}}))
            .await;
        world.create_cluster(name).await;
    }
    let _berth = world.start_berth().await;
    for (name, _, roles) in cases {
        let cluster = world.cluster(name);
        cluster.condition("TokensReady").await;
        assert_eq!(
            values(&cluster.agent_config().exists().await)[NESTED]["roles"],
            roles,
            "{name}"
        );
        let token = world.teleport.token(&agent_token(&cluster).await).unwrap();
        assert_eq!(token.label("roles"), Some(roles), "{name}");
    }
}

#[tokio::test]
async fn malformed_user_values_stop_only_their_own_agent() {
    let world = world().start().await;
    let cluster = world.cluster("a");
    cluster
        .agent_helm_release()
        .create(fixture::helm_release(CHART))
        .await;
    cluster
        .user_values()
        .create(json!({"data": {"values": "apps: [unclosed\n"}}))
        .await;
    // Only now, since nothing orders the watch on the values before the watch on Clusters.
    let _berth = world.start_berth().await;
    let cluster = cluster.create().await;
    let access = cluster.reason("Ready", "UserValuesInvalid").await;
    assert!(message(&access, "Ready").contains(&cluster.user_values().name));
    cluster.node_token().exists().await;
    world.ready_cluster("b").await;

    cluster
        .user_values()
        .patch(json!({"data": {"values": "teleport-kube-agent: {apps: [{name: a}]}\n"}}))
        .await;
    assert_eq!(cluster.join().await.roles, "kube,app");
    cluster.condition("Ready").await;
}

#[tokio::test]
async fn the_token_is_in_the_config_map_only_on_request() {
    let world = world().start().await;
    let berth = world
        .berth()
        .args(["--agent-token-in", "configmap"])
        .start()
        .await;
    let cluster = world.ready_cluster("a").await;
    let token = cluster.join().await.auth_token;
    assert_eq!(
        values(&cluster.agent_config().exists().await)[NESTED]["authToken"],
        token
    );
    assert_eq!(cluster.agent_token().get().await, None);
    berth.stop().await;

    let _berth = world.start_berth().await;
    config_until(&cluster, "has no token", |now| {
        !now.to_string().contains(&token)
    })
    .await;
    assert_eq!(
        values(&cluster.agent_token().exists().await),
        json!({"authToken": token, NESTED: {"authToken": token}})
    );
    assert_eq!(cluster.join().await.auth_token, token);
}

#[tokio::test]
async fn only_the_management_cluster_itself_keeps_its_bare_name() {
    let world = world().start().await;
    for (home, name) in [(&world.output, "mc-mc"), (&world.tenant, "mc")] {
        let _berth = world
            .berth()
            .args(["--management-cluster-namespace", home])
            .start()
            .await;
        let cluster = world.create_cluster("mc").await;
        config_until(&cluster, name, |now| now[NESTED]["kubeClusterName"] == name).await;
        cluster.condition("TokensReady").await;
        assert_eq!(world.teleport.tokens_of(name).len(), 2);
        cluster.delete().await;
        cluster.gone().await;
        cluster.secret().gone().await;
    }
}
