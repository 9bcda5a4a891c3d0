//! A team's waits while another namespace's writes hang, or while it floods berth with grants.

use anyhow::Result;
use futures::future::join_all;
use testbed::proxy::Match;
use testbed::world::Builder;

use super::waits::{Waits, join};
use super::{Bench, fleet};
use crate::load;
use crate::operator::Operator;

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
    let idle = Waits::time(world, count).await?;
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
    let (flooded, _) = tokio::try_join!(Waits::time(world, count), flood)?;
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
