//! `clusterctl move` leaves the agent running, at the version that it has.

use std::process::Command;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use serde_json::json;
use testbed::installers::{Action, Controllers, Installer, Pod, Workload, are_real, program_path};
use testbed::process::run;
use testbed::proxy::{ApiProxy, Match};
use testbed::world::{Berth, Builder, Cluster, Object, kubeconfig_grant};
use testbed::{Crd, World};

use super::{Stack, complaint, set_user_values};
use crate::backup::{delete_for_move, save, token_holders};
use crate::enrolment::{agent_token, assert_opens};

with_each_installer!(
    a_move_neither_uninstalls_the_agent_nor_changes_its_version,
    grants_and_labelled_user_values_move_with_their_cluster,
);

const VERSION: &str = "17.5.4";
/// clusterctl knows only the kinds whose CRD has this label, besides Secrets and ConfigMaps.
const KNOWN_LABEL: &str = "clusterctl.cluster.x-k8s.io";
const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";

/// What clusterctl takes along although the Cluster does not own it.
async fn labelled_to_move(world: &World) -> Vec<Object> {
    let selector = format!("--selector={KNOWN_LABEL},{MOVE_LABEL}");
    let crds = world.kubectl(&["get", "crds", &selector]).await.success();
    let mut objects = Vec::new();
    for kind in [ApiResource::erase::<ConfigMap>(&()), kubeconfig_grant()] {
        for found in world.list(kind.clone(), &world.tenant).await {
            if crds.contains(&kind.plural) || found.label(MOVE_LABEL).is_some() {
                objects.push(world.object(kind.clone(), &world.tenant, found.name()));
            }
        }
    }
    objects
}

/// Owners first. clusterctl knows Cluster API's providers' kinds, and none of Flux's.
async fn moved_with(stack: &Stack, cluster: &Cluster<'_>) -> Vec<Object> {
    let mut objects = vec![Object::clone(cluster)];
    objects.extend(labelled_to_move(&stack.world).await);
    for holder in token_holders(cluster) {
        if holder.get().await.is_some() {
            objects.push(holder);
        }
    }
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
    for crd in [&[Crd::Cluster], Installer::Caaph.crds()].concat() {
        let resource = crd.resource();
        let name = format!("crd/{}.{}", resource.plural, resource.group);
        let mut labels = vec![format!("{KNOWN_LABEL}=")];
        labels
            .extend((crd == Crd::HelmChartProxy).then(|| format!("{KNOWN_LABEL}/move-hierarchy=")));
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
        let owner = json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "name": object.name,
            "uid": uid,
        });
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

    // The slower clusterctl is, the more time the installer has to act on a half-deleted source.
    let mut kubeconfigs = Vec::new();
    let mut proxies = Vec::new();
    for world in [source, target] {
        let proxy = ApiProxy::start(&world.plane).await.unwrap();
        let kubeconfig = proxy.endpoint().kubeconfig();
        kubeconfigs.push(world.files.write("distant.yaml", kubeconfig).unwrap());
        proxies.push((proxy.inject(Match::any().delay(50, 150)), proxy));
    }
    let mut clusterctl = Command::new(program_path("clusterctl").unwrap());
    clusterctl
        .env("HOME", source.files.path())
        .env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true")
        .args(["move", "--namespace", &source.tenant, "--kubeconfig"])
        .arg(&kubeconfigs[0])
        .arg("--to-kubeconfig")
        .arg(&kubeconfigs[1]);
    run(&mut clusterctl).await.unwrap().success();
    assert!(proxies.iter().all(|(delay, _)| delay.hits() > 0));
}

/// Two management clusters, each with the installer and with berth.
struct Move {
    _berths: [Berth; 2],
    controllers: Controllers,
    target: World,
    stack: Stack,
}

impl Move {
    async fn start(builder: Builder, installer: Installer, flag: &str) -> Self {
        let crds = [
            &[Crd::Cluster, Crd::HelmRelease, Crd::HelmRepository],
            Installer::Caaph.crds(),
        ]
        .concat();
        let stack = Stack::on(builder.crds(&crds).collect_garbage(), installer).await;
        let target = crate::world().crds(&crds).twin_of(&stack.world);
        let target = target.start().await;
        let flags = [installer.flag(), flag];
        Self {
            controllers: stack.controllers.beside(&target).await,
            _berths: [
                stack.world.berth().args(flags).start().await,
                target.berth().args(flags).start().await,
            ],
            target,
            stack,
        }
    }

    async fn take(&self, old: &Cluster<'_>) -> Cluster<'_> {
        if are_real() {
            move_with_clusterctl(&self.stack, old, &self.target).await;
        } else {
            move_by_hand(&self.stack, old, &self.target).await;
        }
        let new = self.target.cluster(&old.name);
        new.boot().await;
        assert_opens(&self.stack.world, &new.kubeconfig().await).await;
        new
    }

    /// Waits until the target has upgraded the agent, and checks that nobody has uninstalled it.
    async fn taken_over(&self, new: &Cluster<'_>, workload: &Workload) -> Pod {
        let uid = new.exists().await.uid().to_owned();
        let pod = workload.until("carries the new UID", |pod| {
            pod.agent.labels["berth.dev/cluster-uid"] == uid
        });
        let pod = pod.await;
        self.controllers.settle().await;
        new.condition("AgentConfigured").await;
        assert!(!workload.actions().contains(&Action::Uninstall));
        pod
    }
}

async fn a_move_neither_uninstalls_the_agent_nor_changes_its_version(installer: Installer) {
    let pinned = format!("--agent-chart-version={VERSION}");
    let moving = Move::start(crate::world(), installer, &pinned).await;
    let stack = &moving.stack;
    let values = json!({"labels": {"tier": "own"}});
    set_user_values(&stack.world.cluster("a"), values.clone()).await;
    let (old, workload) = stack.ready("a").await;
    let token = agent_token(&old).await;

    let new = moving.take(&old).await;
    complaint(&new, "UserValuesMissing", &new.user_values().name).await;
    moving.controllers.settle().await;
    assert_eq!(workload.actions(), stack.install_and(&[]));

    set_user_values(&new, values).await;
    let pod = moving.taken_over(&new, &workload).await;
    assert!(pod.agent.auth_token == token && pod.image.ends_with(VERSION));
    assert_eq!(pod.agent.labels["tier"], "own");
}

async fn grants_and_labelled_user_values_move_with_their_cluster(installer: Installer) {
    let defaults = crate::world().defaults();
    let moving = Move::start(defaults, installer, "--agent-roles=kube,app").await;
    let source = &moving.stack.world;
    for world in [source, &moving.target] {
        world.open_levels(&world.tenant, &["default"]).await;
    }
    let values = json!({
        "apps": [{"name": "grafana", "uri": "http://grafana"}],
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    });
    set_user_values(&source.cluster("a"), values).await;
    let (old, workload) = moving.stack.ready("a").await;
    old.user_values().label(MOVE_LABEL, Some("")).await;
    let grant = source.grant("ci").ask("a", "default").await;
    grant.kubeconfig().await;

    let new = moving.take(&old).await;

    let pod = moving.taken_over(&new, &workload).await;
    assert_eq!(pod.agent.roles, "kube,app");
    assert!(pod.tolerations.contains(&"dedicated".into()));
    assert_opens(source, &moving.target.grant("ci").kubeconfig().await).await;
    grant.secret.gone().await;
}
