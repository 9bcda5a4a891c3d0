//! An agent runs as long as its Cluster exists, whether or not berth still looks after it.

use testbed::Crd;
use testbed::installers::{Installer, Workload};
use testbed::world::Cluster;

use super::Stack;
use crate::enrolment::live_tokens;

with_each_installer!(the_agent_outlasts_ignoring_and_berth_release_and_goes_with_its_cluster);

async fn assert_still_runs(stack: &Stack, cluster: &Cluster<'_>, workload: &Workload) {
    stack.controllers.pass_interval().await;
    for object in &stack.objects(cluster)[1..] {
        let stored = object.get().await.expect("it stays");
        assert!(stored["metadata"]["deletionTimestamp"].is_null());
    }
    assert_eq!(workload.actions(), stack.install_and(&[]));
    workload.pod().unwrap();
    assert!(stack.world.teleport.has_agent(&cluster.teleport_name()));
}

/// Cluster API takes the control plane down, and its kubeconfig with it, before the Cluster goes.
async fn delete_and_leave_nothing(stack: &Stack, cluster: &Cluster<'_>) {
    cluster.admin_kubeconfig().delete().await;
    cluster.delete().await;
    cluster.gone().await;
    let values = [cluster.agent_config(), cluster.agent_token()];
    for object in stack.objects(cluster).iter().chain(&values) {
        object.gone().await;
    }
}

/// One test, because it needs a control plane of its own: for the garbage collector, and since
/// `berth release` would take other tests' Clusters.
async fn the_agent_outlasts_ignoring_and_berth_release_and_goes_with_its_cluster(
    installer: Installer,
) {
    let crds = [&[Crd::Cluster], installer.crds()].concat();
    let stack = Stack::on(crate::world().crds(&crds).collect_garbage(), installer).await;
    let world = &stack.world;
    let berth = stack.berth().start().await;
    let (deleted, _) = stack.ready("deleted").await;
    let (ignored, ignored_workload) = stack.ready("ignored").await;
    let (released, released_workload) = stack.ready("released").await;

    ignored.label("berth.dev/ignore", Some("true")).await;
    ignored.secret().gone().await;
    delete_and_leave_nothing(&stack, &deleted).await;
    assert_eq!(live_tokens(world, &deleted).len(), 0);
    assert_still_runs(&stack, &ignored, &ignored_workload).await;

    berth.stop().await;
    let command = ["release", "-n", &world.operator];
    world.cli().output(&command).await.success();
    assert!(!released.exists().await.has_finalizer("berth.dev/cleanup"));
    assert_still_runs(&stack, &released, &released_workload).await;

    // With berth gone, Kubernetes collects all that it made but the release.
    released.force_delete().await;
    let [first, second, _] = stack.objects(&released);
    for object in [first, second, released.agent_token(), released.node_token()] {
        object.gone().await;
    }
    let release = stack.release(&released).exists().await;
    assert!(release["metadata"]["deletionTimestamp"].is_null());

    // The agent is away and the kubeconfig still leads to it, yet `berth gc` uninstalls nothing.
    released_workload.drop_out_of(&world.teleport);
    stack.berth().output(&["gc", "--yes"]).await.success();
    stack.release(&released).gone().await;
    stack.controllers.settle().await;
    assert_eq!(released_workload.actions(), stack.install_and(&[]));
}
