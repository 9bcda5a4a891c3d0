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

    /// The first ping, which comes some time after the start, begins series of its own.
    pub async fn has_pinged(&self) -> Result<()> {
        let has_pinged = async || {
            let (metrics, ping) = (self.metrics().await?, [("method", "Ping")]);
            Ok(metrics.count("berth_teleport_request_duration_seconds", &ping) > 0)
        };
        self.until("to ping Teleport", TICK * 50, has_pinged).await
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

    pub async fn series(&self) -> Result<f64> {
        let text = self.metrics().await?.text;
        Ok(text.lines().filter(|line| !line.starts_with('#')).count() as f64)
    }

    pub fn cpu(&self) -> Result<Duration> {
        let stat = self.proc("stat")?;
        let (_, fields) = stat.rsplit_once(") ").context("no name in stat")?;
        let user_and_system = fields.split(' ').skip(11).take(2).map(str::parse::<u32>);
        Ok(TICK * user_and_system.sum::<Result<u32, _>>()?)
    }

    pub fn peak_mebibytes(&self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    pub fn resident_mebibytes(&self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = self.proc("status")?;
        let mut words = status.split_whitespace().skip_while(|word| *word != field);
        let kibibytes: f64 = words.nth(1).context("berth has ended")?.parse()?;
        Ok(kibibytes / 1024.0)
    }

    fn proc(&self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.berth.process.pid());
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}
