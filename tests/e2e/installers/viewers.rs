//! The binding of the level `viewer` arrives with the agent.

use testbed::installers::Installer;
use testbed::world::viewer_binding;
use testbed::{Crd, eventually};

use super::Stack;

with_each_installer!(the_viewers_binding_reaches_the_cluster_and_its_objects_go_with_it);

async fn the_viewers_binding_reaches_the_cluster_and_its_objects_go_with_it(installer: Installer) {
    let stack = Stack::start(installer).await;
    let world = &stack.world;
    world.bootstrap().await;
    let _berth = stack.berth().args(world.join_flags()).start().await;
    let (cluster, workload) = stack.ready("a").await;

    let kind = "rbac.authorization.k8s.io/v1/ClusterRoleBinding";
    let find = async || workload.find(kind, "", "berth-viewers").await;
    let binding = eventually("the binding", find).await;
    for key in ["roleRef", "subjects"] {
        assert_eq!(binding[key], viewer_binding()[key]);
    }
    let set = world.object(
        Crd::ClusterResourceSet.resource(),
        &world.tenant,
        "a-teleport-viewer",
    );
    set.exists().await;
    cluster.delete().await;
    set.gone().await;
}
