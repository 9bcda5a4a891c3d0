//! A real control plane, and stand-ins for Teleport, tbot and the installers of agents. None of it
//! is linked into `berth`.

pub mod agent;
pub mod argocd;
pub mod chart;
mod control_plane;
pub mod installers;
pub mod net;
pub mod process;
pub mod proxy;
pub mod release;
pub mod tbot;
pub mod teleport;
mod tools;
mod wait;
pub mod world;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use control_plane::{ControlPlane, Crd, Endpoint, TokenIssuer};
pub use tools::Tool;
pub use wait::{Attempt, PATIENCE, eventually, within};
pub use world::World;

/// Ignores poisoning: one failed test must not fail the others that share a value with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
