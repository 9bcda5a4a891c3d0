//! A team's waits while another namespace's writes hang, or while it floods berth with grants.

use std::cell::Cell;

use anyhow::Result;
use futures::future::join_all;
use testbed::World;
use testbed::proxy::Match;
use testbed::world::Builder;

use super::waits::{Waits, join};
use super::{Bench, fleet};
use crate::load;
use crate::operator::Operator;

/// More than berth has workers.
const HANGING: u32 = 70;
/// As many as get a status. Further grants would cost berth no work, and so flatter it.
const FLOOD: u32 = 200;

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let world = &bench
        .world(|builder| Builder::private(builder).defaults())
        .await?;
    // Only the proxy can make writes hang, so the idle samples go through it too.
    let launch = fleet::launch(world).endpoint(world.api.endpoint());
    let operator = Operator::start(world, launch).await?;
    let count = bench.options.samples / 2;
    let progress = bench.report.progress("Beside a neighbour in trouble", 3);
    let idle = Waits::time(world, count).await?;
    progress.step();

    let mut flooded = Waits::default();
    for round in 0..bench.options.rounds {
        sample_during_flood(world, &format!("flooding-{round}"), &mut flooded).await?;
    }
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
    let hung = Waits::time(world, count).await?;
    progress.step();

    bench
        .report
        .add(flooded.figures("a flood of grants", &idle))?;
    bench.report.add(hung.figures("writes that hang", &idle))
}

/// Begins no sample once the last grant has been sent.
async fn sample_during_flood(world: &World, namespace: &str, waits: &mut Waits) -> Result<()> {
    let namespace = world.create_namespace(namespace).await;
    world.open_levels(&namespace, &["default"]).await;
    let target = world.cluster_in(&namespace, "target").create().await;
    target.condition("TokensReady").await;
    join(world, &target).await;

    let is_over = Cell::new(false);
    let flood = async {
        for name in load::names(FLOOD) {
            world
                .grant_in(&namespace, &name)
                .ask("target", "default")
                .await;
        }
        is_over.set(true);
        Ok(())
    };
    let sampling = async {
        while !is_over.get() {
            waits.sample(world).await?;
        }
        Ok(())
    };
    tokio::try_join!(flood, sampling).map(drop)
}
