//! CRDs are found by discovery, and may arrive after `berth` has started.

use testbed::proxy::{Match, Verb};
use testbed::world::{Snapshot, fixture};
use testbed::{Crd, World};

fn uses_only(world: &World, version: &str) {
    let requests = world.api.requests(Match::any().resource("clusters"));
    let prefix = format!("/apis/cluster.x-k8s.io/{version}/");
    assert!(!requests.is_empty());
    assert!(
        requests
            .iter()
            .all(|request| request.path.starts_with(&prefix)),
        "{requests:#?}"
    );
}

#[tokio::test]
async fn v1beta2_is_preferred_where_both_are_served() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;

    world
        .create_cluster("alpha")
        .await
        .condition("TokensReady")
        .await;

    uses_only(&world, "v1beta2");
}

#[tokio::test]
async fn every_crd_may_arrive_late_and_cluster_api_may_be_old() {
    let world = crate::world().crds(&[]).start().await;
    let berth = world.berth().spawn(&["run"]);
    let lookups = || {
        world
            .api
            .requests(Match::any().when(|request| request.path == "/apis/cluster.x-k8s.io"))
    };
    testbed::eventually("a look for Cluster API", async || {
        lookups().iter().any(|request| request.status == Some(404))
    })
    .await;

    world.plane.install(Crd::ClusterV1beta1).await.unwrap();
    let cluster = world.cluster("alpha").v1beta1().create().await;
    cluster.force_join().await;
    cluster.state("ready").await;
    berth.ready().await;
    uses_only(&world, "v1beta1");
    let owner = &cluster.node_token().exists().await["metadata"]["ownerReferences"][0];
    assert_eq!(owner["apiVersion"], "cluster.x-k8s.io/v1beta1");

    world.plane.install(Crd::App).await.unwrap();
    world.plane.install(Crd::HelmRelease).await.unwrap();
    let refers = |list| move |object: &Snapshot| object["spec"][list][0].is_object();
    cluster.agent_app().create(fixture::app("0.11.0")).await;
    cluster
        .agent_app()
        .until("refers to our values", refers("extraConfigs"))
        .await;
    let release = cluster.agent_helm_release();
    release.create(fixture::helm_release("0.11.0")).await;
    release
        .until("refers to our values", refers("valuesFrom"))
        .await;
}

#[tokio::test]
async fn an_owner_reference_moves_to_the_version_that_will_stay() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;

    for object in [
        cluster.access(),
        cluster.node_token(),
        cluster.agent_config(),
    ] {
        let mut owners = object.exists().await["metadata"]["ownerReferences"].clone();
        let newest = owners.clone();
        owners[0]["apiVersion"] = "cluster.x-k8s.io/v1beta1".into();
        object
            .patch(serde_json::json!({"metadata": {"ownerReferences": owners}}))
            .await;

        let is_newest = |object: &Snapshot| object["metadata"]["ownerReferences"] == newest;
        object.until("names v1beta2", is_newest).await;
    }
}

#[tokio::test]
async fn berth_names_a_missing_grant_crd_and_is_ready_only_once_it_is_installed() {
    let world = crate::world().private().start().await;
    let crd = "kubeconfiggrants.berth.dev";
    world.kubectl(&["delete", "crd", crd]).await.success();
    let advice = ["The KubeconfigGrant CRD is not installed", "`berth crds`"];

    let dry_run = world.berth().output(&["run", "--dry-run"]).await;
    assert!(!dry_run.status.success(), "{}", dry_run.stdout);
    assert!(dry_run.stderr.contains(advice[0]), "{}", dry_run.stderr);

    let berth = world.berth().spawn(&["run"]);
    berth.logged(&["ERROR", advice[0], advice[1]]).await;
    let grants = [("kind", "kubeconfiggrants")];
    berth
        .metric("berth_watch_up", &grants, |up| up == 0.0)
        .await;
    let cluster = world.create_cluster("alpha").await;
    cluster.state("pending").await;
    assert_eq!(berth.probe("/readyz").await, 503);

    let crds = world.cli().output(&["crds"]).await;
    let file = world.files.write("crds.yaml", crds.success()).unwrap();
    let apply = ["apply", "--server-side", "-f", file.to_str().unwrap()];
    world.kubectl(&apply).await.success();
    berth.ready().await;
    cluster.condition("TokensReady").await;
}

#[tokio::test]
async fn berth_names_a_missing_right_to_list_namespaces_and_is_ready_only_once_it_has_it() {
    let world = crate::world().start().await;
    // A list with a selector belongs to `--namespace-selector`, which berth needs anyway.
    let all_namespaces = Match::verb(Verb::List)
        .resource("namespaces")
        .when(|request| !request.query.contains("labelSelector"));
    let denied = world.api.inject(all_namespaces.fail(403));
    let cause = "cannot list namespaces: 403";

    let dry_run = world.berth().output(&["run", "--dry-run"]).await;
    assert!(!dry_run.status.success(), "{}", dry_run.stdout);
    assert!(dry_run.stderr.contains(cause), "{}", dry_run.stderr);

    let berth = world.berth().spawn(&["run"]);
    berth.logged(&[cause, "RBAC"]).await;
    // Until berth is ready, a name that another test's Cluster holds would get no placeholder.
    let cluster = world.create_cluster("unlisted-namespace").await;
    cluster.state("pending").await;
    assert_eq!(berth.probe("/readyz").await, 503);

    drop(denied);
    berth.ready().await;
    cluster.condition("TokensReady").await;
}
