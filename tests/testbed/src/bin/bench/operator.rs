//! The `berth` process under measurement.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::process::tail;
use testbed::world::{Berth, Launch, Metrics};
use testbed::{World, net};

use crate::api::Api;
use crate::load::STALL;

/// The unit of CPU time in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Operator {
    berth: Berth,
    probes: SocketAddr,
    metrics: SocketAddr,
}

/// `berth` with its own resync period, and no proxy before the API server or Teleport.
pub fn launch(world: &World) -> Launch {
    world
        .berth()
        .endpoint(world.plane.admin())
        .env("BERTH_PROXY_ADDR", world.teleport.proxy_addr().to_string())
        .without("BERTH_RESYNC")
}

impl Operator {
    /// Returns as soon as it listens.
    pub async fn spawn(launch: Launch) -> Self {
        let berth = launch.spawn(&["run"]);
        Self {
            probes: berth.address("probes").await,
            metrics: berth.address("metrics").await,
            berth,
        }
    }

    /// Returns when it is ready, connected to Teleport, and has nothing left to do.
    pub async fn start(world: &World, launch: Launch) -> Result<Self> {
        let operator = Self::spawn(launch).await;
        operator.ready().await?;
        let is_up = |up| up == 1.0;
        let (berth, teleport) = (&operator.berth, [("kind", "teleport")]);
        berth.metric("berth_watch_up", &teleport, is_up).await;
        operator.settled(world).await?;
        Ok(operator)
    }

    pub async fn stop(&self) {
        self.berth.stop().await;
    }

    pub async fn ready(&self) -> Result<()> {
        let is_ready = async || Ok(net::get(self.probes, "/readyz").await?.0 == 200);
        self.until("to be ready", TICK * 2, is_ready).await
    }

    pub async fn has_visited(&self, clusters: u32) -> Result<()> {
        let has_visited = async || {
            let metrics = self.metrics().await?;
            let ready = [("result", "ready")];
            Ok(metrics.count("berth_reconcile_duration_seconds", &ready) >= clusters.into())
        };
        self.until("to visit every Cluster", TICK * 10, has_visited)
            .await
    }

    /// Waits for half a second in which nobody writes, and it is all but idle.
    pub async fn settled(&self, world: &World) -> Result<()> {
        let is_idle = async || {
            let before = self.cpu()?;
            Api::of(world).quiet(Duration::from_millis(500)).await?;
            // Not none, since the probes of a large fleet never pause.
            Ok(self.cpu()? - before <= TICK * 5)
        };
        self.until("to settle", TICK, is_idle).await
    }

    pub async fn until(
        &self,
        what: &str,
        pause: Duration,
        holds: impl AsyncFn() -> Result<bool>,
    ) -> Result<()> {
        let deadline = Instant::now() + STALL;
        let waiting = async {
            while !tokio::time::timeout_at(deadline.into(), holds()).await?? {
                ensure!(Instant::now() < deadline, "it takes too long");
                tokio::time::sleep(pause).await;
            }
            Ok(())
        };
        let log = || tail(&self.berth.logs(), 20);
        waiting
            .await
            .with_context(|| format!("waiting for berth {what}; its log ends:\n{}", log()))
    }

    async fn metrics(&self) -> Result<Metrics> {
        let (_, text) = net::get(self.metrics, "/metrics").await?;
        Ok(Metrics { text })
    }

    /// How many requests it has made to the API server, and how many calls to Teleport.
    pub async fn requests(&self) -> Result<[f64; 2]> {
        let metrics = self.metrics().await?;
        let names = [
            "berth_kube_request_duration_seconds",
            "berth_teleport_request_duration_seconds",
        ];
        Ok(names.map(|name| metrics.count(name, &[]) as f64))
    }

    pub fn cpu(&self) -> Result<Duration> {
        let stat = proc(&self.berth, "stat")?;
        let (_, fields) = stat.rsplit_once(") ").context("no name in stat")?;
        let user_and_system = fields.split(' ').skip(11).take(2).map(str::parse::<u32>);
        Ok(TICK * user_and_system.sum::<Result<u32, _>>()?)
    }

    pub fn peak_mebibytes(&self) -> Result<f64> {
        memory_of(&self.berth, "VmHWM:")
    }
}

/// A field of the process's status, in MiB.
pub fn memory_of(berth: &Berth, field: &str) -> Result<f64> {
    let status = proc(berth, "status")?;
    let mut words = status.split_whitespace().skip_while(|word| *word != field);
    let kibibytes: f64 = words.nth(1).context("berth has ended")?.parse()?;
    Ok(kibibytes / 1024.0)
}

fn proc(berth: &Berth, file: &str) -> Result<String> {
    let path = format!("/proc/{}/{file}", berth.process.pid());
    std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}
