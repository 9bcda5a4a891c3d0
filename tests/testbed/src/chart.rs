//! berth, installed from its chart and run as its Deployment says.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;
use serde_json::{Value, json};

use crate::process::run;
use crate::teleport::CLUSTER_NAME;
use crate::world::{Berth, MANAGEMENT_CLUSTER, Object, Snapshot};
use crate::{Endpoint, Tool, World};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/berth");

/// Installs the release `berth` in the world's namespace, with `values` over the required ones.
pub async fn install(world: &World, values: &Value) -> Result<()> {
    let required = json!({
        "outputNamespace": world.output,
        "teleport": {
            "proxyAddr": world.link.address(),
            "teleportClusterName": CLUSTER_NAME,
            "managementClusterName": MANAGEMENT_CLUSTER,
        },
    });
    let mut helm = Tool::Helm.command().await?;
    helm.env_clear()
        .env("HOME", world.files.path())
        .env("KUBECONFIG", world.plane.kubeconfig())
        .args(["install", "berth", CHART, "--skip-crds"])
        .args(["--namespace", &world.operator, "--create-namespace"]);
    for (name, values) in [("required.json", &required), ("values.json", values)] {
        helm.arg("--values")
            .arg(world.files.write(name, values.to_string())?);
    }
    run(&mut helm).await?.checked()?;
    Ok(())
}

/// One of the chart's Deployments.
pub fn deployment(world: &World, name: &str) -> Object {
    world.object(ApiResource::erase::<Deployment>(&()), &world.operator, name)
}

/// Does for berth's Deployment what its controller and a kubelet would. The process has the pod's
/// arguments, ServiceAccount and projected token, but it listens on loopback.
pub async fn start_pod(world: &World, deployment: &Snapshot, api: &Endpoint) -> Berth {
    let pod = &deployment["spec"]["template"]["spec"];
    let account = pod["serviceAccountName"].as_str().expect("it has one");
    let token = world.plane.service_account_token(&world.operator, account);
    let token = token.await.expect("the API server issues a token");
    let args: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone())
        .expect("the arguments are a list of texts");
    let flags = args
        .iter()
        .skip(1)
        .map(|flag| match flag.split_once("-bind-address=") {
            Some((server, _)) => format!("{server}-bind-address=127.0.0.1:0"),
            None => flag.clone(),
        });

    let mut launch = world
        .cli()
        .endpoint(api.clone().with_token(&token))
        .env("SSL_CERT_FILE", world.teleport.web_ca_file())
        .args(flags);
    if let Some(projection) = projected_token(pod) {
        project_token(world, account, projection).await;
        launch = launch.env("BERTH_JOIN_JWT_FILE", world.jwt_file());
    }
    let berth = launch.start().await;
    report_available(&self::deployment(world, deployment.name())).await;
    berth
}

/// Writes the status that `helm --wait`, `kubectl rollout status` and `berth check` look for.
pub async fn report_available(deployment: &Object) {
    let running = deployment.exists().await;
    let replicas = &running["spec"]["replicas"];
    let status = json!({
        "observedGeneration": running["metadata"]["generation"],
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": replicas,
        "availableReplicas": replicas,
        "conditions": [
            {"type": "Available", "status": "True"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ],
    });
    deployment.patch_status(status).await;
}

fn projected_token(pod: &Value) -> Option<&Value> {
    let mut volumes = pod["volumes"].as_array()?.iter();
    volumes.find_map(|volume| volume.pointer("/projected/sources/0/serviceAccountToken"))
}

/// Teleport wants the token to be bound to a pod, so this makes one.
async fn project_token(world: &World, account: &str, projection: &Value) {
    let pod = world.object(ApiResource::erase::<Pod>(&()), &world.operator, "berth");
    if pod.get().await.is_none() {
        let containers = json!([{"name": "berth", "image": "berth"}]);
        let spec = json!({"serviceAccountName": account, "containers": containers});
        pod.create(json!({"spec": spec})).await;
    }
    let request = json!({
        "audiences": [projection["audience"]],
        "expirationSeconds": projection["expirationSeconds"],
    });
    world.project_token(request).await;
}
