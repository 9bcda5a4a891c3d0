//! The commands, each against the kubectl that users would run in its place.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::World;
use testbed::world::{Launch, secret_name};

use super::{Bench, Contender, fleet};
use crate::load;
use crate::operator::memory_of;
use crate::report::{Figure, Unit};

const LIST: [&str; 3] = ["get", "clusteraccess", "-A"];
/// Each command that reads the whole fleet, and how many times as long as [`LIST`] it may take.
const FOR_THE_FLEET: [(&[&str], Option<f64>); 4] = [
    (&["status", "-A"], Some(0.5)),
    (&["gc"], Some(1.5)),
    (&["run", "--dry-run"], Some(2.0)),
    (&["release", "--dry-run"], None),
];
/// The same for the commands that are about one Cluster, against `kubectl get secret`.
const FOR_ONE: [(&[&str], Option<f64>); 6] = [
    (&["credential"], Some(0.5)),
    (&["kubeconfig"], None),
    (&["status"], None),
    (&["wait"], None),
    (&["renew"], None),
    (&["revoke", "--yes"], None),
];
/// The target for memory holds up to this many Clusters.
const MEMORY_TARGET: (u32, f64) = (2_000, 60.0);

/// Returns how many Clusters it has added.
pub async fn run(bench: &Bench<'_>, world: &World, size: u32) -> Result<u32> {
    for_the_fleet(bench, world, size).await?;
    let rounds = bench.options.rounds * 2;
    for_one_cluster(bench, world, size, rounds).await?;
    Ok(rounds)
}

async fn for_the_fleet(bench: &Bench<'_>, world: &World, size: u32) -> Result<()> {
    for (command, limit) in FOR_THE_FLEET {
        let what = format!("berth {} with {size} Clusters", command.join(" "));
        let mut peaks = Vec::new();
        let turn = async |contender| match contender {
            Contender::Berth => {
                let (took, peak) = time_berth(fleet::launch(world), command).await?;
                peaks.push(vec![peak]);
                Ok(vec![took])
            }
            Contender::Floor => time_kubectl(world, &LIST).await,
        };
        let [berth, kubectl] = bench.in_turns(&what, bench.options.rounds, turn).await?;
        let mut time = Figure::repeated(&what, Unit::Milliseconds, &berth)
            .against_rounds("kubectl get clusteraccess -A", &kubectl);
        time.target = limit;
        let mut memory = Figure::repeated(&format!("{what}: peak memory"), Unit::Mebibytes, &peaks);
        if size <= MEMORY_TARGET.0 {
            memory = memory.at_most(MEMORY_TARGET.1);
        }
        bench.report.add([time, memory])?;
    }
    Ok(())
}

async fn for_one_cluster(bench: &Bench<'_>, world: &World, size: u32, rounds: u32) -> Result<()> {
    // Each turn has a Cluster of its own, since berth slows down repeated writes to one object.
    let clusters = Vec::from_iter(load::names(rounds).iter().map(|name| world.cluster(name)));
    load::prepare_agents(world, &clusters).await?;
    load::enrol(world, &clusters).await?;
    let file = world
        .files
        .write("management", world.plane.admin().kubeconfig())?;
    let secret = secret_name(&clusters[0].stem());
    let teleport_name = clusters[0].enrolled_name().await;
    let of_plugin = [
        "--secret",
        &secret,
        "-n",
        &world.output,
        "--teleport-name",
        &teleport_name,
    ];

    for (command, limit) in FOR_ONE {
        let what = format!("berth {} for one of {size} Clusters", command[0]);
        let mut clusters = clusters.iter().cycle();
        let turn = async |contender| {
            if contender == Contender::Floor {
                return time_kubectl(world, &["get", "secret", &secret, "-n", &world.output]).await;
            }
            let cluster = clusters.next().context("there is no Cluster")?;
            let subject: &[&str] = match command {
                ["credential"] => &of_plugin,
                _ => &[&cluster.name, "-n", &cluster.namespace],
            };
            let launch = world
                .cli()
                .env("SSL_CERT_FILE", world.teleport.web_ca_file())
                .args(["--kubeconfig", &file.display().to_string()])
                .args(subject);
            Ok(vec![time_berth(launch, command).await?.0])
        };
        let [berth, kubectl] = bench.in_turns(&what, rounds, turn).await?;
        let mut figure = Figure::repeated(&what, Unit::Milliseconds, &berth)
            .against_rounds("kubectl get secret", &kubectl);
        figure.target = limit;
        bench.report.add([figure])?;
    }
    Ok(())
}

/// The milliseconds that it took, and its peak memory as last seen before it ended.
async fn time_berth(launch: Launch, command: &[&str]) -> Result<(f64, f64)> {
    let start = Instant::now();
    let berth = launch.spawn(command);
    let mut output = std::pin::pin!(berth.output());
    let mut peak = f64::NAN;
    loop {
        tokio::select! {
            output = &mut output => {
                ensure!(output.status.success(), "berth {command:?}: {}", output.stderr);
                return Ok((start.elapsed().as_secs_f64() * 1e3, peak));
            }
            () = tokio::time::sleep(Duration::from_millis(5)) => {
                peak = memory_of(&berth, "VmHWM:").unwrap_or(peak);
            }
        }
    }
}

async fn time_kubectl(world: &World, args: &[&str]) -> Result<Vec<f64>> {
    let start = Instant::now();
    let output = world.kubectl(args).await;
    ensure!(
        output.status.success(),
        "kubectl {args:?}: {}",
        output.stderr
    );
    Ok(vec![start.elapsed().as_secs_f64() * 1e3])
}
