//! Random steps and faults, in rounds. After each round the faults stop and all must converge.
//!
//! `BERTH_CHAOS_SEED` and `BERTH_CHAOS_STEPS` choose other runs. The three tests take that seed and
//! the next two. A seed fixes the modes and the steps, but not how they interleave with berth's work.

mod adoption;
mod audit;
mod convergence;
mod grants;
mod modes;
mod revocation;
mod run;
mod step;

use fastrand::Rng;
use testbed::Crd;
use testbed::installers::Installer;
use testbed::world::Names;

use self::modes::{AgentJoin, Exports, Identity, Modes, Source};
use self::run::Run;
use self::step::Step;

/// With the next two, this seed draws every mode.
const FIRST_SEED: u64 = 52;
const ROUND: usize = 200;
/// The steps before the first round, while berth adopts a Cluster.
const ADOPTION_STEPS: usize = 40;
/// From this many steps on, a run has a control plane of its own, and restarts it now and then.
const LONG_RUN: usize = 1000;
const STEPS_PER_LINE: usize = 25;

/// Prints the way to a failure.
struct Journal {
    seed: u64,
    length: usize,
    modes: Modes,
    steps: Vec<Step>,
}

impl Drop for Journal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Self { seed, length, .. } = self;
            eprintln!("---- BERTH_CHAOS_SEED={seed} BERTH_CHAOS_STEPS={length} ----");
            eprintln!("{:?}", self.modes);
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

async fn survives(run_number: u64) {
    let seed = setting("BERTH_CHAOS_SEED", FIRST_SEED) + run_number;
    let mut random = Rng::with_seed(seed);
    let modes = Modes::draw(&mut random);
    let mut journal = Journal {
        seed,
        length: setting("BERTH_CHAOS_STEPS", 2 * ROUND),
        modes,
        steps: Vec::new(),
    };
    let is_long = journal.length >= LONG_RUN;
    let mut builder = modes.world();
    if is_long {
        builder = builder.crds(&[&[Crd::Cluster, Crd::App], Installer::Flux.crds()].concat());
    }
    let world = builder.start().await;
    let mut run = Run::start(&world, modes).await;

    if let Some(adoption) = run.adoption.take() {
        for _ in 0..ADOPTION_STEPS {
            let step = Step::draw_for_adoption(&mut random);
            journal.steps.push(step);
            run.take(step).await;
        }
        convergence::settle(&mut run).await;
        adoption.assert_was_seamless().await;
    }
    for number in 1..=journal.length {
        let step = if modes.has_grants && number % 4 == 0 {
            Step::draw_for_grants(&mut random)
        } else {
            Step::draw(&mut random, is_long)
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
async fn the_first_seed_survives() {
    survives(0).await;
}

#[tokio::test]
async fn the_second_seed_survives() {
    survives(1).await;
}

#[tokio::test]
async fn the_third_seed_survives() {
    survives(2).await;
}

fn draws_every_mode(first_seed: u64) -> bool {
    let drawn = [0, 1, 2].map(|run| Modes::draw(&mut Rng::with_seed(first_seed + run)));
    let varies = |holds: fn(&Modes) -> bool| drawn.iter().any(holds) && !drawn.iter().all(holds);
    varies(|modes| modes.names == Names::Global)
        && varies(|modes| modes.identity == Identity::OwnJoin)
        && varies(|modes| modes.source == Source::Tbot)
        && varies(|modes| modes.agent_join == AgentJoin::Kubernetes)
        && varies(|modes| modes.exports == Exports::None)
        && varies(|modes| modes.exports == Exports::ArgoCdAndFlux)
        && varies(|modes| modes.has_node_token)
        && varies(|modes| modes.has_grants)
        && varies(|modes| modes.installs_agents)
        && varies(|modes| modes.adopts)
        && varies(|modes| modes.has_grants && modes.can_lock() && modes.names == Names::Namespaced)
}

#[test]
fn the_usual_seeds_draw_every_mode() {
    let better = (0..10_000).find(|seed| draws_every_mode(*seed));
    assert!(draws_every_mode(FIRST_SEED), "try the seed {better:?}");
}
