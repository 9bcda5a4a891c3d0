//! `--agent-join=auto`, which is the default, and the annotation `berth.dev/agent-join`.

use serde_json::{Value, json};
use testbed::World;
use testbed::installers::{Installer, Issuer, Workload};
use testbed::teleport::KeyKind;
use testbed::world::{Cluster, Snapshot};

use super::{Stack, with_control_plane};
use crate::enrolment::{agent_token, assert_opens};

const KUBEADM: &str = "KubeadmControlPlane";
const AGENT_JOIN: &str = "berth.dev/agent-join";

with_each_installer!(only_a_control_plane_that_is_known_to_sign_with_the_key_needs_no_secret);

#[derive(Debug, PartialEq)]
enum Join {
    Token,
    Kubernetes,
}

async fn method_of(workload: &Workload) -> Join {
    match workload.joined().await.projection {
        Some(_) => Join::Kubernetes,
        None => Join::Token,
    }
}

/// The methods of the Cluster's tokens in Teleport.
fn tokens_of(world: &World, cluster: &Cluster) -> Vec<Join> {
    let tokens = world.teleport.tokens_of(&cluster.teleport_name());
    let methods = tokens.into_iter().map(|token| match token.trust {
        Some(_) => Join::Kubernetes,
        None => Join::Token,
    });
    methods.collect()
}

fn annotated(kind: &str, method: &str) -> Value {
    let mut body = with_control_plane(kind);
    body["metadata"] = json!({"annotations": {AGENT_JOIN: method}});
    body
}

async fn on_the_defaults(installer: Installer) -> Stack {
    Stack::on(crate::world().defaults(), installer).await
}

async fn only_a_control_plane_that_is_known_to_sign_with_the_key_needs_no_secret(
    installer: Installer,
) {
    let stack = on_the_defaults(installer).await;
    let _berth = stack.berth().start().await;

    for (name, kind, method) in [
        ("kubeadm", KUBEADM, Join::Kubernetes),
        ("k0s", "K0sControlPlane", Join::Kubernetes),
        ("rke2", "RKE2ControlPlane", Join::Token),
    ] {
        let (cluster, workload) = stack.boot_with_key(name, with_control_plane(kind)).await;
        assert_eq!(method_of(&workload).await, method, "{kind}");
        assert_opens(&stack.world, &cluster.kubeconfig().await).await;
        assert_eq!(tokens_of(&stack.world, &cluster), [method], "{kind}");
    }
}

#[tokio::test]
async fn any_other_cluster_has_its_secret_token_before_its_control_plane_exists() {
    let stack = on_the_defaults(Installer::Flux).await;
    let world = &stack.world;
    let _berth = stack.berth().start().await;

    for (name, body) in [
        ("managed", with_control_plane("AWSManagedControlPlane")),
        ("bare", json!({})),
    ] {
        let cluster = world.cluster(name).create_with(body).await;
        cluster.condition("TokensReady").await;
        assert_eq!(tokens_of(world, &cluster), [Join::Token]);
        assert!(world.teleport.token(&agent_token(&cluster).await).is_some());
    }
}

#[tokio::test]
async fn an_agent_that_berth_does_not_install_gets_a_secret_token() {
    let world = crate::world().defaults().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.cluster("prod");
    let key = Issuer::shared(KeyKind::Ecdsa).await.secret("prod");
    cluster.signing_key().create(key).await;

    let cluster = cluster.create_with(with_control_plane(KUBEADM)).await;

    cluster.join().await;
    cluster.condition("Ready").await;
    assert_eq!(tokens_of(&world, &cluster), [Join::Token]);
}

#[tokio::test]
async fn an_enrolled_cluster_keeps_its_method() {
    let stack = on_the_defaults(Installer::Flux).await;
    let mut enrolled = Vec::new();
    // Each has the method that `auto` would not have chosen for it.
    for (flag, name, kind, method) in [
        (
            "--agent-join=kubernetes",
            "a",
            "RKE2ControlPlane",
            Join::Kubernetes,
        ),
        ("--agent-join=token", "b", KUBEADM, Join::Token),
    ] {
        let berth = stack.berth().args([flag]).start().await;
        let (cluster, _) = stack.boot_with_key(name, with_control_plane(kind)).await;
        cluster.condition("Ready").await;
        // The next flag would switch it.
        cluster.set_paused(true).await;
        berth.stop().await;
        enrolled.push((cluster, method));
    }

    let _berth = stack.berth().start().await;

    for (cluster, method) in enrolled {
        cluster.set_paused(false).await;
        cluster.annotate("berth.dev/renew", Some("1")).await;
        let is_renewed = |now: &Snapshot| now["status"]["observedRenew"] == "1";
        cluster.access().until("is renewed", is_renewed).await;
        let tokens = tokens_of(&stack.world, &cluster);
        assert!(!tokens.is_empty() && tokens.iter().all(|token| *token == method));
    }
}

#[tokio::test]
async fn the_annotation_overrides_the_flag_for_a_new_cluster() {
    let stack = on_the_defaults(Installer::Flux).await;

    for (flag, name, body, method) in [
        ("auto", "a", annotated(KUBEADM, "token"), Join::Token),
        (
            "auto",
            "b",
            annotated("TalosControlPlane", "kubernetes"),
            Join::Kubernetes,
        ),
        ("kubernetes", "c", annotated(KUBEADM, "token"), Join::Token),
        (
            "token",
            "d",
            annotated(KUBEADM, "kubernetes"),
            Join::Kubernetes,
        ),
    ] {
        let berth = stack.berth().args(["--agent-join", flag]).start().await;
        let (cluster, workload) = stack.boot_with_key(name, body).await;
        assert_eq!(method_of(&workload).await, method, "{name}");
        assert_eq!(tokens_of(&stack.world, &cluster), [method], "{name}");
        berth.stop().await;
    }
}

#[tokio::test]
async fn the_annotation_switches_a_running_agent() {
    let stack = on_the_defaults(Installer::Flux).await;
    let _berth = stack.berth().start().await;
    let (cluster, workload) = stack.boot_with_key("a", with_control_plane(KUBEADM)).await;
    assert_eq!(method_of(&workload).await, Join::Kubernetes);

    cluster.annotate(AGENT_JOIN, Some("token")).await;
    let pod = workload.until("has a secret token", |pod| pod.projection.is_none());
    pod.await.agent.join(&stack.world.teleport).unwrap();
}

#[tokio::test]
async fn a_mistyped_annotation_is_named_and_switches_nothing() {
    let stack = on_the_defaults(Installer::Flux).await;
    let _berth = stack.berth().start().await;
    let (cluster, workload) = stack.boot_with_key("a", with_control_plane(KUBEADM)).await;
    assert_eq!(method_of(&workload).await, Join::Kubernetes);

    cluster.annotate(AGENT_JOIN, Some("tokne")).await;
    let names_it = |now: &Snapshot| now["status"]["conditions"].to_string().contains(AGENT_JOIN);
    cluster
        .access()
        .until("names the annotation", names_it)
        .await;
    assert_eq!(tokens_of(&stack.world, &cluster), [Join::Kubernetes]);
}

#[tokio::test]
async fn a_secret_that_only_has_the_keys_name_leads_to_a_secret_token() {
    let world = crate::world().defaults().start().await;
    let _berth = world.berth().args([Installer::Flux.flag()]).start().await;
    let issuer = Issuer::shared(KeyKind::Ecdsa).await;
    let mut unrelated = issuer.secret("unrelated");
    unrelated["stringData"] = json!({"credentials.json": "{}"});

    for (name, secret) in [("unrelated", unrelated), ("copied", issuer.secret("other"))] {
        let cluster = world.cluster(name);
        cluster.signing_key().create(secret).await;
        let cluster = cluster.create_with(with_control_plane(KUBEADM)).await;
        cluster.boot().await;
        cluster.condition("TokensReady").await;
        assert_eq!(tokens_of(&world, &cluster), [Join::Token], "{name}");
    }
}
