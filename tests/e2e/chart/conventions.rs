//! The chart can be used as other charts are.

use std::fs;

use serde_json::{Value, json};

use super::{CHART, Helm, Manifest};

const DEPLOYMENTS: [&str; 2] = ["berth", "berth-tbot"];

pub fn every_object() -> Value {
    let on = json!({"enabled": true});
    json!({
        "agent": {"install": "flux", "values": {"replicas": 2}},
        "identity": {"tbot": on},
        "adopt": true,
        "readers": [{"kind": "Group", "name": "ci"}],
        "networkPolicy": on,
        "monitoring": {"podMonitor": on, "prometheusRule": on, "dashboard": on},
    })
}

#[tokio::test]
async fn it_renders_as_a_dependency_that_can_be_switched_off() {
    let helm = Helm::offline();
    let parent = helm.home.path().join("platform");
    let charts = parent.join("charts");
    let package = ["package", CHART, "--destination", charts.to_str().unwrap()];
    helm.run(&package).await.success();
    let dependency = json!({"name": "berth", "version": "*", "condition": "berth.enabled"});
    let chart = json!({
        "apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency],
    });
    fs::write(parent.join("Chart.yaml"), chart.to_string()).unwrap();

    let render = async |berth: Value| {
        let global = json!({"imagePullSecrets": ["a", {"name": "b"}], "region": "eu"});
        let values = json!({"berth": berth, "global": global});
        let args = ["template", "platform", parent.to_str().unwrap()];
        helm.with_values(&args, values).await.success()
    };
    let teleport = json!({
        "proxyAddr": "t.example.com:443", "teleportClusterName": "t", "managementClusterName": "hub",
    });
    let manifest = Manifest::parse(&render(json!({"enabled": true, "teleport": teleport})).await);
    assert_eq!(
        manifest.pod("platform-berth")["spec"]["imagePullSecrets"],
        json!([{"name": "a"}, {"name": "b"}])
    );
    assert_eq!(render(json!({"enabled": false})).await.trim(), "");
}

#[tokio::test]
async fn common_labels_and_annotations_reach_every_object_and_pod_but_no_selector() {
    let plain = Manifest::render(every_object()).await;
    let mut values = every_object();
    values["commonLabels"] = json!({"team": "1", "app.kubernetes.io/name": "mine"});
    values["commonAnnotations"] = json!({"example.com/owner": "a: {{ b }}"});
    let manifest = Manifest::render(values).await;

    let pods = DEPLOYMENTS.map(|name| manifest.pod(name));
    for metadata in manifest.0.iter().chain(pods).map(|one| &one["metadata"]) {
        let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
        assert_eq!(labels["team"], "1", "{metadata}");
        assert_eq!(labels["app.kubernetes.io/name"], "berth", "{metadata}");
        assert_eq!(annotations["example.com/owner"], "a: {{ b }}", "{metadata}");
    }
    for (object, plain) in manifest.0.iter().zip(&plain.0) {
        for selector in ["selector", "podSelector"] {
            assert_eq!(object["spec"][selector], plain["spec"][selector]);
        }
    }
    let namespace = &manifest.get("Namespace", "cluster-access")["metadata"];
    assert_eq!(namespace["annotations"]["helm.sh/resource-policy"], "keep");
}

#[tokio::test]
async fn the_service_account_can_be_shaped_or_be_ones_own() {
    let (labels, annotations) = (json!({"a": "b"}), json!({"example.com/role": "berth"}));
    for create in [true, false] {
        let manifest = Manifest::render(json!({"serviceAccount": {
            "create": create, "name": "mine", "automount": false,
            "labels": labels, "annotations": annotations,
        }}))
        .await;
        let pod = &manifest.pod("berth")["spec"];
        assert_eq!(pod["serviceAccountName"], "mine");
        assert_eq!(pod["automountServiceAccountToken"], true);
        for (kind, name) in [
            ("ClusterRoleBinding", "berth:berth"),
            ("RoleBinding", "berth"),
        ] {
            assert_eq!(manifest.get(kind, name)["subjects"][0]["name"], "mine");
        }
        let account = manifest.find("ServiceAccount", "mine");
        assert_eq!(account.is_some(), create);
        if let Some(account) = account {
            assert_eq!(account["metadata"]["annotations"], annotations);
            assert_eq!(account["metadata"]["labels"]["a"], "b");
            assert_eq!(account["automountServiceAccountToken"], false);
        }
    }
}

#[tokio::test]
async fn names_namespace_rbac_and_container_settings_can_be_overridden() {
    let manifest = Manifest::render(json!({
        "nameOverride": "dock",
        "identity": {"tbot": {"enabled": true}},
        "rbac": {"create": false},
        "revisionHistoryLimit": 0,
        "securityContext": {"readOnlyRootFilesystem": false, "runAsUser": 1000},
    }))
    .await;
    for name in ["berth-dock", "berth-dock-tbot"] {
        let deployment = &manifest.get("Deployment", name)["spec"];
        assert_eq!(deployment["revisionHistoryLimit"], 0);
        let expected = json!({
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": false, "runAsUser": 1000,
        });
        assert_eq!(manifest.container(name)["securityContext"], expected);
    }
    for object in &manifest.0 {
        assert_ne!(object["apiVersion"], "rbac.authorization.k8s.io/v1");
    }

    let mut values = every_object();
    let in_there = ["template", "berth", CHART, "--namespace=there"];
    let expected = Helm::offline().with_values(&in_there, values.clone()).await;
    values["namespaceOverride"] = json!("there");
    let overridden = Manifest::render(values).await;
    assert_eq!(overridden.0, Manifest::parse(&expected.success()).0);
}
