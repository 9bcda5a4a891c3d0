//! Scenarios that need no fleet. They share an API server, and each turn has its own namespaces.

use std::any::Any;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::agent::REPLICAS;
use testbed::teleport::Token;
use testbed::world::{Builder, teleport_name};
use testbed::{World, tbot};

use super::{Bench, Contender};
use crate::Scenario::{Burst, Enrol, Fill, Placeholder, Ready, Tbot, Teams};
use crate::api::{Api, CONFIG_MAPS, SECRETS};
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
const BOOT: Duration = Duration::from_mins(1);

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let wants = |scenario| bench.options.wants(scenario);
    if ![Placeholder, Enrol, Fill, Teams, Tbot, Burst, Ready]
        .into_iter()
        .any(wants)
    {
        return Ok(());
    }
    let host = &bench.world(Builder::private).await?;
    if wants(Placeholder) {
        placeholder(bench, host).await?;
    }
    if wants(Enrol) {
        enrol(bench, host).await?;
        enrol_at_once(bench, host).await?;
    }
    if wants(Teams) {
        super::teams::run(bench, host).await?;
    }
    if wants(Fill) {
        fill(bench, host, 0).await?;
        fill(bench, host, bench.options.fleet).await?;
    }
    if wants(Tbot) {
        fill_by_tbot(bench, host).await?;
    }
    if wants(Burst) {
        burst(bench, host).await?;
    }
    if wants(Ready) {
        ready(bench, host).await?;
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

/// Times each Cluster from `cause` until its Secret has `state`, starting on a quiet server.
async fn one_at_a_time(
    world: &World,
    names: &[String],
    state: &'static str,
    cause: impl AsyncFn(&str) -> Result<Instant>,
) -> Result<Vec<f64>> {
    let mut secrets = Sightings::of_secrets(world, state).await?;
    let mut samples = Vec::new();
    for name in names {
        await_quiet(world).await?;
        samples.push(secrets.since(cause(name).await?, name).await?);
    }
    Ok(samples)
}

async fn placeholder(bench: &Bench<'_>, host: &World) -> Result<()> {
    let what = "Cluster sent to placeholder seen";
    let turn = async |contender| {
        let world = bench.world(|it| it.beside(host)).await?;
        let _running = start(contender, &world).await?;
        let names = load::names(WARM_UP + bench.options.samples);
        let send = async |name: &str| load::send(&world, name).await;
        let mut samples = one_at_a_time(&world, &names, "pending", send).await?;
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

/// Of a Cluster whose agent has not joined.
async fn record_enrolment(bench: &Bench<'_>, host: &World) -> Result<Recording> {
    let world = &bench.world(|it| it.beside(host)).await?;
    let enrol = async |names: &[String]| {
        load::time_to(world, "TokensReady", names, send_all(world, names))
            .await
            .map(drop)
    };
    Recording::make(world, launch(world), enrol).await
}

async fn enrol(bench: &Bench<'_>, host: &World) -> Result<()> {
    let what = "Cluster sent to node token and agent values seen";
    let recording = record_enrolment(bench, host).await?;
    let mut placeholder_floor = Vec::new();
    let turn = async |contender| {
        let world = &bench.world(|it| it.beside(host)).await?;
        let _running: Box<dyn Any> = match contender {
            Contender::Berth => start(contender, world).await?,
            Contender::Floor => {
                // Before the floor of the same writes starts, which would answer these too.
                let bare = &bench.world(|it| it.beside(host)).await?;
                let (_running, names) = (
                    start(contender, bare).await?,
                    load::names(WARM_UP + bench.options.samples / 2),
                );
                let mut samples = one_at_a_time(bare, &names, "pending", async |name: &str| {
                    load::send(bare, name).await
                })
                .await?;
                placeholder_floor.push(samples.split_off(WARM_UP as usize));
                Box::new(Responder::start(world, Duties::Enrol(recording.clone())).await?)
            }
        };
        let mut secrets = Sightings::of_any(world, &SECRETS.within(&world.tenant)).await?;
        let mut values = Sightings::of_any(world, &CONFIG_MAPS.within(&world.tenant)).await?;
        let mut samples = Vec::new();
        for name in load::names(WARM_UP + bench.options.samples / 2) {
            await_quiet(world).await?;
            let (cluster, sent) = (world.cluster(&name), load::send(world, &name).await?);
            let node = secrets.until(sent, &cluster.node_token().name).await?;
            let token = secrets.until(sent, &cluster.agent_token().name).await?;
            samples.push(
                values
                    .until(sent, &cluster.agent_config().name)
                    .await?
                    .max(node)
                    .max(token),
            );
        }
        Ok(samples.split_off(WARM_UP as usize))
    };
    let [berth, floor] = bench
        .in_turns(what, bench.options.rounds * SHORT_ROUNDS, turn)
        .await?;
    let figure = || Figure::sampled(what, P50, Unit::Milliseconds, &berth);
    bench.report.add([
        figure()
            .against_rounds("the placeholder's floor", &placeholder_floor)
            .at_most(2.2),
        figure().against_rounds("floor of the same writes", &floor),
    ])
}

async fn enrol_at_once(bench: &Bench<'_>, host: &World) -> Result<()> {
    let what = format!("{AT_ONCE} Clusters at once, all enrolled");
    let recording = record_enrolment(bench, host).await?;
    let turn = async |contender| {
        let (world, names) = (
            &bench.world(|it| it.beside(host)).await?,
            &load::names(AT_ONCE),
        );
        let took = if contender == Contender::Berth {
            let operator = Operator::start(world, launch(world)).await?;
            let took = load::time_to(world, "TokensReady", names, send_all(world, names)).await?;
            operator.settled(world).await?;
            took
        } else {
            load::time_to(world, "TokensReady", names, recording.replay(world, names)).await?
        };
        Ok(vec![took.as_secs_f64()])
    };
    let [berth, replay] = bench
        .in_turns(&what, bench.options.rounds * 2, turn)
        .await?;
    let figure = Figure::repeated(&what, Unit::Seconds, &berth);
    bench
        .report
        .add([figure.against_rounds("replay", &replay).at_most(1.15)])
}

/// Creates Clusters, and times each from its agent's joining.
async fn fills(world: &World, count: u32) -> Result<Vec<f64>> {
    let names = load::names(count);
    let mut placeholders = Sightings::of_secrets(world, "pending").await?;
    placeholders
        .since_each(send_all(world, &names).await?)
        .await?;
    drop(placeholders);
    Api::of(world).quiet(LULL * 10).await?;
    let join = async |name: &str| {
        let (name, now) = (teleport_name(name), Instant::now());
        world.teleport.force_join(&name, REPLICAS[0]);
        Ok(now)
    };
    one_at_a_time(world, &names, "ready", join).await
}

async fn send_all(world: &World, names: &[String]) -> Result<Vec<(Instant, String)>> {
    let send = async |name: &String| Ok((load::send(world, name).await?, name.clone()));
    load::each(names, CLIENTS, send).await
}

async fn fill(bench: &Bench<'_>, host: &World, foreign_tokens: u32) -> Result<()> {
    let what = format!("Agent joined to filled Secret seen, {foreign_tokens} foreign tokens");
    let turn = async |contender| {
        let world = bench.world(|it| it.beside(host)).await?;
        for number in 0..foreign_tokens {
            let token = Token::new(format!("{number:032}"), &["Node"]);
            let cluster = format!("elsewhere-{number}");
            world
                .teleport
                .insert_token(token.labelled("cluster", &cluster));
        }
        let _running = start(contender, &world).await?;
        // Only the median is asked for, which takes fewer samples.
        let mut samples = fills(&world, WARM_UP + bench.options.samples.div_ceil(2)).await?;
        Ok(samples.split_off(WARM_UP as usize))
    };
    let [berth, floor] = bench
        .in_turns(&what, bench.options.rounds * SHORT_ROUNDS, turn)
        .await?;
    let figure = Figure::sampled(&what, P50, Unit::Milliseconds, &berth);
    let figure = figure.against_rounds("floor", &floor).at_most(1.2);
    bench.report.add([figure])
}

async fn fill_by_tbot(bench: &Bench<'_>, host: &World) -> Result<()> {
    let what = "Agent joined to filled Secret seen, tbot source (stand-in, no pod start)";
    let progress = bench.report.progress(what, bench.options.rounds);
    let (options, mut rounds) = (tbot::Options::default(), Vec::new());
    for _ in 0..bench.options.rounds {
        let world = bench.world(|it| it.beside(host).tbot_source()).await?;
        let _tbot = world.start_tbot_with(options.clone()).await;
        let _running = start(Contender::Berth, &world).await?;
        rounds.push(fills(&world, 1).await?);
        progress.step();
    }
    // tbot's first round gives up before the agent has joined, and the next is an interval later.
    let modelled = (options.renewal_interval - BOOT).as_secs_f64();
    let model = "Today's practice, agent a minute after tbot \
        (a model of tbot's retry schedule, not a measurement)";
    bench.report.add([
        Figure::sampled(what, P50, Unit::Milliseconds, &rounds),
        Figure::new(model, Unit::Seconds, modelled),
    ])
}

async fn burst(bench: &Bench<'_>, host: &World) -> Result<()> {
    let count = bench.options.small_fleet();
    let what = format!("Cluster sent to placeholder seen, {count} at once from {CLIENTS} clients");
    let turn = async |contender| {
        let world = bench.world(|it| it.beside(host)).await?;
        let _running = start(contender, &world).await?;
        let mut placeholders = Sightings::of_secrets(&world, "pending").await?;
        Api::of(&world).collect_garbage().await?;
        Api::of(&world).quiet(LULL * 10).await?;
        let sent = send_all(&world, &load::names(count)).await?;
        placeholders.since_each(sent).await
    };
    let [berth, floor] = bench
        .in_turns(&what, bench.options.rounds * SHORT_ROUNDS, turn)
        .await?;
    let figure = |rank| {
        Figure::sampled(&what, rank, Unit::Milliseconds, &berth).against_rounds("floor", &floor)
    };
    bench.report.add([figure(P50), figure(P99).at_most(1.5)])
}

async fn ready(bench: &Bench<'_>, host: &World) -> Result<()> {
    let count = bench.options.small_fleet();
    let what = format!("{count} Clusters all Ready");
    let recorded = &bench.world(|it| it.beside(host)).await?;
    let to_ready = async |names: &[String]| {
        load::prepare_agents(recorded, names).await?;
        load::enrol(recorded, names).await.map(drop)
    };
    let recording = Recording::make(recorded, launch(recorded), to_ready).await?;
    let mut writes = [Vec::new(), Vec::new()];
    let turn = async |contender| {
        let world = bench.world(|it| it.beside(host)).await?;
        let (api, names) = (Api::of(&world), load::names(count));
        load::prepare_agents(&world, &names).await?;
        let before = api.writes().await? + f64::from(count);
        let took = if contender == Contender::Berth {
            let operator = Operator::start(&world, launch(&world)).await?;
            let took = load::enrol(&world, &names).await?;
            operator.settled(&world).await?;
            took
        } else {
            load::time_to(&world, "Ready", &names, recording.replay(&world, &names)).await?
        };
        writes[contender as usize].push(vec![(api.writes().await? - before) / f64::from(count)]);
        Ok(vec![took.as_secs_f64()])
    };
    let [berth, replay] = bench.in_turns(&what, bench.options.rounds, turn).await?;
    let [by_berth, by_replay] = writes;
    let writes = |what, rounds| Figure::repeated(what, Unit::Count, rounds);
    bench.report.add([
        Figure::repeated(&what, Unit::Seconds, &berth)
            .against_rounds("replay", &replay)
            .at_most(1.5),
        writes("API writes a Cluster, Events included", &by_berth).at_most(12.0),
        writes("API writes a Cluster in the replay", &by_replay),
    ])
}
