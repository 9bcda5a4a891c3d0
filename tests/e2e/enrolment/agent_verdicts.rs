//! A release that a user made is configured only if it would really get berth's values.

use serde_json::{Value, json};
use testbed::world::{Cluster, fixture};

use super::{agent_token, message, values};
use crate::world;

/// Of Teleport's own chart.
const UPSTREAM: &str = "18.7.6";

async fn create_release(cluster: &Cluster<'_>, field: &str, value: Value) {
    let mut body = fixture::helm_release(UPSTREAM);
    body["spec"][field] = value;
    cluster.agent_helm_release().create(body).await;
}

async fn complaint(cluster: &Cluster<'_>, reason: &str) -> String {
    message(
        &cluster.reason("AgentConfigured", reason).await,
        "AgentConfigured",
    )
}

#[tokio::test]
async fn a_reference_without_the_key_or_none_at_all_is_told_what_to_add() {
    let world = world().start().await;
    let (keyless, bare) = (world.cluster("keyless"), world.cluster("bare"));
    let entries = json!([
        {"kind": "ConfigMap", "name": keyless.agent_config().name},
        {"kind": "Secret", "name": keyless.agent_token().name},
    ]);
    create_release(&keyless, "valuesFrom", entries).await;
    create_release(&bare, "valuesFrom", Value::Null).await;
    let _berth = world
        .berth()
        .args(["--manage-references=false"])
        .start()
        .await;
    let (keyless, bare) = (keyless.create().await, bare.create().await);

    let advice = complaint(&keyless, "AgentValuesUnused").await;
    assert!(advice.contains("`valuesKey: values`"), "{advice}");

    // What the status says to add is all that it takes.
    let advice = complaint(&bare, "AgentValuesUnused").await;
    let entries = advice.split_once("spec.valuesFrom: ").unwrap().1;
    let entries: Value = serde_json::from_str(entries.trim_end_matches('.')).unwrap();
    let release = bare.agent_helm_release();
    release
        .patch(json!({"spec": {"valuesFrom": entries}}))
        .await;
    bare.condition("AgentConfigured").await;
    bare.join().await;
    bare.condition("Ready").await;

    for (inline, words) in [
        (json!({"kubeClusterName": "other"}), "kubeClusterName"),
        (
            json!({"kubeClusterName": null, "authToken": ""}),
            "authToken",
        ),
    ] {
        release.patch(json!({"spec": {"values": inline}})).await;
        let is_named = |now: &_| message(now, "AgentConfigured").contains(words);
        bare.access().until(words, is_named).await;
    }
}

#[tokio::test]
async fn the_token_covers_the_roles_asked_for_or_the_status_names_the_role() {
    let world = world().start().await;
    let [inline, resources, refused] =
        ["inline", "resources", "refused"].map(|it| world.cluster(it));
    create_release(&inline, "values", json!({"roles": "kube,app,discovery"})).await;
    for (cluster, data) in [
        (
            &resources,
            json!({"values.yaml": "teleport-kube-agent: {appResources: [{labels: {a: b}}]}"}),
        ),
        (
            &refused,
            json!({"values": "teleport-kube-agent: {roles: 'kube,db'}"}),
        ),
    ] {
        cluster.install_agent().await;
        cluster.user_values().create(json!({"data": data})).await;
    }
    let _berth = world
        .berth()
        .args(["--agent-roles=kube,app,discovery"])
        .start()
        .await;

    for (cluster, roles) in [
        (&inline, &["Kube", "App", "Discovery"][..]),
        (&resources, &["Kube", "App"]),
        (&refused, &["Kube"]),
    ] {
        cluster
            .clone()
            .create()
            .await
            .condition("TokensReady")
            .await;
        let token = world.teleport.token(&agent_token(cluster).await).unwrap();
        assert_eq!(token.roles, roles);
    }
    assert_eq!(inline.join().await.roles, "kube,app,discovery");
    assert!(
        complaint(&refused, "AgentRoleRefused")
            .await
            .contains("role db")
    );
    let waited = world
        .cli()
        .output(&["wait", "refused", "-n", &world.tenant])
        .await;
    assert_eq!(waited.status.code(), Some(4));
}

#[tokio::test]
async fn a_verdict_is_relayed_capped_and_without_the_token() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    cluster.install_agent().await;
    cluster.condition("AgentConfigured").await;
    let (release, token) = (cluster.agent_helm_release(), agent_token(&cluster).await);
    let generation = release.exists().await["metadata"]["generation"].clone();
    let failed = json!({
        "type": "Ready", "status": "False", "reason": "InstallFailed", "observedGeneration": generation,
        "message": format!("webhook denied {token}: {}", "and so on ".repeat(3000)),
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });

    release.patch_status(json!({"conditions": [failed]})).await;

    let relayed = message(
        &cluster.reason("Ready", "AgentReleaseFailed").await,
        "Ready",
    );
    assert!(relayed.contains("InstallFailed: webhook denied [redacted]: and so on"));
    assert!(relayed.len() < 900);

    release.patch(json!({"spec": {"suspend": true}})).await;
    cluster.reason("Ready", "AgentReleaseSuspended").await;
    release.patch(json!({"spec": {"suspend": false}})).await;
    cluster.condition("AgentConfigured").await;

    let app = world.create_cluster("app").await;
    app.agent_app().create(fixture::app("0.11.1")).await;
    let status = json!({"status": "validation-failed", "reason": "bad schema"});
    let status = json!({"appVersion": "", "version": "", "release": status});
    app.agent_app().patch_status(status).await;
    assert!(
        complaint(&app, "AgentReleaseFailed")
            .await
            .ends_with("validation-failed: bad schema")
    );
}

#[tokio::test]
async fn listed_labels_reach_the_agent_and_argo_cd_and_leave_with_the_clusters() {
    let world = world().start().await;
    let argocd = world.create_namespace("argocd").await;
    let flags = [
        "--export=argocd",
        "--copy-label=env",
        "--copy-label=acme.io/*",
    ];
    let launch = world
        .berth()
        .args(flags)
        .args(["--argocd-namespace", &argocd]);
    let _berth = launch.start().await;
    let labels = json!({"env": "007", "acme.io/team": "no", "unlisted": "x"});
    let cluster = world
        .cluster("a")
        .create_with(json!({"metadata": {"labels": labels}}))
        .await;
    let export = world.secret(&argocd, "berth-a");
    let revisions = export.record().await;
    cluster.join().await;

    export.exists().await;
    let first = revisions.all().await.into_iter().flatten().next().unwrap();
    let copied = ["env", "acme.io/team", "unlisted"].map(|key| first.label(key));
    assert_eq!(copied, [Some("007"), Some("no"), None]);
    assert_eq!(
        values(&cluster.agent_config().exists().await)["labels"],
        json!({
            "env": "007",
            "acme.io/team": "no",
            "berth.dev/management-cluster": "mc",
            "berth.dev/cluster-name": "a",
            "berth.dev/cluster-namespace": world.tenant,
            "berth.dev/cluster-uid": cluster.exists().await.uid(),
        })
    );

    export
        .patch(json!({"metadata": {"labels": {"env": null, "mine": "kept"}}}))
        .await;
    export
        .until("is repaired", |now| now.label("env") == Some("007"))
        .await;
    cluster.label("acme.io/team", None).await;
    let last = export
        .until("loses a label", |now| now.label("acme.io/team").is_none())
        .await;
    assert_eq!(
        (last.label("env"), last.label("mine")),
        (Some("007"), Some("kept"))
    );
}
