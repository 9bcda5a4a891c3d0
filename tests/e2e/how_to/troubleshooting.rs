//! `docs/troubleshooting.md`. Each test causes a fault, and runs the commands that the page gives.

use serde_json::{Value, json};
use testbed::installers::Installer;
use testbed::{Crd, eventually};

use super::assert_mentions;
use super::page::Steps;
use super::site::Site;
use crate::enrolment::{assert_opens, next_kubeconfig};

/// The page's blocks of commands.
struct Commands {
    first_look: String,
    agent_not_installed: String,
    agent_not_joined: String,
    repair_bots: String,
    list_grants: String,
    open_level: String,
    fetch_again: String,
}

impl Commands {
    fn read() -> Self {
        let mut steps = Steps::of("docs/troubleshooting.md");
        Self {
            first_look: steps.take("Troubleshooting").text,
            agent_not_installed: steps.take("1. The agent is not installed").text,
            agent_not_joined: steps.take("2. The agent does not join, or has left").text,
            repair_bots: steps.take("3. No Cluster gets a kubeconfig").text,
            list_grants: steps.take("4. A grant gets no kubeconfig").text,
            open_level: steps.take("4. A grant gets no kubeconfig").text,
            fetch_again: steps.take("5. A kubeconfig has stopped working").text,
        }
    }
}

#[tokio::test]
async fn the_commands_lead_from_a_missing_control_plane_to_the_agents_pod() {
    let commands = Commands::read();
    let crds = [&[Crd::Cluster], Installer::Flux.crds()].concat();
    let site = Site::installed(crate::world().crds(&crds)).await;
    let flux = site.world.start_installer(Installer::Flux).await;
    site.run(
        "helm upgrade berth charts/berth -n berth --reuse-values --wait --set agent.install=flux",
    )
    .await;
    // Teleport refuses an agent that is this old.
    site.run(
        "kubectl create configmap prod-teleport-kube-agent-user-values -n org-acme \
         --from-literal=values='teleportVersionOverride: 16.0.0'",
    )
    .await;
    let prod = site.world.create_cluster("prod").await;
    prod.provision_with_control_plane().await;

    prod.reason("Ready", "ControlPlaneNotInitialized").await;
    let shown = site.run(&commands.first_look).await;
    assert_mentions(&shown, &["ControlPlaneNotInitialized", "Next: "]);
    let shown = site.run(&commands.agent_not_installed).await;
    assert_mentions(&shown, &["NotInitialized"]);
    assert!(!shown.contains("prod-teleport-kube-agent"), "{shown}");

    prod.boot().await;
    prod.reason("Ready", "AgentNotJoined").await;
    let shown = site.run(&commands.agent_not_installed).await;
    assert_mentions(&shown, &["prod-teleport-kube-agent"]);

    // No kubelet runs the pod, so its log is empty.
    let workload = flux.workload(&prod).await;
    let pod = workload.object("v1/Pod", "teleport-agent", "teleport-kube-agent-0");
    pod.exists().await;
    let shown = site.run(&commands.agent_not_joined).await;
    assert_mentions(&shown, &["teleport-kube-agent-0", "16.0.0"]);
}

#[tokio::test]
async fn the_commands_repair_the_bots_open_a_level_and_fetch_a_working_kubeconfig() {
    let commands = Commands::read();
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;

    take_away_berths_rights(&site);
    let prod = world.create_cluster("prod").await;
    prod.reason("Ready", "TeleportDenied").await;
    site.run(&commands.repair_bots).await;
    prod.join().await;
    prod.condition("Ready").await;

    let grant = world.grant("ci").ask("prod", "viewer").await;
    grant.reason("Ready", "LevelClosed").await;
    let shown = site.run(&commands.list_grants).await;
    assert_mentions(&shown, &["LevelClosed"]);
    site.run(&commands.open_level).await;
    grant.kubeconfig().await;

    let saved = prod.kubeconfig().await;
    prod.annotate("berth.dev/revoke", Some("1")).await;
    next_kubeconfig(&prod, &saved).await;
    eventually("the saved copy to be refused", async || {
        site.refuses(&saved).await
    })
    .await;
    site.run(&commands.fetch_again).await;
    assert_opens(world, &site.file("prod.kubeconfig")).await;
}

fn take_away_berths_rights(site: &Site) {
    let resources: Vec<Value> = serde_saphyr::from_multiple(&site.file("tctl.created")).unwrap();
    let mut role = resources
        .into_iter()
        .find(|resource| resource["kind"] == "role" && resource["metadata"]["name"] == "berth-hub")
        .unwrap();
    role["spec"]["allow"]["rules"] = json!([]);
    site.world.teleport.force_create(&role.to_string()).unwrap();
}
