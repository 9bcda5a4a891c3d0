//! Scenarios that need no fleet. They share an API server, and each turn has its own namespaces.

use std::any::Any;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::World;
use testbed::world::Builder;

use super::{Bench, Contender};
use crate::Scenario::{Burst, Placeholder, Teams};
use crate::api::Api;
use crate::floor::{Duties, Recording, Responder};
use crate::load::{self, CLIENTS};
use crate::operator::{Operator, launch};
use crate::report::{Figure, P50, P99, Unit};
use crate::sightings::Sightings;

/// Samples at the start of a turn that do not count.
const WARM_UP: u32 = 5;
/// Longer than any pause that `berth` makes between the writes for one Cluster.
const LULL: Duration = Duration::from_millis(50);
/// Short turns are taken so many times as often, or drift and single stalls would decide the ratio.
const SHORT_ROUNDS: u32 = 4;
const AT_ONCE: u32 = 200;

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let wants = |scenario| bench.options.wants(scenario);
    if ![Placeholder, Burst, Teams].into_iter().any(wants) {
        return Ok(());
    }
    let host = &bench.world(Builder::private).await?;
    if wants(Placeholder) {
        placeholder(bench, host).await?;
    }
    if wants(Burst) {
        burst(bench, host).await?;
    }
    if wants(Teams) {
        super::teams::run(bench, host).await?;
    }
    Ok(())
}

/// The contender runs until the result is dropped.
async fn start(contender: Contender, world: &World) -> Result<Box<dyn Any>> {
    Ok(match contender {
        Contender::Berth => Box::new(Operator::start(world, launch(world)).await?),
        Contender::Floor => Box::new(Responder::start(world, Duties::None).await?),
    })
}

pub async fn await_quiet(world: &World) -> Result<()> {
    Api::of(world).quiet(LULL).await?;
    // Lets the server finish with the request that found it quiet.
    tokio::time::sleep(LULL / 10).await;
    Ok(())
}

async fn placeholder(bench: &Bench<'_>, host: &World) -> Result<()> {
    let what = "Cluster sent to placeholder seen";
    let turn = async |contender| {
        let world = bench.world(|builder| builder.beside(host)).await?;
        let _running = start(contender, &world).await?;
        let names = load::names(WARM_UP + bench.options.samples);
        let mut secrets = Sightings::of_secrets(&world, "pending").await?;
        let mut samples = Vec::new();
        for name in &names {
            await_quiet(&world).await?;
            samples.push(secrets.since(load::send(&world, name).await?, name).await?);
        }
        Ok(samples.split_off(WARM_UP as usize))
    };
    let [berth, floor] = bench
        .in_turns(what, bench.options.rounds * SHORT_ROUNDS, turn)
        .await?;
    bench
        .report
        .add([(P50, 1.1), (P99, 1.5)].map(|(rank, limit)| {
            Figure::sampled(what, rank, Unit::Milliseconds, &berth)
                .against_rounds("floor", &floor)
                .at_most(limit)
        }))
}

/// The writes for a Cluster whose agent has not joined.
async fn record_enrolment(bench: &Bench<'_>, host: &World) -> Result<Recording> {
    let world = &bench.world(|builder| builder.beside(host)).await?;
    let enrol = async |names: &[String]| {
        time_to_tokens(world, names, send_all(world, names))
            .await
            .map(drop)
    };
    Recording::make(world, launch(world), enrol).await
}

async fn burst(bench: &Bench<'_>, host: &World) -> Result<()> {
    let what = format!("{AT_ONCE} Clusters at once, all enrolled");
    let recording = record_enrolment(bench, host).await?;
    let turn = async |contender| {
        let (world, names) = (
            &bench.world(|builder| builder.beside(host)).await?,
            &load::names(AT_ONCE),
        );
        let took = if contender == Contender::Berth {
            let operator = Operator::start(world, launch(world)).await?;
            let took = time_to_tokens(world, names, send_all(world, names)).await?;
            operator.settled(world).await?;
            took
        } else {
            time_to_tokens(world, names, recording.replay(world, names)).await?
        };
        Ok(vec![took.as_secs_f64()])
    };
    let [berth, replay] = bench
        .in_turns(&what, bench.options.rounds * 2, turn)
        .await?;
    let figure = Figure::repeated(&what, Unit::Seconds, &berth);
    bench
        .report
        .add([figure.against_rounds("replay", &replay).at_most(1.2)])
}

async fn time_to_tokens<T>(
    world: &World,
    names: &[String],
    work: impl Future<Output = Result<T>>,
) -> Result<Duration> {
    let clusters = Vec::from_iter(names.iter().map(|name| world.cluster(name)));
    load::time_to(world, "TokensReady", &clusters, work).await
}

async fn send_all(world: &World, names: &[String]) -> Result<Vec<(Instant, String)>> {
    let send = async |name: &String| Ok((load::send(world, name).await?, name.clone()));
    load::each(names, CLIENTS, send).await
}
