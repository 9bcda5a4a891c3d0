//! A team's waits while another namespace's writes hang, or while it floods berth with grants.

use std::time::Instant;

use anyhow::Result;
use futures::future::join_all;
use testbed::World;
use testbed::proxy::Match;
use testbed::world::{Builder, Cluster};

use super::{Bench, fleet};
use crate::load;
use crate::operator::Operator;
use crate::report::{Figure, P50, Unit};

const WAITS: [&str; 3] = ["A new Cluster's tokens", "A repair", "A revocation"];
/// More than berth has workers.
const HANGING: u32 = 70;
/// Three times what a namespace may have.
const FLOOD: u32 = 300;

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let world = &bench
        .world(|builder| Builder::private(builder).defaults())
        .await?;
    // Only the proxy can make writes hang, so the idle samples go through it too.
    let launch = fleet::launch(world).endpoint(world.api.endpoint());
    let operator = Operator::start(world, launch).await?;
    let count = bench.options.samples / 2;
    let progress = bench.report.progress("Beside a neighbour in trouble", 3);
    let idle = waits(world, count).await?;
    progress.step();

    let flooding = world.create_namespace("flooding").await;
    world.open_levels(&flooding, &["default"]).await;
    let target = world.cluster_in(&flooding, "target").create().await;
    target.condition("TokensReady").await;
    join(world, &target).await;
    let flood = load::each(load::names(FLOOD), 1, async |name| {
        world
            .grant_in(&flooding, &name)
            .ask("target", "default")
            .await;
        Ok(())
    });
    let (flooded, _) = tokio::try_join!(waits(world, count), flood)?;
    operator.settled(world).await?;
    progress.step();

    let hanging = world.create_namespace("hanging").await;
    let _hang = world.api.inject(Match::writes().namespace(&hanging).hang());
    let names = load::names(HANGING);
    join_all(
        names
            .iter()
            .map(|name| world.cluster_in(&hanging, name).create()),
    )
    .await;
    let hung = waits(world, count).await?;
    progress.step();

    for (trouble, busy) in [("a flood of grants", flooded), ("writes that hang", hung)] {
        for (index, wait) in WAITS.iter().enumerate() {
            let what = format!("{wait} beside {trouble}");
            let figure = Figure::sampled(&what, P50, Unit::Milliseconds, &busy[index..=index]);
            bench.report.add([figure
                .against_rounds("idle", &idle[index..=index])
                .at_most(2.0)])?;
        }
    }
    Ok(())
}

async fn join(world: &World, cluster: &Cluster<'_>) {
    let uid = cluster.exists().await.uid().to_owned();
    world
        .teleport
        .register(&cluster.teleport_name(), "host", load::agent_record(&uid));
}

/// The samples of each of [`WAITS`].
async fn waits(world: &World, count: u32) -> Result<[Vec<f64>; 3]> {
    let mut samples = [const { Vec::new() }; 3];
    let since = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
    for name in load::names(count) {
        let start = Instant::now();
        let cluster = world.cluster(&name).create().await;
        cluster.condition("TokensReady").await;
        samples[0].push(since(start));
        join(world, &cluster).await;
        cluster.condition("Healthy").await;

        let start = Instant::now();
        cluster.agent_config().delete().await;
        cluster.agent_config().exists().await;
        samples[1].push(since(start));

        let locks = world.teleport.locks().len();
        let start = Instant::now();
        cluster.annotate("berth.dev/revoke", Some("1")).await;
        world
            .teleport
            .until("a lock", |teleport| teleport.locks().len() > locks)
            .await?;
        samples[2].push(since(start));
        cluster.condition("Revoked").await;
    }
    Ok(samples)
}
