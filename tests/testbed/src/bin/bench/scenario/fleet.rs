//! Scenarios that need a fleet. It is dear to make, so most share one, which grows in ten waves.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::{SecondsFormat, TimeDelta, Utc};
use http::Method;
use serde_json::json;
use testbed::World;
use testbed::teleport::{self, IdentitySpec};
use testbed::world::{Builder, Launch, secret_name};
use tokio::time::sleep;

use super::{Bench, Contender};
use crate::Scenario::{Foreign, Growth, Renewal, Rest, Restart, SlowTeleport};
use crate::api::{Api, CONFIG_MAPS, SECRETS};
use crate::floor;
use crate::load::{self, CLIENTS};
use crate::operator::{self, Operator};
use crate::report::{Figure, MAX, P50, Unit};
use crate::sightings::Sightings;

const WAVES: u32 = 10;
const MEMORY_TARGETS: [(usize, f64); 3] = [(0, 20.0), (1_000, 40.0), (10_000, 90.0)];
const FOREIGN_OBJECT_BYTES: usize = 100_000;
/// Shorter than a kubeconfig would live, so that each ends with the identity and waits for the next.
const IDENTITY_LIFETIME: TimeDelta = TimeDelta::hours(4);
const TRICKLE: Duration = Duration::from_secs(5);

struct Fleet<'a> {
    bench: &'a Bench<'a>,
    world: World,
    operator: Operator,
    /// The Clusters that are Ready.
    names: Vec<String>,
}

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let wants = |scenario| bench.options.wants(scenario);
    // A fleet of its own, since the API server would carry the 300 MB through the later waves.
    if wants(Foreign) {
        let mut fleet = Fleet::new(bench).await?;
        fleet.grow(1).await?;
        fleet.foreign().await?;
    }
    let large = [Growth, Rest, Restart, Renewal, SlowTeleport];
    if !large.into_iter().any(wants) {
        return Ok(());
    }
    let mut fleet = Fleet::new(bench).await?;
    fleet.growth().await?;
    if wants(Rest) {
        fleet.rest().await?;
    }
    if wants(Restart) {
        fleet.restart().await?;
        fleet.new_cluster_at_start().await?;
        fleet.new_clusters_in_restart().await?;
    }
    if wants(SlowTeleport) {
        fleet.slow_teleport().await?;
    }
    // Last, because its renewals go on for an hour.
    if wants(Renewal) {
        fleet.renewal().await?;
    }
    Ok(())
}

/// As the chart runs it.
pub fn launch(world: &World) -> Launch {
    operator::launch(world)
        .without("BERTH_NAMESPACE_SELECTOR")
        .args(["--leader-elect"])
}

/// Of one wave, in seconds.
struct Cost {
    time: f64,
    cpu: f64,
}

impl<'a> Fleet<'a> {
    async fn new(bench: &'a Bench<'a>) -> Result<Self> {
        let world = bench.world(Builder::private).await?;
        let identity = IdentitySpec {
            lifetime: IDENTITY_LIFETIME,
            ..Default::default()
        };
        world.issue_identity(&identity).await;
        Ok(Self {
            bench,
            operator: Operator::start(&world, launch(&world)).await?,
            world,
            names: Vec::new(),
        })
    }

    fn size(&self) -> u32 {
        self.names.len() as u32
    }

    fn window(&self) -> Duration {
        Duration::from_secs(self.bench.options.window.into())
    }

    async fn start_again(&mut self) -> Result<()> {
        self.operator.stop().await;
        self.operator = Operator::start(&self.world, launch(&self.world)).await?;
        Ok(())
    }

    async fn grow(&mut self, waves: u32) -> Result<Vec<Cost>> {
        let size = self.bench.options.small_fleet();
        let what = format!("Growing the fleet to {}", self.size() + waves * size);
        let (progress, mut costs) = (self.bench.report.progress(&what, waves), Vec::new());
        for _ in 0..waves {
            let (names, cpu_before) = (load::names(size), self.operator.cpu()?);
            load::prepare_agents(&self.world, &names).await?;
            let time = load::enrol(&self.world, &names).await?;
            self.operator.settled(&self.world).await?;
            self.names.extend(names);
            costs.push(Cost {
                time: time.as_secs_f64(),
                cpu: (self.operator.cpu()? - cpu_before).as_secs_f64(),
            });
            progress.step();
        }
        Ok(costs)
    }

    async fn growth(&mut self) -> Result<()> {
        self.report_peak()?;
        let mut waves = self.grow(1).await?;
        let small_peak = self.report_peak()?;
        waves.extend(self.grow(WAVES - 1).await?);
        let large_peak = self.report_peak()?;
        let growth = |what: &str, unit, large, small| {
            let what = format!("Growth in {what}, a fleet of {}", self.size());
            Figure::new(&what, unit, large)
                .against("a tenth", small)
                .at_most(WAVES.into())
        };
        let over_waves = |what: &str, cost: fn(&Cost) -> f64| {
            let (total, first) = (waves.iter().map(cost).sum(), cost(&waves[0]));
            let each: Vec<_> = waves.iter().map(|wave| vec![cost(wave)]).collect();
            [
                growth(what, Unit::Seconds, total, first),
                Figure::repeated(&format!("One wave's {what}"), Unit::Seconds, &each),
            ]
        };
        let report = self.bench.report;
        report.add(over_waves("time to Ready", |wave| wave.time))?;
        report.add(over_waves("CPU time", |wave| wave.cpu))?;
        report.add([growth("memory", Unit::Mebibytes, large_peak, small_peak)])
    }

    fn report_peak(&self) -> Result<f64> {
        let (size, peak) = (self.names.len(), self.operator.peak_mebibytes()?);
        let what = format!("Peak memory, {size} Clusters");
        let mut figure = Figure::new(&what, Unit::Mebibytes, peak);
        if let Some((_, limit)) = MEMORY_TARGETS.iter().find(|(at, _)| *at == size) {
            figure = figure.at_most(*limit);
        }
        self.bench.report.add([figure])?;
        Ok(peak)
    }

    /// One process hears of the objects by watch, and the next finds them when it lists.
    async fn foreign(&mut self) -> Result<()> {
        let count = self.bench.options.fleet as usize * 3 / 10;
        let megabytes = count * FOREIGN_OBJECT_BYTES / 1_000_000;
        let what = format!(
            "Peak memory, {} Clusters and {megabytes} MB of others' Secrets and ConfigMaps",
            self.size()
        );
        let progress = self.bench.report.progress(&what, 1);
        self.start_again().await?;
        let without = self.operator.peak_mebibytes()?;

        let (api, world) = (Api::of(&self.world), &self.world);
        let collections: Vec<_> = [&world.operator, &world.output, &world.tenant]
            .into_iter()
            .flat_map(|namespace| [SECRETS.within(namespace), CONFIG_MAPS.within(namespace)])
            .collect();
        let create = async |number: usize| {
            let collection = &collections[number % collections.len()];
            let is_secret = collection.ends_with("secrets");
            let section = if is_secret { "stringData" } else { "data" };
            let object = json!({
                "metadata": {"name": format!("foreign-{number}")},
                section: {"blob": "x".repeat(FOREIGN_OBJECT_BYTES)},
            });
            api.create(collection, object.to_string()).await
        };
        load::each(0..count, CLIENTS, create).await?;
        self.operator.settled(world).await?;
        let watching = self.operator.peak_mebibytes()?;
        self.start_again().await?;
        let peak = self.operator.peak_mebibytes()?.max(watching);
        progress.step();
        let figure = Figure::new(&what, Unit::Mebibytes, peak).against("without", without);
        self.bench.report.add([figure.at_most(1.1)])
    }

    async fn rest(&self) -> Result<()> {
        let (api, window) = (Api::of(&self.world), self.window());
        let what = format!("{} Clusters at rest for {window:?}", self.size());
        let progress = self.bench.report.progress(&what, 1);
        let (writes, cpu) = (api.writes().await?, self.operator.cpu()?);
        sleep(window).await;
        let share = (self.operator.cpu()? - cpu).div_duration_f64(window) * 100.0;
        let writes = api.writes().await? - writes;
        progress.step();
        self.bench.report.add([
            Figure::new(&format!("{what}: CPU"), Unit::PercentOfCore, share).at_most(1.0),
            Figure::new(&format!("{what}: writes but Leases"), Unit::Count, writes).at_most(0.0),
        ])
    }

    async fn restart(&mut self) -> Result<()> {
        let (api, bench, size) = (Api::of(&self.world), self.bench, self.size());
        let what = format!("Restart with {size} Clusters");
        let before = api.writes().await?;
        let (mut peaks, mut lists_in_turn) = (Vec::new(), Vec::new());
        let list = async |width| {
            api.collect_garbage().await?;
            let start = Instant::now();
            floor::list(&api, width).await?;
            anyhow::Ok(vec![start.elapsed().as_secs_f64()])
        };
        let turn = async |contender| {
            self.operator.stop().await;
            if contender == Contender::Floor {
                lists_in_turn.push(list(1).await?);
                return list(usize::MAX).await;
            }
            api.collect_garbage().await?;
            let start = Instant::now();
            self.operator = Operator::spawn(launch(&self.world)).await;
            self.operator.ready().await?;
            let took = start.elapsed();
            self.operator.has_visited(size).await?;
            self.operator.settled(&self.world).await?;
            peaks.push(vec![self.operator.peak_mebibytes()?]);
            Ok(vec![took.as_secs_f64()])
        };
        let [berth, lists] = bench.in_turns(&what, bench.options.rounds, turn).await?;
        let writes = api.writes().await? - before;
        self.start_again().await?;
        let time = |name| Figure::repeated(&format!("{what}: {name}"), Unit::Seconds, &berth);
        bench.report.add([
            time("to ready")
                .against_rounds("bare list", &lists)
                .at_most(1.3),
            time("to ready, against lists in turn").against_rounds("bare list", &lists_in_turn),
            Figure::new(&format!("{what}: writes but Leases"), Unit::Count, writes).at_most(0.0),
            Figure::repeated(&format!("{what}: peak memory"), Unit::Mebibytes, &peaks),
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

    /// The process is started, and the Cluster sent, at the same moment.
    async fn new_cluster_at_start(&mut self) -> Result<()> {
        let (bench, size) = (self.bench, self.size());
        let what = format!("A Cluster created as berth starts with {size}, to placeholder seen");
        self.operator.stop().await;
        let empty = bench.world(Builder::private).await?;
        let turn = async |contender| {
            let world = if contender == Contender::Berth {
                &self.world
            } else {
                &empty
            };
            let (mut placeholders, name) = (
                Sightings::of_secrets(world, "pending").await?,
                load::names(1).remove(0),
            );
            Api::of(world).collect_garbage().await?;
            let sending = async {
                placeholders
                    .since(load::send(world, &name).await?, &name)
                    .await
            };
            let (operator, took) = tokio::join!(Operator::spawn(launch(world)), sending);
            operator.ready().await?;
            world.cluster(&name).condition("TokensReady").await;
            operator.stop().await;
            Ok(vec![took?])
        };
        let [large, none] = bench
            .in_turns(&what, bench.options.rounds * 2, turn)
            .await?;
        self.start_again().await?;
        let figure = Figure::sampled(&what, P50, Unit::Milliseconds, &large);
        bench
            .report
            .add([figure.against_rounds("with none", &none).at_most(2.0)])
    }

    /// From when the process listens until it has visited every Cluster.
    async fn new_clusters_in_restart(&mut self) -> Result<()> {
        let (bench, size) = (self.bench, self.size());
        let what = format!("A new Cluster's placeholder during a restart with {size}");
        let turn = async |contender| {
            if contender == Contender::Floor {
                return self.idle_trickle().await;
            }
            self.operator.settled(&self.world).await?;
            self.operator.stop().await;
            Api::of(&self.world).collect_garbage().await?;
            self.operator = Operator::spawn(launch(&self.world)).await;
            load::trickle(&self.world, self.operator.has_visited(size)).await
        };
        let samples = bench.in_turns(&what, bench.options.rounds, turn).await?;
        self.report_trickle(&what, samples)
    }

    async fn renewal(&mut self) -> Result<()> {
        let what = format!("New identity under {} Clusters", self.size());
        let progress = self.bench.report.progress(&what, 2);
        self.age_kubeconfigs().await?;
        progress.step();
        let idle = self.idle_trickle().await?;
        let issued = || {
            let teleport = &self.world.teleport;
            teleport.calls_of(teleport::Method::GenerateUserCerts)
        };
        let (before, start) = (issued().len(), Instant::now());
        self.world.issue_identity(&IdentitySpec::default()).await;
        let busy = self.trickle(self.window()).await?;
        let (renewals, mut seconds) = (issued().split_off(before), HashMap::new());
        for call in &renewals {
            *seconds.entry((call.at - start).as_secs()).or_insert(0) += 1;
        }
        progress.step();

        let window = self.window();
        let begun = format!("{what}, all due: renewals in the first {window:?}");
        let busiest = seconds.into_values().max().unwrap_or(0);
        let mut busiest = Figure::new(
            &format!("{what}: renewals in the busiest second"),
            Unit::Count,
            busiest.into(),
        );
        // With no renewal in the window, there is nothing to judge.
        if !renewals.is_empty() {
            busiest = busiest.at_most(f64::from(self.size()) / 100.0);
        }
        let begun = Figure::new(&begun, Unit::Count, renewals.len() as f64);
        self.bench.report.add([begun, busiest])?;
        let what = format!("{what}: a new Cluster's placeholder");
        self.report_trickle(&what, [vec![busy], vec![idle]])
    }

    /// Puts every kubeconfig past half of its life, which would otherwise take hours.
    async fn age_kubeconfigs(&mut self) -> Result<()> {
        self.operator.stop().await;
        let (api, secrets) = (Api::of(&self.world), SECRETS.within(&self.world.output));
        let issued_at = Utc::now() - IDENTITY_LIFETIME * 2;
        let issued_at = issued_at.to_rfc3339_opts(SecondsFormat::Millis, true);
        let patch = json!({"metadata": {"annotations": {"berth.dev/issued-at": issued_at}}});
        let age = async |name: &String| {
            let path = format!("{secrets}/{}", secret_name(name));
            api.write(Method::PATCH, &path, patch.to_string()).await?;
            Ok(())
        };
        load::each(&self.names, CLIENTS, age).await?;
        let before = api.writes().await?;
        self.start_again().await?;
        ensure!(
            api.writes().await? - before < self.size().into(),
            "berth did not take the kubeconfigs' new age as it was"
        );
        Ok(())
    }

    /// One round, because `berth` goes on backing off after Teleport has recovered.
    async fn slow_teleport(&self) -> Result<()> {
        let what = "A new Cluster's placeholder with Teleport taking 30 s a call";
        let progress = self.bench.report.progress(what, 1);
        self.operator.settled(&self.world).await?;
        let idle = self.trickle(TRICKLE * 3).await?;
        let (teleport, delay) = (&self.world.teleport, Duration::from_secs(30));
        teleport.configure(|settings| settings.delay = delay)?;
        let busy = self.trickle(delay).await?;
        teleport.configure(|settings| settings.delay = Duration::ZERO)?;
        progress.step();
        self.report_trickle(what, [vec![busy], vec![idle]])
    }
}
