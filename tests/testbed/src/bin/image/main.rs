//! `cargo run-image`: the image, run as the chart's pod, through a Cluster's whole life.

mod buildah;
mod pod;

use std::fs;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::{Value, json};

use testbed::proxy::Match;
use testbed::world::{Names, build_berth};
use testbed::{World, chart, net};

use self::buildah::{Container, Image};
use self::pod::Pod;

const FILES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/usr/local/bin/berth"];
const MAX_BYTES: u64 = 25_000_000;

/// Runs the image as the chart's pod, on a throw-away control plane. Needs buildah.
#[derive(Parser)]
#[command(bin_name = "cargo run-image")]
struct Options {
    /// An image that buildah has, as scripts/build-image leaves it
    #[arg(default_value = concat!("berth:", env!("CARGO_PKG_VERSION")))]
    image: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let image = Image::inspect(&Options::parse().image).await?;
    check(&image)?;

    let container = Container::of(&image).await?;
    // The commands run on the host, as an administrator's do. Only the operator runs in the image.
    let builder = World::builder(build_berth()?);
    let builder = builder.names(Names::Namespaced).private();
    let world = builder.try_start().await?;
    let spec = install_chart(&world).await?;
    world.bootstrap().await;
    let pod = Pod::start(&world, &spec, &container).await?;
    ensure!(pod.user == image.user, "the chart's user is {}", pod.user);
    pod.passes("livenessProbe").await?;
    pod.passes("readinessProbe").await?;
    println!("The chart's pod is live and ready, with a ServiceAccount token and no kubeconfig.");

    live_a_life(&world).await?;

    pod.still_runs()?;
    let forbidden = Match::any().when(|request| request.status == Some(403));
    let forbidden = world.api.requests(forbidden);
    ensure!(forbidden.is_empty(), "forbidden: {forbidden:#?}");
    let log = pod.log();
    ensure!(!log.contains(r#""ERROR""#), "an error was logged:\n{log}");
    println!("No request was forbidden, and no error was logged.");
    Ok(())
}

fn check(image: &Image) -> Result<()> {
    let Image { name, user, .. } = image;
    let megabytes = image.bytes as f64 / 1e6;
    let files = image.files.join(" and ");
    println!("{name} is {megabytes:.1} MB, runs as {user}, and holds {files}.");
    ensure!(image.bytes < MAX_BYTES, "the image is too large");
    ensure!(image.files == FILES, "the image should hold only {FILES:?}");
    Ok(())
}

/// Returns the spec of berth's pod, as the API server stored it.
async fn install_chart(world: &World) -> Result<Value> {
    let ca = fs::read_to_string(world.teleport.web_ca_file())?;
    let roots = world.config_map(&world.operator, "teleport-ca");
    roots.create(json!({"data": {"ca.pem": ca}})).await;
    let values = json!({
        "teleport": {
            // A name, since a static binary has to resolve it without the system's libraries.
            "proxyAddr": format!("localhost:{}", world.link.address().port()),
        },
        // The pod shares the host's network.
        "ports": {"metrics": net::free_address()?.port(), "probes": net::free_address()?.port()},
        "extraEnv": [{"name": "SSL_CERT_FILE", "value": "/teleport/ca.pem"}],
        "extraVolumes": [{"name": "ca", "configMap": {"name": roots.name}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/teleport"}],
    });
    chart::install(world, &values).await?;
    let deployment = chart::deployment(world, "berth").get().await;
    Ok(deployment.context("the chart made no Deployment")?["spec"]["template"]["spec"].clone())
}

async fn live_a_life(world: &World) -> Result<()> {
    let cluster = world.create_cluster("alpha").await;
    cluster.state("pending").await;
    println!("A Cluster is created, and has its placeholder.");

    cluster.join().await;
    let kubeconfig = cluster.kubeconfig().await;
    cluster.condition("Reachable").await;
    let listed = world.kubectl_as(&kubeconfig, &["get", "namespaces"]).await;
    listed.checked()?;
    println!("Its agent joins, the Secret is filled, and the kubeconfig works.");

    cluster.delete().await;
    cluster.gone().await;
    cluster.secret().gone().await;
    let tokens = world.teleport.tokens_of(&cluster.teleport_name());
    ensure!(tokens.is_empty(), "join tokens outlive the Cluster");
    println!("The Cluster is deleted, and its Secret and join tokens are gone.");
    Ok(())
}
