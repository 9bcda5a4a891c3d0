//! From a plain Cluster to a kubeconfig, and what installing waits for.

use serde_json::{Value, json};
use testbed::installers::Installer;
use testbed::world::Snapshot;
use testbed::{Crd, eventually};

use super::{Stack, complaint};
use crate::enrolment::assert_opens;

with_each_installer!(
    a_plain_cluster_gets_a_kubeconfig_once_its_control_plane_is_up,
    nothing_is_made_or_repaired_while_the_cluster_is_paused,
    the_longest_name_is_installed_and_a_longer_one_is_refused,
);

async fn a_plain_cluster_gets_a_kubeconfig_once_its_control_plane_is_up(installer: Installer) {
    let stack = Stack::start(installer).await;
    let world = &stack.world;
    let berth = stack.berth().args(["--resync=1s"]).start().await;
    let cluster = world.create_cluster("a").await;
    let statuses = cluster.access().record().await;
    cluster.provision().await;

    cluster.condition("TokensReady").await;
    cluster.reason("Ready", "ControlPlaneNotInitialized").await;
    stack.assert_nothing_is_made(&cluster).await;

    cluster.boot().await;
    assert_opens(world, &cluster.kubeconfig().await).await;

    let workload = stack.controllers.workload(&cluster).await;
    let (pod, created) = (workload.joined().await, cluster.exists().await);
    assert_eq!(pod.namespace, "teleport-agent");
    assert_eq!(pod.agent.kube_cluster_name, "mc-a");
    assert_eq!(
        json!(pod.agent.labels),
        json!({
            "berth.dev/management-cluster": "mc",
            "berth.dev/cluster-name": "a",
            "berth.dev/cluster-namespace": world.tenant,
            "berth.dev/cluster-uid": created.uid(),
        })
    );
    for object in stack.objects(&cluster) {
        let stored = object.exists().await;
        let owners = stored["metadata"]["ownerReferences"].to_string();
        // The garbage collector must never uninstall an agent.
        let is_release = object.kind() == stack.release(&cluster).kind();
        assert_eq!(owners.contains(created.uid()), !is_release, "{object}");
    }

    // What the API server and the installer add to berth's objects starts no fight.
    stack.installed(&workload).await;
    for condition in ["AgentConfigured", "Reachable"] {
        cluster.condition(condition).await;
    }
    berth.more_passes(2).await;
    let mark = world.api.mark();
    berth.more_passes(2).await;
    let writes = world.writes_since(mark);
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(workload.actions(), stack.install_and(&[]));
    for status in statuses.all().await.into_iter().flatten() {
        let configured = status.condition("AgentConfigured");
        assert_ne!(configured["reason"], "AgentReleaseFailed", "{configured}");
    }
}

async fn nothing_is_made_or_repaired_while_the_cluster_is_paused(installer: Installer) {
    let stack = Stack::start(installer).await;
    let _berth = stack.berth().start().await;
    let paused = json!({"spec": {"paused": true}});
    let cluster = stack.world.cluster("a").create_with(paused).await;
    cluster.boot().await;
    stack.ready("later").await;
    stack.assert_nothing_is_made(&cluster).await;

    cluster.set_paused(false).await;
    cluster.condition("Ready").await;
    stack.controllers.settle().await;
    cluster.set_paused(true).await;
    stack.world.sentinel().await;
    let release = stack.release(&cluster);
    let spec = release.exists().await["spec"].clone();
    let edit = match installer {
        Installer::Flux => json!({"interval": "5m0s"}),
        Installer::Caaph => json!({"options": {"install": {"createNamespace": false}}}),
    };
    release.patch(json!({"spec": edit})).await;
    stack.ready("latest").await;
    assert_ne!(release.exists().await["spec"], spec);

    cluster.set_paused(false).await;
    let is_repaired = |now: &Snapshot| now["spec"] == spec;
    release.until("is repaired", is_repaired).await;
}

async fn the_longest_name_is_installed_and_a_longer_one_is_refused(installer: Installer) {
    let stack = Stack::start(installer).await;
    let _berth = stack.berth().start().await;

    let (long, _) = stack.boot(&"b".repeat(44)).await;
    stack.ready(&"a".repeat(43)).await;

    complaint(&long, "NameTooLong", "at most 43 characters").await;
    stack.assert_nothing_is_made(&long).await;
}

/// One test for both, because a control plane of its own is costly.
#[tokio::test]
async fn an_absent_installer_is_named_by_the_status_and_by_check_and_may_come_late() {
    let first = crate::world().crds(&[Crd::Cluster]).start().await;
    let second = crate::world().beside(&first).start().await;
    for (world, installer, advice) in [
        (first, Installer::Flux, "Install Flux"),
        (second, Installer::Caaph, "Cluster API"),
    ] {
        let launch = || world.berth().args([installer.flag()]);
        let check = async || {
            let output = launch().output(&["check", "-o", "json"]).await;
            let findings: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
            let found = findings
                .into_iter()
                .find(|found| found["check"] == "installer");
            (output.status.code(), found.unwrap())
        };
        let _berth = launch().start().await;
        let cluster = world.create_cluster("a").await;
        cluster.boot().await;

        cluster.state("pending").await;
        cluster.condition("TokensReady").await;
        complaint(&cluster, "InstallerMissing", advice).await;
        let (code, finding) = check().await;
        assert_eq!((code, &finding["result"]), (Some(1), &json!("failed")));
        assert!(finding["fix"].to_string().contains(advice), "{finding}");

        for &crd in installer.crds() {
            world.plane.install(crd).await.unwrap();
        }
        let _controllers = world.start_installer(installer).await;
        cluster.condition("Ready").await;
        eventually("a check that passes", async || {
            let (code, finding) = check().await;
            (code == Some(0) && finding["result"] == "ok")
                .then_some(())
                .ok_or(finding)
        })
        .await;
    }
}
