//! Installing, upgrading and uninstalling, on an API server that has never seen berth.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, PostParams};
use kube::{Api, Resource};
use serde_json::{Value, json};
use testbed::process::run;
use testbed::world::Object;
use testbed::{ControlPlane, Crd, Tool};

use super::{CHART, Helm};
use crate::monitoring::{ALERTS, DASHBOARD};

struct Site {
    plane: ControlPlane,
    helm: Helm,
}

impl Site {
    fn object<K: Resource<DynamicType = ()>>(&self, namespace: &str, name: &str) -> Object {
        let kind = ApiResource::erase::<K>(&());
        Object::new(self.plane.client().unwrap(), kind, namespace, name)
    }

    async fn create_restricted_namespace(&self, name: &str) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespace = self.object::<Namespace>("", name);
        namespace
            .create(json!({"metadata": {"labels": labels}}))
            .await;
    }

    /// The pod that a Deployment's controller would make.
    async fn pod(&self, namespace: &str, deployment: &str) -> Value {
        let found = self.object::<Deployment>(namespace, deployment).get().await;
        let mut pod = found.unwrap()["spec"]["template"].clone();
        pod["metadata"]["generateName"] = json!(deployment);
        pod
    }

    /// The `restricted` standard must admit the Deployment's pod, and refuse it without its settings.
    async fn assert_restricted(&self, namespace: &str, deployment: &str) {
        let pods = Api::<Pod>::namespaced(self.plane.client().unwrap(), namespace);
        let admit = async |pod: &Value| {
            let pod = serde_json::from_value(pod.clone()).unwrap();
            pods.create(&PostParams::default(), &pod).await
        };
        let mut pod = self.pod(namespace, deployment).await;
        admit(&pod).await.unwrap();
        pod["spec"]["securityContext"] = Value::Null;
        let refusal = admit(&pod).await.unwrap_err();
        assert!(refusal.to_string().contains("PodSecurity"), "{refusal}");
    }
}

/// One story, because each step needs the one before, and a control plane is costly.
#[tokio::test]
async fn the_chart_installs_upgrades_and_uninstalls() {
    let plane = ControlPlane::start().await.unwrap();
    for crd in [Crd::PodMonitor, Crd::PrometheusRule] {
        plane.install(crd).await.unwrap();
    }
    let helm = Helm::against(&plane.kubeconfig());
    let site = Site { plane, helm };

    three_values_give_pods_that_the_restricted_standard_admits(&site).await;
    a_package_with_build_metadata_upgrades_it_and_brings_the_monitoring(&site).await;
    a_second_release_uses_giant_swarms_namespace(&site).await;
    uninstalling_keeps_the_kubeconfigs_and_the_crd(&site).await;
}

async fn three_values_give_pods_that_the_restricted_standard_admits(site: &Site) {
    site.create_restricted_namespace("berth").await;
    let install = ["install", "berth", CHART, "--namespace=berth"];
    site.helm.with_values(&install, json!({})).await.success();

    let deployment = site.object::<Deployment>("berth", "berth").get().await;
    assert_eq!(deployment.unwrap()["spec"]["replicas"], 2);
    site.assert_restricted("berth", "berth").await;
    let kubeconfig = site.object::<Secret>("cluster-access", "teleport-a-kubeconfig");
    kubeconfig.create(json!({})).await;
}

async fn a_package_with_build_metadata_upgrades_it_and_brings_the_monitoring(site: &Site) {
    let Site { plane, helm } = site;
    let folder = helm.home.path().to_str().unwrap();
    let version = ["--version=1.2.3+a1b2", "--app-version=1.2.3+a1b2"];
    let package = ["package", CHART, "--destination", folder];
    helm.run(&[&package[..], &version].concat()).await.success();
    let package = format!("{folder}/berth-1.2.3+a1b2.tgz");

    let crds = helm.run(&["show", "crds", &package]).await.success();
    let mut kubectl = Tool::Kubectl.command().await.unwrap();
    kubectl
        .env("KUBECONFIG", plane.kubeconfig())
        .env("HOME", folder)
        .args(["apply", "--server-side", "--force-conflicts", "--filename"])
        .arg(helm.home.write("crds.yaml", crds).unwrap());
    run(&mut kubectl).await.unwrap().success();

    let values = json!({
        "networkPolicy": {"enabled": true},
        "readers": [{"kind": "Group", "name": "ci"}],
        "monitoring": {
            "podMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
            "prometheusRule": {"enabled": true, "runbookURL": "https://example.com/runbook"},
            "dashboard": {"enabled": true},
        },
    });
    let upgrade = ["upgrade", "berth", &package, "--namespace=berth"];
    helm.with_values(&upgrade, values).await.success();

    let pod = site.pod("berth", "berth").await;
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["image"], "berth:1.2.3_a1b2");

    let custom = |crd: Crd| Object::new(plane.client().unwrap(), crd.resource(), "berth", "berth");
    let monitor = custom(Crd::PodMonitor).get().await.unwrap();
    assert_eq!(monitor.label("release"), Some("prometheus"));
    assert_eq!(
        monitor["spec"]["selector"]["matchLabels"],
        pod["metadata"]["labels"]
    );
    assert_eq!(
        monitor["spec"]["podMetricsEndpoints"][0]["port"],
        container["ports"][0]["name"]
    );

    let mut alerts: Value = serde_saphyr::from_str(ALERTS).unwrap();
    for rule in alerts["groups"][0]["rules"].as_array_mut().unwrap() {
        let section = rule["alert"].as_str().unwrap().to_lowercase();
        rule["annotations"]["runbook_url"] =
            json!(format!("https://example.com/runbook#{section}"));
        if rule["alert"] == "BerthNoLeader" {
            rule["labels"]["namespace"] = json!("berth");
        }
    }
    assert_eq!(
        custom(Crd::PrometheusRule).get().await.unwrap()["spec"],
        alerts
    );

    let dashboard = site.object::<ConfigMap>("berth", "berth-dashboard");
    let dashboard = dashboard.get().await.unwrap();
    assert_eq!(dashboard.label("grafana_dashboard"), Some("1"));
    assert_eq!(
        dashboard.data("berth.json").unwrap().trim(),
        DASHBOARD.trim()
    );
}

async fn a_second_release_uses_giant_swarms_namespace(site: &Site) {
    site.create_restricted_namespace("elsewhere").await;
    site.create_restricted_namespace("giantswarm").await;
    let values = format!("--values={CHART}/values-giantswarm.yaml");
    let install = ["install", "berth", CHART, "--namespace=elsewhere", &values];
    // Even when asked to create it, the chart leaves alone a namespace that is someone else's.
    let create = json!({"createOutputNamespace": true});
    site.helm.with_values(&install, create).await.success();

    site.assert_restricted("elsewhere", "berth-tbot").await;
    let pod = site.pod("elsewhere", "berth").await;
    let args = pod["spec"]["containers"][0]["args"].as_array().unwrap();
    for flag in ["--namespace=elsewhere", "--output-namespace=giantswarm"] {
        assert!(args.contains(&json!(flag)), "{flag} is not in {args:?}");
    }
    let namespace = site.object::<Namespace>("", "giantswarm").get().await;
    assert_eq!(namespace.unwrap().label("helm.sh/chart"), None);
}

async fn uninstalling_keeps_the_kubeconfigs_and_the_crd(site: &Site) {
    let uninstall = ["uninstall", "berth", "--namespace=berth"];
    site.helm.run(&uninstall).await.success();

    assert_eq!(
        site.object::<Deployment>("berth", "berth").get().await,
        None
    );
    for kept in [
        site.object::<Namespace>("", "cluster-access"),
        site.object::<Secret>("cluster-access", "teleport-a-kubeconfig"),
        site.object::<CustomResourceDefinition>("", "clusteraccesses.berth.dev"),
        site.object::<Deployment>("elsewhere", "berth"),
    ] {
        let found = kept.get().await.unwrap_or_else(|| panic!("{kept} is gone"));
        assert!(
            found["metadata"]["deletionTimestamp"].is_null(),
            "{kept} is going"
        );
    }

    let again = ["install", "berth", CHART, "--namespace=berth"];
    site.helm.with_values(&again, json!({})).await.success();
}
