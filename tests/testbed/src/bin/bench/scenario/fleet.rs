//! The scenarios that need a fleet. It is dear to make, so they share one, which grows in waves.

use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::World;
use testbed::world::{Builder, Launch};
use tokio::time::sleep;

use super::waits::Waits;
use super::{Bench, Contender, commands};
use crate::Scenario::{Commands, Growth, Rest, Restart, Revoke};
use crate::api::Api;
use crate::floor;
use crate::load;
use crate::operator::{self, Operator, memory_of};
use crate::report::{Figure, MAX, P50, Unit};
use crate::sightings::Sightings;

const FIRST_WAVE: u32 = 10;
const WAVE: u32 = 1_000;
const MEMORY_TARGETS: [(u32, f64); 2] = [(1_000, 40.0), (10_000, 100.0)];
const TRICKLE: Duration = Duration::from_secs(5);
/// The default. Probes come at 50 to 100% of it, so `rest` measures their cost with a shorter one.
const PROBE_INTERVAL: Duration = Duration::from_mins(10);

struct Fleet<'a> {
    bench: &'a Bench<'a>,
    world: World,
    operator: Operator,
    /// How many Clusters it has grown by.
    size: u32,
    /// How many Clusters are Ready, with the few that waits and commands were timed on.
    ready: u32,
}

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let wants = |scenario| bench.options.wants(scenario);
    if ![Growth, Commands, Rest, Restart, Revoke]
        .into_iter()
        .any(wants)
    {
        return Ok(());
    }
    let mut fleet = Fleet::new(bench).await?;
    let mut sizes = vec![FIRST_WAVE, WAVE, 2 * WAVE, bench.options.fleet];
    sizes.retain(|size| *size <= bench.options.fleet);
    sizes.dedup();
    let mut waits_beside_few = None;
    for size in sizes {
        fleet.grow_to(size).await?;
        if wants(Commands) {
            fleet.ready += commands::run(bench, &fleet.world, size).await?;
        }
        let count = bench.options.samples / 2;
        let waits = Waits::time(&fleet.world, count).await?;
        fleet.ready += count;
        match &waits_beside_few {
            Some(few) => bench
                .report
                .add(waits.figures(&format!("{size} Clusters"), few))?,
            None => waits_beside_few = Some(waits),
        }
    }
    if wants(Restart) {
        fleet.restart().await?;
        fleet.new_clusters_in_restart().await?;
    }
    if wants(Rest) {
        fleet.rest().await?;
    }
    if wants(Revoke) {
        fleet.revoke_all().await?;
    }
    Ok(())
}

/// As the chart runs it, but with no limit on joins, which would be all that the figures show.
pub fn launch(world: &World) -> Launch {
    operator::launch(world)
        .without("BERTH_NAMESPACE_SELECTOR")
        .env("BERTH_LEADER_ELECT", "true")
        .env("BERTH_JOIN_RATE", "60000")
}

impl<'a> Fleet<'a> {
    async fn new(bench: &'a Bench<'a>) -> Result<Self> {
        let world = bench
            .world(|builder| Builder::private(builder).defaults())
            .await?;
        Ok(Self {
            bench,
            operator: Operator::start(&world, launch(&world)).await?,
            world,
            size: 0,
            ready: 0,
        })
    }

    async fn start_again(&mut self) -> Result<()> {
        self.operator.stop().await;
        self.operator = Operator::start(&self.world, launch(&self.world)).await?;
        Ok(())
    }

    async fn grow_to(&mut self, size: u32) -> Result<()> {
        let api = Api::of(&self.world);
        let added = size - self.size;
        let progress = self.bench.report.progress(
            &format!("Growing the fleet to {size}"),
            added.div_ceil(WAVE),
        );
        let cpu_before = self.operator.cpu()?;
        let mut time = Duration::ZERO;
        let mut writes = 0.0;
        while self.size < size {
            let count = WAVE.min(size - self.size);
            let clusters = load::fleet(&self.world, count).await?;
            load::prepare_agents(&self.world, &clusters).await?;
            // The load itself makes one write for each Cluster.
            let before = api.writes().await? + f64::from(count);
            time += load::enrol(&self.world, &clusters).await?;
            self.operator.settled(&self.world).await?;
            writes += api.writes().await? - before;
            self.size += count;
            self.ready += count;
            progress.step();
        }

        let cpu = self.operator.cpu()? - cpu_before;
        let each = |what: &str, unit, total: f64| {
            Figure::new(
                &format!("Up to {size} Clusters: {what} for each"),
                unit,
                total / f64::from(added),
            )
        };
        let peak = self.operator.peak_mebibytes()?;
        let mut memory = Figure::new(
            &format!("Peak memory, {size} Clusters"),
            Unit::Mebibytes,
            peak,
        );
        if let Some((_, limit)) = MEMORY_TARGETS.iter().find(|(at, _)| *at == size) {
            memory = memory.at_most(*limit);
        }
        self.bench.report.add([
            each(
                "time to Ready",
                Unit::Milliseconds,
                time.as_secs_f64() * 1e3,
            ),
            each("CPU time", Unit::Milliseconds, cpu.as_secs_f64() * 1e3),
            each("writes, Events included,", Unit::Count, writes).at_most(11.0),
            memory,
        ])
    }

    async fn rest(&mut self) -> Result<()> {
        let what = format!("{} Clusters at rest", self.size);
        let progress = self.bench.report.progress(&what, 2);
        let api = Api::of(&self.world);
        self.start_again().await?;
        let writes = api.writes().await?;
        let idle = self.costs_per_second().await?;
        let writes = api.writes().await? - writes;
        progress.step();

        // This makes about 50 probes a second, whatever the fleet's size.
        let interval = Duration::from_secs((self.size / 40).into());
        self.operator.stop().await;
        let probing =
            launch(&self.world).args([format!("--probe-interval={}s", interval.as_secs())]);
        self.operator = Operator::start(&self.world, probing).await?;
        let cpu_before = self.operator.cpu()?;
        let probes_before = self.probes();
        let waiting = async || Ok(self.probes() - probes_before >= 1000);
        let start = Instant::now();
        self.operator
            .until("to probe", Duration::from_millis(200), waiting)
            .await?;
        let cpu = (self.operator.cpu()? - cpu_before).as_secs_f64()
            - idle[0] * start.elapsed().as_secs_f64();
        let probe_cpu = cpu / (self.probes() - probes_before) as f64;
        progress.step();

        let probes_per_second = f64::from(self.size) / (0.75 * PROBE_INTERVAL.as_secs_f64());
        let share = (idle[0] + probe_cpu * probes_per_second) * 100.0;
        let hourly = |what_else: &str, per_second: f64| {
            let what = format!("{what}: {what_else} for each Cluster and hour");
            Figure::new(
                &what,
                Unit::Count,
                per_second * 3600.0 / f64::from(self.size),
            )
        };
        self.bench.report.add([
            Figure::new(
                &format!("{what}: CPU without probes"),
                Unit::PercentOfCore,
                idle[0] * 100.0,
            ),
            Figure::new("CPU time of a probe", Unit::Milliseconds, probe_cpu * 1e3),
            Figure::new(
                &format!("{what}: CPU with probes"),
                Unit::PercentOfCore,
                share,
            )
            .at_most(3.0),
            Figure::new(&format!("{what}: writes but Leases"), Unit::Count, writes).at_most(0.0),
            hourly("API requests", idle[1]),
            hourly("calls to Teleport but probes and renewals", idle[2]),
        ])
    }

    fn probes(&self) -> usize {
        self.world
            .teleport
            .calls_of(testbed::teleport::Method::Kubernetes)
            .len()
    }

    /// Seconds of CPU, requests to the API server and calls to Teleport, over `--window`.
    async fn costs_per_second(&self) -> Result<[f64; 3]> {
        let costs = async || {
            let [requests, calls] = self.operator.requests().await?;
            anyhow::Ok([self.operator.cpu()?.as_secs_f64(), requests, calls])
        };
        let window = self.bench.options.window;
        let before = costs().await?;
        sleep(Duration::from_secs(window.into())).await;
        let after = costs().await?;
        Ok(std::array::from_fn(|index| {
            (after[index] - before[index]) / f64::from(window)
        }))
    }

    async fn restart(&mut self) -> Result<()> {
        let (api, bench, size) = (Api::of(&self.world), self.bench, self.size);
        let what = format!("Restart with {size} Clusters");
        let before = api.writes().await?;
        let mut peaks = Vec::new();
        let list = async || {
            api.collect_garbage().await?;
            let start = Instant::now();
            floor::list(&api).await?;
            anyhow::Ok(vec![start.elapsed().as_secs_f64()])
        };
        let turn = async |contender| {
            self.operator.stop().await;
            if contender == Contender::Floor {
                return list().await;
            }
            api.collect_garbage().await?;
            let start = Instant::now();
            self.operator = Operator::spawn(launch(&self.world)).await;
            self.operator.ready().await?;
            let took = start.elapsed();
            self.operator.has_visited(self.ready).await?;
            self.operator.settled(&self.world).await?;
            peaks.push(vec![self.operator.peak_mebibytes()?]);
            Ok(vec![took.as_secs_f64()])
        };
        let [berth, lists] = bench.in_turns(&what, bench.options.rounds, turn).await?;
        let writes = api.writes().await? - before;
        self.start_again().await?;
        let time = |name| Figure::repeated(&format!("{what}: {name}"), Unit::Seconds, &berth);
        bench.report.add([
            time("to ready").against_rounds("bare list", &lists),
            Figure::new(&format!("{what}: writes but Leases"), Unit::Count, writes).at_most(0.0),
            Figure::repeated(&format!("{what}: peak memory"), Unit::Mebibytes, &peaks),
        ])
    }

    /// Teleport's pace for locks and joins makes the rest take minutes, so that is not waited for.
    async fn revoke_all(&mut self) -> Result<()> {
        let what = format!("berth revoke --all with {} Clusters", self.size);
        let progress = self.bench.report.progress(&what, 1);
        self.operator.stop().await;
        let paced = launch(&self.world).without("BERTH_JOIN_RATE");
        self.operator = Operator::start(&self.world, paced).await?;
        let mut withdrawn = Sightings::of_secrets(&self.world, "expired").await?;
        let start = Instant::now();
        let command = launch(&self.world).spawn(&["revoke", "--all", "-A", "--yes"]);
        withdrawn.of_as_many_as(self.ready as usize).await?;
        let each = start.elapsed().as_secs_f64() * 1e3 / f64::from(self.ready);
        progress.step();
        let memory = |whose, peak| {
            Figure::new(
                &format!("{what}: {whose} peak memory by then"),
                Unit::Mebibytes,
                peak,
            )
        };
        self.bench.report.add([
            Figure::new(
                &format!("{what}: time to withdraw each"),
                Unit::Milliseconds,
                each,
            ),
            memory("the command's", memory_of(&command, "VmHWM:")?),
            memory("the operator's", self.operator.peak_mebibytes()?),
        ])
    }

    async fn trickle(&self, time: Duration) -> Result<Vec<f64>> {
        let waiting = async {
            sleep(time).await;
            Ok(())
        };
        load::trickle(&self.world, waiting).await
    }

    async fn idle_trickle(&self) -> Result<Vec<f64>> {
        self.operator.settled(&self.world).await?;
        self.trickle(TRICKLE).await
    }

    fn report_trickle(&self, what: &str, [busy, idle]: [Vec<Vec<f64>>; 2]) -> Result<()> {
        let figure = |rank| {
            Figure::sampled(what, rank, Unit::Milliseconds, &busy).against_rounds("idle", &idle)
        };
        self.bench
            .report
            .add([figure(P50).at_most(2.0), figure(MAX)])
    }

    /// From when the process listens until it has visited every Cluster.
    async fn new_clusters_in_restart(&mut self) -> Result<()> {
        let (bench, size) = (self.bench, self.size);
        let what = format!("A new Cluster's placeholder during a restart with {size}");
        let turn = async |contender| {
            if contender == Contender::Floor {
                return self.idle_trickle().await;
            }
            self.operator.settled(&self.world).await?;
            self.operator.stop().await;
            Api::of(&self.world).collect_garbage().await?;
            self.operator = Operator::spawn(launch(&self.world)).await;
            load::trickle(&self.world, self.operator.has_visited(self.ready)).await
        };
        let samples = bench.in_turns(&what, bench.options.rounds, turn).await?;
        self.report_trickle(&what, samples)
    }
}
