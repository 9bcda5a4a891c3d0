//! `cargo benchmark`: `berth` against a floor, in turns, on a real API server.

mod api;
mod floor;
mod load;
mod operator;
mod report;
mod scenario;
mod sightings;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use testbed::world::build_berth;

use self::report::Report;

/// Measures berth against its targets. docs/performance.md gives the method.
#[derive(Parser, serde::Serialize)]
#[command(bin_name = "cargo benchmark")]
struct Options {
    /// Run only these scenarios (a comma list)
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Scenario>,
    /// Clusters in the large fleet; the small fleet and a burst are a tenth of it
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(100..))]
    fleet: u32,
    /// Turns that berth and the floor each take; four times as many in placeholder, fill and burst
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Samples in a turn, where Clusters come one at a time
    #[arg(long, default_value_t = 40, value_parser = value_parser!(u32).range(1..))]
    samples: u32,
    /// Seconds for which `rest` and `renewal` watch
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    window: u32,
    /// The folder for results.json, results.md and results.svg
    #[arg(long, default_value = "target/benchmark")]
    #[serde(skip)]
    out: PathBuf,
    /// Measure this binary, and build none
    #[arg(long, env = "BERTH_BIN")]
    #[serde(skip)]
    berth: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Scenario {
    /// Cluster sent to placeholder seen, one at a time
    Placeholder,
    /// Cluster sent to node token and agent values seen, alone and 200 at once
    Enrol,
    /// Each wait of a Cluster and of a grant, with every feature on
    Teams,
    /// Agent joined to filled Secret seen
    Fill,
    /// The same with the tbot source, and a model of today's practice
    Tbot,
    /// Placeholders for many Clusters at once
    Burst,
    /// Many Clusters to Ready, against a replay of the same writes
    Ready,
    /// Memory and metric series after Clusters have come and gone
    Churn,
    /// Memory at a start among large user values
    UserValues,
    /// One shard of four, against a lone berth with a quarter of the fleet
    Shard,
    /// Time and memory as the fleet grows; the scenarios below include it
    Growth,
    /// Memory beside other people's Secrets and ConfigMaps
    Foreign,
    /// CPU and writes of a fleet at rest
    Rest,
    /// A restart under the fleet, and new Clusters during it
    Restart,
    /// A new identity under the fleet
    Renewal,
    /// New Clusters while Teleport takes 30 s a call
    SlowTeleport,
}

impl Options {
    fn wants(&self, scenario: Scenario) -> bool {
        self.only.is_empty() || self.only.contains(&scenario)
    }

    fn small_fleet(&self) -> u32 {
        self.fleet / 10
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let binary = options.berth.clone().map_or_else(build_berth, Ok)?;
    let report = Report::new(&options)?;
    let outcome = scenario::run(&options, &binary, &report).await;
    println!("\n{}", report.markdown());
    eprintln!("The results are in {}.", options.out.display());
    outcome
}
