//! A Cluster whose agent joins with no secret is restored, and has a new UID.

use testbed::installers::{Action, Installer, Workload};
use testbed::teleport::Teleport;
use testbed::world::{Berth, Cluster};

use super::{Stack, with_control_plane};
use crate::backup::Lost;
use crate::enrolment::{assert_opens, claims};

/// Has berth enrol a Cluster with no secret. Returns its name in Teleport too.
async fn enrol(stack: &Stack) -> (Berth, Cluster<'_>, Workload, String) {
    let berth = stack.berth().start().await;
    let body = with_control_plane("KubeadmControlPlane");
    let (cluster, workload) = stack.boot_with_key("prod", body).await;
    assert!(workload.joined().await.projection.is_some());
    cluster.condition("Ready").await;
    let name = cluster.teleport_name();
    (berth, cluster, workload, name)
}

/// Restores it without its ledger, and waits until the agent runs with the new UID.
async fn restore(stack: &Stack, berth: Berth, cluster: &Cluster<'_>, workload: &Workload) -> Berth {
    berth.stop().await;
    let lost = Lost::take(cluster).await;
    lost.tokens.restore().await;
    lost.restore_cluster().await;
    cluster.boot().await;
    let berth = stack.berth().start().await;

    let restored = cluster.exists().await;
    let upgraded = workload.until("carries the new UID", |pod| {
        pod.agent.labels["berth.dev/cluster-uid"] == restored.uid()
    });
    upgraded.await;
    cluster.condition("Ready").await;
    berth
}

#[tokio::test]
async fn a_token_that_is_no_secret_keeps_the_name_through_each_restore() {
    let stack = Stack::on(crate::world().defaults(), Installer::Flux).await;
    let (mut berth, cluster, workload, name) = enrol(&stack).await;

    for _ in 0..2 {
        berth = restore(&stack, berth, &cluster, &workload).await;

        let kubeconfig = cluster.kubeconfig().await;
        assert_eq!(claims(&kubeconfig).pin.as_ref(), Some(&name));
        assert_opens(&stack.world, &kubeconfig).await;
        let pod = workload.add_replica(&stack.world.teleport).await.unwrap();
        assert_eq!(pod.agent.kube_cluster_name, name);
        assert!(pod.projection.is_some());
    }
    assert!(!workload.actions().contains(&Action::Uninstall));
}

#[tokio::test]
async fn the_tokens_named_after_its_former_uids_go_with_a_restored_cluster() {
    let stack = Stack::on(crate::world().defaults(), Installer::Flux).await;
    let (mut berth, cluster, workload, name) = enrol(&stack).await;
    for _ in 0..2 {
        berth = restore(&stack, berth, &cluster, &workload).await;
    }

    cluster.delete().await;
    cluster.gone().await;

    let has_none = |teleport: &Teleport| teleport.tokens_of(&name).is_empty();
    let revoked = stack.world.teleport.until("the tokens to go", has_none);
    revoked.await.unwrap();
}
