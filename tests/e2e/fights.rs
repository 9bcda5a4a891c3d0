//! Webhooks, GitOps and people undo berth's writes. berth converges, or rests and says why.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::proxy::{Match, Verb};
use testbed::teleport::Method;
use testbed::world::{Cluster, Snapshot};
use testbed::{World, eventually};

use crate::api_faults::webhook::Webhook;
use crate::deletion::nothing_is_left;
use crate::enrolment::{assert_opens, joined, live_tokens, message, published_tokens};
use crate::health::has_health;

/// Has the API server apply the JSON patch to each Secret that is written in the world's namespaces.
async fn mutate_secrets(world: &World, patch: Value) -> Webhook {
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let response = json!({"allowed": true, "patchType": "JSONPatch", "patch": patch});
    let webhook = Webhook::start(move |_| response.clone()).await;
    let kind = ApiResource::erase::<MutatingWebhookConfiguration>(&());
    let configuration = world.object(kind, "", &world.id);
    let rule = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["secrets"],
    });
    let body = json!({"webhooks": [{
        "name": "meddler.example.com",
        "clientConfig": webhook.client_config,
        "rules": [rule],
        "namespaceSelector": {"matchLabels": {testbed::world::WORLD_LABEL: world.id}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }]});
    configuration.create(body).await;
    // Admission hears of its configuration by a watch.
    let trial = world.secret(&world.tenant, "trial");
    eventually("admission to mutate", async || {
        let sent = json!({"metadata": {"labels": {"a": "b"}}});
        let stored = trial.create(sent.clone()).await;
        trial.delete().await;
        stored["immutable"] == true || stored["metadata"]["labels"] != sent["metadata"]["labels"]
    })
    .await;
    webhook
}

async fn renews(world: &World, cluster: &Cluster<'_>) {
    let (tokens, kubeconfig) = (published_tokens(cluster).await, cluster.kubeconfig().await);
    let renew = ["renew", &cluster.name, "-n", &world.tenant];
    world.cli().output(&renew).await.success();
    assert!(published_tokens(cluster).await.is_disjoint(&tokens));
    assert!(cluster.kubeconfig().await != kubeconfig);
    assert_opens(world, &cluster.kubeconfig().await).await;
}

async fn assert_deletion_revokes(world: &World, cluster: &Cluster<'_>) {
    let ledger = cluster.ledger().await;
    cluster.delete().await;
    nothing_is_left(cluster, &ledger).await;
    assert_eq!(live_tokens(world, cluster).len(), 0);
}

#[tokio::test]
async fn under_a_webhook_that_makes_every_secret_immutable_a_cluster_lives_its_whole_life() {
    let world = crate::world().start().await;
    let patch = json!([{"op": "add", "path": "/immutable", "value": true}]);
    let _webhook = mutate_secrets(&world, patch).await;
    let berth = world.berth().args(["--resync=200ms"]).start().await;

    let cluster = world.ready_cluster("alpha").await;
    has_health(&cluster, "Healthy").await;
    berth.more_passes(2).await;
    let mark = world.api.mark();
    berth.more_passes(5).await;
    let secrets = world
        .api
        .requests_since(mark, Match::writes().resource("secrets"));
    assert!(secrets.is_empty(), "{secrets:#?}");

    renews(&world, &cluster).await;
    assert_deletion_revokes(&world, &cluster).await;
}

#[tokio::test]
async fn secrets_made_immutable_by_hand_are_renewed_and_revoked_and_keep_what_others_added() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    let ledger = cluster.ledger().await;
    let secrets = [
        cluster.secret(),
        cluster.node_token(),
        cluster.agent_token(),
        ledger,
    ];
    let freeze = async || {
        let theirs = json!({"immutable": true, "metadata": {"labels": {"team": "a"}}});
        for secret in &secrets {
            secret.patch(theirs.clone()).await;
        }
    };
    let extra = json!({"stringData": {"extra": "kept"}});
    cluster.node_token().patch(extra).await;
    freeze().await;

    renews(&world, &cluster).await;

    for secret in &secrets {
        assert_eq!(secret.exists().await.label("team"), Some("a"), "{secret}");
    }
    let node = cluster.node_token().exists().await;
    assert_eq!(node.data("extra").as_deref(), Some("kept"));
    assert_eq!(node["metadata"]["ownerReferences"][0]["kind"], "Cluster");
    freeze().await;
    assert_deletion_revokes(&world, &cluster).await;
}

#[tokio::test]
async fn a_webhook_that_rewrites_a_label_is_named_and_holds_back_no_deletion() {
    let world = crate::world().start().await;
    let path = "/metadata/labels/berth.dev~1state";
    let patch = json!([{"op": "add", "path": path, "value": "theirs"}]);
    let _webhook = mutate_secrets(&world, patch).await;
    let _berth = world.start_berth().await;

    let cluster = joined(&world, "alpha").await;

    let access = has_health(&cluster, "ObjectRewritten").await;
    let message = access.condition("Healthy")["message"].to_string();
    assert!(message.contains("berth.dev/state"), "{message}");
    let writes = || {
        Match::writes()
            .resource("secrets")
            .name(&cluster.secret().name)
    };
    let times = eventually("thirteen writes", async || {
        let times: Vec<_> = world
            .api
            .requests(writes())
            .iter()
            .map(|it| it.at)
            .collect();
        (times.len() >= 13).then_some(times)
    })
    .await;
    assert!((times[12] - times[9]).as_secs() >= 3);
    assert_eq!(world.teleport.calls_of(Method::GenerateUserCerts).len(), 1);
    assert_deletion_revokes(&world, &cluster).await;
}

#[tokio::test]
async fn references_that_gitops_reverts_are_added_twice_and_then_handed_over_for_git() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.cluster("alpha");
    let release = cluster.agent_helm_release();
    let mut in_git = vec![json!({"kind": "ConfigMap", "name": "theirs", "optional": true})];
    let sync = async |entries: &[Value]| {
        let mut object = testbed::world::fixture::helm_release("18.7.6");
        object["apiVersion"] = "helm.toolkit.fluxcd.io/v2".into();
        object["kind"] = "HelmRelease".into();
        object["metadata"] = json!({"name": release.name, "namespace": release.namespace});
        object["spec"]["valuesFrom"] = entries.into();
        let file = world
            .files
            .write("release.json", object.to_string())
            .unwrap();
        let apply = [
            "apply",
            "--server-side",
            "--force-conflicts",
            "-f",
            file.to_str().unwrap(),
        ];
        world.kubectl(&apply).await.success();
    };
    let cluster = cluster.create().await;
    let has_ours = |it: &Snapshot| it["spec"]["valuesFrom"][2].is_object();
    for _round in 0..2 {
        sync(&in_git).await;
        release.until("has berth's references", has_ours).await;
    }

    sync(&in_git).await;
    let access = cluster
        .reason("AgentConfigured", "ReferencesReverted")
        .await;
    let generation = release.exists().await["metadata"]["generation"].clone();
    sync(&in_git).await;
    world.sentinel().await;
    assert_eq!(release.exists().await["metadata"]["generation"], generation);

    let advice = message(&access, "AgentConfigured");
    let (_, lines) = advice.split_once('\n').unwrap();
    in_git.extend(serde_saphyr::from_str::<Vec<Value>>(lines).unwrap());
    sync(&in_git).await;
    cluster.join().await;
    cluster.condition("AgentConfigured").await;
    let edits = Match::verb(Verb::Patch).resource("helmreleases");
    let edits = world.api.requests(edits.when(|it| it.status == Some(200)));
    assert_eq!(edits.len(), 2);
}
