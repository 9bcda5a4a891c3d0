//! `docs/how-to/upgrade-agents.md`.

use testbed::installers::{Installer, TELEPORT_REPOSITORY, Workload};
use testbed::{Crd, eventually};

use super::assert_mentions;
use super::page::Steps;
use super::site::Site;

const OLD: &str = "18.7.6";
const NEW: &str = "18.8.0";

fn runs(workload: &Workload, version: &str) -> bool {
    let releases = workload.releases();
    releases.iter().any(|release| release.version == version)
}

async fn until_it_runs(workload: &Workload, version: &str) {
    let what = format!("the chart {version} to be installed");
    eventually(&what, async || runs(workload, version)).await;
}

#[tokio::test]
async fn the_agents_move_one_first_then_all_and_back() {
    let crds = [&[Crd::Cluster], Installer::Flux.crds()].concat();
    let site = Site::installed(crate::world().crds(&crds)).await;
    let world = &site.world;
    let mut steps = Steps::of("docs/how-to/upgrade-agents.md");
    let flux = world.start_installer(Installer::Flux).await;
    flux.charts().publish(TELEPORT_REPOSITORY, &[OLD, NEW]);
    site.run(
        "helm upgrade berth charts/berth --namespace berth --reset-then-reuse-values --wait \
         --set agent.install=flux",
    )
    .await;
    let prod = world.create_cluster("prod").await;
    let staging = world.create_cluster("staging").await;
    for cluster in [&prod, &staging] {
        cluster.boot().await;
        cluster.condition("Ready").await;
    }
    let on_prod = flux.workload(&prod).await;
    let on_staging = flux.workload(&staging).await;

    let shown = site.follow(&mut steps, "See what the agents run").await;
    assert_mentions(&shown, &["AGENT", OLD]);
    site.follow(&mut steps, "Hold the fleet").await;

    tokio::join!(site.follow(&mut steps, "Try one Cluster first"), async {
        until_it_runs(&on_staging, NEW).await;
        let name = staging.enrolled_name().await;
        world.teleport.set_agent_version(&name, NEW);
    });
    assert!(runs(&on_prod, OLD));

    site.follow(&mut steps, "Upgrade the fleet").await;
    until_it_runs(&on_prod, NEW).await;
    assert!(runs(&on_staging, NEW));

    site.follow(&mut steps, "If agents do not come back").await;
    until_it_runs(&on_prod, OLD).await;
    until_it_runs(&on_staging, OLD).await;
}
