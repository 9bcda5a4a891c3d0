//! The commands that read a whole fleet, each against the kubectl that users would run in its place.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::World;
use testbed::world::{Launch, secret_name};

use super::{Bench, Contender, fleet};
use crate::operator::memory_of;
use crate::report::{Figure, Unit};

const LIST: [&str; 3] = ["get", "clusteraccess", "-A"];
/// Each command, and how many times as long as [`LIST`] it may take.
const COMMANDS: [(&[&str], Option<f64>); 4] = [
    (&["status", "-A"], Some(0.5)),
    (&["gc"], Some(1.5)),
    (&["run", "--dry-run"], Some(2.0)),
    (&["release", "--dry-run"], None),
];
/// The target for memory holds up to this many Clusters.
const MEMORY_TARGET: (usize, f64) = (2_000, 60.0);

pub async fn run(bench: &Bench<'_>, world: &World, names: &[String]) -> Result<()> {
    for (command, limit) in COMMANDS {
        let what = format!("berth {} with {} Clusters", command.join(" "), names.len());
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
        if names.len() <= MEMORY_TARGET.0 {
            memory = memory.at_most(MEMORY_TARGET.1);
        }
        bench.report.add([time, memory])?;
    }
    credential(bench, world, names).await
}

async fn credential(bench: &Bench<'_>, world: &World, names: &[String]) -> Result<()> {
    let cluster = world.cluster(&names[0]);
    let secret = secret_name(&cluster.stem());
    let teleport_name = cluster.enrolled_name().await;
    let file = world
        .files
        .write("management", world.plane.admin().kubeconfig())?;
    let file = file.display().to_string();
    let flags = [
        "--secret",
        &secret,
        "-n",
        &world.output,
        "--teleport-name",
        &teleport_name,
        "--kubeconfig",
        &file,
    ];

    let what = format!("berth credential with {} Clusters", names.len());
    let turn = async |contender| match contender {
        Contender::Berth => {
            let (took, _) = time_berth(world.cli().args(flags), &["credential"]).await?;
            Ok(vec![took])
        }
        Contender::Floor => {
            time_kubectl(world, &["get", "secret", &secret, "-n", &world.output]).await
        }
    };
    let [berth, kubectl] = bench
        .in_turns(&what, bench.options.rounds * 4, turn)
        .await?;
    let figure = Figure::repeated(&what, Unit::Milliseconds, &berth);
    bench.report.add([figure
        .against_rounds("kubectl get secret", &kubectl)
        .at_most(0.5)])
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
