//! Keeps the cache current, and queues the Clusters that each change concerns.

mod agents;
pub mod bots;
pub mod identity;
pub mod kinds;
mod kubernetes;
pub mod teleport;
mod tokens;

use std::sync::Arc;

use super::operator::{Operator, Tasks, forever};

pub use self::kinds::{apply, update};

pub fn start(operator: &Arc<Operator>, tasks: &mut Tasks) {
    kubernetes::start(operator, tasks);
    let identities = identity::follow(operator, tasks);
    forever(tasks, teleport::maintain(operator.clone(), identities));
    let server = operator.clone();
    let shards = 1 + operator.settings().peers.len() as u32;
    forever(tasks, async move { server.joins.serve(shards).await });
    for level in operator.settings().levels.keys() {
        forever(tasks, bots::keep_spares(operator.clone(), level.clone()));
    }
}
