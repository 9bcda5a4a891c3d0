//! A Cluster that only vanished may be running elsewhere, so what others read stays.

use serde_json::json;
use testbed::World;
use testbed::world::{Berth, Cluster, Launch, Object, Revisions, Snapshot};

use crate::backup::{Saved, delete_for_move, save, token_holders, vanish};
use crate::enrolment::{agent_token, claims};

fn exporting(world: &World) -> Launch {
    world
        .berth()
        .args(["--export=argocd", "--argocd-namespace", &world.output])
}

/// A Cluster with its Secret for Argo CD. An ApplicationSet deletes its workloads if that goes.
struct Exported<'w> {
    cluster: Cluster<'w>,
    export: Object,
    revisions: Revisions,
}

impl<'w> Exported<'w> {
    async fn start(world: &'w World, name: &str) -> (Self, Berth) {
        let berth = exporting(world).start().await;
        let cluster = world.ready_cluster(name).await;
        cluster.condition("Exported").await;
        let export = world.secret(&world.output, &format!("berth-{}", cluster.stem()));
        let exported = Self {
            revisions: export.record().await,
            cluster,
            export,
        };
        (exported, berth)
    }

    async fn assert_only_the_credentials_went(&self) {
        let revisions: Option<Vec<Snapshot>> = self.revisions.all().await.into_iter().collect();
        let revisions = revisions.unwrap_or_else(|| panic!("{} was deleted", self.export));
        let (first, last) = (&revisions[0], &revisions[revisions.len() - 1]);
        assert!(!last.data("config").unwrap().contains("keyData"));
        assert_eq!(
            last.label("argocd.argoproj.io/secret-type"),
            Some("cluster")
        );
        for key in ["name", "server"] {
            assert_eq!(last.data(key), first.data(key));
        }
    }
}

/// Gives a berth that has seen the Cluster go, and then a new one, the chance to remove things.
async fn give_berth_its_chance(world: &World, berth: Berth, cluster: &Cluster<'_>) {
    cluster.secret().gone().await;
    world.repaired_sentinel().await;
    berth.stop().await;
    let _berth = exporting(world).start().await;
    world.repaired_sentinel().await;
}

#[tokio::test]
async fn a_move_leaves_the_secret_for_argo_cd_without_its_credentials() {
    let world = crate::world().defaults().start().await;
    let (exported, berth) = Exported::start(&world, "moved").await;
    let cluster = &exported.cluster;

    cluster.set_paused(true).await;
    world.sentinel().await;
    delete_for_move(&cluster.agent_token()).await;
    delete_for_move(&cluster.agent_config()).await;
    delete_for_move(cluster).await;
    give_berth_its_chance(&world, berth, cluster).await;

    exported.assert_only_the_credentials_went().await;
}

#[tokio::test]
async fn so_does_a_cluster_that_vanished_and_gc_while_its_agent_runs() {
    let world = crate::world().defaults().start().await;
    let (exported, berth) = Exported::start(&world, "vanished").await;

    berth.stop().await;
    vanish(&exported.cluster).await;
    let berth = exporting(&world).start().await;
    give_berth_its_chance(&world, berth, &exported.cluster).await;
    exporting(&world).output(&["gc", "--yes"]).await.success();

    exported.assert_only_the_credentials_went().await;
}

#[tokio::test]
async fn so_does_gc_once_the_ledger_that_knew_the_name_has_been_retired() {
    let world = crate::world().defaults().start().await;
    let (exported, berth) = Exported::start(&world, "retired").await;
    let ledger = exported.cluster.ledger().await;
    berth.stop().await;
    vanish(&exported.cluster).await;
    let berth = exporting(&world).start().await;
    exported.cluster.secret().gone().await;
    let is_withdrawn = |now: &Snapshot| !now.data("config").unwrap().contains("keyData");
    exported.export.until("is withdrawn", is_withdrawn).await;
    berth.stop().await;
    ledger.delete().await;

    exporting(&world).output(&["gc", "--yes"]).await.success();

    exported.assert_only_the_credentials_went().await;
}

/// Returns the vanished Cluster's export, and a successor that has tokens but no kubeconfig.
async fn succeed_a_vanished_cluster<'w>(
    world: &'w World,
    name: &str,
) -> (Exported<'w>, Cluster<'w>, Berth) {
    let (exported, berth) = Exported::start(world, name).await;
    berth.stop().await;
    vanish(&exported.cluster).await;
    let berth = exporting(world).start().await;
    exported.cluster.secret().gone().await;
    let successor = world.create_cluster(name).await;
    successor.condition("TokensReady").await;
    (exported, successor, berth)
}

#[tokio::test]
async fn an_export_that_a_vanished_cluster_left_does_not_hide_its_successors_deletion() {
    let world = crate::world().defaults().start().await;
    let (exported, successor, _berth) = succeed_a_vanished_cluster(&world, "reused").await;
    let mut finalizers = successor.exists().await["metadata"]["finalizers"].clone();
    finalizers
        .as_array_mut()
        .unwrap()
        .push("example.com/hold".into());
    successor
        .patch(json!({"metadata": {"finalizers": finalizers}}))
        .await;

    successor.delete().await;
    let is_released = |now: &Snapshot| now["metadata"]["finalizers"] == json!(["example.com/hold"]);
    successor
        .until("has lost berth's finalizer", is_released)
        .await;
    successor
        .patch(json!({"metadata": {"finalizers": null}}))
        .await;

    successor.agent_token().gone().await;
    exported.assert_only_the_credentials_went().await;
}

#[tokio::test]
async fn nor_does_that_export_go_with_a_successor_that_never_had_a_kubeconfig() {
    let world = crate::world().defaults().start().await;
    let (exported, successor, _berth) = succeed_a_vanished_cluster(&world, "brief").await;

    successor.delete().await;
    successor.gone().await;

    exported.assert_only_the_credentials_went().await;
}

#[tokio::test]
async fn so_does_gc_for_a_cluster_that_is_out_of_scope() {
    let world = crate::world().defaults().start().await;
    let (exported, berth) = Exported::start(&world, "let-go").await;
    berth.stop().await;
    exported
        .cluster
        .label("berth.dev/ignore", Some("true"))
        .await;

    // Without the selector, no other test's Cluster is out of scope.
    let launch = exporting(&world).without("BERTH_NAMESPACE_SELECTOR");
    let output = launch.output(&["gc", "--out-of-scope", "--yes"]).await;

    output.success();
    assert_eq!(exported.cluster.secret().get().await, None);
    exported.assert_only_the_credentials_went().await;
}

#[tokio::test]
async fn tokens_that_are_restored_beside_the_ledger_of_a_vanished_cluster_stay() {
    let world = crate::world().defaults().start().await;
    let launch = || world.berth().args(["--node-token"]);
    let berth = launch().start().await;
    let cluster = world.ready_cluster("prod").await;
    let name = cluster.teleport_name();
    let token = agent_token(&cluster).await;
    let saved_tokens = Saved::take(token_holders(&cluster)).await;
    let saved_cluster = save(&cluster).await;
    berth.stop().await;
    vanish(&cluster).await;
    let _berth = launch().start().await;
    cluster.secret().gone().await;
    world.repaired_sentinel().await;

    saved_tokens.restore().await;
    world.repaired_sentinel().await;

    for holder in token_holders(&cluster) {
        assert!(holder.get().await.is_some(), "{holder} was deleted");
    }
    let cluster = cluster.create_with(saved_cluster).await;
    assert_eq!(claims(&cluster.kubeconfig().await).pin, Some(name));
    assert!(agent_token(&cluster).await == token);
    assert_eq!(world.teleport.locks().len(), 0);
}

#[tokio::test]
async fn a_users_release_keeps_its_values_when_the_cluster_vanishes() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let release = cluster.agent_helm_release().exists().await;
    berth.stop().await;

    // As `kubectl delete --cascade=orphan` does, this leaves what the Cluster owned.
    cluster.force_delete().await;
    let berth = world.start_berth().await;
    give_berth_its_chance(&world, berth, &cluster).await;

    assert_eq!(cluster.agent_helm_release().get().await, Some(release));
    cluster.try_join().await.unwrap();
}
