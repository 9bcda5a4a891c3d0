//! `clusterctl move` leaves the agent running, at the version that it has.

use std::process::Command;

use serde_json::json;
use testbed::installers::{Action, Installer, are_real, program_path};
use testbed::process::run;
use testbed::world::{Cluster, Object};
use testbed::{Crd, World};

use super::{Stack, complaint, set_user_values};
use crate::backup::{delete_for_move, save, token_holders};
use crate::enrolment::{agent_token, assert_opens};

with_each_installer!(a_move_neither_uninstalls_the_agent_nor_changes_its_version);

const VERSION: &str = "17.5.4";

/// Owners first. clusterctl knows Cluster API's providers' kinds, and none of Flux's.
async fn moved_with(stack: &Stack, cluster: &Cluster<'_>) -> Vec<Object> {
    let mut objects = vec![Object::clone(cluster)];
    objects.extend(token_holders(cluster));
    match stack.installer {
        Installer::Flux => objects.push(cluster.agent_defaults()),
        Installer::Caaph => {
            let (world, kind) = (&stack.world, Crd::HelmReleaseProxy.resource());
            let proxies = world.list(kind.clone(), &world.tenant).await;
            objects.extend([
                cluster.join_resource_set(),
                cluster.join_manifests(),
                cluster.agent_chart_proxy(),
                world.object(kind, &world.tenant, proxies[0].name()),
            ]);
        }
    }
    // The control plane owns it, so it is deleted before any release, which has no owner.
    objects.push(cluster.admin_kubeconfig());
    objects
}

/// What clusterctl does, on one API server after the other.
async fn move_by_hand(stack: &Stack, cluster: &Cluster<'_>, target: &World) {
    cluster.set_paused(true).await;
    stack.world.sentinel().await;
    let objects = moved_with(stack, cluster).await;
    let mut new_uids: Vec<(String, String)> = Vec::new();
    for object in &objects {
        let old = object.exists().await;
        let mut owners = old["metadata"]["ownerReferences"].to_string();
        for (old_uid, new_uid) in &new_uids {
            owners = owners.replace(old_uid, new_uid);
        }
        let mut body = save(object).await;
        body["metadata"]["ownerReferences"] = serde_json::from_str(&owners).unwrap();
        let new = target.object(object.kind().clone(), &target.tenant, &object.name);
        new_uids.push((old.uid().into(), new.create(body).await.uid().into()));
    }
    for object in objects.iter().rev() {
        delete_for_move(object).await;
    }
    target.cluster(&cluster.name).set_paused(false).await;
}

async fn move_with_clusterctl(stack: &Stack, cluster: &Cluster<'_>, target: &World) {
    let source = &stack.world;
    // These labels come with the CRDs of `clusterctl init`.
    let label = "clusterctl.cluster.x-k8s.io";
    for crd in [&[Crd::Cluster], Installer::Caaph.crds()].concat() {
        let resource = crd.resource();
        let name = format!("crd/{}.{}", resource.plural, resource.group);
        let mut labels = vec![format!("{label}=")];
        labels.extend((crd == Crd::HelmChartProxy).then(|| format!("{label}/move-hierarchy=")));
        for label in labels {
            source
                .kubectl(&["label", "--overwrite", &name, &label])
                .await
                .success();
        }
    }
    // The API server refuses the empty spec that resuming the Cluster would leave.
    cluster
        .patch(json!({"spec": {"clusterNetwork": {"serviceDomain": "cluster.local"}}}))
        .await;
    // The order of the move depends on the control plane owning the kubeconfig.
    let owned_by = |object: &Object, uid: &str| {
        let kind = object.kind();
        let owner = json!({"apiVersion": kind.api_version, "kind": kind.kind, "name": object.name, "uid": uid});
        json!({"metadata": {"ownerReferences": [owner]}})
    };
    let control_plane = source.secret(&source.tenant, "control-plane");
    let created = control_plane
        .create(owned_by(cluster, cluster.exists().await.uid()))
        .await;
    cluster
        .admin_kubeconfig()
        .patch(owned_by(&control_plane, created.uid()))
        .await;
    cluster
        .patch_status(json!({"initialization": {"infrastructureProvisioned": true}}))
        .await;

    let mut clusterctl = Command::new(program_path("clusterctl").unwrap());
    clusterctl
        .env("HOME", source.files.path())
        .env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true")
        .args(["move", "--namespace", &source.tenant, "--kubeconfig"])
        .arg(source.plane.kubeconfig())
        .arg("--to-kubeconfig")
        .arg(target.plane.kubeconfig());
    run(&mut clusterctl).await.unwrap().success();
}

async fn a_move_neither_uninstalls_the_agent_nor_changes_its_version(installer: Installer) {
    let crds = [
        &[Crd::Cluster, Crd::HelmRelease, Crd::HelmRepository],
        Installer::Caaph.crds(),
    ]
    .concat();
    let stack = Stack::on(crate::world().crds(&crds).collect_garbage(), installer).await;
    let source = &stack.world;
    let target = crate::world().crds(&crds).twin_of(source).start().await;
    let controllers = stack.controllers.beside(&target).await;
    let pinned = || ["--agent-chart-version", VERSION];
    let _source_berth = stack.berth().args(pinned()).start().await;
    let _target_berth = target
        .berth()
        .args([installer.flag()])
        .args(pinned())
        .start()
        .await;
    let values = json!({"labels": {"tier": "own"}});
    set_user_values(&source.cluster("a"), values.clone()).await;
    let (old, workload) = stack.ready("a").await;
    let token = agent_token(&old).await;

    if are_real() {
        move_with_clusterctl(&stack, &old, &target).await;
    } else {
        move_by_hand(&stack, &old, &target).await;
    }
    let new = target.cluster("a");
    new.boot().await;
    assert_opens(source, &new.kubeconfig().await).await;
    complaint(&new, "UserValuesMissing", &new.user_values().name).await;
    controllers.settle().await;
    assert_eq!(workload.actions(), [Action::Install]);

    set_user_values(&new, values).await;
    let uid = new.exists().await.uid().to_owned();
    let pod = workload.until("carries the new UID", |pod| {
        pod.agent.labels["berth.dev/cluster-uid"] == uid
    });
    let pod = pod.await;
    assert!(pod.agent.auth_token == token && pod.image.ends_with(VERSION));
    assert_eq!(pod.agent.labels["tier"], "own");
    controllers.settle().await;
    new.condition("AgentConfigured").await;
    assert!(!workload.actions().contains(&Action::Uninstall));
}
