//! `--agent-join=kubernetes`. Each agent joins with a token that a second real API server issued.

use serde_json::json;
use testbed::installers::{Installer, Issuer, Pod, Projection, TELEPORT_REPOSITORY, Workload};
use testbed::proxy::{Match, Verb};
use testbed::teleport::KeyKind;
use testbed::world::{Cluster, Snapshot};
use testbed::{Crd, eventually};

use super::{CHART, Stack, set_user_values};
use crate::cli::{assert_mentions, failure};
use crate::enrolment::{assert_opens, message};

const BY_KEY: &str = "--agent-join=kubernetes";

with_each_installer!(
    with_either_key_and_either_chart_an_agent_joins_and_no_secret_is_made,
    switching_either_way_locks_no_agent_out,
);

async fn boot<'s>(stack: &'s Stack, name: &str, key: KeyKind) -> (Cluster<'s>, Workload) {
    let (cluster, issuer) = (
        stack.world.create_cluster(name).await,
        Issuer::shared(key).await,
    );
    cluster.provision().await;
    let workload = stack.controllers.workload(&cluster).await;
    workload.run_on(issuer);
    cluster.signing_key().create(issuer.secret(name)).await;
    (cluster, workload)
}

async fn a_new_replica_joins(stack: &Stack, workload: &Workload) -> Pod {
    eventually("a new replica to join", async || {
        workload.add_replica(&stack.world.teleport).await
    })
    .await
}

async fn with_either_key_and_either_chart_an_agent_joins_and_no_secret_is_made(
    installer: Installer,
) {
    let stack = Stack::start(installer).await;
    let world = &stack.world;
    for (name, key, version) in [
        ("old", KeyKind::Rsa, "17.5.4"),
        ("new", KeyKind::Ecdsa, "18.7.6"),
    ] {
        let flags = [
            BY_KEY,
            "--node-token=false",
            "--log-level=trace",
            "--agent-chart-version",
            version,
        ];
        let berth = stack.berth().args(flags).start().await;
        let (cluster, workload) = boot(&stack, name, key).await;
        set_user_values(
            &cluster,
            json!({"extraEnv": [{"name": "HTTPS_PROXY", "value": "proxy"}]}),
        )
        .await;
        cluster.boot().await;
        assert_opens(world, &cluster.kubeconfig().await).await;
        let pod = workload
            .until("has the user's variable", |found| {
                found.env.contains(&"HTTPS_PROXY".into())
            })
            .await;
        assert!(pod.image.ends_with(version) && pod.projection.is_some());
        let status = cluster.condition("Ready").await;
        assert_eq!(status["status"]["nodeTokenSecretRef"], json!(null));

        let tokens = world.teleport.tokens_of(&cluster.teleport_name());
        let expected = format!("berth-{}", cluster.exists().await.uid());
        assert_eq!(
            Vec::from_iter(
                tokens
                    .iter()
                    .map(|found| (&found.name, found.trust.is_some()))
            ),
            [(&expected, true)]
        );
        for unneeded in [
            cluster.node_token(),
            cluster.join_manifests(),
            cluster.join_resource_set(),
        ] {
            assert_eq!(unneeded.get().await, None, "{unneeded}");
        }

        let secret = cluster.signing_key().exists().await;
        let (pem, encoded) = (
            secret.data("tls.key").unwrap(),
            secret["data"]["tls.key"].as_str().unwrap(),
        );
        let written = json!(Vec::from_iter(
            world
                .api
                .requests(Match::writes())
                .iter()
                .map(|found| found.json())
        ));
        for text in [berth.logs(), written.to_string()] {
            assert!(
                !text.contains(pem.lines().nth(2).unwrap()) && !text.contains(&encoded[80..140])
            );
        }
        cluster.delete().await;
        cluster.gone().await;
        assert_eq!(world.teleport.token(&expected), None);
        berth.stop().await;
    }
}

async fn switching_either_way_locks_no_agent_out(installer: Installer) {
    let stack = Stack::start(installer).await;
    let mut berth = stack.berth().start().await;
    let (cluster, workload) = boot(&stack, "a", KeyKind::Ecdsa).await;
    cluster.boot().await;
    cluster.condition("Ready").await;
    let access = cluster.access().record().await;

    for (flag, is_by_key) in [(BY_KEY, true), ("--agent-join=token", false)] {
        let before = a_new_replica_joins(&stack, &workload).await;
        berth.stop().await;
        berth = stack.berth().args([flag]).start().await;
        workload
            .until("has switched", |found| {
                found.projection.is_some() == is_by_key
            })
            .await;
        a_new_replica_joins(&stack, &workload).await;
        before
            .agent
            .join(&stack.world.teleport)
            .expect("the values from before still work");
        if is_by_key {
            let is_empty = |now: &Snapshot| now.yaml("values")["authToken"] == "";
            cluster.agent_token().until("is empty", is_empty).await;
            cluster.join_manifests().gone().await;
        }
    }
    for revision in access.all().await.iter().flatten() {
        assert_eq!(
            revision.condition("Ready")["status"],
            "True",
            "{revision:?}"
        );
    }
}

#[tokio::test]
async fn only_its_own_key_and_account_are_trusted_and_a_new_key_replaces_the_token() {
    let stack = Stack::start(Installer::Flux).await;
    let teleport = &stack.world.teleport;
    let _berth = stack.berth().args([BY_KEY]).start().await;
    let (cluster, workload) = boot(&stack, "a", KeyKind::Ecdsa).await;
    cluster.boot().await;
    let pod = workload.joined().await;
    let (own, other) = (
        Issuer::shared(KeyKind::Ecdsa).await,
        Issuer::shared(KeyKind::Rsa).await,
    );
    let projection = pod.projection.clone().unwrap();
    let refusal = async |issuer: &Issuer, projection: &Projection| {
        let mut agent = pod.agent.clone();
        agent.jwt = Some(issuer.token(projection).await.unwrap());
        agent.join(teleport).unwrap_err().to_string()
    };
    assert!(
        refusal(other, &projection)
            .await
            .contains("no key has this kid")
    );
    let stranger = Projection {
        account: "stranger".into(),
        ..projection.clone()
    };
    assert!(refusal(own, &stranger).await.contains("allow rules"));

    cluster.signing_key().patch(other.secret("a")).await;
    workload.run_on(other);
    a_new_replica_joins(&stack, &workload).await;
    assert!(
        refusal(own, &projection)
            .await
            .contains("no key has this kid")
    );

    teleport.delete_token(&pod.agent.auth_token);
    a_new_replica_joins(&stack, &workload).await;
}

#[tokio::test]
async fn the_token_is_renewed_under_its_name_and_the_agent_is_not_restarted() {
    let stack = Stack::start(Installer::Flux).await;
    let teleport = &stack.world.teleport;
    let _berth = stack
        .berth()
        .args([BY_KEY, "--token-ttl=4s", "--node-token=false"])
        .start()
        .await;
    let (cluster, workload) = boot(&stack, "a", KeyKind::Ecdsa).await;
    cluster.boot().await;
    let name = workload.joined().await.agent.auth_token;
    let (config, renewals) = (
        cluster.agent_config().exists().await,
        teleport.deletions().len(),
    );
    teleport
        .until("two renewals", |found| {
            found.deletions().len() >= renewals + 2
        })
        .await
        .unwrap();

    assert_eq!(
        a_new_replica_joins(&stack, &workload)
            .await
            .agent
            .auth_token,
        name
    );
    assert_eq!(cluster.agent_config().exists().await, config);
}

#[tokio::test]
async fn a_managed_control_plane_falls_back_and_a_malformed_key_stops_no_other() {
    let stack = Stack::start(Installer::Flux).await;
    let _berth = stack.berth().args([BY_KEY]).start().await;
    let broken = stack.world.create_cluster("broken").await;
    let mut secret = Issuer::shared(KeyKind::Ecdsa).await.secret("broken");
    secret["stringData"]["tls.crt"] = secret["stringData"]["tls.key"].clone();
    broken.signing_key().create(secret).await;
    assert!(
        message(&broken.reason("Ready", "SigningKeyInvalid").await, "Ready").contains("broken-sa")
    );
    broken.state("failed").await;

    let managed = stack.world.create_cluster("managed").await;
    managed
        .reason("TokensReady", "ControlPlaneNotInitialized")
        .await;
    assert_eq!(managed.agent_token().get().await, None);
    managed.boot().await;
    let said = message(&managed.condition("Ready").await, "TokensReady");
    assert!(
        said.contains("secret token") && said.contains("managed-sa"),
        "{said}"
    );
    assert_eq!(
        stack
            .controllers
            .workload(&managed)
            .await
            .joined()
            .await
            .projection,
        None
    );

    // One read for each revision of the Secret, and none of any other.
    let reads = Match::verb(Verb::Get)
        .resource("secrets")
        .when(|found| found.name.ends_with("-sa"));
    assert_eq!(stack.world.api.requests(reads).len(), 1);
}

#[tokio::test]
async fn a_users_own_release_joins_from_its_namespace_and_falls_back_if_it_overrides_the_account() {
    let stack = Stack::start(Installer::Flux).await;
    let _berth = stack.world.berth().args([BY_KEY]).start().await;
    for (name, version) in [("old", "17.5.4"), ("new", "18.7.6")] {
        let (cluster, workload) = boot(&stack, name, KeyKind::Ecdsa).await;
        let (repository, release) = (
            cluster.agent_helm_repository(),
            cluster.agent_helm_release(),
        );
        repository
            .create(json!({"spec": {"url": TELEPORT_REPOSITORY}}))
            .await;
        let source = json!({"kind": "HelmRepository", "name": repository.name});
        let spec = json!({
            "interval": "1h",
            "chart": {"spec": {"chart": CHART, "version": version, "sourceRef": source}},
            "kubeConfig": {"secretRef": {"name": cluster.admin_kubeconfig().name}},
            "releaseName": "mine",
            "targetNamespace": "kube-system",
            "storageNamespace": "kube-system",
        });
        release.create(json!({"spec": spec})).await;
        assert_eq!(
            workload.joined().await.projection.unwrap().namespace,
            "kube-system"
        );
        cluster.condition("Ready").await;

        release
            .patch(json!({"spec": {"values": {"serviceAccount": {"name": "mine"}}}}))
            .await;
        let says_why = |now: &Snapshot| message(now, "TokensReady").contains("serviceAccount");
        cluster.access().until("says why", says_why).await;
        workload
            .until("has a secret token", |found| found.projection.is_none())
            .await;
        a_new_replica_joins(&stack, &workload).await;
    }
}

#[tokio::test]
async fn caaph_needs_no_cluster_resource_set() {
    let crds = [Crd::Cluster, Crd::HelmChartProxy, Crd::HelmReleaseProxy];
    let world = crate::world().crds(&crds).start().await;
    let flags = [BY_KEY, Installer::Caaph.flag()];
    let _berth = world.berth().args(flags).start().await;
    let cluster = world.create_cluster("a").await;
    cluster
        .signing_key()
        .create(Issuer::shared(KeyKind::Ecdsa).await.secret("a"))
        .await;
    cluster.boot().await;
    cluster.agent_chart_proxy().exists().await;
    cluster.condition("AgentConfigured").await;
    world.berth().args(flags).output(&["check"]).await.success();
}

#[tokio::test]
async fn a_node_token_that_is_switched_off_lives_out_its_time_and_its_secret_stays() {
    let world = crate::world().start().await;
    let berth = world.berth().args(["--token-ttl=6s"]).start().await;
    let cluster = world.create_cluster("a").await;
    let has_token = |now: &Snapshot| now.data("joinToken").is_some_and(|found| !found.is_empty());
    let before = cluster.node_token().until("has a token", has_token).await;
    berth.stop().await;

    let _berth = world.berth().args(["--node-token=false"]).start().await;

    let after = cluster
        .node_token()
        .until("is empty", |now| !has_token(now))
        .await;
    assert_eq!(after.uid(), before.uid());
    cluster.condition("TokensReady").await;
}

#[tokio::test]
async fn an_agent_with_no_secret_is_not_handed_to_the_old_operator() {
    let stack = Stack::start(Installer::Flux).await;
    let berth = stack.berth().args([BY_KEY]).start().await;
    let (cluster, _workload) = boot(&stack, "a", KeyKind::Ecdsa).await;
    cluster.boot().await;
    cluster.condition("Ready").await;
    berth.stop().await;

    let args = [
        "release",
        "-n",
        &stack.world.operator,
        "--to-teleport-operator",
        "--dry-run",
    ];
    let output = stack.world.cli().output(&args).await;

    assert_mentions(failure(&output, 1), &["is left out", "--agent-join=token"]);
}
