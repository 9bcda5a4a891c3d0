//! End-to-end tests: the real `berth` binary against a real API server. See `docs/testing.md`.

// Tells clippy that the helper functions are test code too.
#![cfg(test)]

mod bad_input;
mod chart;
mod claims;
mod cleanup;
mod cluster_access;
mod discovery;
mod enrolment;
mod fill;
mod healing;
mod monitoring;
mod observability;
mod pause;
mod placeholder;
mod scope;
mod tbot_config;
mod waiting;
mod watches;
mod workflow;

fn world() -> testbed::world::Builder {
    testbed::World::builder(env!("CARGO_BIN_EXE_berth"))
}
