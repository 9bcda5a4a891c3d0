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
    /// Use 2,000 Clusters, two rounds and fewer samples
    #[arg(long)]
    quick: bool,
    /// Clusters in the fleet, which grows in waves of 1,000
    #[arg(
        long,
        default_value_t = 10_000,
        default_value_if("quick", "true", "2000")
    )]
    #[arg(value_parser = value_parser!(u32).range(1000..))]
    fleet: u32,
    /// Turns that berth and the floor each take; four times as many where a turn is short
    #[arg(long, default_value_t = 3, default_value_if("quick", "true", "2"))]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Samples in a turn, where Clusters come one at a time
    #[arg(long, default_value_t = 40, default_value_if("quick", "true", "20"))]
    #[arg(value_parser = value_parser!(u32).range(4..))]
    samples: u32,
    /// Seconds for which `rest` watches
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    window: u32,
    /// The folder for results.json and results.md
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
    /// Many Clusters at once, against a replay of the same writes
    Burst,
    /// Each wait of a Cluster and of a grant, with every feature on
    Teams,
    /// A team's waits beside a namespace in trouble
    Neighbour,
    /// Time, memory, writes and waits as the fleet grows; the scenarios below include it
    Growth,
    /// The commands, with 10, 1,000 and 2,000 Clusters and with the whole fleet
    Commands,
    /// CPU, requests and calls of a fleet at rest
    Rest,
    /// A restart under the fleet, and new Clusters during it
    Restart,
    /// `berth revoke --all`, until every kubeconfig is withdrawn and its locks wait for their turns
    Revoke,
}

impl Options {
    fn wants(&self, scenario: Scenario) -> bool {
        self.only.is_empty() || self.only.contains(&scenario)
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
