//! Which chart is installed, from where, and with which image.

use serde_json::json;
use testbed::installers::{Action, Installed, Installer, TELEPORT_REPOSITORY, Workload};
use testbed::teleport::SERVER_VERSION;
use testbed::world::Cluster;
use testbed::{Crd, eventually};

use super::{CHART, Stack, complaint, set_user_values};

with_each_installer!(
    an_exact_version_outlasts_a_reinstall_and_auto_follows_teleport,
    the_repository_and_the_namespace_are_those_of_the_flags,
    enterprise_is_a_default_that_other_values_win_over,
);

const OLDER: &str = "17.5.4";

async fn runs(workload: &Workload, version: &str) {
    workload
        .until(version, |pod| pod.image.ends_with(version))
        .await;
}

async fn an_exact_version_outlasts_a_reinstall_and_auto_follows_teleport(installer: Installer) {
    let stack = Stack::start(installer).await;
    let pinned_to = |version| stack.berth().args(["--agent-chart-version", version]);
    let berth = pinned_to(OLDER).start().await;
    let (old, workload) = stack.ready("old").await;
    berth.stop().await;

    old.annotate("berth.dev/agent-version", Some(OLDER)).await;
    let _berth = stack.berth().start().await;
    let (_, new) = stack.ready("new").await;
    runs(&new, SERVER_VERSION).await;
    assert_eq!(workload.actions(), stack.install_and(&[]));

    stack.release(&old).delete().await;
    let again = stack.install_and(&[Action::Uninstall, Action::Install]);
    eventually("a second install", async || workload.actions() == again).await;
    runs(&workload, OLDER).await;

    old.annotate("berth.dev/agent-version", None).await;
    runs(&workload, SERVER_VERSION).await;
    stack.controllers.settle().await;
    // Flux may take the version and the values in two upgrades.
    let later = workload.actions().split_off(again.len());
    assert!(later.iter().all(|action| *action == Action::Upgrade));
    assert_eq!(new.actions(), stack.install_and(&[]));
}

async fn the_repository_and_the_namespace_are_those_of_the_flags(installer: Installer) {
    const MIRROR: &str = "oci://registry.invalid/charts";
    let stack = Stack::start(installer).await;
    let charts = stack.controllers.charts();
    charts.publish(MIRROR, &[OLDER]);
    let flags = ["--agent-chart-repo", MIRROR, "--agent-namespace", "access"];
    let _berth = stack.berth().args(flags).start().await;

    let (cluster, workload) = stack.boot("a").await;
    stack.release(&cluster).exists().await;
    stack.controllers.settle().await;
    stack.release(&cluster).backdate().await;
    let missing = format!("version matching '{SERVER_VERSION}'");
    complaint(&cluster, "AgentReleaseFailed", &missing).await;

    charts.publish(MIRROR, &[OLDER, SERVER_VERSION]);
    cluster.condition("Ready").await;
    cluster.condition("AgentConfigured").await;
    let expected = Installed {
        name: CHART.into(),
        namespace: "access".into(),
        repository: MIRROR.into(),
        version: SERVER_VERSION.into(),
    };
    assert_eq!(workload.releases(), [expected]);
    assert_eq!(workload.joined().await.namespace, "access");
}

async fn enterprise_is_a_default_that_other_values_win_over(installer: Installer) {
    let stack = Stack::start(installer).await;
    let teleport = &stack.world.teleport;
    teleport
        .configure(|found| found.edition = Some("ent"))
        .unwrap();
    let is_enterprise = async |(_, workload): &(Cluster, Workload)| {
        workload.joined().await.image.contains("teleport-ent")
    };
    let berth = stack.berth().start().await;
    let declined = json!({"enterprise": false});
    set_user_values(&stack.world.cluster("declines"), declined).await;

    let first = stack.ready("first").await;
    assert!(is_enterprise(&first).await);
    assert!(!is_enterprise(&stack.ready("declines").await).await);

    // An edition that is unknown is not the community's.
    berth.stop().await;
    teleport
        .configure(|settings| settings.edition = None)
        .unwrap();
    let _berth = stack.berth().start().await;
    stack.ready("later").await;
    assert_eq!(first.1.actions(), stack.install_and(&[]));
}

#[tokio::test]
async fn flux_takes_the_chart_from_a_repository_that_the_clusters_share() {
    let stack = Stack::start(Installer::Flux).await;
    let world = &stack.world;
    let shared = world.object(Crd::HelmRepository.resource(), &world.tenant, "shared");
    let spec = json!({"url": TELEPORT_REPOSITORY, "interval": "1h"});
    shared.create(json!({"spec": spec})).await;
    let launch = stack.berth().args(["--agent-chart-source=shared"]);
    let _berth = launch.start().await;

    let (cluster, _) = stack.ready("a").await;

    assert_eq!(cluster.agent_helm_repository().get().await, None);
}
