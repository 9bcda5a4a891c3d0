//! The how-to on restoring, for a Cluster whose agent berth has installed.

use testbed::Crd;
use testbed::installers::{Action, Installer, Pod};

use super::page::Steps;
use super::site::Site;
use crate::backup::save;
use crate::enrolment::assert_opens;

#[tokio::test]
async fn a_restore_keeps_the_agent_that_flux_installed() {
    restore_with(Installer::Flux, "flux").await;
}

#[tokio::test]
async fn a_restore_keeps_the_agent_that_caaph_installed() {
    restore_with(Installer::Caaph, "caaph").await;
}

async fn restore_with(installer: Installer, value: &str) {
    let crds = [&[Crd::Cluster], installer.crds()].concat();
    let site = Site::installed(crate::world().crds(&crds)).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/restore.md");
    let controllers = world.start_installer(installer).await;
    let upgrade = "helm upgrade berth charts/berth -n berth --reuse-values --wait";
    site.run(&format!("{upgrade} --set agent.install={value}"))
        .await;
    let prod = world.create_cluster("prod").await;
    prod.boot().await;
    prod.condition("Ready").await;
    let workload = controllers.workload(&prod).await;
    let before = workload.joined().await.agent;
    controllers.settle().await;
    let saved_cluster = save(&prod).await;
    let saved_kubeconfig = save(&prod.admin_kubeconfig()).await;
    site.follow(&mut steps, "Back up").await;

    // The installer loses its way to the cluster first, as it does with the management cluster.
    site.stop_berth().await;
    prod.admin_kubeconfig().delete().await;
    prod.force_delete().await;
    prod.gone().await;
    prod.access().delete().await;
    let mut kinds = vec!["secrets".to_owned(), "configmaps".to_owned()];
    kinds.extend(installer.crds().iter().map(|crd| crd.resource().plural));
    let delete = ["delete", &kinds.join(","), "-A", "-lberth.dev/role"];
    world.kubectl(&delete).await.success();

    site.follow(&mut steps, "Restore").await;
    site.follow(&mut steps, "Restore").await;
    world.repaired_sentinel().await;
    prod.admin_kubeconfig().create(saved_kubeconfig).await;
    let prod = prod.create_with(saved_cluster).await;
    prod.boot().await;
    site.follow(&mut steps, "Check").await;

    assert_opens(world, &prod.kubeconfig().await).await;
    let uid = prod.exists().await.uid().to_owned();
    let is_upgraded = |pod: &Pod| pod.agent.labels["berth.dev/cluster-uid"] == uid;
    let after = workload.until("carries the new UID", is_upgraded).await;
    assert_eq!(after.agent.kube_cluster_name, before.kube_cluster_name);
    assert!(after.agent.auth_token == before.auth_token);

    site.run("berth renew prod -n org-acme").await;
    let is_renewed = |pod: &Pod| pod.agent.auth_token != before.auth_token;
    workload.until("has a new token", is_renewed).await;
    assert!(!workload.actions().contains(&Action::Uninstall));
}
