//! The API server's own admission refuses berth's objects. The status says who, and quotes nothing.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::{ResourceQuota, ServiceAccount};
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::world::{Berth, Snapshot};
use testbed::{World, eventually};

use super::webhook::Webhook;

fn tenants_objects(world: &World) -> (Value, Value) {
    let rules = json!([{
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["secrets", "configmaps"],
    }]);
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": world.tenant}});
    (rules, selector)
}

/// Admission hears of its configuration by a watch.
async fn until_refused(world: &World, by: &str) {
    let create = "create secret generic trial --from-literal=a=b --dry-run=server -n";
    let args: Vec<_> = create.split(' ').chain([&*world.tenant]).collect();
    eventually("admission to refuse", async || {
        world.kubectl(&args).await.stderr.contains(by)
    })
    .await;
}

async fn assert_named(world: &World, berth: &Berth, words: &str) {
    let cluster = world.cluster("alpha");
    let names_it = |object: &Snapshot| {
        object.condition("Ready")["message"]
            .to_string()
            .contains(words)
    };
    let access = cluster.access().until(words, names_it).await;
    let events = cluster.events().await;
    let told = format!("{} {} {events:?}", access["status"], berth.logs());
    assert!(!told.contains("quoted:"), "{told}");
    assert!(!told.contains("check RBAC"), "{told}");
}

#[tokio::test]
async fn a_quota_is_named() {
    let world = crate::world().start().await;
    let kind = ApiResource::erase::<ResourceQuota>(&());
    let quota = world.object(kind, &world.tenant, "thrift");
    let none = json!({"secrets": "0"});
    quota.create(json!({"spec": {"hard": none}})).await;
    quota
        .patch_status(json!({"hard": none, "used": none}))
        .await;
    until_refused(&world, "exceeded quota").await;

    let berth = world.start_berth().await;
    world.create_cluster("alpha").await;

    assert_named(&world, &berth, "exceed the ResourceQuota thrift").await;
}

#[tokio::test]
async fn a_policy_is_named_without_its_message() {
    let world = crate::world().start().await;
    let name = format!("{}-strict", world.id);
    let (rules, selector) = tenants_objects(&world);
    let quote = "'quoted: ' + object.data.map(key, key)[0]";
    let policy = json!({"spec": {
        "matchConstraints": {"resourceRules": rules, "namespaceSelector": selector},
        "validations": [{"expression": "false", "messageExpression": quote}],
    }});
    let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
    for (kind, body) in [
        (ApiResource::erase::<ValidatingAdmissionPolicy>(&()), policy),
        (
            ApiResource::erase::<ValidatingAdmissionPolicyBinding>(&()),
            binding,
        ),
    ] {
        world.object(kind, "", &name).create(body).await;
    }
    until_refused(&world, "quoted:").await;

    let berth = world.start_berth().await;
    world.create_cluster("alpha").await;

    assert_named(
        &world,
        &berth,
        &format!("ValidatingAdmissionPolicy {name} denied"),
    )
    .await;
}

#[tokio::test]
async fn a_webhook_is_named_when_it_denies_and_when_it_is_down() {
    let world = crate::world().start().await;
    let webhook = Webhook::start(|request| {
        let message = format!("quoted: {}", request["object"]["data"]);
        json!({"allowed": false, "status": {"code": 409, "message": message}})
    })
    .await;
    let (rules, selector) = tenants_objects(&world);
    let kind = ApiResource::erase::<ValidatingWebhookConfiguration>(&());
    let configuration = json!({"webhooks": [{
        "name": "guard.example.com",
        "clientConfig": webhook.client_config,
        "rules": rules,
        "namespaceSelector": selector,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }]});
    world
        .object(kind, "", &world.id)
        .create(configuration)
        .await;
    until_refused(&world, "quoted:").await;

    let berth = world.start_berth().await;
    world.create_cluster("alpha").await;

    assert_named(&world, &berth, "webhook guard.example.com denied").await;
    drop(webhook);
    assert_named(&world, &berth, "webhook guard.example.com is down").await;
}

#[tokio::test]
async fn a_missing_right_is_named_with_who_lacks_it() {
    let world = crate::world().start().await;
    let kind = ApiResource::erase::<ServiceAccount>(&());
    world
        .object(kind, &world.operator, "poor")
        .create(json!({}))
        .await;
    let token = world.plane.service_account_token(&world.operator, "poor");
    let endpoint = world.api.endpoint().with_token(&token.await.unwrap());

    let berth = world.berth().endpoint(endpoint).spawn(&["run"]);

    let user = format!("right to system:serviceaccount:{}:poor", world.operator);
    berth.logged(&["cannot list secrets", "RBAC", &user]).await;
}

#[tokio::test]
async fn an_immutable_object_is_said_to_be() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    berth.stop().await;
    cluster
        .agent_config()
        .patch(json!({"immutable": true}))
        .await;

    let flags = ["release", "--to-teleport-operator"];
    let output = world.berth().output(&flags).await;

    assert!(
        output.stderr.contains("the object is immutable"),
        "{output:?}"
    );
}
