//! Decides what to do for one Cluster. Pure: no I/O, no clock and no randomness.
//!
//! Imports run one way: `pass` → `decide` → `lifecycle` → the features → `core`.

pub mod adoption;
mod agent;
mod claim;
pub mod core;
mod decide;
pub mod eviction;
mod finalizer;
mod grant;
mod join;
mod kubeconfig;
mod lifecycle;
pub mod naming;
mod order;
pub mod pass;
mod revocation;
mod scope;
mod shard;
pub mod status;
#[cfg(test)]
mod tests;

pub use self::decide::{Plan, is_first_placeholder, placeholders, planner, urgent_steps};
