//! The scenarios, in the order in which they run.

mod commands;
mod fleet;
mod neighbour;
mod teams;
mod turns;
mod waits;

use std::path::Path;

use anyhow::Result;
use testbed::World;
use testbed::world::Builder;

use crate::report::Report;
use crate::{Options, Scenario};

struct Bench<'a> {
    options: &'a Options,
    binary: &'a Path,
    report: &'a Report,
}

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Berth,
    Floor,
}

pub async fn run(options: &Options, binary: &Path, report: &Report) -> Result<()> {
    let bench = Bench {
        options,
        binary,
        report,
    };
    turns::run(&bench).await?;
    if options.wants(Scenario::Neighbour) {
        neighbour::run(&bench).await?;
    }
    fleet::run(&bench).await
}

impl Bench<'_> {
    /// New namespaces and a new Teleport, which advertises its own address.
    async fn world(&self, choose: impl FnOnce(Builder) -> Builder) -> Result<World> {
        let world = choose(World::builder(self.binary)).try_start().await?;
        let address = world.teleport.proxy_addr().to_string();
        world
            .teleport
            .configure(|settings| settings.public_addr = address)?;
        Ok(world)
    }

    /// The samples of each round, `berth`'s and the floor's. Who goes first alternates.
    async fn in_turns(
        &self,
        what: &str,
        rounds: u32,
        mut turn: impl AsyncFnMut(Contender) -> Result<Vec<f64>>,
    ) -> Result<[Vec<Vec<f64>>; 2]> {
        let progress = self.report.progress(what, rounds * 2);
        let mut samples = [Vec::new(), Vec::new()];
        let mut order = [Contender::Berth, Contender::Floor];
        for _ in 0..rounds {
            for contender in order {
                samples[contender as usize].push(turn(contender).await?);
                progress.step();
            }
            order.reverse();
        }
        Ok(samples)
    }
}
