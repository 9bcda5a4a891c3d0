//! Keeps the cache current, and queues the Clusters that each change concerns.

mod agents;
pub mod bots;
pub mod identity;
pub mod kinds;
mod kubernetes;
mod locks;
pub mod teleport;
mod tokens;

use std::sync::Arc;

use super::operator::{Operator, Tasks, forever};

pub use self::{
    kinds::{apply, update},
    kubernetes::ListOrder,
};

pub fn start(operator: &Arc<Operator>, tasks: &mut Tasks, order: ListOrder) {
    kubernetes::start(operator, tasks, order);
    let identities = identity::follow(operator, tasks);
    forever(tasks, teleport::maintain(operator.clone(), identities));
    let server = operator.clone();
    forever(tasks, async move { server.joins.serve().await });
    let server = operator.clone();
    forever(tasks, async move { server.locks.serve().await });
}
