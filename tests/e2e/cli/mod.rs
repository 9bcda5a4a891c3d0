//! The commands other than `berth run`.

mod bootstrap;
pub mod check;
mod credential;
mod deep;
mod fixes;
mod gc;
mod habits;
mod health;
mod kubeconfig;
mod kubeconfig_files;
mod release;
mod renew;
mod stale_verdicts;
mod status;
mod wait;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::process::Output;
use testbed::teleport::Record;
use testbed::world::{Cluster, Object, Snapshot};
use testbed::{Crd, World};

/// Its stderr. Panics unless the command ended with this code.
#[track_caller]
pub fn failure(output: &Output, code: i32) -> &str {
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    &output.stderr
}

#[track_caller]
fn json_of(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}

/// The cells of the table row that begins with `first`.
#[track_caller]
fn row<'a>(table: &'a str, first: &str) -> Vec<&'a str> {
    let mut rows = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    let found = rows.find(|row| row.first() == Some(&first));
    found.unwrap_or_else(|| panic!("no row begins with {first:?} in:\n{table}"))
}

/// A Cluster whose agent a running berth has handed to `installer`, and all that the installer reads.
async fn installed<'w>(
    world: &'w World,
    name: &str,
    installer: &str,
) -> (Cluster<'w>, Vec<Object>) {
    let cluster = world.create_cluster(name).await;
    let initialised = json!({"initialization": {"controlPlaneInitialized": true}});
    cluster.patch_status(initialised).await;
    let (release, join) = (
        cluster.agent_helm_release().name,
        format!("{name}-teleport-join"),
    );
    let custom = |crd: Crd, name| world.object(crd.resource(), &world.tenant, name);
    let objects = match installer {
        "flux" => vec![
            world.config_map(&world.tenant, &format!("{release}-defaults")),
            cluster.agent_config(),
            cluster.agent_token(),
            custom(Crd::HelmRepository, &release),
            cluster.agent_helm_release(),
        ],
        // The ClusterResourceSet comes only once CAAPH has deployed the release.
        _ => vec![
            world.secret(&world.tenant, &join),
            custom(Crd::HelmChartProxy, &release),
        ],
    };
    for object in &objects {
        object.exists().await;
    }
    cluster.condition("TokensReady").await;
    if installer == "caaph" {
        have_token_delivered(&cluster).await;
    }
    (cluster, objects)
}

/// No installer runs here, so the manifests are made to look as if a token had been delivered
/// before. berth then keeps the present one in them.
async fn have_token_delivered(cluster: &Cluster<'_>) {
    let manifests = cluster.join_manifests();
    let earlier = json!({"manifests.yaml": "stringData: {auth-token: earlier}"});
    manifests.patch(json!({"stringData": earlier})).await;
    let token = crate::enrolment::agent_token(cluster).await;
    let holds_it = |now: &Snapshot| {
        now.data("manifests.yaml")
            .is_some_and(|text| text.contains(&token))
    };
    manifests.until("holds the token", holds_it).await;
}

/// An agent with the label that `berth bootstrap` limits the bots to, and with no Cluster.
pub fn register_agent(world: &World, name: &str) {
    let record = Record::default().labelled("berth.dev/management-cluster", "mc");
    world.teleport.register(name, "host", record);
}

/// A Deployment `berth` for commands to read their settings from. Nothing runs its pods.
async fn deploy(world: &World, flags: &[&str]) -> Object {
    let proxy = format!("--proxy-addr={}", world.link.address());
    let selector = format!(
        "--namespace-selector=kubernetes.io/metadata.name={}",
        world.tenant
    );
    let args = [
        &["run", "--management-cluster=mc", &proxy, &selector],
        flags,
    ]
    .concat();
    let labels = json!({"app": "berth"});
    let pod = json!({
        "serviceAccountName": "berth",
        "containers": [{"name": "berth", "image": "berth", "args": args}],
    });
    let spec = json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    let deployment = world.object(
        ApiResource::erase::<Deployment>(&()),
        &world.operator,
        "berth",
    );
    deployment.create(json!({"spec": spec})).await;
    deployment
}
