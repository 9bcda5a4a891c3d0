//! `berth check --deep` compares the key in `<cluster>-sa` with the cluster's own.

use serde_json::{Value, json};
use testbed::World;
use testbed::installers::{Installer, Issuer};
use testbed::teleport::KeyKind;
use testbed::world::{Launch, Snapshot};

use crate::cli::assert_mentions;
use crate::enrolment::message;

fn berth(world: &World) -> Launch {
    let flags = [Installer::Flux.flag(), "--agent-join=kubernetes"];
    world.berth().args(flags)
}

async fn enrol(world: &World, name: &str, trusted: &Issuer, kubeconfig: Option<Value>) {
    let cluster = world.create_cluster(name).await;
    cluster.signing_key().create(trusted.secret(name)).await;
    if let Some(kubeconfig) = kubeconfig {
        let secret = json!({"stringData": {"value": kubeconfig.to_string()}});
        cluster.admin_kubeconfig().create(secret).await;
    }
    let joins_by_key = |now: &Snapshot| now["status"]["agent"]["joinMethod"] == "kubernetes";
    cluster.access().until("joins by key", joins_by_key).await;
}

#[tokio::test]
async fn a_cluster_that_signs_with_another_key_is_named_and_its_kubeconfig_runs_no_program() {
    let world = crate::world().start().await;
    let _berth = berth(&world).start().await;
    let signer = Issuer::shared(KeyKind::Ecdsa).await;
    let other = Issuer::shared(KeyKind::Rsa).await;
    let kubeconfig: Value = serde_json::from_str(&signer.kubeconfig()).unwrap();
    let trace = world.files.path().join("plugin-ran");
    let mut with_plugin = kubeconfig.clone();
    with_plugin["users"][0]["user"] = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/bin/sh",
        "args": ["-c", format!(": > {}", trace.display())],
    }});
    enrol(&world, "right", signer, Some(kubeconfig.clone())).await;
    enrol(&world, "wrong", other, Some(kubeconfig.clone())).await;
    enrol(&world, "plugin", signer, Some(with_plugin)).await;
    enrol(&world, "unborn", signer, None).await;

    let wrong = world.cluster("wrong");
    let waiting = wrong.reason("AgentJoined", "AgentNotJoined").await;
    assert_mentions(&message(&waiting, "AgentJoined"), &["wrong-sa"]);
    let output = berth(&world).output(&["check", "--deep", "-ojson"]).await;

    let mut findings: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
    findings.retain(|finding| finding["check"] == "signing-key");
    let results = Vec::from_iter(findings.iter().map(|finding| &finding["result"]));
    assert_eq!(results, ["ok", "failed", "warning"], "{findings:#?}");
    let said = |index: usize| findings[index].to_string();
    assert_mentions(&said(0), &["1 Cluster"]);
    assert_mentions(&said(1), &["/wrong", "berth.dev/agent-join=token"]);
    assert_mentions(&said(2), &["not tried for 2 Clusters"]);
    assert!(!trace.exists());
    let token = kubeconfig["users"][0]["user"]["token"].as_str().unwrap();
    assert!(!output.stdout.contains(token) && !output.stderr.contains(token));
}
