//! Bad settings end the process with one clear line; an odd Cluster troubles nobody else.

use serde_json::json;
use testbed::process::Output;
use testbed::{Crd, eventually};

#[track_caller]
fn is_refused(output: &Output, naming: &str) {
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    assert!(output.stderr.contains(naming), "{output:?}");
}

#[tokio::test]
async fn a_bad_flag_is_named_in_one_line() {
    let world = crate::world().start().await;
    for (flag, value) in [
        ("--token-ttl", "a month"),
        ("--resync", "0s"),
        ("--credentials", "magic"),
        ("--namespace", "Not_A_Name"),
        ("--management-cluster", ""),
        ("--proxy-addr", "127.0.0.1:http"),
        ("--metrics-bind-address", "127.0.0.1:99999"),
        ("--no-such-flag", "1"),
    ] {
        is_refused(&world.berth().output(&["run", flag, value]).await, flag);
    }
    let lacking = world.berth().without("BERTH_PROXY_ADDR");
    is_refused(&lacking.output(&["run"]).await, "--proxy-addr");
}

/// Only the API server can judge a selector, so by then `berth` has logged its start.
#[tokio::test]
async fn a_bad_namespace_selector_ends_the_process() {
    let world = crate::world().start().await;
    let launch = world
        .berth()
        .args(["--log-level", "warn", "--request-timeout", "1m"]);

    let output = launch
        .output(&["run", "--namespace-selector", "a in ("])
        .await;

    is_refused(&output, "--namespace-selector");
}

#[tokio::test]
async fn a_bad_kubeconfig_is_reported_in_one_line() {
    let world = crate::world().start().await;
    let write = |name, text| world.files.write(name, text).unwrap();
    for path in [
        world.files.path().join("absent"),
        write("not-yaml", "clusters: [\n"),
        write(
            "no-context",
            "apiVersion: v1\nkind: Config\ncurrent-context: gone\n",
        ),
    ] {
        is_refused(
            &world.berth().env("KUBECONFIG", path).output(&["run"]).await,
            "kubeconfig",
        );
    }
}

#[tokio::test]
async fn a_port_in_use_is_reported() {
    let world = crate::world().start().await;
    let taken = world.link.address().to_string();

    let output = world
        .berth()
        .output(&["run", "--metrics-bind-address", &taken])
        .await;

    is_refused(&output, &taken);
}

#[tokio::test]
async fn a_name_that_cannot_be_used_is_reported_for_that_cluster_alone() {
    let world = crate::world().tbot_source().start().await;
    let _berth = world.start_berth().await;

    let too_long = world.create_cluster(&"a".repeat(64)).await;
    let reserved = world.create_cluster("alpha.tbot").await;
    let longest = world.create_cluster(&"a".repeat(63)).await;

    too_long.reason("Ready", "NameTooLong").await;
    reserved.reason("Ready", "NameUnsupported").await;
    longest.condition("TokensReady").await;
    too_long.delete().await;
    too_long.gone().await;
}

#[tokio::test]
async fn a_name_that_yaml_would_retype_stays_text() {
    let world = crate::world().tbot_source().start().await;
    for name in ["no", "null", "1e3", "0x10", "010", "1.10", "2026-01-01"] {
        // Only the management cluster's own Cluster goes by its bare name.
        let flags = [
            "--management-cluster",
            name,
            "--management-cluster-namespace",
            &world.tenant,
        ];
        let _berth = world.berth().args(flags).start().await;
        let cluster = world.create_cluster(name).await;

        let values = cluster.tbot_config().exists().await.yaml("values");
        assert_eq!(values["outputs"], json!({name: format!("{name}.tbot")}));
        let agent = cluster
            .agent_config()
            .exists()
            .await
            .data("values")
            .unwrap();
        let quoted = |quote| agent.contains(&format!("kubeClusterName: {quote}{name}{quote}"));
        assert!(quoted('"') || quoted('\''), "{agent}");
    }
}

#[tokio::test]
async fn a_malformed_cluster_does_not_stop_the_others() {
    let world = crate::world().crds(&[]).start().await;
    let (resource, lax) = (Crd::Cluster.resource(), Crd::Cluster.schemaless_manifest());
    world.plane.install_manifest(&resource, lax).await.unwrap();
    let listed = json!({"spec": {"paused": "perhaps"}});
    world.cluster("listed").create_with(listed).await;
    let berth = world.start_berth().await;
    world
        .cluster("watched")
        .create_with(json!({"spec": [1]}))
        .await;

    world
        .create_cluster("alpha")
        .await
        .condition("TokensReady")
        .await;

    for name in ["listed", "watched"] {
        let cluster = world.cluster(name);
        eventually("it to be handled or reported", async || {
            cluster.secret().get().await.is_some() || berth.logs().contains(&format!("/{name}"))
        })
        .await;
    }
}
