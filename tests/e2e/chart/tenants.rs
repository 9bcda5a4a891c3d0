//! Two teams under the chart's tenant role, served by a berth that joins under the chart's rights.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::ApiResource;
use serde_json::json;
use testbed::World;
use testbed::process::Output;
use testbed::world::WORLD_LABEL;

use super::permissions::{Account, install, start_berth, world};
use crate::cli::{assert_mentions, failure};
use crate::enrolment::claims;

struct Team<'w> {
    world: &'w World,
    namespace: String,
    account: Account,
}

impl<'w> Team<'w> {
    /// Its account has the tenant role, and may read the Secret of the grant `ci`.
    async fn found(world: &'w World, name: &str, role: &str) -> Self {
        let namespace = world.create_namespace(name).await;
        world.open_levels(&namespace, &["viewer"]).await;
        let object = |kind, name| world.object(kind, &namespace, name);
        object(ApiResource::erase::<ServiceAccount>(&()), "ci")
            .create(json!({}))
            .await;
        let one_secret = json!({
            "apiGroups": [""],
            "resources": ["secrets"],
            "resourceNames": ["ci"],
            "verbs": ["get", "list", "watch"],
        });
        object(ApiResource::erase::<Role>(&()), "ci")
            .create(json!({"rules": [one_secret]}))
            .await;
        for (binding, kind, name) in [("secret", "Role", "ci"), ("grants", "ClusterRole", role)] {
            let body = json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": "ci"}],
            });
            object(ApiResource::erase::<RoleBinding>(&()), binding)
                .create(body)
                .await;
        }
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
    let world = world().start().await;
    let selector = format!("{WORLD_LABEL}={}", world.id);
    install(&world, json!({"namespaceSelector": selector})).await;
    let (_berth, _) = start_berth(&world).await;
    let role = format!("{}:berth-tenant", world.operator);

    // The same name, of the kind that a pipeline makes up, in both namespaces.
    let name = "e2e-x7k2p";
    let red = Team::found(&world, "red", &role).await;
    let blue = Team::found(&world, "blue", &role).await;
    let mut kubeconfigs = Vec::new();
    for team in [&red, &blue] {
        let home = &team.namespace;
        team.ask(home, name).await.success();
        let boot = async { world.cluster_in(home, name).create().await.join().await };
        let wait = ["wait", name, "--print"];
        let (waited, _) = tokio::join!(team.berth(home, &wait), boot);
        let kubeconfig = waited.success();
        let teleport_name = world.cluster_in(home, name).teleport_name();
        assert_eq!(claims(&kubeconfig).pin, Some(teleport_name));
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
        ("get", "secrets/e2e-x7k2p-kubeconfig", &red.namespace),
        ("list", "secrets", &red.namespace),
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
    let locked = Vec::from_iter(
        kubeconfigs
            .iter()
            .map(|claims| world.teleport.is_locked(claims)),
    );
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
