//! Two teams under the chart's tenant role, served by a berth that joins under the chart's rights.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::ApiResource;
use serde_json::json;
use testbed::World;
use testbed::process::Output;
use testbed::world::{JOIN_TOKEN, WORLD_LABEL};

use super::permissions::{Account, install, start_berth};
use crate::cli::{assert_mentions, failure};
use crate::enrolment::claims;

struct Team<'w> {
    world: &'w World,
    namespace: String,
    account: Account,
}

impl<'w> Team<'w> {
    async fn found(world: &'w World, name: &str, role: &str) -> Self {
        let namespace = world.create_namespace(name).await;
        world.open_levels(&namespace, &["viewer"]).await;
        let object = |kind| world.object(kind, &namespace, "ci");
        object(ApiResource::erase::<ServiceAccount>(&()))
            .create(json!({}))
            .await;
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": "ci"}],
        });
        object(ApiResource::erase::<RoleBinding>(&()))
            .create(binding)
            .await;
        let account = Account::of(world, &namespace, "ci").await;
        account
            .comes_to("create", "kubeconfiggrants.berth.dev", &namespace)
            .await;
        Self {
            world,
            namespace,
            account,
        }
    }

    async fn berth(&self, namespace: &str, args: &[&str]) -> Output {
        let launch = self.world.cli().endpoint(self.account.0.clone());
        launch.args(["--namespace", namespace]).output(args).await
    }

    async fn ask(&self, namespace: &str, cluster: &str) -> Output {
        let grant = json!({
            "apiVersion": "berth.dev/v1alpha1", "kind": "KubeconfigGrant",
            "metadata": {"name": "ci", "namespace": namespace},
            "spec": {"clusterName": cluster, "level": "viewer"},
        });
        let file = self
            .world
            .files
            .write("grant.json", grant.to_string())
            .unwrap();
        let create = ["create", "--validate=false", "-f", file.to_str().unwrap()];
        self.world
            .kubectl_as(&self.account.0.kubeconfig(), &create)
            .await
    }
}

#[tokio::test]
async fn a_team_gets_and_revokes_its_own_kubeconfig_and_nothing_of_anothers() {
    let world = crate::world().start().await;
    let values = json!({
        "namespaceSelector": format!("{WORLD_LABEL}={}", world.id),
        "clusterNames": "namespaced",
        "teleport": {"teleportClusterName": testbed::teleport::CLUSTER_NAME},
        "identity": {"joinToken": JOIN_TOKEN, "accessLevels": {"viewer": format!("{JOIN_TOKEN}-viewer")}},
    });
    let manifest = install(&world, values).await;
    assert_eq!(manifest.find("Deployment", "berth-tbot"), None);
    world.bootstrap().await;
    let (_berth, _) = start_berth(&world, &manifest).await;
    let role = format!("{}:berth-tenant", world.operator);
    let labels = &manifest.get("ClusterRole", &role)["metadata"]["labels"];
    assert_eq!(
        labels["rbac.authorization.k8s.io/aggregate-to-edit"],
        "true"
    );

    // The same name, of the kind that a pipeline makes up, in both namespaces.
    let name = "e2e-x7k2p";
    let (red, blue) = (
        Team::found(&world, "red", &role).await,
        Team::found(&world, "blue", &role).await,
    );
    let mut kubeconfigs = Vec::new();
    for team in [&red, &blue] {
        let home = &team.namespace;
        team.ask(home, name).await.success();
        let boot = async { world.cluster_in(home, name).create().await.join().await };
        let wait = ["wait", name, "--print"];
        let (waited, _) = tokio::join!(team.berth(home, &wait), boot);
        let kubeconfig = waited.success();
        assert_eq!(claims(&kubeconfig).pin, Some(format!("mc.{home}.{name}")));
        for args in [&["kubeconfig", name][..], &["kubeconfig", "--grant=ci"]] {
            assert!(team.berth(home, args).await.success() == kubeconfig);
        }
        assert_mentions(
            &team.berth(home, &["status", name]).await.success(),
            &["GRANT", "viewer"],
        );
        kubeconfigs.push(claims(&kubeconfig));
    }

    let theirs = &blue.namespace;
    for args in [
        &["kubeconfig", name][..],
        &["wait", "--grant=ci"],
        &["revoke", "--grant=ci", "--yes"],
        &["revoke", "--all", "--yes"],
    ] {
        assert_mentions(failure(&red.berth(theirs, args).await, 1), &["forbidden"]);
    }
    assert!(red.ask(theirs, name).await.stderr.contains("forbidden"));
    for (verb, resource, namespace) in [
        ("get", "secrets", &world.output),
        ("get", "secrets", &world.operator),
        ("patch", "secrets", theirs),
        ("delete", "kubeconfiggrants.berth.dev", theirs),
        ("patch", "namespaces", &red.namespace),
    ] {
        assert!(
            !red.account.may(verb, resource, namespace).await,
            "{verb} {resource} in {namespace}"
        );
    }

    red.berth(&red.namespace, &["revoke", "--grant=ci", "--yes"])
        .await
        .success();
    let locked = Vec::from_iter(kubeconfigs.iter().map(|it| world.teleport.is_locked(it)));
    assert_eq!(locked, [true, false]);

    // With no flag, `berth check` joins with a token for one of the Deployment's pods.
    let admin = world
        .cli()
        .endpoint(world.plane.admin())
        .env("SSL_CERT_FILE", world.teleport.web_ca_file());
    let report = admin
        .output(&["check", "--namespace", &world.operator])
        .await
        .success();
    assert_mentions(&report, &["viewer: one was issued"]);
}
