//! `cargo demo`: the real chart and `berth` on a real API server,
//! with stand-ins for Flux, Teleport and tbot.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use futures::stream::BoxStream;
use futures::{StreamExt, future};
use kube::api::DynamicObject;
use kube::{Api, ResourceExt};
use serde_json::json;
use testbed::installers::{Controllers, Installer, TELEPORT_REPOSITORY};
use testbed::teleport::SERVER_VERSION;
use testbed::world::{Berth, Cluster, Names, Object, Snapshot, build_berth, viewer_binding};
use testbed::{Crd, Tool, World, chart, tbot, within};

const MANAGEMENT_CLUSTER: &str = "hub";
const CLUSTERS: [&str; 3] = ["alpha", "bravo", "charlie"];
const INSTALLER: Installer = Installer::Flux;
/// The version of the agent's chart that the manual upgrades to.
const NEXT_VERSION: &str = "18.8.0";
/// Stands for the minutes that a real cluster takes to boot.
const BOOT: Duration = Duration::from_secs(1);

/// Shows berth at work on a throw-away control plane.
#[derive(Parser)]
#[command(bin_name = "cargo demo")]
struct Options {
    /// Stay up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// Where kubeconfigs come from
    #[arg(long, value_enum, default_value = "direct")]
    credentials: Source,
}

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    Direct,
    Tbot,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let crds = [&[Crd::Cluster], INSTALLER.crds()].concat();
    let builder = World::builder(build_berth()?).crds(&crds);
    // It may have to be installed, which is no part of what is timed.
    Tool::Helm.path().await?;
    println!("Starting etcd, kube-apiserver, and stand-ins for Flux and Teleport.\n");
    let mut world = builder.names(Names::Namespaced).try_start().await?;
    world.operator = "berth".into();
    world.output = "cluster-access".into();
    world.tenant = "org-demo".into();
    world.namespace(&world.tenant).create(json!({})).await;

    let flux = Controllers::start(INSTALLER, &world.client, &world.teleport, "").await?;
    flux.charts()
        .publish(TELEPORT_REPOSITORY, &[SERVER_VERSION, NEXT_VERSION]);
    let berth = install(&world, options.credentials).await?;
    let _tbot = match options.credentials {
        Source::Direct => None,
        Source::Tbot => Some(world.start_tbot_with(tbot::Options::default()).await),
    };

    for name in CLUSTERS {
        show_timeline(world.cluster(name)).await;
    }
    println!("$ kubectl get clusteraccess -A");
    println!(
        "{}",
        world
            .kubectl(&["get", "clusteraccess", "-A"])
            .await
            .checked()?
    );
    let cluster = world.cluster(CLUSTERS[0]);
    println!(
        "$ kubectl get namespaces   # with {}, through Teleport",
        cluster.secret().name
    );
    let listed = world
        .kubectl_as(&cluster.kubeconfig().await, &["get", "namespaces"])
        .await;
    print!("{}", listed.checked()?);

    show_teams(&world, &cluster).await?;

    if options.keep {
        show_addresses(&world, &berth).await?;
        tokio::select! {
            interrupted = tokio::signal::ctrl_c() => interrupted?,
            failed = boot_new_clusters(&world) => failed?,
            () = renew_token(&world) => {}
        }
    }
    Ok(())
}

/// Installs berth as the README does, and runs the chart's pod as a process.
async fn install(world: &World, source: Source) -> Result<Berth> {
    let bootstrap = ["bootstrap", "--management-cluster", MANAGEMENT_CLUSTER];
    println!("$ berth {} | tctl create", bootstrap.join(" "));
    let printed = world.cli().output(&bootstrap).await.checked()?;
    world.teleport.create(&printed)?;

    let mut values = json!({
        "teleport": {"managementClusterName": MANAGEMENT_CLUSTER},
        "agent": {"install": "flux"},
    });
    print!("$ helm install berth charts/berth ... --set agent.install=flux");
    if let Source::Tbot = source {
        values["credentials"] = json!({"source": "tbot"});
        print!(" --set credentials.source=tbot");
    }
    println!("\n");
    chart::install(world, &values).await?;
    let deployment = chart::deployment(world, "berth").exists().await;
    let berth = chart::start_pod(world, &deployment, &world.plane.admin()).await;
    // A standby is ready too, and the election is no part of what is timed.
    berth.logged(&["leading"]).await;
    Ok(berth)
}

/// Prints each step when a watch reports it, counting from just before the Cluster is sent.
async fn show_timeline(cluster: Cluster<'_>) {
    let secret = watch(cluster.secret()).await;
    let access = watch(cluster.access()).await;
    let release = watch(cluster.agent_helm_release()).await;
    let start = Instant::now();
    let show = |step: &str| {
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        println!("{:<8}{milliseconds:>8.1} ms  {step}", cluster.name);
    };
    let workload = async {
        cluster.clone().create().await;
        show("Cluster created");
        tokio::time::sleep(BOOT).await;
        cluster.boot().await;
        show("control plane initialised (after a pause that stands for booting)");
    };
    let secret_steps: Vec<Step> = vec![
        ("placeholder Secret exists: pending", |now| {
            now.state() == Some("pending")
        }),
        ("Secret filled: ready", |now| now.state() == Some("ready")),
    ];
    let status_steps: Vec<Step> = vec![
        ("status: join tokens ready", |now| {
            now.condition("TokensReady")["status"] == "True"
        }),
        ("status: bot ready", |now| {
            now.condition("BotReady")["status"] == "True"
        }),
    ];
    let release_steps: Vec<Step> = vec![
        ("HelmRelease of the agent made by berth", |_| true),
        ("agent's chart installed by Flux", |now| {
            now.condition("Ready")["status"] == "True"
        }),
    ];
    let secret = follow(secret, secret_steps, show);
    let status = follow(access, status_steps, show);
    let release = follow(release, release_steps, show);
    within(
        "the Secret to fill",
        future::join4(workload, release, secret, status),
    )
    .await;
    println!();
}

/// Two viewers of one cluster, of whom one is revoked.
async fn show_teams(world: &World, cluster: &Cluster<'_>) -> Result<()> {
    world.open_levels(&world.tenant, &["viewer"]).await;
    // One API server stands for every cluster, so it needs the binding that came with each agent.
    world.bind_viewers(viewer_binding()).await;
    let grant = async |name| {
        world
            .grant(name)
            .ask(&cluster.name, "viewer")
            .await
            .kubeconfig()
            .await
    };
    let red = grant("red").await;
    let blue = grant("blue").await;
    let kubectl = async |kubeconfig: &str, whose: &str, command: &str, succeeds: bool| {
        println!("\n$ kubectl {command}   # with {whose}");
        let output = world
            .kubectl_as(kubeconfig, &Vec::from_iter(command.split(' ')))
            .await;
        print!("{}{}", output.stdout, output.stderr);
        ensure!(output.status.success() == succeeds, "that was not expected");
        Ok(())
    };
    let list = "get namespaces --field-selector=metadata.name=default";
    let viewer = "the viewer's grant red";
    kubectl(&red, viewer, list, true).await?;
    kubectl(&red, viewer, "delete serviceaccount default", false).await?;

    println!("\n$ berth revoke --grant red --yes");
    let revoke = [
        "revoke",
        "--grant=red",
        "--yes",
        "--namespace",
        &world.tenant,
    ];
    print!("{}", world.cli().output(&revoke).await.checked()?);
    kubectl(&red, "red's old kubeconfig", "get --raw /healthz", false).await?;
    kubectl(&blue, "its neighbour blue", list, true).await
}

type Revisions = BoxStream<'static, Option<Snapshot>>;
type Step = (&'static str, fn(&Snapshot) -> bool);

/// Opens the watch ahead of time, so that opening it is not part of what is timed.
async fn watch(object: Object) -> Revisions {
    let mut revisions = object.revisions();
    revisions.next().await;
    let _ = tokio::time::timeout(Duration::from_millis(100), revisions.next()).await;
    revisions
}

async fn follow(mut revisions: Revisions, mut steps: Vec<Step>, show: impl Fn(&str)) {
    while !steps.is_empty()
        && let Some(revision) = revisions.next().await
    {
        let reached = |(_, holds): &mut Step| revision.as_ref().is_some_and(holds);
        steps
            .extract_if(.., reached)
            .for_each(|(step, _)| show(step));
    }
}

async fn show_addresses(world: &World, berth: &Berth) -> Result<()> {
    println!("\nStill running; Ctrl-C stops and removes everything.\n");
    let web_ca = world.teleport.web_ca_file();
    println!("  export KUBECONFIG={}", world.plane.kubeconfig().display());
    println!("  export SSL_CERT_FILE={}\n", web_ca.display());
    for (what, value) in [
        ("kubectl", Tool::Kubectl.path().await?.display().to_string()),
        (
            "Metrics",
            format!("http://{}/metrics", berth.address("metrics").await),
        ),
        ("Teleport stand-in", world.link.address().to_string()),
        ("Management cluster", MANAGEMENT_CLUSTER.into()),
        ("berth's namespace", world.operator.clone()),
        ("Kubeconfigs in", world.output.clone()),
    ] {
        println!("  {what:<20}{value}");
    }
    let cluster = json!({
        "apiVersion": Crd::Cluster.resource().api_version,
        "kind": "Cluster",
        "metadata": {"name": "delta"},
        "spec": {"paused": false},
    });
    println!("\nCreate a Cluster of your own, and its agent is installed a moment later:\n");
    println!("  echo '{cluster}' | kubectl create -f -");
    Ok(())
}

/// Plays the kubelet, which replaces the pod's token for Teleport before it expires.
async fn renew_token(world: &World) {
    loop {
        tokio::time::sleep(Duration::from_mins(5)).await;
        world.project_token(json!({})).await;
    }
}

/// Plays Cluster API for the Clusters that the user creates.
async fn boot_new_clusters(world: &World) -> Result<()> {
    let clusters = Api::<DynamicObject>::all_with(world.client.clone(), &Crd::Cluster.resource());
    loop {
        tokio::time::sleep(BOOT).await;
        for found in clusters.list(&Default::default()).await? {
            let namespace = found.namespace().context("a Cluster has a namespace")?;
            if found.data["status"].is_null() && found.metadata.deletion_timestamp.is_none() {
                world.cluster_in(&namespace, &found.name_any()).boot().await;
            }
        }
    }
}
