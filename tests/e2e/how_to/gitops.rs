//! The how-to that installs everything from Git. The test does what kustomize-controller would.

use std::collections::HashSet;

use serde_json::{Value, json};
use testbed::installers::Installer;
use testbed::process::run;
use testbed::world::Object;
use testbed::{Crd, Tool, eventually};

use super::page::Steps;
use super::site::Site;
use crate::enrolment::assert_opens;

const PAGE: &str = "docs/how-to/gitops.md";

fn documents(site: &Site, file: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&site.file(file)).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Does what Teleport's operator would with the printed resources.
fn create_in_teleport(site: &Site, resources: &[Value]) {
    for resource in resources {
        let (kind, version) = match text(&resource["kind"]) {
            "TeleportRoleV7" => ("role", "v7"),
            "TeleportBotV1" => ("bot", "v1"),
            "TeleportProvisionToken" => ("token", "v2"),
            other => panic!("the operator has no kind {other}"),
        };
        let plain = json!({
            "kind": kind,
            "version": version,
            "metadata": {"name": resource["metadata"]["name"]},
            "spec": resource["spec"],
        });
        site.world.teleport.create(&plain.to_string()).unwrap();
    }
}

/// Does what helm-controller would with a release of the management cluster.
async fn install(site: &Site, release: &Value) {
    let spec = &release["spec"];
    site.run(&format!(
        "echo '{}' | helm install {} {} --namespace {} --create-namespace --wait --values -",
        spec["values"],
        spec["releaseName"],
        spec["chart"]["spec"]["chart"],
        spec["targetNamespace"],
    ))
    .await;
}

#[tokio::test]
async fn one_repository_leads_from_nothing_to_an_applications_kubeconfig() {
    let crds = [&[Crd::Cluster], Installer::Flux.crds()].concat();
    let site = Site::empty(crate::world().crds(&crds)).await;
    let world = &site.world;
    let mut steps = Steps::of(PAGE);
    site.follow(&mut steps, "Teleport's side").await;
    for heading in [
        "berth",
        "A Cluster and a grant",
        "An application",
        "The order",
    ] {
        let block = steps.take(heading);
        world
            .files
            .write(block.file_name().unwrap(), &block.text)
            .unwrap();
    }

    let order = documents(&site, "hub/order.yaml");
    let mut earlier = HashSet::new();
    for step in &order {
        assert!(
            world
                .files
                .path()
                .join(text(&step["spec"]["path"]))
                .is_dir()
        );
        let needs = &step["spec"]["dependsOn"][0]["name"];
        assert!(
            earlier.is_empty() || earlier.contains(text(needs)),
            "{step}"
        );
        earlier.insert(text(&step["metadata"]["name"]));
    }

    create_in_teleport(&site, &documents(&site, "teleport/bots.yaml"));
    world.namespace("flux-system").create(json!({})).await;
    site.run("kubectl apply --dry-run=server --filename berth")
        .await;
    install(&site, &documents(&site, "berth/release.yaml")[0]).await;

    let _flux = world.start_installer(Installer::Flux).await;
    site.run("kubectl apply --filename acme").await;
    world.create_cluster("prod").await.boot().await;
    let check = &order[2]["spec"]["healthChecks"][0];
    site.run(&format!(
        "kubectl wait {} {} --namespace {} --for=condition=Ready --timeout=1m",
        check["kind"], check["name"], check["namespace"],
    ))
    .await;

    site.run("kubectl apply --dry-run=server --filename shop")
        .await;
    let shop = &documents(&site, "shop/release.yaml")[0];
    let reference = &shop["spec"]["kubeConfig"]["secretRef"];
    let secret = world.secret(
        text(&shop["metadata"]["namespace"]),
        text(&reference["name"]),
    );
    let kubeconfig = secret.exists().await.data(text(&reference["key"])).unwrap();
    assert_opens(world, &kubeconfig).await;

    world.namespace("argocd").create(json!({})).await;
    world
        .config_map("argocd", "argocd-cm")
        .create(json!({}))
        .await;
    site.follow(&mut steps, "With Argo CD").await;
    argo_cd_tells_ready_from_waiting_and_stalled(&site).await;
}

async fn argo_cd_tells_ready_from_waiting_and_stalled(site: &Site) {
    let world = &site.world;
    let becomes = async |object: &Object, expected: &str| {
        eventually(expected, async || health(site, object).await == expected).await;
    };
    let ready = world.grant("deploy");
    becomes(&ready, "Healthy").await;
    becomes(&world.cluster("prod").access(), "Healthy").await;

    let closed = world.grant("closed").ask("prod", "viewer").await;
    becomes(&closed, "Degraded").await;
    let early = world.grant("early").ask("absent", "default").await;
    early.reason("Ready", "ClusterMissing").await;
    assert_eq!(health(site, &early).await, "Progressing");

    site.stop_berth().await;
    let unseen = world.grant("unseen").ask("prod", "default").await;
    ready.patch(json!({"spec": {"ttl": "1h"}})).await;
    for grant in [unseen, ready] {
        assert_eq!(health(site, &grant).await, "Progressing");
    }
}

/// Runs the check that Argo CD's ConfigMap has for this object's kind.
async fn health(site: &Site, object: &Object) -> String {
    let settings = site.world.config_map("argocd", "argocd-cm").exists().await;
    let key = format!(
        "resource.customizations.health.berth.dev_{}",
        object.kind().kind
    );
    let now = object.exists().await;
    let obj = json!({"metadata": now["metadata"], "status": now["status"]});
    let script = format!(
        "obj = {}\nlocal function check()\n{}\nend\nio.write(check().status)",
        in_lua(&obj),
        text(&settings["data"][&key]),
    );
    let mut lua = Tool::Lua.command().await.unwrap();
    run(lua.args(["-e", &script])).await.unwrap().success()
}

fn in_lua(value: &Value) -> String {
    let entries: Vec<String> = match value {
        Value::Null => return "nil".into(),
        Value::Array(items) => items.iter().map(in_lua).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| format!("[{}] = {}", json!(key), in_lua(value)))
            .collect(),
        scalar => return scalar.to_string(),
    };
    format!("{{{}}}", entries.join(", "))
}
