//! An agent that is broken or damaged comes back. These workload clusters have a real StatefulSet
//! controller, so each test covers several faults.

use chrono::{TimeDelta, Utc};
use serde_json::json;
use testbed::eventually;
use testbed::installers::{Action, Installer, TELEPORT_REPOSITORY, Workload};
use testbed::teleport::SERVER_VERSION;
use testbed::world::{Cluster, Snapshot};

use super::{CHART, Stack, complaint, set_user_values};
use crate::enrolment::agent_token;

with_each_installer!(
    corrected_values_reach_an_agent_that_is_not_ready,
    a_new_token_arrives_through_a_failing_upgrade_and_leaves_the_namespace_alone,
    values_from_an_earlier_install_do_not_keep_the_agent_from_joining,
    an_installer_that_does_not_answer_is_reported,
    a_successor_does_not_wait_for_its_predecessors_release,
);

const NAMESPACE: &str = "teleport-agent";

async fn boot<'a>(stack: &'a Stack, name: &str) -> (Cluster<'a>, Workload) {
    let cluster = stack.world.create_cluster(name).await;
    cluster.provision_with_control_plane().await;
    cluster.boot().await;
    let workload = stack.controllers.workload(&cluster).await;
    (cluster, workload)
}

/// Makes the status say that the agent has been away for minutes.
async fn lengthen_absence(cluster: &Cluster<'_>) {
    let access = cluster.access();
    let mut conditions = access.exists().await["status"]["conditions"].clone();
    for condition in conditions.as_array_mut().unwrap() {
        condition["lastTransitionTime"] = json!(Utc::now() - TimeDelta::minutes(5));
    }
    access.patch_status(json!({"conditions": conditions})).await;
}

async fn corrected_values_reach_an_agent_that_is_not_ready(installer: Installer) {
    let stack = Stack::start(installer).await;
    let _berth = stack.berth().start().await;
    let broken = json!({"teleportVersionOverride": "16.0.0"});
    set_user_values(&stack.world.cluster("a"), broken).await;
    let (cluster, workload) = boot(&stack, "a").await;
    let is_too_old = || {
        workload
            .pod()
            .is_err_and(|failure| failure.contains("does not suit"))
    };
    eventually("a pod that fails", async || is_too_old()).await;
    stack.installed(&workload).await;

    set_user_values(&cluster, json!({})).await;
    let set = workload.object("apps/v1/StatefulSet", NAMESPACE, CHART);
    set.until("has seen the upgrade", |now| {
        now["status"]["observedGeneration"] == 2
    })
    .await;
    stack.controllers.settle().await;
    assert!(is_too_old(), "the StatefulSet keeps the old pod");

    lengthen_absence(&cluster).await;
    cluster.condition("Ready").await;
    stack.controllers.settle().await;
    let once = stack.install_and(&[Action::Upgrade, Action::Uninstall, Action::Install]);
    assert_eq!(workload.actions(), once);
}

async fn a_new_token_arrives_through_a_failing_upgrade_and_leaves_the_namespace_alone(
    installer: Installer,
) {
    const REFUSAL: &str = "must be less than or equal to cpu limit";
    const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
    let stack = Stack::start(installer).await;
    let _berth = stack.berth().start().await;
    let (cluster, workload) = boot(&stack, "a").await;
    let first = workload.joined().await.agent.auth_token;
    stack.installed(&workload).await;
    let namespace = workload.object("v1/Namespace", "", NAMESPACE);
    namespace.label(POD_SECURITY, Some("baseline")).await;

    workload.refuse(Some(REFUSAL)).await;
    let resources = json!({"requests": {"cpu": "2"}, "limits": {"cpu": "1"}});
    set_user_values(&cluster, json!({"resources": resources})).await;
    complaint(&cluster, "AgentReleaseFailed", REFUSAL).await;
    cluster.annotate("berth.dev/renew", Some("1")).await;
    workload
        .until("has a new token", |pod| pod.agent.auth_token != first)
        .await;

    stack.controllers.pass_interval().await;
    assert!(workload.joined().await.agent.auth_token == agent_token(&cluster).await);
    complaint(&cluster, "AgentReleaseFailed", REFUSAL).await;
    assert_eq!(
        namespace.exists().await.label(POD_SECURITY),
        Some("baseline")
    );
}

async fn values_from_an_earlier_install_do_not_keep_the_agent_from_joining(installer: Installer) {
    let stack = Stack::start(installer).await;
    let _berth = stack
        .berth()
        .args(["--agent-join=kubernetes"])
        .start()
        .await;
    let projected = json!({"sources": [{"serviceAccountToken": {"path": "token"}}]});
    let values = json!({
        "joinTokenSecret": {"create": false, "name": "mine"},
        "extraVolumes": [{"name": "join-sa-token", "projected": projected}, {"name": "own", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "join-sa-token", "mountPath": "/var/run/secrets/tokens"}],
        "extraEnv": [
            {"name": "KUBERNETES_TOKEN_PATH", "value": "/var/run/secrets/tokens/token"},
            {"name": "OWN", "value": "kept"},
        ],
    });
    set_user_values(&stack.world.cluster("a"), values).await;

    let (_, workload) = stack.boot_with_key("a", json!({})).await;

    let pod = workload.joined().await;
    assert!(pod.projection.is_some() && pod.env.contains(&"OWN".into()));
}

async fn a_successor_does_not_wait_for_its_predecessors_release(installer: Installer) {
    const HOLD: &str = "example.com/hold";
    let stack = Stack::start(installer).await;
    // A secret token would wait if Cluster API had kept its connection to the old cluster.
    let _berth = stack
        .berth()
        .args(["--agent-join=kubernetes"])
        .start()
        .await;
    let (old, old_workload) = stack.boot_with_key("a", json!({})).await;
    old_workload.joined().await;
    let release = stack.release(&old);
    let held = release.exists().await;
    let mut finalizers = held["metadata"]["finalizers"].as_array().unwrap().clone();
    finalizers.push(HOLD.into());
    release
        .patch(json!({"metadata": {"finalizers": finalizers}}))
        .await;
    old.admin_kubeconfig().delete().await;
    old.signing_key().delete().await;
    old.delete().await;
    old.gone().await;

    let (new, workload) = stack.boot_with_key("a", json!({})).await;
    new.condition("TokensReady").await;
    let is_only_held = |now: &Snapshot| now["metadata"]["finalizers"] == json!([HOLD]);
    let lingering = release
        .until("is let go by its installer", is_only_held)
        .await;
    let uid = "berth.dev/cluster-uid";
    assert_eq!(lingering.label(uid), held.label(uid));

    release
        .patch(json!({"metadata": {"finalizers": null}}))
        .await;
    let labels = workload.joined().await.agent.labels;
    assert_eq!(labels[uid], new.exists().await.uid());
}

async fn an_installer_that_does_not_answer_is_reported(installer: Installer) {
    let world = crate::world().start().await;
    let _berth = world.berth().args([installer.flag()]).start().await;
    let cluster = world.create_cluster("a").await;
    cluster.boot().await;
    cluster.condition("AgentConfigured").await;

    let release = match installer {
        Installer::Flux => cluster.agent_helm_release(),
        Installer::Caaph => cluster.agent_chart_proxy(),
    };
    release.backdate().await;
    complaint(&cluster, "InstallerSilent", &release.name).await;

    let _controllers = world.start_installer(installer).await;
    cluster.condition("Ready").await;
    cluster.condition("AgentConfigured").await;
}

#[tokio::test]
async fn flux_restores_a_deleted_agent_and_finds_a_chart_that_is_newer_than_its_index() {
    const NEWER: &str = "18.9.0";
    let stack = Stack::start(Installer::Flux).await;
    let _berth = stack.berth().start().await;
    let (cluster, workload) = boot(&stack, "a").await;
    cluster.condition("Ready").await;
    stack.controllers.settle().await;

    let set = workload.object("apps/v1/StatefulSet", NAMESPACE, CHART);
    let deleted = set.exists().await;
    set.delete().await;
    stack.controllers.pass_interval().await;
    set.until("is restored", |now| now.uid() != deleted.uid())
        .await;
    workload.joined().await;

    stack
        .controllers
        .charts()
        .publish(TELEPORT_REPOSITORY, &[SERVER_VERSION, NEWER]);
    cluster
        .annotate("berth.dev/agent-version", Some(NEWER))
        .await;
    workload
        .until("is newer", |pod| pod.image.ends_with(NEWER))
        .await;
}
