//! One shard of a large fleet, against a lone `berth` that has only as many Clusters as the shard.

use std::time::Instant;

use anyhow::Result;
use testbed::World;
use testbed::world::{Builder, Launch};

use super::{Bench, Contender, fleet};
use crate::api::Api;
use crate::load::{self, SHARDS, shard_of};
use crate::operator::Operator;
use crate::report::{Figure, Unit};

const WAVE: usize = 1000;

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let names = load::names(bench.options.fleet);
    let share = Vec::from_iter(names.iter().filter(|it| shard_of(it) == SHARDS[0]).cloned());
    let what = format!(
        "One shard of {} with {} Clusters",
        SHARDS.len(),
        names.len()
    );
    let (sharded, lone) = (
        &bench.world(Builder::private).await?,
        &bench.world(Builder::private).await?,
    );
    // Both have the whole fleet's releases and agents, which carry no shard's label.
    grow(
        sharded,
        SHARDS.map(|it| shard(sharded, it)).into(),
        &names,
        &names,
    )
    .await?;
    grow(lone, vec![fleet::launch(lone)], &names, &share).await?;

    let (mut cpu, mut memory) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    let turn = async |contender| {
        let (world, launch) = match contender {
            Contender::Berth => (sharded, shard(sharded, SHARDS[0])),
            Contender::Floor => (lone, fleet::launch(lone)),
        };
        Api::of(world).collect_garbage().await?;
        let start = Instant::now();
        let operator = Operator::spawn(launch).await;
        operator.ready().await?;
        let took = start.elapsed();
        operator.has_visited(share.len() as u32).await?;
        operator.settled(world).await?;
        cpu[contender as usize].push(vec![operator.cpu()?.as_secs_f64()]);
        memory[contender as usize].push(vec![operator.peak_mebibytes()?]);
        operator.stop().await;
        Ok(vec![took.as_secs_f64()])
    };
    let time = bench.in_turns(&what, bench.options.rounds, turn).await?;
    let figures = [
        ("start to ready", Unit::Seconds, time),
        ("CPU time of a start", Unit::Seconds, cpu),
        ("peak memory", Unit::Mebibytes, memory),
    ];
    bench.report.add(figures.map(|(name, unit, [shard, lone])| {
        Figure::repeated(&format!("{what}: {name}"), unit, &shard)
            .against_rounds("a lone berth with a quarter", &lone)
            .at_most(1.2)
    }))
}

fn shard(world: &World, name: &str) -> Launch {
    fleet::launch(world).args(["--watch-filter", name, "--shards", &SHARDS.join(",")])
}

async fn grow(
    world: &World,
    launches: Vec<Launch>,
    agents: &[String],
    clusters: &[String],
) -> Result<()> {
    load::prepare_agents(world, agents).await?;
    let mut operators = Vec::new();
    for launch in launches {
        operators.push(Operator::start(world, launch).await?);
    }
    for wave in clusters.chunks(WAVE) {
        load::enrol(world, wave).await?;
    }
    for operator in operators {
        operator.settled(world).await?;
        operator.stop().await;
    }
    Ok(())
}
