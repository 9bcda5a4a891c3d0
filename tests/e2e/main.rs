//! End-to-end tests: the real `berth` binary against a real API server. See `CONTRIBUTING.md`.

// Tells clippy that the helper functions are test code too.
#![cfg(test)]

mod adoption;
mod api_faults;
mod argo_cd;
mod availability;
mod backup;
mod bad_input;
mod chaos;
mod chart;
mod claims;
mod cleanup;
mod cli;
mod cluster_access;
mod defaults;
mod deletion;
mod discovery;
mod dry_run;
mod enrolment;
mod eviction;
mod exports;
mod fairness;
mod fights;
mod fill;
mod grant_flood;
mod healing;
mod health;
mod how_to;
mod installers;
mod join_order;
mod kstatus;
mod leftovers;
mod locked_kubeconfigs;
mod manual;
mod monitoring;
mod moving;
mod names;
mod observability;
mod old_operator;
mod pause;
mod placeholder;
mod restore;
mod rollout;
mod scope;
mod tbot_config;
mod teams;
mod teleport_faults;
mod unknown_history;
mod upgrade;
mod vanishing;
mod waiting;
mod watches;
mod workflow;

fn world() -> testbed::world::Builder {
    testbed::World::builder(env!("CARGO_BIN_EXE_berth"))
}
