//! Random steps and faults, in rounds. After each round the faults stop and all must converge.
//!
//! `BERTH_CHAOS_SEED` and `BERTH_CHAOS_STEPS` choose another run. A seed fixes the steps, but not
//! how they interleave with berth's own work.

mod audit;
mod convergence;
mod grants;
mod run;
mod step;

use testbed::world::Builder;

use self::run::{Mode, Run};
use self::step::Step;

const ROUND: usize = 200;
/// From this many steps on, a run has a control plane of its own, and restarts it now and then.
const LONG_RUN: usize = 1000;
const STEPS_PER_LINE: usize = 25;

/// Prints the way to a failure.
struct Journal {
    seed: u64,
    length: usize,
    steps: Vec<Step>,
}

impl Drop for Journal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Self { seed, length, .. } = self;
            eprintln!("---- BERTH_CHAOS_SEED={seed} BERTH_CHAOS_STEPS={length} ----");
            // In few lines, so that the failure above them is still on the screen.
            for (line, steps) in self.steps.chunks(STEPS_PER_LINE).enumerate() {
                eprintln!("step {}: {steps:?}", line * STEPS_PER_LINE);
            }
        }
    }
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is no number"))
    };
    std::env::var(name).map_or(default, parse)
}

async fn survives(world: Builder, mode: Mode) {
    let mut journal = Journal {
        seed: setting("BERTH_CHAOS_SEED", 1),
        length: setting("BERTH_CHAOS_STEPS", 2 * ROUND),
        steps: Vec::new(),
    };
    let is_long = journal.length >= LONG_RUN;
    let world = if is_long { world.private() } else { world };
    let world = world.start().await;
    let mut random = fastrand::Rng::with_seed(journal.seed);
    let mut run = Run::start(&world, mode).await;

    for number in 1..=journal.length {
        let step = match mode == Mode::Join && number % 4 == 0 {
            true => Step::draw_for_grants(&mut random),
            false => Step::draw(&mut random, is_long),
        };
        journal.steps.push(step);
        run.take(step).await;
        if number % ROUND == 0 {
            convergence::settle(&mut run).await;
        }
    }
    convergence::wind_up(&mut run).await;
}

#[tokio::test]
async fn the_direct_source_survives() {
    survives(crate::world(), Mode::Direct).await;
}

#[tokio::test]
async fn the_tbot_source_survives() {
    survives(crate::world().tbot_source(), Mode::Tbot).await;
}

#[tokio::test]
async fn grants_and_locks_survive() {
    survives(crate::world(), Mode::Join).await;
}
