//! A Cluster that only vanished keeps its agent, although berth keeps its ledger.

use testbed::installers::Installer;

use super::Stack;

with_each_installer!(the_release_of_a_cluster_that_vanished_stays);

async fn the_release_of_a_cluster_that_vanished_stays(installer: Installer) {
    let stack = Stack::on(crate::world().defaults(), installer).await;
    let world = &stack.world;
    let berth = stack.berth().start().await;
    let (cluster, _) = stack.ready("prod").await;
    berth.stop().await;

    // As `kubectl delete --cascade=orphan` does, this leaves what the Cluster owned.
    cluster.force_delete().await;
    // The second berth finds the ledger as the first has left it.
    for _ in 0..2 {
        let berth = stack.berth().start().await;
        cluster.secret().gone().await;
        world.repaired_sentinel().await;
        berth.stop().await;
    }

    for object in stack.objects(&cluster) {
        let found = object.get().await;
        let stays = found.is_some_and(|now| now["metadata"]["deletionTimestamp"].is_null());
        assert!(stays, "{object} was deleted");
    }
}
