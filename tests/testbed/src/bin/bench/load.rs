//! What users do: they create Clusters, and watch for what comes of them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use testbed::agent::REPLICAS;
use testbed::teleport::Record;
use testbed::world::{Cluster, MANAGEMENT_CLUSTER, fixture};
use testbed::{Crd, World};

use crate::api::{Api, CLUSTERS, RELEASES};
use crate::sightings::Sightings;

pub const CLIENTS: usize = 8;

/// A run fails if nothing that it waits for happens for so long.
pub const STALL: Duration = Duration::from_mins(5);

/// Names that no Cluster has had, all of one length.
pub fn names(count: u32) -> Vec<String> {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let first = NEXT.fetch_add(count, Ordering::Relaxed);
    let name = |number| format!("workload-{number:07}");
    (first..first + count).map(name).collect()
}

/// Clusters that are yet to come. Half of them have one large namespace, and names of their own. The
/// others come in fives, each five in a new namespace and all under the same five names.
pub async fn fleet(world: &World, count: u32) -> Result<Vec<Cluster<'_>>> {
    const STAGES: [&str; 5] = ["dev", "test", "staging", "preprod", "prod"];
    let teams = count / 2 / STAGES.len() as u32;
    let team = async |name: String| {
        let namespace = world
            .create_namespace(&name.replace("workload", "team"))
            .await;
        Ok(STAGES.map(|stage| world.cluster_in(&namespace, stage)))
    };
    let of_teams = each(names(teams), CLIENTS, team).await?.concat();
    let others = names(count - of_teams.len() as u32);
    let others = others.iter().map(|name| world.cluster(name));
    Ok(others.chain(of_teams).collect())
}

/// Does `work` for each item, `width` at a time.
pub async fn each<I: IntoIterator, T>(
    items: I,
    width: usize,
    work: impl AsyncFn(I::Item) -> Result<T>,
) -> Result<Vec<T>> {
    let working = stream::iter(items).map(|item| work(item));
    working.buffer_unordered(width).try_collect().await
}

/// A Cluster with a topology, as kubectl would apply it.
fn cluster(name: &str) -> String {
    let reference = |group: &str, kind: &str| {
        let group = format!("{group}.cluster.x-k8s.io");
        json!({"apiGroup": group, "kind": kind, "name": name})
    };
    let pools = ["system", "general", "memory", "compute"]
        .map(|pool| json!({"class": "default-worker", "name": pool, "replicas": 3}));
    let variables: Vec<_> = (0..12)
        .map(|n| json!({"name": format!("setting{n}"), "value": format!("{name}.example.com/{n}")}))
        .collect();
    let resource = Crd::Cluster.resource();
    let mut cluster = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name, "labels": {
            "cluster.x-k8s.io/cluster-name": name,
            "app.kubernetes.io/name": "cluster",
            "app.kubernetes.io/version": "3.2.1",
            "example.com/organization": "platform",
            "example.com/stage": "production",

        }},
        "spec": {
            "clusterNetwork": {
                "pods": {"cidrBlocks": ["100.64.0.0/12"]},
                "services": {"cidrBlocks": ["172.31.0.0/16"]},
            },
            "controlPlaneEndpoint": {"host": format!("api.{name}.example.com"), "port": 6443},
            "controlPlaneRef": reference("controlplane", "KubeadmControlPlane"),
            "infrastructureRef": reference("infrastructure", "AWSCluster"),
            "topology": {
                "classRef": {"name": "standard"},
                "version": "v1.34.3",
                "controlPlane": {"replicas": 3},
                "workers": {"machineDeployments": pools},
                "variables": variables,
            },
        },
    });
    cluster["metadata"]["annotations"] =
        json!({"kubectl.kubernetes.io/last-applied-configuration": cluster.to_string()});
    cluster.to_string()
}

/// Creates a Cluster, and says when it was sent.
pub async fn send(world: &World, name: &str) -> Result<Instant> {
    let (path, body) = (CLUSTERS.within(&world.tenant), cluster(name));
    let sent = Instant::now();
    Api::of(world).create(&path, body).await?;
    Ok(sent)
}

/// Creates a Cluster, and gives its agent that Cluster's UID as soon as there is one.
async fn send_with_agent(world: &World, at: &Cluster<'_>) -> Result<()> {
    let path = CLUSTERS.within(&at.namespace);
    let reply = Api::of(world)
        .write(Method::POST, &path, cluster(&at.name))
        .await?;
    let created: Value = serde_json::from_slice(&reply)?;
    let uid = created["metadata"]["uid"].as_str();
    register_agent(world, at, uid.context("the Cluster has no UID")?);
    Ok(())
}

pub fn agent_record(uid: &str) -> Record {
    Record::default()
        .labelled("berth.dev/management-cluster", MANAGEMENT_CLUSTER)
        .labelled("berth.dev/cluster-uid", uid)
}

fn register_agent(world: &World, cluster: &Cluster, uid: &str) {
    let record = agent_record(uid);
    let teleport_name = format!("{MANAGEMENT_CLUSTER}.{}-{}", cluster.stem(), &uid[..8]);
    for host in REPLICAS {
        world
            .teleport
            .register(&teleport_name, host, record.clone());
    }
}

/// Gives Clusters that are yet to come their agent's HelmRelease.
pub async fn prepare_agents(world: &World, clusters: &[Cluster<'_>]) -> Result<()> {
    let (api, resource) = (Api::of(world), Crd::HelmRelease.resource());
    let prepare = async |cluster: &Cluster<'_>| {
        let mut release = fixture::helm_release("0.11.0");
        release["apiVersion"] = json!(resource.api_version);
        release["kind"] = json!(resource.kind);
        release["metadata"] = json!({"name": cluster.agent_helm_release().name});
        api.create(&RELEASES.within(&cluster.namespace), release.to_string())
            .await
    };
    each(clusters, CLIENTS, prepare).await.map(drop)
}

/// Creates Clusters whose agents are prepared, and says how long they took to be all Ready.
pub async fn enrol(world: &World, clusters: &[Cluster<'_>]) -> Result<Duration> {
    let sending = each(clusters, CLIENTS, async |cluster| {
        send_with_agent(world, cluster).await
    });
    time_to(world, "Ready", clusters, sending).await
}

/// From now until each Cluster has the condition.
pub async fn time_to<T>(
    world: &World,
    condition: &'static str,
    clusters: &[Cluster<'_>],
    work: impl Future<Output = Result<T>>,
) -> Result<Duration> {
    let mut ready = Sightings::of_condition(world, condition).await?;
    let start = Instant::now();
    work.await?;
    let mut end = start;
    for cluster in clusters {
        let key = format!("{}/{}", cluster.namespace, cluster.name);
        end = end.max(ready.of(&key).await?);
    }
    Ok(end - start)
}

/// Sends four Clusters a second for as long as `meanwhile` runs, whether or not the earlier ones
/// have been answered, and says how long each waited for its placeholder.
pub async fn trickle(
    world: &World,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<Vec<f64>> {
    let mut placeholders = Sightings::of_secrets(world, "pending").await?;
    let mut ticks = tokio::time::interval(Duration::from_millis(250));
    let over = tokio_util::sync::CancellationToken::new();
    let sending = stream::poll_fn(|context| ticks.poll_tick(context).map(Some))
        .take_until(over.cancelled())
        .map(async |_| {
            let name = names(1).remove(0);
            anyhow::Ok((send(world, &name).await?, world.cluster(&name).stem()))
        })
        .buffer_unordered(usize::MAX)
        .try_collect();
    let meanwhile = async {
        let _over = over.drop_guard_ref();
        meanwhile.await
    };
    let (sent, ()) = tokio::try_join!(sending, meanwhile)?;
    placeholders.since_each(sent).await
}
