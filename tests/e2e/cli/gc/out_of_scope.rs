//! `berth gc --out-of-scope`, and the warning of `berth check` that leads to it.

use serde_json::{Value, json};
use testbed::World;
use testbed::proxy::Match;
use testbed::world::{Snapshot, WORLD_LABEL};

use super::{assert_exist, gc, listed, names};
use crate::cli::{assert_mentions, failure, installed, json_of};

const FINALIZER: &str = "berth.dev/cleanup";
const FILTER: &str = "cluster.x-k8s.io/watch-filter";
const IGNORE: &str = "berth.dev/ignore";
const REMOVE: [&str; 3] = ["--out-of-scope", "--yes", "-ojson"];

/// A finalizer without any object counts as ours, and may be another test's.
async fn private_world() -> World {
    crate::world().private().start().await
}

async fn scope_finding(world: &World, args: &[&str]) -> Value {
    let output = world.berth().args(args).output(&["check", "-ojson"]).await;
    let findings = json_of(&output.success());
    let mut findings = findings.as_array().unwrap().iter();
    findings.find(|it| it["check"] == "scope").unwrap().clone()
}

#[tokio::test]
async fn only_this_flag_takes_what_excluded_clusters_have() {
    let world = private_world().await;
    let berth = world.start_berth().await;
    let other = world.create_namespace("other").await;
    let served = world.cluster_in(&other, "served").create().await;
    served.condition("TokensReady").await;
    let ignored = world.cluster_in(&other, "ignored").create().await;
    ignored.condition("TokensReady").await;
    let outside = world.ready_cluster("outside").await;
    berth.stop().await;
    assert_eq!(scope_finding(&world, &[]).await["result"], "ok");
    world
        .namespace(&world.tenant)
        .label(WORLD_LABEL, None)
        .await;
    ignored.label(IGNORE, Some("true")).await;
    super::let_pass(&outside.ledger().await, &["unlockableUntil"]).await;
    let mut objects = Vec::new();
    for it in [&outside, &ignored] {
        objects.extend([it.secret(), it.access(), it.ledger().await]);
        objects.extend([it.node_token(), it.agent_config(), it.agent_token()]);
    }
    let tokens = world.teleport.tokens();

    let warning = scope_finding(&world, &[]).await;
    assert_eq!(warning["result"], "warning");
    assert_mentions(
        &warning.to_string(),
        &["1 Cluster (", "/outside", "berth gc --out-of-scope"],
    );
    let mark = world.api.mark();
    assert_eq!(gc(&world, &["--yes"]).await.success(), "");
    let mut expected = names(&objects);
    expected.extend(vec![format!("Finalizer {FINALIZER}"); 2]);
    expected.sort();
    assert_eq!(
        listed(gc(&world, &["--out-of-scope", "-ojson"]).await),
        expected
    );
    assert!(world.writes_since(mark).is_empty());

    let denial = world
        .api
        .inject(Match::writes().resource("helmreleases").fail(403));
    failure(&gc(&world, &REMOVE).await, 1);
    assert_exist(&[outside.agent_config(), outside.ledger().await], true).await;
    assert!(!ignored.exists().await.has_finalizer(FINALIZER));
    drop(denial);

    gc(&world, &REMOVE).await.success();
    assert_exist(&objects, false).await;
    assert!(!outside.exists().await.has_finalizer(FINALIZER));
    assert!(served.exists().await.has_finalizer(FINALIZER));
    let release = outside.agent_helm_release().exists().await;
    assert_eq!(release["spec"]["valuesFrom"], json!([]));
    assert_eq!(scope_finding(&world, &[]).await["result"], "ok");
    gc(&world, &["--yes"]).await.success();
    assert_eq!(world.teleport.tokens(), tokens);
}

#[tokio::test]
async fn a_filter_counts_as_abandoned_only_while_no_instance_runs_with_it() {
    let world = private_world().await;
    let blue = world
        .berth()
        .args(["--watch-filter=blue", "--leader-elect"])
        .start()
        .await;
    let labelled = json!({"metadata": {"labels": {FILTER: "blue"}}});
    let cluster = world.cluster("a").create_with(labelled).await;
    cluster.condition("TokensReady").await;
    let green = ["--watch-filter=green"];
    let remove = [&REMOVE[..], &green].concat();

    assert_eq!(scope_finding(&world, &green).await["result"], "ok");
    assert_eq!(listed(gc(&world, &remove).await), [""; 0]);

    blue.stop().await;
    let warning = scope_finding(&world, &green).await.to_string();
    assert_mentions(
        &warning,
        &[
            "1 Cluster",
            "watch filter blue, with which no instance runs",
        ],
    );
    let denial = world.api.inject(Match::any().resource("leases").fail(403));
    assert_eq!(listed(gc(&world, &remove).await), [""; 0]);
    drop(denial);

    gc(&world, &remove).await.success();
    assert_exist(&[cluster.secret(), cluster.ledger().await], false).await;
}

#[tokio::test]
async fn an_agent_that_berth_installed_keeps_running_with_all_that_it_reads() {
    for installer in ["flux", "caaph"] {
        let world = crate::world().start().await;
        let berth = world
            .berth()
            .args(["--install-agent", installer])
            .start()
            .await;
        let (cluster, objects) = installed(&world, "gc-running", installer).await;
        berth.stop().await;
        let labels = cluster.label(IGNORE, Some("true")).await["metadata"]["labels"].clone();
        let read = async || futures::future::join_all(objects.iter().map(|it| it.get())).await;
        let before = read().await;

        // Without the selector, no other test's Cluster is out of scope.
        let launch = world.berth().without("BERTH_NAMESPACE_SELECTOR");
        let output = launch.args(REMOVE).output(&["gc"]).await;

        assert_mentions(failure(&output, 0), &["would uninstall the agent"]);
        assert_eq!(read().await, before);
        assert_eq!(cluster.exists().await["metadata"]["labels"], labels);
        assert_exist(&[cluster.node_token(), cluster.ledger().await], false).await;
    }
}

#[tokio::test]
async fn a_running_berth_leaves_the_removal_to_it_and_makes_nothing_again() {
    let world = private_world().await;
    let _berth = world.start_berth().await;
    let other = world.create_namespace("other").await;
    let outside = world.cluster_in(&other, "outside").create().await;
    outside.join().await;
    outside.condition("Reachable").await;
    let ignored = world.ready_cluster("ignored").await;
    world.namespace(&other).label(WORLD_LABEL, None).await;
    ignored.label(IGNORE, Some("true")).await;
    let is_out = |now: &Snapshot| now.condition("Healthy")["reason"] == "OutOfScope";
    outside.access().until("is out of scope", is_out).await;
    ignored.secret().gone().await;
    let mut objects = vec![outside.secret(), outside.access()];
    for it in [&outside, &ignored] {
        objects.extend([
            it.ledger().await,
            it.node_token(),
            it.agent_config(),
            it.agent_token(),
        ]);
    }

    assert_eq!(gc(&world, &["--yes"]).await.success(), "");
    assert_exist(&objects, true).await;
    gc(&world, &REMOVE).await.success();

    world.repaired_sentinel().await;
    // A ledger reserves its Cluster's global name for as long as the kubeconfig works.
    let ledgers = [outside.ledger().await, ignored.ledger().await];
    objects.retain(|object| ledgers.iter().all(|ledger| ledger.name != object.name));
    assert_exist(&objects, false).await;
    assert_exist(&ledgers[..1], true).await;
    assert!(!outside.exists().await.has_finalizer(FINALIZER));
    for it in [&outside, &ignored] {
        assert_eq!(world.teleport.tokens_of(&it.teleport_name()).len(), 2);
    }
}
